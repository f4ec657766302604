// Training a model that was exported with a fixed batch above 1 on a batch of another size.
//
// A value "has samples" if its first axis is cut evenly among them, in order. The pass follows that
// axis from the inputs, and refuses a node that it cannot show to treat each sample alike and
// apart.
#include <string.h>

#include "ir/build.h"
#include "passes/passes.h"

typedef enum {
    SHARED,
    REPEATED, // the same for each sample, such as an expanded class token; it keeps its old size
    SAMPLES,
} kind;

typedef struct {
    ab_graph *g;
    int64_t from, to;
    kind *kinds; // for each value from before the pass
} resizer;

static bool divides(const resizer *r, const ab_type *type) {
    return type->rank > 0 && type->dim[0] > 0 && type->dim[0] % r->from == 0;
}

static bool spans_first_axis(const ab_type *operand, const ab_type *result) {
    return operand->rank == result->rank && operand->rank > 0 && operand->dim[0] == result->dim[0];
}

// Whether each part of the first axis of operand `i` makes just that part of the result's.
static bool carries(const ab_node *n, int i) {
    const ab_type *x = &n->in[i]->type;
    const ab_attr *attr = n->attr;
    if (ab_has(n, AB_POINTWISE)) return spans_first_axis(x, &n->out->type);
    if (ab_has(n, AB_REDUCES)) return !(attr->axes & AB_AXIS(0));
    switch (n->op) {
    case AB_OP_GUARD:
    case AB_OP_CHECK_INDEX:
    case AB_OP_BITCAST:
    case AB_OP_RESHAPE: return true;
    case AB_OP_BROADCAST: return spans_first_axis(x, &n->out->type);
    case AB_OP_TRANSPOSE: return attr->order[0] == 0;
    case AB_OP_SLICE:
    case AB_OP_UNSLICE: return spans_first_axis(x, &n->out->type) && attr->step[0] == 1;
    case AB_OP_CONCAT:
    case AB_OP_ARGMAX:
    case AB_OP_ARGSORT:
    case AB_OP_CUMSUM: return attr->index > 0;
    case AB_OP_GATHER: return attr->index > 0 ? i == 0 : i == 1 && x->rank > 0;
    case AB_OP_MATMUL: return i == 0 || x->rank > 2;
    case AB_OP_CONV:
    case AB_OP_CONV_DX:
    case AB_OP_SUM_POOL_DX:
    case AB_OP_SUM_POOL:
    case AB_OP_MAX_POOL: return i == 0;
    case AB_OP_SOFTMAX:
    case AB_OP_LOG_SOFTMAX:
    case AB_OP_CROSS_ENTROPY: return n->in[0]->type.rank > 1;
    case AB_OP_ATTENTION:
    case AB_OP_ATTENTION_GRADIENTS: return spans_first_axis(x, &n->out->type);
    case AB_OP_NORM:
        return spans_first_axis(x, &n->out->type) && (attr->index || !(attr->axes & AB_AXIS(0)));
    default: return false;
    }
}

static bool is_repeated(const resizer *r, ab_value *x) {
    if (!divides(r, &x->type)) return false;
    if (r->kinds[x->id] == REPEATED) return true;
    const char *data = ab_known(r->g, x);
    size_t bytes = ab_bytes(&x->type), sample = bytes / (size_t)r->from;
    return data && memcmp(data, data + sample, bytes - sample) == 0;
}

static kind kind_of(const resizer *r, const ab_node *n) {
    bool repeated = n->out_count == 1 && divides(r, &n->out->type), carried = false;
    if (n->op == AB_OP_RANDOM) return repeated ? SAMPLES : SHARED;
    for (int i = 0; i < n->in_count; i++)
        if (r->kinds[n->in[i]->id] == SAMPLES) return SAMPLES;
    if (n->op == AB_OP_BROADCAST && !carries(n, 0)) return repeated ? REPEATED : SHARED;
    // What is made of constants alone is looked at when it is needed.
    for (int i = 0; repeated && n->out->varies && i < n->in_count; i++) {
        carried |= carries(n, i);
        repeated = !carries(n, i) || is_repeated(r, n->in[i]);
    }
    return repeated && carried ? REPEATED : SHARED;
}

