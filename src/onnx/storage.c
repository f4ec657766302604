// Initializers by name, models as bytes, and linking tensors to files.
#include "abele/storage.h"

#include <string.h>
#include <unistd.h>

#include "base/pages.h"
#include "onnx/given_files.h"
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

// ---- Linking ----

// A table that the model may change, with room for one more. Other models share the old one.
static ab_data_file *copy_files(abele_model *model) {
    ab_data_file *files = AB_POOL_NEW(&model->store->pool, ab_data_file, model->files.count + 1);
    for (size_t i = 0; files && i < model->files.count; i++) files[i] = model->files.at[i];
    return files;
}

static abele_status name_file(ab_pb_pool *pool, const char *location, ab_data_file *file,
                              abele_error *err) {
    file->location = ab_pool_note(pool, ab_arena_string(&pool->arena, location));
    file->path = ab_real_path(pool, location);
    AB_TRY(ab_pool_check(pool, err));
    if (!file->path) return ab_fail(err, ABELE_IO, "'%s' is gone", location);
    ab_note_given_file(file->path);
    return ABELE_OK;
}

// Copies of the initializers, by name, that lie back to back from `offset` in file number `file`.
static abele_status lay_out(abele_model *model, const char *const *names, size_t count, size_t file,
                            uint64_t offset, ab_names *linked, abele_error *err) {
    ab_pb_pool *pool = &model->store->pool;
    for (size_t i = 0; i < count; i++) {
        ab_symbol *symbol;
        AB_TRY(ab_model_find(model, names[i], &symbol, err));
        if (!symbol->message || symbol->message->kind != AB_PB_TENSOR)
            return ab_fail(err, ABELE_INVALID, "'%s' is not a dense initializer", names[i]);
        if (symbol->message->file)
            return ab_fail(err, ABELE_INVALID, "'%s' is already stored externally, in '%s'",
                           names[i], model->files.at[symbol->message->file - 1].location);
        if (ab_names_get(linked, names[i]))
            return ab_fail(err, ABELE_INVALID, "'%s' is listed twice", names[i]);
        ab_field data = ab_tensor_bytes(symbol->message);
        if (!data.bytes)
            return ab_fail(err, ABELE_UNSUPPORTED, "'%s' has the element type %s", names[i],
                           abele_dtype_name(symbol->tensor->type.dtype));
        ab_message *copy = ab_pb_copy(pool, symbol->message);
        if (!copy || !ab_names_put(linked, &pool->arena, symbol->name, copy)) pool->failed = true;
        if (pool->failed) return ab_pool_check(pool, err);
        copy->file = (uint32_t)file + 1;
        copy->offset = offset;
        offset += data.value;
    }
    return ABELE_OK;
}

static abele_status write_linked(abele_model *model, const char *const *names, size_t count,
                                 const char *location, ab_data_file *file, abele_error *err) {
    ab_writer *writer;
    AB_TRY(ab_writer_open(location, &writer, err));
    ab_writer_put(writer, file->bytes.data, file->bytes.size);
    for (size_t i = 0; i < count; i++) {
        ab_field data = ab_tensor_bytes(ab_model_symbol(model, names[i])->message);
        ab_writer_put(writer, data.bytes, data.value);
    }
    bool empty = ab_writer_position(writer) == 0;
    AB_TRY(ab_writer_commit(writer, err));
    const ab_file *bytes = &file->bytes;
    if (!empty) AB_TRY(ab_store_open(model->store, location, &bytes, err));
    file->bytes = *bytes;
    return name_file(&model->store->pool, location, file, err);
}

abele_status abele_model_link(abele_model *model, const char *const *names, size_t count,
                              const char *location, abele_error *err) {
    AB_TRY(ab_check_given(model && location && (names || !count),
                          "the model, the names or the location", err));
    ab_data_file *files = copy_files(model);
    if (!files) return ab_pool_check(&model->store->pool, err);
    size_t file = 0;
    while (file < model->files.count && !ab_leads_to(location, &files[file])) file++;
    ab_names linked = {0};
    AB_TRY(lay_out(model, names, count, file, files[file].bytes.size, &linked, err));
    AB_TRY(write_linked(model, names, count, location, &files[file], err));
    model->files = (ab_data_files){files, model->files.count + (file == model->files.count)};
    model->unchanged = (ab_file){0};
    AB_PB_EACH (field, model->main, AB_GRAPH_TENSOR) {
        ab_message *copy = ab_names_get(&linked, field->message->tensor->name);
        if (!copy) continue;
        ((ab_field *)field)->message = copy;
        ab_model_symbol(model, copy->tensor->name)->message = copy;
    }
    return ABELE_OK;
}

static abele_status copy_file(const char *from, const char *to, abele_error *err) {
    ab_file bytes;
    AB_TRY(ab_file_open(from, &bytes, err));
    abele_status status = abele_save_bytes(&(abele_piece){bytes.data, bytes.size}, 1, to, err);
    ab_file_close(&bytes);
    return status;
}

abele_status abele_model_move_data(abele_model *model, const char *from, const char *to,
                                   abele_error *err) {
    AB_TRY(ab_check_given(model && from && to, "the model or a location", err));
    const char *path = NULL;
    for (size_t i = 0; i < model->files.count; i++) {
        const ab_data_file *file = &model->files.at[i];
        if (strcmp(file->location, from) == 0 || ab_leads_to(from, file)) path = file->path;
    }
    const char *context = "the external tensors were to move";
    if (access(to, F_OK) == 0)
        return ab_fail(err, ABELE_INVALID, "%s from '%s', but file '%s' already exists", context,
                       from, to);
    if (access(path ? path : from, F_OK) != 0)
        return ab_fail(err, ABELE_IO, "%s to '%s', but file '%s' does not exist", context, to,
                       from);
    if (!path) // PopART's words, which programs look for
        return ab_fail(err, ABELE_INVALID,
                       "No ONNX model initializers have external location set to '%s'", from);
    ab_data_file *files = copy_files(model), moved;
    if (!files) return ab_pool_check(&model->store->pool, err);
    AB_TRY(copy_file(path, to, err));
    AB_TRY(name_file(&model->store->pool, to, &moved, err));
    for (size_t i = 0; i < model->files.count; i++)
        if (strcmp(files[i].path, path) == 0)
            files[i] = (ab_data_file){moved.location, moved.path, files[i].bytes};
    model->files.at = files;
    model->unchanged = (ab_file){0};
    return ABELE_OK;
}
