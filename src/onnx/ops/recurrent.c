// RNN, GRU and LSTM.
#include <strings.h>

#include "onnx/lower/gate_order.h"
#include "onnx/ops/activation.h"

enum { X, W, R, BIAS, LENGTHS, INITIAL_H, INITIAL_C, PEEPHOLES };
enum { FORWARD, REVERSE, BOTH_WAYS };

static const int gate_counts[] = {[AB_PLAIN_CELL] = 1, [AB_GRU_CELL] = 3, [AB_LSTM_CELL] = 4};
static const int function_counts[] = {[AB_PLAIN_CELL] = 1, [AB_GRU_CELL] = 2, [AB_LSTM_CELL] = 3};

// ---- Activations ----

typedef enum {
    RELU,
    TANH,
    SIGMOID,
    AFFINE,
    LEAKY_RELU,
    THRESHOLDED_RELU,
    SCALED_TANH,
    HARD_SIGMOID,
    ELU,
    SOFTSIGN,
    SOFTPLUS,
} curve;

typedef struct {
    const char *name;
    curve curve;
    int count;
    double parameters[2]; // alpha and beta
} activation;

static const activation standard_activations[] = {
    {"Relu", RELU, 0, {0}},
    {"Tanh", TANH, 0, {0}},
    {"Sigmoid", SIGMOID, 0, {0}},
    {"Affine", AFFINE, 2, {1, 0}},
    {"LeakyRelu", LEAKY_RELU, 1, {0.01F}},
    {"ThresholdedRelu", THRESHOLDED_RELU, 1, {1}},
    {"ScaledTanh", SCALED_TANH, 2, {1, 1}},
    {"HardSigmoid", HARD_SIGMOID, 2, {0.2F, 0.5}},
    {"Elu", ELU, 1, {1}},
    {"Softsign", SOFTSIGN, 0, {0}},
    {"Softplus", SOFTPLUS, 0, {0}},
};

static ab_value *activate(ab_graph *g, const void *context, int which, ab_value *x) {
    const activation *a = (const activation *)context + which;
    double alpha = a->parameters[0], beta = a->parameters[1];
    switch (a->curve) {
    case RELU: return ab_unary(g, AB_OP_RELU, x);
    case TANH: return ab_unary(g, AB_OP_TANH, x);
    case SIGMOID: return ab_unary(g, AB_OP_SIGMOID, x);
    case AFFINE: return ab_shift(g, ab_scale(g, x, alpha), beta);
    case LEAKY_RELU: return ab_leaky(g, x, ab_number(g, x, alpha));
    case THRESHOLDED_RELU: return ab_thresholded(g, x, alpha);
    case SCALED_TANH: return ab_scale(g, ab_unary(g, AB_OP_TANH, ab_scale(g, x, beta)), alpha);
    case HARD_SIGMOID: return ab_hard_sigmoid(g, x, alpha, beta);
    case ELU: return ab_elu(g, x, alpha, 1);
    case SOFTSIGN: return ab_softsign(g, x);
    default: return ab_softplus(g, x);
    }
}

static activation find_activation(ab_graph *g, const char *name) {
    for (size_t i = 0; i < AB_LEN(standard_activations); i++)
        if (strcasecmp(standard_activations[i].name, name) == 0) return standard_activations[i];
    ab_raise(g, ABELE_INVALID, "'activations' holds '%s', which is no activation of the standard",
             name);
}

