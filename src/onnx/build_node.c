// Adding a node, with its attributes and subgraphs, to a model.
#include <string.h>

#include "onnx/attr.h"
#include "onnx/build.h"
#include "onnx/rewrite.h"
#include "onnx/sort.h"
#include "onnx/tensor.h"
#include "onnx/view.h"
#include "onnx/wire.h"

// A node on its way into a model.
typedef struct {
    abele_model *model;
    const abele_node *node;
    bool verbatim;
    ab_message *message;
} new_node;

// How many inputs a node passes to its subgraphs.
static size_t argument_count(const new_node *n) {
    const abele_node *node = n->node;
    if (strcmp(node->op, "If") == 0) return 0;
    if (strcmp(node->op, "Scan") == 0) return node->input_count - (n->model->opset < 9);
    if (strcmp(node->op, "Loop") == 0) return node->input_count < 2 ? 2 : node->input_count;
    return SIZE_MAX;
}

static int depth_of(const ab_message *message) {
    int depth = 0;
    for (const ab_field *field = message->fields; field < message->fields + message->count; field++)
        if (field->message) depth = (int)ab_max64(depth, 1 + depth_of(field->message));
    return depth;
}

// A copy of a model's graph whose inputs past the arguments are read from the outer graph. Unless
// it is verbatim its other names get a prefix, because ONNX lets no name stand in both.
static abele_status copy_subgraph(const new_node *n, const abele_attr *attr, const ab_message **out,
                                  abele_error *err) {
    abele_model *model = n->model;
    const abele_model *inner = attr->graph;
    if ((inner->opset != model->opset && !n->verbatim) || inner->functions.by_name.count)
        return ab_fail(err, ABELE_INVALID,
                       "a subgraph must have opset %d and no functions, but has opset %d and %zu",
                       model->opset, inner->opset, inner->functions.by_name.count);
    if (depth_of(inner->main) > AB_MAX_NESTING)
        return ab_fail(err, ABELE_UNSUPPORTED, "its parts nest more than %d deep", AB_MAX_NESTING);
    ab_pb_pool *pool = &model->store->pool;
    ab_message *graph = ab_store_clone(model->store, inner->store, inner->main);
    AB_TRY(ab_pool_check(pool, err));
    AB_TRY(ab_decode_tensors(pool, graph, err));
    ab_pb_trim(graph, AB_GRAPH_INPUT, 0);
    ab_names outer = {0};
    for (size_t i = 0; i < inner->graph.input_count; i++) {
        const abele_port *input = &inner->graph.inputs[i];
        if (i < argument_count(n) || (n->verbatim && !ab_model_sees(model, input->name)))
            ab_pb_add_child(pool, graph, AB_GRAPH_INPUT, ab_port_new(pool, input));
        else if (!ab_names_put(&outer, &pool->arena, input->name, input->name))
            return ab_no_memory(err);
    }
    AB_PB_EACH (import, inner->root, AB_MODEL_OPSET)
        ab_import_domain(pool, model->root, ab_pb_domain(import->message, AB_OPSET_DOMAIN),
                         ab_pb_int(import->message, AB_OPSET_VERSION));
    *out = graph;
    if (n->verbatim) return ABELE_OK;
    const char *prefix = ab_arena_printf(&pool->arena, "%s/%s/", n->node->outputs[0], attr->name);
    if (!prefix) return ab_no_memory(err);
    *out = ab_rename_graph(pool, graph, &outer, prefix);
    return ABELE_OK;
}

static void add_float(ab_pb_pool *pool, ab_message *message, uint32_t number, float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    ab_pb_add(pool, message, (ab_field){number, AB_WIRE_FIXED32, .value = bits});
}

static bool all_given(const char *const *strings, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!strings || !strings[i]) return false;
    return true;
}

static bool has_value(const abele_attr *attr) {
    switch (attr->type) {
    case ABELE_ATTR_FLOAT:
    case ABELE_ATTR_INT: return true;
    case ABELE_ATTR_STRING: return attr->s;
    case ABELE_ATTR_TENSOR: return attr->tensor;
    case ABELE_ATTR_GRAPH: return attr->graph;
    case ABELE_ATTR_FLOATS: return attr->floats || attr->count == 0;
    case ABELE_ATTR_INTS: return attr->ints || attr->count == 0;
    case ABELE_ATTR_STRINGS: return all_given(attr->strings, attr->count);
    }
    return false;
}

