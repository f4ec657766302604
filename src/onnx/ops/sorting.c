// Operators that sort, or that select by the data. Of a shape that depends on the data, only the
// count is decided, so one program serves all data with that count.
#include "onnx/ops/sorting.h"

#include <math.h>

#include "base/element.h"
#include "ir/decide.h"
#include "onnx/ops/indexing.h"

// With shorter runs, narrowing down a top k saves nothing over sorting the whole axis.
#define SHORTEST_RUN 4

ab_value *ab_index_output(ab_call *c, ab_value *positions) {
    bool narrow = c->shared->lowering->dialect & AB_INT32_INDICES;
    return narrow ? ab_cast(c->g, positions, ABELE_INT32) : positions;
}

static ab_value *at_most(ab_graph *g, ab_value *x, int64_t limit) {
    return ab_binary(g, AB_OP_MIN, x, ab_int_scalar(g, ABELE_INT64, limit));
}

static ab_value *int_vector(ab_graph *g, int64_t count, int64_t number) {
    return ab_full(g, &(ab_type){ABELE_INT64, 1, {count}}, (double)number);
}

static int64_t decide_count(ab_graph *g, ab_value *count, const char *what) {
    return ab_load_int(ab_decide(g, count, what), ABELE_INT64, 0);
}

// ---- Sorting and searching ----

// The k largest of each row lie in the k runs with the largest maxima, or in what is left after the
// last whole run. Returns those positions in ascending order.
static ab_value *candidates(ab_graph *g, ab_value *x, int64_t k, int64_t run) {
    int last = x->type.rank - 1;
    int64_t size = x->type.dim[last], whole = size - size % run;
    ab_type runs = ab_insert_dim(g, &x->type, last, whole / run), rest = x->type;
    runs.dim[last + 1] = run;
    rest.dim[last] = size - whole;
    ab_value *peaks = ab_reshape(g, ab_slice_axis(g, x, last, 0, whole), &runs);
    peaks = ab_reduce(g, AB_OP_LARGEST, peaks, AB_AXIS(last + 1));
    ab_value *best = ab_slice_axis(g, ab_argsort(g, peaks, last, true), last, 0, k);
    best = ab_take_along(g, best, ab_argsort(g, best, last, false), last);
    ab_value *parts[2] = {ab_scale(g, best, (double)run)};
    ab_type listed = x->type;
    listed.dim[last] = k * run;
    parts[0] = ab_reshape(g, ab_add(g, parts[0], ab_iota(g, ABELE_INT64, run)), &listed);
    parts[1] = ab_shift(g, ab_iota(g, ABELE_INT64, size - whole), (double)whole);
    parts[1] = ab_broadcast(g, parts[1], &rest);
    return ab_concat(g, parts, 2, last);
}

// The positions of the k largest or smallest elements along an axis, best first. NaN is the
// largest, and of equals the earlier comes first.
static ab_value *top_k(ab_graph *g, ab_value *x, int axis, int64_t k, bool largest) {
    AB_EXPECT(g, k >= 0 && k <= x->type.dim[axis],
              "cannot take the top %" PRId64 " along axis %d of shape %s", k, axis,
              ab_shape_text(&x->type).text);
    if (k == 1 && largest) return ab_argmax(g, x, axis);
    int last = x->type.rank - 1;
    int64_t run = k ? (int64_t)sqrt((double)x->type.dim[axis] / (double)k) : 0;
    if (!largest || run < SHORTEST_RUN || x->type.rank == AB_MAX_RANK)
        return ab_slice_axis(g, ab_argsort(g, x, axis, largest), axis, 0, k);
    x = ab_move_axis(g, x, axis, last);
    ab_value *few = candidates(g, x, k, run);
    ab_value *order = ab_argsort(g, ab_take_along(g, x, few, last), last, true);
    return ab_move_axis(g, ab_take_along(g, few, ab_slice_axis(g, order, last, 0, k), last), last,
                        axis);
}

