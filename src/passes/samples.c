// Following the samples through a region.
#include "passes/samples.h"

#include <string.h>

// ---- Values that are the same for each sample ----

static bool data_repeats(const ab_samples *s, const ab_value *x, int64_t run) {
    size_t own = (size_t)run * abele_dtype_size(x->type.dtype), all = own * (size_t)s->batch;
    const char *data = x->data;
    for (size_t at = 0; at < ab_bytes(&x->type); at += all)
        if (memcmp(data + at, data + at + own, all - own) != 0) return false;
    return true;
}

typedef struct {
    ab_value *x;
    int64_t run;
} question;

// Whether the answer is yes as far as the value's own node goes. It may ask about the operands.
static bool answer(const ab_samples *s, question q, question **asked, size_t *count) {
    const ab_node *n = q.x->node;
    bool has_axis = ab_find_sample_axis(s, &q.x->type, q.run).axis >= 0;
    if (s->runs[q.x->id] || n->out_count != 1) return false;
    if (n->op == AB_OP_INPUT && s->control) {
        int64_t i = n->attr->index + (s->control->op == AB_OP_IF);
        return has_axis && i >= ab_control_of(s->control)->carried &&
               s->settled == s->outer->settled &&
               ab_is_repeated(s->outer, s->control->in[i], q.run);
    }
    if (n->op == AB_OP_RANDOM) {
        if (!s->settled && has_axis) s->runs[q.x->id] = q.run;
        return false;
    }
    size_t before = *count;
    for (int i = 0; (q.x->varies || ab_has(n, AB_VIEW)) && i < n->in_count; i++) {
        question operand = {n->in[i], ab_operand_run(s, n, i, q.run)};
        if (operand.run) AB_PUSH(s->g, *asked, *count, operand);
    }
    if (*count > before || (n->op == AB_OP_BROADCAST && has_axis)) return true;
    return s->settled && ab_known(s->g, q.x) && data_repeats(s, q.x, q.run);
}

// A random value that it meets is given samples, until the runs are settled. A value that it has
// looked at before counts as repeated, since after that the caller gives up at the first "no".
bool ab_is_repeated(const ab_samples *s, ab_value *x, int64_t run) {
    question *asked = NULL;
    size_t count = 0;
    bool repeated = true;
    AB_PUSH(s->g, asked, count, ((question){x, run}));
    for (size_t next = 0; next < count; next++) {
        question q = asked[next];
        if (s->repeats[q.x->id] != q.run) repeated &= answer(s, q, &asked, &count);
        s->repeats[q.x->id] = q.run;
    }
    return repeated;
}

// ---- Control flow ----

int64_t *ab_control_runs(const ab_samples *s, const ab_node *n) {
    int64_t *runs = AB_ALLOC(s->g, int64_t, (size_t)n->in_count);
    for (int i = 0; i < n->in_count; i++)
        runs[i] = s->runs[i < ab_control_of(n)->carried ? n->out[i].id : n->in[i]->id];
    return runs;
}

// Gives the node's results the runs of the body's. Returns whether a carried value has gained one.
static bool follow_body(const ab_samples *s, const ab_node *n, const ab_body *body) {
    const int64_t *operands = ab_control_runs(s, n) + (n->op == AB_OP_IF);
    ab_samples inner = ab_follow_samples(s, n, &body->region, body->value_count, operands);
    bool gained = false;
    for (size_t i = 0; i < body->region.count; i++) {
        const ab_node *output = body->region.nodes[i];
        if (output->op != AB_OP_OUTPUT) continue;
        int64_t *run = &s->runs[n->out[output->attr->index].id];
        if (*run) continue;
        *run = inner.runs[output->in[0]->id];
        gained |= *run && output->attr->index < ab_control_of(n)->carried;
    }
    return gained;
}

static void follow_control(const ab_samples *s, const ab_node *n) {
    const ab_control *control = ab_control_of(n);
    for (int i = 0; i < control->carried; i++)
        if (!s->runs[n->out[i].id]) s->runs[n->out[i].id] = s->runs[n->in[i]->id];
    for (int i = 0; i < 2 && control->bodies[i]; i++)
        while (follow_body(s, n, control->bodies[i])) continue;
    for (int i = 0; i < control->carried && !s->settled; i++)
        if (s->runs[n->out[i].id] && !s->runs[n->in[i]->id])
            ab_is_repeated(s, n->in[i], s->runs[n->out[i].id]);
}

// ---- Regions ----

static void follow_node(const ab_samples *s, const ab_node *n) {
    bool any = false;
    for (int i = 0; i < n->in_count; i++) any |= s->runs[n->in[i]->id] != 0;
    if (!any) return;
    if (ab_has(n, AB_CONTROLS)) {
        if (s->depth < AB_MAX_SAMPLE_DEPTH) follow_control(s, n);
        return;
    }
    int64_t run = n->op == AB_OP_OWN_GRADIENT ? 0 : ab_node_run(s, n);
    for (int k = 0; k < n->out_count; k++)
        s->runs[n->out[k].id] =
            n->op == AB_OP_OWN_GRADIENT ? s->runs[n->in[k]->id] : ab_result_run(s, n, k, run);
    for (int i = 0; i < n->in_count && !s->settled; i++) {
        int64_t needed = s->runs[n->in[i]->id] ? 0 : ab_operand_run(s, n, i, run);
        if (needed) ab_is_repeated(s, n->in[i], needed);
    }
}

// A random value has samples where it meets others. One that meets none, such as the noise that a
// generator starts from, has them on its first axis if that is the size of the batch.
ab_samples ab_follow_samples(const ab_samples *outer, const ab_node *control,
                             const ab_region *region, size_t value_count, const int64_t *inputs) {
    ab_samples s = {outer->g,           outer->batch,
                    outer->depth + 1,   .runs = AB_ALLOC(outer->g, int64_t, value_count),
                    .control = control, .outer = outer};
    for (int sweep = 0; sweep < 2; sweep++) {
        s.settled = sweep == 1;
        s.repeats = AB_ALLOC(s.g, int64_t, value_count);
        for (size_t i = 0; i < region->count; i++) {
            const ab_node *n = region->nodes[i];
            if (n->op == AB_OP_INPUT) s.runs[n->out->id] = inputs[n->attr->index];
            if (n->op == AB_OP_RANDOM && s.settled && !s.runs[n->out->id] &&
                n->out->type.dim[0] == s.batch)
                s.runs[n->out->id] = ab_leading_run(&s, &n->out->type);
            follow_node(&s, n);
        }
    }
    return s;
}
