// Operators that make a tensor from attributes or shapes.
#include <string.h>

#include "base/element.h"
#include "ir/decide.h"
#include "onnx/lower/call.h"
#include "onnx/schema.h"

static ab_value *constant_vector(ab_graph *g, abele_dtype dtype, const void *data, size_t count) {
    return ab_const(g, &(ab_type){dtype, 1, {(int64_t)count}}, data);
}

static ab_value *attribute_value(ab_graph *g, ab_call *c, const char *name) {
    const ab_onnx_attr *attr = ab_find_attr(c, "value", ABELE_ATTR_TENSOR);
    if (!attr) attr = ab_find_attr(c, "sparse_value", AB_SPARSE_ATTR_TYPE);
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
    ab_raise(g, ABELE_INVALID, "attribute '%s' is not a value", name);
}

static ab_value *lower_constant(ab_graph *g, ab_call *c) {
    size_t count = 0, value = 0;
    for (size_t i = 0; i < c->node->attr_count; i++) {
        if (strncmp(c->node->attrs[i].name, "__", 2) == 0) continue; // a tool's note
        value = i;
        count++;
    }
    AB_EXPECT(g, count == 1, "it must have one attribute, its value, but has %zu", count);
    ab_value *weight = ab_names_get(c->scope->values, c->node->outputs[0]);
    if (!weight) return attribute_value(g, c, c->node->attrs[value].name);
    c->was_read[value] = true;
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
    int64_t start = c->opset < 15 ? 0 : clamped_axis(ab_int_attr(c, "start", 0), type->rank);
    int64_t end =
        c->opset < 15 ? type->rank : clamped_axis(ab_int_attr(c, "end", type->rank), type->rank);
    return ab_int_list(g, type->dim + start, ab_max64(end - start, 0));
}

static ab_value *lower_size(ab_graph *g, ab_call *c) {
    return ab_int_scalar(g, ABELE_INT64, ab_elements(&c->in[0]->type));
}

// ceil((limit - start) / delta) as float64, or anything up to 0 for an empty range. Integers are
// counted in unsigned arithmetic, since limit - start may overflow.
static ab_value *range_steps(ab_graph *g, ab_value *start, ab_value *limit, ab_value *delta) {
    if (ab_is_float(start->type.dtype)) {
        ab_value *from = ab_cast(g, start, ABELE_FLOAT64);
        ab_value *back = ab_sub(g, from, ab_cast(g, limit, ABELE_FLOAT64));
        back = ab_div(g, back, ab_cast(g, delta, ABELE_FLOAT64));
        return ab_neg(g, ab_unary(g, AB_OP_FLOOR, back));
    }
    ab_value *down = ab_is_negative(g, delta);
    ab_value *low = ab_where(g, down, limit, start), *high = ab_where(g, down, start, limit);
    ab_value *step =
        ab_cast(g, ab_unary(g, AB_OP_ABS, ab_cast(g, delta, ABELE_INT64)), ABELE_UINT64);
    ab_value *end = ab_shift(g, ab_cast(g, high, ABELE_UINT64), -1);
    ab_value *more = ab_div(g, ab_sub(g, end, ab_cast(g, low, ABELE_UINT64)), step);
    ab_value *count = ab_shift(g, ab_cast(g, more, ABELE_FLOAT64), 1);
    return ab_mask(g, ab_binary(g, AB_OP_LT, low, high), count);
}

// Only the length is decided, so a range that slides with the data keeps its program.
static ab_value *lower_range(ab_graph *g, ab_call *c) {
    if (c->opset >= 27) ab_dtype_attr(c, "stash_type", ABELE_FLOAT32); // halves are always widened
    ab_value *start = ab_scalar_input(c, 0, "start"), *limit = ab_scalar_input(c, 1, "limit");
    ab_value *delta = ab_scalar_input(c, 2, "delta");
    ab_value *steps = ab_unary(g, AB_OP_RELU, range_steps(g, start, limit, delta));
    steps = ab_fill_where(g, ab_equals(g, delta, 0), -1, steps);
    double length = ab_load_real(ab_decide(g, steps, "the length of the range"), ABELE_FLOAT64, 0);
    AB_EXPECT(g, length != -1, "'delta' must not be 0");
    AB_EXPECT(g, length < (double)AB_MAX_ELEMENTS, "the range has too many elements: %g", length);
    return ab_add(g, ab_mul(g, ab_iota(g, start->type.dtype, (int64_t)length), delta), start);
}

const ab_operator ab_constant_operators[] = {
    {"Constant", 1, 0, 0, 1, 0, lower_constant, 0},
    {"ConstantOfShape", 9, 1, 1, 1, AB_INTEGERS, lower_constant_of_shape, 0},
    {"Range", 11, 3, 3, 1, AB_NUMBERS | AB_ALIKE | AB_WIDENS, lower_range, 0},
    {"Shape", 1, 1, 1, 1, AB_ANY_TYPE, lower_shape, 0},
    {"Size", 1, 1, 1, 1, AB_ANY_TYPE, lower_size, 0},
    {0},
};
