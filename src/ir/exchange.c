#include "ir/exchange.h"

#include <string.h>

#include "base/element.h"
#include "ir/build.h"
#include "ir/custom.h"

typedef struct {
    abele_operator op;
    ab_custom custom;
    ab_type results[2];
    ab_turn *turn;
    int64_t replicas, count; // the second is of one tensor's elements
    size_t bytes;
    char *values;      // each replica's tensor
    double *gradients; // the sum for each replica's tensor
} exchange;

static bool passes(ab_turn *turn) {
    if (turn->open == 0) return false;
    turn->open--;
    return true;
}

static abele_status stop(ab_turn *turn, abele_error *err) {
    turn->stopped = true;
    return ab_fail(err, ABELE_NEEDS_DATA,
                   "it needs the other replicas, so one call must make the runs of them all");
}

static bool trades(const ab_turn *turn) { return turn->ranks && turn->replica == turn->local - 1; }

static abele_status gather(const abele_call *call, abele_error *err) {
    const exchange *e = call->context;
    ab_turn *turn = e->turn;
    int64_t replica = turn->first + turn->replica;
    if (turn->local == 1 || !passes(turn)) {
        memcpy(e->values + (size_t)replica * e->bytes, call->inputs->data, e->bytes);
        if (trades(turn))
            AB_TRY(turn->gather(turn->ranks, e->values, (size_t)turn->local * e->bytes, err));
        if (turn->local > 1) return stop(turn, err);
    }
    memcpy(call->outputs[0].data, e->values, (size_t)e->replicas * e->bytes);
    memcpy(call->outputs[1].data, &replica, sizeof replica);
    return ABELE_OK;
}

// Replicas rehearse in order, so the first starts the sums.
static abele_status send_back(const abele_call *call, abele_error *err) {
    const exchange *e = call->context;
    ab_turn *turn = e->turn;
    abele_dtype dtype = call->inputs->dtype;
    if (turn->local == 1 || !passes(turn)) {
        for (int64_t i = 0; i < e->replicas * e->count; i++)
            e->gradients[i] = (turn->replica ? e->gradients[i] : 0) +
                              ab_load_real(call->output_gradients->data, dtype, i);
        if (trades(turn))
            AB_TRY(turn->add_up(turn->ranks, e->gradients, e->replicas * e->count, err));
        if (turn->local > 1) return stop(turn, err);
    }
    const double *own = e->gradients + (turn->first + turn->replica) * e->count;
    for (int64_t i = 0; i < e->count; i++)
        ab_store_real(call->input_gradients->data, dtype, i, own[i]);
    return ABELE_OK;
}

ab_gathered ab_all_gather(ab_graph *g, ab_value *x, int64_t replicas, ab_turn *turn) {
    // Raising makes the control flow around the node write itself out.
    AB_EXPECT(g, g->depth == 0, "replicas cannot exchange tensors within a body");
    exchange *e = AB_ALLOC(g, exchange, 1);
    *e = (exchange){
        .op = {.name = "exchange", .kernel = gather, .gradient = send_back, .context = e},
        .custom = {.results = {2, e->results}, .op = &e->op},
        .results = {ab_insert_dim(g, &x->type, 0, replicas), {.dtype = ABELE_INT64}},
        .turn = turn,
        .replicas = replicas,
        .count = ab_elements(&x->type),
        .bytes = ab_bytes(&x->type)};
    ab_node *n = ab_emit(g, AB_OP_CUSTOM, &x, 1, &(ab_attr){.data = &e->custom});
    e->values = AB_ALLOC(g, char, ab_bytes(e->results));
    if (ab_is_float(x->type.dtype))
        e->gradients = AB_ALLOC(g, double, (size_t)ab_elements(e->results));
    return (ab_gathered){&n->out[0], &n->out[1]};
}

int64_t ab_count_exchanges(const ab_graph *g) {
    int64_t count = 0;
    for (size_t i = 0; i < g->main.count; i++) {
        const ab_node *n = g->main.nodes[i];
        count += n->op == AB_OP_CUSTOM && ((const ab_custom *)n->attr->data)->op->kernel == gather;
    }
    return count;
}
