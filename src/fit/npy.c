#include "fit/npy.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/element.h"
#include "fit/storage.h"

static const char magic[] = "\x93NUMPY";
enum { MAGIC_SIZE = sizeof magic - 1, LENGTH_AT = MAGIC_SIZE + 2 };

static const struct {
    const char *code;
    abele_dtype dtype;
} codes[] = {
    {"f2", ABELE_FLOAT16}, {"f4", ABELE_FLOAT32}, {"f8", ABELE_FLOAT64}, {"b1", ABELE_BOOL},
    {"i1", ABELE_INT8},    {"i2", ABELE_INT16},   {"i4", ABELE_INT32},   {"i8", ABELE_INT64},
    {"u1", ABELE_UINT8},   {"u2", ABELE_UINT16},  {"u4", ABELE_UINT32},  {"u8", ABELE_UINT64},
};

bool ab_is_npy(const void *bytes, size_t size) {
    return size >= MAGIC_SIZE && memcmp(bytes, magic, MAGIC_SIZE) == 0;
}

// ---- The header: a Python dict such as {'descr': '<f4', 'fortran_order': False, 'shape': (3,)}

typedef struct {
    const char *at, *end;
} scanner;

typedef struct {
    char descr[32];
    bool fortran_order;
    ab_type type; // a rank above the limit is counted, but its dimensions are not kept
} header;

static bool skip(scanner *s, const char *token) {
    while (s->at < s->end && (*s->at == ' ' || (*s->at >= '\t' && *s->at <= '\r'))) s->at++;
    size_t length = strlen(token);
    if ((size_t)(s->end - s->at) < length || memcmp(s->at, token, length) != 0) return false;
    s->at += length;
    return true;
}

static bool scan_string(scanner *s, char *text, size_t capacity) {
    if (!skip(s, "'") && !skip(s, "\"")) return false;
    const char *close = memchr(s->at, s->at[-1], (size_t)(s->end - s->at));
    if (!close || (size_t)(close - s->at) >= capacity) return false;
    memcpy(text, s->at, (size_t)(close - s->at));
    text[close - s->at] = '\0';
    s->at = close + 1;
    return true;
}

static bool scan_size(scanner *s, int64_t *size) {
    const char *start = s->at;
    for (*size = 0; s->at < s->end && *s->at >= '0' && *s->at <= '9'; s->at++)
        if (__builtin_mul_overflow(*size, 10, size) ||
            __builtin_add_overflow(*size, *s->at - '0', size))
            return false;
    if (s->at == start) return false;
    skip(s, "L"); // Python 2
    return true;
}

static bool scan_shape(scanner *s, ab_type *type) {
    if (!skip(s, "(")) return false;
    for (type->rank = 0; !skip(s, ")");) {
        int64_t size;
        if (type->rank == INT16_MAX || !scan_size(s, &size)) return false;
        if (type->rank < AB_MAX_RANK) type->dim[type->rank] = size;
        type->rank++;
        if (!skip(s, ",")) return skip(s, ")");
    }
    return true;
}

// Returns the key's bit, or 0 for an entry that is malformed.
static int scan_entry(scanner *s, header *h) {
    char key[16];
    if (!scan_string(s, key, sizeof key) || !skip(s, ":")) return 0;
    if (strcmp(key, "descr") == 0) return scan_string(s, h->descr, sizeof h->descr) ? 1 : 0;
    if (strcmp(key, "shape") == 0) return scan_shape(s, &h->type) ? 2 : 0;
    if (strcmp(key, "fortran_order") != 0) return 0;
    h->fortran_order = skip(s, "True");
    return h->fortran_order || skip(s, "False") ? 4 : 0;
}

static abele_status scan_header(const char *text, size_t length, header *h, abele_error *err) {
    scanner s = {text, text + length};
    int keys = 0;
    bool good = skip(&s, "{");
    while (good && !skip(&s, "}")) {
        int key = scan_entry(&s, h);
        keys |= key;
        good = key != 0;
        skip(&s, ",");
    }
    if (good && keys == 7) return ABELE_OK;
    if (!h->descr[0] && skip(&s, "[("))
        return ab_fail(err, ABELE_UNSUPPORTED, "it holds records; save each field as an array");
    return ab_fail(err, ABELE_INVALID, "its header is damaged: %.*s",
                   (int)ab_min64((int64_t)length, 100), text);
}

static abele_status find_dtype(const char *descr, abele_dtype *out, abele_error *err) {
    const char *code = descr[0] && strchr("<>|=", descr[0]) ? descr + 1 : descr;
    *out = AB_TEXT;
    if (code[0] == 'U' || code[0] == 'S') return ABELE_OK;
    if (code[0] == 'O')
        return ab_fail(err, ABELE_UNSUPPORTED,
                       "it holds pickled Python objects, which are not read; save numbers in an "
                       "array of one shape");
    for (size_t i = 0; i < AB_LEN(codes); i++) {
        *out = codes[i].dtype;
        if (strcmp(code, codes[i].code) == 0) return ABELE_OK;
    }
    return ab_fail(err, ABELE_UNSUPPORTED, "NumPy's element type '%s' is not supported", descr);
}

