// Convolution in all three directions as matrix products over channels-last images. No image is
// ever unfolded: the forward pass and the input's gradient point the register tile straight at the
// pixels under each tap. The filters' gradient, and a forward pass over few channels, pack one
// cache-sized panel at a time.
#include "cpu/geometry.h"
#include "cpu/patches.h"
#include "cpu/pointwise_conv.h"
#include "cpu/winograd.h"

// ---- Rows that are pixels ----

typedef struct {
    int64_t at[3], offset; // from a pixel's origin in the source, as coordinates and in floats
} tap;

// Row m of the product is pixel m of `grid`. Its origin in the source image is the pixel's
// coordinates times `stride`.
typedef struct {
    int64_t grid[3], stride[3], source[3], channels;
    const tap *taps;
    int64_t low[3], high[3]; // from the origin to the first and last pixel that any tap touches
    const float *zeros;
    int64_t c_stride[4]; // of the image and the coordinates, where the product scatters
} pixel_rows;

static bool sees_image(const pixel_rows *r, const int64_t *origin, const tap *t) {
    for (int i = 0; i < 3; i++)
        if (!ab_inside(origin[i] + t->at[i], r->source[i])) return false;
    return true;
}

static void pixel_source(const ab_gemm *p, ab_panel *panel) {
    const pixel_rows *r = p->context;
    const tap *taps = r->taps + panel->first_block;
    ab_pixel pixel = ab_pixel_at(panel->first_row, r->grid);
    int64_t blocks = panel->blocks;
    panel->step = 1;
    for (int64_t row = 0; row < panel->rows; row++, ab_advance(&pixel, r->grid, 1)) {
        int64_t origin[3], c_offset = pixel.image * r->c_stride[0];
        bool inside = true;
        for (int i = 0; i < 3; i++) {
            origin[i] = pixel.at[i] * r->stride[i];
            inside &= origin[i] + r->low[i] >= 0 && origin[i] + r->high[i] < r->source[i];
            c_offset += pixel.at[i] * r->c_stride[i + 1];
        }
        panel->c_offset[row] = c_offset;
        const float *a = panel->a + ab_pixel_index(pixel.image, origin, r->source) * r->channels +
                         panel->first_depth;
        const float **entry = ab_panel_row(panel, row);
        for (int64_t k = 0; k < blocks; k++, entry += AB_TILE_ROWS)
            *entry = inside || sees_image(r, origin, &taps[k]) ? a + taps[k].offset : r->zeros;
    }
}

// Completes `r`, whose taps have their coordinates, and makes it the product's source.
static void use_pixel_rows(const ab_target *t, ab_gemm *p, pixel_rows *r, tap *taps,
                           int64_t images) {
    for (int64_t k = 0; k < p->blocks; k++) {
        taps[k].offset = ab_pixel_index(0, taps[k].at, r->source) * r->channels;
        for (int i = 0; i < 3; i++) {
            r->low[i] = ab_min64(r->low[i], taps[k].at[i]);
            r->high[i] = ab_max64(r->high[i], taps[k].at[i]);
        }
    }
    r->taps = taps;
    r->zeros = AB_ALLOC(t->g, float, (size_t)p->depth);
    p->m = images * r->grid[0] * r->grid[1] * r->grid[2];
    p->source = pixel_source;
    p->context = r;
}

// Whether each output pixel reads just the input pixel at its place.
static bool is_pointwise(const ab_geometry *s) {
    for (int i = 0; i < 3; i++)
        if (s->kernel[i] != 1 || s->stride[i] != 1 || s->x_size[i] != s->y_size[i]) return false;
    return true;
}

