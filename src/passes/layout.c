// Layout. Shapes in the IR are logical, and this pass decides how each value lies in memory. A
// convolution's result is channels-last, pointwise work keeps the order of its operands, and views
// are strides. So a whole network runs channels-last with one copy, of its input.
#include "ir/attention.h"
#include "ir/build.h"
#include "ir/view.h"
#include "passes/passes.h"

typedef struct {
    bool free_order;
    size_t value_count;   // when the pass began
    ab_value **last_copy; // of each of those values, for its other readers
} layout;

static ab_value *place(ab_value *v, const int *order) {
    v->storage = v;
    ab_dense_strides(&v->type, order, v->stride);
    return v;
}

static bool is_row_major(const int *order, const ab_type *type) {
    int64_t stride[AB_MAX_RANK];
    ab_dense_strides(type, order, stride);
    return ab_is_dense(type, stride, NULL);
}

// A constant is rearranged now, once, rather than in every run.
static ab_value *rearranged_const(ab_graph *g, ab_value *x, const int *order) {
    if (!is_row_major(order, &x->type) || ab_is_broadcast(&x->type, x->stride) || !ab_known(g, x))
        return NULL;
    return place(ab_const(g, &x->type, x->data), NULL);
}

static ab_value *dense(ab_graph *g, layout *l, ab_value *x, const int *order) {
    if (ab_is_dense(&x->type, x->stride, order)) return x;
    ab_value *copy = x->id < l->value_count ? l->last_copy[x->id] : NULL;
    if (copy && ab_is_dense(&x->type, copy->stride, order)) return copy;
    copy = rearranged_const(g, x, order);
    if (!copy) copy = place(ab_unary(g, AB_OP_COPY, x), order);
    if (x->id < l->value_count) l->last_copy[x->id] = copy;
    return copy;
}

static ab_value *place_view(ab_graph *g, layout *l, ab_node *n) {
    ab_value *y = n->out;
    if (!ab_view_strides(n, n->in[0]->stride, y->stride, &y->offset)) {
        n->in[0] = dense(g, l, n->in[0], NULL);
        ab_view_strides(n, n->in[0]->stride, y->stride, &y->offset);
    }
    y->storage = n->in[0]->storage;
    y->offset += n->in[0]->offset;
    return y;
}

static bool lay_out_view(ab_graph *g, layout *l, ab_node *n) {
    place_view(g, l, n);
    if (l->free_order) return true;
    ab_value *view = place_view(g, l, ab_emit_like(g, n, n->in));
    n->out->replacement = place(ab_unary(g, AB_OP_COPY, view), NULL);
    return false;
}

// An order other than row-major is some kernel's wish, so the first full operand that has one
// decides. A new value of state must lie as the state does.
static bool follow_operands(const ab_node *n, int *order) {
    const ab_value *leader = NULL;
    for (int i = n->in_count - 1; i >= 0; i--) {
        const ab_value *x = n->in[i];
        if (ab_is_broadcast(&x->type, x->stride) ||
            (ab_has(n, AB_POINTWISE) && !ab_same_shape(&x->type, &n->out->type)))
            continue;
        if (x->node->op == AB_OP_STATE) return false;
        ab_stride_order(&x->type, x->stride, order);
        if (!is_row_major(order, &x->type)) leader = x;
    }
    if (leader) ab_stride_order(&leader->type, leader->stride, order);
    return leader != NULL;
}

static bool place_heads(ab_node *n) {
    static const int positions_first[] = {0, 2, 1, 3};
    for (int k = 0; k < n->out_count; k++)
        place(&n->out[k], k == AB_ATTENTION_BIAS ? NULL : positions_first);
    return true;
}

static bool visit(ab_graph *g, ab_node *n, void *context) {
    layout *l = context;
    if (ab_has(n, AB_VIEW)) return lay_out_view(g, l, n);
    ab_layout_rule rule = ab_ops[n->op].layout;
    int order[AB_MAX_RANK];
    for (int i = 0; i < n->in_count && (rule == AB_ROW_MAJOR || rule == AB_IMAGES); i++) {
        ab_fixed_order(n, i, order);
        n->in[i] = dense(g, l, n->in[i], order);
    }
    if (n->op == AB_OP_MATMUL && n->attr->index) n->in[1] = dense(g, l, n->in[1], NULL);
    // What a run hands on must not change with the caller's inputs, or with other state.
    if (ab_has(n, AB_HANDS_ON) && ab_has(n->in[0]->storage->node, AB_SOURCE))
        n->in[0] = place(ab_unary(g, AB_OP_COPY, n->in[0]), NULL);
    if (rule == AB_HEADS) return place_heads(n);
    if (rule == AB_IMAGES) ab_fixed_order(n, -1, order);
    bool ordered =
        rule == AB_IMAGES || (rule == AB_ANY_STRIDES && l->free_order && follow_operands(n, order));
    for (int k = 0; k < n->out_count; k++) place(&n->out[k], ordered ? order : NULL);
    return true;
}

void ab_lay_out(ab_graph *g, bool free_order) {
    layout l = {free_order, g->value_count, AB_ALLOC(g, ab_value *, g->value_count)};
    ab_rewrite(g, visit, &l);
}
