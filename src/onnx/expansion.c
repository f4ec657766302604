#include "onnx/expansion.h"

static abele_status too_many_nodes(abele_error *err) {
    return ab_fail(err, ABELE_UNSUPPORTED, "functions stand for more than the limit of %zu nodes",
                   AB_MAX_NODES);
}

static abele_status too_nested(abele_error *err) {
    return ab_fail(err, ABELE_UNSUPPORTED,
                   "with its functions written out, its parts nest more than %d deep",
                   AB_MAX_NESTING);
}

abele_status ab_calls_too_deep(const char *function, abele_error *err) {
    return ab_fail(err, ABELE_INVALID,
                   "function '%s' calls itself, or calls nest more than %d deep", function,
                   AB_MAX_CALL_DEPTH);
}

// ---- Ahead of inlining ----

typedef struct {
    const ab_functions *functions;
    ab_arena scratch;
    ab_names counts; // of the functions that are done
    int calls;
    abele_error *err;
} counter;

static abele_status count_in(counter *c, const ab_message *message, int depth, size_t *nodes);

static abele_status count_call(counter *c, const char *name, const ab_message *function, int depth,
                               size_t *nodes) {
    size_t *count = ab_names_get(&c->counts, name);
    if (!count) {
        count = AB_NEW(&c->scratch, size_t, 1);
        if (!count) return ab_no_memory(c->err);
        if (c->calls++ == AB_MAX_CALL_DEPTH) return ab_calls_too_deep(name, c->err);
        AB_TRY(count_in(c, function, depth - 1, count));
        c->calls--;
        if (!ab_names_put(&c->counts, &c->scratch, name, count)) return ab_no_memory(c->err);
    }
    *nodes += *count;
    return ABELE_OK;
}

static abele_status count_in(counter *c, const ab_message *message, int depth, size_t *nodes) {
    if (depth > AB_MAX_NESTING) return too_nested(c->err);
    for (size_t i = 0; i < message->count; i++) {
        const ab_message *part = message->fields[i].message;
        if (part &&
            (part->kind == AB_PB_NODE || part->kind == AB_PB_ATTR || part->kind == AB_PB_GRAPH))
            AB_TRY(count_in(c, part, depth + 1, nodes));
    }
    if (message->kind != AB_PB_NODE) return ABELE_OK;
    const char *name = ab_callee_name(&c->scratch, message);
    if (!name) return ab_no_memory(c->err);
    const ab_message *function = ab_names_get(&c->functions->by_name, name);
    if (function) AB_TRY(count_call(c, name, function, depth, nodes));
    *nodes += c->calls > 0;
    return *nodes > AB_MAX_NODES ? too_many_nodes(c->err) : ABELE_OK;
}

abele_status ab_check_calls(const ab_functions *functions, const ab_message *graph,
                            abele_error *err) {
    if (functions->by_name.count == 0) return ABELE_OK;
    counter c = {functions, .err = err};
    abele_status status = count_in(&c, graph, 1, &(size_t){0});
    ab_arena_free(&c.scratch);
    return status;
}

// ---- While inlining ----

abele_status ab_count_inlined_bytes(ab_functions *functions, size_t bytes, abele_error *err) {
    functions->inlined_bytes += bytes;
    if (functions->inlined_bytes <= AB_MAX_INLINED_BYTES) return ABELE_OK;
    return ab_fail(err, ABELE_UNSUPPORTED,
                   "functions stand for more than the limit of %zu MiB of names and attributes",
                   AB_MAX_INLINED_BYTES >> 20);
}

// What reading a field takes. The calls of a function share the data of its tensors.
static size_t bytes_of(const ab_message *message, const ab_field *field) {
    bool is_data = message->kind == AB_PB_TENSOR && field->number != AB_TENSOR_NAME;
    if (field->message || field->wire != AB_WIRE_BYTES || is_data) return sizeof *field;
    bool is_packed = message->kind == AB_PB_ATTR && field->number == AB_ATTR_INTS;
    return sizeof *field + field->value * (is_packed ? sizeof(int64_t) : 1);
}

abele_status ab_count_inlined(ab_functions *functions, const ab_message *message, int depth,
                              abele_error *err) {
    if (depth > AB_MAX_NESTING) return too_nested(err);
    if (message->kind == AB_PB_NODE && ++functions->inlined_nodes > AB_MAX_NODES)
        return too_many_nodes(err);
    for (size_t i = 0; i < message->count; i++) {
        const ab_field *field = &message->fields[i];
        AB_TRY(ab_count_inlined_bytes(functions, bytes_of(message, field), err));
        if (field->message && field->message->kind != AB_PB_ENTRY) // metadata is shared too
            AB_TRY(ab_count_inlined(functions, field->message, depth + 1, err));
    }
    return ABELE_OK;
}
