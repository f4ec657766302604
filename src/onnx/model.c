#include "onnx/model.h"

#include <stdlib.h>
#include <string.h>

#include "base/fork.h"
#include "onnx/attr.h"
#include "onnx/expansion.h"
#include "onnx/roles.h"
#include "onnx/typos.h"
#include "onnx/view.h"
#include "onnx/warnings.h"

static int64_t default_opset(const ab_message *message, uint32_t number) {
    int64_t version = 0;
    AB_PB_EACH (import, message, number)
        if (!ab_pb_domain(import->message, AB_OPSET_DOMAIN)[0])
            version = ab_pb_int(import->message, AB_OPSET_VERSION);
    return version;
}

static abele_status read_opset(abele_model *model, abele_error *err) {
    int64_t version = default_opset(model->root, AB_MODEL_OPSET);
    // A graph of nothing but calls need not import what its functions use.
    AB_PB_EACH (function, model->root, AB_MODEL_FUNCTION)
        if (version == 0) version = default_opset(function->message, AB_FUNCTION_OPSET);
    if (version < 0 || version > INT32_MAX)
        return ab_fail(err, ABELE_INVALID, "%" PRId64 " is no version of the operator set",
                       version);
    model->opset = (int)version;
    return ABELE_OK;
}

static abele_status fill(abele_model *model, const ab_message *root, abele_error *err) {
    ab_findings *findings = AB_NEW(&model->arena, ab_findings, 1);
    if (!findings || pthread_mutex_init(&findings->lock, NULL) != 0) return ab_no_memory(err);
    model->findings = findings;
    ab_pb_pool *pool = &model->store->pool;
    model->root = ab_pb_copy(pool, root);
    model->main = ab_pb_copy(pool, ab_pb_child(root, AB_MODEL_GRAPH));
    AB_TRY(ab_pool_check(pool, err));
    ab_pb_set_child(model->root, AB_MODEL_GRAPH, model->main);
    AB_TRY(read_opset(model, err));
    AB_TRY(ab_functions_read(&model->arena, root, &model->functions, err));
    AB_TRY(ab_check_calls(&model->functions, model->main, err));
    return ab_view_read(model, err);
}

abele_status ab_model_make(ab_store *store, const ab_message *root, abele_model **out,
                           abele_error *err) {
    *out = NULL;
    abele_model *model = calloc(1, sizeof *model);
    if (!model) {
        ab_store_release(store);
        return ab_no_memory(err);
    }
    model->store = store;
    abele_status status = fill(model, root, err);
    if (status == ABELE_OK)
        *out = model;
    else
        abele_model_free(model);
    return status;
}

void abele_model_free(abele_model *model) {
    if (!model) return;
    if (model->findings) pthread_mutex_destroy(&model->findings->lock);
    ab_arena_free(&model->arena);
    ab_store_release(model->store);
    free(model);
}

abele_status ab_model_replace_if(abele_status status, abele_model *model, abele_model *edited) {
    if (status == ABELE_OK) {
        abele_model old = *model;
        *model = *edited;
        *edited = old;
    }
    abele_model_free(edited);
    return status;
}

// ---- The index ----

ab_symbol *ab_model_symbol(const abele_model *model, const char *name) {
    ab_symbol *symbol = ab_names_get(&model->names, name);
    return symbol && symbol->defined ? symbol : NULL;
}

abele_status ab_model_find(const abele_model *model, const char *name, ab_symbol **out,
                           abele_error *err) {
    AB_TRY(ab_check_given(model && name, "the model or the name of the tensor", err));
    *out = ab_model_symbol(model, name);
    if (*out) return ABELE_OK;
    return ab_no_tensor(model, name, err, "the model has no tensor named '%s'", name);
}

bool ab_model_has_tensor(const abele_model *model, const char *name) {
    return ab_model_symbol(model, name) != NULL;
}

bool ab_model_sees(const abele_model *model, const char *name) {
    while (model && !ab_model_has_tensor(model, name)) model = model->outer;
    return model != NULL;
}

const ab_onnx_attr *ab_site_attr(const ab_site *site, const char *name) {
    for (size_t i = 0; i < site->node.attr_count; i++)
        if (strcmp(site->node.attrs[i].name, name) == 0) return &site->node.attrs[i];
    return NULL;
}

bool ab_site_is(const ab_site *site, const char *op) {
    return site && !site->node.domain[0] && strcmp(site->node.op, op) == 0;
}

// ---- Findings ----

void ab_model_analyse(const abele_model *model) {
    ab_findings *findings = model->findings;
    ab_lock(&findings->lock);
    if (!findings->has_roles) {
        ab_find_uses(model);
        ab_choose_roles(model);
        findings->has_roles = true;
    }
    ab_unlock(&findings->lock);
}

void ab_model_forget(abele_model *model) {
    model->findings->has_roles = model->findings->has_warnings = false;
}

const char *abele_model_warning(const abele_model *model, size_t index) {
    ab_model_analyse(model);
    ab_findings *findings = model->findings;
    ab_lock(&findings->lock);
    if (!findings->has_warnings) ab_find_warnings(model, findings);
    findings->has_warnings = true;
    ab_unlock(&findings->lock);
    return index < findings->warning_count ? findings->warnings[index] : NULL;
}

// ---- Getters ----

const ab_onnx_graph *ab_model_graph(const abele_model *model) { return &model->graph; }

const ab_onnx_stored *ab_model_stored(const abele_model *model, size_t *count) {
    ab_model_analyse(model);
    *count = model->stored_count;
    return model->stored;
}

void ab_model_set_order(abele_model *model, size_t index, const int *order) {
    ab_model_analyse(model);
    memcpy(model->stored[index].order, order, sizeof model->stored->order);
}

int abele_model_opset(const abele_model *model) { return model->opset; }

bool abele_model_input(const abele_model *model, size_t index, abele_port *out) {
    if (index >= model->graph.input_count) return false;
    *out = model->graph.inputs[index];
    return true;
}

bool abele_model_output(const abele_model *model, size_t index, abele_port *out) {
    if (index >= model->graph.output_count) return false;
    *out = model->graph.outputs[index];
    return true;
}

bool abele_model_node(const abele_model *model, size_t index, abele_node *out) {
    if (index >= model->graph.node_count) return false;
    const ab_onnx_node *node = &model->graph.nodes[index];
    *out = (abele_node){node->op,           node->domain, node->name,   node->input_count,
                        node->output_count, node->inputs, node->outputs};
    return true;
}

bool abele_model_node_attr(const abele_model *model, size_t node, size_t index, abele_attr *out) {
    if (node >= model->graph.node_count || index >= model->graph.nodes[node].attr_count)
        return false;
    *out = ab_attr_public(&model->graph.nodes[node].attrs[index]);
    return true;
}

bool abele_model_find_node(const abele_model *model, const char *output, size_t *index) {
    const ab_symbol *symbol = ab_model_symbol(model, output);
    if (symbol && symbol->maker) *index = symbol->maker->position;
    return symbol && symbol->maker;
}

bool abele_model_stored(const abele_model *model, size_t index, abele_stored *out) {
    if (index >= model->stored_count) return false;
    ab_model_analyse(model);
    const ab_onnx_stored *stored = &model->stored[index];
    abele_tensor tensor = ab_tensor_view(stored->name, &stored->tensor->type, stored->tensor->data);
    *out = (abele_stored){tensor, stored->role, stored->trained, stored->reason};
    return true;
}
