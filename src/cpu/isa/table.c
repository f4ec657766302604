#include "cpu/isa/vec.h"
#include "cpu/sparse_loops.h"

extern const ab_sparse_loops AB_ISA(ab_sparse);

#define QUOTE(name) #name
#define QUOTE_EXPANDED(name) QUOTE(name)

const ab_isa AB_ISA(ab_isa) = {
    .name = QUOTE_EXPANDED(AB_ISA_NAME),
    .lanes = AB_LANES,
    .tile_cols = AB_TILE_VECTORS * AB_LANES,
    .sweep = AB_ISA(ab_sweep_loops),
    .gemm_tile = AB_ISA(ab_multiply_tile),
    .gemm_strip = AB_ISA(ab_multiply_strip),
    .sparse = &AB_ISA(ab_sparse),
    .gemm_few_rows = AB_ISA(ab_multiply_few_rows),
    .copy = AB_ISA(ab_copy),
    .pack = AB_ISA(ab_pack),
    .window = AB_ISA(ab_window_loops),
    .winograd = &AB_ISA(ab_winograd_loops),
    .softmax = AB_ISA(ab_softmax_row),
    .attention = &AB_ISA(ab_attention_rows),
    .peaks = &AB_ISA(ab_peaks),
};
