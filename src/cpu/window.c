// Pools and depthwise convolutions, and every convolution in float64: walks the output in runs of
// pixels whose windows meet the edges alike.
#include <math.h>
#include <string.h>

#include "cpu/geometry.h"
#include "cpu/sweep.h"

// An epilogue gets about this many floats at a time.
enum { BLOCK_FLOATS = 4096 };

typedef struct {
    ab_geometry s;
    ab_op op;
    ab_window_fn *loop;
    int64_t size; // of an element
    ab_address x, y, w, x_seen, y_seen;
    int64_t tap_capacity, filter_elements;
    int64_t block_pixels;   // forward
    int64_t chunk_channels; // the input's gradient is shared out by image and chunk of channels
    const ab_sweep *epilogue;
    size_t block_at, epilogue_at;
} window_plan;

// ---- float64 ----

// One element of x, with the `count` filters that read it and their elements of y.
static void plain_products(ab_op op, double *x, double *restrict w, double *restrict y,
                           int64_t count) {
    double value = *x;
    for (int64_t o = 0; op == AB_OP_CONV && o < count; o++) y[o] += value * w[o];
    for (int64_t o = 0; op == AB_OP_CONV_DW && o < count; o++) w[o] += value * y[o];
    for (int64_t o = 0; op == AB_OP_CONV_DX && o < count; o++) value += y[o] * w[o];
    if (op == AB_OP_CONV_DX) *x = value;
}

static void plain_conv(ab_op op, const ab_window_run *r) {
    int64_t channels = r->channels / r->groups, outputs = r->outputs / r->groups;
    for (int64_t p = 0; p < r->pixels; p++) {
        double *y = (double *)r->y + p * r->y_step;
        for (int64_t o = 0; op == AB_OP_CONV && o < r->outputs; o++) y[o] = 0;
        for (int64_t t = 0; t < r->taps; t++) {
            double *x = (double *)r->x + p * r->x_step + r->x_tap[t];
            double *w = (double *)r->w + r->w_tap[t];
            for (int64_t group = 0; group < r->groups; group++)
                for (int64_t c = 0, first = group * outputs; c < channels; c++)
                    plain_products(op, x++, w + c * r->outputs + first, y + first, outputs);
        }
    }
}

static void plain_pool(ab_op op, const ab_window_run *r) {
    for (int64_t p = 0; p < r->pixels; p++)
        for (int64_t c = 0; c < r->channels; c++) {
            double *y = (double *)r->y + p * r->y_step + c;
            if (op == AB_OP_SUM_POOL || op == AB_OP_MAX_POOL)
                *y = op == AB_OP_SUM_POOL ? 0 : -INFINITY;
            for (int64_t t = 0; t < r->taps; t++) {
                int64_t at = p * r->x_step + r->x_tap[t] + c;
                double *x = (double *)r->x + at;
                if (op == AB_OP_SUM_POOL) *y += *x;
                if (op == AB_OP_SUM_POOL_DX) *x += *y;
                if (op == AB_OP_MAX_POOL && (*x > *y || isnan(*x))) *y = *x;
                if (op == AB_OP_MAX_POOL_DX && ((const double *)r->x_seen)[at] ==
                                                   ((const double *)r->y_seen)[p * r->y_step + c]) {
                    *x += *y;
                    break;
                }
            }
        }
}

// ---- Walking ----

// Lists the taps that are inside the image at `pixel`. Returns whether the row's all are.
static bool list_taps(const window_plan *p, const ab_pixel *pixel, int64_t *x_tap, int64_t *w_tap,
                      int64_t *count) {
    const ab_geometry *s = &p->s;
    int64_t origin[3], k[3], at[3], filter = p->filter_elements / s->taps;
    ab_range inside[3];
    for (int i = 0; i < 3; i++) {
        origin[i] = pixel->at[i] * s->stride[i] - s->pad[i];
        inside[i] = ab_inside_range(origin[i], s->dilation[i], s->kernel[i], s->x_size[i]);
    }
    *count = 0;
    for (k[0] = inside[0].begin; k[0] < inside[0].end; k[0]++)
        for (k[1] = inside[1].begin; k[1] < inside[1].end; k[1]++)
            for (k[2] = inside[2].begin; k[2] < inside[2].end; k[2]++, ++*count) {
                for (int i = 0; i < 3; i++) at[i] = origin[i] + k[i] * s->dilation[i];
                x_tap[*count] = ab_pixel_index(pixel->image, at, s->x_size) * s->channels;
                w_tap[*count] = s->w ? ab_pixel_index(0, k, s->kernel) * filter : 0;
            }
    return inside[2].end - inside[2].begin == s->kernel[2];
}

