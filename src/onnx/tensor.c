#include "onnx/tensor.h"

#include <string.h>

#include "base/element.h"
#include "onnx/wire.h"

// A list of integers is a second copy, of up to ten bytes an element.
#define MAX_LISTED_BYTES ((size_t)16 << 20)

static abele_status read_shape(ab_arena *arena, const ab_message *message, uint32_t number,
                               abele_dtype dtype, ab_type *out, abele_error *err) {
    const void *dims;
    size_t rank;
    if (ab_pb_count_numbers(message, number, AB_WIRE_VARINT, &rank) && rank > AB_MAX_RANK)
        return ab_fail(err, ABELE_UNSUPPORTED, "rank %zu is above the limit of %d", rank,
                       AB_MAX_RANK);
    AB_TRY(ab_pb_numbers(arena, message, number, AB_WIRE_VARINT, 8, &dims, &rank, err));
    *out = (ab_type){.dtype = ABELE_UINT8, .rank = (int)rank};
    memcpy(out->dim, dims, rank * sizeof(int64_t));
    AB_TRY(ab_type_check(out, err));
    out->dtype = dtype;
    return ABELE_OK;
}

static abele_dtype read_dtype(const ab_message *message, uint32_t number) {
    int64_t value = ab_pb_int(message, number);
    return value > 0 && value <= INT16_MAX ? (abele_dtype)value : ABELE_NO_TYPE;
}

abele_status ab_tensor_read_type(ab_arena *arena, const ab_message *message, ab_type *out,
                                 abele_error *err) {
    abele_dtype dtype = read_dtype(message, AB_TENSOR_DTYPE);
    return read_shape(arena, message, AB_TENSOR_DIMS, dtype, out, err);
}

static abele_status read_typed_field(ab_arena *arena, const ab_message *message, abele_dtype dtype,
                                     const void **data, size_t *count, abele_error *err) {
    uint32_t number = AB_TENSOR_INT32S; // also the narrower integers, and the bits of halves
    ab_wire_type wire = AB_WIRE_VARINT;
    if (dtype == ABELE_INT64) number = AB_TENSOR_INT64S;
    if (dtype == ABELE_UINT32 || dtype == ABELE_UINT64) number = AB_TENSOR_UINT64S;
    if (dtype == ABELE_FLOAT32 || dtype == ABELE_FLOAT64) {
        number = dtype == ABELE_FLOAT32 ? AB_TENSOR_FLOATS : AB_TENSOR_DOUBLES;
        wire = dtype == ABELE_FLOAT32 ? AB_WIRE_FIXED32 : AB_WIRE_FIXED64;
    }
    return ab_pb_numbers(arena, message, number, wire, abele_dtype_size(dtype), data, count, err);
}

static abele_status decode_dense(ab_arena *arena, const ab_message *message, ab_onnx_tensor *out,
                                 abele_error *err) {
    out->name = ab_pb_text(message, AB_TENSOR_NAME);
    AB_TRY(ab_tensor_read_type(arena, message, &out->type, err));
    const ab_field *raw = ab_pb_last(message, AB_TENSOR_RAW);
    if (raw && raw->wire != AB_WIRE_BYTES) return ab_fail(err, ABELE_INVALID, "it is damaged");
    if (!abele_dtype_size(out->type.dtype)) return ABELE_OK;
    if (raw && raw->value) {
        out->data = raw->bytes;
        if (raw->value == ab_bytes(&out->type)) return ABELE_OK;
        return ab_fail(err, ABELE_INVALID, "%s takes %zu bytes, but it has %" PRIu64,
                       ab_type_text(&out->type).text, ab_bytes(&out->type), raw->value);
    }
    size_t count;
    AB_TRY(read_typed_field(arena, message, out->type.dtype, &out->data, &count, err));
    size_t elements = (size_t)ab_elements(&out->type);
    if (count == elements) return ABELE_OK;
    // PopART wrote two halves to an entry.
    if (out->type.dtype == ABELE_FLOAT16 && count == (elements + 1) / 2)
        return read_typed_field(arena, message, ABELE_INT32, &out->data, &count, err);
    return ab_fail(err, ABELE_INVALID, "%s takes %" PRId64 " values, but it has %zu",
                   ab_type_text(&out->type).text, ab_elements(&out->type), count);
}

