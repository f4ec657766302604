// Chooses the values that sweeps give back from others which are stored anyway: the results of
// norms and activations, dropout's masks, and widened copies of half-precision values.
#include <math.h>

#include "ir/work.h"
#include "passes/recompute.h"

// Unasked, the pass may add this share to a step's work, and must save this many bytes and this
// share of all that the step holds.
#define MOST_WORK 0.03
#define LEAST_BYTES ((double)(4 << 20))
#define LEAST_SHARE 0.02

// Costs are in the time of one floating-point operation of a matrix product.
#define BYTE_COST 4.0
#define MOST_COST_OF_A_BYTE 256.0

// What it takes to have a value in the backward pass.
typedef struct {
    double bytes;   // that must be stored for it alone
    double work;    // likewise
    size_t stretch; // how many layers precede it
    bool again;
} price;

static double sweep_work(const ab_node *n) {
    double elements = (double)ab_elements(&n->out->type);
    switch (n->op) {
    case AB_OP_EXP:
    case AB_OP_EXPM1:
    case AB_OP_LOG:
    case AB_OP_TANH:
    case AB_OP_SIGMOID:
    case AB_OP_SIN:
    case AB_OP_COS:
    case AB_OP_RANDOM: return 32 * elements;
    case AB_OP_ERF:
    case AB_OP_GELU:
    case AB_OP_GELU_SLOPE: return 48 * elements;
    case AB_OP_LOG1P:
    case AB_OP_REM:
    case AB_OP_POW:
    case AB_OP_ATAN2: return 512 * elements;
    default: return 4 * elements;
    }
}

static bool is_sweep(const ab_node *n) {
    return ab_has(n, AB_POINTWISE) || n->op == AB_OP_CONCAT || n->op == AB_OP_UNSLICE ||
           n->op == AB_OP_GATHER || n->op == AB_OP_NORM;
}

// A value that is computed again must not bring back an earlier layer's, or all would be there at
// once.
static price price_of_operands(const price *prices, const ab_stored *values, const ab_node *n,
                               size_t stretch) {
    price sum = {0, sweep_work(n), stretch, true};
    for (int k = 0; k < n->in_count; k++) {
        const ab_value *x = n->in[k]->storage;
        const price *own = &prices[x->id];
        bool is_far = own->again && values[x->id].saved && own->stretch != stretch;
        sum.bytes += is_far ? (double)ab_bytes(&x->type) : own->bytes;
        sum.work += own->work;
    }
    return sum;
}

typedef struct {
    double bytes, work;
} outcome;

// `rate` is the most work that a byte is worth.
static outcome choose(const ab_recomputation *r, double rate, price *prices) {
    outcome total = {0};
    size_t stretch = 0;
    for (size_t i = 0; i < r->g->main.count; i++) {
        const ab_node *n = r->g->main.nodes[i];
        if (!ab_is_work_of(n, r->part)) continue;
        stretch += ab_node_flops(n) > 0;
        price sum = is_sweep(n) ? price_of_operands(prices, r->values, n, stretch)
                                : (price){.bytes = INFINITY};
        for (int k = 0; k < n->out_count; k++) {
            const ab_stored *y = &r->values[n->out[k].id];
            double bytes = (double)ab_bytes(&n->out[k].type), work = sum.work + BYTE_COST * bytes;
            price *own = &prices[n->out[k].id];
            *own = (price){.bytes = y->again ? INFINITY : y->saved ? 0 : bytes};
            if (y->again || y->pinned || k > 0) continue;
            if (!y->saved) {
                if (sum.bytes < bytes && work <= rate * bytes) *own = sum;
            } else if (sum.bytes <= 0.6 * bytes && work <= rate * (bytes - sum.bytes)) {
                *own = (price){0, sum.work / 2, stretch, true}; // readers share its copy
                total.bytes += bytes - sum.bytes;
                total.work += work;
            }
        }
    }
    return total;
}

// The bytes are those of the state and of all that is stored for the backward pass.
static outcome whole_step(const ab_recomputation *r) {
    outcome step = {0};
    for (size_t i = 0; i < r->g->main.count; i++) {
        const ab_node *n = r->g->main.nodes[i];
        if (ab_has(n, AB_VIEW) || !n->out_count) continue;
        double bytes = (double)ab_bytes(&n->out->type);
        if (n->op == AB_OP_STATE || (ab_is_forward_work(n) && r->values[n->out->id].saved)) {
            step.bytes += bytes;
            step.work += 2 * BYTE_COST * bytes;
        }
        step.work += is_sweep(n) ? sweep_work(n) : ab_node_flops(n);
    }
    return step;
}

void ab_choose_cheap(const ab_recomputation *r, bool all) {
    outcome step = whole_step(r);
    if (!all && step.bytes < LEAST_BYTES) return;
    price *prices = AB_ALLOC(r->g, price, r->g->value_count);
    double rate = MOST_COST_OF_A_BYTE;
    outcome found = choose(r, rate, prices);
    while (!all && found.work > MOST_WORK * step.work) {
        rate *= 0.7;
        found = choose(r, rate, prices);
    }
    if (!all && found.bytes < fmax(LEAST_BYTES, LEAST_SHARE * step.bytes)) return;
    for (size_t id = 0; id < r->g->value_count; id++) r->values[id].again |= prices[id].again;
}
