// Safetensors files of the weights and statistics alone.
#include "api/session_files.h"
#include "api/session_precision.h"
#include "api/session_stages.h"
#include "onnx/untie.h"

abele_status abele_session_save_weights(abele_session *s, const char *path, abele_error *err) {
    AB_READ_SESSION(s, err);
    ab_copy *copies = AB_NEW(&s->reads, ab_copy, s->variable_count);
    if (!copies) return ab_no_memory(err);
    for (size_t i = 0; i < s->variable_count; i++)
        copies[i] = (ab_copy){s->variables[i]->held->name, s->variables[i]->held, 0};
    ab_note format = {"format", "pt"}; // without it, the transformers package refuses a file
    ab_state_file contents = {&format, copies, 1, s->variable_count, false};
    int64_t failures = ab_failures(s->chain);
    return ab_agree_stages(s, "saving", failures, ab_write_state(s, &contents, path, err), err);
}

// ---- Weights that the exporter has merged ----

static bool differ(const abele_tensor *a, const abele_tensor *b) {
    ab_type type, other;
    if (!a || !b || ab_tensor_type(a, &type, NULL) || ab_tensor_type(b, &other, NULL) ||
        !ab_same_type(&type, &other))
        return false;
    return ab_checksum(0, a->data, ab_bytes(&type)) != ab_checksum(0, b->data, ab_bytes(&type));
}

// An untied copy shares the bytes of the tensor that it comes from.
static abele_status compare_copies(const abele_session *s, const abele_model *untied,
                                   const ab_tensor_file *f, abele_error *err) {
    const abele_model *model = s->model;
    for (const ab_onnx_stored *copy = untied->stored; copy < untied->stored + untied->stored_count;
         copy++) {
        const abele_tensor *own = ab_names_get(&f->by_name, copy->name);
        if (!own || ab_find_variable(s, copy->name)) continue;
        for (const ab_onnx_stored *root = model->stored; root < model->stored + model->stored_count;
             root++)
            if (root->tensor->data == copy->tensor->data &&
                differ(own, ab_names_get(&f->by_name, root->name)))
                return ab_fail(err, ABELE_INVALID,
                               "its '%s' and '%s' differ, but are one tensor in the model; untie "
                               "them (--untie '*')",
                               root->name, copy->name);
    }
    return ABELE_OK;
}

// The file may hold a value for each use of a shared weight. All but one would be passed over.
static abele_status check_shared(const abele_session *s, ab_tensor_file *f, abele_error *err) {
    const abele_model *model = s->model;
    ab_model_analyse(model);
    bool *is_shared = AB_NEW(&f->arena, bool, model->stored_count), any = false;
    if (!is_shared) return ab_no_memory(err);
    for (size_t i = 0; i < model->stored_count; i++) {
        is_shared[i] = ab_find_variable(s, model->stored[i].name) &&
                       ab_sharers(&model->stored_symbols[i]->facts) > 1;
        any |= is_shared[i];
    }
    if (!any) return ABELE_OK;
    abele_model *untied;
    AB_TRY(ab_untie(model, is_shared, &untied, err));
    abele_status status = compare_copies(s, untied, f, err);
    abele_model_free(untied);
    return status;
}

// ---- Loading ----

static abele_status take_weights(abele_session *s, ab_tensor_file *f, bool partial,
                                 abele_error *err) {
    const char *missing = NULL;
    size_t found = 0;
    for (size_t i = 0; i < s->variable_count; i++) {
        const ab_held *held = s->variables[i]->held;
        const abele_tensor *tensor = ab_names_get(&f->by_name, held->name);
        if (tensor) AB_TRY(ab_check_fit(held, tensor, err));
        if (tensor) AB_TRY(ab_check_range(held, tensor, err));
        if (!tensor && !missing) missing = held->name;
        found += tensor != NULL;
    }
    if (found < f->count) AB_TRY(check_shared(s, f, err));
    if (missing && (!partial || !found))
        return ab_fail(err, ABELE_INVALID,
                       "it lacks %zu of the model's %zu weights and statistics, such as '%s'; its "
                       "first tensor is '%s'",
                       s->variable_count - found, s->variable_count, missing,
                       f->count ? f->tensors->name : "");
    if (ab_names_get(&f->by_name, AB_CHECKSUM_NAME) && !ab_is_sealed(&f->file))
        return ab_fail(err, ABELE_INVALID, "it is damaged: its checksum does not match its data");
    void *room = ab_room_for_slab(s, &f->arena);
    if (!room) return ab_no_memory(err);
    for (size_t i = 0; i < s->variable_count; i++) {
        ab_held *held = s->variables[i]->held;
        const abele_tensor *tensor = ab_names_get(&f->by_name, held->name);
        if (tensor) ab_take_held(s, held, ABELE_EVERY_REPLICA, tensor, room);
    }
    return ABELE_OK;
}

abele_status abele_session_load_weights(abele_session *s, const char *path, bool partial,
                                        abele_error *err) {
    AB_NEED_SESSION(s, err);
    AB_TRY(ab_check_files_owned(&s->files, err));
    ab_tensor_file f;
    abele_status status = ab_tensor_file_open(path, &f, err);
    if (status == ABELE_OK) {
        status = take_weights(s, &f, partial, err);
        if (status != ABELE_OK) ab_error_context(err, "cannot load the weights of '%s'", path);
    }
    ab_tensor_file_close(&f);
    return status;
}
