// The gradients of control flow and of custom nodes. The backward pass of a body computes its
// forward pass again, so all that a loop keeps is the carried values of each trip.
#include "autodiff/autodiff.h"
#include "autodiff/rules.h"
#include "ir/build.h"
#include "ir/control.h"
#include "ir/custom.h"
#include "ir/list.h"

static ab_value *or_zeros(ab_graph *g, ab_value *gradient, const ab_value *x) {
    return gradient ? gradient : ab_full(g, &x->type, 0);
}

// Inlines a body on its parameters, and returns the gradients of those that are wanted.
static ab_value **body_gradients(ab_graph *g, const ab_body *body, ab_value *const *parameters,
                                 const bool *wanted, int count, ab_value **dy) {
    ab_value **values = AB_ALLOC(g, ab_value *, (size_t)count);
    ab_value **dx = AB_ALLOC(g, ab_value *, (size_t)count);
    for (int i = 0; i < count; i++) values[i] = wanted[i] ? parameters[i] : NULL;
    ab_gradients seeds = {ab_inline_body(g, body, parameters), dy, (size_t)body->results.count};
    ab_backpropagate(g, (ab_tape){0}, seeds, (ab_gradients){values, dx, (size_t)count});
    return dx;
}

// ---- If ----

// It takes the branch's operands and then the gradients that its results have.
static const ab_body *backward_branch(ab_graph *g, const ab_node *n, const ab_body *branch,
                                      ab_value *const *dy, const bool *active) {
    ab_draft draft = ab_begin_body(g);
    int count = n->in_count - 1;
    ab_value **x = ab_parameters_like(g, &draft, n->in + 1, count);
    ab_value **seeds = AB_ALLOC(g, ab_value *, (size_t)n->out_count);
    for (int k = 0; k < n->out_count; k++)
        if (dy[k]) seeds[k] = ab_parameter(g, &draft, &dy[k]->type);
    ab_value **dx = body_gradients(g, branch, x, active + 1, count, seeds);
    ab_value_list results = {0};
    for (int i = 0; i < count; i++)
        if (active[i + 1]) ab_list_add(g, &results, or_zeros(g, dx[i], x[i]));
    return ab_end_body(g, &draft, results.at, (int)results.count);
}

static void if_gradients(ab_graph *g, const ab_node *n, ab_value *const *dy, const bool *active,
                         ab_value **dx) {
    const ab_control *control = ab_control_of(n);
    const ab_body *yes = backward_branch(g, n, control->bodies[0], dy, active);
    const ab_body *no = backward_branch(g, n, control->bodies[1], dy, active);
    ab_value_list in = {0};
    for (int i = 1; i < n->in_count; i++) ab_list_add(g, &in, n->in[i]);
    for (int k = 0; k < n->out_count; k++)
        if (dy[k]) ab_list_add(g, &in, dy[k]);
    ab_value **results = ab_if(g, n->in[0], yes, no, in.at, (int)in.count);
    for (int i = 1; i < n->in_count; i++)
        if (active[i]) dx[i] = *results++;
}

// ---- Scan ----
//
// The backward scan walks the other way. It carries the gradients of the carried values, and the
// sums of those of the shared ones. It scans each trip's carried values and slices, and the
// gradients of its stacks. It stacks the gradients of the slices.

typedef struct {
    const ab_node *n;
    int carried, shared; // where the scanned operands begin, and the shared ones
    ab_value *const *dy;
    bool *wanted; // of each operand
} scan_pass;

static bool is_scanned(const scan_pass *s, int i) { return i >= s->carried && i < s->shared; }

static ab_type sum_type(const ab_value *x) {
    ab_type type = x->type;
    if (ab_is_half(type.dtype)) type.dtype = ABELE_FLOAT32;
    return type;
}

static ab_value *slice_parameter(ab_graph *g, ab_draft *draft, const ab_value *stack) {
    ab_type type = ab_slice_type(&stack->type);
    return ab_parameter(g, draft, &type);
}

