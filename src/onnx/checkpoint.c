#include "onnx/checkpoint.h"

#include <string.h>

#include "base/pages.h"
#include "onnx/given_files.h"
#include "onnx/rewrite.h"
#include "onnx/save.h"
#include "onnx/tensor.h"

typedef struct {
    ab_rewrite rw;
    const ab_saved *tensors;
    ab_fetch_fn *fetch;
    void *context;
    ab_names listed; // the graph's inputs, among which its initializers may be
    bool differs;    // from the bytes that were loaded
} checkpoint;

// A deferred field points at its ab_saved.
static void fill(void *context, const ab_field *field, void *to) {
    const checkpoint *c = context;
    c->fetch(c->context, (size_t)((const ab_saved *)(const void *)field->bytes - c->tensors), to);
}

static void defer(ab_pb_pool *pool, ab_message *tensor, uint32_t number, const ab_saved *saved) {
    ab_tensor_clear(tensor);
    ab_pb_add(pool, tensor,
              (ab_field){number, AB_WIRE_BYTES, true, ab_bytes(&saved->type),
                         .bytes = (const char *)saved});
}

static abele_status compare(const checkpoint *c, const ab_saved *saved, const void *old, bool *same,
                            abele_error *err) {
    size_t bytes = ab_bytes(&saved->type);
    void *value = ab_buffer_alloc(bytes);
    if (!value) return ab_no_memory(err);
    c->fetch(c->context, (size_t)(saved - c->tensors), value);
    *same = memcmp(value, old, bytes) == 0;
    ab_pages_release(old, bytes);
    ab_buffer_free(value, bytes);
    return ABELE_OK;
}

// A tensor in a file that the program named is written even if it is as it was loaded, since an
// earlier save may have changed that file.
static abele_status replace(checkpoint *c, const ab_saved *saved, const ab_symbol *old,
                            abele_error *err) {
    if (!old->message || !ab_same_type(&old->tensor->type, &saved->type))
        return ab_fail(err, ABELE_INVALID, "the model's '%s' is no initializer of type %s",
                       saved->name, ab_type_text(&saved->type).text);
    if (ab_elements(&saved->type) == 0) return ABELE_OK;
    uint32_t file = old->message->file;
    if (!file || !ab_is_given_file(c->rw.model->files.at[file - 1].path)) {
        bool same = false;
        AB_TRY(compare(c, saved, old->tensor->data, &same, err));
        if (same) return ABELE_OK;
        c->differs = true;
    }
    ab_pb_pool *pool = c->rw.pool;
    ab_message *tensor = old->message->kind == AB_PB_TENSOR
                             ? ab_pb_copy(pool, old->message)
                             : ab_tensor_new(pool, saved->name, &saved->type, NULL);
    bool listed = saved->type.dtype == ABELE_FLOAT32 && !ab_pb_last(old->message, AB_TENSOR_RAW);
    defer(pool, tensor, listed ? AB_TENSOR_FLOATS : AB_TENSOR_RAW, saved);
    ab_rewrite_replace(&c->rw, saved->name, tensor);
    return ABELE_OK;
}

static void add(checkpoint *c, const ab_saved *saved) {
    ab_rewrite *rw = &c->rw;
    ab_message *tensor = ab_tensor_new(rw->pool, saved->name, &saved->type, NULL);
    if (!tensor) return;
    c->differs = true;
    defer(rw->pool, tensor, saved->type.dtype == ABELE_FLOAT32 ? AB_TENSOR_FLOATS : AB_TENSOR_RAW,
          saved);
    const ab_symbol *beside = saved->beside ? ab_model_symbol(rw->model, saved->beside) : NULL;
    tensor->file = beside && beside->message ? beside->message->file : 0;
    tensor->offset = AB_AT_END;
    ab_pb_add_child(&rw->scratch, rw->added, AB_GRAPH_TENSOR, tensor);
    if (!ab_model_lists_initializers(rw->model) &&
        !(beside && ab_names_get(&c->listed, beside->name)))
        return;
    abele_port port = ab_port_fixed(saved->name, &saved->type);
    ab_pb_add_child(&rw->scratch, rw->added, AB_GRAPH_INPUT, ab_port_new(rw->pool, &port));
}

static abele_status save(checkpoint *c, size_t count, const char *path, abele_error *err) {
    const abele_model *model = c->rw.model;
    AB_PB_EACH (input, model->main, AB_GRAPH_INPUT)
        if (!ab_names_put(&c->listed, &c->rw.scratch.arena,
                          ab_pb_text(input->message, AB_INFO_NAME), input))
            return ab_no_memory(err);
    for (const ab_saved *saved = c->tensors; saved < c->tensors + count; saved++) {
        const ab_symbol *old = ab_model_symbol(model, saved->name);
        if (old)
            AB_TRY(replace(c, saved, old, err));
        else
            add(c, saved);
    }
    ab_saving job = {.files = model->files, .fill = fill, .context = c, .path = path};
    if (!c->differs) job.unchanged = model->unchanged;
    AB_TRY(ab_rewrite_tree(&c->rw, &job.root, err));
    return ab_save_tree(&job, err);
}

abele_status ab_model_save_with(const abele_model *model, const ab_saved *tensors, size_t count,
                                ab_fetch_fn *fetch, void *context, const char *path,
                                abele_error *err) {
    checkpoint c = {.tensors = tensors, .fetch = fetch, .context = context};
    AB_TRY(ab_rewrite_begin(&c.rw, model, err));
    abele_status status = save(&c, count, path, err);
    ab_rewrite_end(&c.rw);
    return status;
}
