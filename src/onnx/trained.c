// Saving a model with new weights, and in inference mode.
#include "onnx/attr.h"
#include "onnx/rewrite.h"
#include "onnx/save.h"
#include "onnx/tensor.h"

typedef struct {
    ab_rewrite rw;
    ab_fetch_fn *fetch;
    void *context;
    size_t *lost_reads; // by symbol
} trained_saver;

// ---- Weights ----

// A deferred field points at the symbol whose value it is.
static void fill(void *context, const ab_field *field, void *to) {
    const trained_saver *s = context;
    const ab_symbol *symbol = (const void *)field->bytes;
    s->fetch(s->context, symbol->stored_index, to);
}

static const ab_message *deferred_tensor(ab_pb_pool *pool, const ab_symbol *symbol) {
    const ab_type *type = &symbol->tensor->type;
    bool dense = symbol->message && symbol->message->kind == AB_PB_TENSOR;
    ab_message *tensor =
        dense ? ab_pb_copy(pool, symbol->message) : ab_tensor_new(pool, symbol->name, type, NULL);
    ab_tensor_clear(tensor);
    if (dense && ab_tensor_says_constant(symbol->message)) ab_pb_trim(tensor, AB_TENSOR_DOC, 0);
    ab_pb_add(pool, tensor,
              (ab_field){AB_TENSOR_RAW, AB_WIRE_BYTES, true, ab_bytes(type),
                         .bytes = (const char *)symbol});
    return tensor;
}

static void write_back(ab_rewrite *rw, const ab_symbol *symbol) {
    const ab_message *tensor = deferred_tensor(rw->pool, symbol);
    if (!symbol->maker) {
        ab_rewrite_replace(rw, symbol->name, tensor);
        return;
    }
    const ab_site *maker = symbol->maker;
    ab_rewrite_node(rw, maker,
                    ab_node_with_value(rw->pool, maker->message, maker->node.attrs->name, tensor));
}

// ---- Inference mode ----

enum { BATCH_NORM_MEAN = 3, DROPOUT_MODE = 2, LAST_OPSET_WITH_IS_TEST = 6 };

static bool may_train(const ab_message *node, int opset) {
    bool old = opset <= LAST_OPSET_WITH_IS_TEST;
    if (ab_node_is(node, "Dropout")) return old || ab_pb_count(node, AB_NODE_INPUT) > DROPOUT_MODE;
    if (!ab_node_is(node, "BatchNormalization")) return false;
    const ab_message *mode = ab_node_attr(node, "training_mode");
    return old || ab_pb_int(mode, AB_ATTR_I) || ab_pb_count(node, AB_NODE_OUTPUT) > 1;
}

static const ab_message *in_inference_mode(ab_rewrite *rw, const ab_message *node) {
    ab_message *copy = ab_node_with_attr(rw->pool, node, "training_mode", NULL);
    copy = rw->model->opset <= LAST_OPSET_WITH_IS_TEST
               ? ab_node_with_int(rw->pool, copy, "is_test", 1)
               : ab_node_with_attr(rw->pool, copy, "is_test", NULL);
    if (ab_node_is(node, "Dropout"))
        ab_pb_trim(copy, AB_NODE_INPUT, DROPOUT_MODE);
    else
        ab_pb_trim(copy, AB_NODE_OUTPUT, 1);
    return copy;
}

// A batch norm's further outputs are means and variances in turn. Those that are still read become
// copies of its running statistics. `site` is NULL in a subgraph, where all are kept.
static void keep_statistics(ab_rewrite *rw, const ab_message *node, const ab_site *site,
                            ab_message *graph) {
    size_t input_count, output_count;
    const char **inputs = ab_strings_read(&rw->scratch.arena, node, AB_NODE_INPUT, &input_count);
    const char **outputs = ab_strings_read(&rw->scratch.arena, node, AB_NODE_OUTPUT, &output_count);
    if (!inputs || !outputs) {
        rw->scratch.failed = true;
        return;
    }
    for (size_t i = 1; i < output_count && input_count > BATCH_NORM_MEAN + 1; i++) {
        if (!outputs[i][0]) continue;
        if (site && !site->out[i]->facts.reads && !site->out[i]->is_output) {
            ab_rewrite_drop(rw, outputs[i]);
            continue;
        }
        const char *statistic = inputs[BATCH_NORM_MEAN + (i - 1) % 2];
        ab_pb_add_child(rw->pool, graph, AB_GRAPH_NODE,
                        ab_identity_new(rw->pool, statistic, outputs[i]));
    }
}

