// The cost of each part of a model, and the cut that balances it.
#include <math.h>

#include "ir/work.h"
#include "stages/cut.h"

// Costs are counted in the floating-point operations of a matrix product that take as long. They
// may not depend on the machine, as all ranks must find the same cut.
#define SWEPT_ELEMENT 12.0  // of pointwise work, which mostly fuses
#define SLOW_ELEMENT 40.0   // of a norm, a transcendental function or a draw
#define STORED_ELEMENT 20.0 // read from main memory, or written there
#define SENT_BYTE 20.0      // packed, sent, and answered by a gradient
#define TRAINING_FACTOR 3.0 // a backward pass is twice the work of a forward one

static double node_cost(const ab_node *n) {
    if (ab_has(n, AB_VIEW)) return 0;
    double elements = 0;
    for (int k = 0; k < n->out_count; k++) elements += (double)ab_elements(&n->out[k].type);
    if (n->in_count && n->op != AB_OP_GATHER && !ab_has(n, AB_TAKES_EPILOGUE))
        elements = fmax(elements, (double)ab_elements(&n->in[0]->type));
    switch (n->op) {
    case AB_OP_ATTENTION: return 2 * ab_node_flops(n); // small products, and a softmax
    case AB_OP_EXP:
    case AB_OP_LOG:
    case AB_OP_TANH:
    case AB_OP_SIGMOID:
    case AB_OP_ERF:
    case AB_OP_GELU:
    case AB_OP_RANDOM:
    case AB_OP_SOFTMAX:
    case AB_OP_LOG_SOFTMAX:
    case AB_OP_CROSS_ENTROPY:
    case AB_OP_NORM: return SLOW_ELEMENT * elements;
    default: return ab_node_flops(n) + SWEPT_ELEMENT * elements;
    }
}

// The levels that read a value, or a state.
typedef struct {
    int first, last;
    bool is_read, is_gathered, is_assigned;
} span;

static void widen(span *s, span other) {
    if (!other.is_read) return;
    if (!s->is_read || other.first < s->first) s->first = other.first;
    if (!s->is_read || other.last > s->last) s->last = other.last;
    s->is_read = true;
    s->is_gathered |= other.is_gathered;
    s->is_assigned |= other.is_assigned;
}

// Each has an entry for the cut before each level, and one for the end.
typedef struct {
    int count;
    double *before;   // the cost of all earlier levels
    double *crossing; // what the cut costs each of its two stages, or infinity
} ledger;

static void add_up(ledger *l, int *barriers) {
    for (int i = 1; i <= l->count; i++) {
        l->before[i] += l->before[i - 1];
        l->crossing[i] += l->crossing[i - 1];
        barriers[i] += barriers[i - 1];
    }
    for (int i = 1; i < l->count; i++)
        if (barriers[i]) l->crossing[i] = INFINITY;
}

// A weight's gradient is added to an accumulator, and that of a table is first made in full.
static double state_cost(const ab_cut_state *state, const ab_node *n, span use) {
    double passes = state->update_elements == 0 ? 0 : use.is_gathered ? 4 : 2;
    return STORED_ELEMENT * (passes * (double)ab_elements(&n->out->type) + state->update_elements);
}

static ledger count_costs(ab_graph *g, const ab_cutting *how, const int *level_of, int count) {
    size_t size = (size_t)count + 1;
    ledger l = {count, AB_ALLOC(g, double, size), AB_ALLOC(g, double, size)};
    int *barriers = AB_ALLOC(g, int, size);
    span *values = AB_ALLOC(g, span, g->value_count), *states = AB_ALLOC(g, span, how->state_count);
    for (size_t i = g->main.count; i-- > 0;) {
        const ab_node *n = g->main.nodes[i];
        int level = level_of[i];
        span own = {level, level, level >= 0, n->op == AB_OP_GATHER, n->op == AB_OP_ASSIGN};
        for (int k = 0; k < n->out_count; k++) {
            span use = values[n->out[k].id];
            if (level == AB_EVERYWHERE) widen(&own, use);
            if (level < 0 || !use.is_read) continue;
            l.crossing[level + 1] += SENT_BYTE * (double)ab_bytes(&n->out[k].type);
            l.crossing[use.last + 1] -= SENT_BYTE * (double)ab_bytes(&n->out[k].type);
        }
        for (int k = 0; k < n->in_count; k++) widen(&values[ab_resolve(n->in[k])->id], own);
        if (level >= 0) l.before[level + 1] += node_cost(n) * (how->trains ? TRAINING_FACTOR : 1);
        if (n->op == AB_OP_STATE || n->op == AB_OP_ASSIGN) widen(&states[n->attr->index], own);
        if (n->op == AB_OP_STATE && own.is_read)
            l.before[own.first + 1] += state_cost(&how->states[n->attr->index], n, own);
    }
    // Micro-batches overlap, so only one stage can see a state that each of them changes.
    for (const span *s = states; s < states + how->state_count; s++) {
        barriers[s->first + 1] += s->is_assigned;
        barriers[s->last + 1] -= s->is_assigned;
    }
    add_up(&l, barriers);
    return l;
}

static double stage_cost(const ledger *l, int from, int to) {
    return l->before[to] - l->before[from] + l->crossing[from] + l->crossing[to];
}

// Gives each stage in turn the end that leaves the least for the others. `cuts` lists the places
// where one may end, and `ends` gets those chosen.
static bool fits(const ledger *l, const int *cuts, int cut_count, int stages, double limit,
                 int *ends) {
    int from = 0, next = 0;
    for (int stage = 0; stage < stages - 1; stage++) {
        int best = -1;
        for (int i = next; i < cut_count - (stages - 2 - stage); i++)
            if (stage_cost(l, from, cuts[i]) <= limit &&
                (best < 0 ||
                 stage_cost(l, cuts[i], l->count) < stage_cost(l, cuts[best], l->count)))
                best = i;
        if (best < 0) return false;
        from = ends[stage] = cuts[best];
        next = best + 1;
    }
    ends[stages - 1] = l->count;
    return stage_cost(l, from, l->count) <= limit;
}

int *ab_balance_levels(ab_graph *g, const ab_cutting *how, const int *level_of, int count) {
    enum { HALVINGS = 40 };
    ledger l = count_costs(g, how, level_of, count);
    int *cuts = AB_ALLOC(g, int, (size_t)count), cut_count = 0, ends[AB_MAX_STAGES];
    double low = 0, high = l.before[count] + 1;
    for (int i = 1; i < count; i++) {
        if (isinf(l.crossing[i])) continue;
        cuts[cut_count++] = i;
        high += 2 * l.crossing[i];
    }
    AB_EXPECT(g, fits(&l, cuts, cut_count, how->stages, high, ends),
              "the model cannot be cut into %d stages, but into %d at most", how->stages,
              cut_count + 1);
    for (int i = 0; i < HALVINGS; i++) {
        double middle = (low + high) / 2;
        *(fits(&l, cuts, cut_count, how->stages, middle, ends) ? &high : &low) = middle;
    }
    fits(&l, cuts, cut_count, how->stages, high, ends);
    int *stage_of = AB_ALLOC(g, int, (size_t)count);
    for (int level = 0, stage = 0; level < count; level++) {
        stage += level == ends[stage];
        stage_of[level] = stage;
    }
    return stage_of;
}
