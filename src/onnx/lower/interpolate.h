// Reading tensors between their elements.
#ifndef AB_ONNX_LOWER_INTERPOLATE_H
#define AB_ONNX_LOWER_INTERPOLATE_H

#include "onnx/lower/call.h"

// For each point, the elements of one axis that make its value. Both are [points..., taps].
typedef struct {
    ab_value *index;  // int64, within the axis
    ab_value *weight; // floating-point
} ab_taps;

// x held to [low, high]. At the bounds it has no gradient.
ab_value *ab_hold_within(ab_graph *g, ab_value *x, double low, double high);

// Floating-point numbers as `dtype`. For an integer type they are rounded and held to its range.
ab_value *ab_round_to(ab_graph *g, ab_value *x, abele_dtype dtype);

// For coordinates [...], the nearest `reach` whole numbers on either side, as [..., 2 * reach].
ab_value *ab_neighbours(ab_graph *g, ab_value *coordinates, int64_t reach);

ab_value *ab_neighbour_distances(ab_graph *g, ab_value *coordinates, int64_t reach);

// The weights of those neighbours for a reach of 1.
ab_value *ab_linear_weights(ab_graph *g, ab_value *coordinates);

// The kernel of cubic convolution, at a distance `d`. Its slope at 1 is `a`.
ab_value *ab_cubic_weight(ab_graph *g, ab_value *d, double a);

// Taps at whole `positions` of an axis of `size`. One that is outside it reads the nearest end.
ab_taps ab_edge_taps(ab_graph *g, ab_value *positions, ab_value *weight, int64_t size);

// The same, but one that is outside has the weight 0.
ab_taps ab_inner_taps(ab_graph *g, ab_value *positions, ab_value *weight, int64_t size);

// Linear interpolation in an axis of `size` that has zeros around it.
ab_taps ab_linear_taps(ab_graph *g, ab_value *coordinates, int64_t size);

// Each pair of an outer and an inner tap, in the two axes joined into one. Their points broadcast.
ab_taps ab_pair_taps(ab_graph *g, ab_taps outer, ab_taps inner, int64_t inner_size);

// The weighted sum of each point's taps. The points take the place of `axis`.
ab_value *ab_blend(ab_graph *g, ab_value *x, ab_taps taps, int axis);

// An image [N, C, spatial axes] as [pixels of all images, C].
ab_value *ab_pixel_rows(ab_graph *g, ab_value *image);

// One tap of weight 1 for each of these int64 indices.
ab_taps ab_single_taps(ab_graph *g, ab_value *indices, abele_dtype dtype);

#endif
