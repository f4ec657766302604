// The inside of a session.
#ifndef AB_API_SESSION_H
#define AB_API_SESSION_H

#include "abele/state.h"
#include "api/inputs.h"
#include "api/session_hold.h"
#include "base/file.h"
#include "ir/exchange.h"
#include "passes/thrift.h"
#include "runtime/program.h"
#include "train/step.h"

// The first outputs of a program with a loss.
enum { AB_OUT_LOSS_SUM, AB_OUT_LOSS_COUNT, AB_OUT_CORRECT, AB_METRIC_OUTPUTS };

typedef struct {
    const char **names;
    size_t count;
    ab_names set;
} ab_watch_list;

// One of the session's models.
typedef struct {
    ab_arena arena;
    abele_model *model;
    const char *loss_tensor;
    ab_watch_list watched, watched_gradients;
    ab_watch_list watched_updates; // names that only the step can resolve
    size_t *feed_ends;             // for ab_match_inputs
    uint64_t fingerprint;          // of the model, once a key has needed it
} ab_member;

typedef struct ab_variable ab_variable;
typedef struct ab_staged ab_staged;
typedef struct ab_pipeline ab_pipeline;

// The elements of a tensor that this rank owns, in the order of its memory. All zero is all.
typedef struct {
    int64_t start, count;
} ab_shard;

// A tensor of state that has a name.
typedef struct {
    const char *name;
    abele_state_kind kind;
    ab_variable *owner;       // the weight or statistic that it is or belongs to, or NULL
    ab_type type;             // as callers see it
    abele_dtype stored_dtype; // it differs only for a count
    size_t index;             // in memory.states
    char *data;               // the copies, back to back, with their axes in the owner's order
    int64_t copies;
    ab_shard shard; // `data` holds only this
    char *whole;    // NULL, or all of it, fetched from the other ranks

    // It starts as `initial`, which lies in the model of `source`, or else as `base` + `slope`
    // times the start of its owner. Once that model is dropped, it `has_no_start`.
    ab_onnx_tensor initial;
    const ab_member *source;
    double base, slope;
    bool has_no_start;
    bool is_deferred; // in a pipeline: it is as it starts, but its memory has not been written
    bool was_written;
} ab_held;

// A stored tensor of a model that may change.
struct ab_variable {
    ab_held *held;
    size_t position;        // among the session's variables
    int order[AB_MAX_RANK]; // of its axes in memory
    bool trained;
    const int64_t *group_of; // NULL, or as in abele_grouped

    // In a pipeline; see session_homes.c.
    uint64_t holders; // a bit for each stage that reads it, or 0 until one does
    int home;
    bool has_stale_copies;

    // The rest is for a weight that is trained. Each of its tensors may be NULL.
    const ab_group *group;
    const abele_clipping *clipping;
    ab_held *moments[ABELE_MAX_MOMENTS], *steps;
    ab_held *accumulator; // the state after it shows all its copies at once
    char *spare_velocity; // where gradients accumulate in the velocity: that before the batch
    ab_shard shard;       // that this rank updates
    size_t part_index;    // of two states: that part of the weight, and of its accumulator
    bool is_reached;      // by some program that was compiled
    bool is_pending;      // a gradient has reached it since the last update
    bool was_pending;     // while the update is prepared ahead of its last micro-batch
    bool counts_alone;    // its count of updates has been found to differ from the session's
};

typedef struct {
    size_t output;
    ab_type type;
} ab_item;

// What a program keeps under one name.
typedef struct {
    abele_kind kind;
    size_t count;
    ab_item *items;
} ab_result;

// A program with what it was compiled for. It all lives in the graph's arena.
typedef struct ab_compiled {
    struct ab_compiled *next; // from the most recently used to the least
    ab_graph graph;
    ab_program program;
    const ab_member *member;
    abele_mode mode;
    ab_thrift thrift;            // what it was asked to save
    ab_staged *staged;           // NULL outside a pipeline
    ab_feeds feeds;              // without their tensors
    ab_type *needed;             // the type in which it reads each
    ab_names tensors, gradients; // to ab_result
    ab_names lowered;            // all tensors of the model, unless it was batched
    bool *reaches_loss;          // by their ids, in a step
    abele_dtype loss_dtype;
    bool classifies;
    bool from_cache;
    ab_variable **reached; // the weights that it updates, or accumulates gradients for
    const char **unreached;
    size_t reached_count, unreached_count;
    const char *text;           // of the graph, once it is asked for
    const ab_swap *newest_file; // of state, when it was compiled
} ab_compiled;

