#include "abele/transform.h"

#include <string.h>

#include "base/element.h"
#include "onnx/attr.h"
#include "onnx/rewrite.h"
#include "onnx/tensor.h"

// Takes a rewrite's tree, and returns another.
typedef abele_status edit_fn(ab_rewrite *rw, void *context, const ab_message **root,
                             abele_error *err);

static abele_status transform(abele_model *model, edit_fn *edit, void *context, abele_error *err) {
    AB_TRY(ab_check_given(model, "the model", err));
    ab_rewrite rw;
    AB_TRY(ab_rewrite_begin(&rw, model, err));
    const ab_message *root = model->root;
    abele_model *edited = NULL;
    abele_status status = edit(&rw, context, &root, err);
    if (status == ABELE_OK) status = ab_rewrite_adopt(&rw, root, &edited, err);
    ab_rewrite_end(&rw);
    return ab_model_replace_if(status, model, edited);
}

static bool is_op(const ab_message *node, const char *op) {
    return !ab_pb_domain(node, AB_NODE_DOMAIN)[0] && strcmp(ab_pb_text(node, AB_NODE_OP), op) == 0;
}

static const ab_message *find_attr(const ab_message *node, const char *name) {
    return ab_pb_find(node, AB_NODE_ATTR, AB_ATTR_NAME, name);
}

// A copy of a node in which `attr` stands for the attribute `name`, if it has that.
static ab_message *with_attr(ab_pb_pool *pool, const ab_message *node, const char *name,
                             const ab_message *attr) {
    ab_message *copy = ab_pb_copy(pool, node);
    ab_pb_trim(copy, AB_NODE_ATTR, 0);
    AB_PB_EACH (old, node, AB_NODE_ATTR)
        if (strcmp(ab_pb_text(old->message, AB_ATTR_NAME), name) != 0) ab_pb_add(pool, copy, *old);
    ab_pb_add_child(pool, copy, AB_NODE_ATTR, attr);
    return copy;
}

static ab_message *with_int(ab_pb_pool *pool, const ab_message *node, const char *name,
                            int64_t value) {
    ab_message *attr = ab_attr_new(pool, name, ABELE_ATTR_INT);
    ab_pb_add_int(pool, attr, AB_ATTR_I, value);
    return with_attr(pool, node, name, attr);
}

static ab_message *with_value(ab_pb_pool *pool, const ab_message *node, const char *replaced,
                              const ab_message *tensor) {
    ab_message *attr = ab_attr_new(pool, "value", ABELE_ATTR_TENSOR);
    ab_pb_add_child(pool, attr, AB_ATTR_T, tensor);
    return with_attr(pool, node, replaced, attr);
}

// ---- Element types ----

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

static const ab_message *converted(conversion *c, const ab_onnx_tensor *tensor) {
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
            return with_value(c->pool, node, attr.name, converted(c, tensor));
    }
    return node;
}

// The types that a node names, or has by default.
static const ab_message *convert_node(conversion *c, const ab_message *node) {
    if (ab_pb_domain(node, AB_NODE_DOMAIN)[0]) return node;
    if (is_op(node, "Constant")) return convert_constant(c, node);
    bool from_float = c->from == ABELE_FLOAT32;
    if (is_op(node, "ConstantOfShape") && from_float && !find_attr(node, "value")) {
        static const float zero;
        ab_onnx_tensor fill = {"", {ABELE_FLOAT32, 1, {1}}, &zero};
        return with_value(c->pool, node, "value", converted(c, &fill));
    }
    const char *name = is_op(node, "Cast") ? "to" : "dtype";
    const ab_message *attr = find_attr(node, name);
    bool draws = is_op(node, "RandomNormal") || is_op(node, "RandomUniform");
    bool named = attr ? ab_pb_int(attr, AB_ATTR_I) == c->from : draws && from_float;
    return named ? with_int(c->pool, node, name, c->to) : node;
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
    if (message->tensor)
        return message->tensor->type.dtype == c->from ? converted(c, message->tensor) : message;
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
    return transform(model, convert_tree, &(conversion){from, to, clip, .err = err}, err);
}

// ---- Initializers and inputs ----

typedef struct {
    const char *const *names;
    size_t count;
} name_list;

