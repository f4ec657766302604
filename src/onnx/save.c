// A model and its data change together. All files are written and on disk before any is renamed.
// The data gets a name that is not in use, the model is renamed last, and only then does the data
// of the model that was there go.
#include "onnx/save.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "onnx/model.h"
#include "onnx/own_data.h"
#include "onnx/tensor.h"
#include "onnx/wire.h"

#define PROTOBUF_LIMIT ((uint64_t)INT32_MAX)

// Smaller tensors stay in the model, where shape inference can read them.
#define MIN_EXTERNAL_BYTES 1024

typedef struct {
    ab_pb_pool pool;
    ab_saving job;
    ab_writer *data, *model; // NULL until each is begun, and once it is committed
    ab_linked_drafts linked;
    ab_own_data old, fresh;
    uint64_t data_bytes; // of the tensors that refer to the fresh file so far
} saver;

static abele_status size_limit(uint64_t *out, abele_error *err) {
    const char *text = getenv("ABELE_EXTERNAL_DATA_ABOVE");
    *out = PROTOBUF_LIMIT;
    if (!text || !text[0]) return ABELE_OK;
    if (text[strspn(text, "0123456789")])
        return ab_fail(err, ABELE_INVALID,
                       "ABELE_EXTERNAL_DATA_ABOVE is '%s', not a number of bytes", text);
    uint64_t limit = strtoull(text, NULL, 10);
    if (limit < *out) *out = limit;
    return ABELE_OK;
}

static void put(void *context, const void *bytes, size_t size) {
    ab_writer_put(((saver *)context)->model, bytes, size);
}

void ab_put_field(const ab_saving *job, ab_pb_pool *pool, const ab_field *field,
                  ab_writer *writer) {
    if (!field->deferred) {
        ab_writer_put(writer, field->bytes, field->value);
        return;
    }
    void *buffer = ab_pool_note(pool, ab_buffer_alloc(field->value));
    if (!buffer) return;
    job->fill(job->context, field, buffer);
    ab_writer_put(writer, buffer, field->value);
    ab_buffer_free(buffer, field->value);
}

static void put_field(void *context, const ab_field *field) {
    saver *s = context;
    ab_put_field(&s->job, &s->pool, field, s->model);
}

// ---- External data ----

static bool moves_out(const ab_message *tensor) {
    return !tensor->file && ab_tensor_bytes(tensor).value >= MIN_EXTERNAL_BYTES;
}

static const ab_message *put_tensor(void *context, const ab_message *tensor) {
    static const char padding[AB_ALIGNMENT];
    saver *s = context;
    if (!moves_out(tensor)) return tensor;
    uint64_t position = ab_writer_position(s->data);
    ab_writer_put(s->data, padding, ab_align(position) - position);
    ab_field data = ab_tensor_bytes(tensor);
    ab_put_field(&s->job, &s->pool, &data, s->data);
    return tensor;
}

static const ab_message *refer(void *context, const ab_message *tensor) {
    saver *s = context;
    if (!moves_out(tensor)) return tensor;
    uint64_t offset = ab_align(s->data_bytes), length = ab_tensor_bytes(tensor).value;
    s->data_bytes = offset + length;
    return ab_external_reference(&s->pool, tensor, ab_path_name(s->fresh.path), offset, length);
}

// The writer is opened as for the model, so that the data gets its folder and its permissions.
static abele_status write_data(saver *s, abele_error *err) {
    struct stat info;
    if (stat(s->job.path, &info) == 0 && !S_ISREG(info.st_mode))
        return ab_fail(err, ABELE_IO, "cannot write '%s': a model with external data needs a file",
                       s->job.path);
    AB_TRY(ab_writer_open(s->job.path, &s->data, err));
    ab_pb_map(&s->pool, s->job.root, AB_PB_TENSOR, put_tensor, s);
    AB_TRY(ab_pool_check(&s->pool, err));
    if (ab_writer_position(s->data) == 0) return ABELE_OK;
    ab_put_data_mark(s->data);
    AB_TRY(ab_writer_finish(s->data, err));
    AB_TRY(ab_reserve_own_data(&s->pool, s->job.path, &s->old, &s->fresh, err));
    s->job.root = ab_pb_map(&s->pool, s->job.root, AB_PB_TENSOR, refer, s);
    s->job.unchanged = (ab_file){0};
    return ab_pool_check(&s->pool, err);
}

// ---- The model ----

static abele_status write_model(saver *s, abele_error *err) {
    if (ab_pb_size(s->job.root) > PROTOBUF_LIMIT)
        return ab_fail(err, ABELE_UNSUPPORTED,
                       "cannot write '%s': the model is above 2 GB without its tensors",
                       s->job.path);
    AB_TRY(ab_writer_open(s->job.path, &s->model, err));
    if (s->job.unchanged.size)
        put(s, s->job.unchanged.data, s->job.unchanged.size);
    else
        ab_pb_encode(s->job.root, &(ab_pb_sink){put, put_field, s});
    AB_TRY(ab_pool_check(&s->pool, err));
    return ab_writer_finish(s->model, err);
}

static ab_writer *take(ab_writer **writer) {
    ab_writer *taken = *writer;
    *writer = NULL;
    return taken;
}

static abele_status write_files(saver *s, abele_error *err) {
    uint64_t limit;
    AB_TRY(size_limit(&limit, err));
    AB_TRY(ab_find_own_data(&s->pool, s->job.path, &s->old, err));
    AB_TRY(ab_write_linked(&s->job, &s->pool, &s->linked, err));
    if (ab_pb_size(s->job.root) > limit) AB_TRY(write_data(s, err));
    AB_TRY(write_model(s, err));
    if (s->fresh.path) AB_TRY(ab_writer_commit_as(take(&s->data), s->fresh.path, err));
    AB_TRY(ab_commit_linked(&s->linked, err));
    return ab_writer_commit(take(&s->model), err);
}

abele_status ab_save_tree(const ab_saving *job, abele_error *err) {
    AB_TRY(ab_check_given(job->path, "the path to save to", err));
    saver s = {.job = *job};
    abele_status status = write_files(&s, err);
    ab_writer_abort(s.data);
    ab_writer_abort(s.model);
    ab_abort_linked(&s.linked);
    ab_remove_own_data(status == ABELE_OK ? &s.old : &s.fresh);
    ab_arena_free(&s.pool.arena);
    return status;
}

abele_status abele_model_save(const abele_model *model, const char *path, abele_error *err) {
    AB_TRY(ab_check_given(model, "the model", err));
    return ab_save_tree(&(ab_saving){model->root, model->files, model->unchanged, .path = path},
                        err);
}
