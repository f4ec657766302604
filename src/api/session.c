// Making and freeing sessions, and their options.
#include "api/session_ranks.h"

#include <math.h>
#include <stdlib.h>

#include "api/session_executable.h"
#include "api/session_offload.h"
#include "api/session_stages.h"
#include "base/machine.h"
#include "cpu/cpu.h"

enum { DEFAULT_MAX_PROGRAMS = 16 };

static abele_status check_options(const abele_options *o, abele_error *err) {
    if ((unsigned)o->loss > ABELE_LOSS_TENSOR)
        return ab_fail(err, ABELE_INVALID, "%d is no kind of loss", (int)o->loss);
    if ((unsigned)o->dialect > ABELE_CAPTURED)
        return ab_fail(err, ABELE_INVALID, "%d is no dialect", (int)o->dialect);
    if (o->precision != ABELE_NO_TYPE && o->precision != ABELE_FLOAT32 && !ab_is_half(o->precision))
        return ab_fail(err, ABELE_INVALID,
                       "the precision must be float32, float16 or bfloat16, not %s",
                       abele_dtype_name(o->precision));
    if (o->max_programs < 0)
        return ab_fail(err, ABELE_INVALID, "max_programs must not be negative, but is %d",
                       o->max_programs);
    if (o->accumulation < 0 || o->accumulation > INT32_MAX || o->replicas < 0 ||
        o->replicas > INT32_MAX)
        return ab_fail(err, ABELE_INVALID,
                       "accumulation and replicas must be from 0 to %d, not %" PRId64
                       " and %" PRId64,
                       INT32_MAX, o->accumulation, o->replicas);
    if (o->accumulation > 1 && o->loss == ABELE_LOSS_NONE)
        return ab_fail(err, ABELE_INVALID, "a session without a loss accumulates no gradients");
    if ((unsigned)o->memory.recomputation > ABELE_RECOMPUTE_ALL)
        return ab_fail(err, ABELE_INVALID, "%d is no kind of recomputation",
                       (int)o->memory.recomputation);
    if (o->memory.batch_slices < 0)
        return ab_fail(err, ABELE_INVALID, "batch_slices must not be negative, but is %" PRId64,
                       o->memory.batch_slices);
    if (isnan(o->memory.outline_threshold))
        return ab_fail(err, ABELE_INVALID, "outline_threshold is NaN");
    return ABELE_OK;
}

static abele_status set_up(abele_session *s, const abele_model *model, abele_error *err) {
    abele_options *o = &s->options;
    AB_TRY(check_options(o, err));
    if (o->max_programs == 0) o->max_programs = DEFAULT_MAX_PROGRAMS;
    s->has_own_budget = o->memory.budget != 0;
    if (!s->has_own_budget) o->memory.budget = ab_usable_memory();
    if (o->precision == ABELE_FLOAT32) o->precision = ABELE_NO_TYPE;
    o->accumulation = ab_max64(o->accumulation, 1);
    o->replicas = ab_max64(o->replicas, 1);
    AB_TRY(ab_join_ranks(s, err));
    AB_TRY(ab_open_pipeline(s, err));
    AB_TRY(ab_adopt_training_options(s, err));
    AB_TRY(ab_adopt_offload_options(s, err));
    AB_TRY(ab_adopt_cache_folder(s, err));
    AB_TRY(ab_passes_without(o->disabled_passes, &s->passes, err));
    // PopART's programs say themselves what is recomputed.
    if (o->dialect == ABELE_POPART) s->passes &= ~(unsigned)AB_PASS_RECOMPUTE;
    if (o->disabled_passes) {
        o->disabled_passes = ab_arena_string(&s->arena, o->disabled_passes);
        if (!o->disabled_passes) return ab_no_memory(err);
    }
    AB_TRY(ab_cpu_open(o->threads, &s->device, err));
    o->threads = s->device->threads;
    s->device->interrupt = o->interrupt;
    s->device->interrupt_context = o->interrupt_context;
    AB_TRY(ab_create_state(s, err));
    size_t index;
    AB_TRY(abele_session_add_model(s, model, o->loss_tensor, &index, err));
    AB_TRY(abele_session_select_model(s, index, err));
    return ab_meet_ranks(s, err);
}

abele_status abele_session_create(const abele_model *model, const abele_options *options,
                                  abele_session **out, abele_error *err) {
    if (out) *out = NULL;
    if (!model || !out) return ab_fail(err, ABELE_INVALID, "the model or the result is NULL");
    abele_session *s = calloc(1, sizeof *s);
    if (!s) return ab_no_memory(err);
    if (options) s->options = *options;
    abele_job *job = s->options.job;
    int64_t failures = ab_failures(job);
    abele_status status = ab_share_failure(job, failures, set_up(s, model, err), err);
    if (status == ABELE_OK)
        *out = s;
    else
        abele_session_free(s);
    return status;
}

void abele_session_free(abele_session *s) {
    // Freeing what another call works on would be worse than the leak.
    ab_holder *for_good;
    if (!s || ab_take_hold(s, true, &for_good, NULL) != ABELE_OK) return;
    ab_drop_programs(s, NULL);
    ab_leave_ranks(s);
    ab_close_pipeline(s);
    for (size_t i = 0; i < s->feed_capacity; i++)
        ab_buffer_free(s->staging[i].data, s->staging[i].capacity);
    ab_buffer_free(s->memory.arena, s->memory.arena_bytes);
    ab_buffer_free(s->update_memory.arena, s->update_memory.arena_bytes);
    ab_buffer_free(s->slices.data, s->slices.bytes);
    for (size_t i = 0; i < s->block_count; i++)
        ab_buffer_free(s->blocks[i].data, s->blocks[i].bytes);
    ab_close_files(s);
    if (s->device) s->device->close(s->device);
    for (size_t i = 0; i < s->member_count; i++) ab_free_member(s->members[i]);
    ab_file_close(&s->executable);
    ab_arena_free(&s->reads);
    ab_arena_free(&s->arena);
    free(s);
}

const abele_model *abele_session_model(const abele_session *s) { return s ? s->model : NULL; }
const abele_options *abele_session_options(const abele_session *s) {
    return s ? &s->options : NULL;
}
const char *abele_session_isa(const abele_session *s) { return s ? s->device->isa : NULL; }

const char *abele_session_warning(const abele_session *s) {
    return s && *s->warning ? s->warning : NULL;
}
