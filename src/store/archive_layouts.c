// What the passes leave true of a graph, and the planner and the kernels therefore take on trust.
#include "ir/view.h"
#include "store/archive.h"

static bool lies_as_its_rule_says(const ab_node *n, int operand, const ab_value *x) {
    ab_layout_rule rule = ab_ops[n->op].layout;
    int order[AB_MAX_RANK];
    if (rule == AB_IMAGES)
        ab_fixed_order(n, operand, order);
    else if (rule != AB_ROW_MAJOR && operand >= 0)
        return true;
    else if (rule == AB_ANY_STRIDES || rule == AB_HEADS)
        ab_stride_order(&x->type, x->stride, order);
    else
        return ab_is_dense(&x->type, x->stride, NULL);
    return ab_is_dense(&x->type, x->stride, order);
}

static bool is_laid_out(const ab_node *n) {
    if (ab_has(n, AB_VIEW)) return n->out->storage == n->in[0]->storage;
    for (int i = 0; i < n->in_count; i++)
        if (!lies_as_its_rule_says(n, i, n->in[i])) return false;
    for (int k = 0; k < n->out_count; k++)
        if (n->out[k].offset || !lies_as_its_rule_says(n, -1, &n->out[k])) return false;
    // These are gone before the layout is chosen.
    return n->op != AB_OP_NORM && n->op != AB_OP_OWN_GRADIENT;
}

static const ab_type *swept_shape(const ab_node *n) {
    return ab_has(n, AB_REDUCES) ? &n->in[0]->type : &n->out->type;
}

static bool is_in_body(const ab_node *fused, const ab_value *x) {
    for (size_t i = 0; i < fused->body->count; i++)
        if (x->node == fused->body->nodes[i]) return true;
    return false;
}

static bool is_one_sweep(const ab_node *fused) {
    const ab_region *body = fused->body;
    const ab_node *first = body->nodes[0];
    for (size_t i = 0; i < body->count; i++) {
        const ab_node *n = body->nodes[i];
        if (!is_laid_out(n) || !ab_same_shape(swept_shape(n), swept_shape(first)) ||
            (ab_has(n, AB_REDUCES) && ab_has(first, AB_TAKES_EPILOGUE)))
            return false;
        for (int k = 0; k < n->in_count; k++)
            if (ab_has(n->in[k]->node, AB_REDUCES) && is_in_body(fused, n->in[k])) return false;
    }
    if (fused->out_count == 0 || (size_t)fused->out_count > body->count) return false;
    for (int k = 0; k < fused->out_count; k++) {
        if (!is_in_body(fused, body->results[k])) return false;
        for (int other = 0; other < k; other++)
            if (body->results[other] == body->results[k]) return false;
    }
    return true;
}

void ab_check_layouts(ab_archive *a, const ab_region *nodes) {
    for (size_t i = 0; i < nodes->count; i++) {
        const ab_node *n = nodes->nodes[i];
        if (!is_laid_out(n)) ab_archive_damaged(a, "the layout of a value");
        if (n->body && !is_one_sweep(n)) ab_archive_damaged(a, "the body of a fused node");
    }
}
