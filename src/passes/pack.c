// A weight that many steps multiply by in turn is laid out for the kernel once, and not in each.
#include "ir/build.h"
#include "passes/merge.h"
#include "passes/scan_edit.h"

enum { LEAST_USES = 4 };

typedef struct {
    int64_t width;
    size_t value_count; // when the pass began
    size_t *uses;       // by the id of a weight
    ab_value **packed;
} packer;

static bool can_pack(const ab_graph *g, const ab_node *n) {
    return ab_is_plain_product(g, n) && n->out->type.dtype == ABELE_FLOAT32 && n->out->varies &&
           n->in[0]->type.rank == 2 && n->in[0]->type.dim[0] <= 2 * AB_FEW_SAMPLES;
}

static ab_value *as_list(ab_graph *g, ab_value *x) {
    return ab_reshape(g, x, &(ab_type){.rank = 1, .dim = {ab_elements(&x->type)}});
}

static ab_value *in_strips(ab_graph *g, ab_value *weight, int64_t width) {
    int64_t depth = weight->type.dim[0], cols = weight->type.dim[1], strips = cols / width;
    ab_value *parts[2];
    int count = 0;
    if (strips) {
        ab_value *whole = ab_slice_axis(g, weight, 1, 0, strips * width);
        whole = ab_reshape(g, whole, &(ab_type){.rank = 3, .dim = {depth, strips, width}});
        parts[count++] = as_list(g, ab_move_axis(g, whole, 1, 0));
    }
    if (cols % width)
        parts[count++] = as_list(g, ab_slice_axis(g, weight, 1, strips * width, cols % width));
    return ab_reshape(g, ab_concat(g, parts, count, 0), &weight->type);
}

static bool pack_for_scan(ab_graph *g, const packer *p, ab_node *scan) {
    ab_scan_edit *e = ab_edit_scan(g, scan);
    for (size_t i = 0; i < e->body->region.count; i++) {
        const ab_node *n = e->body->region.nodes[i];
        ab_value *weight = can_pack(g, n) ? ab_shared_outside(g, e, n->in[1]) : NULL;
        if (weight)
            *ab_change(e, n->out) =
                (ab_inner_edit){.packed = in_strips(g, weight, p->width), .strip = p->width};
    }
    if (e->changed) ab_apply_edit(g, e);
    return e->changed;
}

static bool visit(ab_graph *g, ab_node *n, void *context) {
    const packer *p = context;
    if (n->op == AB_OP_SCAN && ab_control_of(n)->length >= LEAST_USES)
        return !pack_for_scan(g, p, n);
    if (!can_pack(g, n) || n->in[1]->id >= p->value_count || p->uses[n->in[1]->id] < LEAST_USES)
        return true;
    ab_value **packed = &p->packed[n->in[1]->id];
    if (!*packed) *packed = in_strips(g, n->in[1], p->width);
    n->out->replacement =
        AB_EMIT(g, AB_OP_MATMUL, &(ab_attr){.index = p->width}, n->in[0], *packed);
    return false;
}

void ab_pack_weights(ab_graph *g, int64_t width) {
    packer p = {width, g->value_count, AB_ALLOC(g, size_t, g->value_count),
                AB_ALLOC(g, ab_value *, g->value_count)};
    for (size_t i = 0; i < g->main.count; i++)
        if (can_pack(g, g->main.nodes[i])) p.uses[g->main.nodes[i]->in[1]->id]++;
    ab_rewrite(g, visit, &p);
}
