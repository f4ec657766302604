#include "passes/passes.h"

#include <stdio.h>
#include <string.h>

#include "ir/direct.h"
#include "passes/merge.h"
#include "passes/thrift.h"

static const struct {
    const char *name;
    unsigned bits;
} known[] = {
    {"recognize", AB_PASS_RECOGNIZE},
    {"merge", AB_PASS_MERGE},
    {"simplify", AB_PASS_SIMPLIFY},
    {"fold", AB_PASS_FOLD},
    {"fold-shared", AB_PASS_FOLD_SHARED},
    {"cse", AB_PASS_CSE},
    {"slice", AB_PASS_SLICE},
    {"pack", AB_PASS_PACK},
    {"layout", AB_PASS_LAYOUT},
    {"recompute", AB_PASS_RECOMPUTE},
    {"fuse", AB_PASS_FUSE},
    {"fuse-sums", AB_PASS_FUSE_SUMS},
    {"epilogue", AB_PASS_EPILOGUE},
    {"schedule", AB_PASS_SCHEDULE},
    {"winograd", AB_PASS_WINOGRAD},
    {"reuse", AB_PASS_REUSE},
    {"overlap", AB_PASS_OVERLAP},
    {"outline", AB_PASS_OUTLINE},
    {"all", AB_PASS_ALL},
};

static abele_status refuse_name(const char *name, size_t length, abele_error *err) {
    char names[24 * AB_LEN(known)] = "";
    for (size_t i = 0; i < AB_LEN(known); i++) {
        size_t at = strlen(names);
        const char *before = i == 0 ? "" : i + 1 < AB_LEN(known) ? ", " : ", or ";
        snprintf(names + at, sizeof names - at, "%s%s", before, known[i].name);
    }
    return ab_fail(err, ABELE_INVALID, "there is no pass '%.*s': the passes are %s", (int)length,
                   name, names);
}

abele_status ab_passes_without(const char *list, unsigned *passes, abele_error *err) {
    *passes = AB_PASS_ALL;
    for (const char *name = list; name && *(name += strspn(name, ", "));) {
        size_t length = strcspn(name, ", "), i = 0;
        while (i < AB_LEN(known) &&
               (strlen(known[i].name) != length || strncmp(known[i].name, name, length) != 0))
            i++;
        if (i == AB_LEN(known)) return refuse_name(name, length, err);
        *passes &= ~known[i].bits;
        name += length;
    }
    return ABELE_OK;
}

// Merging and packing spend memory to save time.
static unsigned affordable(const ab_graph *g, unsigned passes) {
    const ab_thrift *t = g->thrift;
    bool saves = t && (t->recomputation || t->batch_slices > 1 || t->offload_to);
    return saves ? passes & ~(unsigned)(AB_PASS_MERGE | AB_PASS_PACK) : passes;
}

static void share_weights(ab_graph *g, unsigned passes, int strip_cols) {
    size_t values = g->value_count;
    if (passes & AB_PASS_MERGE) ab_merge_products(g);
    if (passes & AB_PASS_PACK) ab_pack_weights(g, strip_cols);
    if (g->value_count == values) return;
    if (passes & AB_PASS_CSE) ab_merge_twins(g);
    ab_prune(g);
}

void ab_optimize(ab_graph *g, unsigned passes, ab_is_tuned_fn *is_tuned, int strip_cols) {
    passes = affordable(g, passes);
    ab_prune(g);
    ab_expand(g, is_tuned);
    ab_prune(g);
    if (passes & AB_PASS_MERGE) ab_merge_scans(g);
    if (passes & AB_PASS_SIMPLIFY) ab_simplify(g);
    if (passes & AB_PASS_SIMPLIFY) ab_join_slices(g);
    ab_prune(g);
    if (passes & AB_PASS_FOLD) ab_fold(g, passes & AB_PASS_FOLD_SHARED);
    if (passes & AB_PASS_CSE) ab_merge_twins(g);
    ab_prune(g);
    const ab_thrift *thrift = g->depth == 0 ? g->thrift : NULL;
    if (thrift) ab_slice_batch(g, thrift);
    if (thrift && thrift->slices_matmuls) ab_slice_matmuls(g);
    share_weights(g, passes, strip_cols);
    if (!(passes & AB_PASS_WINOGRAD)) ab_keep_direct(g, 0);
    if (passes & AB_PASS_RECOMPUTE) ab_widen_late(g);
    ab_lay_out(g, passes & AB_PASS_LAYOUT);
    ab_prune(g);
    if (thrift) ab_recompute(g, thrift, passes & AB_PASS_RECOMPUTE);
    if (passes & AB_PASS_FUSE)
        ab_fuse(g, passes & AB_PASS_EPILOGUE ? is_tuned : NULL, passes & AB_PASS_FUSE_SUMS);
    if (passes & AB_PASS_SCHEDULE) ab_schedule_updates(g);
    if (g->thrift && g->thrift->merged_update_bytes)
        ab_merge_updates(g, g->thrift->merged_update_bytes);
    ab_mark_unread(g);
    ab_verify(g);
}
