#include "passes/passes.h"

#include <string.h>

#include "ir/direct.h"
#include "passes/merge.h"
#include "passes/thrift.h"

abele_status ab_passes_without(const char *list, unsigned *passes, abele_error *err) {
    static const struct {
        const char *name;
        unsigned bits;
    } known[] = {
        {"fold", AB_PASS_FOLD},
        {"simplify", AB_PASS_SIMPLIFY},
        {"cse", AB_PASS_CSE},
        {"merge", AB_PASS_MERGE},
        {"pack", AB_PASS_PACK},
        {"layout", AB_PASS_LAYOUT},
        {"fuse", AB_PASS_FUSE},
        {"fuse-sums", AB_PASS_FUSE_SUMS},
        {"epilogue", AB_PASS_EPILOGUE},
        {"schedule", AB_PASS_SCHEDULE},
        {"reuse", AB_PASS_REUSE},
        {"recognize", AB_PASS_RECOGNIZE},
        {"outline", AB_PASS_OUTLINE},
        {"fold-shared", AB_PASS_FOLD_SHARED},
        {"recompute", AB_PASS_RECOMPUTE},
        {"overlap", AB_PASS_OVERLAP},
        {"winograd", AB_PASS_WINOGRAD},
        {"slice", AB_PASS_SLICE},
        {"all", AB_PASS_ALL},
    };
    *passes = AB_PASS_ALL;
    for (const char *name = list; name && *(name += strspn(name, ", "));) {
        size_t length = strcspn(name, ", "), i = 0;
        while (i < AB_LEN(known) &&
               (strlen(known[i].name) != length || strncmp(known[i].name, name, length) != 0))
            i++;
        if (i == AB_LEN(known))
            return ab_fail(
                err, ABELE_INVALID,
                "there is no pass '%.*s': the passes are recognize, fold, fold-shared, "
                "simplify, cse, slice, merge, pack, layout, recompute, fuse, fuse-sums, epilogue, "
                "schedule, reuse, winograd, overlap and outline",
                (int)length, name);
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
