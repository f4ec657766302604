#include "cpu/patches.h"

#include <string.h>

#include "cpu/geometry.h"

// Entries of a patch that lie together in the image: channels of one tap, or of a row of taps.
typedef struct {
    int64_t first, count; // `first` counts from the tap's first channel
    int64_t at[3];        // the tap's offset from a pixel's origin
} entry_run;

// The last move overlaps the one before, which is much faster than a masked store.
static void copy_short_rows(float *to, int64_t to_row, const float *from, int64_t from_row,
                            int64_t rows, int64_t count) {
    enum { MOVE = 4 };
    for (; rows > 0; rows--, to += to_row, from += from_row) {
        for (int64_t j = 0; j < count - MOVE; j += MOVE)
            memcpy(to + j, from + j, MOVE * sizeof *to);
        if (count >= MOVE)
            memcpy(to + count - MOVE, from + count - MOVE, MOVE * sizeof *to);
        else
            to[0] = from[0], to[count / 2] = from[count / 2], to[count - 1] = from[count - 1];
    }
}

// Packs a run for `pixels` output pixels of one row, from `pixel` on.
static void pack_pixels(const ab_gemm *p, const float *x, const entry_run *run,
                        const ab_pixel *pixel, int64_t pixels, float *to, int64_t pitch) {
    const ab_geometry *s = p->context;
    int64_t at[3], step = s->stride[2] * s->channels, line = s->x_size[2] * s->channels;
    for (int i = 0; i < 3; i++) at[i] = pixel->at[i] * s->stride[i] + run->at[i];
    bool inside = ab_inside(at[0], s->x_size[0]) && ab_inside(at[1], s->x_size[1]);
    int64_t start = at[2] * s->channels + run->first; // within the line of the image
    at[2] = 0;
    ab_range whole = {0, 0};
    if (inside) {
        x += ab_pixel_index(pixel->image, at, s->x_size) * s->channels;
        whole = ab_inside_range(start, step, pixels, line - run->count + 1);
    }
    if (ab_length(whole) && run->count % p->isa->lanes == 0)
        p->isa->copy(&(ab_rows){{to + whole.begin * pitch}, pitch, 1},
                     &(ab_rows){{(void *)(x + start + whole.begin * step)}, step, 1},
                     ab_length(whole), run->count);
    else if (ab_length(whole))
        copy_short_rows(to + whole.begin * pitch, pitch, x + start + whole.begin * step, step,
                        ab_length(whole), run->count);
    for (int64_t i = 0; i < pixels; i++) {
        if (i == whole.begin) i = whole.end;
        if (i == pixels) break;
        float *row = memset(to + i * pitch, 0, (size_t)run->count * sizeof(float));
        int64_t from = start + i * step, end = inside ? ab_min64(run->count, line - from) : 0;
        for (int64_t j = ab_max64(-from, 0); j < end; j++) row[j] = x[from + j];
    }
}

// These entries of these patches, as rows that are `pitch` apart.
static void pack(const ab_gemm *p, const float *x, ab_range patches, ab_range entries, float *to,
                 int64_t pitch) {
    if (entries.begin >= entries.end) return;
    const ab_geometry *s = p->context;
    int64_t joined = s->groups == 1 && s->dilation[2] == 1 ? s->kernel[2] : 1;
    int64_t span = s->channels / s->groups * joined;
    ab_pixel first = ab_pixel_at(patches.begin, s->y_size);
    ab_pixel tap = ab_pixel_at(entries.begin / span * joined, s->kernel);
    entry_run run = {.first = entries.begin % span};
    for (int64_t left = ab_length(entries); left > 0; left -= run.count, to += run.count) {
        run.count = ab_min64(span - run.first, left);
        for (int i = 0; i < 3; i++) run.at[i] = tap.at[i] * s->dilation[i] - s->pad[i];
        ab_pixel pixel = first;
        for (int64_t done = 0, pixels; done < ab_length(patches); done += pixels) {
            pixels = ab_min64(s->y_size[2] - pixel.at[2], ab_length(patches) - done);
            pack_pixels(p, x, &run, &pixel, pixels, to + done * pitch, pitch);
            ab_advance(&pixel, s->y_size, pixels);
        }
        ab_advance(&tap, s->kernel, joined);
        run.first = 0;
    }
}

static ab_range range_from(int64_t first, int64_t count) {
    return (ab_range){first, first + count};
}

void ab_patches_as_rows(const ab_gemm *p, ab_panel *panel) {
    pack(p, panel->a, range_from(panel->first_row, panel->rows),
         range_from(panel->first_depth, panel->depth), panel->buffer, panel->depth);
    panel->step = 1;
    for (int64_t i = 0; i < panel->rows; i++) panel->table[i] = panel->buffer + i * panel->depth;
}

// Each tile's rows become [depth][AB_TILE_ROWS], so that they stay in the first-level cache.
void ab_patches_as_depth(const ab_gemm *p, ab_panel *panel) {
    enum { CHUNK = 64 };
    float chunk[CHUNK][AB_PANEL_ROWS] = {0}; // the last tile may have fewer rows than it copies
    for (int64_t d = 0; d < panel->depth; d += CHUNK) {
        int64_t count = ab_min64(CHUNK, panel->depth - d);
        pack(p, panel->a, range_from(panel->first_depth + d, count),
             range_from(panel->first_row, panel->rows), chunk[0], AB_PANEL_ROWS);
        for (int64_t top = 0; top < panel->rows; top += AB_TILE_ROWS) {
            float *to = panel->buffer + top * panel->depth + d * AB_TILE_ROWS;
            for (int64_t i = 0; i < count; i++)
                memcpy(to + i * AB_TILE_ROWS, &chunk[i][top], AB_TILE_ROWS * sizeof(float));
        }
    }
    panel->step = AB_TILE_ROWS;
    for (int64_t i = 0; i < panel->rows; i++)
        panel->table[i] = panel->buffer + (i - i % AB_TILE_ROWS) * panel->depth + i % AB_TILE_ROWS;
}
