// A session that is one stage of a pipeline. Its rank in s->chain is its stage.
#ifndef AB_API_SESSION_STAGES_H
#define AB_API_SESSION_STAGES_H

#include "api/session_build.h"
#include "runtime/collective.h"
#include "stages/stage.h"

enum { AB_TAG_STAGE = AB_TAG_FREE + 16, AB_TAG_HOME };

typedef struct {
    const char *origin;
    int stage;
} ab_origin_stage;

// What a program has beside its kernels. It lives in the graph's arena.
struct ab_staged {
    ab_stage_share stage;
    ab_stage_cut cut;
    ab_origin_stage *origins; // in the first program
    size_t origin_count;
    bool *is_reached;   // by the position of a variable: some stage gives it a gradient
    int *watched_at;    // the stage that has each watched gradient, or -1 if none reaches it
    ab_value **watched; // their values in the whole graph
    ab_value *count;    // of the loss's terms
    ab_parcel feeds;    // those that the stage reads
    double tracked;     // the elements that automatic loss scaling looks at here
    size_t forward_kernels;
    uint64_t signature; // of the cut and of all that crosses it

    // The program's outputs are those that all stages have shared. Its own lie at `made`.
    void *shown[AB_MAX_STAGES];
    ab_address *made;
};

// A micro-batch between its forward and its backward pass.
typedef struct {
    ab_block arena, inputs;
    ab_swap file;        // of offloaded activations
    int64_t micro_batch; // the last whose forward pass began here, or -1
} ab_slot;

struct ab_pipeline {
    // The first cut, which later programs keep to.
    bool is_cut;
    const ab_member *member;
    ab_names origins;

    bool has_stepped; // a pipeline may pass its turns for want of samples
    double tracked;   // as in the last step
    ab_slot slots[AB_MAX_STAGES];
    ab_block outgoing, gradients_in, gradients_out, chunk;

    // The micro-batches that have been run ahead, with the results of all stages.
    ab_compiled *program;
    ab_block results;
    int64_t count, taken;
    int64_t failed; // the first that did, or `count`
    bool is_spoilt; // some stages have accumulated gradients of that one
    abele_error failure;
};

static inline int ab_own_stage(const abele_session *s) { return abele_job_rank(s->chain); }

// The most micro-batches that wait on this stage at once.
static inline int ab_slot_count(const abele_session *s) {
    return abele_job_size(s->chain) - ab_own_stage(s);
}

// How many arenas a program takes. It is 1 for any outside a pipeline.
static inline size_t ab_waiting_count(const abele_session *s, const ab_compiled *c) {
    int64_t most = c->mode == ABELE_STEP ? ab_micro_batches(&s->options) : AB_MAX_STAGES;
    return c->staged ? (size_t)ab_min64(ab_slot_count(s), most) : 1;
}

abele_status ab_open_pipeline(abele_session *s, abele_error *err);
void ab_close_pipeline(abele_session *s);

// ---- Building ----

// Cuts the forward pass, and keeps this stage of it. `loss` is NULL unless a step follows. On all
// stages but the last its sum becomes a constant, and its count comes back with the gradients.
void ab_enter_stage(ab_graph *g, ab_builder *b, ab_loss *loss);

// Whether this stage reads a variable, in any program, and whether it is its home.
bool ab_stage_holds(const ab_builder *b, const ab_variable *v);
bool ab_stage_updates(const ab_builder *b, const ab_variable *v);

// Around the backward pass. The second leaves a stand-in for each gradient of another stage.
void ab_begin_stage_step(ab_builder *b);
void ab_end_stage_step(ab_graph *g, ab_builder *b);

// In place of ab_finish_program.
void ab_finish_stage(ab_graph *g, ab_builder *b);

// ---- State: session_homes.c. Outside a pipeline all state is here. ----

// Whether only other stages keep it, so that its memory here holds nothing.
bool ab_is_elsewhere(const abele_session *s, const ab_held *held);

// With the cut of `c`: the bytes of such weights and statistics, or else of the other state.
size_t ab_bytes_elsewhere(const abele_session *s, const ab_compiled *c, bool of_weights);

abele_status ab_start_if_deferred(abele_session *s, ab_held *held, abele_error *err);

// Places the variables that a new program reads, and may drop the others. It talks to no one.
abele_status ab_adopt_cut(abele_session *s, const ab_compiled *c, abele_error *err);

// These two are collective. The first sends each tied variable that has changed to its holders. The
// second, before an update, sums the gradients of each at its home.
abele_status ab_refresh_copies(abele_session *s, const ab_compiled *next, abele_error *err);
abele_status ab_bring_gradients_home(abele_session *s, abele_error *err);

// Between these, ab_get_held reads a tensor on the stages `to`, wherever it is kept. The first is
// collective among the stages, and among the ranks that shard the tensor.
abele_status ab_fetch_held(abele_session *s, ab_held *held, ab_stage_set to, abele_error *err);
void ab_release_held(const abele_session *s, ab_held *held);

// Ends work that began at this count of ab_failures(s->chain), with one status on all stages.
abele_status ab_agree_stages(abele_session *s, const char *done, int64_t failures,
                             abele_status status, abele_error *err);

// ---- Running ----

// In place of running a micro-batch: takes the next that has been run ahead, or else runs this one
// through the pipeline alone.
abele_status ab_take_micro_batch(abele_session *s, const ab_request *request, abele_error *err);

#endif
