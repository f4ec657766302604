#include "onnx/fingerprint.h"

#include <string.h>

#include "base/pages.h"
#include "base/random.h"
#include "onnx/model.h"

static uint64_t hash_data(uint64_t hash, const char *data, size_t size) {
    hash = ab_mix(hash ^ size);
    for (size_t at = 0; data && at < size; at += AB_SLAB_BYTES) {
        size_t length = size - at < AB_SLAB_BYTES ? size - at : AB_SLAB_BYTES;
        hash = ab_hash_bytes(hash, data + at, length);
        ab_pages_release(data + at, length);
    }
    return hash;
}

static uint64_t hash_values(uint64_t hash, const ab_onnx_tensor *tensor) {
    return tensor && tensor->data ? hash_data(hash, tensor->data, ab_bytes(&tensor->type)) : hash;
}

// The reader has bounded the depth. Of a tensor that it has decoded, this takes name and type.
static uint64_t hash_message(uint64_t hash, const ab_message *message) {
    const ab_onnx_tensor *tensor = message->tensor;
    if (tensor && tensor->data) {
        ab_short_text type = ab_type_text(&tensor->type);
        if (tensor->name) hash = hash_data(hash, tensor->name, strlen(tensor->name));
        return hash_data(hash, type.text, strlen(type.text));
    }
    for (const ab_field *f = message->fields; f < message->fields + message->count; f++) {
        // Builders number their graphs.
        if (message->kind == AB_PB_GRAPH && f->number == AB_GRAPH_NAME) continue;
        hash = ab_mix(hash ^ f->number);
        hash = f->message
                   ? hash_message(hash, f->message)
                   : hash_data(hash, f->wire == AB_WIRE_BYTES && !f->deferred ? f->bytes : NULL,
                               f->value);
    }
    return ab_mix(hash ^ message->count);
}

uint64_t ab_model_fingerprint(const abele_model *model) {
    uint64_t hash = hash_message(0, model->root);
    size_t count;
    const ab_onnx_stored *stored = ab_model_stored(model, &count);
    for (size_t i = 0; i < count; i++)
        hash = ab_mix(hash ^ (2 * stored[i].role + stored[i].trained));
    for (size_t i = 0; i < model->symbol_count; i++) {
        const ab_symbol *symbol = model->symbols[i];
        bool is_stored =
            symbol->stored_index < count && model->stored_symbols[symbol->stored_index] == symbol;
        if (!is_stored || stored[symbol->stored_index].role == ABELE_CONSTANT)
            hash = hash_values(hash, symbol->tensor);
    }
    for (size_t i = 0; i < model->site_count; i++) {
        const ab_site *site = model->sites[i];
        // A Constant node's value is that of its symbol.
        if (site->node.output_count == 1 && site->out[0] && site->out[0]->tensor) continue;
        for (size_t k = 0; k < site->node.attr_count; k++)
            hash = hash_values(hash, site->node.attrs[k].tensor);
    }
    return hash;
}