// A binary search, which finds one bit of each count at a time.
ab_value *ab_count_below(ab_graph *g, ab_value *sorted, ab_value *x, bool inclusive) {
    int64_t size = sorted->type.dim[sorted->type.rank - 1];
    ab_value *count = ab_broadcast(g, ab_int_scalar(g, ABELE_INT64, 0), &x->type);
    for (int64_t step = AB_MAX_ELEMENTS; step; step /= 2) {
        if (step > size) continue;
        ab_value *more = at_most(g, ab_shift(g, count, (double)step), size);
        ab_value *last = ab_shift(g, more, -1);
        ab_value *probe = sorted->type.rank == 1 ? ab_gather(g, sorted, last, 0)
                                                 : ab_take_per_row(g, sorted, last);
        count = ab_where(g, ab_binary(g, inclusive ? AB_OP_LE : AB_OP_LT, probe, x), more, count);
    }
    return count;
}

// For each element of a matrix, how many distinct ones in its column are smaller. NaNs are alike.
static ab_value *rank_in_columns(ab_graph *g, ab_value *x) {
    int64_t count = x->type.dim[0];
    ab_value *order = ab_argsort(g, x, 0, false), *sorted = ab_take_along(g, x, order, 0);
    ab_value *earlier = ab_slice_axis(g, sorted, 0, 0, count - 1);
    ab_value *later = ab_slice_axis(g, sorted, 0, 1, count - 1);
    ab_value *is_number = ab_binary(g, AB_OP_EQ, earlier, earlier);
    ab_value *rises = ab_both(g, is_number, ab_not(g, ab_binary(g, AB_OP_EQ, earlier, later)));
    ab_value *steps = ab_unslice(g, ab_cast(g, rises, ABELE_INT64), &x->type, (int64_t[]){1, 0},
                                 (int64_t[]){1, 1});
    return ab_take_along(g, ab_cumsum(g, steps, 0), ab_argsort(g, order, 0, false), 0);
}

// Each round takes the ranks of two neighbouring columns as the digits of one.
ab_value *ab_rank_rows(ab_graph *g, ab_value *rows) {
    int64_t count = rows->type.dim[0];
    if (count < 2 || rows->type.dim[1] == 0) return int_vector(g, count, 0);
    ab_value *ranks = rank_in_columns(g, rows);
    while (ranks->type.dim[1] > 1) {
        int64_t pairs = ab_ceil_div(ranks->type.dim[1], 2);
        ranks = ab_fit_axis(g, ranks, 1, 2 * pairs);
        ranks = ab_reshape(g, ranks, &(ab_type){.rank = 3, .dim = {count, pairs, 2}});
        ab_value *terms = ab_mul(g, ranks, ab_int_list(g, (int64_t[]){count, 1}, 2));
        ranks = rank_in_columns(g, ab_flatten(g, ab_sum(g, terms, AB_AXIS(2)), 1));
    }
    return ab_as_vector(g, ranks);
}

static ab_value *lower_top_k(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0];
    AB_EXPECT(g, !c->in[1] == (c->opset < 10), "'k' must be an %s in opset %d",
              c->in[1] ? "attribute" : "input", c->opset);
    if (c->in[1]) ab_index_input(c, 1, "K");
    int64_t k = c->in[1] ? ab_known_int(c, 1, "K") : ab_required_attr(c, "k", ABELE_ATTR_INT)->i;
    bool largest = c->opset < 11 || ab_flag_attr(c, "largest", true);
    if (c->opset >= 11) ab_flag_attr(c, "sorted", true); // any order is allowed without it
    int axis = ab_axis_attr(c, -1, x->type.rank);
    ab_value *positions = top_k(g, x, axis, k, largest);
    c->out[1] = ab_index_output(c, positions);
    return ab_take_along(g, x, positions, axis);
}

