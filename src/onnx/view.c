#include "onnx/view.h"

#include <string.h>

#include "onnx/attr.h"
#include "onnx/sort.h"
#include "onnx/tensor.h"

// A graph that is being read.
typedef struct scope {
    abele_model *model;
    ab_onnx_graph *graph;
    ab_names *names;
    const struct scope *outer; // NULL in the main graph
    ab_site *holder;           // the node of the main graph that a subgraph is in
    abele_error *err;
} scope;

// Appends to an array of the model's arena, or returns from the function for lack of memory.
#define APPEND(s, type, array, count, item)                                                        \
    do {                                                                                           \
        void *grown = ab_arena_grow(&(s)->model->arena, (void *)(array), count, sizeof(type));     \
        if (!grown) return ab_no_memory((s)->err);                                                 \
        (array) = (type *)grown;                                                                   \
        ((type *)grown)[(count)++] = (item);                                                       \
    } while (0)

static ab_symbol *find_here(const scope *s, const char *name) {
    ab_symbol *symbol = ab_names_get(s->names, name);
    return symbol && symbol->defined ? symbol : NULL;
}

static abele_status resolve(const scope *s, const char *name, ab_symbol **out) {
    *out = NULL;
    for (const scope *in = s; in && !*out; in = in->outer) *out = find_here(in, name);
    if (!*out && ab_model_sees(s->model->outer, name)) return ABELE_OK;
    if (!*out)
        return ab_fail(s->err, ABELE_INVALID, "no input, initializer or node gives '%s'", name);
    if (s->holder && !(*out)->nested)
        APPEND(s, ab_symbol *, s->holder->captures, s->holder->capture_count, *out);
    return ABELE_OK;
}

static abele_status define(const scope *s, const char *name, ab_symbol **out) {
    abele_model *model = s->model;
    if (!name[0]) return ab_fail(s->err, ABELE_INVALID, "an input or an initializer has no name");
    if (find_here(s, name))
        return ab_fail(s->err, ABELE_INVALID, "there is already a tensor named '%s'", name);
    ab_symbol *symbol = AB_NEW(&model->arena, ab_symbol, 1);
    if (!symbol || !ab_names_put(s->names, &model->arena, name, symbol))
        return ab_no_memory(s->err);
    *symbol = (ab_symbol){.name = name, .index = model->symbol_count, .nested = s->outer != NULL};
    symbol->original = symbol;
    APPEND(s, ab_symbol *, model->symbols, model->symbol_count, symbol);
    symbol->defined = true;
    *out = symbol;
    return ABELE_OK;
}

static abele_status hold(const scope *s, ab_symbol *symbol, const ab_onnx_tensor *tensor) {
    abele_model *model = s->model;
    symbol->tensor = tensor;
    if (symbol->nested || !ab_is_float(tensor->type.dtype)) return ABELE_OK;
    symbol->reason = AB_NEW(&model->arena, char, AB_REASON_BYTES);
    if (!symbol->reason) return ab_no_memory(s->err);
    size_t count = symbol->stored_index = model->stored_count;
    ab_onnx_stored stored = {.name = symbol->name, .tensor = tensor, .reason = symbol->reason};
    APPEND(s, ab_symbol *, model->stored_symbols, count, symbol);
    APPEND(s, ab_onnx_stored, model->stored, model->stored_count, stored);
    return ABELE_OK;
}

static abele_status read_initializer(const scope *s, const ab_message *message) {
    ab_symbol *symbol;
    AB_TRY(define(s, message->tensor->name, &symbol));
    symbol->message = message;
    if (ab_tensor_says_constant(message)) symbol->marks.role = AB_AS_CONSTANT;
    APPEND(s, ab_onnx_tensor, s->graph->tensors, s->graph->tensor_count, *message->tensor);
    return hold(s, symbol, message->tensor);
}

