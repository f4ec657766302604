// Building the boundary, pointwise work and reductions.
#include "ir/build.h"

#include <string.h>

#include "base/element.h"
#include "base/pages.h"

static ab_value *source(ab_graph *g, ab_op op, const ab_type *type, size_t index,
                        const void *data) {
    ab_attr attr = {.type = *type, .index = (int64_t)index, .data = data};
    return ab_emit(g, op, NULL, 0, &attr)->out;
}

static const void *aligned(ab_graph *g, const void *data, size_t bytes) {
    const void *shared = ab_pages_aligned(data, bytes);
    if (shared) return shared;
    void *copy = AB_ALLOC(g, char, bytes);
    ab_pages_copy(copy, data, bytes);
    return copy;
}

ab_value *ab_const(ab_graph *g, const ab_type *type, const void *data) {
    ab_expect_valid(g, type);
    if (ab_elements(type) == 0 || (uintptr_t)data % abele_dtype_size(type->dtype))
        data = aligned(g, data, ab_bytes(type));
    return source(g, AB_OP_CONST, type, 0, data);
}

ab_value *ab_scalar(ab_graph *g, abele_dtype dtype, double number) {
    void *data = AB_ALLOC(g, int64_t, 1);
    ab_store_real(data, dtype, 0, number);
    return ab_const(g, &(ab_type){.dtype = dtype}, data);
}

ab_value *ab_int_scalar(ab_graph *g, abele_dtype dtype, int64_t number) {
    void *data = AB_ALLOC(g, int64_t, 1);
    ab_store_int(data, dtype, 0, number);
    return ab_const(g, &(ab_type){.dtype = dtype}, data);
}

ab_value *ab_int_list(ab_graph *g, const int64_t *numbers, int64_t count) {
    const void *data = ab_arena_copy(&g->arena, numbers, (size_t)count * sizeof *numbers);
    return ab_const(g, &(ab_type){ABELE_INT64, 1, {count}}, ab_need(g, (void *)data));
}

ab_value *ab_full(ab_graph *g, const ab_type *type, double number) {
    return ab_broadcast(g, ab_scalar(g, type->dtype, number), type);
}

// A longer one is the sum of a column and a row, so that compiling does not allocate it.
#define MAX_STORED_IOTA ((int64_t)1 << 18)

static ab_value *long_iota(ab_graph *g, abele_dtype dtype, int64_t count) {
    int64_t rows = (count - 1) / MAX_STORED_IOTA + 1;
    ab_value *starts = ab_scale(g, ab_iota(g, ABELE_INT64, rows), (double)MAX_STORED_IOTA);
    ab_value *grid =
        ab_add(g, ab_unsqueeze(g, starts, 1), ab_iota(g, ABELE_INT64, MAX_STORED_IOTA));
    grid = ab_reshape(g, grid, &(ab_type){.rank = 1, .dim = {rows * MAX_STORED_IOTA}});
    return ab_cast(g, ab_slice_axis(g, grid, 0, 0, count), dtype);
}

ab_value *ab_iota(ab_graph *g, abele_dtype dtype, int64_t count) {
    if (count > MAX_STORED_IOTA) return long_iota(g, dtype, count);
    if (!ab_afford(g, (double)count * (double)abele_dtype_size(dtype), (double)count)) {
        ab_value *ones = ab_full(g, &(ab_type){ABELE_INT64, 1, {count}}, 1);
        return ab_cast(g, ab_shift(g, ab_cumsum(g, ones, 0), -1), dtype);
    }
    void *data = ab_need(g, ab_arena_alloc(&g->arena, (size_t)count, abele_dtype_size(dtype)));
    ab_value *iota = ab_const(g, &(ab_type){dtype, 1, {count}}, data);
    for (int64_t i = 0; i < count; i++) ab_store_int(data, dtype, i, i);
    return iota;
}

ab_value *ab_number(ab_graph *g, const ab_value *like, double number) {
    return ab_scalar(g, like->type.dtype, number);
}

ab_value *ab_input(ab_graph *g, const ab_type *type, size_t index) {
    return source(g, AB_OP_INPUT, type, index, NULL);
}

ab_value *ab_state(ab_graph *g, const ab_type *type, size_t index) {
    return source(g, AB_OP_STATE, type, index, NULL);
}

void ab_output(ab_graph *g, ab_value *x, size_t index) {
    ab_emit(g, AB_OP_OUTPUT, &x, 1, &(ab_attr){.index = (int64_t)index});
}

void ab_assign(ab_graph *g, ab_value *x, size_t index) {
    ab_emit(g, AB_OP_ASSIGN, &x, 1, &(ab_attr){.index = (int64_t)index});
}

