// Control flow.
#include "onnx/lower/call.h"

// Only the branch that is taken is lowered, as the other need not fit the shapes.
static ab_value *lower_if(ab_graph *g, ab_call *c) {
    (void)g;
    const ab_onnx_graph *yes = ab_required_attr(c, "then_branch", ABELE_ATTR_GRAPH)->graph;
    const ab_onnx_graph *no = ab_required_attr(c, "else_branch", ABELE_ATTR_GRAPH)->graph;
    ab_lower_inline(c, ab_known_int(c, 0, "cond") ? yes : no);
    return c->out[0];
}

const ab_operator ab_control_operators[] = {
    {"If", 1, 1, 1, AB_MANY, AB_BOOLS, lower_if, 0},
    {0},
};
