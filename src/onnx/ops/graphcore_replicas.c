// The operators of the domain ai.graphcore that reduce over a group of replicas.
#include "ir/exchange.h"
#include "onnx/ops/indexing.h"

// popart.CollectiveOperator and popart.CommGroupType
typedef enum { ADD, MEAN, MUL, MIN, MAX, AND, OR, SQUARE_ADD, LOCAL } reduction;
enum { ALL, CONSECUTIVE, ORTHOGONAL, UNGROUPED };

enum { WHOLE, SCATTERED };

// The members of a group are `stride` replicas apart.
typedef struct {
    int64_t size, stride;
} grouping;

static grouping read_grouping(ab_graph *g, ab_call *c, int64_t replicas) {
    ab_ints group = ab_ints_attr(c, "commGroup");
    if (!group.given) group = ab_ints_attr(c, "__collectiveCommGroup");
    AB_EXPECT(g, !group.given || (group.count == 2 && (uint64_t)group.at[0] <= UNGROUPED),
              "'commGroup' is %s, but must be a CommGroupType and a size",
              ab_list_text(group).text);
    int64_t type = group.given ? group.at[0] : ALL;
    const ab_lowering *lowering = c->shared->lowering;
    // With an observer, a guess serves to carry the element type on.
    if (type == ALL && c->variant == SCATTERED && !lowering->turn && !lowering->replicas &&
        !g->observer)
        ab_raise(g, ABELE_NEEDS_DATA,
                 "its size depends on the number of replicas, which embedReplicationFactor gives");
    if (type == ALL) return (grouping){replicas, 1};
    if (type == UNGROUPED) return (grouping){1, 1};
    int64_t size = group.at[1];
    AB_EXPECT(g, size <= INT32_MAX, "there is no group of %" PRId64 " replicas", size);
    // Outside a session only shapes are wanted, and the replicas may not be known.
    if (size > 0 && !lowering->turn) return (grouping){size, 1};
    AB_EXPECT(g, size > 0 && replicas % size == 0,
              "%" PRId64 " replicas cannot form groups of %" PRId64, replicas, size);
    return (grouping){size, type == ORTHOGONAL ? replicas / size : 1};
}

// Over the first axis, which stays.
static ab_value *reduce(ab_graph *g, ab_value *x, reduction how) {
    ab_axes first = AB_AXIS(0);
    if (how == AND || how == OR || x->type.dtype == ABELE_BOOL) {
        ab_value *flags = ab_cast(g, ab_cast(g, x, ABELE_BOOL), ABELE_INT32);
        bool all = how == AND || how == MIN || how == MUL;
        return ab_reduce(g, all ? AB_OP_PRODUCT : AB_OP_LARGEST, flags, first);
    }
    switch (how) {
    case MEAN: return ab_mean(g, x, first);
    case MUL: return ab_reduce(g, AB_OP_PRODUCT, x, first);
    case MAX: return ab_reduce(g, AB_OP_LARGEST, x, first);
    case MIN:
        return ab_reverse_order(g, ab_reduce(g, AB_OP_LARGEST, ab_reverse_order(g, x), first));
    default: return ab_sum(g, how == SQUARE_ADD ? ab_mul(g, x, x) : x, first);
    }
}

// Scattered, the result is flattened and padded with zeros, and each member gets an equal part.
static ab_value *lower_collective(ab_graph *g, ab_call *c) {
    const ab_lowering *lowering = c->shared->lowering;
    int64_t replicas = ab_max64(lowering->replicas, 1);
    int64_t how = ab_int_attr(c, "collectiveOperator", ADD);
    AB_EXPECT(g, how >= ADD && how <= LOCAL, "%" PRId64 " is no CollectiveOperator", how);
    grouping group = read_grouping(g, c, replicas);
    ab_value *x = c->in[0], *members = ab_unsqueeze(g, x, 0);
    ab_value *rank = ab_int_scalar(g, ABELE_INT64, 0);
    if (group.size > 1 && lowering->turn) {
        ab_gathered gathered = ab_all_gather(g, x, replicas, lowering->turn);
        ab_value *stride = ab_int_scalar(g, ABELE_INT64, group.stride);
        rank = ab_binary(g, AB_OP_REM, ab_div(g, gathered.replica, stride),
                         ab_int_scalar(g, ABELE_INT64, group.size));
        ab_value *steps = ab_sub(g, ab_iota(g, ABELE_INT64, group.size), rank);
        ab_value *places = ab_add(g, gathered.replica, ab_mul(g, steps, stride));
        if (how != LOCAL) members = ab_gather(g, gathered.all, places, 0);
    }
    ab_value *y = ab_cast(g, reduce(g, ab_widen(g, members), (reduction)how), x->type.dtype);
    if (c->variant == WHOLE) return ab_reshape(g, y, &x->type);
    ab_type parts = {.rank = 2,
                     .dim = {group.size, ab_ceil_div(ab_elements(&x->type), group.size)}};
    y = ab_fit_axis(g, ab_as_vector(g, y), 0, ab_elements(&parts));
    return ab_gather(g, ab_reshape(g, y, &parts), rank, 0);
}

const ab_operator ab_graphcore_replicas_operators[] = {
    {"ai.graphcore.ReplicatedAllReduce", 0, 1, 1, 1, AB_ANY_TYPE, lower_collective, WHOLE},
    {"ai.graphcore.ReplicatedReduceScatter", 0, 1, 1, 1, AB_ANY_TYPE, lower_collective, SCATTERED},
    {0},
};