// The functions of all directions, or NULL for the defaults. Those that have a parameter take the
// next of its list, while there is one.
static const activation *read_activations(ab_graph *g, ab_call *c, int directions) {
    const ab_onnx_attr *lists[] = {ab_find_attr(c, "activation_alpha", ABELE_ATTR_FLOATS),
                                   ab_find_attr(c, "activation_beta", ABELE_ATTR_FLOATS)};
    const ab_onnx_attr *names = ab_find_attr(c, "activations", ABELE_ATTR_STRINGS);
    if (!names || !names->count) return NULL;
    size_t count = (size_t)directions * (size_t)function_counts[c->variant], taken[2] = {0};
    // An RNN's default has two, whatever its direction.
    AB_EXPECT(g, names->count == count || (c->variant == AB_PLAIN_CELL && names->count == 2),
              "'activations' has %zu elements, but must have %zu", names->count, count);
    activation *all = AB_ALLOC(g, activation, count);
    for (size_t i = 0; i < count; i++) {
        all[i] = find_activation(g, names->strings[i]);
        for (int k = 0; k < 2; k++)
            if (k < all[i].count && lists[k] && taken[k] < lists[k]->count)
                all[i].parameters[k] = lists[k]->floats[taken[k]++];
    }
    return all;
}

// ---- The layer ----

// What all directions share.
static ab_recurrence read_cell(ab_graph *g, ab_call *c) {
    ab_recurrence l = {.cell = (ab_cell)c->variant};
    const ab_onnx_attr *clip = ab_find_attr(c, "clip", ABELE_ATTR_FLOAT);
    l.clip = clip ? clip->f : 0;
    AB_EXPECT(g, !clip || l.clip > 0, "'clip' is %g, but must be above 0", l.clip);
    if (c->opset < 7) ab_int_attr(c, "output_sequence", 0); // it only says whether Y may be omitted
    l.linear_before_reset = l.cell == AB_GRU_CELL && ab_int_attr(c, "linear_before_reset", 0);
    l.input_forget = l.cell == AB_LSTM_CELL && ab_flag_attr(c, "input_forget", false);
    return l;
}

// An input of numbers, widened, or NULL if it is omitted.
static ab_value *numbers(ab_graph *g, ab_call *c, int index, const char *what, ab_type shape) {
    ab_value *x = index < c->in_count ? c->in[index] : NULL;
    if (!x) return NULL;
    AB_EXPECT(g, x->type.dtype == c->in[X]->type.dtype,
              "'X' is %s and '%s' is %s, but they must have one element type",
              ab_type_text(&c->in[X]->type).text, what, ab_type_text(&x->type).text);
    ab_expect_dims(g, x, &shape, what);
    return ab_widen(g, x);
}

static ab_value *direction_of(ab_graph *g, ab_value *x, int direction) {
    return x ? ab_unstack(g, x, direction) : NULL;
}

// The operands of all directions, each with an axis of them in front.
static ab_recurrence read_operands(ab_graph *g, ab_call *c, int64_t directions, bool batch_first) {
    ab_expect_rank(g, c->in[X], 3, 3, "X");
    ab_expect_rank(g, c->in[R], 3, 3, "R");
    int64_t samples = c->in[X]->type.dim[!batch_first], inputs = c->in[X]->type.dim[2];
    int64_t units = c->in[R]->type.dim[2], rows = gate_counts[c->variant] * units;
    int64_t declared = ab_int_attr(c, "hidden_size", units);
    AB_EXPECT(g, declared == units, "'hidden_size' is %" PRId64 ", but 'R' has shape %s", declared,
              ab_shape_text(&c->in[R]->type).text);
    ab_recurrence all = {.x = ab_move_axis(g, ab_widen(g, c->in[X]), batch_first, 0)};
    all.w = numbers(g, c, W, "W", (ab_type){.rank = 3, .dim = {directions, rows, inputs}});
    all.r = numbers(g, c, R, "R", (ab_type){.rank = 3, .dim = {directions, rows, units}});
    all.w = ab_move_axis(g, all.w, 1, 2);
    all.r = ab_move_axis(g, all.r, 1, 2);
    ab_value *both = numbers(g, c, BIAS, "B", (ab_type){.rank = 2, .dim = {directions, 2 * rows}});
    all.bias = both ? ab_slice_axis(g, both, 1, 0, rows) : NULL;
    all.hidden_bias = both ? ab_slice_axis(g, both, 1, rows, rows) : NULL;
    all.peepholes =
        numbers(g, c, PEEPHOLES, "P", (ab_type){.rank = 2, .dim = {directions, 3 * units}});
    ab_type state = {.rank = 3, .dim = {samples, samples, units}};
    state.dim[batch_first] = directions;
    all.h = numbers(g, c, INITIAL_H, "initial_h", state);
    all.c = numbers(g, c, INITIAL_C, "initial_c", state);
    if (all.h) all.h = ab_move_axis(g, all.h, batch_first, 0);
    if (all.c) all.c = ab_move_axis(g, all.c, batch_first, 0);
    if (c->in[LENGTHS]) {
        all.lengths = ab_index_input(c, LENGTHS, "sequence_lens");
        ab_expect_vector(g, all.lengths, samples, "sequence_lens");
    }
    return all;
}

