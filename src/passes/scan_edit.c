#include "passes/scan_edit.h"

#include "ir/build.h"
#include "passes/merge.h"

ab_scan_edit *ab_edit_scan(ab_graph *g, ab_node *scan) {
    const ab_body *body = ab_control_of(scan)->bodies[0];
    ab_scan_edit *e = AB_ALLOC(g, ab_scan_edit, 1);
    *e = (ab_scan_edit){scan,
                        body,
                        ab_count_readers(g, &body->region, body->value_count),
                        AB_ALLOC(g, ab_value *, (size_t)body->results.count),
                        AB_ALLOC(g, ab_inner_edit, body->value_count),
                        AB_ALLOC(g, bool, (size_t)scan->in_count),
                        false};
    for (size_t i = 0; i < body->region.count; i++) {
        const ab_node *n = body->region.nodes[i];
        if (n->op == AB_OP_OUTPUT) e->results[n->attr->index] = n->in[0];
    }
    return e;
}

ab_inner_edit *ab_change(ab_scan_edit *e, const ab_value *inner) {
    e->changed = true;
    return &e->values[inner->id];
}

static int first_shared(const ab_scan_edit *e) {
    return ab_control_of(e->scan)->carried + ab_control_of(e->scan)->scanned;
}

ab_value *ab_shared_outside(ab_graph *g, const ab_scan_edit *e, const ab_value *inner) {
    ab_term views = {0};
    const ab_node *n = inner->node;
    for (; (ab_has(n, AB_VIEW) || n->op == AB_OP_CAST) && views.wrapper_count < AB_MAX_WRAPPERS;
         n = n->in[0]->node)
        views.wrappers[views.wrapper_count++] = n;
    if (n->op != AB_OP_INPUT || n->attr->index < first_shared(e)) return NULL;
    return ab_wrap_like(g, &views, e->scan->in[n->attr->index]);
}

ab_value *ab_scanned_outside(const ab_scan_edit *e, const ab_value *inner) {
    int64_t index = inner->node->attr->index;
    bool is_slice = inner->node->op == AB_OP_INPUT && index >= ab_control_of(e->scan)->carried &&
                    index < first_shared(e);
    return is_slice ? e->scan->in[index] : NULL;
}

// ---- The new scan ----

typedef struct {
    ab_graph *g;
    ab_scan_edit *e;
    ab_draft draft;
    bool *needed;               // by the id of an inner value
    ab_value **copy, **weights; // likewise: it in the new body, and its packed operand there
    ab_value **operands, **results;
    size_t operand_count, result_count;
    int *result_of; // by id again: its place among the stacked results from 1 on, or 0
} builder;

static bool is_kept(const builder *b, const ab_node *n) {
    bool kept = n->op != AB_OP_OUTPUT && ab_has(n, AB_EFFECT | AB_MAY_FAIL);
    for (int k = 0; k < n->out_count; k++) kept |= b->needed[n->out[k].id];
    return kept && !(n->out_count && b->e->values[n->out->id].slices);
}

// The results before the history, which ab_scan adds again.
static int own_results(const ab_scan_edit *e) {
    return e->scan->out_count - ab_control_of(e->scan)->carried;
}

static bool is_dropped(const ab_scan_edit *e, int k) {
    return k < ab_control_of(e->scan)->carried && e->dropped[k];
}

static void find_needed(const builder *b) {
    const ab_scan_edit *e = b->e;
    for (size_t id = 0; id < e->body->value_count; id++) b->needed[id] = e->values[id].is_stacked;
    for (int k = 0; k < own_results(e); k++) b->needed[e->results[k]->id] |= !is_dropped(e, k);
    for (size_t i = e->body->region.count; i-- > 0;) {
        const ab_node *n = e->body->region.nodes[i];
        if (!is_kept(b, n)) continue;
        int count = n->op == AB_OP_MATMUL && e->values[n->out->id].packed ? 1 : n->in_count;
        for (int k = 0; k < count; k++) b->needed[n->in[k]->id] = true;
    }
}

static ab_value *add_operand(builder *b, ab_value *outer, bool scanned) {
    ab_type type = scanned ? ab_slice_type(&outer->type) : outer->type;
    AB_PUSH(b->g, b->operands, b->operand_count, outer);
    return ab_parameter(b->g, &b->draft, &type);
}

