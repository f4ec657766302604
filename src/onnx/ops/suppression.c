// NonMaxSuppression. Each trip of a loop picks one box for every sample and class, so that only the
// number of picks in all is compiled for.
#include "onnx/ops/sorting.h"

// The operands of the loop. Masks and coordinates are [samples, classes, boxes], best first.
enum {
    GOES_ON,
    ROOM,
    ALIVE,
    PICKED,
    CARRIED,
    LOW = CARRIED,
    HIGH = LOW + 2,
    THRESHOLD = HIGH + 2,
    OPERAND_COUNT
};

static ab_value *goes_on(ab_graph *g, ab_value *room, ab_value *alive) {
    ab_value *left = ab_total(g, ab_cast(g, alive, ABELE_INT64)), *zero = ab_number(g, room, 0);
    return ab_binary(g, AB_OP_LT, zero, ab_binary(g, AB_OP_MIN, room, left));
}

static const ab_body *pick_next(ab_graph *g, ab_value *const *operands) {
    ab_draft draft = ab_begin_body(g);
    ab_value **in = ab_parameters_like(g, &draft, operands, OPERAND_COUNT), *out[CARRIED];
    ab_value *best = ab_argmax(g, ab_cast(g, in[ALIVE], ABELE_FLOAT32), 2);
    ab_value *is_best = ab_binary(g, AB_OP_EQ, best, ab_positions(g, &in[ALIVE]->type, 2));
    ab_value *one = ab_number(g, in[LOW], 1), *common = one, *area = one, *best_area = one;
    for (int i = 0; i < 2; i++) {
        ab_value *low = ab_take_along(g, in[LOW + i], best, 2);
        ab_value *high = ab_take_along(g, in[HIGH + i], best, 2);
        area = ab_mul(g, area, ab_sub(g, in[HIGH + i], in[LOW + i]));
        best_area = ab_mul(g, best_area, ab_sub(g, high, low));
        high = ab_binary(g, AB_OP_MIN, high, in[HIGH + i]);
        low = ab_binary(g, AB_OP_MAX, low, in[LOW + i]);
        common = ab_mul(g, common, ab_unary(g, AB_OP_RELU, ab_sub(g, high, low)));
    }
    ab_value *overlap = ab_div(g, common, ab_sub(g, ab_add(g, area, best_area), common));
    ab_value *dropped = ab_binary(g, AB_OP_LT, in[THRESHOLD], overlap);
    out[ROOM] = ab_shift(g, in[ROOM], -1);
    out[PICKED] = ab_either(g, in[PICKED], ab_both(g, is_best, in[ALIVE]));
    out[ALIVE] = ab_both(g, in[ALIVE], ab_not(g, ab_either(g, is_best, dropped)));
    out[GOES_ON] = goes_on(g, out[ROOM], out[ALIVE]);
    return ab_end_body(g, &draft, out, CARRIED);
}

// Sets the bounds of the boxes along both axes, in the given order.
static void sort_bounds(ab_graph *g, ab_value *boxes, ab_value *order, bool centred,
                        ab_value **in) {
    boxes = ab_unsqueeze(g, ab_unary(g, AB_OP_DETACH, boxes), 1);
    ab_value *fields[4];
    for (int i = 0; i < 4; i++) {
        ab_value *own = ab_squeeze(g, ab_slice_axis(g, boxes, 3, i, 1), AB_AXIS(3));
        fields[i] = ab_take_along(g, ab_broadcast(g, own, &order->type), order, 2);
    }
    for (int i = 0; i < 2; i++) {
        ab_value *a = fields[i], *b = fields[2 + i];
        in[LOW + i] = centred ? ab_sub(g, a, ab_scale(g, b, 0.5)) : ab_binary(g, AB_OP_MIN, a, b);
        in[HIGH + i] = centred ? ab_add(g, a, ab_scale(g, b, 0.5)) : ab_binary(g, AB_OP_MAX, a, b);
    }
}

// int64 [picks, 3]: the sample, class and box of each pick.
static ab_value *list_picks(ab_graph *g, ab_value *picked, ab_value *order) {
    ab_value *places = ab_true_positions(g, ab_as_vector(g, picked), "the number of boxes kept");
    places = ab_unsqueeze(g, places, 1);
    ab_value *classes = ab_int_scalar(g, ABELE_INT64, order->type.dim[1]);
    ab_value *lists = ab_div(g, places, ab_int_scalar(g, ABELE_INT64, order->type.dim[2]));
    ab_value *columns[3] = {ab_div(g, lists, classes)};
    columns[1] = ab_binary(g, AB_OP_REM, lists, classes);
    columns[2] = ab_gather(g, ab_as_vector(g, order), places, 0);
    return ab_concat(g, columns, 3, 1);
}

static ab_value *threshold(ab_graph *g, ab_call *c, int index, const char *what, ab_value *like) {
    ab_value *x = ab_scalar_input(c, index, what);
    if (x) ab_expect_kind(g, x, AB_FLOATS, what);
    return x ? ab_unary(g, AB_OP_DETACH, ab_cast(g, x, like->type.dtype)) : NULL;
}

static ab_value *lower_suppression(ab_graph *g, ab_call *c) {
    ab_value *boxes = ab_widen(g, c->in[0]), *scores = c->in[1], *in[OPERAND_COUNT];
    bool centred = ab_flag_attr(c, "center_point_box", false);
    ab_expect_kind(g, scores, AB_FLOATS, "scores");
    const int64_t *dim = boxes->type.dim;
    AB_EXPECT(g,
              boxes->type.rank == 3 && scores->type.rank == 3 && dim[2] == 4 &&
                  scores->type.dim[0] == dim[0] && scores->type.dim[2] == dim[1],
              "'boxes' is %s and 'scores' is %s, but they must be [N, boxes, 4] and [N, C, boxes]",
              ab_type_text(&boxes->type).text, ab_type_text(&scores->type).text);
    if (!c->in[2] || !ab_elements(&scores->type))
        return ab_full(g, &(ab_type){ABELE_INT64, 2, {0, 3}}, 0);
    ab_index_input(c, 2, "max_output_boxes_per_class");
    in[ROOM] = ab_cast(g, ab_scalar_input(c, 2, "max_output_boxes_per_class"), ABELE_INT64);
    in[THRESHOLD] = threshold(g, c, 3, "iou_threshold", boxes);
    if (!in[THRESHOLD]) in[THRESHOLD] = ab_number(g, boxes, 0);
    ab_guard_range(g, in[THRESHOLD], 0, 1, "iou_threshold");
    ab_value *order = ab_argsort(g, scores, 2, true);
    ab_value *least = threshold(g, c, 4, "score_threshold", scores);
    in[PICKED] = ab_broadcast(g, ab_scalar(g, ABELE_BOOL, 0), &order->type);
    in[ALIVE] = least ? ab_binary(g, AB_OP_LT, least, ab_take_along(g, scores, order, 2))
                      : ab_not(g, in[PICKED]);
    in[GOES_ON] = goes_on(g, in[ROOM], in[ALIVE]);
    sort_bounds(g, boxes, order, centred, in);
    ab_loop loop = {pick_next(g, in), in, OPERAND_COUNT, CARRIED, 0};
    return list_picks(g, ab_while(g, &loop)[PICKED], order);
}

const ab_operator ab_suppression_operators[] = {
    {"NonMaxSuppression", 10, 2, 5, 1, AB_FLOATS, lower_suppression, 0},
    {0},
};