// A sample of no steps ends with zeros, as in ONNX Runtime.
static ab_value *last_state(ab_graph *g, const ab_recurrence *l, ab_value *state, int axis) {
    if (l->lengths)
        state = ab_fill_where(g, ab_unsqueeze(g, ab_equals(g, l->lengths, 0), 1), 0, state);
    return ab_unsqueeze(g, state, axis);
}

static ab_value *lower_recurrent(ab_graph *g, ab_call *c) {
    int way = ab_choice_attr(c, "direction", "forward, reverse, bidirectional");
    int directions = way == BOTH_WAYS ? 2 : 1;
    bool batch_first = c->opset >= 14 && ab_flag_attr(c, "layout", false);
    const activation *activations = read_activations(g, c, directions);
    ab_recurrence all = read_operands(g, c, directions, batch_first), l = read_cell(g, c);
    l.x = all.x;
    l.lengths = all.lengths;
    l.activate = activations ? activate : NULL;
    ab_value *y[2], *h[2], *cells[2];
    for (int i = 0; i < directions; i++) {
        l.w = direction_of(g, all.w, i);
        l.r = direction_of(g, all.r, i);
        l.bias = direction_of(g, all.bias, i);
        l.hidden_bias = direction_of(g, all.hidden_bias, i);
        l.peepholes = direction_of(g, all.peepholes, i);
        l.h = direction_of(g, all.h, i);
        l.c = direction_of(g, all.c, i);
        l.reverse = way == REVERSE || i == 1;
        if (activations) l.context = &activations[(ptrdiff_t)i * function_counts[l.cell]];
        l.gates = (ab_lstm_gates){0, 1, 2, 3};
        ab_keep_gate_order(g, &l, c->in[W], c->in[R], i);
        ab_recurred own = ab_recur(g, &l);
        y[i] = ab_unsqueeze(g, own.y, 2);
        h[i] = last_state(g, &l, own.h, batch_first);
        cells[i] = own.c ? last_state(g, &l, own.c, batch_first) : NULL;
    }
    abele_dtype dtype = c->in[X]->type.dtype;
    c->out[1] = ab_cast(g, ab_concat(g, h, directions, batch_first), dtype);
    if (l.cell == AB_LSTM_CELL)
        c->out[2] = ab_cast(g, ab_concat(g, cells, directions, batch_first), dtype);
    // The directions lie side by side, which is how the next layer reads them.
    ab_value *steps = ab_cast(g, ab_concat(g, y, directions, 2), dtype);
    return ab_move_axis(g, steps, 1, batch_first ? 0 : 2);
}

const ab_operator ab_recurrent_operators[] = {
    {"GRU", 3, 3, 6, 2, AB_FLOATS, lower_recurrent, AB_GRU_CELL},
    {"LSTM", 1, 3, 8, 3, AB_FLOATS, lower_recurrent, AB_LSTM_CELL},
    {"RNN", 1, 3, 6, 2, AB_FLOATS, lower_recurrent, AB_PLAIN_CELL},
    {0},
};
