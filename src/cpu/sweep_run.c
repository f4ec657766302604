// Running sweeps.
#include <math.h>

#include "base/element.h"
#include "cpu/sweep.h"

static void execute(const ab_sweep *s, int from, int to, const ab_sweep_tile *tile) {
    for (const ab_instruction *ins = s->code + from; ins < s->code + to; ins++) ins->run(ins, tile);
}

// Points the operands' registers at the tile that begins at these coordinates.
static void aim(const ab_sweep *s, ab_rows *reg, const int64_t *at, char *accumulators) {
    for (int k = 0; k < s->operand_count; k++) {
        const ab_operand *o = &s->operands[k];
        if (!o->moves && o->kind != AB_REDUCED) continue;
        int64_t offset = 0;
        for (int i = 0; i < s->rank; i++) offset += at[i] * o->stride[i];
        AB_ASSUME(o->kind != AB_REDUCED || accumulators);
        if (o->kind == AB_POSITION)
            reg[k].first = o->at.offset + offset;
        else if (o->kind == AB_REDUCED)
            reg[k].data = accumulators + (o->accumulator + offset) * (int64_t)sizeof(double);
        else
            reg[k].data = (char *)ab_at(o->at) + offset * o->size;
    }
}

void ab_begin_sweep(const ab_sweep *s, ab_rows *reg, char *scratch) {
    for (int k = 0; k < s->operand_count; k++) {
        const ab_operand *o = &s->operands[k];
        reg[k] = (ab_rows){.row = o->stride[s->rank - 2], .step = o->stride[s->rank - 1]};
        if (o->kind <= AB_WRITTEN) reg[k].data = ab_at(o->at);
        if (o->kind == AB_POSITION) reg[k].first = o->at.offset;
        if (s->dim[s->rank - 1] == 1 && o->kind <= AB_WRITTEN) reg[k].step = 1;
    }
    for (int k = 0; k < s->temporary_count; k++) {
        const ab_temporary *temporary = &s->temporaries[k];
        reg[s->operand_count + k] =
            (ab_rows){{scratch + temporary->offset}, temporary->row, temporary->step};
    }
    execute(s, 0, s->prologue, &(ab_sweep_tile){1, 1, reg});
}

// ---- Reductions ----

static void clear_accumulators(const ab_sweep *s, const ab_worker *w) {
    for (const ab_operand *o = s->operands; o < s->operands + s->operand_count; o++) {
        if (o->kind != AB_REDUCED) continue;
        ab_accumulator start = ab_reduction_start(o->op, o->dtype);
        bool own = s->parts > 1;
        if (own && w->index >= s->parts) return;
        ab_accumulator *a = (ab_accumulator *)w->shared + (own ? w->index * s->accumulators : 0);
        ab_range range = own ? (ab_range){0, o->elements} : ab_share(w, o->elements);
        for (int64_t i = range.begin; i < range.end; i++) a[o->accumulator + i] = start;
    }
}

static void write_reductions(const ab_sweep *s, const ab_worker *w) {
    for (const ab_operand *o = s->operands; o < s->operands + s->operand_count; o++) {
        if (o->kind != AB_REDUCED) continue;
        const ab_accumulator *a = (ab_accumulator *)w->shared + o->accumulator;
        ab_range range = ab_share(w, o->elements);
        void *to = ab_at(o->at);
        for (int64_t i = range.begin; i < range.end; i++) {
            ab_accumulator all = a[i];
            for (int part = 1; part < s->parts; part++)
                all = ab_reduce_pair(o->op, o->dtype, all, a[part * s->accumulators + i]);
            if (o->dtype == ABELE_FLOAT32)
                ((float *)to)[i] = (float)all.real;
            else if (ab_is_integer(o->dtype))
                ab_store_int(to, o->dtype, i, all.integer);
            else
                ab_store_real(to, o->dtype, i, all.real);
        }
    }
}

// ---- Walking the tiles ----

static void run_tiles(const ab_sweep *s, ab_rows *reg, ab_range tiles, char *accumulators) {
    int last = ab_column_axis(s);
    int64_t at[AB_MAX_RANK + 2] = {0}, extent[AB_MAX_RANK + 2];
    for (int i = 0; i <= last; i++)
        extent[i] = i == last ? s->tile_cols : i == last - 1 ? s->tile_rows : 1;
    int64_t rest = tiles.begin;
    for (int i = last; i >= 0 && rest > 0; rest /= s->grid[s->grid_order[i--]])
        at[s->grid_order[i]] = rest % s->grid[s->grid_order[i]] * extent[s->grid_order[i]];
    for (int64_t tile = tiles.begin; tile < tiles.end; tile++) {
        aim(s, reg, at, accumulators);
        execute(s, s->prologue, s->length,
                &(ab_sweep_tile){ab_min64(s->tile_rows, s->dim[last - 1] - at[last - 1]),
                                 ab_min64(s->tile_cols, s->dim[last] - at[last]), reg});
        for (int i = last; i >= 0; i--) {
            int axis = s->grid_order[i];
            at[axis] += extent[axis];
            if (at[axis] < s->dim[axis]) break;
            at[axis] = 0;
        }
    }
}

void ab_run_sweep(const void *plan, ab_worker *w) {
    const ab_sweep *s = plan;
    bool own = s->parts > 1;
    if (s->accumulators) clear_accumulators(s, w);
    if (s->accumulators && !own) ab_barrier(w);
    ab_range runs = own ? (ab_range){w->index, w->index + 1} : ab_share(w, s->runs);
    ab_range tiles = {runs.begin * s->run_tiles, ab_min64(runs.end * s->run_tiles, s->tiles)};
    if (tiles.begin < tiles.end) {
        ab_rows reg[AB_MAX_REGISTERS];
        ab_begin_sweep(s, reg, w->scratch);
        run_tiles(s, reg, tiles,
                  w->shared + (own ? w->index * s->accumulators : 0) * sizeof(double));
    }
    if (!s->accumulators) return;
    ab_barrier(w);
    write_reductions(s, w);
}

void ab_run_epilogue(const ab_sweep *s, ab_rows *reg, ab_range rows, ab_range cols, ab_rows block) {
    int last = ab_column_axis(s);
    int64_t at[AB_MAX_RANK + 2];
    for (int64_t row = rows.begin, height; row < rows.end; row += height) {
        int64_t rest = row;
        for (int i = last - 1; i > 0; rest /= s->dim[i--]) at[i] = rest % s->dim[i];
        at[0] = rest;
        height = ab_min64(ab_min64(s->tile_rows, rows.end - row), s->dim[last - 1] - at[last - 1]);
        for (at[last] = cols.begin; at[last] < cols.end; at[last] += s->tile_cols) {
            aim(s, reg, at, NULL);
            reg[0] = block;
            reg[0].data =
                (float *)block.data + (row - rows.begin) * block.row + at[last] - cols.begin;
            execute(s, s->prologue, s->length,
                    &(ab_sweep_tile){height, ab_min64(s->tile_cols, cols.end - at[last]), reg});
        }
    }
}