// Where value `i` of a sparse tensor belongs, or -1. Indices are [count] or [count, rank].
static int64_t sparse_position(const ab_onnx_tensor *indices, const ab_type *type, int64_t i) {
    if (indices->type.rank == 1) {
        int64_t at = ab_load_int(indices->data, indices->type.dtype, i);
        return at >= 0 && at < ab_elements(type) ? at : -1;
    }
    int64_t position = 0;
    for (int axis = 0; axis < type->rank; axis++) {
        int64_t at = ab_load_int(indices->data, indices->type.dtype, i * type->rank + axis);
        if (at < 0 || at >= type->dim[axis]) return -1;
        position = position * type->dim[axis] + at;
    }
    return position;
}

static bool indices_fit(const ab_type *indices, int64_t count, int rank) {
    return ab_is_integer(indices->dtype) && indices->dim[0] == count &&
           (indices->rank == 1 || (indices->rank == 2 && indices->dim[1] == rank));
}

typedef struct {
    ab_arena *arena;
    uint64_t sparse_bytes, dense_bytes; // of the sparse tensors so far, and of what they became
} decoder;

// A few bytes can declare a sparse tensor of any size.
static abele_status make_room(decoder *d, const ab_type *values, const ab_type *dense, char **out,
                              abele_error *err) {
    d->sparse_bytes += (uint64_t)ab_elements(values) * sizeof(int64_t) + ab_bytes(values);
    d->dense_bytes += ab_bytes(dense);
    if (d->dense_bytes > ab_expansion_budget(d->sparse_bytes))
        return ab_fail(err, ABELE_UNSUPPORTED,
                       "with this %s, %" PRIu64 " bytes of sparse tensors would become %" PRIu64
                       ", above the limit of %" PRIu64,
                       ab_type_text(dense).text, d->sparse_bytes, d->dense_bytes,
                       ab_expansion_budget(d->sparse_bytes));
    *out = AB_NEW(d->arena, char, ab_bytes(dense));
    return *out ? ABELE_OK : ab_no_memory(err);
}

static abele_status decode_sparse(decoder *d, const ab_message *message, ab_onnx_tensor *out,
                                  abele_error *err) {
    const ab_message *values = ab_pb_child(message, AB_SPARSE_VALUES);
    const ab_message *indices = ab_pb_child(message, AB_SPARSE_INDICES);
    out->name = ab_pb_text(values, AB_TENSOR_NAME);
    if (!values) return ab_fail(err, ABELE_INVALID, "it is sparse and has no values");
    AB_TRY(
        read_shape(d->arena, message, AB_SPARSE_DIMS, values->tensor->type.dtype, &out->type, err));
    if (!values->tensor->data) return ABELE_OK;
    int64_t count = ab_elements(&values->tensor->type);
    if (count && !(indices && indices_fit(&indices->tensor->type, count, out->type.rank)))
        return ab_fail(err, ABELE_INVALID, "its indices do not fit %" PRId64 " values of rank %d",
                       count, out->type.rank);
    char *dense;
    AB_TRY(make_room(d, &values->tensor->type, &out->type, &dense, err));
    int64_t size = (int64_t)abele_dtype_size(out->type.dtype);
    for (int64_t i = 0; i < count; i++) {
        int64_t at = sparse_position(indices->tensor, &out->type, i);
        if (at < 0)
            return ab_fail(err, ABELE_INVALID, "sparse index %" PRId64 " is outside shape %s", i,
                           ab_shape_text(&out->type).text);
        memcpy(dense + at * size, (const char *)values->tensor->data + i * size, (size_t)size);
    }
    out->data = dense;
    return ABELE_OK;
}

