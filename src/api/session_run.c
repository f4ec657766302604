// Running, evaluating and stepping.
#include <math.h>

#include "api/session.h"
#include "base/element.h"
#include "ir/decide.h"

// Programs that differ in rounding may disagree on a decision that lies on its edge.
enum { MAX_DISAGREEMENTS = 8 };

static abele_status run_program(abele_session *s, const ab_compiled *c, abele_error *err) {
    for (size_t i = 0; i < c->graph.decision_count; i++) c->graph.decisions[i]->found = NULL;
    for (size_t i = 0; i < s->feeds.count; i++) AB_TRY(ab_feed_input(s, i, &c->needed[i], err));
    s->last_run = NULL;
    return ab_program_run(&c->program, s->device, &s->memory, err);
}

// A run that ends at a decision has changed nothing, and the next program gets further.
static abele_status run_until_decided(abele_session *s, abele_mode mode, abele_error *err) {
    ab_compiled *c = NULL;
    for (size_t reached = 0, disagreements = 0; disagreements < MAX_DISAGREEMENTS;) {
        AB_TRY(ab_find_program(s, mode, c, &c, err));
        abele_status status = run_program(s, c, err);
        if (status == ABELE_OK) s->last_run = c;
        size_t held = ab_decisions_held(c);
        if (status != ABELE_NEEDS_DATA || held == c->graph.decision_count) return status;
        disagreements += held < reached;
        reached = held + 1;
    }
    const ab_decision *decision = c->graph.decisions[ab_decisions_held(c)];
    return ab_fail(err, ABELE_UNSUPPORTED, "%s: %s changes from run to run on the same data",
                   decision->origin ? decision->origin : "the model", decision->what);
}

static double metric(const ab_compiled *c, size_t output) {
    return ab_load_real(ab_at(c->program.outputs[output]), c->loss_dtype, 0);
}

static abele_status run(abele_session *s, ab_request request, abele_metrics *metrics,
                        abele_error *err) {
    AB_NEED_SESSION(s, err);
    abele_mode mode = request.mode;
    AB_TRY(ab_match_request(s, &request, err));
    AB_TRY(run_until_decided(s, mode, err));
    const ab_compiled *c = s->last_run;
    ab_arena_free(&s->reads);
    // Inference between training steps draws nothing, so it leaves their random numbers alone.
    if (mode == ABELE_STEP || (mode == ABELE_RUN && s->options.loss == ABELE_LOSS_NONE))
        ++*(uint64_t *)s->memory.states[AB_STATE_RANDOM_KEY];
    if (mode == ABELE_STEP) ++*(int64_t *)s->memory.states[AB_STATE_STEPS];
    if (!metrics) return ABELE_OK;
    double count = metric(c, AB_OUT_LOSS_COUNT);
    *metrics = (abele_metrics){count > 0 ? metric(c, AB_OUT_LOSS_SUM) / count : NAN,
                               count > 0 && c->classifies ? metric(c, AB_OUT_CORRECT) / count : NAN,
                               count};
    return ABELE_OK;
}

abele_status abele_session_run(abele_session *s, const abele_tensor *inputs, size_t input_count,
                               abele_error *err) {
    return run(s, (ab_request){ABELE_RUN, inputs, NULL, input_count, 0}, NULL, err);
}

abele_status abele_session_evaluate(abele_session *s, const abele_tensor *inputs,
                                    size_t input_count, const abele_tensor *target,
                                    abele_metrics *metrics, abele_error *err) {
    return run(s, (ab_request){ABELE_EVALUATE, inputs, target, input_count, target != NULL},
               metrics, err);
}

abele_status abele_session_step(abele_session *s, const abele_tensor *inputs, size_t input_count,
                                const abele_tensor *target, abele_metrics *metrics,
                                abele_error *err) {
    return run(s, (ab_request){ABELE_STEP, inputs, target, input_count, target != NULL}, metrics,
               err);
}

abele_status abele_session_backward(abele_session *s, const abele_tensor *inputs,
                                    size_t input_count, const abele_tensor *upstream,
                                    size_t upstream_count, abele_error *err) {
    return run(s, (ab_request){ABELE_BACKWARD, inputs, upstream, input_count, upstream_count}, NULL,
               err);
}
