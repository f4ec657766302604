#include "onnx/external.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/names.h"
#include "base/sniff.h"
#include "onnx/given_files.h"
#include "onnx/tensor.h"

enum { MODEL_FOLDER, TARGET_FOLDER, ALLOWED_FOLDER, WORKING_FOLDER, FOLDER_COUNT };

typedef struct {
    ab_store *store;
    ab_pb_pool scratch;
    const ab_data_rules *rules;
    bool inlined;
    const char *folders[FOLDER_COUNT]; // without links; NULL for one that does not exist
    ab_data_file *files;
    size_t file_count;
    ab_names numbers;  // of the files, by location
    ab_names contents; // by path, since many locations can lead to one file
} loader;

const char *ab_own_data_infix(const char *location) {
    for (const char *infix = location; (infix = strstr(infix, AB_DATA_INFIX)); infix++) {
        int matched = 0;
        sscanf(infix, AB_DATA_INFIX "%*[0-9].data%n", &matched);
        if (matched && !infix[matched]) return infix;
    }
    return NULL;
}

const char *ab_external_entry(const ab_message *tensor, const char *key) {
    return ab_pb_text(ab_pb_find(tensor, AB_TENSOR_EXTERNAL, AB_ENTRY_KEY, key), AB_ENTRY_VALUE);
}

static void add_entry(ab_pb_pool *pool, ab_message *tensor, const char *key, const char *value) {
    ab_message *entry = ab_pb_add_new(pool, tensor, AB_TENSOR_EXTERNAL, AB_PB_ENTRY);
    ab_pb_add_text(pool, entry, AB_ENTRY_KEY, key);
    ab_pb_add_text(pool, entry, AB_ENTRY_VALUE, value);
}

const ab_message *ab_external_reference(ab_pb_pool *pool, const ab_message *tensor,
                                        const char *location, uint64_t offset, uint64_t length) {
    ab_message *copy = ab_pb_copy(pool, tensor);
    ab_tensor_clear(copy);
    add_entry(pool, copy, "location", location);
    add_entry(pool, copy, "length", ab_arena_printf(&pool->arena, "%" PRIu64, length));
    add_entry(pool, copy, "offset", ab_arena_printf(&pool->arena, "%" PRIu64, offset));
    ab_pb_add_int(pool, copy, AB_TENSOR_LOCATION, 1);
    return copy;
}

const char *ab_real_path(ab_pb_pool *pool, const char *path) {
    char real[PATH_MAX];
    if (!path || !realpath(path, real)) return NULL;
    return ab_pool_note(pool, ab_arena_string(&pool->arena, real));
}

bool ab_leads_to(const char *path, const ab_data_file *file) {
    char real[PATH_MAX];
    return realpath(path, real) && strcmp(real, file->path) == 0;
}

static const char *real_folder_of(ab_pb_pool *pool, const char *path) {
    if (!path) return NULL;
    int length = (int)(ab_path_name(path) - path);
    return ab_real_path(pool,
                        ab_pool_note(pool, ab_arena_printf(&pool->arena, "%.*s.", length, path)));
}

static bool lies_under(const char *path, const char *folder) {
    if (!folder) return false;
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    return strncmp(path, folder, length) == 0 && path[length] == '/';
}

static bool leaves_folder(const char *location) {
    for (const char *dots = location; (dots = strstr(dots, "..")); dots++)
        if ((dots == location || dots[-1] == '/') && (dots[2] == '/' || !dots[2])) return true;
    return location[0] == '/';
}

static const char *find_file(loader *l, const char *location) {
    if (location[0] == '/') return ab_real_path(&l->scratch, location);
    const char *found = NULL;
    for (int i = 0; i < FOLDER_COUNT && !found; i++) {
        if (!l->folders[i]) continue;
        char *path = ab_arena_printf(&l->scratch.arena, "%s/%s", l->folders[i], location);
        found = ab_real_path(&l->scratch, ab_pool_note(&l->scratch, path));
    }
    return found;
}

static bool is_in_reach(const loader *l, const char *location, const char *path) {
    bool linked = l->rules->linked, stays = !leaves_folder(location);
    if (lies_under(path, l->folders[ALLOWED_FOLDER]) || (linked && ab_is_known_file(path)))
        return true;
    // PopART's programs write absolute locations, which mostly lead beside the model.
    if (!stays && !linked) return false;
    if (lies_under(path, l->folders[MODEL_FOLDER]) || lies_under(path, l->folders[TARGET_FOLDER]))
        return true;
    // The working folder stands in for that of bytes. Otherwise no link may lead into it.
    if (!lies_under(path, l->folders[WORKING_FOLDER])) return false;
    return !l->rules->model_path || (stays && ab_leads_to(location, &(ab_data_file){.path = path}));
}

static abele_status check_reach(const loader *l, const char *location, const char *path,
                                abele_error *err) {
    if (!path || !is_in_reach(l, location, path))
        return ab_fail(err, ABELE_INVALID,
                       "the location leads outside the model's folder, to no file in a folder "
                       "that was allowed%s",
                       l->rules->linked ? " (ABELE_DATA_FOLDER allows one)" : "");
    struct stat info;
    if (stat(path, &info) != 0) return ab_fail(err, ABELE_IO, "%s", strerror(errno));
    return S_ISREG(info.st_mode) ? ABELE_OK
                                 : ab_fail(err, ABELE_INVALID, "it is not a regular file");
}

