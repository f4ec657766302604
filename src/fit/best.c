#include "fit/best.h"

#include <math.h>

#include "api/session_stages.h"
#include "base/pages.h"
#include "onnx/model.h"

// ---- Judging ----

abele_status ab_check_early_stopping(const abele_fit_options *options, abele_loss loss,
                                     abele_error *err) {
    const abele_early_stopping *e = &options->early_stopping;
    if (e->patience < 0)
        return ab_fail(err, ABELE_INVALID, "the patience %" PRId64 " is negative", e->patience);
    if (!(isfinite(e->min_delta) && e->min_delta >= 0))
        return ab_fail(err, ABELE_INVALID,
                       "the least improvement must be finite and at least 0, not %g", e->min_delta);
    if (e->min_delta != 0 && !e->patience)
        return ab_fail(err, ABELE_INVALID, "a least improvement needs a patience");
    if (e->by_accuracy && !ab_keeps_best(e))
        return ab_fail(err, ABELE_INVALID,
                       "judging epochs by their accuracy needs a patience, or to keep the best");
    if (ab_keeps_best(e) && !options->validation)
        return ab_fail(err, ABELE_INVALID, "%s needs validation data",
                       e->patience ? "early stopping" : "keeping the best epoch");
    if (e->by_accuracy && loss != ABELE_LOSS_CROSS_ENTROPY &&
        loss != ABELE_LOSS_BINARY_CROSS_ENTROPY)
        return ab_fail(err, ABELE_INVALID,
                       "epochs cannot be judged by their accuracy: only a cross-entropy has one");
    return ABELE_OK;
}

// An epoch whose loss is not finite has diverged, whatever its accuracy.
static bool beats(const abele_early_stopping *e, ab_standing now, ab_standing then, double margin) {
    if (!isfinite(now.metrics.loss)) return false;
    if (then.epoch == 0) return true;
    return e->by_accuracy ? now.metrics.accuracy > then.metrics.accuracy + margin
                          : now.metrics.loss < then.metrics.loss - margin;
}

bool ab_judge_epoch(const abele_early_stopping *e, ab_standing now, ab_position *position) {
    if (beats(e, now, position->mark, e->min_delta)) position->mark = now;
    if (!beats(e, now, position->best, 0)) return false;
    position->best = now;
    return true;
}

bool ab_is_out_of_patience(const abele_early_stopping *e, const ab_position *position) {
    return e->patience && position->mark.epoch &&
           position->epochs_done - position->mark.epoch >= e->patience;
}

// ---- The copy ----

static bool may_change(const abele_session *s, const ab_variable *v) {
    if (s->chain && !v->holders) return false;
    const ab_symbol *symbol = ab_model_symbol(s->model, v->held->name);
    size_t count;
    const ab_onnx_stored *stored = ab_model_stored(s->model, &count);
    return v->trained || !symbol || !symbol->reason ||
           stored[symbol->stored_index].role != ABELE_WEIGHT;
}

abele_status ab_best_create(abele_session *s, ab_best *out, abele_error *err) {
    *out = (ab_best){0};
    out->copies = AB_NEW(&out->arena, ab_copy, s->variable_count);
    ab_held *twins = AB_NEW(&out->arena, ab_held, s->variable_count);
    if (!out->copies || !twins) return ab_no_memory(err);
    for (size_t i = 0; i < s->variable_count; i++) {
        if (!may_change(s, s->variables[i])) continue;
        ab_held *twin = &twins[out->count];
        *twin = *s->variables[i]->held;
        twin->copies = 1;
        twin->is_deferred = false;
        const char *name = ab_arena_printf(&out->arena, AB_BEST_PREFIX "%s", twin->name);
        if (!name) return ab_no_memory(err);
        out->copies[out->count++] = (ab_copy){name, twin, 0};
        out->bytes += ab_align(ab_bytes(&twin->type));
    }
    // The programs have been compiled, so the budget has only its margin left.
    if (out->bytes > ab_min_size(AB_SLAB_BYTES, s->options.memory.budget / 256))
        (void)ab_swap_open(s->files.folder, out->bytes, &out->file, NULL);
    out->data = out->file.data ? out->file.data : ab_buffer_alloc(out->bytes);
    if (!out->data) return ab_no_memory(err);
    for (size_t i = 0, at = 0; i < out->count; at += ab_align(ab_bytes(&twins[i++].type)))
        twins[i].data = out->data + at;
    return ABELE_OK;
}

void ab_best_free(ab_best *best) {
    if (best->file.data)
        ab_swap_close(&best->file);
    else if (best->data)
        ab_buffer_free(best->data, best->bytes);
    ab_arena_free(&best->arena);
}

// Validation used the first replica's statistics, so those are kept.
void ab_best_keep(ab_best *best, const abele_session *s) {
    for (size_t i = 0; i < best->count; i++) {
        const ab_held *twin = best->copies[i].held, *held = twin->owner->held;
        size_t bytes = ab_bytes(&held->type);
        if (bytes && !ab_is_elsewhere(s, held)) ab_pages_copy(twin->data, held->data, bytes);
    }
}

void ab_best_restore(const ab_best *best, abele_session *s) {
    ab_abandon_batch(s);
    for (size_t i = 0; i < best->count; i++) {
        const ab_held *twin = best->copies[i].held, *held = twin->owner->held;
        size_t bytes = ab_bytes(&held->type);
        for (int64_t r = 0; bytes && r < held->copies && !ab_is_elsewhere(s, held); r++)
            ab_pages_copy(held->data + (size_t)r * bytes, twin->data, bytes);
        twin->owner->has_stale_copies = twin->owner->holders & (twin->owner->holders - 1);
    }
}

abele_status ab_best_read(ab_best *best, abele_session *s, const ab_tensor_file *checkpoint,
                          abele_error *err) {
    ab_arena arena = {0};
    void *room = ab_room_for_slab(s, &arena);
    abele_status status = room ? ABELE_OK : ab_no_memory(err);
    for (const ab_copy *c = best->copies; c < best->copies + best->count && !status; c++) {
        // A pipeline leaves out what no stage reads, which never changes.
        const abele_tensor *tensor = ab_names_get(&checkpoint->by_name, c->name);
        if (!tensor) tensor = ab_names_get(&checkpoint->by_name, c->held->name);
        status = tensor ? ab_check_fit(c->held, tensor, err)
                        : ab_fail(err, ABELE_INVALID, "it lacks '%s'", c->name);
        if (status == ABELE_OK) ab_take_held(s, c->held, 0, tensor, room);
    }
    ab_arena_free(&arena);
    return status;
}
