// Resizing, one axis at a time. Coordinates and weights are float64 work on constants, which folds
// away unless the region of interest is an input.
#include <math.h>

#include "base/element.h"
#include "onnx/lower/interpolate.h"

typedef enum { NEAREST, LINEAR, CUBIC } interpolation;

// The last is that of the versions before 11: down for a larger result, and up for a smaller.
typedef enum { HALF_DOWN, HALF_UP, DOWN, UP, BY_SCALE } rounding;

typedef enum {
    HALF_PIXEL,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    CROP,
    HALF_PIXEL_FOR_NN, // before opset 13
    SYMMETRIC,         // since opset 19
} transform;

// float32 tells whole numbers and halves apart with room to spare below this.
#define FLOAT32_RANGE (1 << 20)

// The scale is `stretch / shrink`, which keeps it exact when it comes from sizes.
typedef struct {
    int64_t from, to;
    double stretch, shrink;
    bool in_float32;       // a scale that is given means the number that it was rounded from
    ab_value *start, *end; // of the crop, as float64 scalars
} resized_axis;

typedef struct {
    interpolation mode;
    rounding rounding;
    transform transform;
    bool antialias, exclude_outside;
    double cubic_a, extrapolation;
    resized_axis axis[AB_MAX_RANK];
} resizing;

static double scale_of(const resized_axis *a) { return a->stretch / a->shrink; }

// ---- Where each element of the result lies in the input ----

static ab_value *over(ab_graph *g, ab_value *x, double divisor) {
    return ab_div(g, x, ab_number(g, x, divisor));
}

static ab_value *crop_coordinates(ab_graph *g, const resized_axis *a, ab_value *at) {
    ab_value *part = a->to > 1 ? over(g, at, (double)(a->to - 1)) : ab_shift(g, at, 0.5);
    ab_value *rest = ab_one_minus(g, part);
    ab_value *place = ab_add(g, ab_mul(g, a->start, rest), ab_mul(g, a->end, part));
    return ab_scale(g, place, (double)(a->from - 1));
}

static ab_value *coordinates(ab_graph *g, const resizing *r, const resized_axis *a) {
    ab_value *at = ab_cast(g, ab_table_positions(g, a->to), ABELE_FLOAT64);
    transform t = r->transform;
    if (t == CROP) return crop_coordinates(g, a, at);
    if (a->to == 1 && (t == ALIGN_CORNERS || t == PYTORCH_HALF_PIXEL)) return at;
    if (t == ALIGN_CORNERS)
        return over(g, ab_scale(g, at, (double)(a->from - 1)), (double)(a->to - 1));
    at = over(g, ab_scale(g, ab_shift(g, at, t == ASYMMETRIC ? 0 : 0.5), a->shrink), a->stretch);
    if (t == SYMMETRIC)
        at = ab_shift(g, at, ((double)a->from - (double)a->to * a->shrink / a->stretch) / 2);
    if (a->in_float32 && r->mode == NEAREST)
        at = ab_cast(g, ab_cast(g, at, ABELE_FLOAT32), ABELE_FLOAT64);
    return t == ASYMMETRIC || t == HALF_PIXEL_FOR_NN ? at : ab_shift(g, at, -0.5);
}

static ab_value *nearest_indices(ab_graph *g, const resizing *r, const resized_axis *a) {
    rounding way = r->rounding != BY_SCALE ? r->rounding : scale_of(a) < 1 ? UP : DOWN;
    double sign = way == HALF_DOWN || way == UP ? -1 : 1;
    ab_value *at = ab_scale(g, coordinates(g, r, a), sign);
    at = ab_unary(g, AB_OP_FLOOR, ab_shift(g, at, way == HALF_DOWN || way == HALF_UP ? 0.5 : 0));
    return ab_edge_taps(g, ab_scale(g, at, sign), NULL, a->from).index;
}

static ab_taps weighted_taps(ab_graph *g, const resizing *r, const resized_axis *a) {
    double narrowing = r->antialias ? fmin(scale_of(a), 1) : 1;
    int64_t reach = (int64_t)ceil((r->mode == CUBIC ? 2 : 1) / narrowing);
    ab_value *at = coordinates(g, r, a), *places = ab_neighbours(g, at, reach), *weight;
    ab_value *distance = ab_scale(g, ab_neighbour_distances(g, at, reach), narrowing);
    if (r->mode == CUBIC)
        weight = ab_cubic_weight(g, distance, r->cubic_a);
    else if (narrowing == 1)
        weight = ab_linear_weights(g, at);
    else
        weight = ab_unary(g, AB_OP_RELU, ab_one_minus(g, distance));
    ab_taps taps = (r->exclude_outside ? ab_inner_taps : ab_edge_taps)(g, places, weight, a->from);
    if (narrowing == 1 && !r->exclude_outside) return taps;
    ab_value *sum = ab_sum(g, taps.weight, AB_AXIS(1));
    taps.weight = ab_div(g, taps.weight, ab_fill_where(g, ab_equals(g, sum, 0), 1, sum));
    return taps;
}

