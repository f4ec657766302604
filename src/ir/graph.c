#include "ir/graph.h"

#include <fenv.h>
#include <string.h>

#include "base/random.h"

_Static_assert(sizeof(ab_attr) == sizeof(ab_type) + 4 * sizeof(int64_t) +
                                      AB_MAX_RANK * (sizeof(int) + 2 * sizeof(int64_t)) +
                                      sizeof(ab_window),
               "attributes are compared as bytes, so they may have no padding");

abele_status ab_graph_try(ab_graph *g, void (*work)(ab_graph *g, void *context), void *context,
                          abele_error *err) {
    jmp_buf here;
    g->unwind = &here;
    g->err = err;
    g->raised = ABELE_OK;
    // A program must not depend on the caller's rounding, nor a NaN spring the caller's traps.
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    if (setjmp(here) == 0) work(g, context);
    fesetenv(&callers);
    g->unwind = NULL;
    g->err = NULL;
    g->origin = NULL;
    return g->raised;
}

bool ab_attempt(ab_graph *g, void (*work)(ab_graph *g, void *context), void *context) {
    const ab_graph before = *g;
    abele_status status = ab_graph_try(g, work, context, NULL);
    g->unwind = before.unwind;
    g->err = before.err;
    g->origin = before.origin;
    g->raised = ABELE_OK;
    if (status == ABELE_NO_MEMORY) ab_need(g, NULL);
    if (status == ABELE_INTERRUPTED) ab_raise(g, status, "the call was interrupted");
    if (status == ABELE_OK) return true;
    g->main = before.main;
    g->value_count = before.value_count;
    g->depth = before.depth;
    g->decision_count = before.decision_count;
    return false;
}

void ab_reraise(ab_graph *g, abele_status status) {
    if (g->origin) ab_error_context(g->err, "%s", g->origin);
    g->raised = status;
    longjmp(*g->unwind, 1);
}

void ab_raise(ab_graph *g, abele_status status, const char *format, ...) {
    va_list args;
    va_start(args, format);
    ab_set_error_v(g->err, status, format, args);
    va_end(args);
    ab_reraise(g, status);
}

bool ab_same_attr(const ab_attr *a, const ab_attr *b) {
    return a == b || memcmp((const void *)a, (const void *)b, sizeof *a) == 0;
}

void *ab_need(ab_graph *g, void *pointer) {
    if (!pointer) ab_reraise(g, ab_no_memory(g->err));
    return pointer;
}

void ab_bind(ab_graph *g, ab_names *names, const char *name, const void *value) {
    if (!ab_names_put(names, &g->arena, name, value)) ab_reraise(g, ab_no_memory(g->err));
}

void ab_expect_valid(ab_graph *g, const ab_type *type) {
    abele_status status = ab_type_check(type, g->err);
    if (status != ABELE_OK) ab_reraise(g, status);
}

void ab_set_results(ab_graph *g, ab_node *n, const ab_type *types, int count) {
    bool varies = n->op != AB_OP_CONST && !ab_has(n, AB_FOLDS);
    for (int i = 0; i < n->in_count; i++) varies |= n->in[i]->varies;
    n->out_count = count;
    n->out = AB_ALLOC(g, ab_value, (size_t)count);
    for (int i = 0; i < count; i++) {
        ab_expect_valid(g, &types[i]);
        n->out[i] = (ab_value){.type = {types[i].dtype, types[i].rank, {0}}, .node = n};
        memcpy(n->out[i].type.dim, types[i].dim, (size_t)types[i].rank * sizeof(int64_t));
        n->out[i].id = g->value_count++;
        n->out[i].varies = varies;
        if (n->op == AB_OP_CONST) n->out[i].data = n->attr->data;
    }
}

static void set_results_like_operands(ab_graph *g, ab_node *n, int count) {
    ab_type *types = AB_ALLOC(g, ab_type, (size_t)count);
    for (int i = 0; i < count; i++) types[i] = n->in[i]->type;
    ab_set_results(g, n, types, count);
}

// `attr` is shared, not copied.
static ab_node *emit(ab_graph *g, ab_op op, ab_value *const *in, int in_count,
                     const ab_attr *attr) {
    const ab_op_info *info = &ab_ops[op];
    AB_EXPECT(g, info->inputs < 0 || in_count == info->inputs, "%s takes %d operands, not %d",
              info->name, info->inputs, in_count);
    ab_node *n = AB_ALLOC(g, ab_node, 1);
    *n = (ab_node){
        .op = op, .in_count = in_count, .attr = attr, .origin = g->origin, .part = g->part};
    n->in = AB_ALLOC(g, ab_value *, (size_t)in_count);
    for (int i = 0; i < in_count; i++) n->in[i] = in[i];
    ab_type types[AB_MAX_RESULTS];
    const ab_signature *signature = info->outputs < 0 ? attr->data : NULL;
    if (info->shape) info->shape(g, n, types);
    if (op == AB_OP_OWN_GRADIENT)
        set_results_like_operands(g, n, (int)attr->index);
    else if (signature)
        ab_set_results(g, n, signature->types, signature->count);
    else if (info->shape)
        ab_set_results(g, n, types, info->outputs);
    AB_PUSH(g, g->main.nodes, g->main.count, n);
    return n;
}

