// A file of linked tensors is saved as it was loaded, with the new values laid over it and the new
// tensors after it. So whatever else it holds stays where other models expect it.
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "onnx/given_files.h"
#include "onnx/save.h"
#include "onnx/tensor.h"

typedef struct {
    const ab_data_file *file;
    ab_field data;
    uint64_t offset;
    size_t rank; // in the tree
    bool is_unlinked;
} piece;

typedef struct {
    ab_saving *job;
    ab_pb_pool *pool;
    ab_linked_drafts *drafts;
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
                              tensor->offset, l->count, false};
    l->count++;
    return tensor;
}

static const ab_message *refer(void *context, const ab_message *tensor) {
    layout *l = context;
    if (!tensor->file) return tensor;
    const piece *p = &l->pieces[l->referred++];
    if (!p->is_unlinked)
        return ab_external_reference(l->pool, tensor, p->file->location, p->offset, p->data.value);
    l->job->unchanged = (ab_file){0};
    ab_message *copy = ab_pb_copy(l->pool, tensor);
    if (copy) copy->file = 0;
    return copy;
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

// ---- Where a file goes ----

// The absolute path, without links, of a file that need not exist. Returns 0 or an errno value.
static int resolve(const char *path, char *real) {
    char target[PATH_MAX], folder[PATH_MAX];
    int code = ab_follow_links(path, target);
    if (!code) code = ab_path_beside(target, ".", folder);
    if (code) return code;
    if (!realpath(folder, real)) return errno;
    size_t length = strcmp(real, "/") == 0 ? 0 : strlen(real), size = strlen(ab_path_name(target));
    if (length + size + 2 > PATH_MAX) return ENAMETOOLONG;
    real[length] = '/';
    memcpy(real + length + 1, ab_path_name(target), size + 1);
    return 0;
}

// Where a model at job->path looks first for a file. All paths are absolute and without links.
typedef struct {
    char model[PATH_MAX], data[PATH_MAX];
    bool exists;
    bool is_inside; // the folder of the model, or of what that links to
} place;

static int find_place(const char *model, const ab_data_file *file, place *out) {
    char beside[PATH_MAX], folder[PATH_MAX], real[PATH_MAX];
    int code = resolve(model, out->model);
    if (!code) code = ab_path_beside(model, ".", folder);
    if (!code && !realpath(folder, real)) code = errno;
    if (!code) code = ab_path_beside(model, file->location, beside);
    if (code) return code;
    code = resolve(beside, out->data);
    if (code == ENOENT || code == ENOTDIR) return ab_path_beside("", beside, out->data);
    if (code) return code;
    struct stat info;
    out->exists = stat(out->data, &info) == 0;
    if (!out->exists && errno != ENOENT) return errno;
    size_t length = strlen(real);
    out->is_inside =
        (strncmp(out->data, real, length) == 0 && (length == 1 || out->data[length] == '/')) ||
        strncmp(out->data, out->model, (size_t)(ab_path_name(out->model) - out->model)) == 0;
    return 0;
}

// The file to write for one that the program named.
static abele_status choose_target(const char *model, const ab_data_file *file, const place *at,
                                  const char **out, abele_error *err) {
    bool is_original = file->location[0] == '/' || strcmp(at->data, file->path) == 0 ||
                       (!at->exists && ab_leads_to(file->location, file));
    *out = is_original ? file->path : at->data;
    if (strcmp(*out, at->model) == 0)
        return ab_fail(err, ABELE_INVALID,
                       "cannot write '%s': that file holds the model's external data", model);
    if (is_original || at->is_inside) return ABELE_OK;
    return ab_fail(err, ABELE_INVALID,
                   "cannot write '%s': from there the location '%s' leads to '%s', which is not in "
                   "an existing folder of the model",
                   model, file->location, at->data);
}

// ---- Writing ----

static void put_old(ab_writer *writer, const ab_file *old, uint64_t end) {
    uint64_t at = ab_writer_position(writer);
    if (end > at) ab_writer_put(writer, (const char *)old->data + at, end - at);
}

static abele_status write_file(layout *l, piece *pieces, size_t count, const char *target,
                               abele_error *err) {
    ab_linked_drafts *drafts = l->drafts;
    if (drafts->count == AB_LEN(drafts->writers)) AB_TRY(ab_commit_linked(drafts, err));
    const ab_file *old = &pieces->file->bytes;
    place_at_end(l, pieces, count);
    ab_writer *writer;
    AB_TRY(ab_writer_open(target, &writer, err));
    drafts->writers[drafts->count++] = writer;
    for (const piece *p = pieces; p < pieces + count; p++) {
        if (!p->data.deferred) continue;
        put_old(writer, old, p->offset);
        ab_put_field(l->job, l->pool, &p->data, writer);
    }
    put_old(writer, old, old->size);
    AB_TRY(ab_pool_check(l->pool, err));
    return ab_writer_finish(writer, err);
}

// Whether the saved model may refer to a file that the program has not named, as it is.
static bool can_stay(const ab_data_file *file, const place *at) {
    return at->exists && at->is_inside && file->location[0] != '/' &&
           !strstr(file->location, "..") && strcmp(at->data, file->path) == 0 &&
           strcmp(at->data, at->model) != 0;
}

static abele_status save_file(layout *l, piece *pieces, size_t count, abele_error *err) {
    const ab_data_file *file = pieces->file;
    const char *model = l->job->path, *target;
    bool changed = false;
    for (size_t i = 0; i < count; i++) changed |= pieces[i].data.deferred;
    place at = {0};
    AB_TRY(ab_file_error(find_place(model, file, &at), "write", model, err));
    if (!ab_is_given_file(file->path)) {
        for (piece *p = pieces; p < pieces + count; p++)
            p->is_unlinked =
                changed || !can_stay(file, &at) || strcmp(p->file->location, file->location) != 0;
        return ABELE_OK;
    }
    AB_TRY(choose_target(model, file, &at, &target, err));
    if (!changed && ab_leads_to(target, file)) return ABELE_OK;
    return write_file(l, pieces, count, target, err);
}

abele_status ab_commit_linked(ab_linked_drafts *drafts, abele_error *err) {
    while (drafts->count > 0) AB_TRY(ab_writer_commit(drafts->writers[--drafts->count], err));
    return ABELE_OK;
}

void ab_abort_linked(ab_linked_drafts *drafts) {
    while (drafts->count > 0) ab_writer_abort(drafts->writers[--drafts->count]);
}

abele_status ab_write_linked(ab_saving *job, ab_pb_pool *pool, ab_linked_drafts *drafts,
                             abele_error *err) {
    layout l = {.job = job, .pool = pool, .drafts = drafts};
    ab_pb_map(pool, job->root, AB_PB_TENSOR, collect, &l);
    AB_TRY(ab_pool_check(pool, err));
    if (l.count == 0) return ABELE_OK;
    AB_TRY(ab_check_writable(job->path, err));
    qsort(l.pieces, l.count, sizeof *l.pieces, by_place);
    for (size_t from = 0, to = 1; from < l.count; to++) {
        if (to < l.count && strcmp(l.pieces[to].file->path, l.pieces[from].file->path) == 0)
            continue;
        AB_TRY(save_file(&l, l.pieces + from, to - from, err));
        from = to;
    }
    qsort(l.pieces, l.count, sizeof *l.pieces, by_rank);
    job->root = ab_pb_map(pool, job->root, AB_PB_TENSOR, refer, &l);
    return ab_pool_check(pool, err);
}
