#include "store/safetensors.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sniff.h"
#include "base/text.h"

enum { LENGTH_BYTES = 8, LONGEST_HEADER = 100000000 }; // the format's own limit

static const struct {
    const char *code;
    abele_dtype dtype;
} codes[] = {
    {"F16", ABELE_FLOAT16}, {"BF16", ABELE_BFLOAT16}, {"F32", ABELE_FLOAT32},
    {"F64", ABELE_FLOAT64}, {"I8", ABELE_INT8},       {"I16", ABELE_INT16},
    {"I32", ABELE_INT32},   {"I64", ABELE_INT64},     {"U8", ABELE_UINT8},
    {"U16", ABELE_UINT16},  {"U32", ABELE_UINT32},    {"U64", ABELE_UINT64},
    {"BOOL", ABELE_BOOL},
};

// ---- JSON, as far as a header needs it ----

// It works on a copy that ends in a zero byte, and decodes strings where they stand.
typedef struct {
    char *at;
} scanner;

static bool skip(scanner *s, char token) {
    s->at += strspn(s->at, " \t\r\n");
    if (*s->at != token) return false;
    s->at += token != '\0';
    return true;
}

static bool scan_hex(scanner *s, uint32_t *code) {
    static const char digits[] = "0123456789abcdefABCDEF";
    *code = 0;
    for (int i = 0; i < 4; i++, s->at++) {
        const char *digit = *s->at ? strchr(digits, *s->at) : NULL;
        if (!digit) return false;
        uint32_t value = (uint32_t)(digit - digits);
        *code = *code << 4 | (value < 16 ? value : value - 6);
    }
    return true;
}

// A byte that is not UTF-8 stands in JSON as a lone surrogate, as Python writes it.
enum { LONE_BYTE = 0xdc00 };

// Reads what follows "\u", and appends it to *to as UTF-8.
static bool scan_code_point(scanner *s, char **to) {
    uint32_t code, low;
    if (!scan_hex(s, &code) || code == 0) return false;
    if (code >> 10 == 0xdc00 >> 10) {
        *(*to)++ = (char)(code & 0xff);
        return code >= LONE_BYTE + 0x80 && code <= LONE_BYTE + 0xff;
    }
    if (code >> 10 == 0xd800 >> 10) {
        if (strncmp(s->at, "\\u", 2) != 0) return false;
        s->at += 2;
        if (!scan_hex(s, &low) || low >> 10 != 0xdc00 >> 10) return false;
        code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
    }
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *(*to)++ = (char)(more ? (0xff80U >> more | code >> 6 * more) & 0xff : code);
    while (more--) *(*to)++ = (char)(0x80 | (code >> 6 * more & 0x3f));
    return true;
}

