// Training a model that was exported with a fixed batch above 1 on a batch of another size. The
// pass follows the samples from the inputs, and refuses a node that it cannot show to treat each
// sample alike and apart.
#include "ir/build.h"
#include "passes/passes.h"
#include "passes/samples.h"

typedef struct {
    ab_samples s;
    int64_t to;
    ab_value **copy; // by value
} resizer;

static _Noreturn void refuse(const resizer *r) {
    ab_raise(r->s.g, ABELE_UNSUPPORTED,
             "it may mix samples, so the model takes only batches of %" PRId64 ", not of %" PRId64
             "; export it with a free batch size or a batch of 1",
             r->s.batch, r->to);
}

static int64_t run_of(const resizer *r, const ab_value *x) { return r->s.runs[x->id]; }

static ab_type resized(const resizer *r, const ab_type *type, int64_t run) {
    ab_type other = *type;
    if (!run) return other;
    int axis = ab_find_sample_axis(&r->s, type, run).axis;
    if (axis < 0) refuse(r);
    if (__builtin_mul_overflow(type->dim[axis] / r->s.batch, r->to, &other.dim[axis]))
        other.dim[axis] = INT64_MAX;
    return other;
}

// The new x, with this run. A value that is the same for each sample is repeated anew.
static ab_value *with_run(const resizer *r, ab_value *x, int64_t run) {
    ab_graph *g = r->s.g;
    if (run_of(r, x) == run) return r->copy[x->id];
    ab_type whole = resized(r, &x->type, run);
    if (!run || !ab_is_repeated(&r->s, x, run)) refuse(r);
    ab_type groups = {.rank = 3,
                      .dim = {ab_elements(&x->type) / run / r->s.batch, r->s.batch, run}};
    ab_value *one = ab_slice_axis(g, ab_reshape(g, r->copy[x->id], &groups), 1, 0, 1);
    groups.dim[1] = r->to;
    return ab_reshape(g, ab_broadcast(g, one, &groups), &whole);
}

// The indices of a gather for which ab_picks_own_rows holds.
static ab_value *own_rows(const resizer *r, const ab_node *n) {
    const ab_type *given = &n->in[1]->type;
    const int64_t *old = n->in[1]->data;
    int64_t rows = n->in[0]->type.dim[0] / r->s.batch, picks = ab_elements(given) / r->s.batch;
    ab_type type = resized(r, given, ab_leading_run(&r->s, given));
    int64_t *indices =
        ab_need(r->s.g, ab_arena_alloc(&r->s.g->arena, (size_t)r->to, (size_t)picks * sizeof *old));
    for (int64_t i = 0; i < picks * r->to; i++) indices[i] = old[i % picks] + i / picks * rows;
    return ab_const(r->s.g, &type, indices);
}

static void resize_node(const resizer *r, const ab_node *n);

// `n` is the control flow that the body is of, and `operands` has the runs of those.
static const ab_body *resize_body(const resizer *outer, const ab_node *n, const ab_body *body,
                                  const int64_t *operands) {
    ab_graph *g = outer->s.g;
    resizer r = {ab_follow_samples(&outer->s, n, &body->region, body->value_count, operands),
                 outer->to, AB_ALLOC(g, ab_value *, body->value_count)};
    ab_value **results = AB_ALLOC(g, ab_value *, (size_t)body->results.count);
    ab_draft draft = ab_begin_body(g);
    for (size_t i = 0; i < body->region.count; i++) {
        const ab_node *inner = body->region.nodes[i];
        int64_t k = inner->attr->index;
        g->origin = inner->origin;
        if (inner->op == AB_OP_OUTPUT)
            results[k] = with_run(&r, inner->in[0], run_of(outer, &n->out[k]));
        else
            resize_node(&r, inner);
    }
    g->origin = n->origin;
    return ab_end_body(g, &draft, results, body->results.count);
}

// Sets the operands, and returns the attribute's data.
static const ab_control *resize_control(const resizer *r, const ab_node *n, ab_value **in) {
    ab_control *control = AB_ALLOC(r->s.g, ab_control, 1);
    *control = *ab_control_of(n);
    const int64_t *runs = ab_control_runs(&r->s, n);
    if (r->s.depth >= AB_MAX_SAMPLE_DEPTH || (n->op != AB_OP_SCAN && runs[0])) refuse(r);
    for (int i = 0; i < n->in_count; i++) {
        bool scanned = i >= control->carried && i < control->carried + control->scanned;
        if (scanned && ab_find_sample_axis(&r->s, &n->in[i]->type, runs[i]).axis == 0) refuse(r);
        in[i] = with_run(r, n->in[i], runs[i]);
    }
    for (int i = 0; i < 2 && control->bodies[i]; i++)
        control->bodies[i] = resize_body(r, n, control->bodies[i], runs + (n->op == AB_OP_IF));
    ab_type *types = AB_ALLOC(r->s.g, ab_type, (size_t)n->out_count);
    for (int k = 0; k < n->out_count; k++)
        types[k] = resized(r, &n->out[k].type, run_of(r, &n->out[k]));
    control->results.types = types;
    return control;
}

static void resize_node(const resizer *r, const ab_node *n) {
    ab_value **in = AB_ALLOC(r->s.g, ab_value *, (size_t)n->in_count);
    ab_attr attr = *n->attr;
    bool any = false;
    for (int i = 0; i < n->in_count; i++) {
        in[i] = r->copy[n->in[i]->id];
        any |= run_of(r, n->in[i]) != 0;
    }
    if (ab_picks_own_rows(&r->s, n)) {
        in[1] = own_rows(r, n);
    } else if (any && ab_has(n, AB_CONTROLS)) {
        attr.data = resize_control(r, n, in);
    } else if (any && n->op != AB_OP_OWN_GRADIENT) {
        int64_t run = ab_node_run(&r->s, n);
        for (int i = 0; i < n->in_count; i++)
            in[i] = with_run(r, n->in[i], ab_operand_run(&r->s, n, i, run));
    }
    if (attr.type.rank > 0) attr.type = resized(r, &attr.type, run_of(r, n->out));
    ab_node *fresh = ab_emit(r->s.g, n->op, in, n->in_count, &attr);
    for (int k = 0; k < n->out_count; k++) r->copy[n->out[k].id] = &fresh->out[k];
}

void ab_resize_batch(ab_graph *g, int64_t from, int64_t to, const bool *batched) {
    const ab_samples outside = {.g = g, .batch = from, .depth = -1};
    ab_region old = g->main;
    int64_t *inputs = NULL;
    size_t count = 0;
    for (size_t i = 0; i < old.count; i++) {
        const ab_node *n = old.nodes[i];
        if (n->op != AB_OP_INPUT) continue;
        size_t index = (size_t)n->attr->index;
        while (count <= index) AB_PUSH(g, inputs, count, 0);
        if (batched[index]) inputs[index] = ab_leading_run(&outside, &n->out->type);
    }
    resizer r = {ab_follow_samples(&outside, NULL, &old, g->value_count, inputs), to,
                 AB_ALLOC(g, ab_value *, g->value_count)};
    g->main = (ab_region){0};
    for (size_t i = 0; i < old.count; i++) {
        g->origin = old.nodes[i]->origin;
        resize_node(&r, old.nodes[i]);
    }
    g->origin = NULL;
    for (size_t i = 0; i < old.count; i++)
        for (ab_value *y = old.nodes[i]->out; y < old.nodes[i]->out + old.nodes[i]->out_count; y++)
            y->replacement = r.copy[y->id];
}
