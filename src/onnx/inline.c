#include "onnx/inline.h"

#include <string.h>

#include "onnx/expansion.h"
#include "onnx/sort.h"

// ---- Renaming ----

// What the names and the attribute references in a function's body mean in one call.
typedef struct {
    ab_pb_pool *pool;
    const ab_names *bound;
    const char *prefix;
    const ab_message *call, *function; // NULL outside a call
    ab_names attrs;                    // of the call, and the function's defaults
    size_t ceiling;                    // the bytes of the pool at which copying gives up
} binding;

static const char *prefixed(const binding *b, const char *name) {
    if (!name[0]) return name;
    const char *text = ab_arena_printf(&b->pool->arena, "%s%s", b->prefix, name);
    return ab_pool_note(b->pool, (void *)text) ? text : "";
}

static const char *renamed(const binding *b, const char *name) {
    const char *bound = ab_names_get(b->bound, name);
    return bound ? bound : prefixed(b, name);
}

static bool names_tensor(ab_pb_kind kind, uint32_t number) {
    if (kind == AB_PB_NODE) return number == AB_NODE_INPUT || number == AB_NODE_OUTPUT;
    return (kind == AB_PB_INFO && number == AB_INFO_NAME) ||
           (kind == AB_PB_TENSOR && number == AB_TENSOR_NAME);
}

// The caller's attribute or the function's default under the name that the body uses, or NULL.
static const ab_message *referred_attr(const binding *b, const ab_message *attr) {
    const ab_message *given = ab_names_get(&b->attrs, ab_pb_text(attr, AB_ATTR_REFERENCE));
    return ab_pb_with_text(b->pool, given, AB_ATTR_NAME, 0, ab_pb_text(attr, AB_ATTR_NAME));
}

static void rename_decoded(const binding *b, ab_message *message) {
    ab_onnx_tensor *tensor = AB_POOL_NEW(b->pool, ab_onnx_tensor, 1);
    if (!tensor) return;
    *tensor = *message->tensor;
    tensor->name = renamed(b, tensor->name);
    message->tensor = tensor;
}

// A copy of any part of a body under a binding. NULL for an attribute that the call leaves out.
static const ab_message *bind(const binding *b, const ab_message *message) {
    if (message->kind == AB_PB_TYPE || message->kind == AB_PB_ENTRY) return message;
    if (message->kind == AB_PB_ATTR && ab_pb_text(message, AB_ATTR_REFERENCE)[0])
        return referred_attr(b, message);
    if (message->kind == AB_PB_ATTR && !ab_pb_child(message, AB_ATTR_G)) return message;
    ab_message *copy = ab_pb_copy(b->pool, message);
    if (!copy) return NULL;
    copy->count = 0;
    for (size_t i = 0; i < message->count && b->pool->arena.bytes <= b->ceiling; i++) {
        ab_field field = message->fields[i];
        if (field.message)
            ab_pb_add_child(b->pool, copy, field.number, bind(b, field.message));
        else if (names_tensor(message->kind, field.number))
            ab_pb_add_text(b->pool, copy, field.number, renamed(b, field.bytes));
        else if (message->kind == AB_PB_NODE && field.number == AB_NODE_NAME)
            ab_pb_add_text(b->pool, copy, field.number, prefixed(b, field.bytes));
        else
            ab_pb_add(b->pool, copy, field);
    }
    if (copy->tensor) rename_decoded(b, copy);
    return copy;
}

const ab_message *ab_rename_graph(ab_pb_pool *pool, const ab_message *graph, const ab_names *bound,
                                  const char *prefix) {
    return bind(&(binding){.pool = pool, .bound = bound, .prefix = prefix, .ceiling = SIZE_MAX},
                graph);
}

ab_message *ab_identity_new(ab_pb_pool *pool, const char *input, const char *output) {
    ab_message *node = ab_pb_new(pool, AB_PB_NODE);
    ab_pb_add_text(pool, node, AB_NODE_INPUT, input);
    ab_pb_add_text(pool, node, AB_NODE_OUTPUT, output);
    ab_pb_add_text(pool, node, AB_NODE_OP, "Identity");
    return node;
}