static abele_status read_input(const scope *s, const ab_message *info) {
    abele_port port;
    AB_TRY(ab_port_read(info, &port, s->err));
    ab_symbol *symbol = find_here(s, port.name);
    if (symbol && symbol->message) return ABELE_OK;
    AB_TRY(define(s, port.name, &symbol));
    if (!s->outer) symbol->input_dtype = port.dtype;
    size_t count = s->graph->input_count;
    APPEND(s, ab_symbol *, s->graph->input_symbols, count, symbol);
    APPEND(s, abele_port, s->graph->inputs, s->graph->input_count, port);
    return ABELE_OK;
}

static abele_status read_output(const scope *s, const ab_message *info) {
    abele_port port;
    AB_TRY(ab_port_read(info, &port, s->err));
    ab_symbol *symbol;
    abele_status status = resolve(s, port.name, &symbol);
    if (status != ABELE_OK) {
        ab_error_context(s->err, "an output of the graph");
        return status;
    }
    size_t count = s->graph->output_count;
    APPEND(s, ab_symbol *, s->graph->output_symbols, count, symbol);
    APPEND(s, abele_port, s->graph->outputs, s->graph->output_count, port);
    if (symbol) symbol->is_output = true;
    return ABELE_OK;
}

static abele_status read_graph(const scope *s, const ab_message *graph);

static abele_status read_attr(const scope *s, ab_site *site, const ab_message *message,
                              ab_onnx_attr *attr) {
    AB_TRY(ab_attr_read(&s->model->arena, message, attr, s->err));
    if (attr->type != ABELE_ATTR_GRAPH) return ABELE_OK;
    ab_onnx_graph *graph = AB_NEW(&s->model->arena, ab_onnx_graph, 1);
    if (!graph) return ab_no_memory(s->err);
    attr->graph = graph;
    ab_names names = {0};
    scope inner = {s->model, graph, &names, s, s->holder ? s->holder : site, s->err};
    return read_graph(&inner, ab_pb_child(message, AB_ATTR_G));
}

static abele_status read_fields(const scope *s, ab_site *site) {
    ab_arena *arena = &s->model->arena;
    const ab_message *message = site->message;
    ab_onnx_node *node = &site->node;
    node->op = ab_pb_text(message, AB_NODE_OP);
    node->domain = ab_pb_domain(message, AB_NODE_DOMAIN);
    node->name = ab_pb_text(message, AB_NODE_NAME);
    if (!node->op[0]) return ab_fail(s->err, ABELE_INVALID, "it has no operator");
    if (!node->domain[0] && s->model->opset == 0)
        return ab_fail(s->err, ABELE_INVALID,
                       "the model gives no version of its operator set, and may be truncated");
    node->inputs = ab_strings_read(arena, message, AB_NODE_INPUT, &node->input_count);
    node->outputs = ab_strings_read(arena, message, AB_NODE_OUTPUT, &node->output_count);
    site->in = AB_NEW(arena, ab_symbol *, node->input_count);
    site->out = AB_NEW(arena, ab_symbol *, node->output_count);
    ab_onnx_attr *attrs = AB_NEW(arena, ab_onnx_attr, ab_pb_count(message, AB_NODE_ATTR));
    if (!node->inputs || !node->outputs || !site->in || !site->out || !attrs)
        return ab_no_memory(s->err);
    node->attrs = attrs;
    AB_PB_EACH (field, message, AB_NODE_ATTR) {
        ab_onnx_attr *attr = &attrs[node->attr_count++];
        abele_status status = read_attr(s, site, field->message, attr);
        if (status != ABELE_OK) ab_error_context(s->err, "attribute '%s'", attr->name);
        AB_TRY(status);
    }
    return ABELE_OK;
}

static abele_status read_site(const scope *s, const ab_message *message, const ab_message *origin) {
    abele_model *model = s->model;
    ab_site *site = AB_NEW(&model->arena, ab_site, 1);
    if (!site) return ab_no_memory(s->err);
    *site = (ab_site){.nested = s->outer != NULL, .message = message, .origin = origin};
    AB_TRY(read_fields(s, site));
    const ab_onnx_node *node = &site->node;
    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i][0]) AB_TRY(resolve(s, node->inputs[i], &site->in[i]));
    for (size_t i = 0; i < node->output_count; i++) {
        if (!node->outputs[i][0]) continue;
        AB_TRY(define(s, node->outputs[i], &site->out[i]));
        site->out[i]->maker = site;
        if (node->input_count == 1 && site->in[0] && strcmp(node->op, "Identity") == 0)
            site->out[i]->original = site->in[0]->original;
    }
    const ab_onnx_tensor *constant;
    AB_TRY(ab_constant_read(&model->arena, node, &constant, s->err));
    if (constant && site->out[0]) AB_TRY(hold(s, site->out[0], constant));
    site->index = model->site_count;
    site->position = s->graph->node_count;
    APPEND(s, ab_site *, model->sites, model->site_count, site);
    APPEND(s, ab_onnx_node, s->graph->nodes, s->graph->node_count, *node);
    return ABELE_OK;
}