// A copy of an input that cannot be read where it lies.
typedef struct {
    void *data;
    size_t capacity;
    abele_dtype fed; // the type in which the call's input is in place, if it is
} ab_staging;

typedef struct {
    void *data;
    size_t bytes;
} ab_block;

struct abele_session {
    ab_holder holder;
    ab_arena arena;
    abele_options options;
    ab_group *groups;               // the options' optimizer, and then the weight groups'
    ab_names group_of, clipping_of; // by the name of a weight
    ab_names replica_groups;        // likewise, the `group_of` of abele_grouped
    bool has_own_budget; // the options' budget was given, and is not the machine's memory
    unsigned passes;
    ab_device *device;

    ab_member **members; // with NULL for one that was dropped
    size_t member_count;
    ab_member *member;  // the selected one,
    abele_model *model; // and its model

    ab_memory memory;
    ab_memory update_memory; // the same state, and an arena that spares the step's results
    ab_files files;
    ab_names locations; // of the tensors that the options name, to an ab_location
    size_t state_capacity;
    ab_block *blocks;
    size_t block_count, weight_bytes, optimizer_bytes;
    ab_held **held, **replicated;
    ab_variable **variables;
    size_t held_count, replicated_count, variable_count;
    ab_names held_names;
    uint64_t random_state;

    // See session_ranks.h. options.job has the ranks that hold the same weights.
    abele_job *world;    // the job as it was given, or NULL
    abele_job *chain;    // the stages of this rank's pipeline, or NULL
    size_t common_count; // of `held`, the first ones, which all ranks have
    bool has_begun;      // to train
    uint64_t update_key; // that of an update's last micro-batch on the last rank
    struct ab_reduction *reduction;
    ab_pipeline *pipeline; // with `chain`
    void *spreading;       // transfers, for the parts of sharded weights

    ab_file executable; // that was loaded, or a closed one
    ab_compiled *programs;
    ab_compiled *updates; // from accumulators: one for each set of weights that was reached
    const ab_compiled *last_run, *last_update; // whose results are in the arenas, or NULL

    // Of the call in progress.
    ab_turn turn;
    int64_t open_exchanges; // those that all replicas have rehearsed
    ab_feeds feeds;
    ab_staging *staging;
    size_t feed_capacity;
    ab_block slices; // what abele_session_iterate works in

    int misses; // compiles for other outcomes of decisions
    char warning[512];

    ab_arena reads; // weights that were rearranged for the caller
};

static inline bool ab_trains(const abele_session *s) { return s->options.loss != ABELE_LOSS_NONE; }

static inline int64_t *ab_counter(const abele_session *s, size_t state) {
    return s->memory.states[state];
}

// Makes room for one more item of one of the session's arrays. False when memory runs out.
#define AB_GROW(s, items, count)                                                                   \
    ab_grow_array(s, (void **)&(s)->items, (s)->count, sizeof(__typeof__(*(s)->items)))

static inline bool ab_grow_array(abele_session *s, void **items, size_t count, size_t size) {
    void *grown = ab_arena_grow(&s->arena, *items, count, size);
    if (grown) *items = grown;
    return grown != NULL;
}

// ---- Options and models ----

// Checks the options in s->options, and replaces what they point to by copies.
abele_status ab_adopt_training_options(abele_session *s, abele_error *err);

// Replaces the names by copies. With a `table`, each gets `value` there.
abele_status ab_adopt_names(abele_session *s, abele_names *list, ab_names *table, const void *value,
                            const char *what, abele_error *err);

void ab_free_member(ab_member *member);

// ---- State ----

// Makes the scalar states.
abele_status ab_create_state(abele_session *s, abele_error *err);

// Makes state of those weights and statistics of a model that the session does not have yet.
abele_status ab_add_state(abele_session *s, const ab_member *member, abele_error *err);

// Makes state of an initializer of the selected model. Programs compiled before it are dropped.
abele_status ab_promote(abele_session *s, const ab_onnx_tensor *tensor, abele_error *err);

// Gives each replica a copy of its own, if it has none.
abele_status ab_replicate(abele_session *s, ab_held *held, abele_error *err);

// The type of one copy as programs see it.
ab_type ab_stored_type(const ab_held *held);

// The value of an initializer or a Constant node, or NULL.
const ab_onnx_tensor *ab_stored_tensor(const abele_model *model, const char *name);