static const ab_body *backward_trip(ab_graph *g, const scan_pass *s) {
    const ab_node *n = s->n;
    ab_draft draft = ab_begin_body(g);
    ab_value **x = AB_ALLOC(g, ab_value *, (size_t)n->in_count);
    ab_value **sums = AB_ALLOC(g, ab_value *, (size_t)n->in_count);
    ab_value **seeds = AB_ALLOC(g, ab_value *, (size_t)n->out_count);
    for (int i = 0; i < n->in_count; i++) {
        if (!s->wanted[i] || is_scanned(s, i)) continue;
        ab_type type = i < s->carried ? n->in[i]->type : sum_type(n->in[i]);
        *(i < s->carried ? &seeds[i] : &sums[i]) = ab_parameter(g, &draft, &type);
    }
    for (int i = 0; i < s->shared; i++)
        x[i] = i < s->carried ? ab_parameter(g, &draft, &n->in[i]->type)
                              : slice_parameter(g, &draft, n->in[i]);
    for (int k = s->carried; k < n->out_count; k++)
        if (s->dy[k]) seeds[k] = slice_parameter(g, &draft, s->dy[k]);
    for (int i = s->shared; i < n->in_count; i++) x[i] = ab_parameter(g, &draft, &n->in[i]->type);

    ab_value **dx =
        body_gradients(g, ab_control_of(n)->bodies[0], x, s->wanted, n->in_count, seeds);
    ab_value_list results = {0};
    for (int i = 0; i < n->in_count; i++) {
        if (!s->wanted[i] || is_scanned(s, i)) continue;
        ab_value *own = or_zeros(g, dx[i], x[i]);
        ab_list_add(g, &results, sums[i] ? ab_add(g, sums[i], ab_widen(g, own)) : own);
    }
    for (int i = s->carried; i < s->shared; i++)
        if (s->wanted[i]) ab_list_add(g, &results, or_zeros(g, dx[i], x[i]));
    return ab_end_body(g, &draft, results.at, (int)results.count);
}

static void scan_gradients(ab_graph *g, const ab_node *n, ab_value *const *dy, const bool *active,
                           ab_value **dx) {
    const ab_control *control = ab_control_of(n);
    scan_pass s = {n, control->carried, control->carried + control->scanned, dy,
                   AB_ALLOC(g, bool, (size_t)n->in_count)};
    ab_value_list in = {0};
    for (int i = 0; i < n->in_count; i++) {
        s.wanted[i] = i < s.carried ? ab_is_float(n->in[i]->type.dtype) : active[i];
        if (!s.wanted[i] || is_scanned(&s, i)) continue;
        ab_type sum = sum_type(n->in[i]);
        ab_list_add(g, &in, i < s.carried ? or_zeros(g, dy[i], n->in[i]) : ab_full(g, &sum, 0));
    }
    ab_loop loop = {.body = backward_trip(g, &s), .carried = (int)in.count};
    for (int i = 0; i < s.shared; i++)
        ab_list_add(g, &in, i < s.carried ? &n->out[n->out_count - s.carried + i] : n->in[i]);
    for (int k = s.carried; k < n->out_count; k++)
        if (dy[k]) ab_list_add(g, &in, dy[k]);
    loop.scanned = (int)in.count - loop.carried;
    for (int i = s.shared; i < n->in_count; i++) ab_list_add(g, &in, n->in[i]);
    loop.operands = in.at;
    loop.count = (int)in.count;

    ab_value **results = ab_scan(g, &loop, control->length, !control->reverse);
    for (int i = 0; i < n->in_count; i++)
        if (s.wanted[i] && !is_scanned(&s, i)) dx[i] = ab_cast(g, *results++, n->in[i]->type.dtype);
    for (int i = s.carried; i < s.shared; i++)
        if (s.wanted[i]) dx[i] = *results++;
}

// ---- The rules ----

// The node's work is done again on copies, so that an operand that comes twice is told apart.
static void opened_gradients(ab_graph *g, const ab_node *n, ab_value *const *dy, const bool *active,
                             ab_value **dx) {
    ab_tape tape = ab_start_tape(g);
    ab_value **in = AB_ALLOC(g, ab_value *, (size_t)n->in_count);
    ab_value **wanted = AB_ALLOC(g, ab_value *, (size_t)n->in_count);
    ab_value **seeds = AB_ALLOC(g, ab_value *, (size_t)n->out_count);
    for (int k = 0; k < n->out_count; k++) seeds[k] = dy[k];
    for (int i = 0; i < n->in_count; i++) {
        in[i] = n->in[i];
        if (active[i]) wanted[i] = in[i] = ab_unary(g, AB_OP_COPY, in[i]);
    }
    ab_backpropagate(g, tape, (ab_gradients){ab_open(g, n, in), seeds, (size_t)n->out_count},
                     (ab_gradients){wanted, dx, (size_t)n->in_count});
}

static void control_gradients(ab_graph *g, const ab_node *n, ab_value *const *dy,
                              const bool *active, ab_value **dx) {
    (ab_holds_while(n)   ? opened_gradients
     : n->op == AB_OP_IF ? if_gradients
                         : scan_gradients)(g, n, dy, active, dx);
}

