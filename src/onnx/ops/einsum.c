// Einsum, as sums and a chain of batched matrix products from left to right.
#include <string.h>

#include "onnx/lower/call.h"

// Labels are numbered: first the axes that an ellipsis can cover, then the letters in ASCII order.
// An implicit output has its axes in just that order.
static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
enum { FIRST_LETTER = AB_MAX_RANK, LABELS = FIRST_LETTER + sizeof letters - 1 };
typedef uint64_t label_set;
_Static_assert(LABELS <= 64, "a set of labels is one word");

// A tensor with a label on each axis.
typedef struct {
    ab_value *value;
    int rank, label[AB_MAX_RANK];
} term;

typedef struct {
    ab_graph *g;
    const char *text, *at;
    int64_t size[LABELS];
    label_set seen, repeated;
} equation;

static label_set labels_of(const term *t) {
    label_set set = 0;
    for (int i = 0; i < t->rank; i++) set |= AB_AXIS(t->label[i]);
    return set;
}

static int axis_of(const term *t, int label) {
    int axis = 0;
    while (t->label[axis] != label) axis++;
    return axis;
}

static void append(const equation *e, term *t, int label) {
    if (t->rank == AB_MAX_RANK)
        ab_raise(e->g, ABELE_UNSUPPORTED, "equation '%s' needs a tensor of more than %d axes",
                 e->text, AB_MAX_RANK);
    t->label[t->rank++] = label;
}

// Appends the labels of a set, in the order in which `source` has them.
static void append_from(const equation *e, term *t, const term *source, label_set set) {
    for (int i = 0; i < source->rank; i++)
        if (set & AB_AXIS(source->label[i])) append(e, t, source->label[i]);
}

// ---- Parsing ----

static bool accept(equation *e, const char *token) {
    e->at += strspn(e->at, " ");
    if (strncmp(e->at, token, strlen(token)) != 0) return false;
    e->at += strlen(token);
    return true;
}

// Reads one term, in which an ellipsis stands for `covered` axes.
static term parse_term(equation *e, int covered) {
    term t = {0};
    for (bool had_ellipsis = false;;) {
        if (!had_ellipsis && accept(e, "...")) {
            had_ellipsis = true;
            for (int i = FIRST_LETTER - covered; i < FIRST_LETTER; i++) append(e, &t, i);
        }
        e->at += strspn(e->at, " ");
        const char *letter = *e->at ? strchr(letters, *e->at) : NULL;
        if (!letter) return t;
        append(e, &t, FIRST_LETTER + (int)(letter - letters));
        e->at++;
    }
}

static term parse_input(equation *e, ab_value *x) {
    const char *start = e->at;
    int named = parse_term(e, 0).rank;
    e->at = start;
    term t = parse_term(e, x->type.rank - named);
    AB_EXPECT(e->g, t.rank == x->type.rank, "equation '%s' names %d axes for an input of shape %s",
              e->text, t.rank, ab_shape_text(&x->type).text);
    t.value = x;
    for (int i = 0; i < t.rank; i++) {
        label_set bit = AB_AXIS(t.label[i]);
        int64_t *size = &e->size[t.label[i]], dim = x->type.dim[i];
        if (!(e->seen & bit) || *size == 1) *size = dim;
        bool square = dim == x->type.dim[axis_of(&t, t.label[i])];
        AB_EXPECT(e->g, square && (dim == *size || dim == 1),
                  "in equation '%s', axis %d of shape %s differs from another with its label",
                  e->text, i, ab_shape_text(&x->type).text);
        e->repeated |= e->seen & bit;
        e->seen |= bit;
    }
    return t;
}

static term parse_output(equation *e) {
    label_set covered = e->seen & AB_AXES(0, FIRST_LETTER);
    term t = {0};
    if (accept(e, "->")) {
        t = parse_term(e, __builtin_popcountll(covered));
    } else {
        for (int label = 0; label < LABELS; label++)
            if ((covered | (e->seen & ~e->repeated)) & AB_AXIS(label)) append(e, &t, label);
    }
    AB_EXPECT(e->g, !*e->at, "equation '%s' does not fit the inputs from '%s' on", e->text, e->at);
    label_set set = labels_of(&t);
    AB_EXPECT(e->g, !(set & ~e->seen) && __builtin_popcountll(set) == t.rank,
              "the output of equation '%s' repeats a label, or has one that no input has", e->text);
    return t;
}

// ---- Computing ----

// The value of `t` with its axes in the order of `to`, which has the same labels.
static ab_value *arranged(ab_graph *g, const term *t, const term *to) {
    int order[AB_MAX_RANK] = {0};
    for (int i = 0; i < to->rank; i++) order[i] = axis_of(t, to->label[i]);
    return ab_transpose(g, t->value, order);
}