// ---- Inlining ----

typedef struct {
    ab_pb_pool *pool;
    ab_arena scratch;
    ab_functions *functions;
    int calls, depth;    // around the node at hand; the second counts messages
    abele_status status; // of the first failure
    abele_error *err;
} inliner;

static char *full_name(ab_arena *arena, const char *domain, const char *name,
                       const char *overload) {
    return ab_arena_printf(arena, "%s%s%s%s%s", domain, domain[0] ? "." : "", name,
                           overload[0] ? ":" : "", overload);
}

const char *ab_callee_name(ab_arena *arena, const ab_message *node) {
    return full_name(arena, ab_pb_domain(node, AB_NODE_DOMAIN), ab_pb_text(node, AB_NODE_OP),
                     ab_pb_text(node, AB_NODE_OVERLOAD));
}

abele_status ab_functions_read(ab_arena *arena, const ab_message *root, ab_functions *out,
                               abele_error *err) {
    *out = (ab_functions){0};
    AB_PB_EACH (field, root, AB_MODEL_FUNCTION) {
        const ab_message *function = field->message;
        const char *name = full_name(arena, ab_pb_domain(function, AB_FUNCTION_DOMAIN),
                                     ab_pb_text(function, AB_FUNCTION_NAME),
                                     ab_pb_text(function, AB_FUNCTION_OVERLOAD));
        if (name && ab_names_get(&out->by_name, name))
            return ab_fail(err, ABELE_INVALID, "function '%s' is defined twice", name);
        if (!name || !ab_names_put(&out->by_name, arena, name, function)) return ab_no_memory(err);
    }
    return ABELE_OK;
}

static abele_status expand(inliner *in, const ab_message *node, ab_message *graph);

static const ab_message *expand_graph(void *context, const ab_message *graph) {
    inliner *in = context;
    ab_message *copy = ab_pb_copy(in->pool, graph);
    ab_pb_trim(copy, AB_GRAPH_NODE, 0);
    in->depth += 3;
    AB_PB_EACH (node, graph, AB_GRAPH_NODE)
        if (in->status == ABELE_OK) in->status = expand(in, node->message, copy);
    in->depth -= 3;
    return copy;
}

static abele_status bind_inputs(inliner *in, const binding *b, ab_names *bound) {
    const ab_field *actual = ab_pb_next(b->call, AB_NODE_INPUT, NULL);
    AB_PB_EACH (formal, b->function, AB_FUNCTION_INPUT) {
        if (!ab_names_put(bound, &in->scratch, formal->bytes, actual ? actual->bytes : ""))
            return ab_no_memory(in->err);
        if (actual) actual = ab_pb_next(b->call, AB_NODE_INPUT, actual);
    }
    if (!actual) return ABELE_OK;
    return ab_fail(in->err, ABELE_INVALID, "it has %zu inputs, but the function takes %zu",
                   ab_pb_count(b->call, AB_NODE_INPUT),
                   ab_pb_count(b->function, AB_FUNCTION_INPUT));
}

// An output that is also an input or an earlier output needs an Identity node, put in `copies`.
static abele_status bind_outputs(inliner *in, const binding *b, ab_names *bound,
                                 ab_message *copies) {
    const ab_field *formal = NULL;
    AB_PB_EACH (actual, b->call, AB_NODE_OUTPUT) {
        formal = ab_pb_next(b->function, AB_FUNCTION_OUTPUT, formal);
        if (!formal)
            return ab_fail(in->err, ABELE_INVALID, "it has %zu outputs, but the function gives %zu",
                           ab_pb_count(b->call, AB_NODE_OUTPUT),
                           ab_pb_count(b->function, AB_FUNCTION_OUTPUT));
        if (!actual->bytes[0]) continue;
        const char *same = ab_names_get(bound, formal->bytes);
        if (same) {
            ab_pb_add_child(in->pool, copies, AB_GRAPH_NODE,
                            ab_identity_new(in->pool, same, actual->bytes));
        } else if (!ab_names_put(bound, &in->scratch, formal->bytes, actual->bytes)) {
            return ab_no_memory(in->err);
        }
    }
    return ABELE_OK;
}

