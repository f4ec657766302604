#include "onnx/lower/call.h"

#include <string.h>

#include "base/element.h"
#include "base/limits.h"
#include "ir/decide.h"

ab_value *ab_apply_row(ab_call *c) {
    if (!(c->row->flags & AB_WIDENS)) return c->row->lower(c->g, c);
    abele_dtype dtype = c->in[0]->type.dtype;
    for (int i = 0; i < c->in_count; i++)
        if (c->in[i]) c->in[i] = ab_widen(c->g, c->in[i]);
    return ab_cast(c->g, c->row->lower(c->g, c), dtype);
}

ab_value *ab_draw(ab_call *c, const ab_type *shape) {
    c->shared->draws++;
    return ab_random(c->g, c->shared->lowering->random_key, c->shared->streams++, shape);
}

// Raising makes the control flow around the node write itself out.
void ab_update_stored(ab_call *c, const char *name, ab_value *value) {
    AB_EXPECT(c->g, c->g->depth == 0, "'%s' cannot be updated within a body", name);
    ab_bind(c->g, &c->shared->lowering->updates, name, value);
}

// ---- Attributes ----

static const char *attr_type_name(int type) {
    static const char *const names[] = {
        "undefined",         "a float",           "an integer",       "a string",
        "a tensor",          "a graph",           "a list of floats", "a list of integers",
        "a list of strings", "a list of tensors", "a list of graphs", "a sparse tensor",
    };
    return (size_t)type < AB_LEN(names) ? names[type] : "of another type";
}

const ab_onnx_attr *ab_find_attr(ab_call *c, const char *name, int type) {
    const ab_onnx_attr *found = NULL;
    for (size_t i = 0; i < c->node->attr_count; i++) {
        if (strcmp(c->node->attrs[i].name, name) != 0) continue;
        AB_EXPECT(c->g, !found, "attribute '%s' is given twice", name);
        found = &c->node->attrs[i];
        AB_EXPECT(c->g, found->type == type, "attribute '%s' must be %s, but is %s", name,
                  attr_type_name(type), attr_type_name(found->type));
        c->was_read[i] = true;
    }
    return found;
}

const ab_onnx_attr *ab_required_attr(ab_call *c, const char *name, int type) {
    const ab_onnx_attr *attr = ab_find_attr(c, name, type);
    AB_EXPECT(c->g, attr, "attribute '%s' is missing", name);
    return attr;
}

int64_t ab_int_attr(ab_call *c, const char *name, int64_t fallback) {
    const ab_onnx_attr *attr = ab_find_attr(c, name, ABELE_ATTR_INT);
    return attr ? attr->i : fallback;
}

double ab_float_attr(ab_call *c, const char *name, double fallback) {
    const ab_onnx_attr *attr = ab_find_attr(c, name, ABELE_ATTR_FLOAT);
    return attr ? attr->f : fallback;
}

bool ab_flag_attr(ab_call *c, const char *name, bool fallback) {
    int64_t value = ab_int_attr(c, name, fallback);
    AB_EXPECT(c->g, value == 0 || value == 1, "attribute '%s' must be 0 or 1, but is %" PRId64,
              name, value);
    return value;
}

int64_t ab_count_attr(ab_call *c, const char *name, int64_t fallback) {
    int64_t count =
        fallback ? ab_int_attr(c, name, fallback) : ab_required_attr(c, name, ABELE_ATTR_INT)->i;
    AB_EXPECT(c->g, count >= 1 && count <= INT32_MAX,
              "'%s' is %" PRId64 ", but must be from 1 to %d", name, count, INT32_MAX);
    return count;
}

static int list_length(ab_graph *g, size_t count, int most, const char *what) {
    if (count > (size_t)most)
        ab_raise(g, ABELE_UNSUPPORTED, "'%s' has %zu elements, but the limit is %d", what, count,
                 most);
    return (int)count;
}

