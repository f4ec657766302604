// The text form of the IR. Values are numbered in the order in which they are printed.
#include <stdio.h>
#include <string.h>

#include "base/element.h"
#include "base/text.h"
#include "ir/control.h"
#include "ir/view.h"

typedef struct {
    ab_graph *g;
    char *text;
    size_t length;
    size_t *number, numbered;
} printer;

static AB_PRINTF(2, 3) void put(printer *p, const char *format, ...) {
    char piece[512];
    va_list args;
    va_start(args, format);
    vsnprintf(piece, sizeof piece, format, args);
    va_end(args);
    for (const char *c = piece; *c; c++) AB_PUSH(p->g, p->text, p->length, *c);
}

static void put_list(printer *p, const char *name, const int64_t *values, int count) {
    put(p, " %s=%s", name, ab_ints_text(values, count).text);
}

static void put_window(printer *p, const ab_window *w, int count) {
    put_list(p, "kernel", w->kernel, count);
    put_list(p, "stride", w->stride, count);
    put_list(p, "dilation", w->dilation, count);
    put_list(p, "before", w->pad_before, count);
    put_list(p, "after", w->pad_after, count);
    if (w->groups > 1) put(p, " groups=%" PRId64, w->groups);
}

static void put_attributes(printer *p, const ab_node *n) {
    const ab_attr *a = n->attr;
    int rank = n->in_count ? n->in[0]->type.rank : 0, count = 0;
    int64_t list[AB_MAX_RANK];
    if (a->index || ab_has(n, AB_HANDS_ON) || n->op == AB_OP_INPUT || n->op == AB_OP_STATE)
        put(p, " #%" PRId64, a->index);
    if (n->op == AB_OP_CONST && ab_elements(&a->type) == 1)
        put(p, " %.9g", ab_load_real(a->data, a->type.dtype, 0));
    for (int i = 0; i < rank; i++) {
        if (n->op == AB_OP_TRANSPOSE) list[count++] = a->order[i];
        if (a->axes & AB_AXIS(i)) list[count++] = i;
    }
    if (count) put_list(p, "axes", list, count);
    if (n->op == AB_OP_SCAN)
        put(p, " trips=%" PRId64 "%s", ab_control_of(n)->length,
            ab_control_of(n)->reverse ? " reverse" : "");
    if (n->op == AB_OP_NORM) put(p, " epsilon=%g", a->real);
    if (n->op == AB_OP_SLICE || n->op == AB_OP_UNSLICE) {
        put_list(p, "start", a->start, rank);
        put_list(p, "step", a->step, rank);
    }
    if (ab_ops[n->op].layout == AB_IMAGES) put_window(p, &a->window, rank - 2);
}

static void put_origin(printer *p, const char *origin) {
    char text[500];
    snprintf(text, sizeof text, "%s", origin);
    ab_make_printable(text);
    put(p, "  ; %s", text);
}

static void put_node(printer *p, const ab_node *n, int indent) {
    put(p, "%*s", indent, "");
    for (int i = 0; i < n->out_count; i++) {
        const ab_value *v = &n->out[i];
        p->number[v->id] = p->numbered++;
        put(p, "%%%zu: %s", p->number[v->id], ab_type_text(&v->type).text);
        if (v->storage && !ab_is_dense(&v->type, v->stride, NULL))
            put_list(p, "strides", v->stride, v->type.rank);
        put(p, "%s", i + 1 < n->out_count ? ", " : " = ");
    }
    put(p, "%s(", ab_ops[n->op].name);
    for (int i = 0; i < n->in_count; i++) put(p, "%s%%%zu", i ? ", " : "", p->number[n->in[i]->id]);
    put(p, ")");
    put_attributes(p, n);
    if (n->body || ab_has(n, AB_CONTROLS))
        put(p, " {");
    else if (n->origin)
        put_origin(p, n->origin);
    put(p, "\n");
}

static void put_fused_body(printer *p, const ab_node *n, int indent) {
    for (size_t k = 0; k < n->body->count; k++) put_node(p, n->body->nodes[k], indent + 4);
    put(p, "%*s} ->", indent, "");
    for (int k = 0; k < n->out_count; k++) put(p, " %%%zu", p->number[n->body->results[k]->id]);
    put(p, "\n");
}

// Bodies of control flow are shown as they were built, before the passes.
static void put_region(printer *p, const ab_region *region, size_t value_count, int indent) {
    size_t *number = AB_ALLOC(p->g, size_t, value_count);
    for (size_t i = 0; i < region->count; i++) {
        const ab_node *n = region->nodes[i];
        p->number = number;
        put_node(p, n, indent);
        if (n->body) put_fused_body(p, n, indent);
        for (int k = 0; ab_has(n, AB_CONTROLS) && k <= (n->op == AB_OP_IF); k++) {
            const ab_body *body = ab_control_of(n)->bodies[k];
            put_region(p, &body->region, body->value_count, indent + 4);
            put(p, "%*s}%s\n", indent, "", k < (n->op == AB_OP_IF) ? " else {" : "");
        }
    }
}

const char *ab_graph_text(ab_graph *g) {
    printer p = {.g = g};
    put_region(&p, &g->main, g->value_count, 0);
    AB_PUSH(g, p.text, p.length, '\0');
    return p.text;
}
