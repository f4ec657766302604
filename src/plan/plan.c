#include "plan/plan.h"

#include "plan/heap.h"

#define FOREVER SIZE_MAX
#define RELEASED (SIZE_MAX - 1)

typedef struct {
    ab_graph *g;
    ab_plan plan;
    ab_heap heap;
    size_t *born, *last_read; // node positions, by the id of a storage
    size_t *last_state_read;  // by the index of a state
    size_t last_failure;
    const bool *elsewhere;
} planner;

static void find_lives(planner *p) {
    for (size_t i = 0; i < p->g->main.count; i++) {
        const ab_node *n = p->g->main.nodes[i];
        if (ab_has(n, AB_MAY_FAIL)) p->last_failure = i;
        if (ab_has(n, AB_VIEW)) continue;
        for (int k = 0; k < n->out_count; k++)
            p->born[n->out[k].id] = p->last_read[n->out[k].id] = i;
        for (int k = 0; k < n->in_count; k++) {
            const ab_value *storage = n->in[k]->storage;
            size_t *last = &p->last_read[storage->id];
            *last = ab_has(n, AB_HANDS_ON) || *last == FOREVER ? FOREVER : i;
            if (storage->node->op == AB_OP_STATE)
                p->last_state_read[storage->node->attr->index] = i;
        }
    }
}

static bool lies_like(const ab_value *x, const ab_value *y) {
    if (x->offset != 0 || !ab_same_shape(&x->type, &y->type) ||
        ab_bytes(&x->type) != ab_bytes(&y->type))
        return false;
    for (int i = 0; i < x->type.rank; i++)
        if (x->type.dim[i] > 1 && x->stride[i] != y->stride[i]) return false;
    return true;
}

static bool is_at(const planner *p, const ab_value *x, ab_place place) {
    const ab_place *own = &p->plan.places[x->storage->id];
    return own->space == place.space && own->at == place.at && ab_elements(&x->type) > 0;
}

// Whether the node of `y` reads what is at `place` only element by element, as it writes `y`.
static bool can_overwrite(const planner *p, const ab_value *y, ab_place place) {
    const ab_node *n = y->node, *first = n->body ? n->body->nodes[0] : n;
    const ab_node *maker = n->body ? n->body->results[y - n->out]->node : n;
    if (!ab_has(maker, AB_POINTWISE)) return false;
    for (int k = 0; k < n->in_count; k++)
        if (is_at(p, n->in[k], place) && !lies_like(n->in[k], y)) return false;
    for (int k = 0; ab_has(first, AB_TAKES_EPILOGUE) && k < first->in_count; k++)
        if (is_at(p, first->in[k], place)) return false;
    return true;
}

static void place_source(planner *p, const ab_node *n) {
    ab_space space = n->op == AB_OP_STATE   ? AB_IN_STATE
                     : n->op == AB_OP_INPUT ? AB_IN_INPUT
                                            : AB_IN_CONST;
    p->plan.places[n->out->id] = (ab_place){space, (size_t)n->attr->index};
    if (space == AB_IN_CONST) p->plan.const_bytes += ab_bytes(&n->out->type);
}

static void place_in_state(planner *p, const ab_node *assign) {
    const ab_value *y = assign->in[0]->storage;
    ab_place state = {AB_IN_STATE, (size_t)assign->attr->index};
    size_t born = p->born[y->id], last_read = p->last_state_read[state.at];
    if (p->plan.places[y->id].space == AB_NOWHERE && born > p->last_failure &&
        ab_bytes(&y->type) == ab_bytes(&assign->in[0]->type) &&
        (last_read < born || (last_read == born && can_overwrite(p, y, state))))
        p->plan.places[y->id] = state;
}

static bool dies_at(const planner *p, const ab_value *storage, size_t now) {
    return p->plan.places[storage->id].space == AB_IN_ARENA && p->last_read[storage->id] == now;
}