static abele_status read_plain_node(const scope *s, const ab_message *node,
                                    const ab_message *origin) {
    abele_status status = read_site(s, node, origin);
    if (status != ABELE_OK) ab_node_context(s->err, node);
    return status;
}

static abele_status read_node(const scope *s, const ab_message *node) {
    abele_model *model = s->model;
    // Inlining a node of the main graph covers its subgraphs.
    if (s->outer || model->functions.by_name.count == 0) return read_plain_node(s, node, node);
    ab_message body = {0};
    AB_TRY(ab_inline(&model->store->pool, &model->functions, node, &body, s->err));
    AB_PB_EACH (part, &body, AB_GRAPH_NODE) AB_TRY(read_plain_node(s, part->message, node));
    return ABELE_OK;
}

static abele_status read_field(const scope *s, uint32_t number, const ab_message *message) {
    switch (number) {
    case AB_GRAPH_NODE: return read_node(s, message);
    case AB_GRAPH_INPUT: return read_input(s, message);
    case AB_GRAPH_OUTPUT: return read_output(s, message);
    default: return read_initializer(s, message);
    }
}

static abele_status read_graph(const scope *s, const ab_message *graph) {
    static const uint32_t order[] = {AB_GRAPH_TENSOR, AB_GRAPH_SPARSE, AB_GRAPH_INPUT,
                                     AB_GRAPH_NODE, AB_GRAPH_OUTPUT};
    s->graph->name = ab_pb_text(graph, AB_GRAPH_NAME);
    for (size_t i = 0; i < AB_LEN(order); i++)
        AB_PB_EACH (field, graph, order[i]) AB_TRY(read_field(s, order[i], field->message));
    return ABELE_OK;
}

static scope main_scope(abele_model *model, abele_error *err) {
    return (scope){model, &model->graph, &model->names, .err = err};
}

abele_status ab_view_read(abele_model *model, abele_error *err) {
    scope s = main_scope(model, err);
    AB_TRY(read_graph(&s, model->main));
    AB_PB_EACH (info, model->main, AB_GRAPH_INFO) {
        ab_symbol *symbol = find_here(&s, ab_pb_text(info->message, AB_INFO_NAME));
        if (symbol) symbol->info = info->message;
    }
    return ABELE_OK;
}

abele_status ab_view_append(abele_model *model, uint32_t number, const ab_message *message,
                            abele_error *err) {
    ab_pb_add_child(&model->store->pool, model->main, number, message);
    AB_TRY(ab_pool_check(&model->store->pool, err));
    model->unchanged = (ab_file){0};
    ab_model_forget(model);
    scope s = main_scope(model, err);
    return read_field(&s, number, message);
}

ab_view_mark ab_view_now(const abele_model *model) {
    return (ab_view_mark){model->graph,       model->unchanged,    model->root->count,
                          model->main->count, model->symbol_count, model->site_count,
                          model->stored_count};
}

abele_status ab_view_settle(abele_model *model, const ab_view_mark *mark, abele_status status) {
    if (status == ABELE_OK) return status;
    model->store->pool.failed = false;
    while (model->symbol_count > mark->symbol_count)
        model->symbols[--model->symbol_count]->defined = false;
    model->graph = mark->graph;
    model->unchanged = mark->unchanged;
    model->root->count = mark->root_fields;
    model->main->count = mark->main_fields;
    model->site_count = mark->site_count;
    model->stored_count = mark->stored_count;
    ab_model_forget(model);
    return status;
}