void ab_guard(ab_graph *g, ab_value *holds, ab_value *shown, abele_status status,
              const char *what) {
    ab_attr attr = {.index = status, .data = ab_need(g, ab_arena_string(&g->arena, what))};
    ab_emit(g, AB_OP_GUARD, (ab_value *[]){holds, shown}, 2, &attr);
}

ab_value *ab_unary(ab_graph *g, ab_op op, ab_value *x) { return AB_EMIT(g, op, NULL, x); }

ab_value *ab_binary(ab_graph *g, ab_op op, ab_value *x, ab_value *y) {
    return AB_EMIT(g, op, NULL, x, y);
}

ab_value *ab_centred(ab_graph *g, ab_value *x, ab_value *mean, int sweep) {
    return AB_EMIT(g, AB_OP_SUB, &(ab_attr){.index = sweep}, x, mean);
}

ab_value *ab_where(ab_graph *g, ab_value *condition, ab_value *x, ab_value *y) {
    return AB_EMIT(g, AB_OP_WHERE, NULL, condition, x, y);
}

ab_value *ab_cast(ab_graph *g, ab_value *x, abele_dtype dtype) {
    if (x->type.dtype == dtype) return x;
    return AB_EMIT(g, AB_OP_CAST, &(ab_attr){.type.dtype = dtype}, x);
}

ab_value *ab_widen(ab_graph *g, ab_value *x) {
    return ab_is_half(x->type.dtype) ? ab_cast(g, x, ABELE_FLOAT32) : x;
}

ab_value *ab_not(ab_graph *g, ab_value *x) {
    return ab_binary(g, AB_OP_EQ, x, ab_scalar(g, ABELE_BOOL, 0));
}

ab_value *ab_surrogate(ab_graph *g, ab_value *x, ab_value *stand_in) {
    return ab_binary(g, AB_OP_SURROGATE, x, ab_broadcast(g, stand_in, &x->type));
}

ab_value *ab_bitcast(ab_graph *g, ab_value *x, abele_dtype dtype) {
    if (x->type.dtype == dtype) return x;
    if (dtype == ABELE_BOOL && abele_dtype_size(x->type.dtype) == 1) return ab_cast(g, x, dtype);
    return AB_EMIT(g, AB_OP_BITCAST, &(ab_attr){.type.dtype = dtype}, x);
}

ab_value *ab_random(ab_graph *g, ab_value *key, int64_t stream, const ab_type *shape) {
    ab_attr attr = {.type = *shape, .index = stream};
    return AB_EMIT(g, AB_OP_RANDOM, &attr, key);
}

int64_t ab_reduced_count(const ab_type *type, ab_axes axes) {
    int64_t count = 1;
    for (int i = 0; i < type->rank; i++)
        if (axes & AB_AXIS(i)) count *= type->dim[i];
    return count;
}

ab_value *ab_reduce(ab_graph *g, ab_op op, ab_value *x, ab_axes axes) {
    if (axes < AB_AXIS(x->type.rank) && ab_reduced_count(&x->type, axes) == 1) return x;
    return AB_EMIT(g, op, &(ab_attr){.axes = axes}, x);
}

ab_value *ab_sum(ab_graph *g, ab_value *x, ab_axes axes) {
    return ab_reduce(g, AB_OP_SUM, x, axes);
}

ab_value *ab_total(ab_graph *g, ab_value *x) {
    ab_axes all = AB_AXES(0, x->type.rank);
    return ab_squeeze(g, ab_sum(g, x, all), all);
}

ab_value *ab_mean(ab_graph *g, ab_value *x, ab_axes axes) {
    ab_value *sum = ab_sum(g, ab_widen(g, x), axes);
    ab_value *count = ab_number(g, sum, (double)ab_reduced_count(&x->type, axes));
    return ab_cast(g, ab_div(g, sum, count), x->type.dtype);
}

ab_value *ab_sum_to(ab_graph *g, ab_value *x, const ab_type *shape) {
    int added = x->type.rank - shape->rank;
    ab_axes axes = 0;
    for (int i = 0; i < x->type.rank; i++)
        if (i < added || shape->dim[i - added] != x->type.dim[i]) axes |= AB_AXIS(i);
    return ab_reshape(g, ab_sum(g, x, axes), shape);
}

ab_value *ab_argmax(ab_graph *g, ab_value *x, int axis) {
    return AB_EMIT(g, AB_OP_ARGMAX, &(ab_attr){.index = axis}, x);
}

ab_value *ab_cumsum(ab_graph *g, ab_value *x, int axis) {
    return AB_EMIT(g, AB_OP_CUMSUM, &(ab_attr){.index = axis}, x);
}