static abele_status decode(void *context, ab_message *message, abele_error *err) {
    if (message->kind != AB_PB_TENSOR && message->kind != AB_PB_SPARSE) return ABELE_OK;
    decoder *d = context;
    ab_onnx_tensor *tensor = AB_NEW(d->arena, ab_onnx_tensor, 1);
    if (!tensor) return ab_no_memory(err);
    message->tensor = tensor;
    abele_status status = message->kind == AB_PB_TENSOR
                              ? decode_dense(d->arena, message, tensor, err)
                              : decode_sparse(d, message, tensor, err);
    if (status != ABELE_OK) ab_error_context(err, "tensor '%s'", tensor->name);
    return status;
}

abele_status ab_decode_tensors(ab_pb_pool *pool, ab_message *root, abele_error *err) {
    return ab_pb_walk(root, decode, &(decoder){.arena = &pool->arena}, err);
}

ab_message *ab_tensor_new(ab_pb_pool *pool, const char *name, const ab_type *type,
                          const void *data) {
    ab_message *message = ab_pb_new(pool, AB_PB_TENSOR);
    ab_onnx_tensor *tensor = AB_POOL_NEW(pool, ab_onnx_tensor, 1);
    if (!message || !tensor) return NULL;
    for (int i = 0; i < type->rank; i++) ab_pb_add_int(pool, message, AB_TENSOR_DIMS, type->dim[i]);
    ab_pb_add_int(pool, message, AB_TENSOR_DTYPE, type->dtype);
    ab_pb_add_text(pool, message, AB_TENSOR_NAME, name);
    ab_pb_add(pool, message,
              (ab_field){AB_TENSOR_RAW, AB_WIRE_BYTES, .value = ab_bytes(type), .bytes = data});
    *tensor = (ab_onnx_tensor){ab_pb_text(message, AB_TENSOR_NAME), *type, data};
    message->tensor = tensor;
    return message;
}

bool ab_tensor_says_constant(const ab_message *message) {
    return message->kind == AB_PB_TENSOR &&
           strcmp(ab_pb_text(message, AB_TENSOR_DOC), AB_CONSTANT_DOC) == 0;
}

void ab_tensor_list(ab_pb_pool *pool, ab_message *message) {
    if (!message || pool->failed) return;
    const ab_onnx_tensor *tensor = message->tensor;
    abele_dtype dtype = tensor->type.dtype;
    ab_field *field = (ab_field *)ab_pb_last(message, AB_TENSOR_RAW);
    if (field->value == 0) return;
    if (dtype == ABELE_FLOAT32) field->number = AB_TENSOR_FLOATS;
    if ((dtype != ABELE_INT32 && dtype != ABELE_INT64) || field->value > MAX_LISTED_BYTES) return;
    int64_t count = ab_elements(&tensor->type);
    uint8_t one[AB_MAX_VARINT_BYTES];
    size_t size = 0;
    for (int64_t i = 0; i < count; i++)
        size += ab_pb_varint((uint64_t)ab_load_int(tensor->data, dtype, i), one);
    uint8_t *list = AB_POOL_NEW(pool, uint8_t, size), *at = list;
    for (int64_t i = 0; list && i < count; i++)
        at += ab_pb_varint((uint64_t)ab_load_int(tensor->data, dtype, i), at);
    *field = (ab_field){dtype == ABELE_INT32 ? AB_TENSOR_INT32S : AB_TENSOR_INT64S, AB_WIRE_BYTES,
                        .value = size, .bytes = (const char *)list};
}

ab_field ab_tensor_bytes(const ab_message *message) {
    for (const ab_field *field = message->fields; field < message->fields + message->count; field++)
        if (field->deferred) return *field;
    const ab_field *raw = ab_pb_last(message, AB_TENSOR_RAW);
    if (raw && raw->value) return *raw;
    return (ab_field){.bytes = message->tensor->data, .value = ab_bytes(&message->tensor->type)};
}

void ab_tensor_clear(ab_message *message) {
    static const uint32_t numbers[] = {
        AB_TENSOR_FLOATS,  AB_TENSOR_INT32S,  AB_TENSOR_INT64S,   AB_TENSOR_RAW,
        AB_TENSOR_DOUBLES, AB_TENSOR_UINT64S, AB_TENSOR_EXTERNAL, AB_TENSOR_LOCATION,
    };
    for (size_t i = 0; i < AB_LEN(numbers); i++) ab_pb_trim(message, numbers[i], 0);
}