// ---- Resizing ----

static bool changes(const resizing *r, const resized_axis *a) {
    if (r->transform == CROP) return a->start != NULL;
    return a->from != a->to || scale_of(a) != 1;
}

// Whether the indices take each element the same number of times, in order.
static bool repeats(ab_graph *g, ab_value *indices, const resized_axis *a) {
    int64_t times = a->from ? a->to / a->from : 0;
    const int64_t *at = times && times * a->from == a->to ? ab_known(g, indices) : NULL;
    for (int64_t i = 0; at && i < a->to; i++)
        if (at[i] != i / times) return false;
    return at != NULL;
}

// Axes that only repeat their elements are one broadcast, with a sum as its gradient.
static ab_value *pick_nearest(ab_graph *g, const resizing *r, ab_value *x) {
    ab_type once = {0}, repeated = {0}, shape = x->type;
    for (int i = 0; i < shape.rank; i++) {
        const resized_axis *a = &r->axis[i];
        ab_value *indices = changes(r, a) ? nearest_indices(g, r, a) : NULL;
        bool has_room = once.rank + shape.rank - i + 1 < AB_MAX_RANK;
        bool spreads = indices && has_room && repeats(g, indices, a);
        if (indices && !spreads) x = ab_gather(g, x, indices, i);
        once.dim[once.rank++] = repeated.dim[repeated.rank++] = x->type.dim[i];
        shape.dim[i] = a->to;
        if (!spreads) continue;
        once.dim[once.rank++] = 1;
        repeated.dim[repeated.rank++] = a->to / a->from;
    }
    return ab_reshape(g, ab_broadcast(g, ab_reshape(g, x, &once), &repeated), &shape);
}

static ab_value *interpolate(ab_graph *g, const resizing *r, ab_value *x) {
    abele_dtype dtype = x->type.dtype;
    x = ab_is_float(dtype) ? ab_widen(g, x) : ab_cast(g, x, ABELE_FLOAT64);
    for (int i = x->type.rank - 1; i >= 0; i--)
        if (changes(r, &r->axis[i])) x = ab_blend(g, x, weighted_taps(g, r, &r->axis[i]), i);
    return ab_round_to(g, x, dtype);
}

static ab_value *extrapolate(ab_graph *g, const resizing *r, ab_value *y) {
    for (int i = 0; i < y->type.rank; i++) {
        const resized_axis *a = &r->axis[i];
        if (!changes(r, a)) continue;
        ab_value *inside = ab_is_within(g, coordinates(g, r, a), 0, (double)(a->from - 1));
        ab_value *filler = ab_scalar(g, ABELE_FLOAT64, r->extrapolation);
        inside = ab_along(g, inside, i, y->type.rank);
        y = ab_where(g, inside, y, ab_round_to(g, filler, y->type.dtype));
    }
    return y;
}

static ab_value *resize(ab_graph *g, resizing r, ab_value *x) {
    ab_type shape = x->type;
    int last = shape.rank - 1;
    for (int i = 0; i <= last; i++) shape.dim[i] = r.axis[i].to;
    ab_expect_valid(g, &shape);
    if (!ab_elements(&shape)) return ab_zeros_from(g, &shape, &x, 1);
    AB_EXPECT(g, ab_elements(&x->type), "%s cannot be resized to %s", ab_type_text(&x->type).text,
              ab_shape_text(&shape).text);
    // Images lie with their channels last, so whole pixels are moved.
    bool is_image = last >= 2 && !changes(&r, &r.axis[1]) && changes(&r, &r.axis[last]);
    if (is_image) {
        resized_axis channels = r.axis[1];
        for (int i = 1; i <= last; i++) r.axis[i] = i < last ? r.axis[i + 1] : channels;
        x = ab_move_axis(g, x, 1, last);
    }
    x = (r.mode == NEAREST ? pick_nearest : interpolate)(g, &r, x);
    if (r.transform == CROP) x = extrapolate(g, &r, x);
    return is_image ? ab_move_axis(g, x, last, 1) : x;
}

