#include "support/mutate.h"

#include <math.h>
#include <string.h>

#include "abele/abele.h"
#include "base/element.h"
#include "base/random.h"
#include "onnx/attr.h"
#include "onnx/wire.h"

enum { MOST_MESSAGES = 256, MOST_ELEMENTS = 1024 };

typedef struct {
    ab_pb_pool pool;
    uint64_t random;
    ab_message *root, *found[AB_PB_KIND_COUNT][MOST_MESSAGES];
    size_t counts[AB_PB_KIND_COUNT];
} mutator;

static size_t below(mutator *m, size_t limit) { return ab_mix(++m->random) % limit; }

#define PICK(m, list) ((list)[below(m, AB_LEN(list))])

static abele_status note(void *context, ab_message *message, abele_error *err) {
    (void)err;
    mutator *m = context;
    size_t *count = &m->counts[message->kind];
    if (*count < MOST_MESSAGES) m->found[message->kind][(*count)++] = message;
    return ABELE_OK;
}

static bool begin(mutator *m, const uint8_t *data, size_t size, unsigned seed) {
    *m = (mutator){.random = ab_mix(seed)};
    return ab_pb_parse(&m->pool, AB_PB_MODEL, data, size, &m->root, NULL) == ABELE_OK &&
           ab_pb_walk(m->root, note, m, NULL) == ABELE_OK && m->counts[AB_PB_NODE] &&
           ab_pb_child(m->root, AB_MODEL_GRAPH);
}

static size_t write_model(mutator *m, uint8_t *out, size_t room) {
    size_t size = m->pool.failed ? 0 : ab_pb_size(m->root);
    uint8_t *bytes = size && size <= room ? AB_NEW(&m->pool.arena, uint8_t, size) : NULL;
    if (!bytes) return 0;
    ab_pb_write(m->root, bytes);
    memcpy(out, bytes, size);
    return size;
}

// ---- Choosing. Each gives NULL if there is none. ----

static ab_message *any(mutator *m, ab_pb_kind kind) {
    return m->counts[kind] ? m->found[kind][below(m, m->counts[kind])] : NULL;
}

static ab_field *any_field(mutator *m, ab_message *message, uint32_t number) {
    size_t count = ab_pb_count(message, number), skipped = count ? below(m, count) : 0;
    AB_PB_EACH (field, message, number)
        if (skipped-- == 0) return (ab_field *)field;
    return NULL;
}

static const char *any_name(mutator *m) {
    const ab_field *output = any_field(m, any(m, AB_PB_NODE), AB_NODE_OUTPUT);
    if (output && below(m, 2)) return output->bytes;
    return below(m, 2) ? ab_pb_text(any(m, AB_PB_INFO), AB_INFO_NAME)
                       : ab_pb_text(any(m, AB_PB_TENSOR), AB_TENSOR_NAME);
}

static int64_t other_number(mutator *m, int64_t old) {
    static const int64_t small[] = {0, 0, 1, 1, -1, -2, 2, 3, 4, 7, 12, 13, 16, 17, 33, 64, 65};
    static const int bits[] = {8, 16, 20, 24, 31, 31, 32, 40, 47, 48, 62, 63, 63};
    uint64_t large = (uint64_t)1 << PICK(m, bits);
    large -= below(m, 2);
    switch (below(m, 8)) {
    case 0: return (int64_t)large;
    case 1: return (int64_t)(below(m, 2) ? 0 - large : (uint64_t)old * 2);
    case 2: return (int64_t)((uint64_t)old + 1);
    case 3: return (int64_t)((uint64_t)old - 1);
    default: return PICK(m, small);
    }
}

static float other_real(mutator *m) {
    static const float reals[] = {0, 1, -1, 0.5F, 2, 6, 1e-30F, 1e-3F, 3e9F, 1e30F, INFINITY, NAN};
    float real = PICK(m, reals);
    return below(m, 4) ? real : -real;
}

static abele_dtype other_dtype(mutator *m) {
    static const abele_dtype dtypes[] = {
        ABELE_FLOAT32, ABELE_FLOAT64, ABELE_FLOAT16, ABELE_BFLOAT16, ABELE_INT64,  ABELE_INT32,
        ABELE_INT16,   ABELE_INT8,    ABELE_UINT8,   ABELE_UINT32,   ABELE_UINT64, ABELE_BOOL};
    return PICK(m, dtypes);
}

// ---- Fields ----

