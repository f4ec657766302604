#include "onnx/rewrite.h"

#include <string.h>

#include "onnx/tensor.h"

abele_status ab_rewrite_begin(ab_rewrite *rw, const abele_model *model, abele_error *err) {
    *rw = (ab_rewrite){.model = model, .store = ab_store_new(model->store)};
    rw->bodies = AB_POOL_NEW(&rw->scratch, ab_message *, model->site_count);
    rw->added = ab_pb_new(&rw->scratch, AB_PB_GRAPH);
    if (!rw->store || rw->scratch.failed) {
        ab_rewrite_end(rw);
        return ab_no_memory(err);
    }
    rw->pool = &rw->store->pool;
    return ABELE_OK;
}

void ab_rewrite_end(ab_rewrite *rw) {
    ab_arena_free(&rw->scratch.arena);
    ab_store_release(rw->store);
}

static void remember(ab_rewrite *rw, ab_names *table, const char *name, const void *value) {
    if (!ab_names_put(table, &rw->scratch.arena, name, value)) rw->scratch.failed = true;
}

void ab_rewrite_node(ab_rewrite *rw, const ab_site *site, const ab_message *node) {
    ab_message **body = &rw->bodies[site->index];
    if (!*body) *body = ab_pb_new(&rw->scratch, AB_PB_GRAPH);
    ab_pb_add_child(&rw->scratch, *body, AB_GRAPH_NODE, node);
}

void ab_rewrite_drop(ab_rewrite *rw, const char *name) { remember(rw, &rw->dropped, name, name); }

void ab_rewrite_replace(ab_rewrite *rw, const char *name, const ab_message *tensor) {
    remember(rw, &rw->replaced, name, tensor);
}

void ab_rewrite_copy(ab_rewrite *rw, const ab_symbol *source, const char *name) {
    const ab_type *type = &source->tensor->type;
    const void *data = source->tensor->data;
    // The numbers of value_float and value_floats may lie in the view, which is not shared.
    if (source->maker && !source->maker->node.attrs->tensor)
        data = ab_pool_note(rw->pool, ab_arena_copy(&rw->pool->arena, data, ab_bytes(type)));
    ab_pb_add_child(&rw->scratch, rw->added, AB_GRAPH_TENSOR,
                    ab_tensor_new(rw->pool, name, type, data));
    if (ab_model_lists_initializers(rw->model)) {
        abele_port port = ab_port_fixed(name, type);
        ab_pb_add_child(&rw->scratch, rw->added, AB_GRAPH_INPUT, ab_port_new(rw->pool, &port));
    }
    remember(rw, &rw->sources, name, source);
}

void ab_import_domain(ab_pb_pool *pool, ab_message *root, const char *domain, int64_t version) {
    AB_PB_EACH (import, root, AB_MODEL_OPSET)
        if (strcmp(ab_pb_domain(import->message, AB_OPSET_DOMAIN), domain) == 0) return;
    ab_message *import = ab_pb_add_new(pool, root, AB_MODEL_OPSET, AB_PB_OPSET);
    ab_pb_add_text(pool, import, AB_OPSET_DOMAIN, domain);
    ab_pb_add_int(pool, import, AB_OPSET_VERSION, version);
}

// Whether a call has an argument that its body ignores and that is gone.
static bool reads_dropped(const ab_rewrite *rw, const ab_message *node) {
    AB_PB_EACH (input, node, AB_NODE_INPUT)
        if (ab_names_get(&rw->dropped, input->bytes)) return true;
    return false;
}

// Adds sites [from, to), which come from one node of the file. True if a call had to be inlined.
static bool add_nodes(ab_rewrite *rw, size_t from, size_t to, ab_message *graph) {
    ab_site **sites = rw->model->sites;
    const ab_message *origin = sites[to - 1]->origin;
    bool changed = reads_dropped(rw, origin);
    for (size_t i = from; i < to; i++) changed = changed || rw->bodies[i];
    if (!changed) ab_pb_add_child(rw->pool, graph, AB_GRAPH_NODE, origin);
    for (size_t i = from; changed && i < to; i++) {
        if (!sites[i]->nested && !rw->bodies[i])
            ab_pb_add_child(rw->pool, graph, AB_GRAPH_NODE, sites[i]->message);
        AB_PB_EACH (node, rw->bodies[i], AB_GRAPH_NODE) ab_pb_add(rw->pool, graph, *node);
    }
    return changed && origin != sites[to - 1]->message;
}

