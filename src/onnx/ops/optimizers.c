// The optimizers of ONNX's training domain, which compute new tensors like any other operator.
#include "onnx/lower/call.h"

// The inputs are R and T, then lists of equal length: the tensors X, their gradients G, and one or
// two of state. The outputs are the new X and the new state.
typedef struct {
    ab_value *rate, *count; // R and T, as float64 scalars
    ab_value *x, *gradient; // with the regularising term
    ab_value *state[2];
} update;

// A float64 scalar in the type of x.
static ab_value *scaled_by(ab_graph *g, ab_value *x, ab_value *factor) {
    return ab_mul(g, x, ab_cast(g, factor, x->type.dtype));
}

static ab_value *is_later_step(ab_graph *g, const update *u) {
    return ab_binary(g, AB_OP_LT, ab_number(g, u->count, 0), u->count);
}

// x - rate * direction / (sqrt(squares) + epsilon)
static void adaptive_step(ab_graph *g, ab_call *c, update *u, ab_value *direction,
                          ab_value *squares) {
    ab_value *size =
        ab_shift(g, ab_unary(g, AB_OP_SQRT, squares), ab_float_attr(c, "epsilon", 1e-6F));
    u->x = ab_sub(g, u->x, scaled_by(g, ab_div(g, direction, size), u->rate));
}

static void adagrad(ab_graph *g, ab_call *c, update *u) {
    ab_value *decay = ab_scale(g, u->count, ab_float_attr(c, "decay_factor", 0));
    u->rate = ab_div(g, u->rate, ab_shift(g, decay, 1));
    u->state[0] = ab_add(g, u->state[0], ab_mul(g, u->gradient, u->gradient));
    adaptive_step(g, c, u, u->gradient, u->state[0]);
}

static ab_value *moving_average(ab_graph *g, ab_value *average, ab_value *x, double kept) {
    ab_value *old = ab_scale(g, average, kept);
    return ab_add(g, old, ab_scale(g, x, 1 - kept));
}

// 1 - kept^T, or 1 in the first step.
static ab_value *warmed_share(ab_graph *g, const update *u, double kept) {
    ab_value *cold = ab_binary(g, AB_OP_POW, ab_number(g, u->count, kept), u->count);
    return ab_shift(g, ab_neg(g, ab_mask(g, is_later_step(g, u), cold)), 1);
}

static void adam(ab_graph *g, ab_call *c, update *u) {
    double alpha = ab_float_attr(c, "alpha", 0.9F), beta = ab_float_attr(c, "beta", 0.999F);
    u->state[0] = moving_average(g, u->state[0], u->gradient, alpha);
    u->state[1] = moving_average(g, u->state[1], ab_mul(g, u->gradient, u->gradient), beta);
    u->rate = ab_mul(g, u->rate, ab_unary(g, AB_OP_SQRT, warmed_share(g, u, beta)));
    u->rate = ab_div(g, u->rate, warmed_share(g, u, alpha));
    adaptive_step(g, c, u, u->state[0], u->state[1]);
    u->x = ab_scale(g, u->x, 1 - ab_float_attr(c, "norm_coefficient_post", 0));
}

static void momentum(ab_graph *g, ab_call *c, update *u) {
    ab_required_attr(c, "norm_coefficient", ABELE_ATTR_FLOAT);
    ab_required_attr(c, "mode", ABELE_ATTR_STRING);
    double alpha = ab_required_attr(c, "alpha", ABELE_ATTR_FLOAT)->f;
    double beta = ab_required_attr(c, "beta", ABELE_ATTR_FLOAT)->f;
    ab_value *share = ab_fill_where(g, is_later_step(g, u), beta, ab_number(g, u->count, 1));
    ab_value *fresh = scaled_by(g, u->gradient, share);
    ab_value *direction = u->state[0] = ab_add(g, ab_scale(g, u->state[0], alpha), fresh);
    if (ab_choice_attr(c, "mode", "standard, nesterov"))
        direction = ab_add(g, u->gradient, ab_scale(g, direction, alpha));
    u->x = ab_sub(g, u->x, scaled_by(g, direction, u->rate));
}

enum { ADAGRAD, ADAM, MOMENTUM };

static const struct {
    int states;
    void (*apply)(ab_graph *g, ab_call *c, update *u);
} rules[] = {[ADAGRAD] = {1, adagrad}, [ADAM] = {2, adam}, [MOMENTUM] = {1, momentum}};

static ab_value *listed_input(ab_graph *g, const ab_call *c, int index) {
    ab_expect_kind(g, c->in[index], AB_FLOATS, c->node->inputs[index]);
    return ab_widen(g, c->in[index]);
}

static ab_value *lower_optimizer(ab_graph *g, ab_call *c) {
    int states = rules[c->variant].states, count = (c->in_count - 2) / (2 + states);
    AB_EXPECT(g, c->in_count == 2 + count * (2 + states) && c->out_count == count * (1 + states),
              "it has %d inputs and %d outputs, but needs R and T, and then %d inputs and %d "
              "outputs for each tensor",
              c->in_count, c->out_count, 2 + states, 1 + states);
    ab_index_input(c, 1, "T");
    ab_value *rate = ab_cast(g, ab_scalar_input(c, 0, "R"), ABELE_FLOAT64);
    ab_value *steps = ab_cast(g, ab_scalar_input(c, 1, "T"), ABELE_FLOAT64);
    double decay = ab_float_attr(c, "norm_coefficient", 0);
    for (int i = 0; i < count; i++) {
        update u = {.rate = rate, .count = steps, .x = listed_input(g, c, 2 + i)};
        u.gradient = listed_input(g, c, 2 + count + i);
        u.gradient = ab_add(g, u.gradient, ab_scale(g, u.x, decay));
        for (int k = 0; k < states; k++) u.state[k] = listed_input(g, c, 2 + (2 + k) * count + i);
        rules[c->variant].apply(g, c, &u);
        for (int k = 0; k <= states; k++)
            c->out[k * count + i] = ab_cast(g, k ? u.state[k - 1] : u.x, c->in[2 + i]->type.dtype);
    }
    return c->out[0];
}

const ab_operator ab_optimizers_operators[] = {
    {"ai.onnx.preview.training.Adagrad", 0, 5, AB_MANY, AB_MANY, AB_FLOATS, lower_optimizer,
     ADAGRAD},
    {"ai.onnx.preview.training.Adam", 0, 6, AB_MANY, AB_MANY, AB_FLOATS, lower_optimizer, ADAM},
    {"ai.onnx.preview.training.Momentum", 0, 5, AB_MANY, AB_MANY, AB_FLOATS, lower_optimizer,
     MOMENTUM},
    {0},
};