static ab_type resized(const resizer *r, const ab_type *type) {
    ab_type other = *type;
    if (__builtin_mul_overflow(type->dim[0] / r->from, r->to, &other.dim[0]))
        other.dim[0] = INT64_MAX;
    return other;
}

static ab_value *repeat_anew(const resizer *r, ab_value *x) {
    ab_value *one = ab_slice_axis(r->g, ab_resolve(x), 0, 0, x->type.dim[0] / r->from);
    ab_type all = ab_insert_dim(r->g, &one->type, 0, r->to), joined = resized(r, &x->type);
    return ab_reshape(r->g, ab_broadcast(r->g, one, &all), &joined);
}

// For a gather along the axis of samples, by constants with which each sample picks the same rows
// of its own: those indices for the new size. Otherwise NULL.
static ab_value *own_rows(const resizer *r, const ab_node *n) {
    if (n->op != AB_OP_GATHER || n->attr->index != 0 || !divides(r, &n->in[1]->type)) return NULL;
    const int64_t *old = r->kinds[n->in[0]->id] == SAMPLES ? ab_known(r->g, n->in[1]) : NULL;
    if (!old) return NULL;
    int64_t rows = n->in[0]->type.dim[0] / r->from, picks = ab_elements(&n->in[1]->type) / r->from;
    for (int64_t i = 0; i < picks * r->from; i++)
        if (old[i] != old[i % picks] % rows + i / picks * rows) return NULL;
    ab_type type = resized(r, &n->in[1]->type);
    int64_t *indices =
        ab_need(r->g, ab_arena_alloc(&r->g->arena, (size_t)r->to, (size_t)picks * sizeof *old));
    for (int64_t i = 0; i < picks * r->to; i++) indices[i] = old[i % picks] + i / picks * rows;
    return ab_const(r->g, &type, indices);
}

static ab_node *emit_resized(const resizer *r, const ab_node *n, ab_value **in) {
    ab_value *indices = own_rows(r, n);
    if (indices) return ab_emit_like(r->g, n, (ab_value *[]){in[0], indices});
    bool apart = n->out_count == 0 || divides(r, &n->out->type);
    for (int i = 0; apart && i < n->in_count; i++) {
        bool has_samples = r->kinds[n->in[i]->id] == SAMPLES;
        if (has_samples == carries(n, i)) continue;
        apart = !has_samples && is_repeated(r, n->in[i]);
        if (apart) in[i] = repeat_anew(r, n->in[i]);
    }
    if (!apart)
        ab_raise(r->g, ABELE_UNSUPPORTED,
                 "it may mix samples, so the model takes only batches of %" PRId64
                 ", not of %" PRId64 "; export it with a free batch size or a batch of 1",
                 r->from, r->to);
    ab_attr attr = *n->attr;
    if (attr.type.rank > 0) attr.type = resized(r, &attr.type);
    return ab_emit(r->g, n->op, in, n->in_count, &attr);
}

void ab_resize_batch(ab_graph *g, int64_t from, int64_t to, const bool *batched) {
    resizer r = {g, from, to, AB_ALLOC(g, kind, g->value_count)};
    ab_region old = g->main;
    g->main = (ab_region){0};
    for (size_t i = 0; i < old.count; i++) {
        ab_node *n = old.nodes[i];
        g->origin = n->origin;
        kind own = n->op == AB_OP_INPUT && batched[n->attr->index] ? SAMPLES : kind_of(&r, n);
        ab_value **in = AB_ALLOC(g, ab_value *, (size_t)n->in_count);
        for (int k = 0; k < n->in_count; k++) in[k] = ab_resolve(n->in[k]);
        bool passes_on = n->op == AB_OP_OWN_GRADIENT;
        ab_node *fresh =
            own == SAMPLES && !passes_on ? emit_resized(&r, n, in) : ab_emit_like(g, n, in);
        for (int k = 0; k < n->out_count; k++) {
            r.kinds[n->out[k].id] = passes_on                     ? r.kinds[n->in[k]->id]
                                    : ab_is_batch_statistic(n, k) ? SHARED
                                                                  : own;
            n->out[k].replacement = &fresh->out[k];
        }
    }
    g->origin = NULL;
}
