#include "train/floats.h"

#include <math.h>

#include "ir/build.h"

static ab_value *size_of(ab_graph *g, ab_value *x) { return ab_unary(g, AB_OP_ABS, x); }

ab_value *ab_is_bounded(ab_graph *g, ab_value *x) {
    ab_value *size = size_of(g, x);
    return ab_binary(g, AB_OP_LT, size, ab_number(g, x, INFINITY));
}

void ab_guard_finite(ab_graph *g, ab_value *x, ab_value *may_be_infinite, const char *what) {
    // Fused work keeps half precision in float32, where it has not overflowed yet.
    ab_value *holds = ab_is_bounded(g, x);
    if (x->type.dtype == ABELE_FLOAT16)
        holds =
            ab_binary(g, AB_OP_LT, size_of(g, ab_widen(g, x)), ab_scalar(g, ABELE_FLOAT32, 65520));
    if (may_be_infinite) holds = ab_where(g, may_be_infinite, ab_binary(g, AB_OP_EQ, x, x), holds);
    ab_guard(g, holds, x, ABELE_NOT_FINITE, ab_need(g, (void *)what));
}

// ---- Stochastic rounding ----

// Lowering numbers its streams from 0.
#define FIRST_STREAM ((int64_t)1 << 40)

typedef struct {
    size_t key_state;
    int64_t stream;
} rounder;

ab_value *ab_round_by(ab_graph *g, ab_value *x, ab_value *draw, abele_dtype dtype) {
    return ab_cast(g, AB_EMIT(g, AB_OP_DITHER, &(ab_attr){.index = dtype}, x, draw), dtype);
}

static ab_value *round_to(ab_graph *g, rounder *r, ab_value *x, abele_dtype dtype) {
    ab_value *key = ab_state(g, &(ab_type){.dtype = ABELE_INT64}, r->key_state);
    return ab_round_by(g, x, ab_random(g, key, r->stream++, &x->type), dtype);
}

static bool rounds(const ab_node *n) {
    if (n->out_count != 1 || !ab_is_half(n->out->type.dtype) || !n->out->varies) return false;
    switch (n->op) {
    case AB_OP_CAST: return ab_is_float(n->in[0]->type.dtype) && n->in[0]->node->op != AB_OP_DITHER;
    case AB_OP_COPY:
    case AB_OP_DETACH:
    case AB_OP_SURROGATE:
    case AB_OP_NEG:
    case AB_OP_ABS:
    case AB_OP_SIGN:
    case AB_OP_FLOOR:
    case AB_OP_ROUND:
    case AB_OP_RELU:
    case AB_OP_MAX:
    case AB_OP_MIN:
    case AB_OP_WHERE:
    case AB_OP_LARGEST: return false;
    default: return ab_has(n, AB_POINTWISE | AB_REDUCES);
    }
}

static bool visit(ab_graph *g, ab_node *n, void *context) {
    if (!rounds(n)) return true;
    ab_value **in = AB_ALLOC(g, ab_value *, (size_t)n->in_count);
    for (int i = 0; i < n->in_count; i++) in[i] = ab_cast(g, n->in[i], ABELE_FLOAT32);
    ab_value *exact = n->op == AB_OP_CAST ? in[0] : ab_emit_like(g, n, in)->out;
    n->out->replacement = round_to(g, context, exact, n->out->type.dtype);
    return false;
}

void ab_round_stochastically(ab_graph *g, size_t key_state) {
    ab_prune(g);
    ab_rewrite(g, visit, &(rounder){key_state, FIRST_STREAM});
}
