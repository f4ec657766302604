// Models from TensorFlow pad each image before they convolve it. The forward pass and the filters'
// gradient then read an unslice, and the input's gradient is read by a slice.
#include "ir/build.h"
#include "passes/passes.h"

typedef struct {
    size_t value_count; // when the pass began
    size_t *readers;    // of each of those values
} padder;

// Adds to the window what `whole` has around `part`. False unless that is just a border.
static bool add_border(ab_window *window, const ab_attr *cut, const ab_type *part,
                       const ab_type *whole) {
    if (ab_elements(part) == 0) return false;
    for (int i = 0; i < part->rank; i++) {
        int64_t extra = whole->dim[i] - part->dim[i];
        if ((part->dim[i] > 1 && cut->step[i] != 1) || (i < 2 && extra)) return false;
        if (i < 2) continue;
        window->pad_before[i - 2] += cut->start[i];
        window->pad_after[i - 2] += extra - cut->start[i];
        if (ab_max64(window->pad_before[i - 2], window->pad_after[i - 2]) > INT32_MAX) return false;
    }
    return true;
}

static ab_value *on_unpadded(ab_graph *g, const ab_node *conv) {
    const ab_node *pad = conv->in[0]->node;
    ab_attr attr = *conv->attr;
    if (pad->op != AB_OP_UNSLICE ||
        !add_border(&attr.window, pad->attr, &pad->in[0]->type, &pad->out->type))
        return NULL;
    return AB_EMIT(g, conv->op, &attr, pad->in[0], conv->in[1]);
}

static ab_value *without_border(ab_graph *g, const padder *p, const ab_node *slice) {
    const ab_value *dx = slice->in[0];
    ab_attr attr = *dx->node->attr;
    attr.type = slice->out->type;
    if (dx->node->op != AB_OP_CONV_DX || dx->id >= p->value_count || p->readers[dx->id] > 1 ||
        !add_border(&attr.window, slice->attr, &attr.type, &dx->type))
        return NULL;
    return AB_EMIT(g, AB_OP_CONV_DX, &attr, dx->node->in[0], dx->node->in[1]);
}

static bool visit(ab_graph *g, ab_node *n, void *context) {
    ab_value *y = NULL;
    if (n->op == AB_OP_CONV || n->op == AB_OP_CONV_DW) y = on_unpadded(g, n);
    if (n->op == AB_OP_SLICE) y = without_border(g, context, n);
    if (y) n->out->replacement = y;
    return !y;
}

void ab_absorb_padding(ab_graph *g) {
    bool convolves = false;
    for (size_t i = 0; i < g->main.count; i++)
        convolves |= ab_ops[g->main.nodes[i]->op].layout == AB_IMAGES;
    if (!convolves) return;
    padder p = {g->value_count, ab_count_readers(g, &g->main, g->value_count)};
    ab_rewrite(g, visit, &p);
}
