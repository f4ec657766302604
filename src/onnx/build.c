// Creating a model, and adding inputs, initializers and nodes to it.
#include "onnx/build.h"

#include <string.h>

#include "onnx/attr.h"
#include "onnx/rewrite.h"
#include "onnx/sort.h"
#include "onnx/tensor.h"
#include "onnx/view.h"
#include "onnx/wire.h"

// The first operator set of each IR version from 3 on, and then one past the newest.
static const int first_opsets[] = {1, 9, 10, 11, 12, 15, 19, 21, 23, 24, 25, 28, 30};
enum { FIRST_IR_VERSION = 3 };

abele_status ab_ir_version_of(int opset, int *out, abele_error *err) {
    int newest = first_opsets[AB_LEN(first_opsets) - 1] - 1, later = 0;
    if (opset < 1 || opset > newest)
        return ab_fail(err, ABELE_INVALID, "opset %d is outside 1 to %d", opset, newest);
    while (first_opsets[later + 1] <= opset) later++;
    *out = FIRST_IR_VERSION + later;
    return ABELE_OK;
}

abele_status abele_model_create(int opset, abele_model **out, abele_error *err) {
    AB_TRY(ab_check_given(out, "the place for the model", err));
    *out = NULL;
    int ir_version;
    AB_TRY(ab_ir_version_of(opset, &ir_version, err));
    ab_store *store = ab_store_new(NULL);
    if (!store) return ab_no_memory(err);
    ab_pb_pool *pool = &store->pool;
    ab_message *root = ab_pb_new(pool, AB_PB_MODEL);
    ab_pb_add_int(pool, root, AB_MODEL_IR_VERSION, ir_version);
    ab_pb_add_text(pool, root, AB_MODEL_PRODUCER, "abele");
    ab_pb_add_text(pool, root, AB_MODEL_PRODUCER_VERSION, ABELE_VERSION);
    ab_message *graph = ab_pb_add_new(pool, root, AB_MODEL_GRAPH, AB_PB_GRAPH);
    ab_pb_add_text(pool, graph, AB_GRAPH_NAME, "main");
    ab_import_domain(pool, root, "", opset);
    return ab_model_make(store, root, out, err);
}

static abele_status check_new_name(const abele_model *model, const char *name, abele_error *err) {
    if (!name || !name[0]) return ab_fail(err, ABELE_INVALID, "a tensor needs a name");
    if (!ab_model_has_tensor(model, name)) return ABELE_OK;
    return ab_fail(err, ABELE_INVALID, "there is already a tensor named '%s'", name);
}

// ---- Inputs and initializers ----

static abele_status check_port(const abele_port *port, abele_error *err) {
    ab_type smallest = {.dtype = port->dtype, .rank = port->rank == -1 ? 0 : port->rank};
    for (int i = 0; i < port->rank && i < AB_MAX_RANK; i++)
        smallest.dim[i] = port->shape[i] == -1 ? 1 : port->shape[i];
    abele_status status = ab_type_check(&smallest, err);
    if (status != ABELE_OK) ab_error_context(err, "input '%s'", port->name);
    return status;
}

abele_status ab_add_loose_input(abele_model *model, const abele_port *input, abele_error *err) {
    AB_TRY(check_new_name(model, input->name, err));
    ab_view_mark mark = ab_view_now(model);
    abele_port untyped = {.name = input->name, .rank = -1};
    const ab_message *info = ab_port_new(&model->store->pool, input->dtype ? input : &untyped);
    return ab_view_settle(model, &mark, ab_view_append(model, AB_GRAPH_INPUT, info, err));
}

abele_status abele_model_add_input(abele_model *model, const abele_port *input, abele_error *err) {
    AB_TRY(ab_check_given(model && input, "the model or the input", err));
    AB_TRY(check_new_name(model, input->name, err));
    AB_TRY(check_port(input, err));
    return ab_add_loose_input(model, input, err);
}

static abele_status copy_tensor(ab_pb_pool *pool, const abele_tensor *tensor, bool listed,
                                const ab_message **out, abele_error *err) {
    ab_type type;
    AB_TRY(ab_tensor_type(tensor, &type, err));
    const char *name = tensor->name ? tensor->name : "";
    if (!tensor->data && ab_bytes(&type))
        return ab_fail(err, ABELE_INVALID, "tensor '%s' has no data", name);
    void *data = ab_pool_note(pool, ab_arena_copy(&pool->arena, tensor->data, ab_bytes(&type)));
    ab_message *message = ab_tensor_new(pool, name, &type, data);
    if (listed) ab_tensor_list(pool, message);
    *out = message;
    return ab_pool_check(pool, err);
}

static abele_status append_initializer(abele_model *model, const abele_tensor *tensor, bool listed,
                                       abele_error *err) {
    ab_pb_pool *pool = &model->store->pool;
    const ab_message *message;
    AB_TRY(copy_tensor(pool, tensor, listed, &message, err));
    AB_TRY(ab_view_append(model, AB_GRAPH_TENSOR, message, err));
    if (!listed && !ab_model_lists_initializers(model)) return ABELE_OK;
    abele_port port = ab_port_fixed(tensor->name, &message->tensor->type);
    return ab_view_append(model, AB_GRAPH_INPUT, ab_port_new(pool, &port), err);
}

abele_status ab_add_initializer(abele_model *model, const abele_tensor *tensor, bool weight,
                                bool listed, abele_error *err) {
    AB_TRY(ab_check_given(model && tensor, "the model or the tensor", err));
    AB_TRY(check_new_name(model, tensor->name, err));
    if (weight && !ab_is_float(tensor->dtype))
        return ab_fail(err, ABELE_INVALID, "weight '%s' is %s, not a floating-point type",
                       tensor->name, abele_dtype_name(tensor->dtype));
    ab_view_mark mark = ab_view_now(model);
    AB_TRY(ab_view_settle(model, &mark, append_initializer(model, tensor, listed, err)));
    ab_model_symbol(model, tensor->name)->marks.role = weight ? AB_AS_WEIGHT : AB_AS_CONSTANT;
    return ABELE_OK;
}

abele_status abele_model_add_weight(abele_model *model, const abele_tensor *weight,
                                    abele_error *err) {
    return ab_add_initializer(model, weight, true, false, err);
}

abele_status abele_model_add_constant(abele_model *model, const abele_tensor *constant,
                                      abele_error *err) {
    return ab_add_initializer(model, constant, false, false, err);
}

// ---- Nodes ----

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
    ab_pb_pool *pool = &model->store->pool;
    ab_message *graph;
    AB_TRY(ab_pb_clone(pool, inner->main, &graph, err));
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
    if (ab_pb_find(n->message, AB_NODE_ATTR, AB_ATTR_NAME, attr->name))
        return ab_fail(err, ABELE_INVALID, "attribute '%s' is given twice", attr->name);
    const ab_message *child = NULL;
    bool is_tensor = attr->type == ABELE_ATTR_TENSOR;
    if (is_tensor) AB_TRY(copy_tensor(pool, attr->tensor, n->verbatim, &child, err));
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
