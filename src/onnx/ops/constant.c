// Operators that make a tensor from attributes or shapes.
#include <math.h>

#include "base/element.h"
#include "onnx/lower/call.h"

enum { ATTR_SPARSE_TENSOR = 11 };

static ab_value *constant_vector(ab_graph *g, abele_dtype dtype, const void *data, size_t count) {
    return ab_const(g, &(ab_type){dtype, 1, {(int64_t)count}}, data);
}

static ab_value *attribute_value(ab_graph *g, ab_call *c) {
    const ab_onnx_attr *attr = ab_find_attr(c, "value", ABELE_ATTR_TENSOR);
    if (!attr) attr = ab_find_attr(c, "sparse_value", ATTR_SPARSE_TENSOR);
    if (attr) return ab_tensor_value(g, attr->tensor);
    attr = ab_find_attr(c, "value_float", ABELE_ATTR_FLOAT);
    if (attr) return ab_scalar(g, ABELE_FLOAT32, attr->f);
    attr = ab_find_attr(c, "value_int", ABELE_ATTR_INT);
    if (attr) return ab_int_scalar(g, ABELE_INT64, attr->i);
    attr = ab_find_attr(c, "value_floats", ABELE_ATTR_FLOATS);
    if (attr) return constant_vector(g, ABELE_FLOAT32, attr->floats, attr->count);
    attr = ab_find_attr(c, "value_ints", ABELE_ATTR_INTS);
    if (attr) return constant_vector(g, ABELE_INT64, attr->ints, attr->count);
    if (ab_find_attr(c, "value_string", ABELE_ATTR_STRING) ||
        ab_find_attr(c, "value_strings", ABELE_ATTR_STRINGS))
        ab_raise(g, ABELE_UNSUPPORTED, "strings are not supported");
    ab_raise(g, ABELE_INVALID, "attribute '%s' is not a value", c->node->attrs[0].name);
}

static ab_value *lower_constant(ab_graph *g, ab_call *c) {
    AB_EXPECT(g, c->node->attr_count == 1, "it must have one attribute, its value, but has %zu",
              c->node->attr_count);
    ab_value *weight = ab_names_get(c->scope->values, c->node->outputs[0]);
    if (!weight) return attribute_value(g, c);
    c->was_read[0] = true;
    return weight;
}

static ab_value *lower_constant_of_shape(ab_graph *g, ab_call *c) {
    const ab_onnx_attr *attr = ab_find_attr(c, "value", ABELE_ATTR_TENSOR);
    ab_value *fill = attr ? ab_tensor_value(g, attr->tensor) : ab_scalar(g, ABELE_FLOAT32, 0);
    AB_EXPECT(g, ab_elements(&fill->type) == 1,
              "attribute 'value' must have one element, but is %s", ab_type_text(&fill->type).text);
    ab_type type = ab_listed_shape(g, fill->type.dtype, ab_known_ints(c, 0, "input"));
    ab_expect_valid(g, &type);
    return ab_broadcast(g, ab_reshape(g, fill, &(ab_type){0}), &type);
}

static int64_t clamped_axis(int64_t axis, int rank) {
    return ab_min64(ab_max64(axis < 0 ? axis + rank : axis, 0), rank);
}

static ab_value *lower_shape(ab_graph *g, ab_call *c) {
    const ab_type *type = &c->in[0]->type;
    int64_t start = clamped_axis(ab_int_attr(c, "start", 0), type->rank);
    int64_t end = clamped_axis(ab_int_attr(c, "end", type->rank), type->rank);
    return ab_int_list(g, type->dim + start, ab_max64(end - start, 0));
}

static ab_value *lower_size(ab_graph *g, ab_call *c) {
    return ab_int_scalar(g, ABELE_INT64, ab_elements(&c->in[0]->type));
}

// Counts in unsigned arithmetic, since limit - start may overflow.
static double integer_range_length(int64_t start, int64_t limit, int64_t delta) {
    if (delta > 0 ? limit <= start : limit >= start) return 0;
    uint64_t span = (uint64_t)ab_max64(start, limit) - (uint64_t)ab_min64(start, limit);
    uint64_t length = (span - 1) / (delta > 0 ? (uint64_t)delta : -(uint64_t)delta) + 1;
    return (double)length;
}

static int64_t range_length(ab_graph *g, ab_call *c) {
    static const char *const names[] = {"start", "limit", "delta"};
    abele_dtype dtype = c->in[0]->type.dtype;
    int64_t whole[3];
    double real[3];
    for (int i = 0; i < 3; i++) {
        whole[i] = ab_known_int(c, i, names[i]);
        real[i] = ab_load_real(ab_known_input(c, i, names[i]), dtype, 0);
    }
    AB_EXPECT(g, real[2] != 0, "'delta' must not be 0");
    double length = ab_is_float(dtype) ? ceil((real[1] - real[0]) / real[2])
                                       : integer_range_length(whole[0], whole[1], whole[2]);
    AB_EXPECT(g, length < (double)AB_MAX_ELEMENTS,
              "the range from %g to %g by %g has too many elements", real[0], real[1], real[2]);
    return length > 0 ? (int64_t)length : 0;
}

static ab_value *lower_range(ab_graph *g, ab_call *c) {
    ab_dtype_attr(c, "stash_type", ABELE_FLOAT32); // halves are always computed in float32
    ab_value *steps = ab_iota(g, c->in[0]->type.dtype, range_length(g, c));
    ab_value *offsets = ab_mul(g, steps, ab_scalar_input(c, 2, "delta"));
    return ab_add(g, offsets, ab_scalar_input(c, 0, "start"));
}

const ab_operator ab_constant_operators[] = {
    {"Constant", 1, 0, 0, 1, 0, lower_constant, 0},
    {"ConstantOfShape", 9, 1, 1, 1, AB_INTEGERS, lower_constant_of_shape, 0},
    {"Range", 11, 3, 3, 1, AB_NUMBERS | AB_ALIKE | AB_WIDENS, lower_range, 0},
    {"Shape", 1, 1, 1, 1, AB_ANY_TYPE, lower_shape, 0},
    {"Size", 1, 1, 1, 1, AB_ANY_TYPE, lower_size, 0},
    {0},
};