// Runs the loop over these output pixels and channels. `y` is the first of the pixels.
static void walk(const window_plan *p, const ab_worker *w, ab_range pixels, ab_range channels,
                 char *y, char *filters) {
    const ab_geometry *s = &p->s;
    int64_t *x_tap = (int64_t *)w->scratch, *w_tap = x_tap + p->tap_capacity,
            skip = channels.begin * p->size;
    int64_t reach = s->x_size[2] + s->pad[2] - (s->kernel[2] - 1) * s->dilation[2];
    int64_t past_whole = reach > 0 ? ab_min64(ab_ceil_div(reach, s->stride[2]), s->y_size[2]) : 0;
    ab_window_run run = {.channels = channels.end - channels.begin,
                         .x_tap = x_tap,
                         .w_tap = w_tap,
                         .x_step = s->stride[2] * s->channels,
                         .y_step = s->outputs,
                         .x = (char *)ab_at(p->x) + skip,
                         .w = filters ? filters + skip : NULL,
                         .x_seen = (char *)ab_at(p->x_seen) + skip,
                         .groups = s->groups,
                         .outputs = s->outputs};
    if (pixels.begin == pixels.end) return;
    ab_pixel pixel = ab_pixel_at(pixels.begin, s->y_size);
    for (int64_t at = pixels.begin; at < pixels.end; at += run.pixels) {
        bool whole = list_taps(p, &pixel, x_tap, w_tap, &run.taps);
        run.pixels = whole ? ab_min64(past_whole - pixel.at[2], pixels.end - at) : 1;
        run.y = y + (at - pixels.begin) * s->outputs * p->size + skip;
        run.y_seen = (char *)ab_at(p->y_seen) + at * s->outputs * p->size + skip;
        if (p->loop)
            p->loop(&run);
        else
            (s->w ? plain_conv : plain_pool)(p->op, &run);
        ab_advance(&pixel, s->y_size, run.pixels);
    }
}

static char *y_at(const window_plan *p, int64_t pixel) {
    return (char *)ab_at(p->y) + pixel * p->s.outputs * p->size;
}

static char *filters_of(const window_plan *p) { return p->s.w ? ab_at(p->w) : NULL; }

static void run_forward(const void *plan, ab_worker *w) {
    const window_plan *p = plan;
    ab_range all = ab_share(w, p->s.images * p->s.y_pixels), channels = {0, p->s.channels};
    if (!p->epilogue) {
        walk(p, w, all, channels, y_at(p, all.begin), filters_of(p));
        return;
    }
    ab_rows reg[AB_MAX_REGISTERS], block = {{w->scratch + p->block_at}, p->s.outputs, 1};
    ab_begin_sweep(p->epilogue, reg, w->scratch + p->epilogue_at);
    for (int64_t at = all.begin; at < all.end; at += p->block_pixels) {
        ab_range pixels = {at, ab_min64(at + p->block_pixels, all.end)};
        walk(p, w, pixels, channels, block.data, filters_of(p));
        ab_run_epilogue(p->epilogue, reg, pixels, channels, block);
    }
}

static void run_dx(const void *plan, ab_worker *w) {
    const window_plan *p = plan;
    const ab_geometry *s = &p->s;
    int64_t chunks = ab_ceil_div(s->channels, p->chunk_channels);
    ab_range jobs = ab_share(w, s->images * chunks);
    for (int64_t job = jobs.begin; job < jobs.end; job++) {
        int64_t image = job / chunks, first = job % chunks * p->chunk_channels;
        ab_range channels = {first, ab_min64(first + p->chunk_channels, s->channels)};
        char *x = (char *)ab_at(p->x) + (image * s->x_pixels * s->channels + first) * p->size;
        int64_t pieces = chunks > 1 ? s->x_pixels : 1;
        int64_t bytes = (channels.end - first) * p->size * (chunks > 1 ? 1 : s->x_pixels);
        for (int64_t i = 0; i < pieces; i++)
            memset(x + i * s->channels * p->size, 0, (size_t)bytes);
        ab_range pixels = {image * s->y_pixels, (image + 1) * s->y_pixels};
        walk(p, w, pixels, channels, y_at(p, pixels.begin), filters_of(p));
    }
}