// ---- Reading a node ----

// The axes that its lists refer to.
typedef struct {
    int count;
    resized_axis *at[AB_MAX_RANK];
} listed_axes;

static listed_axes list_axes(ab_graph *g, resizing *r, const ab_type *type, ab_ints axes) {
    listed_axes listed = {.count = axes.given ? axes.count : type->rank};
    ab_wrap_axes(g, axes, type->rank);
    for (int i = 0; i < type->rank; i++)
        r->axis[i] = (resized_axis){type->dim[i], type->dim[i], .stretch = 1, .shrink = 1};
    for (int i = 0; i < listed.count; i++)
        listed.at[i] = &r->axis[axes.given ? ab_wrap_axis(g, axes.at[i], type->rank) : i];
    return listed;
}

static void set_scale(ab_graph *g, resized_axis *a, double scale, bool only_up) {
    AB_EXPECT(g, only_up ? scale >= 1 : scale > 0, "a scale is %g, but must be %s", scale,
              only_up ? "at least 1" : "above 0");
    double size = scale * (double)a->from;
    AB_EXPECT(g, size < (double)AB_MAX_ELEMENTS,
              "a scale of %g is too large for an axis of %" PRId64, scale, a->from);
    a->in_float32 = size < FLOAT32_RANGE && a->from < FLOAT32_RANGE;
    a->to = (int64_t)(a->in_float32 ? (float)size : size);
    a->stretch = scale;
}

static void read_scales(ab_graph *g, ab_call *c, int index, listed_axes axes, bool only_up) {
    const ab_value *scales = c->in[index];
    AB_EXPECT(g, scales, "input 'scales' is missing");
    ab_expect_kind(g, scales, AB_FLOATS, "scales");
    ab_expect_vector(g, scales, axes.count, "scales");
    const void *data = ab_known_input(c, index, "scales");
    for (int i = 0; i < axes.count; i++)
        set_scale(g, axes.at[i], ab_load_real(data, scales->type.dtype, i), only_up);
}

typedef enum { STRETCH, NOT_LARGER, NOT_SMALLER } aspect_policy;

static void read_sizes(ab_graph *g, ab_call *c, listed_axes axes, aspect_policy policy) {
    ab_expect_vector(g, c->in[3], axes.count, "sizes");
    ab_ints sizes = ab_known_ints(c, 3, "sizes");
    resized_axis leader = {0};
    for (int i = 0; i < axes.count; i++) {
        resized_axis *a = axes.at[i];
        a->to = sizes.at[i];
        AB_EXPECT(g, a->to >= 0 && a->to < AB_MAX_ELEMENTS && (a->from || !a->to),
                  "%s cannot be resized to 'sizes' of %s", ab_type_text(&c->in[0]->type).text,
                  ab_list_text(sizes).text);
        if (!a->from) continue;
        a->stretch = (double)a->to;
        a->shrink = (double)a->from;
        if (!leader.from || (scale_of(a) < scale_of(&leader)) == (policy == NOT_LARGER))
            leader = *a;
    }
    for (int i = 0; policy != STRETCH && leader.from && i < axes.count; i++) {
        resized_axis *a = axes.at[i];
        a->stretch = leader.stretch;
        a->shrink = leader.shrink;
        double size = (double)a->from * a->stretch / a->shrink;
        a->to = (int64_t)fmin(size + 0.5, (double)AB_MAX_ELEMENTS);
    }
}

static void read_roi(ab_graph *g, ab_call *c, listed_axes axes) {
    AB_EXPECT(g, c->in[1], "'tf_crop_and_resize' needs the input 'roi'");
    ab_expect_kind(g, c->in[1], AB_FLOATS, "roi");
    ab_expect_vector(g, c->in[1], 2 * (int64_t)axes.count, "roi");
    ab_value *roi = ab_cast(g, c->in[1], ABELE_FLOAT64);
    const double *known = ab_known_and_unwanted(g, roi);
    for (int i = 0; i < axes.count; i++) {
        resized_axis *a = axes.at[i];
        if (known && known[i] == 0 && known[axes.count + i] == 1 && a->from == a->to) continue;
        a->start = ab_unstack(g, roi, i);
        a->end = ab_unstack(g, roi, axes.count + i);
    }
}

