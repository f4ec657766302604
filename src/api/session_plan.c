// Compiling ahead, and looking at the program that was last compiled or run.
#include "api/session_plan.h"

#include <string.h>

#include "api/session_offload.h"
#include "api/session_ranks.h"
#include "api/session_stages.h"
#include "runtime/paging.h"

// The update that follows a program's micro-batches, or NULL.
static const ab_compiled *update_of(const abele_session *s, const ab_compiled *c) {
    return c->mode == ABELE_STEP && s->updates && s->updates->member == c->member ? s->updates
                                                                                  : NULL;
}

// The update as it would be after a micro-batch of `c`.
static abele_status find_update_after(abele_session *s, const ab_compiled *c, abele_error *err) {
    for (size_t i = 0; i < c->reached_count; i++) {
        c->reached[i]->was_pending = c->reached[i]->is_pending;
        c->reached[i]->is_pending = true;
    }
    abele_status status = ab_find_update(s, err);
    for (size_t i = 0; i < c->reached_count; i++)
        c->reached[i]->is_pending = c->reached[i]->was_pending;
    return status;
}

static bool reads(const ab_compiled *c, ab_op source, size_t index) {
    for (size_t i = 0; i < c->graph.main.count; i++) {
        const ab_node *n = c->graph.main.nodes[i];
        if (n->op == source && (size_t)n->attr->index == index) return true;
    }
    return false;
}

static void add_to_plan(const abele_session *s, const ab_compiled *c, abele_plan *plan) {
    const ab_program *p = &c->program;
    size_t scratch = ab_align(p->scratch_bytes) * (size_t)s->device->threads + p->shared_bytes;
    if (scratch > plan->scratch_bytes) plan->scratch_bytes = scratch;
    plan->constant_bytes += p->const_bytes;
    size_t waiting = ab_waiting_count(s, c);
    plan->activation_bytes += waiting * (p->arena_bytes + p->file_bytes);
    plan->live_bytes += waiting * (p->live_bytes + p->file_bytes);
    plan->kernel_count += p->kernel_count - p->entry_count;
    plan->shared_kernel_count += p->shared_kernel_count;
    plan->program_bytes += p->code_bytes;
    plan->draws |= reads(c, AB_OP_STATE, AB_STATE_RANDOM_KEY) ||
                   (c->staged && c->staged->cut.state_readers[AB_STATE_RANDOM_KEY]);
}

// A step and its update take turns, and so do their windows.
static size_t offloaded_bytes(const abele_session *s, const ab_compiled *c) {
    const ab_program *run = &c->program,
                     *update = update_of(s, c) ? &update_of(s, c)->program : &(ab_program){0};
    size_t in_files =
        ab_state_in_files(s, c->mode == ABELE_STEP) + run->file_bytes + update->file_bytes;
    size_t window =
        run->window_bytes > update->window_bytes ? run->window_bytes : update->window_bytes;
    return in_files > window ? in_files - window : 0;
}

abele_plan ab_plan_of(const abele_session *s, const ab_compiled *c) {
    abele_plan plan = {.weight_bytes = s->weight_bytes,
                       .optimizer_bytes = c->mode == ABELE_STEP ? s->optimizer_bytes : 0,
                       .unreached_count = c->unreached_count,
                       .unreached = c->unreached,
                       .from_cache =
                           c->from_cache && (!update_of(s, c) || update_of(s, c)->from_cache),
                       .offloaded_bytes = offloaded_bytes(s, c)};
    plan.recomputation = c->thrift.recomputation;
    plan.batch_slices = ab_max64(c->thrift.batch_slices, 1);
    plan.weight_bytes -= ab_bytes_elsewhere(s, c, true);
    if (c->mode == ABELE_STEP) plan.optimizer_bytes -= ab_bytes_elsewhere(s, c, false);
    if (c->mode == ABELE_STEP && !s->chain) ab_plan_reduction(s, &plan);
    add_to_plan(s, c, &plan);
    if (update_of(s, c)) add_to_plan(s, update_of(s, c), &plan);
    return plan;
}

abele_status abele_session_compile(abele_session *s, abele_mode mode, const abele_tensor *inputs,
                                   size_t input_count, const abele_tensor *target, abele_plan *plan,
                                   abele_error *err) {
    AB_NEED_SESSION(s, err);
    ab_compiled *c;
    AB_TRY(
        ab_match_request(s, &(ab_request){mode, inputs, target, input_count, target != NULL}, err));
    AB_TRY(ab_find_program(s, mode, NULL, &c, err));
    if (mode == ABELE_STEP && ab_updates_apart(&s->options) &&
        *ab_counter(s, AB_STATE_POSITION) == 0)
        AB_TRY(find_update_after(s, c, err));
    if (ab_is_outdated(s, c)) AB_TRY(ab_find_program(s, mode, NULL, &c, err));
    if (plan) *plan = ab_plan_of(s, c);
    return ABELE_OK;
}

static abele_status reserve(abele_session *s, const ab_compiled *c, ab_memory *memory,
                            abele_error *err) {
    const ab_program *p = &c->program;
    if (p->arena_bytes > memory->arena_bytes) s->last_run = s->last_update = NULL;
    if (!ab_buffer_reserve(&memory->arena, &memory->arena_bytes, p->arena_bytes))
        return ab_fail(err, ABELE_NO_MEMORY, "out of memory: the activations need %zu bytes",
                       p->arena_bytes);
    AB_TRY(ab_reserve_file(p, memory, err));
    return s->device->reserve(s->device, p->scratch_bytes, p->shared_bytes, err);
}

abele_status ab_prepare_update(abele_session *s, const ab_compiled *c, abele_error *err) {
    AB_TRY(find_update_after(s, c, err));
    return reserve(s, s->updates, &s->update_memory, err);
}

abele_status abele_session_reserve(abele_session *s, abele_error *err) {
    AB_NEED_SESSION(s, err);
    AB_TRY(ab_need_program(s, err));
    const ab_compiled *update = update_of(s, s->programs);
    if (!s->chain) AB_TRY(reserve(s, s->programs, &s->memory, err));
    return update ? reserve(s, update, &s->update_memory, err) : ABELE_OK;
}

bool abele_session_reads_input(const abele_session *s, const char *name) {
    AB_SCOPED_HOLD ab_holder *hold = NULL;
    if (!s || !name || ab_take_hold(s, false, &hold, NULL) != ABELE_OK) return false;
    const ab_compiled *c = s->programs;
    if (!c) return false;
    const ab_onnx_graph *graph = ab_model_graph(c->member->model);
    for (size_t i = 0; i < c->feeds.count; i++) {
        size_t port = c->feeds.at[i].port;
        if (port < graph->input_count && strcmp(graph->inputs[port].name, name) == 0 &&
            reads(c, AB_OP_INPUT, i))
            return true;
    }
    return false;
}

static void print(ab_graph *g, void *context) { ((ab_compiled *)context)->text = ab_graph_text(g); }

abele_status abele_session_program_text(abele_session *s, const char **text, abele_error *err) {
    AB_READ_SESSION(s, err);
    AB_TRY(ab_need_program(s, err));
    if (!text) return ab_fail(err, ABELE_INVALID, "the result is NULL");
    if (!s->programs->text) AB_TRY(ab_graph_try(&s->programs->graph, print, s->programs, err));
    *text = s->programs->text;
    return ABELE_OK;
}
