// A model's outputs for a whole data set.
#include <string.h>

#include "api/session_hold.h"
#include "base/names.h"
#include "base/pages.h"
#include "fit/batches.h"
#include "fit/storage.h"

typedef struct {
    abele_session *session;
    ab_batches batches;
    ab_arena scratch;
    ab_arena *kept; // the arena of the result
    abele_tensor *outputs;
    size_t output_count;
} predictor;

// Names the outputs. A model may list one twice.
static abele_status list_outputs(predictor *p, abele_error *err) {
    ab_names seen = {0};
    abele_port port;
    for (size_t i = 0; abele_model_output(abele_session_model(p->session), i, &port); i++) {
        if (ab_names_get(&seen, port.name)) continue;
        const char *name = ab_arena_string(p->kept, port.name);
        p->outputs = ab_arena_grow(p->kept, p->outputs, p->output_count, sizeof *p->outputs);
        if (!name || !p->outputs || !ab_names_put(&seen, &p->scratch, name, name))
            return ab_no_memory(err);
        p->outputs[p->output_count++] = (abele_tensor){.name = name};
    }
    return ABELE_OK;
}

static abele_status read_output(predictor *p, const char *name, ab_type *type, const void **data,
                                abele_error *err) {
    abele_tensor tensor;
    AB_TRY(abele_session_read(p->session, name, &tensor, err));
    *data = tensor.data;
    return ab_tensor_type(&tensor, type, err);
}

static abele_status keep_whole(predictor *p, abele_tensor *output, abele_error *err) {
    ab_type type;
    const void *data;
    AB_TRY(read_output(p, output->name, &type, &data, err));
    *output = ab_tensor_view(output->name, &type, ab_arena_copy(p->kept, data, ab_bytes(&type)));
    return output->data ? ABELE_OK : ab_no_memory(err);
}

// The first batch sets the shape of a sample, and makes room for all of them.
static abele_status make_room(predictor *p, abele_tensor *output, ab_type type, abele_error *err) {
    type.dim[0] = p->batches.samples;
    AB_TRY(ab_type_check(&type, err));
    *output = ab_tensor_view(output->name, &type, ab_arena_alloc(p->kept, ab_bytes(&type), 1));
    return output->data ? ABELE_OK : ab_no_memory(err);
}

static abele_status keep_batch(predictor *p, abele_tensor *output, int64_t first,
                               abele_error *err) {
    ab_type type, wanted;
    const void *data;
    int64_t count = ab_batches_size_at(&p->batches, first);
    AB_TRY(read_output(p, output->name, &type, &data, err));
    bool per_sample = type.rank > 0 && type.dim[0] == count;
    if (per_sample && first == 0) AB_TRY(make_room(p, output, type, err));
    if (output->data) {
        AB_TRY(ab_tensor_type(output, &wanted, err));
        wanted.dim[0] = count;
        // A model that squeezes its output drops the axis of a batch of one.
        per_sample =
            count == 1 ? ab_elements(&type) == ab_elements(&wanted) : ab_same_shape(&type, &wanted);
    }
    if (!per_sample || !output->data)
        return ab_fail(err, ABELE_INVALID,
                       "output '%s' has shape %s for a batch of %" PRId64
                       ", which is not one row for each sample, so batches cannot be joined",
                       output->name, ab_shape_text(&type).text, count);
    size_t row_bytes = ab_bytes(&type) / (size_t)count;
    if (row_bytes) memcpy((char *)output->data + (size_t)first * row_bytes, data, ab_bytes(&type));
    return ABELE_OK;
}

// Whether every array has the same rows, and more of them than the model's fixed batch.
static bool exceeds_fixed_size(const ab_batches *batches) {
    int64_t fixed = ab_batches_fixed_size(batches), rows = 0;
    for (size_t i = 0; i < batches->input_count; i++) {
        const ab_type *type = &batches->columns[i].type;
        if (type->rank == 0) continue;
        if (rows && rows != type->dim[0]) return false;
        rows = type->dim[0];
    }
    return fixed && rows > fixed;
}

