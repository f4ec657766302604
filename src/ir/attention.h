// Scaled dot-product attention. Its tensors are [batch, heads, positions, width], and its scores
// are [batch, heads, queries, keys].
#ifndef AB_IR_ATTENTION_H
#define AB_IR_ATTENTION_H

#include "ir/graph.h"

// The queries whose weights are zeros, where a softmax would give NaN.
typedef enum {
    AB_ZERO_NO_ROWS,
    AB_ZERO_BLIND_ROWS, // those whose scores are all -inf
    AB_ZERO_NAN_ROWS,   // also those with a score of +inf or NaN
} ab_zeroed_rows;

// A score is (gate ? q . k * scale : 0) + bias, or -inf for a key that `causal` hides.
typedef struct {
    double scale;
    ab_value *bias; // NULL, or floating-point; it broadcasts to the scores
    ab_value *gate; // NULL, or bool; likewise
    ab_value *kept; // likewise; dropout makes a weight zero where it is false
    bool causal;    // query i sees the keys up to i + past
    int64_t past;
    ab_zeroed_rows zeroed;
} ab_scoring;

// softmax(scores) v, in the type of q. With fewer heads of keys and values than of queries, each
// serves a run of neighbouring heads. The values may have a width of their own.
ab_value *ab_attention(ab_graph *g, ab_value *q, ab_value *k, ab_value *v, const ab_scoring *how);

// ---- The same in steps, for callers that show or change what lies between. These hold the whole
// matrix of scores, and give float32 for half-precision. ----

// Raises unless the three fit together.
ab_type ab_scores_type(ab_graph *g, const ab_type *q, const ab_type *k, const ab_type *v);

// q . k * scale
ab_value *ab_attention_products(ab_graph *g, ab_value *q, ab_value *k, double scale);

// Applies the gate, the bias and `causal` to the products.
ab_value *ab_attention_scores(ab_graph *g, ab_value *products, const ab_scoring *how);

// Their softmax, before dropout.
ab_value *ab_attention_weights(ab_graph *g, ab_value *scores, ab_zeroed_rows zeroed);

// Keys or values, with each head repeated for the heads of queries that it serves.
ab_value *ab_share_heads(ab_graph *g, ab_value *x, int64_t heads);

// ---- The primitives ----

// Their operands. The first four also number the gradients, of which the last is the scores'.
enum {
    AB_ATTENTION_Q,
    AB_ATTENTION_K,
    AB_ATTENTION_V,
    AB_ATTENTION_BIAS,
    AB_ATTENTION_GATE,
    AB_ATTENTION_KEPT,
    AB_ATTENTION_DY,
};

// Whether an operand broadcasts to the scores.
static inline bool ab_is_attention_mask(int operand) {
    return operand >= AB_ATTENTION_BIAS && operand < AB_ATTENTION_DY;
}

ab_scoring ab_scoring_of(const ab_node *n);

// The shape rule of both.
void ab_check_attention(ab_graph *g, const ab_node *n, ab_type *out);

// Does the work of either in simpler primitives.
void ab_write_out_attention(ab_graph *g, const ab_node *n, ab_value **results);

// ---- Heads ----

// [batch, positions, heads * width] as [batch, heads, positions, width], and back.
ab_value *ab_split_heads(ab_graph *g, ab_value *x, int64_t heads);
ab_value *ab_merge_heads(ab_graph *g, ab_value *x);

// Rotary position embedding of x, whose last axis is the width. Pair j of its first elements turns
// by the angle whose cosine and sine are element j of the last axis of `cos` and `sin`, and the
// rest stay. A pair is two neighbours if `interleaved`, and otherwise one element of each half.
ab_value *ab_rotate_pairs(ab_graph *g, ab_value *x, ab_value *cos, ab_value *sin, bool interleaved);

#endif
