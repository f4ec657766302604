// The gradient rules of the layers, for the table in rules.c.
#ifndef AB_AUTODIFF_LAYER_RULES_H
#define AB_AUTODIFF_LAYER_RULES_H

#include "autodiff/rules.h"

// The head of an ab_gradient_rule.
#define AB_RULE(name)                                                                              \
    ab_value *name(__attribute__((unused)) ab_graph *g, __attribute__((unused)) const ab_node *n,  \
                   __attribute__((unused)) int i, ab_value *const *dy)

AB_RULE(ab_matmul_grad);
AB_RULE(ab_conv_grad);
AB_RULE(ab_conv_dx_grad);
AB_RULE(ab_conv_dw_grad);
AB_RULE(ab_sum_pool_grad);
AB_RULE(ab_sum_pool_dx_grad);
AB_RULE(ab_max_pool_grad);
AB_RULE(ab_max_pool_dx_grad);
AB_RULE(ab_softmax_grad);
AB_RULE(ab_log_softmax_grad);
AB_RULE(ab_cross_entropy_grad);
AB_RULE(ab_norm_grad);
AB_RULE(ab_attention_grad);
AB_RULE(ab_attention_gradients_grad);

// A maximum of the first operands of `n`, with its attributes, for a rule to compare them with. The
// forward pass's would not do: operands that are recomputed may round otherwise, and then none
// wins.
ab_value *ab_own_maximum(ab_graph *g, ab_op op, const ab_node *n, int in_count);

#endif
