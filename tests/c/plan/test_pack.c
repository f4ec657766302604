// Packed blocks never overlap, and leave little unused.
#include "plan/pack.h"
#include "support/program.h"
#include "test.h"

enum { BLOCKS = 300 };

typedef struct {
    ab_life blocks[BLOCKS];
    size_t least, size;
} problem;

// Like a step: some blocks last until the mirror image of their birth, and the others are brief.
static void draw(ab_dice *dice, problem *p) {
    size_t live[2 * BLOCKS + 8] = {0};
    *p = (problem){0};
    for (size_t i = 0; i < BLOCKS; i++) {
        bool lasts = i < BLOCKS / 2 && ab_roll(dice, 0, 2) == 0;
        size_t dies = (lasts ? BLOCKS - i : i) + (size_t)ab_roll(dice, 0, 4);
        size_t bytes = AB_ALIGNMENT * (size_t)(ab_roll(dice, 0, 20) * ab_roll(dice, 1, 20));
        p->blocks[i] = (ab_life){i, dies, bytes, p->size};
        p->size += bytes;
        for (size_t at = i; at <= dies; at++) {
            live[at] += bytes;
            if (live[at] > p->least) p->least = live[at];
        }
    }
}

static void pack(ab_graph *g, void *context) {
    problem *p = context;
    p->size = ab_pack(g, p->blocks, BLOCKS, p->size, p->least);
}

static bool overlap(const ab_life *a, const ab_life *b) {
    return a->born <= b->dies && b->born <= a->dies && a->bytes && b->bytes &&
           a->offset < b->offset + b->bytes && b->offset < a->offset + a->bytes;
}

static void test_random_steps(ab_test *t) {
    for (uint64_t seed = 0; seed < ab_test_cases(50); seed++) {
        problem p;
        ab_graph g = {0};
        draw(&(ab_dice){seed, 0}, &p);
        bool sound = ab_graph_try(&g, pack, &p, NULL) == ABELE_OK;
        for (size_t i = 0; i < BLOCKS; i++) {
            sound &= p.blocks[i].offset + p.blocks[i].bytes <= p.size;
            for (size_t k = 0; k < i; k++) sound &= !overlap(&p.blocks[i], &p.blocks[k]);
        }
        AB_CHECK(t, sound && p.size <= p.least + p.least / 20,
                 "seed %" PRIu64 ": %s in %zu bytes, of which %zu are live", seed,
                 sound ? "apart" : "overlapping", p.size, p.least);
        ab_arena_free(&g.arena);
    }
}

AB_TEST_MAIN(test_random_steps)
