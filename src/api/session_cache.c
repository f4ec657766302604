// A session's programs: one for each mode and set of input types, up to a limit.
#include <stdlib.h>

#include "api/inputs.h"
#include "api/session.h"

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

size_t ab_feed_count(const abele_session *s, abele_mode mode) {
    return ab_model_graph(s->model)->input_count +
           (mode != ABELE_RUN && s->options.loss != ABELE_LOSS_TENSOR);
}

static abele_status match_target(abele_session *s, abele_mode mode, const abele_tensor *target,
                                 abele_error *err) {
    size_t index = ab_model_graph(s->model)->input_count;
    if ((unsigned)mode > ABELE_STEP) return ab_fail(err, ABELE_INVALID, "%d is no mode", (int)mode);
    if (mode == ABELE_RUN) return ABELE_OK;
    if (s->options.loss == ABELE_LOSS_NONE)
        return ab_fail(err, ABELE_INVALID,
                       "the session has no loss, so it can run but not train or evaluate");
    if (s->options.loss == ABELE_LOSS_TENSOR)
        return target ? ab_fail(err, ABELE_INVALID,
                                "the loss is a tensor of the model, and takes no target")
                      : ABELE_OK;
    if (!target) return ab_fail(err, ABELE_INVALID, "the loss needs a target");
    s->matched[index] = target;
    return ab_tensor_type(target, &s->given[index], err);
}

static bool suits(const abele_session *s, const ab_compiled *c, abele_mode mode) {
    for (size_t i = 0, count = ab_feed_count(s, mode); c->mode == mode && i < count; i++)
        if (!ab_same_type(&c->given[i], &s->given[i])) return false;
    return c->mode == mode;
}

abele_status ab_find_program(abele_session *s, abele_mode mode, const abele_tensor *inputs,
                             size_t input_count, const abele_tensor *target, ab_compiled **out,
                             abele_error *err) {
    AB_TRY(match_target(s, mode, target, err));
    AB_TRY(
        ab_match_inputs(ab_model_graph(s->model), inputs, input_count, s->matched, s->given, err));
    ab_compiled **link = &s->programs;
    while (*link && !suits(s, *link, mode)) link = &(*link)->next;
    ab_compiled *c = *link;
    if (c) {
        *link = c->next;
    } else {
        c = calloc(1, sizeof *c);
        if (!c) return ab_no_memory(err);
        c->mode = mode;
        abele_status status = ab_build_program(s, c, err);
        if (status != ABELE_OK) {
            free_program(c);
            return status;
        }
        ab_keep_programs(s, s->options.max_programs - 1);
    }
    c->next = s->programs;
    *out = s->programs = c;
    return ABELE_OK;
}

abele_status abele_session_compile(abele_session *s, abele_mode mode, const abele_tensor *inputs,
                                   size_t input_count, const abele_tensor *target, abele_plan *plan,
                                   abele_error *err) {
    AB_NEED_SESSION(s, err);
    ab_compiled *c;
    AB_TRY(ab_find_program(s, mode, inputs, input_count, target, &c, err));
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