static void set_text(mutator *m, ab_field *field, const char *text) {
    const char *copy = field ? ab_arena_string(&m->pool.arena, text) : NULL;
    if (copy)
        *field = (ab_field){field->number, AB_WIRE_BYTES, .value = strlen(copy), .bytes = copy};
}

static void change_number(mutator *m, ab_field *field) {
    if (field && field->wire == AB_WIRE_VARINT)
        field->value = (uint64_t)other_number(m, (int64_t)field->value);
}

static void drop_or_repeat(mutator *m, ab_message *message, uint32_t number) {
    ab_field *field = any_field(m, message, number);
    if (!field) return;
    if (below(m, 2)) {
        ab_pb_add(&m->pool, message, *field);
        return;
    }
    const ab_field *end = message->fields + message->count--;
    memmove(field, field + 1, (size_t)(end - field - 1) * sizeof *field);
}

// ---- Tensors. Their data follows their shape and type, as long as it stays small. ----

static abele_dtype dtype_of(const ab_message *tensor) {
    return (abele_dtype)(ab_pb_int(tensor, AB_TENSOR_DTYPE) & 31);
}

static char *refill(mutator *m, ab_message *tensor, abele_dtype from, size_t *count) {
    ab_field *raw = any_field(m, tensor, AB_TENSOR_RAW);
    abele_dtype to = dtype_of(tensor);
    *count = 1;
    AB_PB_EACH (dim, tensor, AB_TENSOR_DIMS)
        if (__builtin_mul_overflow(*count, dim->value, count)) *count = SIZE_MAX;
    if (!raw || !raw->bytes || *count > MOST_ELEMENTS || !abele_dtype_size(from) ||
        !abele_dtype_size(to))
        return NULL;
    int64_t old = (int64_t)(raw->value / abele_dtype_size(from));
    char *data = ab_arena_alloc(&m->pool.arena, *count, abele_dtype_size(to));
    if (!data) return NULL;
    for (int64_t i = 0; old && i < (int64_t)*count; i++) {
        if (ab_is_float(from))
            ab_store_real(data, to, i, ab_load_real(raw->bytes, from, i % old));
        else
            ab_store_int(data, to, i, ab_load_int(raw->bytes, from, i % old));
    }
    raw->value = *count * abele_dtype_size(to);
    raw->bytes = data;
    return data;
}

static void change_element(mutator *m) {
    ab_message *tensor = any(m, AB_PB_TENSOR);
    abele_dtype dtype = dtype_of(tensor);
    size_t count;
    char *data = refill(m, tensor, dtype, &count);
    if (!data || !count) return;
    int64_t at = (int64_t)below(m, count);
    if (ab_is_float(dtype))
        ab_store_real(data, dtype, at, other_real(m));
    else
        ab_store_int(data, dtype, at, other_number(m, ab_load_int(data, dtype, at)));
}

static void change_tensor_shape(mutator *m) {
    ab_message *tensor = any(m, AB_PB_TENSOR);
    if (!tensor) return;
    if (below(m, 2))
        change_number(m, any_field(m, tensor, AB_TENSOR_DIMS));
    else if (below(m, 3))
        drop_or_repeat(m, tensor, AB_TENSOR_DIMS);
    else
        ab_pb_add_int(&m->pool, tensor, AB_TENSOR_DIMS, 1);
    refill(m, tensor, dtype_of(tensor), &(size_t){0});
}

static void change_port_shape(mutator *m) {
    if (below(m, 3))
        change_number(m, any_field(m, any(m, AB_PB_DIM), AB_DIM_VALUE));
    else
        drop_or_repeat(m, any(m, AB_PB_SHAPE), AB_SHAPE_DIM);
}

static void replace_in(ab_message *message, uint32_t number, uint64_t from, uint64_t to) {
    AB_PB_EACH (field, message, number)
        if (field->wire == AB_WIRE_VARINT && field->value == from) ((ab_field *)field)->value = to;
}

// Operands must agree, so a size or a type changes everywhere at once.
static void change_all_sizes(mutator *m) {
    const ab_field *dim = below(m, 2) ? any_field(m, any(m, AB_PB_DIM), AB_DIM_VALUE)
                                      : any_field(m, any(m, AB_PB_TENSOR), AB_TENSOR_DIMS);
    uint64_t from = dim ? dim->value : 2, to = (uint64_t)other_number(m, (int64_t)from);
    for (size_t i = 0; i < m->counts[AB_PB_DIM]; i++)
        replace_in(m->found[AB_PB_DIM][i], AB_DIM_VALUE, from, to);
    for (size_t i = 0; i < m->counts[AB_PB_TENSOR]; i++) {
        ab_message *tensor = m->found[AB_PB_TENSOR][i];
        replace_in(tensor, AB_TENSOR_DIMS, from, to);
        refill(m, tensor, dtype_of(tensor), &(size_t){0});
    }
}