// Sets *data_at to where the data begins.
static abele_status read_header(const uint8_t *bytes, size_t size, header *h, size_t *data_at,
                                abele_error *err) {
    if (!ab_is_npy(bytes, size)) return ab_fail(err, ABELE_INVALID, "it is not in .npy format");
    if (size < LENGTH_AT + 4)
        return ab_fail(err, ABELE_INVALID, "it is truncated, with only %zu bytes", size);
    int version = bytes[MAGIC_SIZE];
    if (version < 1 || version > 3)
        return ab_fail(err, ABELE_UNSUPPORTED, ".npy version %d is not one of 1 to 3", version);
    abele_dtype length_type = version == 1 ? ABELE_UINT16 : ABELE_UINT32;
    size_t text_at = LENGTH_AT + abele_dtype_size(length_type);
    size_t length = (size_t)ab_load_int(bytes + LENGTH_AT, length_type, 0);
    if (length > size - text_at)
        return ab_fail(err, ABELE_INVALID, "it is truncated: %zu bytes remain of a header of %zu",
                       size - text_at, length);
    *data_at = text_at + length;
    AB_TRY(scan_header((const char *)bytes + text_at, length, h, err));
    AB_TRY(find_dtype(h->descr, &h->type.dtype, err));
    ab_type shape = h->type;
    shape.dtype = ABELE_UINT8;
    return ab_type_check(&shape, err);
}

// ---- The data ----

static void swap_bytes(uint8_t *data, size_t size, size_t width) {
    for (uint8_t *element = data; element < data + size; element += width)
        for (size_t i = 0; i < width / 2; i++) {
            uint8_t byte = element[i];
            element[i] = element[width - 1 - i];
            element[width - 1 - i] = byte;
        }
}

static void copy_from_fortran(const ab_type *type, void *to, const void *from) {
    int order[AB_MAX_RANK];
    int64_t to_stride[AB_MAX_RANK], from_stride[AB_MAX_RANK];
    for (int i = 0; i < type->rank; i++) order[i] = type->rank - 1 - i;
    ab_dense_strides(type, NULL, to_stride);
    ab_dense_strides(type, order, from_stride);
    ab_copy_strided(type, to, to_stride, from, from_stride);
}

abele_status ab_npy_read(const void *bytes, size_t size, ab_arena *arena, abele_tensor *out,
                         abele_error *err) {
    header h = {0};
    size_t data_at;
    AB_TRY(read_header(bytes, size, &h, &data_at, err));
    *out = ab_tensor_view(out->name, &h.type, NULL);
    if (h.type.dtype == AB_TEXT) return ABELE_OK;

    const char *data = (const char *)bytes + data_at;
    size_t needed = ab_bytes(&h.type), width = abele_dtype_size(h.type.dtype);
    if (needed > size - data_at)
        return ab_fail(err, ABELE_INVALID, "it is truncated: %s needs %zu bytes, and %zu remain",
                       ab_type_text(&h.type).text, needed, size - data_at);
    bool swapped = h.descr[0] == '>', transposed = h.fortran_order && h.type.rank > 1;
    out->data = data;
    if (!swapped && !transposed && ((uintptr_t)data % width == 0 || needed > AB_ALIGNED_BYTES))
        return ABELE_OK;

    void *copy = ab_arena_alloc(arena, needed, 1);
    if (!copy) return ab_no_memory(err);
    if (transposed)
        copy_from_fortran(&h.type, copy, data);
    else
        memcpy(copy, data, needed);
    if (swapped) swap_bytes(copy, needed, width);
    out->data = copy;
    return ABELE_OK;
}

ab_npy_header ab_npy_header_of(const ab_type *type) {
    const char *code = "";
    for (size_t i = 0; i < AB_LEN(codes); i++)
        if (codes[i].dtype == type->dtype) code = codes[i].code;
    ab_short_text list = ab_shape_text(type);
    list.text[strlen(list.text) - 1] = '\0';

    enum { TEXT_AT = LENGTH_AT + 2 };
    ab_npy_header h = {.bytes = "\x93NUMPY\x01"};
    size_t end =
        TEXT_AT + (size_t)snprintf(h.bytes + TEXT_AT, sizeof h.bytes - TEXT_AT,
                                   "{'descr': '%c%s', 'fortran_order': False, 'shape': (%s%s), }",
                                   abele_dtype_size(type->dtype) == 1 ? '|' : '<', code,
                                   list.text + 1, type->rank == 1 ? "," : "");
    h.size = ab_align(end + 1);
    memset(h.bytes + end, ' ', h.size - end);
    h.bytes[h.size - 1] = '\n';
    ab_store_int(h.bytes + LENGTH_AT, ABELE_UINT16, 0, (int64_t)(h.size - TEXT_AT));
    return h;
}