// NULL unless it is a weight or a statistic.
ab_variable *ab_find_variable(const abele_session *s, const char *name);

abele_status ab_find_held(const abele_session *s, const char *name, ab_held **out,
                          abele_error *err);

// Whether an initializer of this name is state that was saved, and no part of the model.
bool ab_is_saved_state(const char *name);

// These three move a tensor of held->type that is row-major.
void ab_get_held(const ab_held *held, int64_t replica, void *to);
void ab_set_held(abele_session *s, ab_held *held, int64_t replica, const void *from);
void ab_get_start(const ab_held *held, void *to);

// ab_get_held that first fetches what other ranks hold of it. They must all call it then.
abele_status ab_read_held(abele_session *s, ab_held *held, int64_t replica, void *to,
                          abele_error *err);

// A row-major view of the first copy, in s->reads if it had to be rearranged.
abele_status ab_view_held(abele_session *s, ab_held *held, abele_tensor *out, abele_error *err);

// ---- Calls ----

// The tensors of a call. `extra` is the target, if there is one, or the upstream gradients.
typedef struct {
    abele_mode mode;
    const abele_tensor *inputs, *extra;
    size_t input_count, extra_count;
} ab_request;

// Sets s->feeds.
abele_status ab_match_request(abele_session *s, const ab_request *request, abele_error *err);

// Puts feed `index` where programs read it, converted to `type`. The context is the session.
abele_status ab_feed_input(void *context, size_t index, const ab_type *type, abele_error *err);

// One micro-batch: it runs the program, and counts it. An update that is due is left to
// ab_update_if_due.
abele_status ab_run_request(abele_session *s, const ab_request *request, abele_error *err);

// Runs the replica that is `ahead` turns away up to its next exchange, which changes no state.
abele_status ab_rehearse(abele_session *s, const ab_request *request, int64_t ahead,
                         abele_error *err);

// Readies the session for the micro-batch that is `ahead` turns away. The negative goes back.
void ab_move_turn(abele_session *s, abele_mode mode, int64_t ahead);

// In place of a step, for a replica that has no samples.
abele_status ab_pass_turn(abele_session *s, abele_error *err);

abele_status ab_update_if_due(abele_session *s, abele_error *err);

// Compiles the update that would follow a micro-batch of `c`, and takes its memory.
abele_status ab_prepare_update(abele_session *s, const ab_compiled *c, abele_error *err);

// Starts a new update, without the gradients that were accumulated.
void ab_abandon_batch(abele_session *s);

// What a program, which may be NULL, keeps under a name that abele_session_watch takes, or NULL.
const ab_result *ab_find_result(const ab_compiled *c, const char *name);

// ---- Programs ----

// Finds or compiles the program for s->feeds. `missed` is NULL, or one that has just ended at a
// decision; the result then agrees with what that run found.
abele_status ab_find_program(abele_session *s, abele_mode mode, const ab_compiled *missed,
                             ab_compiled **out, abele_error *err);

// Whether it is for s->feeds and the selected model.
bool ab_program_suits(const abele_session *s, const ab_compiled *c, abele_mode mode);

// Finds or compiles the update of the weights that are pending, and puts it first in s->updates.
abele_status ab_find_update(abele_session *s, abele_error *err);

// How many of its decisions held in its last run.
size_t ab_decisions_held(const ab_compiled *c);

// Frees the programs of one model, or of all if `member` is NULL.
void ab_drop_programs(abele_session *s, const ab_member *member);

void ab_free_program(ab_compiled *c);

// Fills a program whose `mode` and `thrift` are set, for s->feeds. It takes over the decisions of
// `missed`, which may be NULL, as far as that has come.
abele_status ab_build_program(abele_session *s, ab_compiled *c, const ab_compiled *missed,
                              abele_error *err);
abele_status ab_build_update(abele_session *s, ab_compiled *c, abele_error *err);

// A program as it is built, before any pass.
typedef struct {
    ab_lowering *lowering;
    size_t backward_from, updates_from; // positions in the graph
    const ab_step *step;                // NULL unless it is one
} ab_built;

typedef void ab_built_fn(ab_graph *g, const ab_built *built, void *context);

// Builds the program that was last compiled or run once more, and calls `visit`, which may raise.
abele_status ab_visit_program(abele_session *s, ab_built_fn *visit, void *context,
                              abele_error *err);

#endif