static abele_status make_constants(ab_rewrite *rw, void *context, const ab_message **root,
                                   abele_error *err) {
    const name_list *list = context;
    ab_message *graph = ab_pb_new(rw->pool, AB_PB_GRAPH);
    for (size_t i = 0; i < list->count; i++) {
        ab_symbol *symbol;
        AB_TRY(ab_model_find(rw->model, list->names[i], &symbol, err));
        if (!symbol->message)
            return ab_fail(err, ABELE_INVALID, "'%s' is not an initializer", symbol->name);
        if (ab_names_get(&rw->dropped, symbol->name)) continue;
        const ab_onnx_tensor *value = symbol->tensor;
        const ab_message *tensor = symbol->message->kind == AB_PB_TENSOR
                                       ? symbol->message
                                       : ab_tensor_new(rw->pool, "", &value->type, value->data);
        ab_message *node = ab_pb_new(rw->pool, AB_PB_NODE);
        ab_pb_add_text(rw->pool, node, AB_NODE_OUTPUT, symbol->name);
        ab_pb_add_text(rw->pool, node, AB_NODE_OP, "Constant");
        ab_pb_add_child(rw->pool, graph, AB_GRAPH_NODE, with_value(rw->pool, node, "", tensor));
        ab_rewrite_drop(rw, symbol->name);
    }
    AB_TRY(ab_rewrite_tree(rw, root, err));
    const ab_message *rest = ab_pb_child(*root, AB_MODEL_GRAPH);
    for (size_t i = 0; i < rest->count; i++) ab_pb_add(rw->pool, graph, rest->fields[i]);
    ab_pb_set_child((ab_message *)*root, AB_MODEL_GRAPH, graph);
    return ab_pool_check(rw->pool, err);
}

abele_status abele_model_make_constants(abele_model *model, const char *const *names, size_t count,
                                        abele_error *err) {
    AB_TRY(ab_check_given(names || !count, "the list of names", err));
    return transform(model, make_constants, &(name_list){names, count}, err);
}

static abele_status drop_unused(ab_rewrite *rw, void *context, const ab_message **root,
                                abele_error *err) {
    (void)context;
    const abele_model *model = rw->model;
    ab_model_analyse(model);
    for (size_t i = 0; i < model->symbol_count; i++) {
        const ab_symbol *symbol = model->symbols[i];
        if (!symbol->nested && !symbol->maker && !symbol->is_output && !symbol->facts.reads)
            ab_rewrite_drop(rw, symbol->name);
    }
    return ab_rewrite_tree(rw, root, err);
}

abele_status abele_model_drop_unused(abele_model *model, abele_error *err) {
    return transform(model, drop_unused, NULL, err);
}

// ---- Batch norms ----

static const ab_message *with_batch_statistics(void *context, const ab_message *node) {
    static const char *const suffixes[] = {"", "mean", "var", "saved_mean", "saved_var"};
    enum { FIRST_OPSET_WITH_MODE = 14, LAST_OPSET_WITH_IS_TEST = 6 };
    ab_rewrite *rw = context;
    const ab_field *y = ab_pb_next(node, AB_NODE_OUTPUT, NULL);
    if (!is_op(node, "BatchNormalization") || !y)
        return ab_pb_map(rw->pool, node, AB_PB_NODE, with_batch_statistics, rw);
    int opset = rw->model->opset;
    ab_message *copy = opset >= FIRST_OPSET_WITH_MODE ? with_int(rw->pool, node, "training_mode", 1)
                       : opset <= LAST_OPSET_WITH_IS_TEST
                           ? with_attr(rw->pool, node, "is_test", NULL)
                           : ab_pb_copy(rw->pool, node);
    ab_pb_trim(copy, AB_NODE_OUTPUT, 0);
    const ab_field *old = y;
    for (size_t i = 0; i < (opset >= FIRST_OPSET_WITH_MODE ? 3 : AB_LEN(suffixes)); i++) {
        const char *name = old && old->bytes[0] ? old->bytes : NULL;
        if (!name) {
            name = ab_arena_printf(&rw->scratch.arena, "%s_%s", y->bytes, suffixes[i]);
            while (name && ab_model_has_tensor(rw->model, name))
                name = ab_arena_printf(&rw->scratch.arena, "%s_", name);
        }
        ab_pb_add_text(rw->pool, copy, AB_NODE_OUTPUT, name);
        if (old) old = ab_pb_next(node, AB_NODE_OUTPUT, old);
    }
    return copy;
}

static abele_status use_batch_statistics(ab_rewrite *rw, void *context, const ab_message **root,
                                         abele_error *err) {
    (void)context;
    *root = ab_pb_map(rw->pool, *root, AB_PB_NODE, with_batch_statistics, rw);
    return ab_pool_check(rw->pool, err);
}

abele_status abele_model_use_batch_statistics(abele_model *model, abele_error *err) {
    return transform(model, use_batch_statistics, NULL, err);
}
