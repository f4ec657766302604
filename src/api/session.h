// The inside of a session.
#ifndef AB_API_SESSION_H
#define AB_API_SESSION_H

#include "abele/session.h"
#include "api/inputs.h"
#include "runtime/program.h"
#include "train/optimizer.h"

// The first states are scalars that the session sets between runs.
enum { AB_STATE_RATE, AB_STATE_STEPS, AB_STATE_RANDOM_KEY, AB_SCALAR_STATES };

// The first outputs of a program with a loss.
enum { AB_OUT_LOSS_SUM, AB_OUT_LOSS_COUNT, AB_OUT_CORRECT, AB_METRIC_OUTPUTS };

// A weight or statistic, with its axes in the order of stored->order.
typedef struct {
    const ab_onnx_stored *stored;
    ab_type type;
    size_t state; // its moments, if it has any, are the states that follow
    int moment_count;
} ab_variable;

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
    abele_mode mode;
    ab_feeds feeds;              // without their tensors
    ab_type *needed;             // the type in which it reads each
    ab_names tensors, gradients; // to ab_result
    abele_dtype loss_dtype;
    bool classifies;
    const char **unreached;
    size_t unreached_count;
    const char *text; // of the graph, once it is asked for
} ab_compiled;

typedef struct {
    const char **names;
    size_t count;
} ab_watch_list;

// A copy of an input that cannot be read where it lies.
typedef struct {
    void *data;
    size_t capacity;
    abele_dtype fed; // the type in which the call's input is in place, if it is
} ab_staging;

struct abele_session {
    ab_arena arena;
    abele_model *model;
    abele_options options;
    unsigned passes;
    ab_device *device;

    ab_memory memory;
    void *state_block;
    size_t weight_bytes, optimizer_bytes;
    ab_variable *variables;
    size_t variable_count;
    ab_names variable_names;

    ab_watch_list watched, watched_gradients;
    ab_compiled *programs;
    const ab_compiled *last_run; // whose results are in the arena, or NULL

    // Of the call in progress.
    ab_feeds feeds;
    ab_staging *staging;
    size_t feed_capacity;
    size_t *feed_ends; // for ab_match_inputs

    int misses; // compiles for other outcomes of decisions
    char warning[512];

    ab_arena reads; // weights that were rearranged for the caller
};

// Copies the model's weights and statistics into state, and sets the rest of it.
abele_status ab_create_state(abele_session *s, abele_error *err);

// A row-major view of a variable, in s->reads if it had to be rearranged.
abele_status ab_read_variable(abele_session *s, const ab_variable *v, abele_tensor *out,
                              abele_error *err);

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

// Finds or compiles the program for s->feeds. `missed` is NULL, or one that has just ended at a
// decision; the result then agrees with what that run found.
abele_status ab_find_program(abele_session *s, abele_mode mode, const ab_compiled *missed,
                             ab_compiled **out, abele_error *err);

// How many of its decisions held in its last run.
size_t ab_decisions_held(const ab_compiled *c);

// Keeps the `count` programs that were used last.
void ab_keep_programs(abele_session *s, int count);

// Fills a program whose `mode` is set, for s->feeds.
abele_status ab_build_program(abele_session *s, ab_compiled *c, const ab_compiled *missed,
                              abele_error *err);

#define AB_NEED_SESSION(s, err)                                                                    \
    do {                                                                                           \
        if (!(s)) return ab_fail(err, ABELE_INVALID, "the session is NULL");                       \
    } while (0)

#endif
