#include "stages/cut.h"

#include <stdlib.h>

#include "ir/marks.h"

typedef struct {
    ab_graph *g;
    const ab_cutting *how;
    int *level_of;    // by position
    int *value_level; // by id
    bool *is_aside;   // by position: only guards and state depend on it
    int *wished;      // by position: a level, or -1
} cutter;

static size_t id_of(ab_value *x) { return ab_resolve(x)->id; }

// ---- The nodes that need a stage ----

static bool is_repeated(const cutter *c, const ab_node *n) {
    if (ab_has(n, AB_SOURCE)) return true;
    bool cheap = ab_has(n, AB_VIEW) || n->op == AB_OP_CAST || n->op == AB_OP_DETACH ||
                 (n->out_count && !n->out->varies && n->op != AB_OP_COPY);
    for (int k = 0; cheap && k < n->in_count; k++)
        cheap = c->value_level[id_of(n->in[k])] == AB_EVERYWHERE;
    return cheap;
}

static void set_level(const cutter *c, size_t position, int level) {
    const ab_node *n = c->g->main.nodes[position];
    c->level_of[position] = level;
    for (int k = 0; k < n->out_count; k++) c->value_level[n->out[k].id] = level;
}

static void sort_out(const cutter *c) {
    ab_graph *g = c->g;
    enum { NEEDED = 1, SHOWN = 2 };
    int *uses = AB_ALLOC(g, int, g->value_count);
    for (size_t i = g->main.count; i-- > 0;) {
        const ab_node *n = g->main.nodes[i];
        int use = n->op == AB_OP_OUTPUT
                      ? NEEDED | SHOWN
                      : ab_has(n, AB_EFFECT) || (n->op == AB_OP_CUSTOM && n->attr->index);
        for (int k = 0; k < n->out_count; k++) use |= uses[n->out[k].id];
        for (int k = 0; k < n->in_count; k++) uses[id_of(n->in[k])] |= use;
        c->level_of[i] = use ? 0 : AB_UNNEEDED;
        c->is_aside[i] = !(use & SHOWN);
    }
    for (size_t i = 0; i < g->main.count; i++)
        set_level(c, i, is_repeated(c, g->main.nodes[i]) ? AB_EVERYWHERE : c->level_of[i]);
}

// ---- The levels that nodes wish for. Each of these returns how many levels there are. ----

static int by_value(const void *a, const void *b) {
    int64_t x = *(const int64_t *)a, y = *(const int64_t *)b;
    return (x > y) - (x < y);
}

static int64_t mark_of(const cutter *c, size_t position, bool by_device) {
    const ab_marks *marks = ab_marks_of(c->g, c->g->main.nodes[position]);
    return c->level_of[position] < 0 ? -1 : by_device ? marks->device : marks->stage;
}

static int wish_by_marks(const cutter *c, bool by_device) {
    size_t nodes = c->g->main.count, found = 0, count = 0;
    int64_t *marks = AB_ALLOC(c->g, int64_t, nodes);
    for (size_t i = 0; i < nodes; i++) {
        marks[found] = mark_of(c, i, by_device);
        found += marks[found] >= 0;
    }
    qsort(marks, found, sizeof *marks, by_value);
    for (size_t i = 0; i < found; i++)
        if (!count || marks[i] != marks[count - 1]) marks[count++] = marks[i];
    for (size_t i = 0; i < nodes; i++) {
        int64_t mark = mark_of(c, i, by_device);
        const int64_t *at = bsearch(&mark, marks, count, sizeof *marks, by_value);
        c->wished[i] = at ? (int)(at - marks) : -1;
    }
    return (int)count;
}

// Each node of the model is a level.
static int wish_by_order(const cutter *c) {
    const char *origin = NULL;
    int level = -1;
    for (size_t i = 0; i < c->g->main.count; i++) {
        const ab_node *n = c->g->main.nodes[i];
        c->wished[i] = -1;
        if (c->level_of[i] < 0 || c->is_aside[i] || !n->origin) continue;
        level += n->origin != origin;
        origin = n->origin;
        c->wished[i] = level;
    }
    return level < 0 ? 1 : level + 1;
}

// A node goes where its weight is, or else where it was before.
static int wish_as_before(const cutter *c) {
    ab_graph *g = c->g;
    ab_stage_set *pinned = AB_ALLOC(g, ab_stage_set, g->value_count);
    for (size_t i = 0; i < g->main.count; i++) {
        const ab_node *n = g->main.nodes[i];
        ab_stage_set at = n->op == AB_OP_STATE || n->op == AB_OP_ASSIGN
                              ? c->how->states[n->attr->index].holders
                              : 0;
        if (at & (at - 1)) at = 0;
        for (int k = 0; k < n->in_count; k++) at |= pinned[id_of(n->in[k])];
        for (int k = 0; c->level_of[i] == AB_EVERYWHERE && k < n->out_count; k++)
            pinned[n->out[k].id] = at;
        const int *before =
            c->how->earlier && n->origin ? ab_names_get(c->how->earlier, n->origin) : NULL;
        c->wished[i] = at ? ab_last_stage(at) : before ? *before : -1;
    }
    return c->how->stages;
}

