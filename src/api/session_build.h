// What the files that build a session's programs share.
#ifndef AB_API_SESSION_BUILD_H
#define AB_API_SESSION_BUILD_H

#include "api/session.h"

typedef struct {
    abele_session *s;
    ab_compiled *c;
    ab_forward forward;
    ab_value **states; // of each variable
    size_t output_count;
    ab_step step;
    bool is_staged; // it builds one stage of a pipeline
} ab_builder;

// Makes a value an output, and an item of `result`.
void ab_keep_item(ab_graph *g, ab_builder *b, ab_result *result, ab_value *value);

ab_value *ab_state_of(ab_graph *g, const ab_held *held);

// Of a value for each group of replicas, the one for the replica whose turn it is.
ab_value *ab_own_group(ab_graph *g, const abele_session *s, ab_value *x, const int64_t *group_of);

// The tensor of a name as callers see it. NULL unless it is a floating-point one.
ab_value *ab_float_tensor(ab_graph *g, ab_builder *b, const char *name);

// The value whose gradient is that of this name. NULL if it is no tensor.
ab_value *ab_differentiated(ab_graph *g, ab_builder *b, const char *name);

// Whether the optimizer updates it, and no node of the model.
bool ab_step_trains(const ab_builder *b, const ab_variable *v);

// Each follows the forward pass. The second makes the loss, and in a step all that comes after.
void ab_build_backward(ab_graph *g, ab_builder *b);
void ab_build_training(ab_graph *g, ab_builder *b);

// Drops the guards of those nodes of the model that no result or update needs.
void ab_drop_idle_guards(ab_graph *g, const ab_lowering *lowering);

// Gives a program copies of its feeds, and room for the types in which it needs them.
void ab_note_feeds(ab_graph *g, const abele_session *s, ab_compiled *c, ab_feeds feeds);

// Completes c->thrift from the options, and makes it the graph's.
void ab_set_thrift(ab_graph *g, const abele_session *s, ab_compiled *c);

// The last of building: it rounds stochastically if the options ask for that, and compiles.
void ab_finish_program(ab_graph *g, ab_builder *b, ab_memory *memory);

#endif
