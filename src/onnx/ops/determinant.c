// Determinants, by Gaussian elimination in float64.
//
// Pivoting on the largest of all remaining elements makes the gradient of the elimination right
// for singular matrices too. At a rank of n - 1 only the last pivot is zero, and nothing is divided
// by it. Below that, two factors of the product are zero, and so is the gradient.
#include "onnx/ops/arithmetic.h"

// Up to this size the steps are written out.
#define SMALL_MATRIX 4

// The state of an elimination. Rows and columns stay in place, and are marked as they are used.
enum {
    MATRIX,  // [B, n, n]
    ROWS,    // bool [B, n, 1]: not yet used
    COLUMNS, // bool [B, 1, n]
    PRODUCT, // [B, 1, 1]
    STATE_COUNT
};

// Marks the line at `at` as used, and returns how many unused ones come before it.
static ab_value *use_line(ab_graph *g, ab_value **unused, ab_value *at, int axis) {
    ab_value *positions = ab_positions(g, &(*unused)->type, axis);
    *unused = ab_both(g, *unused, ab_not(g, ab_binary(g, AB_OP_EQ, positions, at)));
    ab_value *before = ab_both(g, *unused, ab_binary(g, AB_OP_LT, positions, at));
    return ab_sum(g, ab_cast(g, before, ABELE_INT64), AB_AXIS(axis));
}

static ab_value *line_at(ab_graph *g, ab_value *x, ab_value *at, int axis) {
    ab_type line = x->type;
    line.dim[axis] = 1;
    return ab_take_along(g, x, ab_broadcast(g, at, &line), axis);
}

static void eliminate(ab_graph *g, ab_value **state) {
    ab_value *a = state[MATRIX], *open = ab_both(g, state[ROWS], state[COLUMNS]);
    ab_value *sizes = ab_where(g, open, ab_unary(g, AB_OP_ABS, a), ab_number(g, a, -1));
    ab_value *best = ab_unsqueeze(g, ab_argmax(g, ab_flatten(g, sizes, 1), 1), 2);
    ab_value *n = ab_number(g, best, (double)a->type.dim[1]);
    ab_value *i = ab_div(g, best, n), *j = ab_binary(g, AB_OP_REM, best, n);
    ab_value *row = line_at(g, a, i, 1), *column = line_at(g, a, j, 2);
    ab_value *pivot = line_at(g, row, j, 2);

    ab_value *swaps = use_line(g, &state[ROWS], i, 1);
    swaps = ab_add(g, swaps, use_line(g, &state[COLUMNS], j, 2));
    ab_value *even = ab_equals(g, ab_binary(g, AB_OP_AND, swaps, ab_number(g, swaps, 1)), 0);
    state[PRODUCT] = ab_mul(g, state[PRODUCT], ab_where(g, even, pivot, ab_neg(g, pivot)));

    ab_value *factors = ab_div(g, column, ab_fill_where(g, ab_equals(g, pivot, 0), 1, pivot));
    ab_value *rest = ab_sub(g, a, ab_mul(g, factors, row));
    state[MATRIX] = ab_mask(g, ab_both(g, state[ROWS], state[COLUMNS]), rest);
}

static ab_value *eliminate_all(ab_graph *g, ab_value **state, int64_t n) {
    if (n <= SMALL_MATRIX) {
        for (int64_t i = 0; i < n; i++) eliminate(g, state);
        return state[PRODUCT];
    }
    ab_draft draft = ab_begin_body(g);
    ab_value **inner = ab_parameters_like(g, &draft, state, STATE_COUNT);
    eliminate(g, inner);
    ab_loop loop = {ab_end_body(g, &draft, inner, STATE_COUNT), state, STATE_COUNT, STATE_COUNT, 0};
    return ab_scan(g, &loop, n, false)[PRODUCT];
}

static ab_value *lower_det(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0];
    ab_expect_rank(g, x, 2, AB_MAX_RANK, "X");
    ab_type result = x->type;
    result.rank -= 2;
    int64_t count = ab_elements(&result), n = x->type.dim[result.rank];
    AB_EXPECT(g, x->type.dim[result.rank + 1] == n, "'X' must hold square matrices, but is %s",
              ab_type_text(&x->type).text);
    if (count == 0 || n == 0) return ab_with_zero_gradient(g, ab_full(g, &result, 1), x);
    ab_value *state[STATE_COUNT];
    x = ab_reshape(g, x, &(ab_type){.rank = 3, .dim = {count, n, n}});
    state[MATRIX] = ab_cast(g, x, ABELE_FLOAT64);
    state[ROWS] = ab_full(g, &(ab_type){ABELE_BOOL, 3, {count, n, 1}}, 1);
    state[COLUMNS] = ab_full(g, &(ab_type){ABELE_BOOL, 3, {count, 1, n}}, 1);
    state[PRODUCT] = ab_full(g, &(ab_type){ABELE_FLOAT64, 3, {count, 1, 1}}, 1);
    return ab_reshape(g, eliminate_all(g, state, n), &result);
}

const ab_operator ab_determinant_operators[] = {
    {"Det", 11, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_det, 0},
    {0},
};