// Attributes are larger than the rest of a node, and most repeat.
static const ab_attr *shared_attr(ab_graph *g, const ab_attr *attr) {
    enum { RECENT = 256 };
    if (!g->recent_attrs) g->recent_attrs = AB_ALLOC(g, const ab_attr *, RECENT);
    uint64_t hash =
        (uint64_t)attr->index + (uintptr_t)attr->data + 61 * attr->axes + 7 * attr->type.dtype;
    for (int i = 0; i < 4; i++)
        hash = 31 * hash + (uint64_t)attr->type.dim[i] + 5 * (uint64_t)attr->start[i] +
               3 * (uint64_t)attr->order[i];
    const ab_attr **slot = &g->recent_attrs[ab_mix(hash) % RECENT];
    if (!*slot || !ab_same_attr(*slot, attr))
        *slot = memcpy(AB_ALLOC(g, ab_attr, 1), attr, sizeof *attr);
    return *slot;
}

ab_node *ab_emit(ab_graph *g, ab_op op, ab_value *const *in, int in_count, const ab_attr *attr) {
    static const ab_attr none;
    if (!attr) return emit(g, op, in, in_count, &none);
    ab_attr copy = *attr;
    for (int i = copy.type.rank; i >= 0 && i < AB_MAX_RANK; i++) copy.type.dim[i] = 0;
    return emit(g, op, in, in_count, shared_attr(g, &copy));
}

ab_node *ab_emit_like(ab_graph *g, const ab_node *n, ab_value *const *in) {
    return emit(g, n->op, in, n->in_count, n->attr);
}

void ab_emit_copy(ab_graph *g, const ab_node *n, ab_value **copy) {
    ab_value **in = AB_ALLOC(g, ab_value *, (size_t)n->in_count);
    for (int i = 0; i < n->in_count; i++) in[i] = copy[n->in[i]->id];
    ab_node *fresh = ab_emit_like(g, n, in);
    for (int k = 0; k < n->out_count; k++) copy[n->out[k].id] = &fresh->out[k];
}

ab_value **ab_results_of(ab_graph *g, ab_node *n) {
    ab_value **results = AB_ALLOC(g, ab_value *, (size_t)n->out_count);
    for (int k = 0; k < n->out_count; k++) results[k] = &n->out[k];
    return results;
}

size_t *ab_count_readers(ab_graph *g, const ab_region *region, size_t value_count) {
    size_t *readers = AB_ALLOC(g, size_t, value_count);
    for (size_t i = 0; i < region->count; i++)
        for (int k = 0; k < region->nodes[i]->in_count; k++) readers[region->nodes[i]->in[k]->id]++;
    return readers;
}

ab_value *ab_resolve(ab_value *value) {
    while (value->replacement) value = value->replacement;
    return value;
}

static void resolve_operands(ab_node *n) {
    for (int i = 0; i < n->in_count; i++) n->in[i] = ab_resolve(n->in[i]);
}

// A long graph does not fit the caches. A node's operands and results follow it in memory.
enum { AHEAD = 12 };

static void fetch(const ab_node *n) {
    for (size_t line = 0; line < 3; line++)
        __builtin_prefetch((const char *)n + line * AB_ALIGNMENT);
}

void ab_rewrite(ab_graph *g, bool (*visit)(ab_graph *g, ab_node *n, void *context), void *context) {
    ab_region old = g->main;
    ab_step_part part = g->part;
    g->main = (ab_region){0};
    for (size_t i = 0; i < old.count; i++) {
        if (i + AHEAD < old.count) fetch(old.nodes[i + AHEAD]);
        ab_node *n = old.nodes[i];
        resolve_operands(n);
        g->origin = n->origin;
        g->part = n->part;
        if (visit(g, n, context)) AB_PUSH(g, g->main.nodes, g->main.count, n);
    }
    g->origin = NULL;
    g->part = part;
}

void ab_prune(ab_graph *g) {
    bool *needed = AB_ALLOC(g, bool, g->value_count);
    ab_node **nodes = g->main.nodes;
    for (size_t i = g->main.count; i-- > 0;) {
        if (i >= AHEAD) fetch(nodes[i - AHEAD]);
        ab_node *n = nodes[i];
        bool keep = ab_has(n, AB_EFFECT) || (n->op == AB_OP_CUSTOM && n->attr->index);
        for (int k = 0; k < n->out_count; k++) keep |= needed[n->out[k].id];
        for (int k = 0; keep && k < n->in_count; k++) needed[n->in[k]->id] = true;
        if (!keep) nodes[i] = NULL;
    }
    size_t kept = 0;
    for (size_t i = 0; i < g->main.count; i++)
        if (nodes[i]) nodes[kept++] = nodes[i];
    g->main.count = kept;
}
