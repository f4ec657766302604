// Linking initializers to files, and moving such files.
#include <string.h>
#include <unistd.h>

#include "abele/storage.h"
#include "onnx/given_files.h"
#include "onnx/model.h"
#include "onnx/tensor.h"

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
