// Windows that slide over images [N, C, spatial axes]. The primitives take up to AB_MAX_SPATIAL
// such axes, and the functions here take any number.
#ifndef AB_ONNX_LOWER_WINDOW_H
#define AB_ONNX_LOWER_WINDOW_H

#include "onnx/lower/call.h"

// Bounds the numbers of a window, so that no arithmetic on them overflows.
#define AB_WINDOW_LIMIT INT32_MAX

// A window along one axis.
typedef struct {
    int64_t kernel, stride, dilation, before, after; // the last two are pads
} ab_slide;

typedef enum { AB_PADS_GIVEN, AB_SAME_UPPER, AB_SAME_LOWER, AB_NO_PADS } ab_auto_pad;

typedef struct {
    int count;
    ab_slide axis[AB_MAX_RANK];
    ab_auto_pad auto_pad;
    int64_t groups;
} ab_slides;

// How many elements a window spans.
static inline int64_t ab_extent(const ab_slide *s) { return (s->kernel - 1) * s->dilation + 1; }

// At how many places it fits an axis of this size. Raises if there is none.
int64_t ab_window_count(ab_graph *g, const ab_slide *s, int64_t size);

// ---- Attributes ----

// Copies a list of `count` numbers, none below `least`, which is also their default.
void ab_take_list(ab_graph *g, ab_ints list, const char *what, int count, int64_t least,
                  int64_t *out);

// The attributes that an operator has beside 'strides' and 'pads'.
enum { AB_HAS_DILATIONS = 1 << 0, AB_HAS_AUTO_PAD = 1 << 1 };

// The windows as the attributes give them. `what` names the list of the kernel's sizes.
ab_slides ab_read_slides(ab_call *c, ab_ints kernel, const char *what, int count, unsigned has);

// The same for a convolution of x, with 'kernel_shape' and 'group'.
ab_slides ab_read_filter_slides(ab_call *c, const ab_value *x, const ab_value *filters,
                                unsigned has);

// Sets the pads that 'auto_pad' asks for.
void ab_pad_automatically(ab_slides *w, const ab_type *image);

// ---- Building ----

// int64 [kernel, windows]: the position that each tap of each window reads, perhaps in the padding.
ab_value *ab_tap_positions(ab_graph *g, const ab_slide *s, int64_t windows);

// Adds up what windows hold: axes `axis` and `axis + 1`, [kernel, windows], become one of `size`.
ab_value *ab_add_windows(ab_graph *g, ab_value *x, int axis, const ab_slide *s, int64_t size);

// Adds a vector, which may be NULL, to the channels of an image.
ab_value *ab_add_channel_bias(ab_graph *g, ab_value *image, ab_value *bias, const char *what);

// Filters are [O, C / groups, kernel].
ab_value *ab_convolve(ab_graph *g, ab_value *x, ab_value *filters, const ab_slides *w);

// The transpose of a convolution, with filters [C, O / groups, kernel]. The result has `sizes`,
// which take the place of the pads at the ends. The operands are not half-precision.
ab_value *ab_convolve_back(ab_graph *g, ab_value *x, ab_value *filters, const ab_slides *w,
                           const int64_t *sizes);

// As ab_pool.
ab_value *ab_pool_slides(ab_graph *g, ab_op op, ab_value *x, const ab_slides *w);

#endif