static void change_all_types(mutator *m) {
    abele_dtype from = below(m, 2) ? ABELE_FLOAT32 : dtype_of(any(m, AB_PB_TENSOR));
    abele_dtype to = other_dtype(m);
    for (size_t i = 0; i < m->counts[AB_PB_TENSOR_TYPE] && below(m, 8); i++)
        replace_in(m->found[AB_PB_TENSOR_TYPE][i], AB_TENSOR_TYPE_DTYPE, from, to);
    for (size_t i = 0; i < m->counts[AB_PB_TENSOR]; i++) {
        ab_message *tensor = m->found[AB_PB_TENSOR][i];
        abele_dtype old = dtype_of(tensor);
        replace_in(tensor, AB_TENSOR_DTYPE, from, to);
        refill(m, tensor, old, &(size_t){0});
    }
}

// An input's shape costs no data, and its elements are not known while compiling.
static void make_input(mutator *m) {
    ab_pb_pool *pool = &m->pool;
    ab_message *graph = ab_pb_child(m->root, AB_MODEL_GRAPH);
    ab_field *field = any_field(m, graph, AB_GRAPH_TENSOR);
    ab_message *info = field ? ab_pb_new(pool, AB_PB_INFO) : NULL;
    if (!info) return;
    ab_pb_add_text(pool, info, AB_INFO_NAME, ab_pb_text(field->message, AB_TENSOR_NAME));
    ab_message *type = ab_pb_add_new(pool, info, AB_INFO_TYPE, AB_PB_TYPE);
    type = ab_pb_add_new(pool, type, AB_TYPE_TENSOR, AB_PB_TENSOR_TYPE);
    ab_pb_add_int(pool, type, AB_TENSOR_TYPE_DTYPE, dtype_of(field->message));
    ab_message *shape = ab_pb_add_new(pool, type, AB_TENSOR_TYPE_SHAPE, AB_PB_SHAPE);
    AB_PB_EACH (dim, field->message, AB_TENSOR_DIMS)
        ab_pb_add_int(pool, ab_pb_add_new(pool, shape, AB_SHAPE_DIM, AB_PB_DIM), AB_DIM_VALUE,
                      (int64_t)dim->value);
    field->number = AB_GRAPH_INPUT;
    field->message = info;
}

// ---- Nodes ----

static void change_attribute(mutator *m) {
    ab_message *attr = any(m, AB_PB_ATTR);
    change_number(m, any_field(m, attr, AB_ATTR_I));
    if (below(m, 4))
        change_number(m, any_field(m, attr, AB_ATTR_INTS));
    else
        drop_or_repeat(m, attr, below(m, 2) ? AB_ATTR_INTS : AB_ATTR_FLOATS);
    ab_field *real = any_field(m, attr, below(m, 4) ? AB_ATTR_F : AB_ATTR_FLOATS);
    if (real && real->wire == AB_WIRE_FIXED32)
        memcpy(&real->value, &(float){other_real(m)}, sizeof(float));
}

static void change_wire(mutator *m) {
    ab_message *node = any(m, AB_PB_NODE);
    static const uint32_t lists[] = {AB_NODE_INPUT, AB_NODE_OUTPUT, AB_NODE_ATTR};
    const char *name = below(m, 4) ? any_name(m) : "";
    if (below(m, 2))
        drop_or_repeat(m, node, PICK(m, lists));
    else if (below(m, 3))
        set_text(m, any_field(m, node, AB_NODE_INPUT), name);
    else
        ab_pb_add_text(&m->pool, node, AB_NODE_INPUT, name);
}

static void set_any_operator(mutator *m, ab_message *node, abele_operator_info *info) {
    static size_t count;
    while (count == 0 || abele_list_operator(count, NULL)) count++;
    abele_list_operator(below(m, count), info);
    const char *dot = strrchr(info->name, '.');
    ab_pb_trim(node, AB_NODE_OP, 0);
    ab_pb_trim(node, AB_NODE_DOMAIN, 0);
    ab_pb_add_text(&m->pool, node, AB_NODE_OP, dot ? dot + 1 : info->name);
    char *domain =
        dot ? ab_arena_copy(&m->pool.arena, info->name, (size_t)(dot - info->name)) : NULL;
    if (domain) ab_pb_add_text(&m->pool, node, AB_NODE_DOMAIN, domain);
}