// What all directions share: the groups are the batch, and each has its own columns of the result.
static ab_gemm *grouped_product(const ab_target *t, const ab_geometry *s, const ab_node *n,
                                int64_t a_channels, int64_t c_channels) {
    ab_gemm *p = AB_ALLOC(t->g, ab_gemm, 1);
    *p = (ab_gemm){.n = c_channels / s->groups,
                   .blocks = 1,
                   .a = ab_address_of(t, ab_head(n)->in[0]),
                   .b = ab_address_of(t, ab_head(n)->in[1]),
                   .c = ab_address_of(t, n->out),
                   .source = ab_strided_source,
                   .a_row = a_channels,
                   .a_step = 1,
                   .b_row = s->outputs,
                   .b_step = 1,
                   .c_row = c_channels,
                   .batch = {.rank = 1, .dim = {s->groups}},
                   .a_batch = {a_channels / s->groups},
                   .b_batch = {s->outputs / s->groups},
                   .batch_cols = c_channels / s->groups};
    return p;
}

static ab_kernel plan_forward(const ab_target *t, const ab_geometry *s, const ab_node *n) {
    enum { FEW_CHANNELS = 16 }; // too few to repay a tile's step from tap to tap
    ab_gemm *p = grouped_product(t, s, n, s->channels, s->outputs);
    p->m = s->images * s->y_pixels;
    p->depth = s->channels / s->groups;
    if (is_pointwise(s)) return ab_plan_pointwise_conv(t, p, n);
    if (p->depth < FEW_CHANNELS) {
        p->depth *= s->taps;
        p->source = ab_patches_as_rows;
        p->context = s;
        return ab_plan_gemm(t, p, n);
    }
    p->blocks = s->taps;
    pixel_rows *r = AB_ALLOC(t->g, pixel_rows, 1);
    tap *taps = AB_ALLOC(t->g, tap, (size_t)p->blocks);
    *r = (pixel_rows){.channels = s->channels};
    for (int i = 0; i < 3; i++) {
        r->grid[i] = s->y_size[i];
        r->stride[i] = s->stride[i];
        r->source[i] = s->x_size[i];
        for (int64_t k = 0; k < p->blocks; k++)
            taps[k].at[i] = ab_pixel_at(k, s->kernel).at[i] * s->dilation[i] - s->pad[i];
    }
    use_pixel_rows(t, p, r, taps, s->images);
    return ab_plan_gemm(t, p, n);
}

// ---- The input's gradient ----
//
// The input pixels whose coordinates leave the same remainders by the strides form a phase. The
// same taps reach all of them, so each phase is a convolution of stride 1 over the output.

typedef struct {
    ab_kernel *phases;
    size_t count;
} phase_list;

static bool is_strided(const ab_geometry *s) {
    return s->stride[0] > 1 || s->stride[1] > 1 || s->stride[2] > 1;
}

bool ab_scatters_phases(const ab_node *n) {
    ab_geometry s = ab_geometry_of(n);
    return is_strided(&s) && !ab_is_depthwise(&s);
}

static void run_phases(const void *plan, ab_worker *w) {
    const phase_list *list = plan;
    ab_worker alone = *w;
    alone.count = 1;
    for (const ab_kernel *phase = list->phases; phase < list->phases + list->count; phase++)
        if (phase->parallel || w->index == 0) phase->run(phase->plan, phase->parallel ? w : &alone);
}