static transform transform_attr(ab_call *c) {
#define IN_ALL_VERSIONS                                                                            \
    "half_pixel, pytorch_half_pixel, align_corners, asymmetric, tf_crop_and_resize"
    const char *choices = c->opset < 13   ? IN_ALL_VERSIONS ", tf_half_pixel_for_nn"
                          : c->opset < 19 ? IN_ALL_VERSIONS
                                          : IN_ALL_VERSIONS ", half_pixel_symmetric";
    transform t = (transform)ab_choice_attr(c, "coordinate_transformation_mode", choices);
    return t == HALF_PIXEL_FOR_NN && c->opset >= 19 ? SYMMETRIC : t;
}

enum { RESIZE, UPSAMPLE };

// Upsample, and the first version of Resize.
static ab_value *lower_upsample(ab_graph *g, ab_call *c) {
    resizing r = {.rounding = BY_SCALE, .transform = ASYMMETRIC};
    r.mode = (interpolation)ab_choice_attr(c, "mode",
                                           c->opset < 7 ? "nearest, bilinear" : "nearest, linear");
    listed_axes axes = list_axes(g, &r, &c->in[0]->type, (ab_ints){0});
    int inputs = c->opset < 9 ? 1 : 2;
    AB_EXPECT(g, c->in_count == inputs, "the number of inputs is %d, but must be %d in opset %d",
              c->in_count, inputs, c->opset);
    if (c->opset >= 9) {
        read_scales(g, c, 1, axes, c->variant == UPSAMPLE);
    } else if (c->opset >= 7) {
        const ab_onnx_attr *scales = ab_required_attr(c, "scales", ABELE_ATTR_FLOATS);
        AB_EXPECT(g, scales->count == (size_t)axes.count,
                  "'scales' has %zu elements, but must have %d", scales->count, axes.count);
        for (int i = 0; i < axes.count; i++) set_scale(g, axes.at[i], scales->floats[i], true);
    } else {
        ab_expect_rank(g, c->in[0], 4, 4, "X");
        set_scale(g, &r.axis[2], ab_required_attr(c, "height_scale", ABELE_ATTR_FLOAT)->f, true);
        set_scale(g, &r.axis[3], ab_required_attr(c, "width_scale", ABELE_ATTR_FLOAT)->f, true);
    }
    return resize(g, r, c->in[0]);
}

static ab_value *lower_resize(ab_graph *g, ab_call *c) {
    if (c->opset < 11) return lower_upsample(g, c);
    bool since_18 = c->opset >= 18;
    resizing r = {.mode = (interpolation)ab_choice_attr(c, "mode", "nearest, linear, cubic")};
    r.rounding = (rounding)ab_choice_attr(c, "nearest_mode",
                                          "round_prefer_floor, round_prefer_ceil, floor, ceil");
    r.transform = transform_attr(c);
    r.antialias = since_18 && ab_flag_attr(c, "antialias", false);
    r.exclude_outside = ab_flag_attr(c, "exclude_outside", false);
    r.cubic_a = ab_float_attr(c, "cubic_coeff_a", -0.75);
    r.extrapolation = ab_float_attr(c, "extrapolation_value", 0);
    aspect_policy policy = STRETCH;
    if (since_18)
        policy = (aspect_policy)ab_choice_attr(c, "keep_aspect_ratio_policy",
                                               "stretch, not_larger, not_smaller");
    ab_ints given = since_18 ? ab_ints_attr(c, "axes") : (ab_ints){0};
    given.given = given.count > 0;
    listed_axes axes = list_axes(g, &r, &c->in[0]->type, given);

    // An empty tensor stands for one that is omitted.
    bool by_scales = c->in[2] && ab_elements(&c->in[2]->type);
    bool by_sizes = c->in[3] && ab_elements(&c->in[3]->type);
    AB_EXPECT(g, by_scales != by_sizes, "one of 'scales' and 'sizes' must be given, but %s",
              by_scales ? "both are" : "neither is");
    if (by_scales)
        read_scales(g, c, 2, axes, false);
    else
        read_sizes(g, c, axes, policy);
    if (r.transform == CROP) read_roi(g, c, axes);
    return resize(g, r, c->in[0]);
}

const ab_operator ab_resize_operators[] = {
    {"Resize", 10, 1, 4, 1, AB_ANY_TYPE, lower_resize, RESIZE},
    {"Upsample", 1, 1, 2, 1, AB_ANY_TYPE, lower_upsample, UPSAMPLE},
    {0},
};
