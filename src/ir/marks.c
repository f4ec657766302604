#include "ir/marks.h"

#include "base/random.h"

typedef struct {
    const char *origin;
    const ab_marks *marks;
} entry;

struct ab_mark_table {
    entry *entries; // a hash table, at most half full
    size_t count, capacity;
    ab_value **checkpoints;
    size_t checkpoint_count;
};

static ab_mark_table *table_of(ab_graph *g) {
    if (!g->marks) g->marks = AB_ALLOC(g, ab_mark_table, 1);
    return g->marks;
}

static entry *slot_of(const ab_mark_table *t, const char *origin) {
    size_t mask = t->capacity - 1, at = ab_mix((uintptr_t)origin) & mask;
    while (t->entries[at].origin && t->entries[at].origin != origin) at = (at + 1) & mask;
    return &t->entries[at];
}

const ab_marks *ab_marks_at(const ab_graph *g, const char *origin) {
    static const ab_marks none = {.stage = -1, .phase = -1, .device = -1};
    const ab_marks *found = g->marks && g->marks->count ? slot_of(g->marks, origin)->marks : NULL;
    return found ? found : &none;
}

void ab_set_marks(ab_graph *g, const char *origin, const ab_marks *marks) {
    ab_mark_table *t = table_of(g), old = *t;
    if (2 * t->count >= t->capacity) {
        size_t capacity = old.capacity ? 2 * old.capacity : 64;
        t->entries = AB_ALLOC(g, entry, capacity);
        t->capacity = capacity;
        for (size_t i = 0; i < old.capacity; i++)
            if (old.entries[i].origin) *slot_of(t, old.entries[i].origin) = old.entries[i];
    }
    entry *slot = slot_of(t, origin);
    t->count += !slot->origin;
    *slot = (entry){origin, ab_need(g, ab_arena_copy(&g->arena, marks, sizeof *marks))};
}

void ab_mark_checkpoint(ab_graph *g, ab_value *value) {
    ab_mark_table *t = table_of(g);
    if (g->depth == 0) AB_PUSH(g, t->checkpoints, t->checkpoint_count, value);
}

// A value that has left the graph may share its id with one that is there.
bool *ab_find_checkpoints(ab_graph *g) {
    bool *found = AB_ALLOC(g, bool, g->value_count);
    if (!g->marks || !g->marks->checkpoint_count) return found;
    const ab_value **values = AB_ALLOC(g, const ab_value *, g->value_count);
    for (size_t i = 0; i < g->main.count; i++) {
        const ab_node *n = g->main.nodes[i];
        for (int k = 0; k < n->out_count; k++) values[n->out[k].id] = &n->out[k];
    }
    for (size_t i = 0; i < g->marks->checkpoint_count; i++) {
        const ab_value *x = ab_resolve(g->marks->checkpoints[i]);
        if (x->id < g->value_count && values[x->id] == x) found[x->id] = true;
    }
    return found;
}