static const char *scan_string(scanner *s) {
    static const char escapes[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    if (!skip(s, '"')) return NULL;
    char *text = s->at, *to = text;
    while (*s->at != '"') {
        if ((unsigned char)*s->at < ' ') return NULL;
        if (*s->at != '\\') {
            *to++ = *s->at++;
            continue;
        }
        char kind = *++s->at;
        if (!kind) return NULL;
        s->at++;
        const char *escape = strchr(escapes, kind);
        if (escape)
            *to++ = meanings[escape - escapes];
        else if (kind != 'u' || !scan_code_point(s, &to))
            return NULL;
    }
    s->at++;
    *to = '\0';
    return text;
}

// Numbers beyond `capacity` are counted, but not kept.
static bool scan_sizes(scanner *s, int64_t *sizes, int capacity, int *count) {
    *count = 0;
    if (!skip(s, '[')) return false;
    if (skip(s, ']')) return true;
    do {
        s->at += strspn(s->at, " \t\r\n");
        const char *start = s->at;
        int64_t size = 0;
        for (; *s->at >= '0' && *s->at <= '9'; s->at++)
            if (__builtin_mul_overflow(size, 10, &size) ||
                __builtin_add_overflow(size, *s->at - '0', &size))
                return false;
        if (s->at == start) return false;
        if (*count < capacity) sizes[*count] = size;
        ++*count;
    } while (skip(s, ','));
    return skip(s, ']');
}

static const char *scan_key(scanner *s) {
    const char *key = scan_string(s);
    return key && skip(s, ':') ? key : NULL;
}

// ---- Reading ----

typedef struct {
    int64_t start, end;
    const char *name;
} extent;

typedef struct {
    scanner s;
    const char *text, *data;
    size_t data_size, claimed;
    ab_tensor_file *f;
    extent *extents; // of the tensors
} reader;

static abele_status damaged(const reader *r, abele_error *err) {
    return ab_fail(err, ABELE_INVALID, "its header is damaged at byte %zu",
                   LENGTH_BYTES + (size_t)(r->s.at - r->text));
}

static abele_status read_notes(reader *r, abele_error *err) {
    scanner *s = &r->s;
    if (!skip(s, '{')) {
        if (strncmp(s->at, "null", 4) != 0) return damaged(r, err);
        s->at += 4;
        return ABELE_OK;
    }
    if (skip(s, '}')) return ABELE_OK;
    do {
        const char *key = scan_key(s), *value = key ? scan_string(s) : NULL;
        if (!value) return damaged(r, err);
        if (!ab_names_put(&r->f->notes, &r->f->arena, key, value)) return ab_no_memory(err);
    } while (skip(s, ','));
    return skip(s, '}') ? ABELE_OK : damaged(r, err);
}

static bool scan_description(scanner *s, ab_type *type, int64_t *offsets) {
    const char *code = NULL;
    int offset_count = 0;
    type->rank = -1;
    if (!skip(s, '{')) return false;
    do {
        const char *key = scan_key(s);
        if (!key) return false;
        if (strcmp(key, "dtype") == 0) {
            code = scan_string(s);
            if (!code) return false;
        } else if (strcmp(key, "shape") == 0) {
            if (!scan_sizes(s, type->dim, AB_MAX_RANK, &type->rank)) return false;
        } else if (strcmp(key, "data_offsets") != 0 || !scan_sizes(s, offsets, 2, &offset_count)) {
            return false;
        }
    } while (skip(s, ','));
    for (size_t i = 0; code && i < AB_LEN(codes); i++)
        if (strcmp(code, codes[i].code) == 0) type->dtype = codes[i].dtype;
    return code && type->rank >= 0 && offset_count == 2 && skip(s, '}');
}

static abele_status read_tensor(reader *r, const char *name, abele_error *err) {
    ab_tensor_file *f = r->f;
    ab_type type = {0};
    int64_t offsets[2] = {0};
    if (!scan_description(&r->s, &type, offsets) || offsets[0] > offsets[1]) return damaged(r, err);
    ab_type shape = type;
    shape.dtype = ABELE_UINT8;
    AB_TRY(ab_type_check(&shape, err));
    size_t size = (size_t)(offsets[1] - offsets[0]);
    if (type.dtype != ABELE_NO_TYPE && size != ab_bytes(&type))
        return ab_fail(err, ABELE_INVALID, "%s takes %zu bytes, not %zu", ab_type_text(&type).text,
                       ab_bytes(&type), size);
    if ((uint64_t)offsets[1] > r->data_size)
        return ab_fail(err, ABELE_INVALID,
                       "the file is truncated: it has %zu bytes of data, and %" PRId64
                       " are needed",
                       r->data_size, offsets[1]);
    if (size > r->data_size - r->claimed) return ab_fail(err, ABELE_INVALID, "it overlaps another");
    r->claimed += size;
    f->tensors = ab_arena_grow(&f->arena, f->tensors, f->count, sizeof *f->tensors);
    r->extents = ab_arena_grow(&f->arena, r->extents, f->count, sizeof *r->extents);
    if (!f->tensors || !r->extents) return ab_no_memory(err);
    r->extents[f->count] = (extent){offsets[0], offsets[1], name};
    f->tensors[f->count++] = ab_tensor_view(name, &type, r->data + offsets[0]);
    return ABELE_OK;
}

static abele_status read_entries(reader *r, abele_error *err) {
    if (!skip(&r->s, '{')) return damaged(r, err);
    if (skip(&r->s, '}')) return ABELE_OK;
    do {
        const char *name = scan_key(&r->s);
        if (!name) return damaged(r, err);
        bool is_tensor = strcmp(name, AB_METADATA_KEY) != 0;
        abele_status status = is_tensor ? read_tensor(r, name, err) : read_notes(r, err);
        if (status != ABELE_OK && is_tensor) ab_error_context(err, "tensor '%s'", name);
        AB_TRY(status);
    } while (skip(&r->s, ','));
    return skip(&r->s, '}') ? ABELE_OK : damaged(r, err);
}

static int by_start(const void *left, const void *right) {
    const extent *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

static abele_status check_apart(reader *r, abele_error *err) {
    if (r->extents) qsort(r->extents, r->f->count, sizeof *r->extents, by_start);
    const extent *last = NULL;
    for (size_t i = 0; r->extents && i < r->f->count; i++) {
        const extent *e = &r->extents[i];
        if (e->start == e->end) continue;
        if (last && e->start < last->end)
            return ab_fail(err, ABELE_INVALID, "tensor '%s' overlaps '%s'", e->name, last->name);
        last = e;
    }
    return ABELE_OK;
}

static abele_status read_file(ab_tensor_file *f, abele_error *err) {
    const char *bytes = f->file.data;
    uint64_t length = UINT64_MAX;
    if (f->file.size > LENGTH_BYTES && bytes[LENGTH_BYTES] == '{')
        memcpy(&length, bytes, LENGTH_BYTES);
    if (length > LONGEST_HEADER) {
        const char *what = ab_sniff_download(bytes, f->file.size);
        return ab_fail(err, ABELE_INVALID, "it is not in the safetensors format%s%s",
                       what ? " but " : "", what ? what : "");
    }
    size_t rest = f->file.size - LENGTH_BYTES;
    if (length > rest)
        return ab_fail(err, ABELE_INVALID,
                       "it is truncated: %zu bytes remain of a header of %" PRIu64, rest, length);
    char *text = ab_arena_copy(&f->arena, bytes + LENGTH_BYTES, length);
    if (!text) return ab_no_memory(err);
    reader r = {{text}, text, bytes + LENGTH_BYTES + length, rest - length, .f = f};
    AB_TRY(read_entries(&r, err));
    if (!skip(&r.s, '\0') || r.s.at != text + length) return damaged(&r, err);
    if (r.claimed != r.data_size)
        return ab_fail(err, ABELE_INVALID, "its tensors take %zu bytes, but it has %zu of data",
                       r.claimed, r.data_size);
    AB_TRY(check_apart(&r, err));
    for (size_t i = 0; i < f->count; i++) {
        const abele_tensor *tensor = &f->tensors[i];
        if (ab_names_get(&f->by_name, tensor->name))
            return ab_fail(err, ABELE_INVALID, "two tensors are named '%s'", tensor->name);
        if (!ab_names_put(&f->by_name, &f->arena, tensor->name, tensor)) return ab_no_memory(err);
    }
    return ABELE_OK;
}

abele_status ab_tensor_file_open(const char *path, ab_tensor_file *out, abele_error *err) {
    *out = (ab_tensor_file){0};
    if (!path) return ab_fail(err, ABELE_INVALID, "the path is NULL");
    AB_TRY(ab_file_open(path, &out->file, err));
    abele_status status = read_file(out, err);
    if (status != ABELE_OK) ab_error_context(err, "cannot read '%s'", path);
    return status;
}

void ab_tensor_file_close(ab_tensor_file *f) {
    ab_arena_free(&f->arena);
    ab_file_close(&f->file);
    *f = (ab_tensor_file){0};
}

// ---- Writing ----

static void put_text(ab_sink *sink, const char *text) { ab_sink_put(sink, text, strlen(text)); }

static void put_string(ab_sink *sink, const char *before, const char *text) {
    put_text(sink, before);
    put_text(sink, "\"");
    for (const char *c = text; *c;) {
        size_t size = ab_character_size(c);
        unsigned byte = (unsigned char)*c;
        if (size && byte >= ' ' && byte != '"' && byte != '\\') {
            ab_sink_put(sink, c, size);
            c += size;
            continue;
        }
        char escape[8];
        snprintf(escape, sizeof escape, "\\u%04x", size ? byte : LONE_BYTE + byte);
        put_text(sink, escape);
        c++;
    }
    put_text(sink, "\"");
}

static void put_json(ab_sink *sink, const ab_note *notes, size_t note_count,
                     const abele_tensor *tensors, size_t count) {
    put_text(sink, "{\"" AB_METADATA_KEY "\":{");
    for (size_t i = 0; i < note_count; i++) {
        put_string(sink, i ? "," : "", notes[i].key);
        put_string(sink, ":", notes[i].value);
    }
    put_text(sink, "}");
    int64_t offsets[2] = {0};
    for (const abele_tensor *t = tensors; t < tensors + count; t++) {
        int64_t size = (int64_t)abele_dtype_size(t->dtype);
        for (int i = 0; i < t->rank; i++) size *= t->shape[i];
        offsets[0] = offsets[1];
        offsets[1] += size;
        put_string(sink, ",", t->name);
        for (size_t i = 0; i < AB_LEN(codes); i++)
            if (codes[i].dtype == t->dtype) put_string(sink, ":{\"dtype\":", codes[i].code);
        put_text(sink, ",\"shape\":");
        put_text(sink, ab_ints_text(t->shape, t->rank).text);
        put_text(sink, ",\"data_offsets\":");
        put_text(sink, ab_ints_text(offsets, 2).text);
        put_text(sink, "}");
    }
    put_text(sink, "}");
}

void ab_put_tensor_header(ab_sink *sink, const ab_note *notes, size_t note_count,
                          const abele_tensor *tensors, size_t count) {
    ab_sink counter = {0};
    put_json(&counter, notes, note_count, tensors, count);
    uint64_t length = (uint64_t)ab_round_up((int64_t)counter.size, LENGTH_BYTES);
    ab_sink_put(sink, &length, LENGTH_BYTES);
    put_json(sink, notes, note_count, tensors, count);
    ab_sink_put(sink, "        ", length - counter.size);
}
