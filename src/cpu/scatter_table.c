// The gradient of an embedding with an epilogue, which is mostly the optimizer. The picks are
// sorted into blocks of rows, and each block is summed in scratch, so the table of mostly zeros is
// never stored.
#include <string.h>

#include "cpu/sweep.h"

// An epilogue walks taller blocks in tiles, and then the hardware prefetches its operands badly.
enum { BLOCK_FLOATS = 256, NONE = -1 };

typedef struct {
    const ab_sweep *epilogue;
    ab_address updates, indices;
    int64_t rows, cols, picks, block_rows;
    size_t next_at, block_at, epilogue_at; // in the thread's scratch
} table_plan;

bool ab_scatters_into_table(const ab_node *n) {
    const ab_type *table = &n->out->type;
    return table->rank == 2 && n->attr->index == 0 && table->dim[1] >= AB_MAX_LANES &&
           ab_elements(&n->in[0]->type) < ab_elements(table);
}

static void run_table(const void *plan, ab_worker *w) {
    const table_plan *p = plan;
    const int64_t *indices = ab_at(p->indices);
    int64_t *first = (int64_t *)w->scratch, *next = (int64_t *)(w->scratch + p->next_at);
    ab_range own = ab_share(w, p->rows);
    int64_t blocks = ab_ceil_div(own.end - own.begin, p->block_rows);
    for (int64_t i = 0; i < blocks; i++) first[i] = NONE;
    for (int64_t pick = p->picks - 1; pick >= 0; pick--) {
        if (indices[pick] < own.begin || indices[pick] >= own.end) continue;
        int64_t *list = &first[(indices[pick] - own.begin) / p->block_rows];
        next[pick] = *list;
        *list = pick;
    }
    ab_rows reg[AB_MAX_REGISTERS];
    ab_begin_sweep(p->epilogue, reg, w->scratch + p->epilogue_at);
    float *block = (float *)(w->scratch + p->block_at);
    for (int64_t i = 0, top = own.begin; i < blocks; i++, top += p->block_rows) {
        ab_range rows = {top, ab_min64(top + p->block_rows, own.end)};
        memset(block, 0, (size_t)((rows.end - top) * p->cols) * sizeof(float));
        for (int64_t pick = first[i]; pick != NONE; pick = next[pick]) {
            const float *from = (const float *)ab_at(p->updates) + pick * p->cols;
            float *to = block + (indices[pick] - top) * p->cols;
            for (int64_t col = 0; col < p->cols; col++) to[col] += from[col];
        }
        ab_run_epilogue(p->epilogue, reg, rows, (ab_range){0, p->cols},
                        (ab_rows){{block}, p->cols, 1});
    }
}

ab_kernel ab_plan_table(const ab_target *t, const ab_node *n) {
    const ab_node *head = ab_head(n);
    table_plan *p = AB_ALLOC(t->g, table_plan, 1);
    *p = (table_plan){.updates = ab_address_of(t, head->in[0]),
                      .indices = ab_address_of(t, head->in[1]),
                      .rows = head->out->type.dim[0],
                      .cols = head->out->type.dim[1],
                      .picks = ab_elements(&head->in[1]->type)};
    p->epilogue = ab_plan_epilogue(t, n, p->cols);
    p->block_rows = ab_ceil_div(BLOCK_FLOATS, p->cols);
    p->next_at = ab_align((size_t)ab_ceil_div(p->rows, p->block_rows) * sizeof(int64_t));
    p->block_at = p->next_at + ab_align((size_t)p->picks * sizeof(int64_t));
    p->epilogue_at = p->block_at + ab_align((size_t)(p->block_rows * p->cols) * sizeof(float));
    return (ab_kernel){.run = run_table,
                       .plan = p,
                       .parallel = ab_worth_threads(t, (double)(p->rows * p->cols)),
                       .scratch_bytes = p->epilogue_at + p->epilogue->scratch_bytes};
}
