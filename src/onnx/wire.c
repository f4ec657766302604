#include "onnx/wire.h"

#include <string.h>

#include "base/pages.h"

// What each length-delimited field holds. The rest are opaque.
static const uint8_t schema[AB_PB_KIND_COUNT][AB_PB_FIELD_LIMIT] = {
    [AB_PB_MODEL] = {[AB_MODEL_GRAPH] = AB_PB_GRAPH,
                     [AB_MODEL_OPSET] = AB_PB_OPSET,
                     [AB_MODEL_METADATA] = AB_PB_ENTRY,
                     [AB_MODEL_FUNCTION] = AB_PB_FUNCTION},
    [AB_PB_OPSET] = {[AB_OPSET_DOMAIN] = AB_PB_TEXT},
    [AB_PB_GRAPH] = {[AB_GRAPH_NODE] = AB_PB_NODE,
                     [AB_GRAPH_NAME] = AB_PB_STRING,
                     [AB_GRAPH_TENSOR] = AB_PB_TENSOR,
                     [AB_GRAPH_INPUT] = AB_PB_INFO,
                     [AB_GRAPH_OUTPUT] = AB_PB_INFO,
                     [AB_GRAPH_INFO] = AB_PB_INFO,
                     [AB_GRAPH_SPARSE] = AB_PB_SPARSE},
    [AB_PB_NODE] = {[AB_NODE_INPUT] = AB_PB_TEXT,
                    [AB_NODE_OUTPUT] = AB_PB_TEXT,
                    [AB_NODE_NAME] = AB_PB_TEXT,
                    [AB_NODE_OP] = AB_PB_TEXT,
                    [AB_NODE_ATTR] = AB_PB_ATTR,
                    [AB_NODE_DOMAIN] = AB_PB_TEXT,
                    [AB_NODE_OVERLOAD] = AB_PB_TEXT,
                    [AB_NODE_METADATA] = AB_PB_ENTRY},
    [AB_PB_ATTR] = {[AB_ATTR_NAME] = AB_PB_TEXT,
                    [AB_ATTR_S] = AB_PB_STRING,
                    [AB_ATTR_T] = AB_PB_TENSOR,
                    [AB_ATTR_G] = AB_PB_GRAPH,
                    [AB_ATTR_STRINGS] = AB_PB_STRING,
                    [AB_ATTR_TENSORS] = AB_PB_TENSOR,
                    [AB_ATTR_GRAPHS] = AB_PB_GRAPH,
                    [AB_ATTR_REFERENCE] = AB_PB_TEXT,
                    [AB_ATTR_SPARSE] = AB_PB_SPARSE},
    [AB_PB_TENSOR] = {[AB_TENSOR_NAME] = AB_PB_TEXT,
                      [AB_TENSOR_DOC] = AB_PB_STRING,
                      [AB_TENSOR_EXTERNAL] = AB_PB_ENTRY},
    [AB_PB_SPARSE] = {[AB_SPARSE_VALUES] = AB_PB_TENSOR, [AB_SPARSE_INDICES] = AB_PB_TENSOR},
    [AB_PB_FUNCTION] = {[AB_FUNCTION_NAME] = AB_PB_TEXT,
                        [AB_FUNCTION_INPUT] = AB_PB_TEXT,
                        [AB_FUNCTION_OUTPUT] = AB_PB_TEXT,
                        [AB_FUNCTION_NODE] = AB_PB_NODE,
                        [AB_FUNCTION_OPSET] = AB_PB_OPSET,
                        [AB_FUNCTION_DOMAIN] = AB_PB_TEXT,
                        [AB_FUNCTION_DEFAULT] = AB_PB_ATTR,
                        [AB_FUNCTION_OVERLOAD] = AB_PB_TEXT},
    [AB_PB_INFO] = {[AB_INFO_NAME] = AB_PB_TEXT,
                    [AB_INFO_TYPE] = AB_PB_TYPE,
                    [AB_INFO_METADATA] = AB_PB_ENTRY},
    [AB_PB_TYPE] = {[AB_TYPE_TENSOR] = AB_PB_TENSOR_TYPE,
                    [AB_TYPE_SEQUENCE] = AB_PB_HOLDER,
                    [AB_TYPE_OPTIONAL] = AB_PB_HOLDER},
    [AB_PB_HOLDER] = {[AB_HOLDER_ITEM] = AB_PB_TYPE},
    [AB_PB_TENSOR_TYPE] = {[AB_TENSOR_TYPE_SHAPE] = AB_PB_SHAPE},
    [AB_PB_SHAPE] = {[AB_SHAPE_DIM] = AB_PB_DIM},
    [AB_PB_DIM] = {[AB_DIM_NAME] = AB_PB_TEXT},
    [AB_PB_ENTRY] = {[AB_ENTRY_KEY] = AB_PB_STRING, [AB_ENTRY_VALUE] = AB_PB_STRING},
};

