#include "train/precision.h"

#include "ir/attention.h"
#include "ir/build.h"
#include "train/optimizer.h"

// Lowering numbers its streams from 0, and stochastic rounding from 2^40.
#define FIRST_STREAM ((int64_t)1 << 41)

// The square of a gradient below 2e-4 is zero in float16, and bfloat16 has the range of float32.
// Centred RMSProp takes the root of a difference of its moments, which rounding can make negative.
abele_dtype ab_narrow_moment_dtype(const abele_optimizer *o) {
    return o->variants & ABELE_CENTERED ? ABELE_FLOAT32 : ABELE_BFLOAT16;
}

ab_value *ab_rounding_noise(ab_graph *g, const ab_value *weight) {
    ab_value *updates = ab_state(g, &(ab_type){.dtype = ABELE_INT64}, AB_STATE_STEPS);
    return ab_random(g, updates, FIRST_STREAM + weight->node->attr->index, &weight->type);
}

// ---- Activations ----

typedef struct {
    const ab_value *root; // what it is a view of, or itself
    bool is_activation;   // it follows from an input, and not only by way of reductions
    bool is_statistic;    // it follows from an input by way of reductions alone
    bool is_kept;         // the backward pass reads it
    bool is_exact;        // some reader needs all its bits
    bool is_narrowed;
} facts;

typedef struct {
    facts *of; // by id
    abele_dtype dtype;
} narrower;

static facts *root_facts(facts *of, const ab_value *x) { return &of[of[x->id].root->id]; }

// A mask of scores is far beyond the range of float16.
static bool reads_exactly(const ab_node *n, int i) {
    return ab_has(n, AB_EFFECT) || (n->op == AB_OP_ATTENTION && i == AB_ATTENTION_BIAS);
}

static void learn(facts *of, const ab_node *n) {
    bool activation = n->op == AB_OP_INPUT, statistic = false;
    for (int i = 0; i < n->in_count; i++) {
        activation |= of[n->in[i]->id].is_activation;
        statistic |= of[n->in[i]->id].is_statistic;
        root_facts(of, n->in[i])->is_kept |= n->part == AB_BACKWARD;
        root_facts(of, n->in[i])->is_exact |= reads_exactly(n, i);
    }
    for (int k = 0; k < n->out_count; k++) {
        bool reduces =
            ab_has(n, AB_REDUCES) || n->op == AB_OP_CROSS_ENTROPY || (n->op == AB_OP_NORM && k > 0);
        bool passes_on = !activation && ab_has(n, AB_POINTWISE | AB_VIEW);
        bool from_input = activation || statistic;
        of[n->out[k].id] = (facts){.root = ab_has(n, AB_VIEW) ? of[n->in[0]->id].root : &n->out[k],
                                   .is_activation = from_input && !reduces && !passes_on,
                                   .is_statistic = from_input && (reduces || passes_on)};
    }
}

static bool narrows(facts *of, const ab_node *n) {
    const facts *own = &of[n->out->id];
    // The loss's own nodes have no origin, and what they keep is the first gradient.
    if (n->part != AB_FORWARD || !n->origin || n->out->type.dtype != ABELE_FLOAT32 ||
        !own->is_activation || !own->is_kept || own->is_exact || ab_has(n, AB_SOURCE | AB_CONTROLS))
        return false;
    // The gradient of a maximum looks for it among the operands.
    bool picks = n->op == AB_OP_MAX_POOL || n->op == AB_OP_SCATTER_MAX;
    return !picks || root_facts(of, n->in[0])->is_narrowed || !root_facts(of, n->in[0])->is_kept;
}

static bool visit(ab_graph *g, ab_node *n, void *context) {
    const narrower *all = context;
    if (n->out_count == 0 || !all->of[n->out->id].is_narrowed) return true;
    ab_node *twin = ab_emit_like(g, n, n->in);
    for (int k = 1; k < n->out_count; k++) n->out[k].replacement = &twin->out[k];
    n->out->replacement = ab_widen(g, ab_cast(g, twin->out, all->dtype));
    return false;
}

void ab_narrow_activations(ab_graph *g, abele_dtype dtype) {
    ab_prune(g);
    facts *of = AB_ALLOC(g, facts, g->value_count);
    for (size_t i = 0; i < g->main.count; i++) learn(of, g->main.nodes[i]);
    for (size_t i = 0; i < g->main.count; i++) {
        const ab_node *n = g->main.nodes[i];
        if (n->out_count) of[n->out->id].is_narrowed = narrows(of, n);
    }
    ab_rewrite(g, visit, &(narrower){of, dtype});
}