// Replaces two axes of one label with their diagonal, which comes last.
static term diagonal(const equation *e, const term *t, int first, int second) {
    ab_graph *g = e->g;
    int last = t->rank - 1;
    ab_value *x = ab_move_axis(g, ab_move_axis(g, t->value, second, last), first, last);
    ab_type shape = x->type;
    int64_t size = shape.dim[last], start[AB_MAX_RANK] = {0}, step[AB_MAX_RANK];
    shape.rank--;
    shape.dim[last - 1] = size * size;
    x = ab_reshape(g, x, &shape);
    shape.dim[last - 1] = size;
    for (int i = 0; i < last; i++) step[i] = i == last - 1 ? size + 1 : 1;
    term result = {.value = ab_slice(g, x, &shape, start, step)};
    for (int i = 0; i < t->rank; i++)
        if (i != first && i != second) append(e, &result, t->label[i]);
    append(e, &result, t->label[first]);
    return result;
}

// Sums over the axes whose labels are not in `kept`.
static term keep_only(const equation *e, const term *t, label_set kept) {
    ab_axes axes = 0;
    for (int i = 0; i < t->rank; i++)
        if (!(kept & AB_AXIS(t->label[i]))) axes |= AB_AXIS(i);
    if (!axes) return *t;
    term result = {.value = ab_squeeze(e->g, ab_sum(e->g, t->value, axes), axes)};
    append_from(e, &result, t, kept);
    return result;
}

// Leaves a term with distinct labels, each on an axis of its full size.
static term normalized(const equation *e, term t) {
    for (int i = 0; i < t.rank; i++) {
        int first = axis_of(&t, t.label[i]);
        if (first == i) continue;
        t = diagonal(e, &t, first, i);
        i = 0;
    }
    label_set full = 0;
    for (int i = 0; i < t.rank; i++)
        if (t.value->type.dim[i] == e->size[t.label[i]]) full |= AB_AXIS(t.label[i]);
    return keep_only(e, &t, full);
}

// The shape with the sizes of a term's labels.
static ab_type shape_of(const equation *e, const term *t) {
    ab_type shape = {.rank = t->rank};
    for (int i = 0; i < t->rank; i++) shape.dim[i] = e->size[t->label[i]];
    return shape;
}

// `t` as a batch of matrices: the labels of `batch` stay axes, and the other two groups merge.
static ab_value *as_matrices(const equation *e, const term *t, const term *batch, const term *rows,
                             const term *columns) {
    term order = *batch;
    append_from(e, &order, rows, labels_of(rows));
    append_from(e, &order, columns, labels_of(columns));
    ab_value *x = arranged(e->g, t, &order);
    int middle = batch->rank + rows->rank;
    ab_type shape = shape_of(e, batch);
    shape = ab_insert_dim(e->g, &shape, shape.rank, ab_dim_product(&x->type, batch->rank, middle));
    shape = ab_insert_dim(e->g, &shape, shape.rank, ab_dim_product(&x->type, middle, order.rank));
    return ab_reshape(e->g, x, &shape);
}

// The product of two terms, summed over the labels that are not in `kept`.
static term contract(const equation *e, term a, term b, label_set kept) {
    a = keep_only(e, &a, kept | labels_of(&b));
    b = keep_only(e, &b, kept | labels_of(&a));
    label_set common = labels_of(&a) & labels_of(&b);
    term batch = {0}, rows = {0}, inner = {0}, columns = {0};
    append_from(e, &batch, &a, common & kept);
    append_from(e, &rows, &a, ~common);
    append_from(e, &inner, &a, common & ~kept);
    append_from(e, &columns, &b, ~common);
    ab_value *left = as_matrices(e, &a, &batch, &rows, &inner);
    ab_value *right = as_matrices(e, &b, &batch, &inner, &columns);
    // With nothing to sum over, a column times a row is a broadcast product.
    ab_value *product = inner.rank ? ab_matmul(e->g, left, right) : ab_mul(e->g, left, right);
    term result = batch;
    append_from(e, &result, &a, ~common);
    append_from(e, &result, &b, ~common);
    ab_type shape = shape_of(e, &result);
    result.value = ab_reshape(e->g, product, &shape);
    return result;
}

static ab_value *lower_einsum(ab_graph *g, ab_call *c) {
    const char *text = ab_required_attr(c, "equation", ABELE_ATTR_STRING)->s;
    equation e = {.g = g, .text = text, .at = text};
    int count = c->in_count;
    term *inputs = AB_ALLOC(g, term, (size_t)count);
    for (int i = 0; i < count; i++) {
        AB_EXPECT(g, i == 0 || accept(&e, ","), "equation '%s' has no term for input %d", text, i);
        inputs[i] = parse_input(&e, c->in[i]);
    }
    term output = parse_output(&e);

    label_set *needed_after = AB_ALLOC(g, label_set, (size_t)count), needed = labels_of(&output);
    for (int i = count - 1; i >= 0; i--) {
        inputs[i] = normalized(&e, inputs[i]);
        needed_after[i] = needed;
        needed |= labels_of(&inputs[i]);
    }
    term result = keep_only(&e, &inputs[0], needed_after[0]);
    for (int i = 1; i < count; i++) result = contract(&e, result, inputs[i], needed_after[i]);
    return arranged(g, &result, &output);
}

const ab_operator ab_einsum_operators[] = {
    {"Einsum", 12, 1, AB_MANY, 1, AB_NUMBERS | AB_ALIKE | AB_WIDENS, lower_einsum, 0},
    {0},
};