enum { MAX_FIELD_NUMBER = (1 << 29) - 1 };

static size_t fixed_bytes(unsigned wire) { return wire == AB_WIRE_FIXED64 ? 8 : 4; }

// ---- Parsing ----

typedef struct {
    const char *at, *end;
} cursor;

// Reads a number of any wire type but AB_WIRE_BYTES. False if it is too long or is cut off.
static bool read_number(cursor *in, unsigned wire, uint64_t *out) {
    *out = 0;
    if (wire != AB_WIRE_VARINT) {
        size_t size = fixed_bytes(wire), left = (size_t)(in->end - in->at);
        if (size <= left) memcpy(out, in->at, size);
        in->at += size <= left ? size : left;
        return size <= left;
    }
    for (int i = 0; i < AB_MAX_VARINT_BYTES && in->at < in->end; i++) {
        uint8_t byte = (uint8_t)*in->at++;
        *out |= (uint64_t)(byte & 0x7f) << 7 * i;
        if (byte < 0x80) return true;
    }
    return false;
}

typedef struct {
    ab_pb_pool *pool;
    const char *start;   // of the outermost message
    size_t size, passed; // its bytes, and about how many were touched since they were released
    abele_error *err;
    size_t nodes, parts;
} parser;

// Reading the head of a field in a mapped file makes the pages around it resident.
static void note_passing(parser *p, uint64_t bytes) {
    p->passed += bytes;
    if (p->passed < AB_SLAB_BYTES) return;
    ab_pages_release(p->start, p->size);
    p->passed = 0;
}

static abele_status damaged(const parser *p, const char *at) {
    return ab_fail(p->err, ABELE_INVALID, "it is damaged at byte %td", at - p->start);
}

// Only the outermost message can end early because the file does.
static abele_status read_field(parser *p, cursor *in, bool outermost, ab_field *out) {
    const char *start = in->at;
    uint64_t tag;
    bool whole = read_number(in, AB_WIRE_VARINT, &tag);
    unsigned wire = tag & 7;
    bool known = wire <= AB_WIRE_BYTES || wire == AB_WIRE_FIXED32;
    if (whole && (!known || tag >> 3 == 0 || tag >> 3 > MAX_FIELD_NUMBER)) return damaged(p, start);
    *out = (ab_field){.number = (uint32_t)(tag >> 3), .wire = (uint8_t)wire};
    whole = whole && read_number(in, wire == AB_WIRE_BYTES ? AB_WIRE_VARINT : wire, &out->value);
    if (!whole && (!outermost || in->at < in->end)) return damaged(p, start);
    if (!whole)
        return ab_fail(p->err, ABELE_INVALID, "it is truncated: it ends in a field, at byte %td",
                       in->end - p->start);
    if (wire != AB_WIRE_BYTES) return ABELE_OK;
    if (out->value > (uint64_t)(in->end - in->at)) {
        if (!outermost) return damaged(p, start);
        return ab_fail(p->err, ABELE_INVALID,
                       "it is truncated: it has %td bytes and needs at least %" PRIu64,
                       in->end - p->start, out->value + (uint64_t)(in->at - p->start));
    }
    out->bytes = in->at;
    in->at += out->value;
    note_passing(p, out->value);
    return ABELE_OK;
}