static abele_status add_file(loader *l, const char *location, const char *path, abele_error *err) {
    const ab_file *bytes = ab_names_get(&l->contents, path);
    if (!bytes) AB_TRY(ab_store_open(l->store, path, &bytes, err));
    if (!ab_names_put(&l->contents, &l->scratch.arena, path, bytes)) return ab_no_memory(err);
    if (l->rules->linked) ab_note_found_file(path);
    ab_arena *arena = &l->store->pool.arena;
    ab_data_file file = {location, ab_arena_string(arena, path), *bytes};
    size_t *number = AB_NEW(&l->scratch.arena, size_t, 1);
    l->files = ab_arena_grow(arena, l->files, l->file_count, sizeof file);
    if (!file.path || !number || !l->files ||
        !ab_names_put(&l->numbers, &l->scratch.arena, location, number))
        return ab_no_memory(err);
    l->files[l->file_count++] = file;
    *number = l->file_count;
    return ABELE_OK;
}

static abele_status open_location(loader *l, const char *location, size_t *number,
                                  abele_error *err) {
    const size_t *known = ab_names_get(&l->numbers, location);
    *number = known ? *known : l->file_count + 1;
    if (known) return ABELE_OK;
    if (!location[0]) return ab_fail(err, ABELE_INVALID, "it has no location");
    if (!l->rules->model_path && !l->rules->linked)
        return ab_fail(err, ABELE_INVALID, "a model with external data must be loaded from a file");
    const char *path = find_file(l, location);
    int code = errno;
    AB_TRY(ab_pool_check(&l->scratch, err));
    if (!path && (l->rules->linked || !leaves_folder(location)))
        return ab_fail(err, ABELE_IO, "%s", strerror(code));
    AB_TRY(check_reach(l, location, path, err));
    return add_file(l, location, path, err);
}

// Leaves `*out` as it is when the entry is absent.
static abele_status read_size(const ab_message *tensor, const char *key, uint64_t *out,
                              abele_error *err) {
    const char *text = ab_external_entry(tensor, key);
    if (!text[0]) return ABELE_OK;
    if (text[strspn(text, "0123456789")] || strlen(text) > 18)
        return ab_fail(err, ABELE_INVALID, "the %s '%s' is not a number of bytes", key, text);
    *out = strtoull(text, NULL, 10);
    return ABELE_OK;
}

static bool is_linked(const loader *l, const char *location) {
    return l->rules->linked && !ab_own_data_infix(location);
}

static abele_status find_data(loader *l, ab_message *tensor, const char *location, ab_field *raw,
                              abele_error *err) {
    ab_type type;
    AB_TRY(ab_tensor_read_type(&l->scratch.arena, tensor, &type, err));
    if (ab_elements(&type) == 0) return ABELE_OK;
    size_t number;
    AB_TRY(open_location(l, location, &number, err));
    const ab_file *file = &l->files[number - 1].bytes;
    uint64_t offset = 0, length = 0;
    AB_TRY(read_size(tensor, "offset", &offset, err));
    AB_TRY(read_size(tensor, "length", &length, err));
    if (length == 0) length = ab_bytes(&type);
    if (length == 0 && offset < file->size) length = file->size - offset;
    const char *what =
        offset + length > file->size ? ab_sniff_download(file->data, file->size) : NULL;
    if (what) return ab_fail(err, ABELE_INVALID, "the file is %s", what);
    if (offset + length > file->size)
        return ab_fail(err, ABELE_INVALID,
                       "the file is truncated: it has %zu bytes and needs %" PRIu64, file->size,
                       offset + length);
    raw->bytes = (const char *)file->data + offset;
    raw->value = length;
    tensor->file = is_linked(l, location) ? (uint32_t)number : 0;
    tensor->offset = offset;
    return ABELE_OK;
}

static abele_status load_tensor(void *context, ab_message *tensor, abele_error *err) {
    if (tensor->kind != AB_PB_TENSOR || ab_pb_int(tensor, AB_TENSOR_LOCATION) != 1) return ABELE_OK;
    loader *l = context;
    const char *location = ab_external_entry(tensor, "location");
    l->inlined |= !is_linked(l, location);
    ab_field raw = {AB_TENSOR_RAW, AB_WIRE_BYTES, .bytes = ""};
    abele_status status = find_data(l, tensor, location, &raw, err);
    if (status != ABELE_OK) {
        ab_error_context(err, "external data '%s' of tensor '%s'", location,
                         ab_pb_text(tensor, AB_TENSOR_NAME));
        return status;
    }
    ab_tensor_clear(tensor);
    ab_pb_add(&l->store->pool, tensor, raw);
    return ab_pool_check(&l->store->pool, err);
}

abele_status ab_external_load(ab_store *store, ab_message *root, const ab_data_rules *rules,
                              ab_data_files *files, bool *inlined, abele_error *err) {
    loader l = {.store = store, .rules = rules};
    const char *path = rules->model_path;
    l.folders[MODEL_FOLDER] = real_folder_of(&l.scratch, path);
    l.folders[TARGET_FOLDER] = real_folder_of(&l.scratch, ab_real_path(&l.scratch, path));
    l.folders[ALLOWED_FOLDER] = ab_real_path(&l.scratch, rules->allowed);
    l.folders[WORKING_FOLDER] = ab_real_path(&l.scratch, rules->linked ? "." : NULL);
    abele_status status = ab_pool_check(&l.scratch, err);
    if (status == ABELE_OK) status = ab_pb_walk(root, load_tensor, &l, err);
    ab_arena_free(&l.scratch.arena);
    *files = (ab_data_files){l.files, rules->linked ? l.file_count : 0};
    *inlined = l.inlined;
    return status;
}
