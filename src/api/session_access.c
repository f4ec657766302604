// Listing, reading and writing a session's state.
#include <string.h>

#include "abele/suggest.h"
#include "api/session_precision.h"
#include "api/session_ranks.h"
#include "api/session_stages.h"
#include "base/element.h"
#include "base/pages.h"
#include "ir/view.h"
#include "onnx/model.h"

// ---- Copying ----

static bool is_row_major(const ab_held *held, int64_t *stride) {
    ab_dense_strides(&held->type, held->type.rank ? held->owner->order : NULL, stride);
    return ab_is_dense(&held->type, stride, NULL);
}

// The two must not overlap. What is mapped from a file leaves memory slab by slab.
static void copy_held(const ab_held *held, char *to, const char *from, bool to_state) {
    int64_t row_major[AB_MAX_RANK], stored[AB_MAX_RANK];
    size_t bytes = ab_bytes(&held->type), size = abele_dtype_size(held->type.dtype);
    if (bytes == 0) return;
    if (is_row_major(held, stored)) {
        ab_pages_copy(to, from, bytes);
        return;
    }
    ab_dense_strides(&held->type, NULL, row_major);
    const int64_t *to_stride = to_state ? stored : row_major;
    const int64_t *from_stride = to_state ? row_major : stored;
    size_t row_bytes = (size_t)row_major[0] * size;
    int64_t height = ab_round_up((int64_t)(AB_SLAB_BYTES / row_bytes) + 1, AB_ALIGNMENT);
    ab_type slab = held->type;
    for (int64_t row = 0; row < held->type.dim[0]; row += height) {
        slab.dim[0] = ab_min64(height, held->type.dim[0] - row);
        ab_copy_strided(&slab, to + (size_t)(row * to_stride[0]) * size, to_stride,
                        from + (size_t)(row * from_stride[0]) * size, from_stride);
        ab_pages_release((to_state ? from : to) + (size_t)row * row_bytes, ab_bytes(&slab));
    }
    ab_pages_release(to_state ? to : from, bytes);
}

static bool is_count(const ab_held *held) { return held->owner && held->owner->steps == held; }

void ab_get_held(const ab_held *held, int64_t replica, void *to) {
    size_t skipped = held->copies > 1 ? (size_t)replica * ab_bytes(&held->type) : 0;
    if (is_count(held))
        ab_store_int(to, held->type.dtype, 0, ab_load_int(held->data, ABELE_INT64, 0));
    else
        copy_held(held, to, held->shard.count ? held->whole : held->data + skipped, false);
}

abele_status ab_read_held(abele_session *s, ab_held *held, int64_t replica, void *to,
                          abele_error *err) {
    abele_status status = ab_fetch_held(s, held, AB_ALL_STAGES, err);
    if (status == ABELE_OK) ab_get_held(held, replica, to);
    ab_release_held(s, held);
    return status;
}

void ab_set_held(abele_session *s, ab_held *held, int64_t replica, const void *from) {
    if (is_count(held)) {
        // Counts are usually all set alike, and then programs go on sharing one.
        int64_t count =
            ab_min64(ab_max64(ab_load_int(from, held->type.dtype, 0), 0), INT64_MAX / 2);
        *ab_counter(s, held->index) = count;
        if (count > 0 || held->owner->is_reached) *ab_counter(s, AB_STATE_STEPS) = count;
        return;
    }
    held->is_deferred = false;
    if (ab_is_elsewhere(s, held)) return;
    if (held->shard.count) {
        ab_set_shard(held, from);
        return;
    }
    for (int64_t r = 0; r < held->copies; r++)
        if (replica == r || replica == ABELE_EVERY_REPLICA)
            copy_held(held, held->data + (size_t)r * ab_bytes(&held->type), from, true);
}

void ab_get_start(const ab_held *held, void *to) {
    abele_dtype dtype = held->type.dtype;
    const ab_onnx_tensor *from = &held->initial;
    if (from->data && from->type.dtype == dtype) {
        ab_pages_copy(to, from->data, ab_bytes(&held->type));
        return;
    }
    double base = from->data ? 0 : held->base, slope = from->data ? 1 : held->slope;
    if (!from->data && slope != 0) from = &held->owner->held->initial;
    if (base == 0 && slope == 0) memset(to, 0, ab_bytes(&held->type));
    for (int64_t i = 0; (base != 0 || slope != 0) && i < ab_elements(&held->type); i++)
        ab_store_real(to, dtype, i,
                      slope == 0 ? base : slope * ab_load_real(from->data, from->type.dtype, i));
}

abele_status ab_view_held(abele_session *s, ab_held *held, abele_tensor *out, abele_error *err) {
    void *data = held->data;
    int64_t stride[AB_MAX_RANK];
    if (!is_row_major(held, stride) || is_count(held) || held->shard.count || s->chain) {
        data = ab_arena_alloc(&s->reads, ab_bytes(&held->type), 1);
        if (!data) return ab_no_memory(err);
        AB_TRY(ab_read_held(s, held, 0, data, err));
    }
    *out = ab_tensor_view(held->name, &held->type, data);
    return ABELE_OK;
}

// ---- By name ----

bool abele_session_state(const abele_session *s, size_t index, abele_state *out) {
    AB_SCOPED_HOLD ab_holder *hold = NULL;
    if (!s || ab_take_hold(s, false, &hold, NULL) != ABELE_OK) return false;
    if (!out || index >= s->held_count) return false;
    const ab_held *held = s->held[index];
    bool serves = held->owner && held->kind != ABELE_MODEL_STATE;
    *out = (abele_state){ab_tensor_view(held->name, &held->type, NULL), held->kind,
                         serves ? held->owner->held->name : NULL,
                         serves && !held->owner->is_reached, held->copies};
    return true;
}

