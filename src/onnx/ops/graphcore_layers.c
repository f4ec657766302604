// The LSTM and the convolutions of the domain ai.graphcore, through the standard's operators.
#include "onnx/lower/standard.h"

// ---- LSTM ----

enum { INPUT, WEIGHTS, BIASES, STATE, LENGTHS };

static void expect_type(ab_graph *g, const ab_call *c, int index, ab_type type) {
    AB_EXPECT(g, !c->in[index] || ab_same_type(&c->in[index]->type, &type),
              "'%s' is %s, but must be %s", c->node->inputs[index],
              ab_type_text(&c->in[index]->type).text, ab_type_text(&type).text);
}

// The gates come as forget, input, cell, output. The standard has input, output, forget, cell.
static ab_value *in_standard_order(ab_graph *g, ab_value *gates) {
    static const int order[] = {1, 3, 0, 2};
    ab_value *parts[4];
    for (int i = 0; i < 4; i++) parts[i] = ab_slice_axis(g, gates, 0, order[i], 1);
    return ab_concat(g, parts, 4, 0);
}

// Some rows of each gate's matrix, as the standard's [1, 4 * hidden, rows].
static ab_value *gate_matrix(ab_graph *g, ab_value *weights, int64_t first, int64_t count) {
    ab_value *rows = ab_move_axis(g, ab_slice_axis(g, weights, 1, first, count), 1, 2);
    return ab_unsqueeze(g, ab_flatten(g, rows, 2), 0);
}

static ab_value *lower_lstm(ab_graph *g, ab_call *c) {
    ab_expect_rank(g, c->in[INPUT], 3, 3, c->node->inputs[INPUT]);
    ab_expect_rank(g, c->in[WEIGHTS], 3, 3, c->node->inputs[WEIGHTS]);
    const ab_type *x = &c->in[INPUT]->type;
    int64_t batch = x->dim[1], width = x->dim[2], hidden = c->in[WEIGHTS]->type.dim[2];
    expect_type(g, c, WEIGHTS, (ab_type){x->dtype, 3, {4, width + hidden, hidden}});
    expect_type(g, c, BIASES, (ab_type){x->dtype, 2, {4, hidden}});
    expect_type(g, c, STATE, (ab_type){x->dtype, 3, {2, batch, hidden}});

    ab_value *weights = in_standard_order(g, c->in[WEIGHTS]);
    ab_standard node = {"LSTM", 14, .in = {c->in[INPUT]},
                        .attrs = {ab_with_int("hidden_size", hidden)}, .more_outputs = 2};
    node.in[1] = gate_matrix(g, weights, 0, width);
    node.in[2] = gate_matrix(g, weights, width, hidden);
    if (c->in[BIASES]) {
        ab_value *biases = ab_flatten(g, in_standard_order(g, c->in[BIASES]), 0);
        node.in[3] = ab_concat(g, (ab_value *[]){biases, ab_full(g, &biases->type, 0)}, 2, 1);
    }
    if (c->in[LENGTHS]) node.in[4] = ab_cast(g, ab_index_input(c, LENGTHS, "seqLens"), ABELE_INT32);
    for (int i = 0; c->in[STATE] && i < 2; i++)
        node.in[5 + i] = ab_slice_axis(g, c->in[STATE], 0, i, 1);

    ab_value **results = ab_lower_standard(c, &node);
    c->out[1] = ab_squeeze(g, results[2], AB_AXIS(0));
    return ab_flag_attr(c, "outputFullSequence", true) ? ab_squeeze(g, results[0], AB_AXIS(1))
                                                       : ab_squeeze(g, results[1], AB_AXIS(0));
}

// ---- MultiConv. Each convolution has three inputs, and its part of each list. ----

// The part for one convolution, which has `count` of all the `total` spatial axes after `before`.
typedef struct {
    int before, count, total;
} share;

static ab_ints own_list(ab_call *c, const char *name, share s, int per_axis) {
    ab_ints all = ab_ints_attr(c, name);
    if (!all.count) return (ab_ints){0};
    AB_EXPECT(c->g, all.count == s.total * per_axis, "'%s' is %s, but must have %d elements", name,
              ab_list_text(all).text, s.total * per_axis);
    return (ab_ints){true, s.count * per_axis, all.at + (ptrdiff_t)s.before * per_axis};
}

