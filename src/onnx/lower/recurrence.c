#include "onnx/lower/recurrence.h"

#include "onnx/lower/interpolate.h"

// A scan copies its results on each trip and computes its gates again going back, but the program
// of steps that are written out grows with their number.
#define MAX_WRITTEN_OUT 64

// ---- Steps ----

static ab_value **write_out(ab_graph *g, const ab_steps *s, int64_t length) {
    ab_value **in = AB_ALLOC(g, ab_value *, (size_t)s->count);
    ab_value **out = AB_ALLOC(g, ab_value *, (size_t)s->results);
    ab_value **slices = AB_ALLOC(g, ab_value *, (size_t)(s->results * length));
    for (int i = 0; i < s->count; i++) in[i] = s->operands[i];
    for (int64_t trip = 0; trip < length; trip++) {
        int64_t at = s->reverse ? length - 1 - trip : trip;
        for (int i = s->carried; i < s->carried + s->scanned; i++)
            if (in[i]) in[i] = ab_unstack(g, s->operands[i], at);
        s->step(g, s->context, in, out);
        for (int k = 0; k < s->results; k++)
            *(k < s->carried ? &in[k] : &slices[k * length + at]) = out[k];
    }
    for (int k = s->carried; k < s->results; k++)
        out[k] = ab_stack(g, &slices[k * length], length, &out[k]->type);
    return out;
}

static ab_value **scan(ab_graph *g, const ab_steps *s, int64_t length) {
    ab_value **in = AB_ALLOC(g, ab_value *, (size_t)s->count);
    ab_value **out = AB_ALLOC(g, ab_value *, (size_t)s->results);
    ab_value **operands = AB_ALLOC(g, ab_value *, (size_t)s->count);
    ab_loop loop = {.operands = operands, .carried = s->carried};
    ab_draft draft = ab_begin_body(g);
    for (int i = 0; i < s->count; i++) {
        ab_value *x = s->operands[i];
        if (!x) continue;
        bool scanned = i >= s->carried && i < s->carried + s->scanned;
        ab_type type = scanned ? ab_slice_type(&x->type) : x->type;
        in[i] = ab_parameter(g, &draft, &type);
        operands[loop.count++] = x;
        loop.scanned += scanned;
    }
    s->step(g, s->context, in, out);
    loop.body = ab_end_body(g, &draft, out, s->results);
    return ab_scan(g, &loop, length, s->reverse);
}

ab_value **ab_take_steps(ab_graph *g, const ab_steps *steps) {
    int64_t length = steps->operands[steps->carried]->type.dim[0];
    return (length > 0 && length <= MAX_WRITTEN_OUT ? write_out : scan)(g, steps, length);
}

// ---- Cells ----

// The operands of a step. Only an LSTM has the first.
enum { CELL, HIDDEN, PROJECTED, IS_LIVE, WEIGHTS, LATE_WEIGHTS, EXTRA, OPERAND_COUNT };

enum { GATE_FUNCTION, CELL_FUNCTION, OUTPUT_FUNCTION };

static int first_operand(const ab_recurrence *l) { return l->cell == AB_LSTM_CELL ? CELL : HIDDEN; }

static ab_value *activate(ab_graph *g, const ab_recurrence *l, int which, ab_value *x) {
    if (l->clip > 0 && which != OUTPUT_FUNCTION) x = ab_hold_within(g, x, -l->clip, l->clip);
    if (l->activate) return l->activate(g, l->context, which, x);
    bool is_gate = which == GATE_FUNCTION && l->cell != AB_PLAIN_CELL;
    return ab_unary(g, is_gate ? AB_OP_SIGMOID : AB_OP_TANH, x);
}

// The columns of `count` gates.
static ab_value *gates_of(ab_graph *g, const ab_recurrence *l, ab_value *x, int first, int count) {
    int64_t units = l->r->type.dim[0];
    return ab_slice_axis(g, x, x->type.rank - 1, first * units, count * units);
}

static ab_value *plus(ab_graph *g, ab_value *x, ab_value *y) {
    return x && y ? ab_add(g, x, y) : x ? x : y;
}

static ab_value *gru_step(ab_graph *g, const ab_recurrence *l, ab_value *const *in) {
    ab_value *h = in[HIDDEN], *products = plus(g, ab_matmul(g, h, in[WEIGHTS]), in[EXTRA]);
    ab_value *gate[2];
    for (int i = 0; i < 2; i++) {
        int place = i == 0 ? l->gates.input : l->gates.output;
        ab_value *own = gates_of(g, l, in[PROJECTED], place, 1);
        gate[i] = activate(g, l, GATE_FUNCTION, ab_add(g, own, gates_of(g, l, products, place, 1)));
    }
    ab_value *kept = l->linear_before_reset ? ab_mul(g, gate[1], gates_of(g, l, products, 2, 1))
                                            : ab_matmul(g, ab_mul(g, gate[1], h), in[LATE_WEIGHTS]);
    kept = ab_add(g, gates_of(g, l, in[PROJECTED], 2, 1), kept);
    ab_value *fresh = activate(g, l, CELL_FUNCTION, kept);
    return ab_add(g, fresh, ab_mul(g, gate[0], ab_sub(g, h, fresh)));
}

