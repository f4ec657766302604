#include "ir/work.h"

#include "ir/control.h"

static double elements(const ab_value *x) { return (double)ab_elements(&x->type); }

static double from_end(const ab_value *x, int axis) {
    return (double)x->type.dim[x->type.rank - axis];
}

static double conv_flops(const ab_value *y, const ab_value *filters) {
    return elements(y) > 0 ? 2 * elements(y) * elements(filters) / from_end(filters, 1) : 0;
}

// One product with the keys, and one with the values.
static double attention_flops(const ab_node *n, double with_keys, double with_values) {
    const ab_value *q = n->in[0], *k = n->in[1], *v = n->in[2];
    if (elements(q) == 0) return 0;
    return 2 * elements(q) / from_end(q, 1) * from_end(k, 2) *
           (with_keys * from_end(k, 1) + with_values * from_end(v, 1));
}

static double region_flops(const ab_region *region) {
    double flops = 0;
    for (size_t i = 0; region && i < region->count; i++) flops += ab_node_flops(region->nodes[i]);
    return flops;
}

double ab_node_flops(const ab_node *n) {
    switch (n->op) {
    case AB_OP_FUSED: return region_flops(n->body);
    case AB_OP_MATMUL: return 2 * elements(n->out) * from_end(n->in[0], 1);
    case AB_OP_CONV: return conv_flops(n->out, n->in[1]);
    case AB_OP_CONV_DX: return conv_flops(n->in[0], n->in[1]);
    case AB_OP_CONV_DW: return conv_flops(n->in[1], n->out);
    case AB_OP_ATTENTION: return attention_flops(n, 1, 1);
    case AB_OP_ATTENTION_GRADIENTS: return attention_flops(n, 2, 2);
    case AB_OP_SCAN:
        return (double)ab_control_of(n)->length *
               region_flops(&ab_control_of(n)->bodies[0]->region);
    default: return 0;
    }
}

static double value_bytes(const ab_value *x) {
    double bytes = (double)abele_dtype_size(x->type.dtype);
    for (int i = 0; i < x->type.rank; i++)
        if (!x->storage || x->stride[i]) bytes *= (double)x->type.dim[i];
    return bytes;
}

double ab_node_bytes(const ab_node *n) {
    if (n->op == AB_OP_GATHER) return 2 * value_bytes(n->out) + value_bytes(n->in[1]);
    double bytes = 0;
    for (int i = 0; i < n->in_count; i++) bytes += value_bytes(n->in[i]);
    for (int i = 0; i < n->out_count; i++) bytes += n->out[i].unread ? 0 : value_bytes(&n->out[i]);
    return bytes;
}

static double region_steps(const ab_region *region) {
    double steps = 0;
    for (size_t i = 0; i < region->count; i++) steps += 1 + ab_node_steps(region->nodes[i]);
    return steps;
}

// Recurses over the nesting of bodies, which the reader bounds.
double ab_node_steps(const ab_node *n) {
    enum { SORTING_PASSES = 16 };
    if (n->body) return region_steps(n->body);
    if (ab_has(n, AB_SOURCE)) return 0;
    double steps = 0;
    for (int k = 0; k < n->out_count; k++) steps += n->out[k].unread ? 0 : elements(&n->out[k]);
    if (ab_has(n, AB_VIEW) || n->op == AB_OP_GATHER) return steps;
    for (int i = 0; i < n->in_count; i++) steps += elements(n->in[i]);
    for (int i = 0; i < 2 && ab_has(n, AB_CONTROLS) && ab_control_of(n)->bodies[i]; i++)
        steps += region_steps(&ab_control_of(n)->bodies[i]->region) *
                 (n->op == AB_OP_SCAN ? (double)ab_control_of(n)->length : 1);
    for (int i = 0; i < AB_MAX_SPATIAL && !ab_has(n, AB_TAKES_EPILOGUE); i++)
        steps *= (double)ab_max64(n->attr->window.kernel[i], 1);
    if (n->op == AB_OP_ARGSORT) steps *= SORTING_PASSES;
    return steps + (ab_has(n, AB_CONTROLS) ? 0 : ab_node_flops(n) / 2);
}
