// Data sets in .npy and .npz files.
#include <stdlib.h>
#include <string.h>

#include "base/element.h"
#include "base/names.h"
#include "base/pages.h"
#include "base/sniff.h"
#include "fit/npy.h"
#include "fit/storage.h"
#include "fit/zip.h"

static const char npy_suffix[] = ".npy";
enum { SUFFIX_LENGTH = sizeof npy_suffix - 1 };

static bool has_npy_suffix(const char *name) {
    size_t length = strlen(name);
    return length >= SUFFIX_LENGTH && strcmp(name + length - SUFFIX_LENGTH, npy_suffix) == 0;
}

abele_status ab_data_create(abele_data *out, abele_error *err) {
    *out = (abele_data){.storage = calloc(1, sizeof *out->storage)};
    return out->storage ? ABELE_OK : ab_no_memory(err);
}

void abele_data_free(abele_data *data) {
    if (!data) return;
    if (data->storage) {
        ab_arena_free(&data->storage->arena);
        ab_file_close(&data->storage->file);
        free(data->storage);
    }
    *data = (abele_data){0};
}

// ---- Loading ----

static abele_status read_member(struct abele_storage *storage, const ab_zip_member *member,
                                abele_tensor *array, abele_error *err) {
    const void *bytes;
    AB_TRY(ab_zip_read(&storage->file, member, &storage->arena, &bytes, err));
    AB_TRY(ab_npy_read(bytes, member->size, &storage->arena, array, err));
    ab_pages_release(bytes, member->size); // the array may be a copy
    return ABELE_OK;
}

// The archives of macOS have a file of attributes for each file, under a like name.
static bool holds_array(const ab_zip_member *member) {
    return has_npy_suffix(member->name) && strstr(member->name, "__MACOSX/") != member->name;
}

static abele_status read_npz(abele_data *data, abele_error *err) {
    ab_arena *arena = &data->storage->arena;
    ab_zip_member *members;
    size_t count;
    AB_TRY(ab_zip_list(&data->storage->file, arena, &members, &count, err));
    abele_tensor *arrays = AB_NEW(arena, abele_tensor, count);
    if (!arrays) return ab_no_memory(err);
    data->arrays = arrays;
    // Appending to an archive can repeat a name, and NumPy then reads the last.
    ab_names last = {0};
    for (size_t i = 0; i < count; i++)
        if (!ab_names_put(&last, arena, members[i].name, &members[i])) return ab_no_memory(err);
    for (size_t i = 0; i < count; i++) {
        if (!holds_array(&members[i]) || ab_names_get(&last, members[i].name) != &members[i])
            continue;
        abele_tensor *array = &arrays[data->count++];
        array->name =
            ab_arena_copy(arena, members[i].name, strlen(members[i].name) - SUFFIX_LENGTH);
        if (!array->name) return ab_no_memory(err);
        abele_status status = read_member(data->storage, &members[i], array, err);
        if (status != ABELE_OK) ab_error_context(err, "array '%s'", array->name);
        AB_TRY(status);
    }
    if (count && !data->count)
        return ab_fail(err, ABELE_INVALID, "it is a ZIP archive with no .npy arrays; it holds '%s'",
                       members[0].name);
    return ABELE_OK;
}

static abele_status read_arrays(abele_data *data, abele_error *err) {
    const ab_file *file = &data->storage->file;
    if (ab_is_zip(file)) return read_npz(data, err);
    const char *what = ab_sniff_download(file->data, file->size);
    if (what) return ab_fail(err, ABELE_INVALID, "it is not a .npz or .npy file but %s", what);
    if (!ab_is_npy(file->data, file->size))
        return ab_fail(err, ABELE_INVALID,
                       "it is not a .npz or .npy file, as numpy.savez and numpy.save write");
    abele_tensor *array = AB_NEW(&data->storage->arena, abele_tensor, 1);
    if (!array) return ab_no_memory(err);
    array->name = "arr_0";
    data->arrays = array;
    data->count = 1;
    return ab_npy_read(file->data, file->size, &data->storage->arena, array, err);
}

