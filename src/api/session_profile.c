// The times of a program's kernels.
#include <stdio.h>
#include <string.h>

#include "abele/profile.h"
#include "api/session.h"
#include "ir/work.h"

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
    forget_times(s->programs);
    forget_times(s->updates);
    return ABELE_OK;
}

enum { WORK_BYTES = 200 };

static AB_PRINTF(2, 3) void append(char *text, const char *format, ...) {
    size_t length = strlen(text);
    va_list args;
    va_start(args, format);
    vsnprintf(text + length, WORK_BYTES - length, format, args);
    va_end(args);
}

// A layer shows its first two operands, and pointwise work the shape that it sweeps.
static void describe(const ab_node *n, char *text) {
    const ab_node *head = n->body ? n->body->nodes[0] : n;
    append(text, "%s", ab_ops[head->op].name);
    bool sweeps = ab_has(head, AB_POINTWISE);
    for (int i = 0; i < (sweeps ? 1 : 2) && (sweeps || i < head->in_count); i++) {
        const ab_type *type = sweeps ? &head->out->type : &head->in[i]->type;
        append(text, " %s", ab_ints_text(type->dim, type->rank).text);
    }
    for (size_t i = 1; n->body && i < n->body->count; i++)
        append(text, " %s", ab_ops[n->body->nodes[i]->op].name);
}

static bool add_times(ab_arena *arena, const ab_program *program, abele_kernel_time *times,
                      size_t *count) {
    for (const ab_kernel *k = program->kernels; k < program->kernels + program->kernel_count; k++) {
        if (!k->timing || !k->timing->runs) continue;
        const ab_node *n = k->timing->node;
        char *work = AB_NEW(arena, char, WORK_BYTES);
        if (!work) return false;
        describe(n, work);
        times[(*count)++] =
            (abele_kernel_time){work, k->origin, k->timing->seconds / (double)k->timing->runs,
                                ab_node_flops(n), ab_node_bytes(n)};
    }
    return true;
}

abele_status abele_session_profile(abele_session *s, abele_profile *out, abele_error *err) {
    AB_NEED_SESSION(s, err);
    if (!out) return ab_fail(err, ABELE_INVALID, "the result is NULL");
    if (!s->device->profiles || !s->last_run)
        return ab_fail(err, ABELE_INVALID, "the session has no profile: %s",
                       s->device->profiles ? "it has run nothing" : "profiling is off");
    const ab_program *run = &s->last_run->program,
                     *update = s->last_update ? &s->last_update->program : &(ab_program){0};
    abele_kernel_time *times =
        AB_NEW(&s->reads, abele_kernel_time, run->kernel_count + update->kernel_count);
    size_t count = 0;
    if (!times || !add_times(&s->reads, run, times, &count) ||
        !add_times(&s->reads, update, times, &count))
        return ab_no_memory(err);
    *out = (abele_profile){count, times};
    return ABELE_OK;
}

abele_status abele_session_peaks(abele_session *s, abele_peaks *out, abele_error *err) {
    AB_NEED_SESSION(s, err);
    if (!out) return ab_fail(err, ABELE_INVALID, "the result is NULL");
    return s->device->measure(s->device, &out->flops_per_second, &out->bytes_per_second, err);
}
