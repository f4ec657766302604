#include "onnx/attr.h"

#include <string.h>

#include "onnx/wire.h"

const char **ab_strings_read(ab_arena *arena, const ab_message *message, uint32_t number,
                             size_t *count) {
    const char **strings = AB_NEW(arena, const char *, ab_pb_count(message, number));
    *count = 0;
    AB_PB_EACH (field, strings ? message : NULL, number) strings[(*count)++] = field->bytes;
    return strings;
}

// Some writers leave the type out, and the field that is there tells it.
static int attr_type(const ab_message *message) {
    int64_t type = ab_pb_int(message, AB_ATTR_TYPE);
    if (type > 0 && type <= INT16_MAX) return (int)type;
    // The fields from `f` to `graphs` are numbered one above their types.
    for (int number = AB_ATTR_F; number <= AB_ATTR_GRAPHS; number++)
        if (ab_pb_last(message, (uint32_t)number)) return number - 1;
    return ab_pb_last(message, AB_ATTR_SPARSE) ? AB_SPARSE_ATTR_TYPE : 0;
}

static abele_status read_list(ab_arena *arena, const ab_message *message, ab_onnx_attr *out,
                              abele_error *err) {
    bool floats = out->type == ABELE_ATTR_FLOATS;
    size_t size = floats ? sizeof(float) : sizeof(int64_t);
    const void *numbers;
    AB_TRY(ab_pb_numbers(arena, message, floats ? AB_ATTR_FLOATS : AB_ATTR_INTS,
                         floats ? AB_WIRE_FIXED32 : AB_WIRE_VARINT, size, &numbers, &out->count,
                         err));
    if ((uintptr_t)numbers % size) numbers = ab_arena_copy(arena, numbers, out->count * size);
    out->floats = floats ? numbers : NULL;
    out->ints = floats ? NULL : numbers;
    return numbers ? ABELE_OK : ab_no_memory(err);
}

abele_status ab_attr_read(ab_arena *arena, const ab_message *message, ab_onnx_attr *out,
                          abele_error *err) {
    *out = (ab_onnx_attr){.name = ab_pb_text(message, AB_ATTR_NAME),
                          .type = attr_type(message),
                          .i = ab_pb_int(message, AB_ATTR_I),
                          .s = ab_pb_text(message, AB_ATTR_S)};
    if (ab_pb_text(message, AB_ATTR_REFERENCE)[0])
        return ab_fail(err, ABELE_INVALID, "it refers to an attribute of a function, outside one");
    uint32_t bits = (uint32_t)ab_pb_int(message, AB_ATTR_F);
    memcpy(&out->f, &bits, sizeof bits);
    switch (out->type) {
    case ABELE_ATTR_FLOATS:
    case ABELE_ATTR_INTS: return read_list(arena, message, out, err);
    case ABELE_ATTR_STRINGS:
        out->strings = ab_strings_read(arena, message, AB_ATTR_STRINGS, &out->count);
        return out->strings ? ABELE_OK : ab_no_memory(err);
    case ABELE_ATTR_TENSOR:
    case AB_SPARSE_ATTR_TYPE: {
        const ab_message *tensor =
            ab_pb_child(message, out->type == ABELE_ATTR_TENSOR ? AB_ATTR_T : AB_ATTR_SPARSE);
        if (!tensor) return ab_fail(err, ABELE_INVALID, "it holds no tensor");
        out->tensor = tensor->tensor;
        return ABELE_OK;
    }
    case ABELE_ATTR_GRAPH:
        if (ab_pb_child(message, AB_ATTR_G)) return ABELE_OK;
        return ab_fail(err, ABELE_INVALID, "it holds no graph");
    default: return ABELE_OK;
    }
}

abele_status ab_constant_read(ab_arena *arena, const ab_onnx_node *node, const ab_onnx_tensor **out,
                              abele_error *err) {
    *out = NULL;
    if (node->domain[0] || strcmp(node->op, "Constant") != 0 || node->attr_count != 1 ||
        node->output_count != 1)
        return ABELE_OK;
    const ab_onnx_attr *attr = node->attrs;
    int64_t count = (int64_t)attr->count;
    ab_onnx_tensor tensor;
    const char *name = node->outputs[0];
    switch (attr->type) {
    case ABELE_ATTR_FLOAT:
        tensor = (ab_onnx_tensor){name, {ABELE_FLOAT32, 0, {0}}, &attr->f};
        break;
    case ABELE_ATTR_INT: tensor = (ab_onnx_tensor){name, {ABELE_INT64, 0, {0}}, &attr->i}; break;
    case ABELE_ATTR_FLOATS:
        tensor = (ab_onnx_tensor){name, {ABELE_FLOAT32, 1, {count}}, attr->floats};
        break;
    case ABELE_ATTR_INTS:
        tensor = (ab_onnx_tensor){name, {ABELE_INT64, 1, {count}}, attr->ints};
        break;
    default:
        if (!attr->tensor) return ABELE_OK;
        tensor = (ab_onnx_tensor){name, attr->tensor->type, attr->tensor->data};
    }
    *out = ab_arena_copy(arena, &tensor, sizeof tensor);
    return *out ? ABELE_OK : ab_no_memory(err);
}

ab_message *ab_attr_new(ab_pb_pool *pool, const char *name, abele_attr_type type) {
    ab_message *attr = ab_pb_new(pool, AB_PB_ATTR);
    ab_pb_add_text(pool, attr, AB_ATTR_NAME, name);
    ab_pb_add_int(pool, attr, AB_ATTR_TYPE, type);
    return attr;
}

bool ab_node_is(const ab_message *node, const char *op) {
    return !ab_pb_domain(node, AB_NODE_DOMAIN)[0] && strcmp(ab_pb_text(node, AB_NODE_OP), op) == 0;
}

const ab_message *ab_node_attr(const ab_message *node, const char *name) {
    return ab_pb_find(node, AB_NODE_ATTR, AB_ATTR_NAME, name);
}

ab_message *ab_node_with_attr(ab_pb_pool *pool, const ab_message *node, const char *name,
                              const ab_message *attr) {
    ab_message *copy = ab_pb_copy(pool, node);
    ab_pb_trim(copy, AB_NODE_ATTR, 0);
    AB_PB_EACH (old, node, AB_NODE_ATTR)
        if (strcmp(ab_pb_text(old->message, AB_ATTR_NAME), name) != 0) ab_pb_add(pool, copy, *old);
    ab_pb_add_child(pool, copy, AB_NODE_ATTR, attr);
    return copy;
}

ab_message *ab_node_with_int(ab_pb_pool *pool, const ab_message *node, const char *name,
                             int64_t value) {
    ab_message *attr = ab_attr_new(pool, name, ABELE_ATTR_INT);
    ab_pb_add_int(pool, attr, AB_ATTR_I, value);
    return ab_node_with_attr(pool, node, name, attr);
}

ab_message *ab_node_with_value(ab_pb_pool *pool, const ab_message *node, const char *replaced,
                               const ab_message *tensor) {
    ab_message *attr = ab_attr_new(pool, "value", ABELE_ATTR_TENSOR);
    ab_pb_add_child(pool, attr, AB_ATTR_T, tensor);
    return ab_node_with_attr(pool, node, replaced, attr);
}

abele_attr ab_attr_public(const ab_onnx_attr *attr) {
    return (abele_attr){.name = attr->name,
                        .type = (abele_attr_type)attr->type,
                        .f = attr->f,
                        .i = attr->i,
                        .s = attr->s,
                        .count = attr->count,
                        .floats = attr->floats,
                        .ints = attr->ints,
                        .strings = attr->strings};
}
