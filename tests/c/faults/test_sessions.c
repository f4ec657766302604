// Faults while a session is made, compiles and runs.
#include "base/names.h"
#include "faults/sweep.h"
#include "support/folder.h"

static abele_status note(ab_world *w, const char *name, bool gradient, abele_error *err) {
    abele_tensor tensor;
    AB_TRY((gradient ? abele_session_read_gradient : abele_session_read)(w->session, name, &tensor,
                                                                         err));
    w->result = ab_hash_tensor(&tensor);
    return ABELE_OK;
}

static abele_status run(ab_world *w, abele_error *err) {
    abele_tensor images = ab_images(3);
    AB_TRY(abele_session_run(w->session, &images, 1, err));
    return note(w, "logits", false, err);
}

static abele_status backward(ab_world *w, abele_error *err) {
    abele_tensor images = ab_images(3);
    AB_TRY(abele_session_watch_gradient(w->session, "matrix", err));
    AB_TRY(abele_session_backward(w->session, &images, 1, NULL, 0, err));
    return note(w, "matrix", true, err);
}

static abele_status compile(ab_world *w, abele_error *err) {
    abele_tensor images = ab_images(2), labels = ab_labels(2);
    abele_plan plan;
    AB_TRY(abele_session_compile(w->session, ABELE_STEP, &images, 1, &labels, &plan, err));
    return abele_session_reserve(w->session, err);
}

static abele_status count_part(const abele_part *part, void *context, abele_error *err) {
    (void)err;
    *(uint64_t *)context += part->input_count;
    return ABELE_OK;
}

static abele_status describe(ab_world *w, abele_error *err) {
    const char *text;
    AB_TRY(abele_session_program_text(w->session, &text, err));
    uint64_t hash = ab_hash_bytes(0, text, strlen(text));
    AB_TRY(abele_session_outline(w->session, count_part, &hash, err));
    w->result = hash;
    return ABELE_OK;
}

static abele_status add_model(ab_world *w, abele_error *err) {
    size_t index;
    AB_TRY(abele_session_add_model(w->session, w->model, NULL, &index, err));
    w->result = index;
    return abele_session_select_model(w->session, index, err);
}

static abele_status iterate(ab_world *w, abele_error *err) {
    static float sums[2][2 * AB_CLASSES];
    abele_stream x = {.slice = ab_images(2), .slices = {(void *)ab_images(2).data, 3, 0}};
    abele_stream y = {.slice = ab_labels(2), .source = ABELE_FROM_ZEROS};
    abele_anchor anchor = {.slice = {"logits", ABELE_FLOAT32, 2, {2, AB_CLASSES}, NULL},
                           .kind = ABELE_RETURN_SUM,
                           .slices = {sums, 2, 0}};
    abele_iterations call = {1, &x, 1, &y, &anchor, .anchor_count = 1, .from = w->reached};
    AB_TRY(abele_session_iterate(w->session, &call, &w->reached, err));
    w->reached = 0;
    w->result = ab_hash_bytes(0, sums, sizeof sums);
    return ABELE_OK;
}

static abele_status start_profiling(ab_world *w, abele_error *err) {
    return abele_session_set_profiling(w->session, true, err);
}

static abele_status save_trace(ab_world *w, abele_error *err) {
    return abele_session_save_profile(w->session, &(abele_profile_files){.trace = "trace"}, err);
}

static abele_status renew_session(ab_world *w, abele_error *err) {
    abele_session_free(w->session);
    w->session = NULL;
    return ab_make_session(w, err);
}

// Whatever a fault has left in the cache, another session can use the folder.
static abele_status step_in_new_session(ab_world *w, abele_error *err) {
    w->result = ab_hash_objects(w);
    AB_TRY(renew_session(w, err));
    return ab_step(w, err);
}

#define SESSION ab_make_network, ab_make_session
#define OFFLOADED .memory.offload = {.kinds = 2 * ABELE_OFFLOAD_ACTIVATIONS - 1, .folder = "."}

static const abele_clipping clipping = {.max_norm = 1};

static const ab_scenario scenarios[] = {
    {"create", {ab_make_network}, ab_make_session, .after = ab_step, {.threads = 3}},
    {"create offloaded", {ab_make_network}, ab_make_session, .after = run, {OFFLOADED}},
    {"first step", {SESSION}, ab_step, .after = ab_step},
    {"run on threads", {SESSION}, run, .options = {.threads = 2}},
    {"run in place of a step", {SESSION, ab_step}, run, .options = {.max_programs = 1}},
    {"backward", {SESSION}, .action = backward},
    {"offloaded step", {SESSION}, ab_step, .after = ab_step, {OFFLOADED}},
    {"compile in slices of halves",
     {SESSION},
     compile,
     .after = ab_step,
     {.precision = ABELE_BFLOAT16, .memory = {.recomputation = ABELE_RECOMPUTE_ALL, 2}}},
    {"control flow", {ab_make_control_flow, ab_make_session}, ab_step, .after = ab_step},
    {"replicas that accumulate",
     {SESSION},
     iterate,
     .after = iterate,
     {.accumulation = 2, .replicas = 2, .clippings = &clipping, .clipping_count = 1},
     .recover = iterate},
    {"describe", {SESSION, run}, .action = describe},
    {"add a model", {SESSION}, add_model, .after = run},
    {"profile", {SESSION, start_profiling, run, run}, save_trace, .files_vary = true},
    {"fill the cache",
     {SESSION},
     ab_step,
     step_in_new_session,
     {.cache_folder = "a/b"},
     .files_vary = true},
    {"use the cache",
     {SESSION, ab_step, renew_session},
     ab_step,
     ab_step,
     {.cache_folder = "a"},
     .files_vary = true},
};

AB_FOLDER_TEST(test_each_call_may_fail, 0) { ab_sweep(t, scenarios, AB_LEN(scenarios)); }

AB_TEST_MAIN(test_each_call_may_fail)
