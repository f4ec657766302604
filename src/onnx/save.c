// A model and its data change together: the data is written under a name that is not in use, the
// model is renamed into place, and only then does the data of the model that was there go.
#include "onnx/save.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "onnx/model.h"
#include "onnx/tensor.h"
#include "onnx/wire.h"

#define PROTOBUF_LIMIT ((uint64_t)INT32_MAX)

// Smaller tensors stay in the model, where shape inference can read them.
#define MIN_EXTERNAL_BYTES 1024

typedef struct {
    ab_pb_pool pool;
    ab_saving job;
    ab_writer *writer;     // of the data, and then of the model
    const char *data_path; // of the new data, or NULL
    const char *old_data;  // what an earlier save wrote for the model at `path`, or NULL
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
    ab_writer_put(((saver *)context)->writer, bytes, size);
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
    ab_put_field(&s->job, &s->pool, field, s->writer);
}

static abele_status commit(saver *s, abele_error *err) {
    AB_TRY(ab_pool_check(&s->pool, err));
    ab_writer *writer = s->writer;
    s->writer = NULL;
    return ab_writer_commit(writer, err);
}

// ---- External data ----

static const ab_message *move_out(void *context, const ab_message *tensor) {
    static const char padding[AB_ALIGNMENT];
    saver *s = context;
    if (tensor->file) return tensor;
    ab_field data = ab_tensor_bytes(tensor);
    if (data.value < MIN_EXTERNAL_BYTES) return tensor;
    uint64_t offset = ab_align(ab_writer_position(s->writer));
    put(s, padding, offset - ab_writer_position(s->writer));
    put_field(s, &data);
    return ab_external_reference(&s->pool, tensor, ab_path_name(s->data_path), offset, data.value);
}

static abele_status write_data(saver *s, const ab_message **root, abele_error *err) {
    struct stat info;
    if (stat(s->job.path, &info) == 0 && !S_ISREG(info.st_mode))
        return ab_fail(err, ABELE_IO, "cannot write '%s': a model with external data needs a file",
                       s->job.path);
    for (unsigned i = 1; !s->data_path || lstat(s->data_path, &info) == 0; i++) {
        s->data_path =
            ab_arena_printf(&s->pool.arena, "%s" AB_DATA_INFIX "%u.data", s->job.path, i);
        if (!s->data_path) return ab_no_memory(err);
    }
    AB_TRY(ab_writer_open(s->data_path, &s->writer, err));
    *root = ab_pb_map(&s->pool, *root, AB_PB_TENSOR, move_out, s);
    AB_TRY(ab_pool_check(&s->pool, err));
    if (ab_pb_size(*root) > PROTOBUF_LIMIT)
        return ab_fail(err, ABELE_UNSUPPORTED,
                       "cannot write '%s': the model is above 2 GB without its tensors",
                       s->job.path);
    if (ab_writer_position(s->writer) > 0) return commit(s, err);
    ab_writer_abort(s->writer);
    s->writer = NULL;
    return ABELE_OK;
}

static abele_status note_old_data(void *context, ab_message *message, abele_error *err) {
    saver *s = context;
    if (message->kind != AB_PB_TENSOR || s->old_data) return ABELE_OK;
    const char *location = ab_external_entry(message, "location"),
               *name = ab_path_name(s->job.path);
    size_t length = strlen(name);
    if (strncmp(location, name, length) != 0 || ab_own_data_infix(location) != location + length)
        return ABELE_OK;
    s->old_data = ab_arena_printf(&s->pool.arena, "%s%s", s->job.path, location + length);
    return s->old_data ? ABELE_OK : ab_no_memory(err);
}

// Whatever is at the path need not be a model, and then it has no data.
static abele_status find_old_data(saver *s, abele_error *err) {
    struct stat info;
    ab_file file;
    if (stat(s->job.path, &info) != 0 || !S_ISREG(info.st_mode)) return ABELE_OK;
    ab_message *root;
    abele_status status = ab_file_open(s->job.path, &file, NULL);
    if (status == ABELE_OK)
        status = ab_pb_parse(&s->pool, AB_PB_MODEL, file.data, file.size, &root, NULL);
    if (status == ABELE_OK) status = ab_pb_walk(root, note_old_data, s, NULL);
    ab_file_close(&file);
    return status == ABELE_NO_MEMORY ? ab_no_memory(err) : ABELE_OK;
}

// ---- The model ----

static abele_status write_files(saver *s, abele_error *err) {
    uint64_t limit;
    AB_TRY(size_limit(&limit, err));
    AB_TRY(find_old_data(s, err));
    AB_TRY(ab_save_linked(&s->job, &s->pool, err));
    const ab_message *root = s->job.root;
    bool split = ab_pb_size(root) > limit;
    if (split) AB_TRY(write_data(s, &root, err));
    AB_TRY(ab_writer_open(s->job.path, &s->writer, err));
    if (s->job.unchanged.size && !split)
        put(s, s->job.unchanged.data, s->job.unchanged.size);
    else
        ab_pb_encode(root, &(ab_pb_sink){put, put_field, s});
    return commit(s, err);
}

abele_status ab_save_tree(const ab_saving *job, abele_error *err) {
    AB_TRY(ab_check_given(job->path, "the path to save to", err));
    saver s = {.job = *job};
    abele_status status = write_files(&s, err);
    ab_writer_abort(s.writer);
    const char *unused = status == ABELE_OK ? s.old_data : s.data_path;
    // The new data may have taken the name of old data that was missing.
    bool reused = status == ABELE_OK && unused && s.data_path && strcmp(unused, s.data_path) == 0;
    if (unused && !reused) unlink(unused);
    ab_arena_free(&s.pool.arena);
    return status;
}

abele_status abele_model_save(const abele_model *model, const char *path, abele_error *err) {
    AB_TRY(ab_check_given(model, "the model", err));
    return ab_save_tree(&(ab_saving){model->root, model->files, model->unchanged, .path = path},
                        err);
}
