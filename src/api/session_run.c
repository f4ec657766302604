// Running, evaluating and stepping.
#include <math.h>
#include <string.h>

#include "api/session_offload.h"
#include "api/session_ranks.h"
#include "api/session_stages.h"
#include "base/element.h"
#include "base/pages.h"
#include "base/random.h"
#include "ir/decide.h"

// Programs that differ in rounding may disagree on a decision that lies on its edge.
enum { MAX_DISAGREEMENTS = 8 };

// Large and odd, so that sessions with neighbouring seeds never meet.
#define RANDOM_STRIDE 0xd1342543de82ef95U

// ---- Counting updates ----

// Programs compute with one count for all weights that share it. This finds those that have left
// it, through a write or a missed update, and then drops the programs.
static bool find_stragglers(abele_session *s, const ab_compiled *c) {
    bool found = false;
    for (size_t i = 0; i < c->reached_count; i++) {
        ab_variable *v = c->reached[i];
        if (v->steps && !v->counts_alone &&
            *ab_counter(s, v->steps->index) != *ab_counter(s, AB_STATE_STEPS))
            found = v->counts_alone = true;
    }
    if (found) ab_drop_programs(s, NULL);
    return found;
}

static void count_update(abele_session *s, const ab_compiled *c) {
    if (*(const bool *)s->memory.states[AB_STATE_SKIPPED]) return;
    ++*ab_counter(s, AB_STATE_STEPS);
    for (size_t i = 0; i < c->reached_count; i++)
        if (c->reached[i]->steps) ++*ab_counter(s, c->reached[i]->steps->index);
}

// ---- Batches ----

static void begin_batch(abele_session *s) {
    for (size_t i = 0; i < s->variable_count; i++) {
        const ab_variable *v = s->variables[i];
        if (v->spare_velocity)
            ab_pages_copy(v->spare_velocity, v->moments[0]->data, ab_bytes(&v->moments[0]->type));
    }
}

static void end_batch(abele_session *s) {
    *ab_counter(s, AB_STATE_POSITION) = 0;
    for (size_t i = 0; i < s->variable_count; i++) s->variables[i]->is_pending = false;
}

void ab_abandon_batch(abele_session *s) {
    if (*ab_counter(s, AB_STATE_POSITION) == 0) return;
    for (size_t i = 0; i < s->variable_count; i++) {
        const ab_variable *v = s->variables[i];
        if (v->spare_velocity && v->is_pending)
            ab_pages_copy(v->moments[0]->data, v->spare_velocity, ab_bytes(&v->moments[0]->type));
    }
    end_batch(s);
}

static abele_status run_update(abele_session *s, abele_error *err) {
    AB_TRY(ab_find_update(s, err));
    if (find_stragglers(s, s->updates)) AB_TRY(ab_find_update(s, err));
    for (size_t i = 0; i < s->updates->reached_count; i++)
        if (s->updates->reached[i]->shard.count) ab_point_at_parts(s, s->updates->reached[i]);
    return ab_program_run(&s->updates->program, s->device, &s->update_memory, err);
}

static abele_status update_with_ranks(abele_session *s, abele_error *err) {
    AB_TRY(ab_bring_gradients_home(s, err));
    AB_TRY(ab_finish_reduction(s, err));
    int64_t failures = ab_failures(s->options.job);
    return ab_spread_weights(s, failures, run_update(s, err), err);
}

static abele_status update(abele_session *s, abele_error *err) {
    int64_t failures = ab_failures(s->chain);
    AB_TRY(ab_agree_stages(s, "ending an update", failures, update_with_ranks(s, err), err));
    s->last_update = s->updates;
    count_update(s, s->updates);
    return ABELE_OK;
}

abele_status ab_update_if_due(abele_session *s, abele_error *err) {
    if (*ab_counter(s, AB_STATE_POSITION) < ab_micro_batches(&s->options)) return ABELE_OK;
    abele_status status = update(s, err);
    if (status == ABELE_OK)
        end_batch(s);
    else
        ab_abandon_batch(s);
    return status;
}

// ---- One micro-batch ----

static abele_status run_program(abele_session *s, const ab_compiled *c, abele_error *err) {
    for (size_t i = 0; i < c->graph.decision_count; i++) c->graph.decisions[i]->found = NULL;
    for (size_t i = 0; i < s->feeds.count; i++) AB_TRY(ab_feed_input(s, i, &c->needed[i], err));
    s->last_run = NULL;
    return ab_program_run(&c->program, s->device, &s->memory, err);
}

// An update that fails drops its batch. So it gets what it needs before the last micro-batch, which
// can still fail without changing anything. Among ranks, only the reduction tells what is updated.
static abele_status prepare_update(abele_session *s, ab_compiled **c, abele_error *err) {
    if ((*c)->mode != ABELE_STEP || !ab_updates_apart(&s->options) || s->options.job ||
        *ab_counter(s, AB_STATE_POSITION) + 1 != ab_micro_batches(&s->options))
        return ABELE_OK;
    AB_TRY(ab_prepare_update(s, *c, err));
    return ab_is_outdated(s, *c) ? ab_find_program(s, ABELE_STEP, NULL, c, err) : ABELE_OK;
}

