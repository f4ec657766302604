// ai.graphcore.PrintTensor, which writes its input and that input's gradient to standard error.
#include <stdio.h>
#include <string.h>

#include "base/element.h"
#include "base/text.h"
#include "ir/custom.h"
#include "onnx/lower/call.h"

enum { SHORTEST, FIXED, SCIENTIFIC, UNSET };

typedef struct {
    const char *title, *gradient_title; // the second is NULL if the gradient is not printed
    const char *separator, *open, *close;
    int64_t threshold, edge, width; // a threshold or a width of 0 is no limit
    int digits, notation;
} style;

typedef struct {
    const style *style;
    const abele_tensor *tensor;
    bool summarised;
    int64_t column;
} printer;

static void put(printer *p, const char *text) {
    fputs(text, stderr);
    p->column += (int64_t)strlen(text);
}

static void new_line(printer *p, int indent) {
    fprintf(stderr, "\n%*s", indent, "");
    p->column = indent;
}

static void put_element(printer *p, int64_t index) {
    const abele_tensor *t = p->tensor;
    double real = ab_load_real(t->data, t->dtype, index);
    int64_t whole = ab_load_int(t->data, t->dtype, index);
    int digits = p->style->digits;
    char text[400]; // a float64 in fixed notation has up to 309 digits before its point
    if (!ab_is_float(t->dtype))
        snprintf(text, sizeof text, ab_is_unsigned(t->dtype) ? "%" PRIu64 : "%" PRId64, whole);
    else if (p->style->notation == FIXED)
        snprintf(text, sizeof text, "%.*f", digits, real);
    else
        snprintf(text, sizeof text, p->style->notation == SCIENTIFIC ? "%.*e" : "%.*g", digits,
                 real);
    if (p->style->width && p->column > t->rank &&
        p->column + (int64_t)strlen(text) > p->style->width)
        new_line(p, t->rank);
    put(p, text);
}

// Recurses over the rank. `block` counts the blocks of the axes before `axis`.
static void put_block(printer *p, int axis, int64_t block) {
    if (axis == p->tensor->rank) {
        put_element(p, block);
        return;
    }
    int64_t size = p->tensor->shape[axis], edge = p->style->edge;
    put(p, p->style->open);
    for (int64_t i = 0; i < size; i++) {
        bool in_row = axis == p->tensor->rank - 1;
        if (i && (in_row || strcmp(p->style->separator, " ") != 0)) put(p, p->style->separator);
        if (i && !in_row) new_line(p, axis + 1);
        if (p->summarised && i == edge && size > 2 * edge) {
            put(p, "...");
            i = size - edge - 1;
        } else {
            put_block(p, axis + 1, block * size + i);
        }
    }
    put(p, p->style->close);
}

static void pass_on(const style *s, const char *title, const abele_tensor *x, abele_buffer *y) {
    int64_t count = 1;
    for (int i = 0; i < x->rank; i++) count *= x->shape[i];
    if (count) memcpy(y->data, x->data, (size_t)count * abele_dtype_size(x->dtype));
    if (!title) return;
    printer p = {s, x, s->threshold && count > s->threshold, 0};
    flockfile(stderr);
    put(&p, title);
    put(&p, x->rank > 1 ? ":" : ": ");
    if (x->rank > 1) new_line(&p, 0);
    if (count) {
        put_block(&p, 0, 0);
    } else {
        put(&p, s->open);
        put(&p, s->close);
    }
    new_line(&p, 0);
    funlockfile(stderr);
}

static abele_status print_value(const abele_call *call, abele_error *err) {
    (void)err;
    const style *s = call->context;
    pass_on(s, s->title, call->inputs, call->outputs);
    return ABELE_OK;
}

static abele_status print_gradient(const abele_call *call, abele_error *err) {
    (void)err;
    const style *s = call->context;
    pass_on(s, s->gradient_title, call->output_gradients, call->input_gradients);
    return ABELE_OK;
}

// The program may outlive the model, so it keeps its own copy.
static const char *text_attr(ab_call *c, const char *name, const char *fallback) {
    const ab_onnx_attr *attr = ab_find_attr(c, name, ABELE_ATTR_STRING);
    char *text =
        ab_need(c->g, ab_arena_string(&c->g->arena, attr && *attr->s ? attr->s : fallback));
    ab_make_printable(text);
    return text;
}

static int64_t count_attr(ab_call *c, const char *name, int64_t fallback, int64_t most) {
    int64_t count = ab_int_attr(c, name, fallback);
    AB_EXPECT(c->g, count >= 0 && count <= most,
              "attribute '%s' is %" PRId64 ", but must be from 0 to %" PRId64, name, count, most);
    return count;
}

static style *read_style(ab_graph *g, ab_call *c) {
    style *s = AB_ALLOC(g, style, 1);
    *s = (style){.title = text_attr(c, "title", c->node->inputs[0]),
                 .separator = text_attr(c, "separator", " "),
                 .open = text_attr(c, "openBracket", "["),
                 .close = text_attr(c, "closeBracket", "]"),
                 .threshold = count_attr(c, "summariseThreshold", 1000, AB_MAX_ELEMENTS),
                 .edge = count_attr(c, "edgeItems", 3, AB_MAX_ELEMENTS),
                 .width = count_attr(c, "maxLineWidth", 75, AB_MAX_ELEMENTS),
                 .digits = (int)count_attr(c, "digits", 8, 64),
                 .notation = (int)count_attr(c, "floatFormat", SHORTEST, UNSET)};
    if (ab_flag_attr(c, "print_gradient", true))
        s->gradient_title = ab_need(g, ab_arena_printf(&g->arena, "%s_gradient", s->title));
    return s;
}

static ab_value *lower_print(ab_graph *g, ab_call *c) {
    abele_operator *op = AB_ALLOC(g, abele_operator, 1);
    *op = (abele_operator){.name = c->row->name,
                           .kernel = print_value,
                           .gradient = print_gradient,
                           .context = read_style(g, c)};
    ab_custom *custom = AB_ALLOC(g, ab_custom, 1);
    *custom = (ab_custom){.results = {1, &c->in[0]->type}, .op = op};
    return AB_EMIT(g, AB_OP_CUSTOM, (&(ab_attr){.data = custom, .index = true}), c->in[0]);
}

const ab_operator ab_graphcore_print_operators[] = {
    {"ai.graphcore.PrintTensor", 0, 1, 1, 1, AB_ANY_TYPE, lower_print, 0},
    {0},
};