// The gradient of each distinct value goes to its first occurrence.
static ab_value *lower_unique(ab_graph *g, ab_call *c) {
    bool whole = !ab_find_attr(c, "axis", ABELE_ATTR_INT);
    ab_value *x = whole ? ab_as_vector(g, c->in[0]) : c->in[0];
    int axis = ab_axis_attr(c, 0, x->type.rank);
    int64_t size = x->type.dim[axis], count = 0;
    ab_value *ranks = ab_rank_rows(g, ab_flatten(g, ab_move_axis(g, x, axis, 0), 1));
    if (size)
        count = 1 + decide_count(g, ab_reduce(g, AB_OP_LARGEST, ranks, AB_AXIS(0)),
                                 "the number of unique elements");
    ranks = at_most(g, ranks, count - 1);
    ab_value *positions = ab_iota(g, ABELE_INT64, size);
    ab_value *first =
        ab_scatter(g, int_vector(g, count, size - 1), ranks, positions, 0, AB_SCATTER_MIN);
    if (!ab_flag_attr(c, "sorted", true)) {
        ab_value *order = ab_argsort(g, first, 0, false);
        first = ab_gather(g, first, order, 0);
        ranks = ab_gather(g, ab_argsort(g, order, 0, false), ranks, 0);
    }
    ab_value *one = ab_number(g, ranks, 1);
    c->out[1] = first;
    c->out[2] = ranks;
    c->out[3] = ab_scatter(g, int_vector(g, count, 0), ranks, one, 0, AB_SCATTER_ADD);
    return ab_gather(g, x, first, axis);
}

// ---- Selecting ----

// Each true element writes its position into its own slot, and the others into a spare one.
ab_value *ab_true_positions(ab_graph *g, ab_value *flags, const char *what) {
    ab_value *ones = ab_cast(g, flags, ABELE_INT64);
    int64_t count = decide_count(g, ab_total(g, ones), what);
    ab_value *before = at_most(g, ab_shift(g, ab_cumsum(g, ones, 0), -1), count);
    ab_value *slots = ab_where(g, flags, before, ab_number(g, before, (double)count));
    ab_value *positions = ab_iota(g, ABELE_INT64, flags->type.dim[0]);
    positions = ab_scatter(g, int_vector(g, count + 1, 0), slots, positions, 0, AB_SCATTER_ADD);
    return ab_slice_axis(g, positions, 0, 0, count);
}

static ab_value *lower_non_zero(ab_graph *g, ab_call *c) {
    const ab_type *shape = &c->in[0]->type;
    ab_value *flags = ab_not(g, ab_equals(g, ab_as_vector(g, c->in[0]), 0));
    ab_value *offsets = ab_true_positions(g, flags, "the number of elements that are not zero");
    int64_t stride[AB_MAX_RANK] = {0};
    ab_dense_strides(shape, NULL, stride);
    ab_value *strides = ab_unsqueeze(g, ab_int_list(g, stride, shape->rank), 1);
    ab_value *sizes = ab_unsqueeze(g, ab_int_list(g, shape->dim, shape->rank), 1);
    return ab_binary(g, AB_OP_REM, ab_div(g, offsets, strides), sizes);
}

static ab_value *lower_compress(ab_graph *g, ab_call *c) {
    ab_expect_kind(g, c->in[1], AB_BOOLS, "condition");
    ab_expect_rank(g, c->in[1], 1, 1, "condition");
    ab_value *x = ab_find_attr(c, "axis", ABELE_ATTR_INT) ? c->in[0] : ab_as_vector(g, c->in[0]);
    int axis = ab_axis_attr(c, 0, x->type.rank);
    return ab_gather(g, x, ab_true_positions(g, c->in[1], "the number of true conditions"), axis);
}

const ab_operator ab_sorting_operators[] = {
    {"Compress", 9, 2, 2, 1, AB_ANY_TYPE, lower_compress, 0},
    {"NonZero", 9, 1, 1, 1, AB_ANY_TYPE, lower_non_zero, 0},
    {"TopK", 1, 1, 2, 2, AB_NUMBERS, lower_top_k, 0},
    {"Unique", 11, 1, 1, 4, AB_ANY_TYPE, lower_unique, 0},
    {0},
};
