#include "api/session_files.h"

#include <string.h>

#include "api/session_ranks.h"
#include "api/session_stages.h"
#include "base/element.h"
#include "ir/view.h"

// ---- Slabs ----

// A run of a tensor's row-major elements that is a box: some indices of one axis, at one index of
// each axis before it.
typedef struct {
    ab_type type;
    int64_t first, count;
    char *stored; // its first element in the first copy
    int64_t stride[AB_MAX_RANK], row_major[AB_MAX_RANK];
    bool is_dense;
} slab;

// Goes on from the slab before, which is all zero at first. False at the end.
static bool next_slab(const ab_held *held, slab *p) {
    const ab_type *type = &held->type;
    int64_t size = (int64_t)abele_dtype_size(type->dtype), most = (int64_t)AB_SLAB_BYTES / size;
    p->first += p->count;
    if (p->first >= ab_elements(type)) return false;
    ab_dense_strides(type, held->owner->order, p->stride);
    ab_dense_strides(type, NULL, p->row_major);
    p->type = *type;
    p->stored = held->shard.count ? held->whole : held->data;
    for (int axis = 0; axis < type->rank; axis++) {
        int64_t inner = ab_dim_product(type, axis + 1, type->rank);
        int64_t index = p->first / inner % type->dim[axis];
        p->stored += index * p->stride[axis] * size;
        p->type.dim[axis] = ab_min64(type->dim[axis] - index, ab_max64(most / inner, 1));
        if (inner <= most) break;
    }
    p->count = ab_elements(&p->type);
    p->is_dense = ab_is_dense(&p->type, p->stride, NULL);
    return true;
}

static void put_held(ab_sink *sink, const ab_copy *copy, void *room) {
    const ab_held *held = copy->held;
    if (held->type.rank == 0) {
        ab_get_held(held, copy->replica, room);
        ab_sink_put(sink, room, ab_bytes(&held->type));
        return;
    }
    for (slab p = {0}; next_slab(held, &p);) {
        const char *from = p.stored + (size_t)copy->replica * ab_bytes(&held->type);
        if (!p.is_dense) ab_copy_strided(&p.type, room, p.row_major, from, p.stride);
        ab_sink_put(sink, p.is_dense ? from : room, ab_bytes(&p.type));
    }
    if (!held->shard.count)
        ab_pages_release(held->data, ab_bytes(&held->type) * (size_t)held->copies);
}

void *ab_room_for_slab(const abele_session *s, ab_arena *arena) {
    size_t bytes = 0;
    for (size_t i = 0; i < s->held_count; i++)
        if (ab_bytes(&s->held[i]->type) > bytes) bytes = ab_bytes(&s->held[i]->type);
    return ab_arena_alloc(arena, bytes < AB_SLAB_BYTES ? bytes : AB_SLAB_BYTES, 1);
}

void ab_take_held(abele_session *s, ab_held *held, int64_t replica, const abele_tensor *tensor,
                  void *room) {
    size_t size = abele_dtype_size(tensor->dtype), bytes = ab_bytes(&held->type);
    held->was_written = true;
    held->is_deferred = false;
    if (held->type.rank && ab_is_elsewhere(s, held)) return;
    if (held->shard.count) { // only a checkpoint holds such state, and in its own type
        ab_set_shard(held, tensor->data);
        ab_pages_release(tensor->data, bytes);
        ab_pages_release(held->data, (size_t)held->shard.count * size);
        return;
    }
    if (held->type.rank == 0) {
        (void)ab_convert(room, held->type.dtype, tensor->data, tensor->dtype, 1, NULL);
        ab_set_held(s, held, replica, room);
        return;
    }
    for (slab p = {0}; next_slab(held, &p);) {
        const char *from = (const char *)tensor->data + (size_t)p.first * size;
        (void)ab_convert(room, held->type.dtype, from, tensor->dtype, p.count, NULL);
        ab_pages_release(from, (size_t)p.count * size);
        for (int64_t r = 0; r < held->copies; r++) {
            if (replica != r && replica != ABELE_EVERY_REPLICA) continue;
            char *to = p.stored + (size_t)r * bytes;
            if (p.is_dense)
                ab_pages_copy(to, room, ab_bytes(&p.type));
            else
                ab_copy_strided(&p.type, to, p.stride, room, p.row_major);
        }
    }
    ab_pages_release(held->data, bytes * (size_t)held->copies);
}