// The session would keep an aligned copy of a whole array beside the file's pages.
static abele_status align_inputs(predictor *p, abele_error *err) {
    for (size_t i = 0; i < p->batches.input_count; i++) {
        const ab_column *column = &p->batches.columns[i];
        if ((uintptr_t)column->data % abele_dtype_size(column->type.dtype) == 0) continue;
        void *copy = ab_arena_alloc(&p->scratch, ab_bytes(&column->type), 1);
        if (!copy) return ab_no_memory(err);
        ab_pages_copy(copy, column->data, ab_bytes(&column->type));
        p->batches.inputs[i].data = copy;
    }
    return ABELE_OK;
}

// Whether the model was exported for one sample, and every array has the same rows, more than one.
static bool exceeds_one_sample(const ab_batches *batches) {
    int64_t rows = 0;
    for (size_t i = 0; i < batches->input_count; i++) {
        const ab_column *column = &batches->columns[i];
        if (column->type.rank == 0) continue;
        if (column->port.rank < 1 || column->port.shape[0] != 1) return false;
        if (rows && rows != column->type.dim[0]) return false;
        rows = column->type.dim[0];
    }
    return rows > 1;
}

static abele_status run_all(predictor *p, bool cut, abele_error *err) {
    ab_batches *batches = &p->batches;
    if (!cut || batches->size == batches->samples) {
        AB_TRY(align_inputs(p, err));
        AB_TRY(abele_session_run(p->session, batches->inputs, batches->input_count, err));
        for (size_t i = 0; i < p->output_count; i++) AB_TRY(keep_whole(p, &p->outputs[i], err));
        return ABELE_OK;
    }
    ab_batches_touch(batches);
    for (int64_t first = 0; first < batches->samples; first += batches->size) {
        ab_batches_select(batches, NULL, first);
        abele_status status =
            abele_session_run(p->session, batches->inputs, batches->input_count, err);
        if (status != ABELE_OK && first)
            ab_error_context(err, "the batch from sample %" PRId64, first);
        AB_TRY(status);
        for (size_t i = 0; i < p->output_count; i++)
            AB_TRY(keep_batch(p, &p->outputs[i], first, err));
    }
    return ABELE_OK;
}

static abele_status predict(predictor *p, const abele_data *data, int64_t batch_size,
                            abele_error *err) {
    ab_batches *batches = &p->batches;
    AB_TRY(list_outputs(p, err));
    abele_status status = ab_batches_match(abele_session_model(p->session), data, NULL, false,
                                           &p->scratch, batches, err);
    bool cut = status == ABELE_OK && (batch_size || exceeds_fixed_size(batches));
    if (cut) status = ab_batches_cut(p->session, batches, batch_size, &p->scratch, err);
    if (status != ABELE_OK) ab_error_context(err, "the data");
    AB_TRY(status);

    status = run_all(p, cut, err);
    if (status != ABELE_UNSUPPORTED || batch_size == 1 || !exceeds_one_sample(batches))
        return status;
    // Samples whose shapes depend on their data cannot share a program.
    if (err) *err = (abele_error){0};
    AB_TRY(ab_batches_cut(p->session, batches, 1, &p->scratch, err));
    return run_all(p, true, err);
}

abele_status abele_predict(abele_session *session, const abele_data *data, int64_t batch_size,
                           abele_data *outputs, abele_error *err) {
    if (outputs) *outputs = (abele_data){0};
    AB_NEED_SESSION(session, err);
    if (!data || !outputs) return ab_fail(err, ABELE_INVALID, "the data or the result is NULL");
    if (data->loader) return ab_fail(err, ABELE_INVALID, "predicting takes arrays, not a loader");
    AB_TRY(ab_data_create(outputs, err));
    predictor p = {.session = session, .kept = &outputs->storage->arena};
    abele_status status = predict(&p, data, batch_size, err);
    ab_arena_free(&p.scratch);
    outputs->arrays = p.outputs;
    outputs->count = p.output_count;
    if (status != ABELE_OK) abele_data_free(outputs);
    return status;
}
