// What a model stores, as the caller sees it: its initializers, and its bytes.
#include "abele/storage.h"

#include "base/pages.h"
#include "onnx/model.h"
#include "onnx/tensor.h"
#include "onnx/wire.h"

// ---- Initializers ----

bool abele_model_initializer(const abele_model *model, size_t index, abele_tensor *out) {
    if (index >= model->graph.tensor_count) return false;
    const ab_onnx_tensor *tensor = &model->graph.tensors[index];
    *out = ab_tensor_view(tensor->name, &tensor->type, tensor->data);
    return true;
}

bool abele_model_find_initializer(const abele_model *model, const char *name, abele_tensor *out) {
    const ab_symbol *symbol = ab_model_symbol(model, name);
    if (!symbol || !symbol->message) return false;
    *out = ab_tensor_view(symbol->name, &symbol->tensor->type, symbol->tensor->data);
    return true;
}

size_t abele_model_listed_inputs(const abele_model *model, const char **names, size_t capacity) {
    size_t count = 0;
    AB_PB_EACH (input, model->main, AB_GRAPH_INPUT)
        if (count++ < capacity) names[count - 1] = ab_pb_text(input->message, AB_INFO_NAME);
    return count;
}

bool abele_model_metadata(const abele_model *model, size_t index, const char **key,
                          const char **value) {
    AB_PB_EACH (entry, model->root, AB_MODEL_METADATA) {
        if (index-- > 0) continue;
        *key = ab_pb_text(entry->message, AB_ENTRY_KEY);
        *value = ab_pb_text(entry->message, AB_ENTRY_VALUE);
        return true;
    }
    return false;
}

void abele_model_mark_initializers(abele_model *model, bool as_weights) {
    for (size_t i = 0; i < model->stored_count; i++) {
        ab_symbol *symbol = model->stored_symbols[i];
        symbol->marks.role = as_weights && symbol->message ? AB_AS_WEIGHT : AB_AS_CONSTANT;
    }
    ab_model_forget(model);
}

// ---- Bytes ----

typedef struct {
    ab_pb_pool pool;
    ab_data_files files;
    bool relocated;
} serializer;

// Bytes have no folder, so a location that was found beside the model's file becomes absolute.
static const ab_message *refer(void *context, const ab_message *tensor) {
    serializer *s = context;
    if (!tensor->file) return tensor;
    const ab_data_file *file = &s->files.at[tensor->file - 1];
    bool found = file->location[0] == '/' || ab_leads_to(file->location, file);
    s->relocated |= !found;
    return ab_external_reference(&s->pool, tensor, found ? file->location : file->path,
                                 tensor->offset, ab_tensor_bytes(tensor).value);
}

abele_status abele_model_serialize(const abele_model *model, void *to, size_t capacity,
                                   size_t *size, abele_error *err) {
    AB_TRY(ab_check_given(model && size && (to || !capacity), "the model, the size or the buffer",
                          err));
    serializer s = {.files = model->files};
    const ab_message *root = ab_pb_map(&s.pool, model->root, AB_PB_TENSOR, refer, &s);
    abele_status status = ab_pool_check(&s.pool, err);
    if (status == ABELE_OK) {
        bool as_loaded = model->unchanged.size && !s.relocated;
        *size = as_loaded ? model->unchanged.size : ab_pb_size(root);
        if (to && *size <= capacity && as_loaded) ab_pages_copy(to, model->unchanged.data, *size);
        if (to && *size <= capacity && !as_loaded) ab_pb_write(root, to);
    }
    ab_arena_free(&s.pool.arena);
    return status;
}
