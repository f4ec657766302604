// Computing values while compiling: shape operands, and constants to fold.
#include "base/element.h"
#include "base/pages.h"
#include "ir/graph.h"
#include "ir/view.h"

// A model may not make the compiler spend more memory than this on values.
#define EVALUATION_BUDGET ((size_t)1 << 30)

static void evaluate_view(const ab_node *n, void *result) {
    const ab_value *x = n->in[0];
    int64_t dense[AB_MAX_RANK], from[AB_MAX_RANK], to[AB_MAX_RANK], offset;
    ab_dense_strides(&x->type, NULL, dense);
    ab_view_strides(n, dense, from, &offset);
    ab_dense_strides(&n->out->type, NULL, to);
    const char *first = (const char *)x->data + offset * (int64_t)abele_dtype_size(x->type.dtype);
    ab_copy_strided(&n->out->type, result, to, first, from);
}

// Every primitive that folds has one result.
static bool evaluate(ab_graph *g, ab_node *n) {
    if (n->op == AB_OP_RESHAPE) {
        n->out->data = n->in[0]->data;
        return true;
    }
    size_t bytes = ab_bytes(&n->out->type);
    if (bytes > EVALUATION_BUDGET - g->evaluated_bytes) return false;
    g->evaluated_bytes += bytes;
    void *result = AB_ALLOC(g, char, bytes);
    if (ab_has(n, AB_VIEW))
        evaluate_view(n, result);
    else
        g->evaluate(g, n, result);
    n->out->data = result;
    for (int i = 0; i < n->in_count; i++)
        ab_pages_release(n->in[i]->data, ab_bytes(&n->in[i]->type));
    return true;
}

const void *ab_known(ab_graph *g, ab_value *value) {
    if (value->data || value->varies) return value->data;
    ab_value **pending = NULL;
    size_t capacity = 0;
    AB_PUSH(g, pending, capacity, value);
    for (size_t depth = 1; depth > 0;) {
        ab_node *n = pending[depth - 1]->node;
        ab_value *missing = NULL;
        for (int i = 0; i < n->in_count && !missing; i++)
            if (!n->in[i]->data) missing = n->in[i];
        if (!missing) {
            if (!evaluate(g, n)) return NULL;
            depth--;
        } else if (depth++ == capacity) {
            AB_PUSH(g, pending, capacity, missing);
        } else {
            pending[depth - 1] = missing;
        }
    }
    return value->data;
}

bool ab_known_scalar(ab_value *value, double *number) {
    while (!value->data && ab_has(value->node, AB_VIEW)) value = value->node->in[0];
    if (!value->data || ab_elements(&value->type) != 1) return false;
    *number = ab_load_real(value->data, value->type.dtype, 0);
    return true;
}
