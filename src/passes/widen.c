// Layers compute half precision in float32, on widened copies. This makes each copy where it is
// read, and of no more than is read, so that only the 16 bits last from forward to backward.
#include "ir/build.h"
#include "passes/passes.h"

// Layers this close, such as a query's and a key's, share one copy.
enum { NEARBY_LAYERS = 2 };

typedef struct {
    ab_value *value;
    size_t time; // of its last reader
} copy;

// A float32 value that is only a half-precision one widened.
typedef struct {
    ab_value *half;
    copy for_sweeps, for_layers;
} widened;

typedef struct {
    widened *of; // by id
    size_t value_count;
    size_t layers, sweeps; // so far; a reduction or a layer ends a sweep
    int64_t copies;
} widener;

static bool widens(const ab_node *n) {
    return n->op == AB_OP_CAST && ab_is_half(n->in[0]->type.dtype) &&
           n->out->type.dtype == ABELE_FLOAT32;
}

static widened *find(const widener *w, const ab_value *x) {
    return x->id < w->value_count && w->of[x->id].half ? &w->of[x->id] : NULL;
}

static bool only_picks(const ab_node *n) {
    return n->op == AB_OP_GATHER || (ab_has(n, AB_VIEW) && n->op != AB_OP_BROADCAST);
}

// A sweep has a copy of its own, which fuses with it and is never stored.
static ab_value *copy_for(ab_graph *g, widener *w, widened *x, bool sweeps) {
    copy *c = sweeps ? &x->for_sweeps : &x->for_layers;
    size_t now = sweeps ? w->sweeps : w->layers;
    if (!c->value || now > c->time + (sweeps ? 0 : NEARBY_LAYERS))
        c->value =
            AB_EMIT(g, AB_OP_CAST, &((ab_attr){.type.dtype = ABELE_FLOAT32, .index = ++w->copies}),
                    x->half);
    c->time = now;
    return c->value;
}

static bool visit(ab_graph *g, ab_node *n, void *context) {
    widener *w = context;
    if (widens(n)) {
        w->of[n->out->id].half = n->in[0];
        return false;
    }
    if (only_picks(n) && find(w, n->in[0])) {
        ab_value *in[] = {find(w, n->in[0])->half, n->in[n->in_count - 1]};
        w->of[n->out->id].half = ab_emit_like(g, n, in)->out;
        return false;
    }
    bool sweeps = ab_has(n, AB_POINTWISE | AB_REDUCES);
    for (int i = 0; i < n->in_count; i++)
        if (find(w, n->in[i])) n->in[i] = copy_for(g, w, find(w, n->in[i]), sweeps);
    bool is_layer = !sweeps && !ab_has(n, AB_VIEW | AB_SOURCE);
    w->layers += is_layer;
    w->sweeps += is_layer || ab_has(n, AB_REDUCES);
    return true;
}

void ab_widen_late(ab_graph *g) {
    bool any = false;
    for (size_t i = 0; i < g->main.count; i++) any |= widens(g->main.nodes[i]);
    if (any)
        ab_rewrite(
            g, visit,
            &(widener){.of = AB_ALLOC(g, widened, g->value_count), .value_count = g->value_count});
}