// Keeps the old operands from `from` to `to`: all that are carried, and the others if they are
// read.
static void keep_operands(builder *b, int from, int to) {
    const ab_scan_edit *e = b->e;
    int carried = ab_control_of(e->scan)->carried;
    const ab_value **inner = AB_ALLOC(b->g, const ab_value *, (size_t)e->scan->in_count);
    for (size_t i = 0; i < e->body->region.count; i++) {
        const ab_node *n = e->body->region.nodes[i];
        if (n->op == AB_OP_INPUT) inner[n->attr->index] = n->out;
    }
    for (int i = from; i < to; i++)
        if (inner[i] && (i < carried ? !e->dropped[i] : b->needed[inner[i]->id]))
            b->copy[inner[i]->id] =
                add_operand(b, e->scan->in[i], i >= carried && i < first_shared(e));
}

static void add_operands(builder *b, ab_loop *loop) {
    const ab_scan_edit *e = b->e;
    int carried = ab_control_of(e->scan)->carried;
    keep_operands(b, 0, carried);
    loop->carried = (int)b->operand_count;
    keep_operands(b, carried, first_shared(e));
    for (size_t id = 0; id < e->body->value_count; id++)
        if (b->needed[id] && e->values[id].slices)
            b->copy[id] = add_operand(b, e->values[id].slices, true);
    loop->scanned = (int)b->operand_count - loop->carried;
    keep_operands(b, first_shared(e), e->scan->in_count);
    for (size_t id = 0; id < e->body->value_count; id++)
        if (b->needed[id] && e->values[id].packed)
            b->weights[id] = add_operand(b, e->values[id].packed, false);
    loop->operands = b->operands;
    loop->count = (int)b->operand_count;
}

static void copy_nodes(const builder *b) {
    const char *origin = b->g->origin;
    for (size_t i = 0; i < b->e->body->region.count; i++) {
        const ab_node *n = b->e->body->region.nodes[i];
        if (n->op == AB_OP_INPUT || !is_kept(b, n)) continue;
        b->g->origin = n->origin;
        size_t id = n->out_count ? n->out->id : 0;
        if (n->op == AB_OP_MATMUL && b->weights[id])
            b->copy[id] = AB_EMIT(b->g, AB_OP_MATMUL, &(ab_attr){.index = b->e->values[id].strip},
                                  b->copy[n->in[0]->id], b->weights[id]);
        else
            ab_emit_copy(b->g, n, b->copy);
    }
    b->g->origin = origin;
}

static void add_results(builder *b) {
    const ab_scan_edit *e = b->e;
    for (int k = 0; k < own_results(e); k++) {
        if (is_dropped(e, k)) continue;
        size_t id = e->results[k]->id;
        AB_PUSH(b->g, b->results, b->result_count, b->copy[id]);
        if (k >= ab_control_of(e->scan)->carried) b->result_of[id] = (int)b->result_count;
    }
    for (size_t id = 0; id < e->body->value_count; id++) {
        if (!e->values[id].is_stacked || b->result_of[id]) continue;
        AB_PUSH(b->g, b->results, b->result_count, b->copy[id]);
        b->result_of[id] = (int)b->result_count;
    }
}

void ab_apply_edit(ab_graph *g, ab_scan_edit *e) {
    const ab_control *control = ab_control_of(e->scan);
    size_t count = e->body->value_count;
    builder b = {.g = g,
                 .e = e,
                 .needed = AB_ALLOC(g, bool, count),
                 .copy = AB_ALLOC(g, ab_value *, count),
                 .weights = AB_ALLOC(g, ab_value *, count),
                 .result_of = AB_ALLOC(g, int, count)};
    find_needed(&b);
    ab_loop loop = {0};
    b.draft = ab_begin_body(g);
    add_operands(&b, &loop);
    copy_nodes(&b);
    add_results(&b);
    loop.body = ab_end_body(g, &b.draft, b.results, (int)b.result_count);
    ab_value **out = ab_scan(g, &loop, control->length, control->reverse);
    for (int k = 0, kept = 0; k < own_results(e); k++) {
        if (is_dropped(e, k)) continue;
        if (k < control->carried)
            e->scan->out[own_results(e) + k].replacement = out[(int)b.result_count + kept];
        e->scan->out[k].replacement = out[kept++];
    }
    for (size_t id = 0; id < count; id++)
        if (e->values[id].is_stacked) e->values[id].stack = out[b.result_of[id] - 1];
}
