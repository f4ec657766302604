// Copying tensors out of the loop over micro-batches.
#include <string.h>

#include "api/session_iterate.h"
#include "api/session_ranks.h"
#include "base/element.h"
#include "ir/control.h"

// Where a micro-batch stands in [B, A, R].
typedef struct {
    int64_t batch, turn, replica;
} place;

static bool is_last(const ab_walk *l, place at) {
    return at.batch == l->it->batches - 1 && at.turn == l->accumulation - 1;
}

// The slice of an anchor that a micro-batch goes to, or -1.
static int64_t slot_of(const ab_walk *l, const abele_anchor *anchor, place at) {
    if (anchor->kind == ABELE_RETURN_SUM) return at.replica;
    if (anchor->kind == ABELE_RETURN_FINAL) return is_last(l, at) ? at.replica : -1;
    int64_t period = anchor->kind == ABELE_RETURN_EVERY_N ? anchor->period : 1;
    if ((at.batch + 1) % period) return -1;
    return (at.batch / period * l->accumulation + at.turn) * l->replicas + at.replica;
}

static void add_slice(char *sum, abele_dtype dtype, const char *x, const ab_type *type) {
    int64_t count = ab_elements(type), i = 0;
    for (; dtype == ABELE_FLOAT32 && type->dtype == dtype && i < count; i++) {
        float a, b; // the caller's slices need not be aligned
        memcpy(&a, sum + 4 * i, sizeof a);
        memcpy(&b, x + 4 * i, sizeof b);
        a += b;
        memcpy(sum + 4 * i, &a, sizeof a);
    }
    for (; ab_is_float(dtype) && i < count; i++)
        ab_store_real(sum, dtype, i, ab_load_real(sum, dtype, i) + ab_load_real(x, type->dtype, i));
    for (; i < count; i++)
        ab_store_int(sum, dtype, i,
                     (int64_t)((uint64_t)ab_load_int(sum, dtype, i) +
                               (uint64_t)ab_load_int(x, type->dtype, i)));
}

static abele_status deliver(ab_walk *l, size_t i, place at, const void *data, const ab_type *type,
                            abele_error *err) {
    const abele_anchor *anchor = &l->it->anchors[i];
    const ab_lane *own = &l->anchors[i];
    int64_t slot = slot_of(l, anchor, at);
    if (slot < 0) return ABELE_OK;
    if (ab_elements(type) != ab_elements(&own->type))
        return ab_fail(err, ABELE_INVALID, "'%s' has the shape %s, but its slices have %s",
                       anchor->slice.name, ab_shape_text(type).text,
                       ab_shape_text(&own->type).text);
    bool sums = anchor->kind == ABELE_RETURN_SUM;
    char *to = anchor->slices.data ? ab_slice_at(&anchor->slices, own, slot)
                                   : own->own + (sums ? (size_t)slot * own->bytes : 0);
    if (sums && (at.batch > 0 || at.turn > 0)) {
        add_slice(to, own->type.dtype, data, type);
    } else {
        abele_status status =
            ab_convert(to, own->type.dtype, data, type->dtype, ab_elements(type), err);
        if (status != ABELE_OK) ab_error_context(err, "'%s'", anchor->slice.name);
        AB_TRY(status);
    }
    if (anchor->slices.data || (sums && !is_last(l, at))) return ABELE_OK;
    return l->it->take(l->it->context, i, to, err);
}

static abele_status deliver_result(ab_walk *l, size_t i, place at, const ab_compiled *c,
                                   abele_error *err) {
    const char *name = l->it->anchors[i].slice.name;
    const ab_result *result = ab_find_result(c, name);
    if (!result || result->kind != ABELE_TENSOR)
        return ab_fail(err, ABELE_INVALID, "the program computes no tensor '%s'", name);
    const ab_item *item = result->items;
    return deliver(l, i, at, ab_at(c->program.outputs[item->output]), &item->type, err);
}

static ab_held *held_of(const ab_walk *l, size_t i) {
    return ab_names_get(&l->s->held_names, l->it->anchors[i].slice.name);
}

// State is seen once all replicas have had their turn.
static abele_status deliver_state(ab_walk *l, place at, abele_error *err) {
    for (size_t i = 0; i < l->it->anchor_count; i++) {
        ab_held *held = held_of(l, i);
        for (at.replica = 0; held && at.replica < l->replicas; at.replica++) {
            if (slot_of(l, &l->it->anchors[i], at) < 0) break;
            if (at.replica < held->copies)
                AB_TRY(ab_read_held(l->s, held, at.replica, l->scratch, err));
            const int64_t *group_of = held->owner && held->type.rank ? held->owner->group_of : NULL;
            ab_type type = group_of ? ab_slice_type(&held->type) : held->type;
            int64_t replica = ab_first_replica(&l->s->options) + at.replica;
            size_t skipped = group_of ? (size_t)group_of[replica] * ab_bytes(&type) : 0;
            AB_TRY(deliver(l, i, at, l->scratch + skipped, &type, err));
        }
    }
    return ABELE_OK;
}

// What an update computes goes to all the micro-batches of its batch.
static abele_status deliver_update(ab_walk *l, int64_t batch, abele_error *err) {
    for (size_t i = 0; i < l->it->anchor_count; i++) {
        if (!l->anchors[i].waits) continue;
        for (int64_t k = 0; k < l->accumulation * l->replicas; k++)
            AB_TRY(deliver_result(l, i, (place){batch, k / l->replicas, k % l->replicas},
                                  l->s->last_update, err));
    }
    return ABELE_OK;
}

static abele_status deliver_micro_batch(ab_walk *l, place at, abele_error *err) {
    const abele_session *s = l->s;
    bool updates_apart = ab_trains(s) && ab_updates_apart(&s->options);
    for (size_t i = 0; i < l->it->anchor_count; i++) {
        if (held_of(l, i)) continue;
        const char *name = l->it->anchors[i].slice.name;
        l->anchors[i].waits = updates_apart && !ab_find_result(s->last_run, name);
        if (!l->anchors[i].waits) AB_TRY(deliver_result(l, i, at, s->last_run, err));
    }
    return at.replica == l->replicas - 1 && l->accumulation > 1 ? deliver_state(l, at, err)
                                                                : ABELE_OK;
}

abele_status ab_finish_micro_batch(ab_walk *l, int64_t n, abele_error *err) {
    int64_t round = n / l->replicas;
    place at = {round / l->accumulation, round % l->accumulation, n % l->replicas};
    abele_status status = deliver_micro_batch(l, at, err);
    // The update is due even if a callback has failed.
    AB_TRY(ab_update_if_due(l->s, err));
    AB_TRY(status);
    if (at.replica < l->replicas - 1 || at.turn < l->accumulation - 1) return ABELE_OK;
    if (l->accumulation == 1) AB_TRY(deliver_state(l, at, err));
    return deliver_update(l, at.batch, err);
}