ab_ints ab_ints_attr(ab_call *c, const char *name) {
    const ab_onnx_attr *attr = ab_find_attr(c, name, ABELE_ATTR_INTS);
    return attr ? (ab_ints){true, list_length(c->g, attr->count, INT_MAX - 1, name), attr->ints}
                : (ab_ints){0};
}

ab_ints ab_required_ints(ab_call *c, const char *name) {
    ab_required_attr(c, name, ABELE_ATTR_INTS);
    return ab_ints_attr(c, name);
}

int ab_choice_attr(ab_call *c, const char *name, const char *choices) {
    const ab_onnx_attr *attr = ab_find_attr(c, name, ABELE_ATTR_STRING);
    if (!attr) return 0;
    const char *at = choices;
    for (int index = 0; *at; index++) {
        size_t length = strcspn(at, ",");
        if (strlen(attr->s) == length && strncmp(at, attr->s, length) == 0) return index;
        at += length + strspn(at + length, ", ");
    }
    ab_raise(c->g, ABELE_INVALID, "attribute '%s' is '%s', but must be one of %s", name, attr->s,
             choices);
}

abele_dtype ab_dtype_attr(ab_call *c, const char *name, abele_dtype fallback) {
    int64_t code = ab_int_attr(c, name, fallback);
    AB_EXPECT(c->g, code > 0 && code <= INT8_MAX,
              "attribute '%s' is %" PRId64 ", which is no element type", name, code);
    ab_expect_valid(c->g, &(ab_type){.dtype = (abele_dtype)code});
    return (abele_dtype)code;
}

int ab_axis_attr(ab_call *c, int64_t fallback, int rank) {
    return ab_wrap_axis(c->g, ab_int_attr(c, "axis", fallback), rank);
}

// ---- Operands ----

ab_value *ab_scalar_input(ab_call *c, int index, const char *what) {
    ab_value *x = c->in[index];
    if (!x) return NULL;
    AB_EXPECT(c->g, ab_elements(&x->type) == 1, "'%s' must be a scalar, but is %s", what,
              ab_type_text(&x->type).text);
    return x->type.rank ? ab_reshape(c->g, x, &(ab_type){0}) : x;
}

const void *ab_known_input(ab_call *c, int index, const char *what) {
    const void *data = ab_known(c->g, c->in[index]);
    if (data) return data;
    const char *label =
        ab_arena_printf(&c->g->arena, "'%s' (tensor '%s')", what, c->node->inputs[index]);
    return ab_decide(c->g, c->in[index], ab_need(c->g, (void *)label));
}

int64_t ab_known_int(ab_call *c, int index, const char *what) {
    abele_dtype dtype = ab_scalar_input(c, index, what)->type.dtype;
    return ab_load_int(ab_known_input(c, index, what), dtype, 0);
}

ab_ints ab_known_ints(ab_call *c, int index, const char *what) {
    if (!c->in[index]) return (ab_ints){0};
    const ab_value *x = ab_index_input(c, index, what);
    ab_expect_rank(c->g, x, 0, 1, what); // exporters write a scalar for a list of one
    int count = list_length(c->g, (size_t)ab_elements(&x->type), AB_MAX_LIST, what);
    const void *data = count ? ab_known_input(c, index, what) : NULL;
    int64_t *at = AB_ALLOC(c->g, int64_t, (size_t)count);
    for (int i = 0; i < count; i++) at[i] = ab_load_int(data, x->type.dtype, i);
    return (ab_ints){true, count, at};
}

ab_ints ab_moved_ints(ab_call *c, int opset, int index, const char *what) {
    if (c->opset >= opset) return ab_known_ints(c, index, what);
    AB_EXPECT(c->g, !c->in[index], "'%s' is an attribute in opset %d, and an input only since %d",
              what, c->opset, opset);
    return ab_ints_attr(c, what);
}

// What is wanted has passed through a copy. A value with a longer history is taken to have.
const void *ab_known_and_unwanted(ab_graph *g, ab_value *x) {
    const ab_node *history[64] = {x->node};
    for (size_t i = 0, count = 1; i < count; i++) {
        if (history[i]->op == AB_OP_COPY) return NULL;
        for (int k = 0; k < history[i]->in_count; k++) {
            if (count == AB_LEN(history)) return NULL;
            history[count++] = history[i]->in[k]->node;
        }
    }
    return ab_known(g, x);
}