static ab_value *lstm_gate(ab_graph *g, const ab_recurrence *l, ab_value *sums, int gate,
                           ab_value *peepholes, int peephole, ab_value *cell) {
    ab_value *seen = peepholes ? ab_mul(g, gates_of(g, l, peepholes, peephole, 1), cell) : NULL;
    return activate(g, l, GATE_FUNCTION, plus(g, gates_of(g, l, sums, gate, 1), seen));
}

static void lstm_step(ab_graph *g, const ab_recurrence *l, ab_value *const *in, ab_value **next) {
    ab_value *sums = ab_add(g, ab_matmul(g, in[HIDDEN], in[WEIGHTS]), in[PROJECTED]);
    ab_value *input = lstm_gate(g, l, sums, l->gates.input, in[EXTRA], 0, in[CELL]);
    ab_value *forget = l->input_forget
                           ? ab_one_minus(g, input)
                           : lstm_gate(g, l, sums, l->gates.forget, in[EXTRA], 2, in[CELL]);
    ab_value *fresh = activate(g, l, CELL_FUNCTION, gates_of(g, l, sums, l->gates.cell, 1));
    ab_value *kept = ab_mul(g, forget, in[CELL]);
    next[CELL] = ab_add(g, kept, ab_mul(g, input, fresh));
    ab_value *output = lstm_gate(g, l, sums, l->gates.output, in[EXTRA], 1, next[CELL]);
    next[HIDDEN] = ab_mul(g, output, activate(g, l, OUTPUT_FUNCTION, next[CELL]));
}

static void step(ab_graph *g, const void *context, ab_value *const *given, ab_value **out) {
    const ab_recurrence *l = context;
    int first = first_operand(l);
    ab_value *in[OPERAND_COUNT] = {0}, *next[HIDDEN + 1] = {0};
    for (int i = first; i < OPERAND_COUNT; i++) in[i] = given[i - first];
    if (l->cell == AB_LSTM_CELL)
        lstm_step(g, l, in, next);
    else if (l->cell == AB_GRU_CELL)
        next[HIDDEN] = gru_step(g, l, in);
    else
        next[HIDDEN] = activate(g, l, GATE_FUNCTION,
                                ab_add(g, ab_matmul(g, in[HIDDEN], in[WEIGHTS]), in[PROJECTED]));
    for (int i = first; i <= HIDDEN; i++)
        *out++ = in[IS_LIVE] ? ab_where(g, in[IS_LIVE], next[i], in[i]) : next[i];
    *out = in[IS_LIVE] ? ab_mask(g, in[IS_LIVE], next[HIDDEN]) : next[HIDDEN];
}

// bool [T, B, 1]
static ab_value *live_steps(ab_graph *g, ab_value *lengths, int64_t steps) {
    lengths = ab_cast(g, lengths, ABELE_INT64);
    ab_guard_range(g, lengths, 0, (double)steps, "sequence_lens");
    ab_value *times = ab_along(g, ab_table_positions(g, steps), 0, 3);
    return ab_binary(g, AB_OP_LT, times, ab_unsqueeze(g, lengths, 1));
}

ab_recurred ab_recur(ab_graph *g, const ab_recurrence *l) {
    ab_value *x = l->x, *bias = l->bias, *in[OPERAND_COUNT] = {0};
    ab_type state = {x->type.dtype, 2, {x->type.dim[1], l->r->type.dim[0]}};
    in[CELL] = l->c ? l->c : ab_full(g, &state, 0);
    in[HIDDEN] = l->h ? l->h : ab_full(g, &state, 0);
    in[WEIGHTS] = l->r;
    in[EXTRA] = l->peepholes;
    if (l->lengths) {
        in[IS_LIVE] = live_steps(g, l->lengths, x->type.dim[0]);
        x = ab_mask(g, in[IS_LIVE], x); // the padding may hold anything
    }
    if (l->cell == AB_GRU_CELL && l->linear_before_reset)
        in[EXTRA] = l->hidden_bias;
    else
        bias = plus(g, bias, l->hidden_bias);
    if (l->cell == AB_GRU_CELL && !l->linear_before_reset) {
        in[WEIGHTS] = gates_of(g, l, l->r, 0, 2);
        in[LATE_WEIGHTS] = gates_of(g, l, l->r, 2, 1);
    }
    // As one matrix, the steps are one product however they lie.
    ab_type gates = {x->type.dtype, 3, {x->type.dim[0], x->type.dim[1], l->w->type.dim[1]}};
    in[PROJECTED] = ab_reshape(g, plus(g, ab_matmul(g, ab_flatten(g, x, 2), l->w), bias), &gates);

    int first = first_operand(l), carried = PROJECTED - first;
    ab_steps steps = {step,    l, in + first,  OPERAND_COUNT - first,
                      carried, 2, carried + 1, l->reverse};
    ab_value **out = ab_take_steps(g, &steps);
    return (ab_recurred){out[carried], out[carried - 1], first == CELL ? out[0] : NULL};
}