// A run that ends at a decision has changed nothing, and the next program gets further.
static abele_status run_until_decided(abele_session *s, abele_mode mode, abele_error *err) {
    ab_compiled *c = NULL;
    for (size_t reached = 0, disagreements = 0; disagreements < MAX_DISAGREEMENTS;) {
        AB_TRY(ab_find_program(s, mode, c, &c, err));
        if (find_stragglers(s, c)) AB_TRY(ab_find_program(s, mode, NULL, &c, err));
        AB_TRY(prepare_update(s, &c, err));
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

static void select_replica(abele_session *s, int64_t replica) {
    for (size_t i = 0; i < s->replicated_count; i++) {
        const ab_held *held = s->replicated[i];
        s->memory.states[held->index] = held->data + (size_t)replica * ab_bytes(&held->type);
    }
}

// Each micro-batch has the key that it would have if one process ran all the replicas.
static void take_turn(abele_session *s, int64_t replica) {
    const abele_options *o = &s->options;
    select_replica(s, replica);
    ab_set_turn(s, replica);
    uint64_t first = (uint64_t)ab_first_replica(o),
             last = (uint64_t)(ab_all_replicas(o) - 1 - replica);
    *ab_counter(s, AB_STATE_RANDOM_KEY) = (int64_t)ab_mix(s->random_state + first * RANDOM_STRIDE);
    s->update_key = ab_mix(s->random_state + last * RANDOM_STRIDE);
}

static void end_turn(abele_session *s) {
    const abele_options *o = &s->options;
    int64_t others = s->turn.replica == o->replicas - 1 ? ab_all_replicas(o) - o->replicas : 0;
    s->random_state += (uint64_t)(1 + others) * RANDOM_STRIDE;
}

static void count_micro_batch(abele_session *s, const ab_compiled *c) {
    int64_t *position = ab_counter(s, AB_STATE_POSITION);
    end_turn(s);
    if (c->mode != ABELE_STEP) {
        *position = (*position + 1) % s->options.replicas;
    } else if (!ab_updates_apart(&s->options)) {
        count_update(s, c);
    } else {
        ++*position;
        for (size_t i = 0; i < c->reached_count; i++) c->reached[i]->is_pending = true;
    }
}

// Inference between training steps draws nothing, and is no replica's turn.
static bool is_a_turn(const abele_session *s, abele_mode mode) {
    return mode == ABELE_STEP || (mode == ABELE_RUN && !ab_trains(s));
}

void ab_move_turn(abele_session *s, abele_mode mode, int64_t ahead) {
    if (!is_a_turn(s, mode)) {
        take_turn(s, 0);
        return;
    }
    int64_t *position = ab_counter(s, AB_STATE_POSITION), replicas = s->options.replicas;
    int64_t to = *position % replicas + ahead, replica = (to % replicas + replicas) % replicas;
    int64_t others = (to - replica) / replicas * (ab_all_replicas(&s->options) - replicas);
    s->random_state += (uint64_t)(ahead + others) * RANDOM_STRIDE;
    *position = mode == ABELE_STEP ? *position + ahead : replica;
    take_turn(s, replica);
}

abele_status ab_run_request(abele_session *s, const ab_request *request, abele_error *err) {
    abele_mode mode = request->mode;
    AB_TRY(ab_check_files_owned(&s->files, err));
    AB_TRY((s->chain ? ab_take_micro_batch : ab_match_request)(s, request, err));
    if (!s->chain) AB_TRY(ab_offer_interrupt(s->device, err));
    if (mode == ABELE_STEP) AB_TRY(ab_begin_training(s, err));
    ab_move_turn(s, mode, 0);
    s->last_update = NULL;
    bool accumulates = mode == ABELE_STEP && ab_updates_apart(&s->options);
    if (accumulates && *ab_counter(s, AB_STATE_POSITION) == 0) begin_batch(s);
    if (!s->chain) AB_TRY(run_until_decided(s, mode, err));
    ab_arena_free(&s->reads);
    if (is_a_turn(s, mode)) count_micro_batch(s, s->last_run);
    return ABELE_OK;
}

// Nothing replaces what the accumulators hold from the last update, so they are cleared.
abele_status ab_pass_turn(abele_session *s, abele_error *err) {
    AB_TRY(ab_begin_training(s, err));
    int64_t *position = ab_counter(s, AB_STATE_POSITION);
    take_turn(s, *position % s->options.replicas);
    if (*position == 0) {
        begin_batch(s);
        *ab_counter(s, AB_STATE_TERMS) = *ab_counter(s, AB_STATE_LARGE_SHARES) = 0;
    }
    for (size_t i = 0; i < s->variable_count; i++) {
        const ab_held *sum = s->variables[i]->accumulator;
        if (sum && sum->data && *position < sum->copies && !ab_is_elsewhere(s, sum))
            memset(s->memory.states[sum->index], 0, ab_bytes(&sum->type));
    }
    end_turn(s);
    ++*position;
    return ab_update_if_due(s, err);
}

abele_status ab_rehearse(abele_session *s, const ab_request *request, int64_t ahead,
                         abele_error *err) {
    *ab_counter(s, AB_STATE_POSITION) += ahead;
    s->random_state += (uint64_t)ahead * RANDOM_STRIDE;
    abele_status status = ab_run_request(s, request, err);
    *ab_counter(s, AB_STATE_POSITION) -= ahead;
    s->random_state -= (uint64_t)ahead * RANDOM_STRIDE;
    return s->turn.stopped ? ABELE_OK : status;
}

static double metric(const ab_compiled *c, size_t output) {
    return ab_load_real(ab_at(c->program.outputs[output]), c->loss_dtype, 0);
}

static abele_status run(abele_session *s, ab_request request, abele_metrics *metrics,
                        abele_error *err) {
    AB_NEED_SESSION(s, err);
    AB_TRY(ab_run_request(s, &request, err));
    const ab_compiled *c = s->last_run;
    if (metrics) {
        double count = metric(c, AB_OUT_LOSS_COUNT);
        *metrics = (abele_metrics){
            count > 0 ? metric(c, AB_OUT_LOSS_SUM) / count : NAN,
            count > 0 && c->classifies ? metric(c, AB_OUT_CORRECT) / count : NAN, count};
    }
    return ab_update_if_due(s, err);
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
