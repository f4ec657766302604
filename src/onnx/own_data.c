#include "onnx/own_data.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "onnx/wire.h"

static const char mark[] = "\nAbele tensors 1\n";
enum { MARK_BYTES = sizeof mark - 1 };

void ab_put_data_mark(ab_writer *writer) { ab_writer_put(writer, mark, MARK_BYTES); }

// An errno value, or 0 for one that only says that the path leads to nothing of ours.
static int unless_foreign(int code) {
    return code == ENOENT || code == ENOTDIR || code == ELOOP || code == EACCES ? 0 : code;
}

static int read_mark(const char *path, bool *marked) {
    int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0) return unless_foreign(errno);
    struct stat info;
    char end[MARK_BYTES] = "";
    bool fails =
        fstat(fd, &info) != 0 || (S_ISREG(info.st_mode) && info.st_size >= MARK_BYTES &&
                                  pread(fd, end, MARK_BYTES, info.st_size - MARK_BYTES) < 0);
    int code = fails ? errno : 0;
    close(fd);
    *marked = memcmp(end, mark, MARK_BYTES) == 0;
    return code;
}

// ---- Names ----

typedef struct {
    const char *path;      // as the caller wrote it
    char target[PATH_MAX]; // with links followed
    bool is_apart;         // those two are in different folders
} home;

static int stat_folder(const char *path, struct stat *info) {
    char folder[PATH_MAX];
    int code = ab_path_beside(path, ".", folder);
    return code || stat(folder, info) == 0 ? code : errno;
}

static abele_status find_home(const char *model, home *out, abele_error *err) {
    out->path = model;
    struct stat link = {0}, target = {0};
    int code = ab_follow_links(model, out->target);
    bool is_link = !code && strcmp(model, out->target) != 0;
    if (is_link) code = stat_folder(model, &link);
    if (is_link && !code) code = stat_folder(out->target, &target);
    out->is_apart = link.st_dev != target.st_dev || link.st_ino != target.st_ino;
    return ab_file_error(code, "write", model, err);
}

static int folder_length(const char *path) { return (int)(ab_path_name(path) - path); }

static abele_status name_data(ab_pb_pool *pool, const home *h, uint64_t number, ab_own_data *out,
                              abele_error *err) {
    char *path =
        ab_arena_printf(&pool->arena, "%s" AB_DATA_INFIX "%" PRIu64 ".data", h->target, number);
    char *alias = path && h->is_apart
                      ? ab_arena_printf(&pool->arena, "%.*s%s", folder_length(h->path), h->path,
                                        ab_path_name(path))
                      : NULL;
    *out = (ab_own_data){path, alias, number};
    return path && (alias || !h->is_apart) ? ABELE_OK : ab_no_memory(err);
}

// What the alias holds: the way from its folder to the data.
static const char *alias_text(const ab_own_data *data) {
    size_t folder = (size_t)folder_length(data->alias);
    return strncmp(data->path, data->alias, folder) == 0 ? data->path + folder : data->path;
}

// ---- The old file ----

typedef struct {
    ab_pb_pool *pool;
    home home;
    ab_own_data found;
} search;

static abele_status note_location(void *context, ab_message *message, abele_error *err) {
    search *s = context;
    if (message->kind != AB_PB_TENSOR || s->found.path) return ABELE_OK;
    const char *location = ab_external_entry(message, "location");
    const char *infix = ab_own_data_infix(location);
    if (!infix) return ABELE_OK;
    ab_own_data data;
    AB_TRY(name_data(s->pool, &s->home, strtoull(infix + strlen(AB_DATA_INFIX), NULL, 10), &data,
                     err));
    if (strcmp(ab_path_name(data.path), location) == 0) s->found = data;
    return ABELE_OK;
}

static abele_status search_model(search *s, abele_error *err) {
    ab_file file;
    ab_message *root;
    ab_pb_pool tree = {0};
    abele_error cause;
    abele_status status = ab_file_open(s->home.path, &file, &cause);
    if (status == ABELE_OK)
        status = ab_pb_parse(&tree, AB_PB_MODEL, file.data, file.size, &root, &cause);
    if (status == ABELE_OK) status = ab_pb_walk(root, note_location, s, &cause);
    ab_arena_free(&tree.arena);
    ab_file_close(&file);
    if (status != ABELE_NO_MEMORY && status != ABELE_IO) return ABELE_OK;
    return ab_fail(err, status, "%s", cause.message);
}

abele_status ab_find_own_data(ab_pb_pool *pool, const char *model, ab_own_data *out,
                              abele_error *err) {
    *out = (ab_own_data){0};
    struct stat info;
    if (stat(model, &info) != 0 || access(model, R_OK) != 0)
        return ab_file_error(unless_foreign(errno), "write", model, err);
    if (!S_ISREG(info.st_mode)) return ABELE_OK;
    search s = {.pool = pool};
    AB_TRY(find_home(model, &s.home, err));
    AB_TRY(search_model(&s, err));
    out->number = s.found.number;
    // A model with a second name outlives the save, and keeps its data.
    if (!s.found.path || info.st_nlink > 1) return ABELE_OK;
    bool marked = false;
    AB_TRY(ab_file_error(read_mark(s.found.path, &marked), "read", s.found.path, err));
    if (marked) out->path = s.found.path;
    if (!marked || !s.found.alias) return ABELE_OK;
    char target[PATH_MAX];
    int code = ab_follow_links(s.found.alias, target);
    if (!code && strcmp(target, s.found.path) == 0) out->alias = s.found.alias;
    return ab_file_error(unless_foreign(code), "read", s.found.alias, err);
}

void ab_remove_own_data(const ab_own_data *data) {
    if (data->alias) unlink(data->alias);
    if (data->path) unlink(data->path);
}

// ---- The new file ----

static int reserve(const ab_own_data *data) {
    int fd = open(data->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0) return errno;
    close(fd);
    if (!data->alias || symlink(alias_text(data), data->alias) == 0) return 0;
    int code = errno;
    unlink(data->path);
    return code;
}

abele_status ab_reserve_own_data(ab_pb_pool *pool, const char *model, const ab_own_data *old,
                                 ab_own_data *out, abele_error *err) {
    home h;
    AB_TRY(find_home(model, &h, err));
    ab_own_data data = {.number = old->number};
    int code = EEXIST;
    while (code == EEXIST) {
        AB_TRY(name_data(pool, &h, data.number + 1, &data, err));
        code = reserve(&data);
    }
    if (code == 0) *out = data;
    return ab_file_error(code, "write", data.path, err);
}
