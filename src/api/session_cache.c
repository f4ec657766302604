// A session's programs: one for each mode, set of input types and outcome of decisions, up to a
// limit.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/session.h"
#include "ir/decide.h"

enum { MISSES_BEFORE_WARNING = 10 };

static void free_program(ab_compiled *c) {
    ab_arena_free(&c->graph.arena);
    free(c);
}

void ab_keep_programs(abele_session *s, int count) {
    ab_compiled **link = &s->programs;
    for (; *link && count > 0; count--) link = &(*link)->next;
    while (*link) {
        ab_compiled *c = *link;
        *link = c->next;
        if (s->last_run == c) s->last_run = NULL;
        free_program(c);
    }
}

static bool suits(const abele_session *s, const ab_compiled *c, abele_mode mode) {
    if (c->mode != mode || c->feeds.count != s->feeds.count) return false;
    for (size_t i = 0; i < s->feeds.count; i++) {
        const ab_feed *own = &c->feeds.at[i], *given = &s->feeds.at[i];
        if (own->port != given->port || !ab_same_type(&own->type, &given->type) ||
            (own->name && strcmp(own->name, given->name) != 0))
            return false;
    }
    return true;
}

size_t ab_decisions_held(const ab_compiled *c) {
    size_t held = 0;
    while (held < c->graph.decision_count && !c->graph.decisions[held]->found) held++;
    return held;
}

static bool agrees(const ab_compiled *c, const ab_compiled *missed) {
    size_t count = missed ? ab_decisions_held(missed) + 1 : 0;
    if (c->graph.decision_count < count) return false;
    for (size_t i = 0; i < count; i++) {
        const ab_decision *own = c->graph.decisions[i], *other = missed->graph.decisions[i];
        if (own->bytes != other->bytes ||
            memcmp(own->data, other->found ? other->found : other->data, own->bytes) != 0)
            return false;
    }
    return true;
}

static void count_miss(abele_session *s, const ab_compiled *missed) {
    if (s->misses == MISSES_BEFORE_WARNING || ++s->misses < MISSES_BEFORE_WARNING) return;
    const ab_decision *decision = missed->graph.decisions[ab_decisions_held(missed)];
    abele_error text;
    ab_set_error(
        &text, ABELE_OK,
        "the model has been compiled %d times over, because in %s, %s changes with the data",
        s->misses, decision->origin ? decision->origin : "it", decision->what);
    snprintf(s->warning, sizeof s->warning, "%.*s", (int)sizeof s->warning - 1, text.message);
}

static abele_status compile(abele_session *s, abele_mode mode, const ab_compiled *missed,
                            ab_compiled **out, abele_error *err) {
    ab_compiled *c = calloc(1, sizeof *c);
    if (!c) return ab_no_memory(err);
    c->mode = mode;
    abele_status status = ab_build_program(s, c, missed, err);
    if (status != ABELE_OK) {
        free_program(c);
        return status;
    }
    if (missed) count_miss(s, missed);
    ab_keep_programs(s, s->options.max_programs - 1);
    *out = c;
    return ABELE_OK;
}

abele_status ab_find_program(abele_session *s, abele_mode mode, const ab_compiled *missed,
                             ab_compiled **out, abele_error *err) {
    ab_compiled **link = &s->programs;
    while (*link && !(suits(s, *link, mode) && agrees(*link, missed))) link = &(*link)->next;
    ab_compiled *c = *link;
    if (c)
        *link = c->next;
    else
        AB_TRY(compile(s, mode, missed, &c, err));
    c->next = s->programs;
    *out = s->programs = c;
    return ABELE_OK;
}

abele_status abele_session_compile(abele_session *s, abele_mode mode, const abele_tensor *inputs,
                                   size_t input_count, const abele_tensor *target, abele_plan *plan,
                                   abele_error *err) {
    AB_NEED_SESSION(s, err);
    ab_compiled *c;
    AB_TRY(
        ab_match_request(s, &(ab_request){mode, inputs, target, input_count, target != NULL}, err));
    AB_TRY(ab_find_program(s, mode, NULL, &c, err));
    const ab_program *p = &c->program;
    if (plan)
        *plan =
            (abele_plan){.weight_bytes = s->weight_bytes,
                         .optimizer_bytes = mode == ABELE_STEP ? s->optimizer_bytes : 0,
                         .constant_bytes = p->const_bytes,
                         .activation_bytes = p->arena_bytes,
                         .scratch_bytes = ab_align(p->scratch_bytes) * (size_t)s->device->threads +
                                          p->shared_bytes,
                         .kernel_count = p->kernel_count,
                         .unreached_count = c->unreached_count,
                         .unreached = c->unreached};
    return ABELE_OK;
}

static void print(ab_graph *g, void *context) { ((ab_compiled *)context)->text = ab_graph_text(g); }

abele_status abele_session_program_text(abele_session *s, const char **text, abele_error *err) {
    AB_NEED_SESSION(s, err);
    if (!text) return ab_fail(err, ABELE_INVALID, "the result is NULL");
    if (!s->programs) return ab_fail(err, ABELE_INVALID, "the session has compiled no program yet");
    if (!s->programs->text) AB_TRY(ab_graph_try(&s->programs->graph, print, s->programs, err));
    *text = s->programs->text;
    return ABELE_OK;
}