abele_status ab_find_held(const abele_session *s, const char *name, ab_held **out,
                          abele_error *err) {
    if (!name) return ab_fail(err, ABELE_INVALID, "the name is NULL");
    *out = ab_names_get(&s->held_names, name);
    if (*out) return ABELE_OK;
    ab_set_error(err, ABELE_INVALID, "the model has no weight or statistic '%s'", name);
    abele_suggestion meant = {.word = name};
    for (size_t i = 0; err && i < s->held_count; i++) abele_suggest(&meant, s->held[i]->name);
    abele_add_suggestion(err, &meant);
    return ABELE_INVALID;
}

static abele_status check_replica(const abele_session *s, int64_t replica, int64_t special,
                                  abele_error *err) {
    if (replica == special || (replica >= 0 && replica < s->options.replicas)) return ABELE_OK;
    return ab_fail(err, ABELE_INVALID, "there is no replica %" PRId64 " among %" PRId64, replica,
                   s->options.replicas);
}

abele_status abele_session_get_state(abele_session *s, const char *name, int64_t replica, void *to,
                                     size_t bytes, abele_error *err) {
    AB_READ_SESSION(s, err);
    ab_held *held;
    AB_TRY(ab_find_held(s, name, &held, err));
    AB_TRY(check_replica(s, replica, ABELE_AS_CREATED, err));
    if (bytes != ab_bytes(&held->type) || !to)
        return ab_fail(err, ABELE_INVALID, "'%s' is %s, which takes %zu bytes, not %zu", name,
                       ab_type_text(&held->type).text, ab_bytes(&held->type), to ? bytes : 0);
    if (replica != ABELE_AS_CREATED)
        AB_TRY(ab_read_held(s, held, replica, to, err));
    else if (!held->has_no_start)
        ab_get_start(held, to);
    else
        return ab_fail(err, ABELE_INVALID, "the model that '%s' started from was dropped", name);
    return ABELE_OK;
}

// Outside the standard dialect, a constant becomes state when it is written.
static abele_status find_writable(abele_session *s, const char *name, ab_held **out,
                                  abele_error *err) {
    const ab_symbol *symbol = ab_model_symbol(s->model, name);
    if (s->options.dialect != ABELE_STANDARD && symbol && symbol->tensor && !symbol->maker &&
        !ab_names_get(&s->held_names, name))
        AB_TRY(ab_promote(s, symbol->tensor, err));
    return ab_find_held(s, name, out, err);
}

static bool overlaps(const ab_held *held, const void *data) {
    uintptr_t own = (uintptr_t)held->data, given = (uintptr_t)data;
    size_t bytes = ab_bytes(&held->type);
    return given < own + bytes * (size_t)held->copies && own < given + bytes;
}

// A value of another type, or a view of the state itself, goes through a copy in s->reads.
static abele_status write_held(abele_session *s, ab_held *held, int64_t replica,
                               const abele_tensor *value, abele_error *err) {
    const ab_type *type = &held->type;
    const void *data = value->data;
    if (value->dtype != type->dtype || overlaps(held, data)) {
        void *converted = ab_arena_alloc(&s->reads, ab_bytes(type), 1);
        if (!converted) return ab_no_memory(err);
        AB_TRY(ab_convert(converted, type->dtype, data, value->dtype, ab_elements(type), err));
        data = converted;
    }
    ab_set_held(s, held, replica, data);
    return ABELE_OK;
}

abele_status abele_session_set_state(abele_session *s, const abele_tensor *value, int64_t replica,
                                     abele_error *err) {
    AB_NEED_SESSION(s, err);
    if (!value || !value->name)
        return ab_fail(err, ABELE_INVALID, "the tensor to write, or its name, is NULL");
    AB_TRY(check_replica(s, replica, ABELE_EVERY_REPLICA, err));
    AB_TRY(ab_check_files_owned(&s->files, err));
    ab_held *held;
    AB_TRY(find_writable(s, value->name, &held, err));
    const ab_type *type = &held->type;
    ab_type given;
    AB_TRY(ab_tensor_type(value, &given, err));
    if (!ab_same_shape(&given, type))
        return ab_fail(err, ABELE_INVALID, "'%s' has the shape %s, not %s", value->name,
                       ab_shape_text(type).text, ab_shape_text(&given).text);
    if (!value->data && ab_elements(type) > 0)
        return ab_fail(err, ABELE_INVALID, "the data of '%s' is NULL", value->name);
    AB_TRY(ab_check_range(held, value, err));
    if (replica != ABELE_EVERY_REPLICA && held->copies < s->options.replicas) {
        if (held->kind != ABELE_MODEL_STATE || held->owner->trained)
            return ab_fail(err, ABELE_INVALID, "all replicas share '%s'", value->name);
        AB_TRY(ab_replicate(s, held, err));
    }
    abele_status status = write_held(s, held, replica, value, err);
    // A batch that is abandoned must not undo the write.
    const ab_variable *v = held->owner;
    if (status == ABELE_OK && v && v->spare_velocity && held == v->moments[0])
        memcpy(v->spare_velocity, held->data, ab_bytes(type));
    held->was_written |= status == ABELE_OK;
    ab_arena_free(&s->reads);
    return status;
}

abele_status abele_session_write(abele_session *s, const abele_tensor *value, abele_error *err) {
    return abele_session_set_state(s, value, ABELE_EVERY_REPLICA, err);
}