abele_status ab_port_read(const ab_message *info, abele_port *out, abele_error *err) {
    const ab_message *type = ab_pb_child(info, AB_INFO_TYPE);
    const ab_message *optional = ab_pb_child(type, AB_TYPE_OPTIONAL);
    if (optional) type = ab_pb_child(optional, AB_HOLDER_ITEM);
    const ab_message *sequence = ab_pb_child(type, AB_TYPE_SEQUENCE);
    if (sequence) type = ab_pb_child(sequence, AB_HOLDER_ITEM);
    type = ab_pb_child(type, AB_TYPE_TENSOR);
    const ab_message *shape = ab_pb_child(type, AB_TENSOR_TYPE_SHAPE);
    *out = (abele_port){.name = ab_pb_text(info, AB_INFO_NAME),
                        .dtype = read_dtype(type, AB_TENSOR_TYPE_DTYPE),
                        .rank = -1,
                        .is_sequence = sequence != NULL,
                        .is_optional = optional != NULL};
    int rank = 0;
    AB_PB_EACH (dim, shape, AB_SHAPE_DIM) {
        if (rank == AB_MAX_RANK)
            return ab_fail(err, ABELE_UNSUPPORTED, "'%s' has rank %zu, above the limit of %d",
                           out->name, ab_pb_count(shape, AB_SHAPE_DIM), AB_MAX_RANK);
        const char *name = ab_pb_text(dim->message, AB_DIM_NAME);
        bool fixed = !name[0] && ab_pb_last(dim->message, AB_DIM_VALUE);
        out->dim_names[rank] = name[0] ? name : NULL;
        out->shape[rank++] = fixed ? ab_max64(ab_pb_int(dim->message, AB_DIM_VALUE), -1) : -1;
    }
    if (shape) out->rank = rank;
    return ABELE_OK;
}

static ab_message *held_type(ab_pb_pool *pool, ab_message *type, uint32_t holder) {
    return ab_pb_add_new(pool, ab_pb_add_new(pool, type, holder, AB_PB_HOLDER), AB_HOLDER_ITEM,
                         AB_PB_TYPE);
}

ab_message *ab_port_new(ab_pb_pool *pool, const abele_port *port) {
    ab_message *info = ab_pb_new(pool, AB_PB_INFO);
    ab_pb_add_text(pool, info, AB_INFO_NAME, port->name);
    if (port->dtype == ABELE_NO_TYPE && port->rank < 0) return info;
    ab_message *type = ab_pb_add_new(pool, info, AB_INFO_TYPE, AB_PB_TYPE);
    if (port->is_optional) type = held_type(pool, type, AB_TYPE_OPTIONAL);
    if (port->is_sequence) type = held_type(pool, type, AB_TYPE_SEQUENCE);
    ab_message *tensor = ab_pb_add_new(pool, type, AB_TYPE_TENSOR, AB_PB_TENSOR_TYPE);
    ab_pb_add_int(pool, tensor, AB_TENSOR_TYPE_DTYPE, port->dtype);
    if (port->rank < 0) return info;
    ab_message *shape = ab_pb_add_new(pool, tensor, AB_TENSOR_TYPE_SHAPE, AB_PB_SHAPE);
    for (int i = 0; i < port->rank; i++) {
        ab_message *dim = ab_pb_add_new(pool, shape, AB_SHAPE_DIM, AB_PB_DIM);
        if (port->shape[i] >= 0)
            ab_pb_add_int(pool, dim, AB_DIM_VALUE, port->shape[i]);
        else if (port->dim_names[i])
            ab_pb_add_text(pool, dim, AB_DIM_NAME, port->dim_names[i]);
    }
    return info;
}

abele_port ab_port_fixed(const char *name, const ab_type *type) {
    abele_port port = {.name = name, .dtype = type->dtype, .rank = type->rank};
    memcpy(port.shape, type->dim, sizeof port.shape);
    return port;
}