// Each thread sums its pixels, and the first adds those sums in a fixed order.
static void run_dw(const void *plan, ab_worker *w) {
    const window_plan *p = plan;
    size_t bytes = (size_t)(p->filter_elements * p->size), apart = ab_align(bytes);
    ab_range pixels = ab_share(w, p->s.images * p->s.y_pixels), channels = {0, p->s.channels};
    char *own = memset(w->shared + (size_t)w->index * apart, 0, bytes);
    walk(p, w, pixels, channels, y_at(p, pixels.begin), own);
    ab_barrier(w);
    if (w->index > 0) return;
    for (size_t thread = 1; thread < (size_t)w->count; thread++) // only float32 is parallel
        for (int64_t i = 0; i < p->filter_elements; i++)
            ((float *)own)[i] += ((const float *)(own + thread * apart))[i];
    if (!p->epilogue) {
        memcpy(ab_at(p->w), own, bytes);
        return;
    }
    ab_rows reg[AB_MAX_REGISTERS];
    ab_begin_sweep(p->epilogue, reg, w->scratch + p->epilogue_at);
    ab_run_epilogue(p->epilogue, reg, (ab_range){0, p->s.taps}, channels,
                    (ab_rows){{own}, p->s.outputs, 1});
}

ab_kernel ab_plan_window(const ab_target *t, const ab_node *n) {
    const ab_node *head = ab_head(n);
    window_plan *p = AB_ALLOC(t->g, window_plan, 1);
    const ab_geometry *s = &p->s;
    bool tuned = head->out->type.dtype == ABELE_FLOAT32;
    *p = (window_plan){.s = ab_geometry_of(head), .op = head->op, .tap_capacity = 1};
    p->loop = tuned ? t->isa->window[p->op] : NULL;
    p->size = (int64_t)abele_dtype_size(head->out->type.dtype);
    // Under an epilogue the layer's own result has no address, and the fused node's stands in.
    p->x = ab_address_of(t, s->x);
    p->y = ab_address_of(t, s->y == head->out ? n->out : s->y);
    if (s->w) p->w = ab_address_of(t, s->w == head->out ? n->out : s->w);
    p->x_seen = p->op == AB_OP_MAX_POOL_DX ? ab_address_of(t, head->in[0]) : p->x;
    p->y_seen = p->op == AB_OP_MAX_POOL_DX ? ab_address_of(t, head->in[1]) : p->y;
    p->filter_elements = s->w ? ab_elements(&s->w->type) : 0;
    for (int i = 0; i < 3; i++) p->tap_capacity *= ab_min64(s->kernel[i], s->x_size[i]);
    p->block_pixels = ab_ceil_div(BLOCK_FLOATS, ab_max64(s->outputs, 1));
    int64_t chunks =
        tuned && s->images % t->threads ? ab_ceil_div(2 * (int64_t)t->threads, s->images) : 1;
    p->chunk_channels = ab_round_up(ab_ceil_div(s->channels, chunks), AB_MAX_LANES);
    p->epilogue = ab_plan_epilogue(t, n, s->outputs);

    p->block_at = ab_align((size_t)p->tap_capacity * 2 * sizeof(int64_t));
    p->epilogue_at = p->block_at + ab_align((size_t)(p->block_pixels * s->outputs) * sizeof(float));
    double cycles = (double)ab_elements(&s->y->type) * (double)s->taps / 8;
    ab_kernel kernel = {
        .run = s->y == head->out   ? run_forward
               : s->x == head->out ? run_dx
                                   : run_dw,
        .plan = p,
        .parallel = ab_worth_threads(t, cycles) && (tuned || p->op != AB_OP_CONV_DW),
        .scratch_bytes = p->epilogue_at + (p->epilogue ? p->epilogue->scratch_bytes : 0)};
    if (p->op == AB_OP_CONV_DW)
        kernel.shared_bytes = ab_align((size_t)(p->filter_elements * p->size)) * (size_t)t->threads;
    return kernel;
}
