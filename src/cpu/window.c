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
    const ab_isa *isa;
    ab_window_fn *loop;
    bool gathers_back;
    int64_t size; // of an element
    ab_address x, y, w, x_seen;
    int64_t tap_capacity, filter_elements;
    int64_t block_pixels;   // for an epilogue
    int64_t chunk_channels; // a scattered gradient is shared out by image and chunk of channels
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

// The tap of the first NaN, or else of the first largest element. There must be one.
static int64_t first_largest(const ab_window_run *r, const double *x) {
    int64_t best = r->x_tap[0];
    for (int64_t t = 1; t < r->taps && !isnan(x[best]); t++)
        if (!(x[r->x_tap[t]] <= x[best])) best = r->x_tap[t];
    return best;
}

static void plain_pool(ab_op op, const ab_window_run *r) {
    for (int64_t p = 0; p < r->pixels; p++)
        for (int64_t c = 0; c < r->channels; c++) {
            double *x = (double *)r->x + p * r->x_step + c, *y = (double *)r->y + p * r->y_step + c;
            const double *seen = (const double *)r->x_seen + p * r->x_step + c;
            if (op == AB_OP_MAX_POOL) *y = r->taps ? x[first_largest(r, x)] : -INFINITY;
            if (op == AB_OP_MAX_POOL_DX && r->taps) {
                int64_t best = first_largest(r, seen);
                if (!isnan(seen[best])) x[best] += *y;
            }
            if (op == AB_OP_SUM_POOL) *y = 0;
            for (int64_t t = 0; op == AB_OP_SUM_POOL && t < r->taps; t++) *y += x[r->x_tap[t]];
            for (int64_t t = 0; op == AB_OP_SUM_POOL_DX && t < r->taps; t++) x[r->x_tap[t]] += *y;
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

// ---- Gradients that are gathered ----
//
// In float32, a pixel of the input's gradient is a window's sum over the output's. Pixels that are
// a stride apart have the same taps, until one of these crosses an edge.

// Lists the taps that reach `pixel` from inside the output. Returns for how many pixels they hold.
static int64_t list_taps_back(const window_plan *p, const ab_pixel *pixel, int64_t *y_tap,
                              int64_t *w_tap, int64_t *count) {
    const ab_geometry *s = &p->s;
    int64_t pixels = INT64_MAX;
    y_tap[0] = pixel->image;
    w_tap[0] = 0;
    *count = 1;
    for (int i = 0; i < 3; i++) {
        int64_t before = *count, found = 0, first = pixel->at[i] + s->pad[i];
        ab_range inside =
            ab_inside_range(first - (s->kernel[i] - 1) * s->dilation[i], s->dilation[i],
                            s->kernel[i], (s->y_size[i] - 1) * s->stride[i] + 1);
        if (i == 2 && inside.begin > 0) pixels = 1; // more taps may come inside
        // The taps so far are repeated for each of this axis, and the first copy is made last.
        int64_t kept_at = 0, kept_k = 0;
        for (int64_t back = inside.begin; back < inside.end; back++) {
            int64_t k = s->kernel[i] - 1 - back, distance = first - k * s->dilation[i];
            int64_t at = s->stride[i] == 1 ? distance : distance / s->stride[i];
            if (at * s->stride[i] != distance) continue;
            if (i == 2) pixels = ab_min64(pixels, s->y_size[i] - at);
            if (found++ == 0) {
                kept_at = at;
                kept_k = k;
                continue;
            }
            for (int64_t t = 0; t < before; t++, ++*count) {
                y_tap[*count] = y_tap[t] * s->y_size[i] + at;
                w_tap[*count] = w_tap[t] * s->kernel[i] + k;
            }
        }
        if (!found) *count = 0;
        for (int64_t t = 0; found && t < before; t++) {
            y_tap[t] = y_tap[t] * s->y_size[i] + kept_at;
            w_tap[t] = w_tap[t] * s->kernel[i] + kept_k;
        }
    }
    for (int64_t t = 0; t < *count; t++) {
        y_tap[t] *= s->channels;
        w_tap[t] *= s->channels;
    }
    return pixels;
}

// Runs the loop over these pixels of the input, of which `x` is the first.
static void walk_back(const window_plan *p, const ab_worker *w, ab_range pixels, float *x) {
    const ab_geometry *s = &p->s;
    int64_t *y_tap = (int64_t *)w->scratch, *w_tap = y_tap + p->tap_capacity, stride = s->stride[2];
    ab_window_run run = {.channels = s->channels,
                         .x_tap = y_tap,
                         .w_tap = w_tap,
                         .x_step = s->channels,
                         .y_step = ab_min64(stride, s->x_size[2]) * s->channels,
                         .x = ab_at(p->y),
                         .w = filters_of(p)};
    for (int64_t at = pixels.begin, count; at < pixels.end; at += count) {
        ab_pixel first = ab_pixel_at(at, s->x_size), pixel = first;
        count = ab_min64(s->x_size[2] - first.at[2], pixels.end - at);
        for (int64_t phase = 0; phase < ab_min64(stride, count); phase++)
            for (int64_t i = phase; i < count; i += run.pixels * stride) {
                pixel.at[2] = first.at[2] + i;
                run.pixels = ab_min64(list_taps_back(p, &pixel, y_tap, w_tap, &run.taps),
                                      ab_ceil_div(count - i, stride));
                run.y = x + (at - pixels.begin + i) * s->channels;
                p->loop(&run);
            }
    }
}

// ---- Running ----

static void compute(const window_plan *p, const ab_worker *w, ab_range pixels, void *to) {
    if (p->gathers_back)
        walk_back(p, w, pixels, to);
    else
        walk(p, w, pixels, (ab_range){0, p->s.channels}, to, filters_of(p));
}

static void run_gathering(const void *plan, ab_worker *w) {
    const window_plan *p = plan;
    const ab_geometry *s = &p->s;
    ab_range all = ab_share(w, s->images * (p->gathers_back ? s->x_pixels : s->y_pixels));
    if (!p->epilogue) {
        char *result = ab_at(p->gathers_back ? p->x : p->y);
        compute(p, w, all, result + all.begin * s->outputs * p->size);
        return;
    }
    ab_rows reg[AB_MAX_REGISTERS], block = {{w->scratch + p->block_at}, s->outputs, 1};
    ab_begin_sweep(p->epilogue, reg, w->scratch + p->epilogue_at);
    for (int64_t at = all.begin, end; at < all.end; at = end) {
        end = ab_min64(at - at % p->block_pixels + p->block_pixels, all.end);
        compute(p, w, (ab_range){at, end}, block.data);
        ab_run_epilogue(p->epilogue, reg, (ab_range){at, end}, (ab_range){0, s->outputs}, block);
    }
}

static void clear_pixels(const window_plan *p, ab_range pixels, ab_range channels) {
    int64_t pitch = p->s.channels * p->size, bytes = (channels.end - channels.begin) * p->size;
    char *x = (char *)ab_at(p->x) + channels.begin * p->size;
    if (bytes == pitch)
        memset(x + pixels.begin * pitch, 0, (size_t)((pixels.end - pixels.begin) * pitch));
    for (int64_t i = pixels.begin; bytes < pitch && i < pixels.end; i++)
        memset(x + i * pitch, 0, (size_t)bytes);
}

// Each window adds to its pixels. Those of a flat image are cleared row by row, just in time.
static void run_scattering(const void *plan, ab_worker *w) {
    const window_plan *p = plan;
    const ab_geometry *s = &p->s;
    int64_t chunks = ab_ceil_div(s->channels, p->chunk_channels);
    int64_t lines = s->x_size[0] == 1 && s->y_size[0] == 1 ? ab_max64(s->y_size[1], 1) : 1;
    int64_t line = s->y_pixels / lines, reach = (s->kernel[1] - 1) * s->dilation[1] + 1 - s->pad[1];
    ab_range jobs = ab_share(w, s->images * chunks);
    for (int64_t job = jobs.begin; job < jobs.end; job++) {
        int64_t image = job / chunks, first = job % chunks * p->chunk_channels;
        ab_range channels = {first, ab_min64(first + p->chunk_channels, s->channels)};
        int64_t corner = image * s->x_pixels, cleared = 0;
        for (int64_t i = 0, at = image * s->y_pixels; i < lines; i++, at += line) {
            int64_t rows = ab_min64(ab_max64(i * s->stride[1] + reach, 0), s->x_size[1]);
            int64_t needed = i + 1 < lines ? rows * s->x_size[2] : s->x_pixels;
            clear_pixels(p, (ab_range){corner + cleared, corner + needed}, channels);
            cleared = needed;
            walk(p, w, (ab_range){at, at + line}, channels, y_at(p, at), filters_of(p));
        }
    }
}

// Each thread sums its pixels, and then adds up a share of those sums in a fixed order.
static void run_dw(const void *plan, ab_worker *w) {
    const window_plan *p = plan;
    const ab_geometry *s = &p->s;
    size_t bytes = (size_t)(p->filter_elements * p->size), apart = ab_align(bytes);
    ab_range pixels = ab_share(w, s->images * s->y_pixels);
    char *own = memset(w->shared + (size_t)w->index * apart, 0, bytes);
    walk(p, w, pixels, (ab_range){0, s->channels}, y_at(p, pixels.begin), own);
    if (!p->loop) { // only float32 is parallel
        memcpy(ab_at(p->w), own, bytes);
        return;
    }
    ab_barrier(w);
    ab_range cols = ab_share(w, ab_ceil_div(s->channels, AB_LINE_FLOATS));
    cols =
        (ab_range){cols.begin * AB_LINE_FLOATS, ab_min64(cols.end * AB_LINE_FLOATS, s->channels)};
    if (cols.begin >= cols.end) return;
    ab_rows reg[AB_MAX_REGISTERS], sum = {{(float *)w->shared + cols.begin}, s->channels, 1};
    ab_add_parts(p->isa, sum, s->taps, ab_length(cols), w->count, (int64_t)(apart / sizeof(float)));
    if (!p->epilogue) {
        p->isa->copy(&(ab_rows){{(float *)ab_at(p->w) + cols.begin}, s->channels, 1}, &sum, s->taps,
                     cols.end - cols.begin);
        return;
    }
    ab_begin_sweep(p->epilogue, reg, w->scratch + p->epilogue_at);
    ab_run_epilogue(p->epilogue, reg, (ab_range){0, s->taps}, cols, sum);
}

// Whole rows, unless they are much larger than a block.
static int64_t block_pixels(int64_t width, int64_t channels) {
    int64_t pixels = ab_ceil_div(BLOCK_FLOATS, ab_max64(channels, 1));
    width = ab_max64(width, 1);
    return width <= 4 * pixels ? ab_max64(pixels / width, 1) * width : ab_round_up(pixels, 8);
}

ab_kernel ab_plan_window(const ab_target *t, const ab_node *n) {
    const ab_node *head = ab_head(n);
    window_plan *p = AB_ALLOC(t->g, window_plan, 1);
    const ab_geometry *s = &p->s;
    bool tuned = head->out->type.dtype == ABELE_FLOAT32;
    *p = (window_plan){.s = ab_geometry_of(head), .op = head->op, .isa = t->isa, .tap_capacity = 1};
    p->gathers_back = tuned && (p->op == AB_OP_CONV_DX || p->op == AB_OP_SUM_POOL_DX);
    ab_op loop = !p->gathers_back ? p->op : s->w ? AB_OP_CONV : AB_OP_SUM_POOL;
    p->loop = tuned ? t->isa->window[loop] : NULL;
    p->size = (int64_t)abele_dtype_size(head->out->type.dtype);
    // Under an epilogue the layer's own result has no address, and the fused node's stands in.
    p->x = ab_address_of(t, s->x == head->out ? n->out : s->x);
    p->y = ab_address_of(t, s->y == head->out ? n->out : s->y);
    if (s->w) p->w = ab_address_of(t, s->w == head->out ? n->out : s->w);
    p->x_seen = p->op == AB_OP_MAX_POOL_DX ? ab_address_of(t, head->in[0]) : p->x;
    p->filter_elements = s->w ? ab_elements(&s->w->type) : 0;
    const int64_t *size = p->gathers_back ? s->y_size : s->x_size;
    for (int i = 0; i < 3; i++) p->tap_capacity *= ab_max64(ab_min64(s->kernel[i], size[i]), 1);
    p->block_pixels = block_pixels((p->gathers_back ? s->x_size : s->y_size)[2], s->outputs);
    int64_t chunks =
        tuned && s->images % t->threads ? ab_ceil_div(2 * (int64_t)t->threads, s->images) : 1;
    p->chunk_channels = ab_round_up(ab_ceil_div(s->channels, chunks), AB_MAX_LANES);
    p->epilogue = ab_plan_epilogue(t, n, s->outputs);

    p->block_at = ab_align((size_t)p->tap_capacity * 2 * sizeof(int64_t));
    p->epilogue_at = p->block_at + ab_align((size_t)(p->block_pixels * s->outputs) * sizeof(float));
    double cycles = (double)ab_elements(&s->y->type) * (double)s->taps / 8;
    ab_kernel kernel = {
        .run = s->y == head->out || p->gathers_back ? run_gathering
               : s->x == head->out                  ? run_scattering
                                                    : run_dw,
        .plan = p,
        .parallel = ab_worth_threads(t, cycles) && (tuned || p->op != AB_OP_CONV_DW),
        .scratch_bytes = p->epilogue_at + (p->epilogue ? p->epilogue->scratch_bytes : 0)};
    if (p->op == AB_OP_CONV_DW)
        kernel.shared_bytes = ab_align((size_t)(p->filter_elements * p->size)) * (size_t)t->threads;
    return kernel;
}
