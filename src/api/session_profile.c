// A session's profile.
#include <fenv.h>
#include <math.h>
#include <string.h>

#include "api/session_plan.h"
#include "base/machine.h"
#include "report/profile.h"

// Measuring the memory's peak takes an array of about half of this.
#define ROOM_TO_MEASURE ((size_t)512 << 20)

static void forget_times(const ab_compiled *c) {
    for (; c; c = c->next)
        for (size_t i = 0; i < c->program.kernel_count; i++) {
            ab_timing *timing = c->program.kernels[i].timing;
            if (timing) *timing = (ab_timing){.node = timing->node};
        }
}

abele_status abele_session_set_profiling(abele_session *s, bool on, abele_error *err) {
    AB_NEED_SESSION(s, err);
    s->device->profiles = on;
    if (!on) return ABELE_OK;
    forget_times(s->programs);
    forget_times(s->updates);
    return ABELE_OK;
}

// Of a list, the program that has taken the most time, or NULL. Adds the time of all to *seconds.
static const ab_compiled *busiest(const ab_compiled *c, double *seconds) {
    const ab_compiled *found = NULL;
    for (double most = -1; c; c = c->next) {
        double own = ab_timed_seconds(&c->program);
        *seconds += own;
        if (!ab_timed_runs(&c->program) || own <= most) continue;
        found = c;
        most = own;
    }
    return found;
}

static const size_t *find_weights(const abele_session *s, ab_arena *arena) {
    size_t *weight_of = AB_NEW(arena, size_t, s->memory.state_count);
    if (!weight_of) return NULL;
    for (size_t i = 0; i < s->memory.state_count; i++) weight_of[i] = i;
    for (size_t i = 0; i < s->held_count; i++)
        if (s->held[i]->owner) weight_of[s->held[i]->index] = s->held[i]->owner->held->index;
    return weight_of;
}

static abele_status gather(abele_session *s, ab_arena *arena, ab_profile *p, abele_error *err) {
    double seconds = 0, updating = 0;
    const ab_compiled *c = busiest(s->programs, &seconds);
    if (!c && s->device->profiles && s->last_run && !s->last_run->program.kernel_count)
        c = s->last_run;
    if (!c)
        return ab_fail(err, ABELE_INVALID, "the session has no profile: %s",
                       s->device->profiles ? "it has run nothing since profiling began"
                                           : "profiling is off");
    const ab_compiled *update = c->mode == ABELE_STEP ? busiest(s->updates, &updating) : NULL;
    *p = (ab_profile){.isa = s->device->isa,
                      .threads = s->device->threads,
                      .mode = c->mode,
                      .runs = ab_timed_runs(&c->program),
                      .micro_batches = update ? (double)ab_micro_batches(&s->options) : 1,
                      .other_share = seconds > 0 ? 1 - ab_timed_seconds(&c->program) / seconds : 0,
                      .plan = ab_plan_of(s, c)};
    ab_timed_step step = {.programs = {{&c->graph, &c->program, p->micro_batches}},
                          .program_count = update ? 2 : 1,
                          .weight_of = find_weights(s, arena),
                          .state_count = s->memory.state_count};
    if (!step.weight_of) return ab_no_memory(err);
    if (update) step.programs[1] = (ab_timed){&update->graph, &update->program, 1};
    fenv_t mode;
    feholdexcept(&mode);
    abele_status status = ab_gather_profile(arena, &step, p, err);
    fesetenv(&mode);
    return status;
}

abele_status abele_session_profile(abele_session *s, abele_profile *out, abele_error *err) {
    AB_NEED_SESSION(s, err);
    if (!out) return ab_fail(err, ABELE_INVALID, "the result is NULL");
    ab_profile p;
    AB_TRY(gather(s, &s->reads, &p, err));
    abele_kernel_time *times = AB_NEW(&s->reads, abele_kernel_time, p.kernel_count);
    if (!times) return ab_no_memory(err);
    for (size_t i = 0; i < p.kernel_count; i++) times[i] = p.kernels[i].time;
    *out = (abele_profile){p.kernel_count, times};
    return ABELE_OK;
}

abele_status abele_session_peaks(abele_session *s, abele_peaks *out, abele_error *err) {
    AB_NEED_SESSION(s, err);
    if (!out) return ab_fail(err, ABELE_INVALID, "the result is NULL");
    ab_device *device = s->device;
    if (device->flops_per_second == 0) {
        bool has_room = ab_resident_memory() + ROOM_TO_MEASURE < s->options.memory.budget;
        abele_peaks peaks = {0, NAN};
        AB_TRY(device->measure(device, &peaks.flops_per_second,
                               has_room ? &peaks.bytes_per_second : NULL, err));
        device->flops_per_second = peaks.flops_per_second;
        device->bytes_per_second = peaks.bytes_per_second;
    }
    *out = (abele_peaks){device->flops_per_second, device->bytes_per_second};
    return ABELE_OK;
}

static abele_status save(abele_session *s, ab_arena *arena, const abele_profile_files *files,
                         abele_error *err) {
    ab_profile p;
    AB_TRY(gather(s, arena, &p, err));
    p.title = files->title;
    if (files->page) {
        AB_TRY(abele_session_peaks(s, &p.peaks, err));
        AB_TRY(ab_write_document(files->page, AB_HTML, ab_print_profile_page, &p, err));
    }
    if (files->trace) AB_TRY(ab_write_document(files->trace, AB_JSON, ab_print_trace, &p, err));
    return ABELE_OK;
}

abele_status abele_session_save_profile(abele_session *s, const abele_profile_files *files,
                                        abele_error *err) {
    AB_NEED_SESSION(s, err);
    if (!files || (!files->page && !files->trace))
        return ab_fail(err, ABELE_INVALID, "a profile needs the path of a page or of a trace");
    if (files->page && files->trace && strcmp(files->page, files->trace) == 0)
        return ab_fail(err, ABELE_INVALID, "the page and the trace cannot both go to '%s'",
                       files->page);
    ab_arena arena = {0};
    abele_status status = save(s, &arena, files, err);
    ab_arena_free(&arena);
    return status;
}