static const ab_message *subgraph_for_inference(void *context, const ab_message *graph);

// Adds what takes the place of `node` to `graph`. False when that is the node itself.
static bool add_for_inference(ab_rewrite *rw, const ab_message *node, const ab_site *site,
                              ab_message *graph) {
    const ab_message *changed =
        may_train(node, rw->model->opset)
            ? in_inference_mode(rw, node)
            : ab_pb_map(rw->pool, node, AB_PB_GRAPH, subgraph_for_inference, rw);
    ab_pb_add_child(rw->pool, graph, AB_GRAPH_NODE, changed);
    if (changed != node && ab_node_is(node, "BatchNormalization"))
        keep_statistics(rw, node, site, graph);
    return changed != node;
}

static const ab_message *subgraph_for_inference(void *context, const ab_message *graph) {
    ab_rewrite *rw = context;
    ab_message *copy = ab_pb_copy(rw->pool, graph);
    ab_pb_trim(copy, AB_GRAPH_NODE, 0);
    bool changed = false;
    AB_PB_EACH (node, graph, AB_GRAPH_NODE)
        changed |= add_for_inference(rw, node->message, NULL, copy);
    return changed ? copy : graph;
}

// A dropout's stored training flag goes with its last reader.
static void release_flag(trained_saver *s, const ab_symbol *flag) {
    if (!flag || !flag->tensor || flag->reason || flag->is_output) return;
    if (++s->lost_reads[flag->index] < flag->facts.reads) return;
    if (flag->maker) ab_rewrite_node(&s->rw, flag->maker, NULL);
    ab_rewrite_drop(&s->rw, flag->name);
}

static void put_in_inference_mode(trained_saver *s, const ab_site *site) {
    ab_message body = {0};
    if (site->nested || !add_for_inference(&s->rw, site->message, site, &body)) return;
    AB_PB_EACH (node, &body, AB_GRAPH_NODE) ab_rewrite_node(&s->rw, site, node->message);
    if (ab_site_is(site, "Dropout") && site->node.input_count > DROPOUT_MODE)
        release_flag(s, site->in[DROPOUT_MODE]);
}

static abele_status save(trained_saver *s, bool for_inference, const char *path, abele_error *err) {
    const abele_model *model = s->rw.model;
    s->lost_reads = AB_NEW(&s->rw.scratch.arena, size_t, model->symbol_count);
    if (!s->lost_reads) return ab_no_memory(err);
    for (size_t i = 0; i < model->stored_count; i++)
        if (model->stored[i].role != ABELE_CONSTANT) write_back(&s->rw, model->stored_symbols[i]);
    for (size_t i = 0; for_inference && i < model->site_count; i++)
        put_in_inference_mode(s, model->sites[i]);
    ab_saving job = {.files = model->files, .fill = fill, .context = s, .path = path};
    AB_TRY(ab_rewrite_tree(&s->rw, &job.root, err));
    return ab_save_tree(&job, err);
}

abele_status ab_model_save_trained(const abele_model *model, ab_fetch_fn *fetch, void *context,
                                   bool for_inference, const char *path, abele_error *err) {
    ab_model_analyse(model);
    trained_saver s = {.fetch = fetch, .context = context};
    AB_TRY(ab_rewrite_begin(&s.rw, model, err));
    abele_status status = save(&s, for_inference, path, err);
    ab_rewrite_end(&s.rw);
    return status;
}