// An image with zeros between its elements, `steps` apart, and `pads` of them around it.
static ab_value *spread_out(ab_graph *g, ab_value *x, ab_ints steps, ab_ints pads) {
    ab_type shape = x->type;
    int64_t start[AB_MAX_RANK] = {0}, step[AB_MAX_RANK] = {1, 1};
    for (int i = 0, count = shape.rank - 2; i < count; i++) {
        int64_t after = pads.given ? pads.at[count + i] : 0, *size = &shape.dim[2 + i];
        start[2 + i] = pads.given ? pads.at[i] : 0;
        step[2 + i] = steps.given ? steps.at[i] : 1;
        AB_EXPECT(g, step[2 + i] >= 1 && step[2 + i] <= INT16_MAX,
                  "'inDilations' is %s, but each must be from 1 to %d", ab_list_text(steps).text,
                  INT16_MAX);
        AB_EXPECT(g, (uint64_t)start[2 + i] <= INT32_MAX && (uint64_t)after <= INT32_MAX,
                  "'outPads' is %s, but each must be from 0 to %d", ab_list_text(pads).text,
                  INT32_MAX);
        *size = start[2 + i] + (*size ? (*size - 1) * step[2 + i] + 1 : 0) + after;
    }
    ab_expect_valid(g, &shape);
    return ab_unslice(g, x, &shape, start, step);
}

static ab_value *convolve(ab_graph *g, ab_call *c, int first, share s) {
    ab_value *x = c->in[first], *filters = c->in[first + 1], *bias = c->in[first + 2];
    ab_expect_kind(g, x, AB_FLOATS, c->node->inputs[first]);
    ab_expect_rank(g, filters, x->type.rank, x->type.rank, c->node->inputs[first + 1]);
    expect_type(g, c, first + 2, (ab_type){x->type.dtype, 1, {filters->type.dim[0]}});
    ab_type alike = filters->type;
    alike.dtype = x->type.dtype;
    expect_type(g, c, first + 1, alike);
    int64_t groups = ab_max64(x->type.dim[1] / ab_max64(filters->type.dim[1], 1), 1);
    x = spread_out(g, ab_widen(g, x), own_list(c, "inDilations", s, 1), (ab_ints){0});
    ab_standard node = {"Conv", 11, .in = {x, ab_widen(g, filters)},
                        .attrs = {ab_with_int("group", groups),
                                  ab_with_ints("dilations", own_list(c, "dilations", s, 1)),
                                  ab_with_ints("pads", own_list(c, "pads", s, 2)),
                                  ab_with_ints("strides", own_list(c, "strides", s, 1))}};
    ab_value *y = *ab_lower_standard(c, &node);
    y = spread_out(g, y, (ab_ints){0}, own_list(c, "outPads", s, 2));
    if (bias) y = ab_add(g, y, ab_along(g, ab_widen(g, bias), 1, y->type.rank));
    return ab_cast(g, y, alike.dtype);
}

static ab_value *lower_multi_conv(ab_graph *g, ab_call *c) {
    int64_t count = ab_int_attr(c, "numConvs", c->out_count);
    AB_EXPECT(g, count == c->out_count && (c->in_count + 1) / 3 == count && c->in_count % 3 != 1,
              "%d inputs and %d outputs do not fit %" PRId64 " convolutions", c->in_count,
              c->out_count, count);
    share s = {0};
    for (int i = 0; i < c->in_count; i += 3) {
        AB_EXPECT(g, c->in[i] && c->in[i + 1], "convolution %d lacks its data or weights", i / 3);
        ab_expect_rank(g, c->in[i], 3, AB_MAX_RANK, c->node->inputs[i]);
        s.total += c->in[i]->type.rank - 2;
    }
    for (int i = 0; i < c->in_count; i += 3, s.before += s.count) {
        s.count = c->in[i]->type.rank - 2;
        c->out[i / 3] = convolve(g, c, i, s);
    }
    return c->out[0];
}

const ab_operator ab_graphcore_layers_operators[] = {
    {"ai.graphcore.LSTM", 0, 2, 5, 2, AB_FLOATS, lower_lstm, 0},
    {"ai.graphcore.MultiConv", 0, 2, AB_MANY, AB_MANY, AB_FLOATS | AB_OMITS_ANY, lower_multi_conv,
     0},
    {0},
};