static void change_operator(mutator *m) {
    set_any_operator(m, any(m, AB_PB_NODE), &(abele_operator_info){0});
}

static void add_node(mutator *m) {
    ab_pb_pool *pool = &m->pool;
    ab_message *graph = any(m, AB_PB_GRAPH);
    ab_message *node = ab_pb_add_new(pool, graph, AB_GRAPH_NODE, AB_PB_NODE);
    const char *name = ab_arena_printf(&pool->arena, "n%zu", below(m, 1000));
    if (!node || !name) return;
    abele_operator_info info;
    set_any_operator(m, node, &info);
    for (int i = 0; i < info.min_inputs; i++)
        ab_pb_add_text(pool, node, AB_NODE_INPUT, any_name(m));
    ab_pb_add_text(pool, node, AB_NODE_OUTPUT, name);
    const ab_field *output = any_field(m, graph, AB_GRAPH_OUTPUT);
    if (output) set_text(m, any_field(m, output->message, AB_INFO_NAME), name);
}

static void change_opset(mutator *m) {
    ab_field *version = any_field(m, any(m, AB_PB_OPSET), AB_OPSET_VERSION);
    if (version && version->wire == AB_WIRE_VARINT) version->value = 1 + below(m, 29);
}

size_t ab_fuzz_mutate_model(uint8_t *data, size_t size, size_t room, unsigned seed) {
    static void (*const changes[])(mutator *m) = {
        change_element,    change_element,    change_tensor_shape,
        change_port_shape, change_port_shape, change_all_sizes,
        change_all_sizes,  change_all_types,  make_input,
        change_attribute,  change_attribute,  change_attribute,
        change_wire,       change_operator,   add_node,
        change_opset};
    static mutator m;
    bool is_model = begin(&m, data, size, seed);
    for (bool more = is_model; more; more = below(&m, 3) == 0) PICK(&m, changes)(&m);
    size = is_model ? write_model(&m, data, room) : 0;
    ab_arena_free(&m.pool.arena);
    return size;
}

// ---- Two models ----

// Gives each name a prefix, but for `from`, which becomes `to`.
static void rename_all(mutator *m, const char *from, const char *to) {
    static const struct {
        ab_pb_kind kind;
        uint32_t number;
    } names[] = {{AB_PB_NODE, AB_NODE_INPUT},
                 {AB_PB_NODE, AB_NODE_OUTPUT},
                 {AB_PB_TENSOR, AB_TENSOR_NAME},
                 {AB_PB_INFO, AB_INFO_NAME}};
    char prefix = (char)('A' + below(m, 26));
    for (size_t k = 0; k < AB_LEN(names); k++)
        for (size_t i = 0; i < m->counts[names[k].kind]; i++)
            AB_PB_EACH (field, m->found[names[k].kind][i], names[k].number) {
                const char *own = ab_arena_printf(&m->pool.arena, "%c%s", prefix, field->bytes);
                if (own && *field->bytes)
                    set_text(m, (ab_field *)field, strcmp(field->bytes, from) == 0 ? to : own);
            }
}

static void graft(mutator *m, mutator *other) {
    ab_message *graph = ab_pb_child(m->root, AB_MODEL_GRAPH);
    ab_message *scion = ab_pb_child(other->root, AB_MODEL_GRAPH);
    const ab_field *input = any_field(m, scion, AB_GRAPH_INPUT);
    rename_all(other, input ? ab_pb_text(input->message, AB_INFO_NAME) : "", any_name(m));
    if (below(m, 2)) ab_pb_trim(graph, AB_GRAPH_OUTPUT, 0);
    for (size_t i = 0; i < scion->count; i++)
        if (&scion->fields[i] != input) ab_pb_add(&m->pool, graph, scion->fields[i]);
}

size_t ab_fuzz_cross_models(const uint8_t *first, size_t first_size, const uint8_t *second,
                            size_t second_size, uint8_t *out, size_t room, unsigned seed) {
    static mutator m, other;
    size_t size = 0;
    if (begin(&m, first, first_size, seed) && begin(&other, second, second_size, ~seed)) {
        const ab_message *attr = below(&m, 4) ? NULL : any(&other, AB_PB_ATTR);
        if (attr)
            ab_pb_add_child(&m.pool, any(&m, AB_PB_NODE), AB_NODE_ATTR, attr);
        else
            graft(&m, &other);
        size = write_model(&m, out, room);
    }
    ab_arena_free(&m.pool.arena);
    ab_arena_free(&other.pool.arena);
    return size;
}