static void restrict_to_phase(const ab_target *t, const ab_geometry *s, ab_gemm *p,
                              const int64_t *phase) {
    pixel_rows *r = AB_ALLOC(t->g, pixel_rows, 1);
    tap *taps = AB_ALLOC(t->g, tap, (size_t)s->taps + 1);
    int64_t *b_block = AB_ALLOC(t->g, int64_t, (size_t)s->taps);
    p->blocks = 0;
    for (int64_t k = 0; k < s->taps; k++) {
        bool reaches = true;
        for (int i = 0; i < 3; i++) {
            int64_t distance =
                phase[i] + s->pad[i] - ab_pixel_at(k, s->kernel).at[i] * s->dilation[i];
            reaches &= distance % s->stride[i] == 0;
            taps[p->blocks].at[i] = distance / s->stride[i];
        }
        if (reaches) b_block[p->blocks++] = k * p->n * s->outputs;
    }
    *r = (pixel_rows){.channels = s->outputs, .c_stride = {s->x_pixels * s->channels}};
    for (int64_t i = 2, step = s->channels; i >= 0; step *= s->x_size[i--]) {
        r->grid[i] = ab_ceil_div(s->x_size[i] - phase[i], s->stride[i]);
        r->stride[i] = 1;
        r->source[i] = s->y_size[i];
        r->c_stride[i + 1] = step * s->stride[i];
    }
    p->b_block = b_block;
    p->scatters = is_strided(s);
    p->c.offset += ab_pixel_index(0, phase, s->x_size) * s->channels * (int64_t)sizeof(float);
    use_pixel_rows(t, p, r, taps, s->images);
}

static ab_kernel plan_dx(const ab_target *t, const ab_geometry *s, const ab_node *n) {
    phase_list *list = AB_ALLOC(t->g, phase_list, 1);
    ab_kernel all = {.run = run_phases, .plan = list};
    int64_t phases[3];
    for (int i = 0; i < 3; i++) phases[i] = ab_min64(s->stride[i], s->x_size[i]);
    // Each phase has a plan of its own, with room for all taps.
    int64_t count = phases[0] * phases[1] * phases[2];
    if (count > 1 && (count > AB_MAX_PHASES || s->taps > AB_MAX_PHASE_TAPS / count))
        ab_raise(t->g, ABELE_UNSUPPORTED,
                 "the strides cut the image into %" PRId64 " phases of %" PRId64
                 " taps, but the limit is %d phases, and %d taps in all",
                 count, s->taps, AB_MAX_PHASES, AB_MAX_PHASE_TAPS);
    for (int64_t k = 0; k < count; k++) {
        ab_gemm *p = grouped_product(t, s, n, s->outputs, s->channels);
        p->m = s->images * s->x_pixels;
        p->depth = s->outputs / s->groups;
        p->b_row = 1;
        p->b_step = s->outputs;
        if (is_pointwise(s)) return ab_plan_pointwise_conv(t, p, n);
        ab_pixel phase = ab_pixel_at(k, phases);
        restrict_to_phase(t, s, p, phase.at);
        ab_kernel kernel = ab_plan_gemm(t, p, n);
        if (!p->scatters) return kernel;
        AB_PUSH(t->g, list->phases, list->count, kernel);
        all.parallel |= kernel.parallel;
        if (kernel.scratch_bytes > all.scratch_bytes) all.scratch_bytes = kernel.scratch_bytes;
    }
    return all;
}

// ---- The filters' gradient ----
//
// Its rows are (tap, channel) and the sum runs over output pixels.

static ab_kernel plan_dw(const ab_target *t, const ab_geometry *s, const ab_node *n) {
    ab_gemm *p = grouped_product(t, s, n, s->channels, s->outputs);
    p->m = s->taps * s->channels / s->groups;
    p->depth = s->images * s->y_pixels;
    p->a_row = 1;
    p->a_step = s->channels;
    p->context = s;
    if (!is_pointwise(s)) p->source = ab_patches_as_depth;
    return ab_plan_gemm(t, p, n);
}

ab_kernel ab_plan_conv(const ab_target *t, const ab_node *n) {
    const ab_node *head = ab_head(n);
    ab_geometry *s = AB_ALLOC(t->g, ab_geometry, 1);
    *s = ab_geometry_of(head);
    if (ab_is_depthwise(s) || head->out->type.dtype != ABELE_FLOAT32) return ab_plan_window(t, n);
    int64_t side = ab_winograd_side(t->isa, s, head);
    if (side) return ab_plan_winograd(t, s, n, side);
    return (head->op == AB_OP_CONV      ? plan_forward
            : head->op == AB_OP_CONV_DX ? plan_dx
                                        : plan_dw)(t, s, n);
}
