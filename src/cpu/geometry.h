// The geometry of a convolution or pool, always with three spatial axes.
#ifndef AB_CPU_GEOMETRY_H
#define AB_CPU_GEOMETRY_H

#include "cpu/kernel.h"

// Whichever direction the node goes in, x is the forward pass's image, y its output and w its
// filters. Those that the node does not have are NULL.
typedef struct {
    const ab_value *x, *y, *w;
    int64_t images, channels, outputs, groups, taps;
    int64_t x_size[3], y_size[3], kernel[3], stride[3], dilation[3], pad[3];
    int64_t x_pixels, y_pixels; // of one image
} ab_geometry;

ab_geometry ab_geometry_of(const ab_node *n);

static inline bool ab_is_depthwise(const ab_geometry *s) {
    return s->groups == s->channels && s->groups == s->outputs;
}

// Whether the kernel of an input's gradient finishes pixels that lie apart, and so has no epilogue.
bool ab_scatters_phases(const ab_node *n);

// A pixel of a batch of images: the image, then three coordinates.
typedef struct {
    int64_t image, at[3];
} ab_pixel;

static inline ab_pixel ab_pixel_at(int64_t index, const int64_t *size) {
    ab_pixel pixel;
    for (int i = 2; i >= 0; index /= size[i--]) pixel.at[i] = index % size[i];
    pixel.image = index;
    return pixel;
}

// Moves on by `count` pixels, which end at the end of the row at the latest.
static inline void ab_advance(ab_pixel *pixel, const int64_t *size, int64_t count) {
    pixel->at[2] += count;
    for (int i = 2; i >= 0 && pixel->at[i] == size[i]; i--) {
        pixel->at[i] = 0;
        ++*(i ? &pixel->at[i - 1] : &pixel->image);
    }
}

static inline int64_t ab_pixel_index(int64_t image, const int64_t *at, const int64_t *size) {
    return ((image * size[0] + at[0]) * size[1] + at[1]) * size[2] + at[2];
}

static inline int64_t ab_length(ab_range range) { return range.end - range.begin; }

static inline bool ab_inside(int64_t at, int64_t size) { return (uint64_t)at < (uint64_t)size; }

// The numbers i in [0, count) for which first + i * step is in [0, size). The step is positive.
static inline ab_range ab_inside_range(int64_t first, int64_t step, int64_t count, int64_t size) {
    int64_t begin = first < 0 ? ab_min64(ab_ceil_div(-first, step), count) : 0, end = count;
    if (first + (count - 1) * step >= size)
        end = first < size ? ab_ceil_div(size - first, step) : 0;
    return (ab_range){begin, ab_max64(begin, end)};
}

#endif