ab_value *ab_index_input(ab_call *c, int index, const char *what) {
    ab_value *x = c->in[index];
    AB_EXPECT(c->g, ab_is_integer(x->type.dtype), "'%s' must be integers, but is %s", what,
              ab_type_text(&x->type).text);
    return x;
}

// ---- Checks ----

void ab_expect_kind(ab_graph *g, const ab_value *x, unsigned kinds, const char *what) {
    abele_dtype dtype = x->type.dtype;
    unsigned kind = ab_is_float(dtype) ? AB_FLOATS : ab_is_integer(dtype) ? AB_INTEGERS : AB_BOOLS;
    const char *wanted = kinds == AB_FLOATS     ? "floating-point"
                         : kinds == AB_INTEGERS ? "integer"
                         : kinds == AB_BOOLS    ? "bool"
                                                : "numeric";
    AB_EXPECT(g, kind & kinds, "'%s' must be %s, but is %s", what, wanted,
              ab_type_text(&x->type).text);
}

void ab_expect_rank(ab_graph *g, const ab_value *x, int least, int most, const char *what) {
    if (x->type.rank >= least && x->type.rank <= most) return;
    const char *bound = least == most ? "" : x->type.rank < least ? " or more" : " or less";
    ab_raise(g, ABELE_INVALID, "'%s' must have rank %d%s, but is %s", what,
             x->type.rank < least ? least : most, bound, ab_type_text(&x->type).text);
}

void ab_expect_dims(ab_graph *g, const ab_value *x, const ab_type *shape, const char *what) {
    AB_EXPECT(g, ab_same_shape(&x->type, shape), "'%s' must have shape %s, but is %s", what,
              ab_shape_text(shape).text, ab_type_text(&x->type).text);
}

void ab_expect_vector(ab_graph *g, const ab_value *x, int64_t size, const char *what) {
    AB_EXPECT(g, x->type.rank == 1 && x->type.dim[0] == size,
              "'%s' must have shape [%" PRId64 "], but is %s", what, size,
              ab_type_text(&x->type).text);
}

void ab_expect_fits(ab_graph *g, const ab_value *x, const ab_type *shape, const char *what) {
    int extra = shape->rank - x->type.rank;
    bool fits = extra >= 0;
    for (int i = 0; fits && i < x->type.rank; i++)
        fits = x->type.dim[i] == 1 || x->type.dim[i] == shape->dim[extra + i];
    AB_EXPECT(g, fits, "'%s' has shape %s, which does not broadcast to %s", what,
              ab_shape_text(&x->type).text, ab_shape_text(shape).text);
}

int ab_wrap_axis(ab_graph *g, int64_t axis, int rank) {
    AB_EXPECT(g, axis >= -rank && axis < rank, "axis %" PRId64 " is outside rank %d", axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

ab_axes ab_wrap_axes(ab_graph *g, ab_ints axes, int rank) {
    ab_axes set = 0;
    for (int i = 0; i < axes.count; i++) {
        int axis = ab_wrap_axis(g, axes.at[i], rank);
        AB_EXPECT(g, !(set & AB_AXIS(axis)), "axis %d comes twice in %s", axis,
                  ab_list_text(axes).text);
        set |= AB_AXIS(axis);
    }
    return set;
}

ab_type ab_listed_shape(ab_graph *g, abele_dtype dtype, ab_ints dims) {
    if (dims.count > AB_MAX_RANK)
        ab_raise(g, ABELE_UNSUPPORTED, "shape %s has rank %d, but at most %d is supported",
                 ab_list_text(dims).text, dims.count, AB_MAX_RANK);
    ab_type type = {.dtype = dtype, .rank = dims.count};
    for (int i = 0; i < dims.count; i++) type.dim[i] = dims.at[i];
    return type;
}