abele_status ab_encode_attr(ab_pb_pool *pool, const abele_attr *attr, ab_message **out,
                            abele_error *err) {
    if (!attr->name || !attr->name[0])
        return ab_fail(err, ABELE_INVALID, "an attribute has no name");
    if (!has_value(attr))
        return ab_fail(err, ABELE_INVALID, "attribute '%s' has no value of its type, %d",
                       attr->name, (int)attr->type);
    ab_message *message = *out = ab_attr_new(pool, attr->name, attr->type);
    switch (attr->type) {
    case ABELE_ATTR_FLOAT: add_float(pool, message, AB_ATTR_F, attr->f); break;
    case ABELE_ATTR_INT: ab_pb_add_int(pool, message, AB_ATTR_I, attr->i); break;
    case ABELE_ATTR_STRING: ab_pb_add_text(pool, message, AB_ATTR_S, attr->s); break;
    case ABELE_ATTR_TENSOR:
    case ABELE_ATTR_GRAPH: break;
    case ABELE_ATTR_FLOATS:
        for (size_t i = 0; i < attr->count; i++)
            add_float(pool, message, AB_ATTR_FLOATS, attr->floats[i]);
        break;
    case ABELE_ATTR_INTS:
        for (size_t i = 0; i < attr->count; i++)
            ab_pb_add_int(pool, message, AB_ATTR_INTS, attr->ints[i]);
        break;
    case ABELE_ATTR_STRINGS:
        for (size_t i = 0; i < attr->count; i++)
            ab_pb_add_text(pool, message, AB_ATTR_STRINGS, attr->strings[i]);
    }
    return ab_pool_check(pool, err);
}

static abele_status add_attr(const new_node *n, const abele_attr *attr, abele_error *err) {
    ab_pb_pool *pool = &n->model->store->pool;
    ab_message *message;
    AB_TRY(ab_encode_attr(pool, attr, &message, err));
    if (ab_node_attr(n->message, attr->name))
        return ab_fail(err, ABELE_INVALID, "attribute '%s' is given twice", attr->name);
    const ab_message *child = NULL;
    bool is_tensor = attr->type == ABELE_ATTR_TENSOR;
    if (is_tensor) {
        ab_message *tensor;
        AB_TRY(ab_encode_tensor(n->model->store, attr->tensor, n->verbatim ? AB_ADD_LISTED : 0,
                                &tensor, err));
        child = tensor;
    }
    if (attr->type == ABELE_ATTR_GRAPH) AB_TRY(copy_subgraph(n, attr, &child, err));
    ab_pb_add_child(pool, message, is_tensor ? AB_ATTR_T : AB_ATTR_G, child);
    ab_pb_add_child(pool, n->message, AB_NODE_ATTR, message);
    return ab_pool_check(pool, err);
}

static abele_status append_node(new_node *n, const abele_attr *attrs, size_t attr_count,
                                abele_error *err) {
    abele_model *model = n->model;
    const abele_node *node = n->node;
    ab_pb_pool *pool = &model->store->pool;
    ab_message *message = n->message = ab_pb_new(pool, AB_PB_NODE);
    for (size_t i = 0; i < node->input_count; i++)
        ab_pb_add_text(pool, message, AB_NODE_INPUT, node->inputs[i]);
    for (size_t i = 0; i < node->output_count; i++)
        ab_pb_add_text(pool, message, AB_NODE_OUTPUT, node->outputs[i]);
    if (node->name && node->name[0]) ab_pb_add_text(pool, message, AB_NODE_NAME, node->name);
    ab_pb_add_text(pool, message, AB_NODE_OP, node->op);
    if (node->domain && node->domain[0] && strcmp(node->domain, "ai.onnx") != 0) {
        ab_pb_add_text(pool, message, AB_NODE_DOMAIN, node->domain);
        ab_import_domain(pool, model->root, node->domain, 1);
    }
    AB_TRY(ab_pool_check(pool, err));
    for (size_t i = 0; i < attr_count; i++) {
        abele_status status = add_attr(n, &attrs[i], err);
        if (status != ABELE_OK) ab_node_context(err, message);
        AB_TRY(status);
    }
    return ab_view_append(model, AB_GRAPH_NODE, message, err);
}

abele_status ab_add_node(abele_model *model, const abele_node *node, const abele_attr *attrs,
                         size_t attr_count, bool verbatim, abele_error *err) {
    AB_TRY(ab_check_given(model && node, "the model or the node", err));
    if (!node->op || !node->op[0]) return ab_fail(err, ABELE_INVALID, "a node needs an operator");
    if (node->output_count == 0 && !verbatim)
        return ab_fail(err, ABELE_INVALID, "a %s node needs an output", node->op);
    if (!all_given(node->inputs, node->input_count) ||
        !all_given(node->outputs, node->output_count) || (attr_count && !attrs))
        return ab_fail(err, ABELE_INVALID,
                       "a %s node has an input, output or attribute that is NULL", node->op);
    ab_view_mark mark = ab_view_now(model);
    new_node n = {.model = model, .node = node, .verbatim = verbatim};
    return ab_view_settle(model, &mark, append_node(&n, attrs, attr_count, err));
}

abele_status abele_model_add_node(abele_model *model, const abele_node *node,
                                  const abele_attr *attrs, size_t attr_count, abele_error *err) {
    return ab_add_node(model, node, attrs, attr_count, false, err);
}
