// A file of linked tensors is saved as it was loaded, with the new values laid over it and the new
// tensors after it. So whatever else it holds stays where other models expect it.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "onnx/save.h"
#include "onnx/tensor.h"

typedef struct {
    const ab_data_file *file;
    ab_field data;
    uint64_t offset;
    size_t rank; // in the tree
} piece;

typedef struct {
    ab_saving *job;
    ab_pb_pool *pool;
    piece *pieces;
    size_t count, referred;
} layout;

static const ab_message *collect(void *context, const ab_message *tensor) {
    layout *l = context;
    if (!tensor->file) return tensor;
    piece *grown =
        ab_pool_note(l->pool, ab_arena_grow(&l->pool->arena, l->pieces, l->count, sizeof *grown));
    if (!grown) return tensor;
    l->pieces = grown;
    grown[l->count] = (piece){&l->job->files.at[tensor->file - 1], ab_tensor_bytes(tensor),
                              tensor->offset, l->count};
    l->count++;
    return tensor;
}

static const ab_message *refer(void *context, const ab_message *tensor) {
    layout *l = context;
    if (!tensor->file) return tensor;
    const piece *p = &l->pieces[l->referred++];
    return ab_external_reference(l->pool, tensor, p->file->location, p->offset, p->data.value);
}

static int by_rank(const void *left, const void *right) {
    const piece *a = left, *b = right;
    return (a->rank > b->rank) - (a->rank < b->rank);
}

static int by_place(const void *left, const void *right) {
    const piece *a = left, *b = right;
    int order = strcmp(a->file->path, b->file->path);
    if (order == 0) order = (a->offset > b->offset) - (a->offset < b->offset);
    return order ? order : by_rank(left, right);
}

// Gives a place after the old bytes to the new tensors, and to those that get a new value but share
// their bytes with another.
static void place_at_end(layout *l, piece *pieces, size_t count) {
    uint64_t end = pieces->file->bytes.size, reach = 0;
    for (piece *p = pieces; p < pieces + count; p++) {
        bool moves = p->offset == AB_AT_END;
        if (!moves) {
            uint64_t stop = p->offset + p->data.value;
            bool shares = p->offset < reach || (p + 1 < pieces + count && p[1].offset < stop);
            moves = shares && p->data.deferred;
            if (!moves && stop > reach) reach = stop;
        }
        if (!moves) continue;
        p->offset = end;
        end += p->data.value;
        l->job->unchanged = (ab_file){0};
    }
    qsort(pieces, count, sizeof *pieces, by_place);
}

// Where a model at job->path will look for the file.
static const char *target_of(const layout *l, const ab_data_file *file) {
    if (file->location[0] == '/') return file->path;
    const char *path = l->job->path;
    char *beside = ab_arena_printf(&l->pool->arena, "%.*s%s", (int)(ab_path_name(path) - path),
                                   path, file->location);
    if (!ab_pool_note(l->pool, beside)) return NULL;
    bool hidden = access(beside, F_OK) == 0;
    return !hidden && ab_leads_to(file->location, file) ? file->path : beside;
}

static void put_old(ab_writer *writer, const ab_file *old, uint64_t end) {
    uint64_t at = ab_writer_position(writer);
    if (end > at) ab_writer_put(writer, (const char *)old->data + at, end - at);
}

static abele_status write_file(layout *l, piece *pieces, size_t count, abele_error *err) {
    const ab_data_file *file = pieces->file;
    const char *target = target_of(l, file);
    if (!target) return ab_pool_check(l->pool, err);
    bool changed = false;
    for (size_t i = 0; i < count; i++) changed |= pieces[i].data.deferred;
    if (!changed && ab_leads_to(target, file)) return ABELE_OK;
    place_at_end(l, pieces, count);
    ab_writer *writer;
    AB_TRY(ab_writer_open(target, &writer, err));
    for (const piece *p = pieces; p < pieces + count; p++) {
        if (!p->data.deferred) continue;
        put_old(writer, &file->bytes, p->offset);
        ab_put_field(l->job, l->pool, &p->data, writer);
    }
    put_old(writer, &file->bytes, file->bytes.size);
    if (!l->pool->failed) return ab_writer_commit(writer, err);
    ab_writer_abort(writer);
    return ab_pool_check(l->pool, err);
}

abele_status ab_save_linked(ab_saving *job, ab_pb_pool *pool, abele_error *err) {
    layout l = {.job = job, .pool = pool};
    ab_pb_map(pool, job->root, AB_PB_TENSOR, collect, &l);
    AB_TRY(ab_pool_check(pool, err));
    if (l.count == 0) return ABELE_OK;
    AB_TRY(ab_check_writable(job->path, err));
    qsort(l.pieces, l.count, sizeof *l.pieces, by_place);
    for (size_t from = 0, to = 1; from < l.count; to++) {
        if (to < l.count && strcmp(l.pieces[to].file->path, l.pieces[from].file->path) == 0)
            continue;
        AB_TRY(write_file(&l, l.pieces + from, to - from, err));
        from = to;
    }
    qsort(l.pieces, l.count, sizeof *l.pieces, by_rank);
    job->root = ab_pb_map(pool, job->root, AB_PB_TENSOR, refer, &l);
    return ab_pool_check(pool, err);
}
