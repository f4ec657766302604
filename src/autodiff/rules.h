// The gradient rule of each primitive.
#ifndef AB_AUTODIFF_RULES_H
#define AB_AUTODIFF_RULES_H

#include "ir/graph.h"

// The gradient of operand `i` of `n`, or NULL if it has none. dy[k] is the gradient of result k;
// of several results, some may have none. A pointwise rule may return the result's shape, which
// its caller sums down to the operand's. Rules need not share work: the passes merge what repeats.
typedef ab_value *ab_gradient_rule(ab_graph *g, const ab_node *n, int i, ab_value *const *dy);

// NULL where no gradient flows back.
extern ab_gradient_rule *const ab_gradient_rules[AB_OP_COUNT];

// The rule of a primitive with any number of operands and results. It sets dx[i] for the operands
// that are `active`, or leaves it NULL.
typedef void ab_joint_rule(ab_graph *g, const ab_node *n, ab_value *const *dy, const bool *active,
                           ab_value **dx);
extern ab_joint_rule *const ab_joint_rules[AB_OP_COUNT];

// Whether gradients flow back from result `k` of `n`.
static inline bool ab_carries_gradient(const ab_node *n, int k) {
    return (ab_gradient_rules[n->op] || ab_joint_rules[n->op]) &&
           ab_is_float(n->out[k].type.dtype) && (k != 1 || n->op != AB_OP_CROSS_ENTROPY);
}

#endif
