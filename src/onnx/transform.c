#include "abele/transform.h"

#include "onnx/attr.h"
#include "onnx/rewrite.h"
#include "onnx/tensor.h"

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
        ab_pb_add_child(rw->pool, graph, AB_GRAPH_NODE,
                        ab_node_with_value(rw->pool, node, "", tensor));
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
    return ab_edit_tree(model, make_constants, &(name_list){names, count}, err);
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
    return ab_edit_tree(model, drop_unused, NULL, err);
}

// ---- Batch norms ----

static const ab_message *with_batch_statistics(void *context, const ab_message *node) {
    static const char *const suffixes[] = {"", "mean", "var", "saved_mean", "saved_var"};
    enum { FIRST_OPSET_WITH_MODE = 14, LAST_OPSET_WITH_IS_TEST = 6 };
    ab_rewrite *rw = context;
    const ab_field *y = ab_pb_next(node, AB_NODE_OUTPUT, NULL);
    if (!ab_node_is(node, "BatchNormalization") || !y)
        return ab_pb_map(rw->pool, node, AB_PB_NODE, with_batch_statistics, rw);
    int opset = rw->model->opset;
    ab_message *copy =
        opset >= FIRST_OPSET_WITH_MODE     ? ab_node_with_int(rw->pool, node, "training_mode", 1)
        : opset <= LAST_OPSET_WITH_IS_TEST ? ab_node_with_attr(rw->pool, node, "is_test", NULL)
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
    return ab_edit_tree(model, use_batch_statistics, NULL, err);
}
