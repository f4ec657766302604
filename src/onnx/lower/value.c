#include "onnx/lower/value.h"

#include <stdio.h>

ab_value *ab_make_sequence(ab_graph *g, abele_dtype dtype, ab_value *const *items, size_t count) {
    if (dtype == ABELE_NO_TYPE && count) dtype = items[0]->type.dtype;
    for (size_t i = 0; i < count; i++)
        AB_EXPECT(g, ab_is_tensor(items[i]) && items[i]->type.dtype == dtype,
                  "a sequence of %s cannot hold %s", abele_dtype_name(dtype),
                  ab_value_text(items[i]).text);
    ab_sequence *sequence = AB_ALLOC(g, ab_sequence, 1);
    *sequence = (ab_sequence){.value.type.dtype = dtype, .count = count, .items = items};
    return &sequence->value;
}

ab_value *ab_make_nothing(ab_graph *g) {
    ab_sequence *nothing = AB_ALLOC(g, ab_sequence, 1);
    nothing->is_nothing = true;
    return &nothing->value;
}

ab_short_text ab_value_text(const ab_value *x) {
    if (ab_is_tensor(x)) return ab_type_text(&x->type);
    ab_short_text out = {"an empty optional"};
    if (!ab_is_nothing(x))
        snprintf(out.text, sizeof out.text, "a sequence of %zu", ab_as_sequence(x)->count);
    return out;
}
