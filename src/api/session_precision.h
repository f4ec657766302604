// State that the session's precision keeps in 16 bits, though the model has it in float32.
#ifndef AB_API_SESSION_PRECISION_H
#define AB_API_SESSION_PRECISION_H

#include "api/session.h"

// Whether the state is a weight of that kind.
static inline bool ab_is_narrowed(const ab_held *held) {
    return held->kind == ABELE_MODEL_STATE && held->initial.type.dtype == ABELE_FLOAT32 &&
           ab_is_half(held->type.dtype);
}

// Its type in the model.
static inline ab_type ab_model_type(const ab_held *held) {
    ab_type type = held->type;
    if (ab_is_narrowed(held)) type.dtype = ABELE_FLOAT32;
    return type;
}

// Fails if a tensor of its shape has a finite element that a float16 weight cannot hold.
abele_status ab_check_range(const ab_held *held, const abele_tensor *tensor, abele_error *err);

// Gives a narrowed weight the model's values, after that check.
abele_status ab_start_narrowed(abele_session *s, ab_held *held, abele_error *err);

// ab_get_held in the model's type. A weight that is not trained gets back the bits that rounding
// took, in each element that is still as it began.
void ab_get_for_model(const ab_held *held, void *to);

#endif