static abele_status bind_attrs(inliner *in, const ab_message *holder, uint32_t number, binding *b) {
    AB_PB_EACH (attr, holder, number) {
        const char *name = ab_pb_text(attr->message, AB_ATTR_NAME);
        if (!ab_names_get(&b->attrs, name) &&
            !ab_names_put(&b->attrs, &in->scratch, name, attr->message))
            return ab_no_memory(in->err);
    }
    return ABELE_OK;
}

// Counts the work of binding a call, but for that of the nodes in its body.
static abele_status count_call(inliner *in, const ab_message *function) {
    size_t bytes = function->count * sizeof(ab_field);
    for (const ab_field *field = function->fields; field < function->fields + function->count;
         field++) {
        if (field->number == AB_FUNCTION_INPUT || field->number == AB_FUNCTION_OUTPUT)
            bytes += field->value;
        if (field->number == AB_FUNCTION_DEFAULT)
            AB_TRY(ab_count_inlined(in->functions, field->message, 0, in->err));
    }
    return ab_count_inlined_bytes(in->functions, bytes, in->err);
}

static abele_status expand_part(inliner *in, binding *b, const ab_message *node,
                                ab_message *graph) {
    size_t before = in->pool->arena.bytes;
    b->ceiling = before + AB_MAX_INLINED_BYTES - in->functions->inlined_bytes;
    const ab_message *bound = bind(b, node);
    AB_TRY(ab_pool_check(in->pool, in->err));
    // What was made is counted as well as what is kept, since a part may be left out.
    AB_TRY(ab_count_inlined_bytes(in->functions, in->pool->arena.bytes - before, in->err));
    AB_TRY(ab_count_inlined(in->functions, bound, in->depth, in->err));
    return expand(in, bound, graph);
}

static abele_status expand_call(inliner *in, const ab_message *call, const char *name,
                                ab_message *graph) {
    if (in->calls == AB_MAX_CALL_DEPTH) return ab_calls_too_deep(name, in->err);
    const char *output = "";
    AB_PB_EACH (field, call, AB_NODE_OUTPUT)
        if (!output[0]) output = field->bytes;
    if (!output[0]) return ABELE_OK;
    ab_names bound = {0};
    ab_message copies = {0};
    binding b = {in->pool, &bound, ab_arena_printf(&in->scratch, "%s/%s/", output, name), call,
                 .function = ab_names_get(&in->functions->by_name, name)};
    if (!b.prefix) return ab_no_memory(in->err);
    AB_TRY(count_call(in, b.function));
    AB_TRY(bind_attrs(in, call, AB_NODE_ATTR, &b));
    AB_TRY(bind_attrs(in, b.function, AB_FUNCTION_DEFAULT, &b));
    AB_TRY(bind_inputs(in, &b, &bound));
    AB_TRY(bind_outputs(in, &b, &bound, &copies));
    in->calls++;
    AB_PB_EACH (node, b.function, AB_FUNCTION_NODE)
        AB_TRY(expand_part(in, &b, node->message, graph));
    in->calls--;
    AB_PB_EACH (copy, &copies, AB_GRAPH_NODE) ab_pb_add(in->pool, graph, *copy);
    return ABELE_OK;
}

static abele_status expand(inliner *in, const ab_message *node, ab_message *graph) {
    const char *name = ab_callee_name(&in->scratch, node);
    if (!name) return ab_no_memory(in->err);
    if (ab_names_get(&in->functions->by_name, name)) return expand_call(in, node, name, graph);
    ab_pb_add_child(in->pool, graph, AB_GRAPH_NODE,
                    ab_pb_map(in->pool, node, AB_PB_GRAPH, expand_graph, in));
    return in->status;
}

abele_status ab_inline(ab_pb_pool *pool, ab_functions *functions, const ab_message *node,
                       ab_message *graph, abele_error *err) {
    inliner in = {.pool = pool, .functions = functions, .depth = 2, .err = err};
    abele_status status = expand(&in, node, graph);
    ab_arena_free(&in.scratch);
    AB_TRY(ab_pool_check(pool, err));
    if (status != ABELE_OK) ab_node_context(err, node);
    return status;
}