static void custom_gradients(ab_graph *g, const ab_node *n, ab_value *const *dy, const bool *active,
                             ab_value **dx) {
    const ab_custom *forward = n->attr->data;
    if (forward->backward || !forward->op->gradient)
        ab_raise(g, ABELE_UNSUPPORTED, "the custom operator has no %sgradient",
                 forward->backward ? "second " : "");
    ab_type *types = AB_ALLOC(g, ab_type, (size_t)n->in_count);
    ab_value_list in = {0};
    for (int i = 0; i < n->in_count; i++) {
        types[i] = n->in[i]->type;
        ab_list_add(g, &in, n->in[i]);
    }
    for (int k = 0; k < n->out_count; k++) ab_list_add(g, &in, &n->out[k]);
    for (int k = 0; k < n->out_count; k++) ab_list_add(g, &in, or_zeros(g, dy[k], &n->out[k]));
    ab_custom *backward = AB_ALLOC(g, ab_custom, 1);
    *backward = *forward;
    backward->results = (ab_signature){n->in_count, types};
    backward->backward = true;
    ab_node *call = ab_emit(g, AB_OP_CUSTOM, in.at, (int)in.count, &(ab_attr){.data = backward});
    for (int i = 0; i < n->in_count; i++)
        if (active[i]) dx[i] = &call->out[i];
}

// Values by their id less `first`. An older one stands for itself.
typedef struct {
    size_t first;
    ab_value **copy;
} copies;

static ab_value *copy_of(const copies *c, ab_value *x) {
    return x->id < c->first ? x : c->copy[x->id - c->first];
}

static ab_value *replay(ab_graph *g, const copies *c, ab_value *root) {
    ab_value_list pending = {0};
    ab_list_add(g, &pending, root);
    for (size_t depth = 1; !copy_of(c, root);) {
        const ab_node *n = pending.at[depth - 1]->node;
        ab_value **in = AB_ALLOC(g, ab_value *, (size_t)n->in_count), *missing = NULL;
        for (int i = 0; i < n->in_count; i++) {
            in[i] = copy_of(c, n->in[i]);
            if (!in[i]) missing = n->in[i];
        }
        if (missing && depth == pending.count) ab_list_add(g, &pending, NULL);
        if (missing) {
            pending.at[depth++] = missing;
            continue;
        }
        depth--;
        ab_node *fresh = ab_emit_like(g, n, in);
        for (int k = 0; k < n->out_count; k++) c->copy[n->out[k].id - c->first] = &fresh->out[k];
    }
    return copy_of(c, root);
}

// Batching may have put views on the copy.
static ab_value *upstream_copy(const ab_node *n, int k) {
    ab_value *x = n->in[n->out_count + k];
    while (x->node->op == AB_OP_RESHAPE) x = x->node->in[0];
    return x;
}

static void own_gradients(ab_graph *g, const ab_node *n, ab_value *const *dy, const bool *active,
                          ab_value **dx) {
    int first_x = 2 * n->out_count, count = (n->in_count - first_x) / 2;
    copies c = {n->out->id, NULL};
    for (int k = 0; k < n->out_count; k++)
        if (upstream_copy(n, k)->id < c.first) c.first = upstream_copy(n, k)->id;
    c.copy = AB_ALLOC(g, ab_value *, n->out->id - c.first);
    for (int k = 0; k < n->out_count; k++) {
        const ab_value *stand_in = upstream_copy(n, k);
        c.copy[stand_in->id - c.first] =
            ab_reshape(g, or_zeros(g, dy[k], &n->out[k]), &stand_in->type);
    }
    for (int i = first_x; i < first_x + count; i++) {
        if (!active[i]) continue;
        const ab_type *type = &n->in[i]->type;
        ab_value *given = replay(g, &c, n->in[i + count]);
        // In a batched model, each sample gives a gradient to what they all share.
        ab_type each =
            ab_insert_dim(g, type, 0, ab_elements(&given->type) / ab_max64(ab_elements(type), 1));
        dx[i] = ab_same_shape(&given->type, type) ? given : ab_reshape(g, given, &each);
    }
}

static void concat_gradients(ab_graph *g, const ab_node *n, ab_value *const *dy, const bool *active,
                             ab_value **dx) {
    int axis = (int)n->attr->index;
    int64_t start = n->out->type.dim[axis];
    for (int i = n->in_count - 1; i >= 0; i--) {
        int64_t length = n->in[i]->type.dim[axis];
        start -= length;
        if (active[i]) dx[i] = ab_slice_axis(g, *dy, axis, start, length);
    }
}

ab_joint_rule *const ab_joint_rules[AB_OP_COUNT] = {
    [AB_OP_CONCAT] = concat_gradients, [AB_OP_IF] = control_gradients,
    [AB_OP_SCAN] = control_gradients,  [AB_OP_WHILE] = control_gradients,
    [AB_OP_CUSTOM] = custom_gradients, [AB_OP_OWN_GRADIENT] = own_gradients,
};