static ab_pb_kind kind_of(ab_pb_kind parent, const ab_field *field) {
    return field->number < AB_PB_FIELD_LIMIT ? schema[parent][field->number] : AB_PB_OPAQUE;
}

static bool is_string(ab_pb_kind kind) { return kind == AB_PB_TEXT || kind == AB_PB_STRING; }

static cursor content_of(const ab_field *field) {
    return (cursor){field->bytes, field->bytes + field->value};
}

static abele_status too_many(const parser *p, const char *subject, size_t limit, const char *what) {
    return ab_fail(p->err, ABELE_UNSUPPORTED, "%s has more than the limit of %zu %s", subject,
                   limit, what);
}

// Finds all that could be wrong with a message, and takes no memory.
static abele_status check_message(parser *p, ab_pb_kind kind, cursor in, int depth) {
    if (depth > AB_MAX_NESTING)
        return ab_fail(p->err, ABELE_UNSUPPORTED, "its parts nest more than %d deep",
                       AB_MAX_NESTING);
    for (size_t attributes = 0; in.at < in.end;) {
        const char *start = in.at;
        ab_field field;
        AB_TRY(read_field(p, &in, depth == 0, &field));
        ab_pb_kind inner = kind_of(kind, &field);
        if (inner == AB_PB_OPAQUE) continue;
        if (field.wire != AB_WIRE_BYTES) return damaged(p, start);
        if (++p->parts > AB_MAX_PARTS) return too_many(p, "it", AB_MAX_PARTS, "parts");
        if (inner == AB_PB_NODE && ++p->nodes > AB_MAX_NODES)
            return too_many(p, "it", AB_MAX_NODES, "nodes");
        if (inner == AB_PB_ATTR && ++attributes > AB_MAX_ATTRIBUTES)
            return too_many(p, "a node", AB_MAX_ATTRIBUTES, "attributes");
        if (inner == AB_PB_TEXT && memchr(field.bytes, 0, field.value)) return damaged(p, start);
        if (!is_string(inner) && field.value)
            AB_TRY(check_message(p, inner, content_of(&field), depth + 1));
    }
    return ABELE_OK;
}

// Of a message that has been checked.
static abele_status parse_message(parser *p, ab_pb_kind kind, cursor in, ab_message **out) {
    size_t count = 0;
    ab_field skipped;
    for (cursor ahead = in; ahead.at < ahead.end; count++)
        AB_TRY(read_field(p, &ahead, false, &skipped));
    ab_message *message = AB_NEW(&p->pool->arena, ab_message, 1);
    ab_field *fields = AB_NEW(&p->pool->arena, ab_field, count);
    if (!message || !fields) return ab_no_memory(p->err);
    *message = (ab_message){.kind = kind, .count = count, .capacity = count, .fields = fields};
    for (ab_field *field = fields; field < fields + count; field++) {
        AB_TRY(read_field(p, &in, false, field));
        ab_pb_kind inner = kind_of(kind, field);
        if (is_string(inner)) {
            field->bytes = ab_arena_copy(&p->pool->arena, field->bytes, field->value);
            if (!field->bytes) return ab_no_memory(p->err);
        } else if (inner != AB_PB_OPAQUE) {
            AB_TRY(parse_message(p, inner, content_of(field), &field->message));
        }
    }
    *out = message;
    return ABELE_OK;
}

abele_status ab_pb_parse(ab_pb_pool *pool, ab_pb_kind kind, const void *bytes, size_t size,
                         ab_message **out, abele_error *err) {
    parser p = {pool, bytes, size, .err = err};
    cursor all = {p.start, p.start + size};
    AB_TRY(check_message(&p, kind, all, 0));
    return parse_message(&p, kind, all, out);
}

