// Changing one element type into another throughout a model.
#include <string.h>

#include "abele/transform.h"
#include "base/element.h"
#include "onnx/attr.h"
#include "onnx/rewrite.h"
#include "onnx/tensor.h"

typedef struct {
    abele_dtype from, to;
    bool clip;
    ab_pb_pool *pool;
    abele_status status; // of the first failure
    abele_error *err;
} conversion;

static void convert_clipped(const conversion *c, void *to, const void *from, int64_t count) {
    int bits = 8 * (int)abele_dtype_size(c->to) - !ab_is_unsigned(c->to);
    int64_t most = bits >= 63 ? INT64_MAX : ((int64_t)1 << bits) - 1;
    int64_t least = ab_is_unsigned(c->to) ? 0 : -most - 1;
    for (int64_t i = 0; i < count; i++) {
        int64_t value = ab_load_int(from, c->from, i);
        if (value < 0 && c->from == ABELE_UINT64) value = INT64_MAX;
        ab_store_int(to, c->to, i, ab_max64(least, ab_min64(value, most)));
    }
}

static ab_message *converted(conversion *c, const ab_onnx_tensor *tensor) {
    ab_type type = tensor->type;
    type.dtype = c->to;
    char *data = AB_POOL_NEW(c->pool, char, ab_bytes(&type));
    if (!data || c->status != ABELE_OK) return NULL;
    if (c->clip && ab_is_integer(c->to))
        convert_clipped(c, data, tensor->data, ab_elements(&type));
    else
        c->status = ab_convert(data, c->to, tensor->data, c->from, ab_elements(&type), c->err);
    if (c->status != ABELE_OK) ab_error_context(c->err, "tensor '%s'", tensor->name);
    ab_message *message = ab_tensor_new(c->pool, tensor->name, &type, data);
    ab_tensor_list(c->pool, message);
    return message;
}

// A Constant may hold its numbers in any of several attributes.
static const ab_message *convert_constant(conversion *c, const ab_message *node) {
    const char *name = ab_pb_text(node, AB_NODE_OUTPUT);
    AB_PB_EACH (field, node, AB_NODE_ATTR) {
        ab_onnx_attr attr;
        const ab_onnx_tensor *tensor = NULL;
        ab_onnx_node view = {"Constant", "", "", 0, 1, 1, NULL, &name, &attr};
        if (strncmp(ab_pb_text(field->message, AB_ATTR_NAME), "value_", 6) != 0 ||
            ab_pb_last(field->message, AB_ATTR_REFERENCE) || c->status != ABELE_OK)
            continue;
        c->status = ab_attr_read(&c->pool->arena, field->message, &attr, c->err);
        if (c->status == ABELE_OK)
            c->status = ab_constant_read(&c->pool->arena, &view, &tensor, c->err);
        if (tensor && tensor->type.dtype == c->from)
            return ab_node_with_value(c->pool, node, attr.name, converted(c, tensor));
    }
    return node;
}

// The types that a node names, or has by default.
static const ab_message *convert_node(conversion *c, const ab_message *node) {
    if (ab_pb_domain(node, AB_NODE_DOMAIN)[0]) return node;
    if (ab_node_is(node, "Constant")) return convert_constant(c, node);
    bool from_float = c->from == ABELE_FLOAT32;
    if (ab_node_is(node, "ConstantOfShape") && from_float && !ab_node_attr(node, "value")) {
        static const float zero;
        ab_onnx_tensor fill = {"", {ABELE_FLOAT32, 1, {1}}, &zero};
        return ab_node_with_value(c->pool, node, "value", converted(c, &fill));
    }
    const char *name = ab_node_is(node, "Cast") ? "to" : "dtype";
    const ab_message *attr = ab_node_attr(node, name);
    bool draws = ab_node_is(node, "RandomNormal") || ab_node_is(node, "RandomUniform");
    bool named = attr ? ab_pb_int(attr, AB_ATTR_I) == c->from : draws && from_float;
    return named ? ab_node_with_int(c->pool, node, name, c->to) : node;
}

// A sparse tensor becomes dense, in the field and with the type that go with that.
static void put_converted(conversion *c, ab_message *parent, size_t index,
                          const ab_message *child) {
    ab_field *field = &parent->fields[index];
    bool densified = field->message->kind == AB_PB_SPARSE;
    field->message = (ab_message *)child;
    if (densified && parent->kind == AB_PB_GRAPH) field->number = AB_GRAPH_TENSOR;
    if (!densified || parent->kind != AB_PB_ATTR) return;
    parent->count = 0;
    ab_pb_add_text(c->pool, parent, AB_ATTR_NAME, "value");
    ab_pb_add_int(c->pool, parent, AB_ATTR_TYPE, ABELE_ATTR_TENSOR);
    ab_pb_add_child(c->pool, parent, AB_ATTR_T, child);
}

// NULL after a failure. Recurses over the nesting of messages, which the reader bounds.
static const ab_message *convert(conversion *c, const ab_message *message) {
    if (message->tensor) {
        if (message->tensor->type.dtype != c->from) return message;
        ab_message *tensor = converted(c, message->tensor);
        if (ab_tensor_says_constant(message))
            ab_pb_add_text(c->pool, tensor, AB_TENSOR_DOC, AB_CONSTANT_DOC);
        return tensor;
    }
    ab_message *copy = NULL;
    for (size_t i = 0; i < message->count; i++) {
        const ab_field *field = &message->fields[i];
        bool declares = message->kind == AB_PB_TENSOR_TYPE &&
                        field->number == AB_TENSOR_TYPE_DTYPE && field->wire == AB_WIRE_VARINT &&
                        field->value == c->from;
        const ab_message *child = field->message ? convert(c, field->message) : NULL;
        if (child == field->message && !declares) continue;
        if (!copy) copy = ab_pb_copy(c->pool, message);
        if (!copy || (!child && !declares)) return NULL;
        if (declares)
            copy->fields[i].value = c->to;
        else if (i < copy->count)
            put_converted(c, copy, i, child);
    }
    if (copy) message = copy;
    return message->kind == AB_PB_NODE ? convert_node(c, message) : message;
}

static abele_status convert_tree(ab_rewrite *rw, void *context, const ab_message **root,
                                 abele_error *err) {
    conversion *c = context;
    c->pool = rw->pool;
    *root = convert(c, *root);
    AB_TRY(c->status);
    return ab_pool_check(rw->pool, err);
}

abele_status abele_model_convert(abele_model *model, abele_dtype from, abele_dtype to, bool clip,
                                 abele_error *err) {
    if (!abele_dtype_size(from) || !abele_dtype_size(to))
        return ab_fail(err, ABELE_UNSUPPORTED, "cannot convert %s to %s", abele_dtype_name(from),
                       abele_dtype_name(to));
    return ab_edit_tree(model, convert_tree, &(conversion){from, to, clip, .err = err}, err);
}
