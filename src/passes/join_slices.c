// The gradient of a tensor that was cut into slices is a sum of unslices, each as large as the
// tensor. Where they tile one axis, that sum is one concatenation.
#include <stdlib.h>

#include "ir/build.h"
#include "passes/passes.h"

// Of a value that is a sum of unslices along one axis: the sum of their lengths. Otherwise 0.
typedef struct {
    int axis;
    int64_t length;
} cover;

typedef struct {
    size_t value_count; // when the pass began
    cover *covers;
} joiner;

static cover cover_of(const joiner *j, const ab_value *x) {
    return x->id < j->value_count ? j->covers[x->id] : (cover){0};
}

static cover cover_of_unslice(const ab_node *n) {
    const ab_type *part = &n->in[0]->type, *whole = &n->out->type;
    cover found = {0};
    for (int i = 0, cut = 0; i < whole->rank; i++) {
        bool is_cut = part->dim[i] != whole->dim[i];
        if ((n->attr->step[i] != 1 && part->dim[i] > 1) || (is_cut && cut++)) return (cover){0};
        if (is_cut) found = (cover){i, part->dim[i]};
    }
    return found;
}

typedef struct {
    int64_t start;
    ab_value *part;
} piece;

static int by_start(const void *a, const void *b) {
    int64_t first = ((const piece *)a)->start, second = ((const piece *)b)->start;
    return (first > second) - (first < second);
}

// NULL if the pieces overlap.
static ab_value *concatenated(ab_graph *g, const ab_node *sum, int axis) {
    const ab_node **terms = NULL;
    piece *pieces = NULL;
    size_t term_count = 0, count = 0;
    AB_PUSH(g, terms, term_count, sum);
    for (size_t i = 0; i < term_count; i++) {
        const ab_node *n = terms[i];
        for (int k = 0; n->op == AB_OP_ADD && k < 2; k++)
            AB_PUSH(g, terms, term_count, n->in[k]->node);
        if (n->op == AB_OP_UNSLICE)
            AB_PUSH(g, pieces, count, ((piece){n->attr->start[axis], n->in[0]}));
    }
    if (!pieces) return NULL;
    qsort(pieces, count, sizeof *pieces, by_start);
    ab_value **parts = AB_ALLOC(g, ab_value *, count);
    int64_t end = 0;
    for (size_t i = 0; i < count; i++) {
        if (pieces[i].start != end) return NULL;
        parts[i] = pieces[i].part;
        end += parts[i]->type.dim[axis];
    }
    return ab_concat(g, parts, (int)count, axis);
}

static bool visit(ab_graph *g, ab_node *n, void *context) {
    enum { MAX_LENGTH = 1 << 20 }; // which bounds the pieces, even where sums share their terms
    const joiner *j = context;
    if (n->op == AB_OP_UNSLICE) j->covers[n->out->id] = cover_of_unslice(n);
    if (n->op != AB_OP_ADD || !ab_same_shape(&n->in[0]->type, &n->in[1]->type)) return true;
    cover a = cover_of(j, n->in[0]), b = cover_of(j, n->in[1]);
    int64_t length = a.length + b.length;
    if (!a.length || !b.length || a.axis != b.axis || length > MAX_LENGTH) return true;
    j->covers[n->out->id] = (cover){a.axis, length};
    if (length == n->out->type.dim[a.axis]) n->out->replacement = concatenated(g, n, a.axis);
    return !n->out->replacement;
}

void ab_join_slices(ab_graph *g) {
    joiner j = {g->value_count, AB_ALLOC(g, cover, g->value_count)};
    ab_rewrite(g, visit, &j);
}
