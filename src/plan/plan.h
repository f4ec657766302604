// The memory plan: where each value of a program lies, decided before its first run.
#ifndef AB_PLAN_PLAN_H
#define AB_PLAN_PLAN_H

#include "plan/pack.h"

typedef enum {
    AB_NOWHERE,
    AB_IN_ARENA,
    AB_IN_STATE,
    AB_IN_INPUT,
    AB_IN_CONST,
    AB_IN_FILE
} ab_space;

typedef struct {
    ab_space space;
    size_t at; // the offset in the arena or the file, or the index of the state or input
} ab_place;

typedef struct {
    ab_place *places; // by the id of a value that is its own storage
    size_t arena_bytes;
    size_t live_bytes; // the most that is live at once, which no arena can be smaller than
    size_t const_bytes;
    ab_life *blocks; // of the arena; values that overwrite each other share one
    size_t block_count;
    size_t *block_of; // by the id of a value that is placed in the arena
} ab_plan;

// The room that a value takes in the arena or a file.
static inline size_t ab_placed_bytes(const ab_value *x) { return ab_align(ab_bytes(&x->type)); }

// Plans a graph that is laid out. With `reuse`, values share memory where their lives allow, and a
// new value of state is written in place where nothing can fail or read the old one afterwards.
// An assignment whose operand is not so placed must copy it, after all other work.
// `elsewhere` is NULL, or marks by id the values that get no place in the arena.
ab_plan ab_make_plan(ab_graph *g, size_t state_count, bool reuse, const bool *elsewhere);

#endif