static bool add_all_nodes(ab_rewrite *rw, ab_message *graph) {
    const abele_model *model = rw->model;
    bool inlined = false;
    size_t from = 0, to = 0;
    for (size_t i = 0; i < model->site_count; i++) {
        if (model->sites[i]->nested) continue;
        if (to > from && model->sites[i]->origin != model->sites[to - 1]->origin) {
            inlined |= add_nodes(rw, from, to, graph);
            from = to;
        }
        to = i + 1;
    }
    if (to > from) inlined |= add_nodes(rw, from, to, graph);
    return inlined;
}

static void add_other_field(ab_rewrite *rw, const ab_field *field, ab_message *graph) {
    const ab_message *child = field->message;
    if (field->number == AB_GRAPH_NODE) return;
    if (field->number == AB_GRAPH_OUTPUT && rw->drop_outputs) return;
    if (child && field->number != AB_GRAPH_OUTPUT) {
        const char *name = child->tensor ? child->tensor->name : ab_pb_text(child, AB_INFO_NAME);
        if (ab_names_get(&rw->dropped, name)) return;
        const ab_message *tensor = child->tensor ? ab_names_get(&rw->replaced, name) : NULL;
        if (tensor) {
            ab_pb_add_child(rw->pool, graph, AB_GRAPH_TENSOR, tensor);
            return;
        }
    }
    ab_pb_add(rw->pool, graph, *field);
}

abele_status ab_rewrite_tree(ab_rewrite *rw, const ab_message **out, abele_error *err) {
    AB_TRY(ab_pool_check(&rw->scratch, err));
    AB_TRY(ab_pool_check(rw->pool, err));
    const abele_model *model = rw->model;
    ab_message *root = ab_pb_copy(rw->pool, model->root), *graph = ab_pb_new(rw->pool, AB_PB_GRAPH);
    ab_pb_set_child(root, AB_MODEL_GRAPH, graph);
    bool inlined = add_all_nodes(rw, graph);
    for (size_t i = 0; i < model->main->count; i++)
        add_other_field(rw, &model->main->fields[i], graph);
    for (size_t i = 0; i < rw->added->count; i++) ab_pb_add(rw->pool, graph, rw->added->fields[i]);
    AB_PB_EACH (function, inlined ? model->root : NULL, AB_MODEL_FUNCTION)
        AB_PB_EACH (import, function->message, AB_FUNCTION_OPSET)
            ab_import_domain(rw->pool, root, ab_pb_domain(import->message, AB_OPSET_DOMAIN),
                             ab_pb_int(import->message, AB_OPSET_VERSION));
    *out = root;
    return ab_pool_check(rw->pool, err);
}

static abele_status adopt(ab_rewrite *rw, const ab_message *root, abele_model **out,
                          abele_error *err) {
    ab_store *store = rw->store;
    rw->store = NULL;
    AB_TRY(ab_model_make(store, root, out, err));
    (*out)->files = rw->model->files;
    for (size_t i = 0; i < (*out)->stored_count; i++) {
        ab_symbol *symbol = (*out)->stored_symbols[i];
        const ab_symbol *source = ab_names_get(&rw->sources, symbol->name);
        if (!source) source = ab_model_symbol(rw->model, symbol->name);
        if (source) symbol->marks = source->marks;
    }
    return ABELE_OK;
}

abele_status ab_rewrite_model(ab_rewrite *rw, abele_model **out, abele_error *err) {
    *out = NULL;
    const ab_message *root;
    AB_TRY(ab_rewrite_tree(rw, &root, err));
    return adopt(rw, root, out, err);
}

abele_status ab_edit_tree(abele_model *model, ab_tree_edit_fn *edit, void *context,
                          abele_error *err) {
    AB_TRY(ab_check_given(model, "the model", err));
    ab_rewrite rw;
    AB_TRY(ab_rewrite_begin(&rw, model, err));
    const ab_message *root = model->root;
    abele_model *edited = NULL;
    abele_status status = edit(&rw, context, &root, err);
    if (status == ABELE_OK) status = adopt(&rw, root, &edited, err);
    ab_rewrite_end(&rw);
    return ab_model_replace_if(status, model, edited);
}