static int after_operands(const cutter *c, size_t position, int level) {
    const ab_node *n = c->g->main.nodes[position];
    for (int k = 0; k < n->in_count; k++)
        level = (int)ab_max64(level, c->value_level[id_of(n->in[k])]);
    return level;
}

// A node without a wish goes on at the level of the model's node before it. But what is no part of
// the model's own path stays with its operands, so that they need not travel.
static void grant_wishes(const cutter *c) {
    int current = 0;
    for (size_t i = 0; i < c->g->main.count; i++) {
        const ab_node *n = c->g->main.nodes[i];
        if (c->level_of[i] < 0) continue;
        int level = after_operands(c, i, c->wished[i]);
        bool leads = n->origin && !c->is_aside[i];
        if (c->wished[i] < 0 && (leads || level < 0)) level = (int)ab_max64(level, current);
        if (leads) current = level;
        set_level(c, i, level);
    }
}

// A backward pass that the model brings along is a recipe, which its node replays.
static bool *find_recipes(ab_graph *g) {
    bool *is_recipe = AB_ALLOC(g, bool, g->value_count);
    for (size_t i = 0; i < g->main.count; i++) {
        const ab_node *n = g->main.nodes[i];
        for (int k = 0; n->op == AB_OP_OWN_GRADIENT && k < n->out_count; k++) {
            ab_value *upstream = ab_resolve(n->in[n->out_count + k]);
            while (upstream->node->op == AB_OP_RESHAPE) upstream = upstream->node->in[0];
            is_recipe[id_of(upstream)] = true;
        }
    }
    for (size_t i = 0; i < g->main.count; i++) {
        const ab_node *n = g->main.nodes[i];
        bool any = false;
        for (int k = 0; n->op != AB_OP_OWN_GRADIENT && k < n->in_count; k++)
            any |= is_recipe[id_of(n->in[k])];
        for (int k = 0; k < n->out_count; k++) is_recipe[n->out[k].id] |= any;
    }
    return is_recipe;
}

static void keep_recipes_whole(const cutter *c) {
    ab_graph *g = c->g;
    const bool *is_recipe = find_recipes(g);
    for (size_t i = g->main.count; i-- > 0;) {
        const ab_node *n = g->main.nodes[i];
        int *level = &c->level_of[i];
        for (int k = 0; *level >= 0 && k < n->out_count; k++)
            *level = (int)ab_max64(*level, c->value_level[n->out[k].id]);
        for (int k = 0; k < n->in_count; k++) {
            size_t id = id_of(n->in[k]);
            if (is_recipe[id]) c->value_level[id] = (int)ab_max64(c->value_level[id], *level);
        }
    }
    for (size_t i = 0; i < g->main.count; i++)
        set_level(c, i, c->level_of[i] < 0 ? c->level_of[i] : after_operands(c, i, c->level_of[i]));
}

static void choose_stages(const cutter *c) {
    const ab_cutting *how = c->how;
    int count = wish_by_marks(c, false);
    if (count < 2) count = wish_by_marks(c, true);
    AB_EXPECT(c->g, count < 2 || count >= how->stages || how->follows,
              "the model marks %d stages, which cannot fill a pipeline of %d ranks", count,
              how->stages);
    bool settled = count == how->stages || how->follows;
    if (count != how->stages && how->follows)
        count = wish_as_before(c);
    else if (count < 2)
        count = wish_by_order(c);
    grant_wishes(c);
    keep_recipes_whole(c);
    if (settled) return;
    const int *stages = ab_balance_levels(c->g, how, c->level_of, count);
    for (size_t i = 0; i < c->g->main.count; i++)
        if (c->level_of[i] >= 0) c->level_of[i] = stages[c->level_of[i]];
}

// ---- Who reads what ----

static void find_readers(ab_graph *g, const ab_cutting *how, const ab_stage_cut *cut) {
    for (size_t i = 0; i < how->last_count; i++)
        cut->readers[id_of(how->last[i])] |= AB_STAGE(how->stages - 1);
    for (size_t i = g->main.count; i-- > 0;) {
        const ab_node *n = g->main.nodes[i];
        int stage = cut->stage_of[i];
        ab_stage_set set = stage < 0 ? 0 : AB_STAGE(stage);
        for (int k = 0; stage == AB_EVERYWHERE && k < n->out_count; k++)
            set |= cut->readers[n->out[k].id];
        for (int k = 0; k < n->in_count; k++) cut->readers[id_of(n->in[k])] |= set;
        if (n->op == AB_OP_STATE || n->op == AB_OP_ASSIGN)
            cut->state_readers[n->attr->index] |= set;
        if (n->op == AB_OP_ASSIGN) cut->is_assigned[n->attr->index] = true;
    }
}

ab_stage_cut ab_cut_graph(ab_graph *g, const ab_cutting *how) {
    size_t count = g->main.count;
    cutter c = {g,
                how,
                AB_ALLOC(g, int, count),
                AB_ALLOC(g, int, g->value_count),
                AB_ALLOC(g, bool, count),
                AB_ALLOC(g, int, count)};
    sort_out(&c);
    choose_stages(&c);
    ab_stage_cut cut = {c.level_of, AB_ALLOC(g, ab_stage_set, g->value_count),
                        AB_ALLOC(g, ab_stage_set, how->state_count),
                        AB_ALLOC(g, bool, how->state_count)};
    find_readers(g, how, &cut);
    return cut;
}