// Counts the elements, and stores them too unless `to` is NULL.
static bool read_numbers(const ab_message *message, uint32_t number, ab_wire_type wire, size_t size,
                         char *to, size_t *count) {
    *count = 0;
    AB_PB_EACH (field, message, number) {
        uint64_t value = field->value;
        if (field->wire == wire) {
            if (to) memcpy(to + *count * size, &value, size);
            ++*count;
            continue;
        }
        if (field->wire != AB_WIRE_BYTES) return false;
        for (cursor in = {field->bytes, field->bytes + field->value}; in.at < in.end; ++*count) {
            if (!read_number(&in, wire, &value)) return false;
            if (to) memcpy(to + *count * size, &value, size);
        }
    }
    return true;
}

bool ab_pb_count_numbers(const ab_message *message, uint32_t number, ab_wire_type wire,
                         size_t *count) {
    return read_numbers(message, number, wire, 0, NULL, count);
}

abele_status ab_pb_numbers(ab_arena *arena, const ab_message *message, uint32_t number,
                           ab_wire_type wire, size_t size, const void **out, size_t *count,
                           abele_error *err) {
    const ab_field *first = ab_pb_next(message, number, NULL);
    bool one_run = first && first->wire == AB_WIRE_BYTES && !ab_pb_next(message, number, first);
    if (one_run && wire != AB_WIRE_VARINT && size == fixed_bytes(wire) &&
        first->value % size == 0) {
        *out = first->bytes;
        *count = first->value / size;
        return ABELE_OK;
    }
    if (!read_numbers(message, number, wire, size, NULL, count))
        return ab_fail(err, ABELE_INVALID, "a list of numbers is damaged");
    char *numbers = ab_arena_alloc(arena, *count, size);
    if (!numbers) return ab_no_memory(err);
    read_numbers(message, number, wire, size, numbers, count);
    *out = numbers;
    return ABELE_OK;
}

// ---- Encoding ----

size_t ab_pb_varint(uint64_t value, uint8_t *to) {
    size_t size = 0;
    for (; value >= 0x80; value >>= 7) to[size++] = (uint8_t)(value | 0x80);
    to[size++] = (uint8_t)value;
    return size;
}

// Writes what precedes the bytes of a field, or the whole of a number. Returns its size.
static size_t encode_head(const ab_field *field, uint64_t value, uint8_t *to) {
    size_t size = ab_pb_varint((uint64_t)field->number << 3 | field->wire, to);
    if (field->wire != AB_WIRE_FIXED32 && field->wire != AB_WIRE_FIXED64)
        return size + ab_pb_varint(value, to + size);
    memcpy(to + size, &value, fixed_bytes(field->wire));
    return size + fixed_bytes(field->wire);
}

static uint64_t value_of(const ab_field *field) {
    return field->message ? ab_pb_size(field->message) : field->value;
}

uint64_t ab_pb_size(const ab_message *message) {
    uint64_t size = 0;
    for (size_t i = 0; i < message->count; i++) {
        const ab_field *field = &message->fields[i];
        uint8_t head[2 * AB_MAX_VARINT_BYTES];
        uint64_t value = value_of(field);
        size += encode_head(field, value, head) + (field->wire == AB_WIRE_BYTES ? value : 0);
    }
    return size;
}

void ab_pb_encode(const ab_message *message, const ab_pb_sink *sink) {
    for (size_t i = 0; i < message->count; i++) {
        const ab_field *field = &message->fields[i];
        uint8_t head[2 * AB_MAX_VARINT_BYTES];
        sink->put(sink->context, head, encode_head(field, value_of(field), head));
        if (field->message)
            ab_pb_encode(field->message, sink);
        else if (field->deferred && sink->put_deferred)
            sink->put_deferred(sink->context, field);
        else if (field->wire == AB_WIRE_BYTES && field->value)
            sink->put(sink->context, field->bytes, field->value);
    }
}

static void put_in_memory(void *context, const void *bytes, size_t size) {
    void **at = (void **)context;
    ab_pages_copy(*at, bytes, size);
    *at = (char *)*at + size;
}

void ab_pb_write(const ab_message *message, void *to) {
    ab_pb_encode(message, &(ab_pb_sink){.put = put_in_memory, .context = (void *)&to});
}