static bool take_over_operand(planner *p, const ab_value *y, size_t now) {
    for (int k = 0; k < y->node->in_count; k++) {
        const ab_value *storage = y->node->in[k]->storage;
        ab_place place = p->plan.places[storage->id];
        if (dies_at(p, storage, now) && ab_placed_bytes(storage) == ab_placed_bytes(y) &&
            can_overwrite(p, y, place)) {
            p->plan.places[y->id] = place;
            p->plan.block_of[y->id] = p->plan.block_of[storage->id];
            p->last_read[storage->id] = RELEASED;
            return true;
        }
    }
    return false;
}

static void take(planner *p, const ab_value *storage, size_t now) {
    size_t bytes = ab_placed_bytes(storage), at = ab_heap_take(p->g, &p->heap, bytes);
    p->plan.places[storage->id] = (ab_place){AB_IN_ARENA, at};
    p->plan.block_of[storage->id] = p->plan.block_count;
    AB_PUSH(p->g, p->plan.blocks, p->plan.block_count,
            ((ab_life){now, p->g->main.count, bytes, at}));
}

static void release(planner *p, const ab_value *storage, size_t now) {
    if (!dies_at(p, storage, now)) return;
    p->plan.blocks[p->plan.block_of[storage->id]].dies = now;
    ab_heap_give(p->g, &p->heap, p->plan.places[storage->id].at, ab_placed_bytes(storage));
    p->last_read[storage->id] = RELEASED;
}

static void place_in_arena(planner *p, const ab_node *n, size_t now, bool reuse) {
    for (int k = 0; k < n->out_count; k++) {
        const ab_value *y = &n->out[k];
        if (y->unread || p->plan.places[y->id].space != AB_NOWHERE ||
            (p->elsewhere && p->elsewhere[y->id]) || (reuse && take_over_operand(p, y, now)))
            continue;
        take(p, y, now);
    }
    if (n->workspace) {
        take(p, n->workspace, now);
        p->last_read[n->workspace->id] = now;
    }
    if (p->heap.used > p->plan.live_bytes) p->plan.live_bytes = p->heap.used;
    if (n->workspace) release(p, n->workspace, now);
    for (int k = 0; reuse && k < n->in_count; k++) release(p, n->in[k]->storage, now);
    for (int k = 0; reuse && k < n->out_count; k++) release(p, &n->out[k], now);
}

ab_plan ab_make_plan(ab_graph *g, size_t state_count, bool reuse, const bool *elsewhere) {
    planner p = {.g = g,
                 .elsewhere = elsewhere,
                 .plan.places = AB_ALLOC(g, ab_place, g->value_count),
                 .plan.block_of = AB_ALLOC(g, size_t, g->value_count),
                 .born = AB_ALLOC(g, size_t, g->value_count),
                 .last_read = AB_ALLOC(g, size_t, g->value_count),
                 .last_state_read = AB_ALLOC(g, size_t, state_count)};
    find_lives(&p);
    ab_node *const *nodes = g->main.nodes;
    for (size_t i = 0; i < g->main.count; i++)
        if (ab_has(nodes[i], AB_SOURCE)) place_source(&p, nodes[i]);
    for (size_t i = 0; reuse && i < g->main.count; i++)
        if (nodes[i]->op == AB_OP_ASSIGN) place_in_state(&p, nodes[i]);
    for (size_t i = 0; i < g->main.count; i++)
        if (!ab_has(nodes[i], AB_SOURCE | AB_VIEW)) place_in_arena(&p, nodes[i], i, reuse);
    p.plan.arena_bytes =
        ab_pack(g, p.plan.blocks, p.plan.block_count, p.heap.size, p.plan.live_bytes);
    for (size_t id = 0; p.plan.blocks && id < g->value_count; id++)
        if (p.plan.places[id].space == AB_IN_ARENA)
            p.plan.places[id].at = p.plan.blocks[p.plan.block_of[id]].offset;
    return p.plan;
}
