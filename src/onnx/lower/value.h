// What a name of an ONNX graph stands for while it is lowered: a tensor, a sequence of tensors, or
// an optional that is empty. The last two are ab_values with no node, which never enter the IR.
#ifndef AB_ONNX_LOWER_VALUE_H
#define AB_ONNX_LOWER_VALUE_H

#include "ir/graph.h"

typedef struct {
    ab_value value; // with the items' element type, which an empty sequence may lack
    bool is_nothing;
    bool can_grow; // `items` is a list of AB_PUSH, and no other sequence has more of it
    size_t count;
    ab_value *const *items;
} ab_sequence;

static inline bool ab_is_tensor(const ab_value *x) { return x->node != NULL; }

static inline bool ab_is_nothing(const ab_value *x) {
    return !x->node && ((const ab_sequence *)x)->is_nothing;
}

// NULL if it is none.
static inline const ab_sequence *ab_as_sequence(const ab_value *x) {
    return x->node || ab_is_nothing(x) ? NULL : (const ab_sequence *)x;
}

// It keeps `items`, and raises unless they are tensors of one element type.
ab_value *ab_make_sequence(ab_graph *g, abele_dtype dtype, ab_value *const *items, size_t count);
ab_value *ab_make_nothing(ab_graph *g);

// "float32[2, 3]", "a sequence of 2" or "an empty optional"
ab_short_text ab_value_text(const ab_value *x);

#endif