abele_status abele_data_load(const char *path, abele_data *out, abele_error *err) {
    if (out) *out = (abele_data){0};
    if (!path || !out) return ab_fail(err, ABELE_INVALID, "the path or the result is NULL");
    AB_TRY(ab_data_create(out, err));
    abele_status status = ab_file_open(path, &out->storage->file, err);
    if (status == ABELE_OK) {
        out->storage->origin = ab_identify(path);
        status = read_arrays(out, err);
        if (status != ABELE_OK) ab_error_context(err, "cannot read '%s'", path);
    }
    if (status != ABELE_OK) abele_data_free(out);
    return status;
}

// ---- Saving ----

typedef struct {
    ab_npy_header header;
    const void *data;
    size_t size;
} npy_parts;

static abele_status to_npy(const abele_tensor *array, ab_arena *arena, npy_parts *out,
                           abele_error *err) {
    ab_type type;
    AB_TRY(ab_tensor_type(array, &type, err));
    int64_t count = ab_elements(&type);
    if (count && !array->data)
        return ab_fail(err, ABELE_INVALID, "an array of %s has no data", ab_type_text(&type).text);
    out->data = array->data;
    if (type.dtype == ABELE_BFLOAT16) {
        float *wide = AB_NEW(arena, float, (size_t)count);
        if (!wide) return ab_no_memory(err);
        AB_TRY(ab_convert(wide, ABELE_FLOAT32, array->data, type.dtype, count, err));
        type.dtype = ABELE_FLOAT32;
        out->data = wide;
    }
    out->header = ab_npy_header_of(&type);
    out->size = ab_bytes(&type);
    return ABELE_OK;
}

static abele_status put_npy(const abele_data *data, ab_writer *writer, ab_arena *arena,
                            abele_error *err) {
    if (data->count != 1)
        return ab_fail(err, ABELE_INVALID, "a .npy file holds one array, not %zu; use .npz",
                       data->count);
    npy_parts npy;
    AB_TRY(to_npy(data->arrays, arena, &npy, err));
    ab_writer_put(writer, npy.header.bytes, npy.header.size);
    ab_writer_put(writer, npy.data, npy.size);
    return ABELE_OK;
}

static abele_status put_npz(const abele_data *data, ab_writer *writer, ab_arena *arena,
                            abele_error *err) {
    ab_names taken = {0};
    ab_zip_member *members = AB_NEW(arena, ab_zip_member, data->count);
    if (!members) return ab_no_memory(err);
    for (size_t i = 0; i < data->count; i++) {
        const abele_tensor *array = &data->arrays[i];
        const char *name = array->name ? ab_arena_printf(arena, "%s%s", array->name, npy_suffix)
                                       : ab_arena_printf(arena, "arr_%zu%s", i, npy_suffix);
        if (!name) return ab_no_memory(err);
        if (strlen(name) > UINT16_MAX)
            return ab_fail(err, ABELE_INVALID, "the name '%.40s...' is too long", name);
        if (ab_names_get(&taken, name))
            return ab_fail(err, ABELE_INVALID, "two arrays would be saved as '%s'", name);
        if (!ab_names_put(&taken, arena, name, name)) return ab_no_memory(err);
        npy_parts npy;
        AB_TRY(to_npy(array, arena, &npy, err));
        members[i] =
            ab_zip_put(writer, name, npy.header.bytes, npy.header.size, npy.data, npy.size);
    }
    ab_zip_put_directory(writer, members, data->count);
    return ABELE_OK;
}

abele_status abele_data_save(const abele_data *data, const char *path, abele_error *err) {
    if (!data || !path) return ab_fail(err, ABELE_INVALID, "the data or the path is NULL");
    if (data->loader) return ab_fail(err, ABELE_INVALID, "a loader cannot be saved, only arrays");
    if (data->count && !data->arrays) return ab_fail(err, ABELE_INVALID, "the arrays are NULL");
    ab_writer *writer;
    AB_TRY(ab_writer_open(path, &writer, err));
    ab_arena arena = {0};
    abele_status status = (has_npy_suffix(path) ? put_npy : put_npz)(data, writer, &arena, err);
    ab_arena_free(&arena);
    if (status == ABELE_OK) return ab_writer_commit(writer, err);
    ab_writer_abort(writer);
    ab_error_context(err, "cannot write '%s'", path);
    return status;
}

abele_status abele_check_writable(const char *path, abele_error *err) {
    return path ? ab_check_writable(path, err) : ab_fail(err, ABELE_INVALID, "the path is NULL");
}