abele_status ab_check_fit(const ab_held *held, const abele_tensor *tensor, abele_error *err) {
    if (tensor->dtype == ABELE_NO_TYPE)
        return ab_fail(err, ABELE_UNSUPPORTED, "'%s' has an element type that Abele lacks",
                       tensor->name);
    ab_type type;
    AB_TRY(ab_tensor_type(tensor, &type, err));
    if (ab_same_shape(&type, &held->type) &&
        (type.dtype == held->type.dtype ||
         (ab_is_float(type.dtype) && ab_is_float(held->type.dtype))))
        return ABELE_OK;
    return ab_fail(err, ABELE_INVALID, "'%s' is %s in the file, but %s here", tensor->name,
                   ab_type_text(&type).text, ab_type_text(&held->type).text);
}

// ---- Writing ----

// A rank whose sink has no writer only sends what it holds.
static abele_status put_file(abele_session *s, const ab_state_file *contents, ab_sink *sink,
                             ab_arena *arena, abele_error *err) {
    abele_tensor *tensors = AB_NEW(arena, abele_tensor, contents->count + 1);
    const ab_copy **sorted = AB_NEW(arena, const ab_copy *, contents->count);
    void *room = ab_room_for_slab(s, arena);
    if (!tensors || !sorted || !room) return ab_no_memory(err);
    ab_names taken = {0};
    size_t count = 0;
    // With the widest elements first, all are aligned.
    for (size_t size = sizeof(double); size > 0; size /= 2)
        for (const ab_copy *c = contents->copies; c < contents->copies + contents->count; c++) {
            if (abele_dtype_size(c->held->type.dtype) != size) continue;
            if (!c->name) return ab_no_memory(err);
            if (ab_names_get(&taken, c->name) || strcmp(c->name, AB_METADATA_KEY) == 0 ||
                strcmp(c->name, AB_CHECKSUM_NAME) == 0)
                return ab_fail(err, ABELE_UNSUPPORTED, "the name '%s' is taken", c->name);
            if (!ab_names_put(&taken, arena, c->name, c)) return ab_no_memory(err);
            sorted[count] = c;
            tensors[count++] = ab_tensor_view(c->name, &c->held->type, NULL);
        }
    tensors[count] =
        (abele_tensor){AB_CHECKSUM_NAME, ABELE_UINT8, 1, {sizeof sink->checksum}, NULL};
    for (size_t i = 0; i < contents->note_count; i++)
        if (!contents->notes[i].value) return ab_no_memory(err);
    if (contents->sealed) AB_TRY(ab_roll_call(s->world, "writing a checkpoint", 0, ABELE_OK, err));
    if (sink->writer)
        ab_put_tensor_header(sink, contents->notes, contents->note_count, tensors,
                             count + contents->sealed);
    for (size_t i = 0; i < count; i++) {
        AB_TRY(ab_fetch_held(s, sorted[i]->held, AB_STAGE(0), err));
        if (sink->writer) put_held(sink, sorted[i], room);
        ab_release_held(s, sorted[i]->held);
    }
    if (sink->writer && contents->sealed) ab_sink_seal(sink);
    return ABELE_OK;
}

abele_status ab_write_state(abele_session *s, const ab_state_file *contents, const char *path,
                            abele_error *err) {
    if (!path) return ab_fail(err, ABELE_INVALID, "the path is NULL");
    ab_sink sink = {0};
    bool writes = abele_job_rank(contents->sealed ? s->world : s->chain) == 0;
    if (writes) AB_TRY(ab_writer_open(path, &sink.writer, err));
    ab_arena arena = {0};
    abele_status status = put_file(s, contents, &sink, &arena, err);
    ab_arena_free(&arena);
    if (!writes) return status;
    if (status == ABELE_OK) return ab_writer_commit(sink.writer, err);
    ab_writer_abort(sink.writer);
    ab_error_context(err, "cannot write '%s'", path);
    return status;
}
