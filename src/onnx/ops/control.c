// If, Loop and Scan. Each becomes one node of control flow if its shapes allow: the branches must
// give the same types, a loop must keep those that it carries, and no shape inside may depend on
// data or on the trip. Otherwise it is decided for the data at hand, and the branch or the trips
// are written out.
#include <string.h>

#include "ir/decide.h"
#include "ir/list.h"
#include "onnx/lower/scope.h"

static void add_all(ab_graph *g, ab_value_list *l, ab_value *const *values, int count) {
    for (int i = 0; i < count; i++) ab_list_add(g, l, values[i]);
}

// PopART lists the outer tensors that a subgraph reads as further inputs. Those are left out.
static const ab_onnx_graph *subgraph(ab_call *c, const char *name, int inputs, int outputs) {
    ab_onnx_graph *graph = AB_ALLOC(c->g, ab_onnx_graph, 1);
    *graph = *ab_required_attr(c, name, ABELE_ATTR_GRAPH)->graph;
    while (graph->input_count > (size_t)inputs &&
           ab_find_name(c->g, c->shared->lowering, c->scope,
                        graph->inputs[graph->input_count - 1].name))
        graph->input_count--;
    AB_EXPECT(c->g, graph->input_count == (size_t)inputs && graph->output_count == (size_t)outputs,
              "'%s' has %zu inputs and %zu outputs, but must have %d and %d", name,
              graph->input_count, graph->output_count, inputs, outputs);
    return graph;
}

static bool all_tensors(ab_value *const *values, int count) {
    for (int i = 0; i < count; i++)
        if (!ab_is_tensor(values[i])) return false;
    return true;
}

static ab_value *one_element(ab_graph *g, ab_value *x, abele_dtype dtype, const char *what) {
    AB_EXPECT(g, ab_is_tensor(x) && x->type.dtype == dtype && ab_elements(&x->type) == 1,
              "%s must be one %s, but is %s", what, abele_dtype_name(dtype), ab_value_text(x).text);
    return ab_reshape(g, x, &(ab_type){0});
}

static bool is_true(ab_graph *g, ab_value *condition) {
    return *(const uint8_t *)ab_decide(g, condition, "the condition");
}

static ab_value *give(ab_call *c, ab_value *const *results) {
    for (int i = 0; i < c->out_count; i++) c->out[i] = results[i];
    return results[0];
}

// ---- If ----

typedef struct {
    ab_call *c;
    const ab_onnx_graph *branches[2];
    ab_closure closure;
    ab_value *condition, **results;
} choice;

static void build_choice(ab_graph *g, void *context) {
    choice *job = context;
    const ab_body *bodies[2];
    for (int i = 0; i < 2; i++) {
        ab_draft draft = ab_begin_body(g);
        ab_value **results =
            ab_lower_closed(job->c, job->branches[i], &job->closure, &draft, NULL, NULL);
        bodies[i] = ab_end_body(g, &draft, results, job->c->out_count);
    }
    job->results = ab_if(g, job->condition, bodies[0], bodies[1], job->closure.passed,
                         ab_passed_count(job->c, &job->closure));
}

// The branch that is not taken need not fit the shapes.
static ab_value *lower_if(ab_graph *g, ab_call *c) {
    choice job = {.c = c, .condition = one_element(g, c->in[0], ABELE_BOOL, "'cond'")};
    job.branches[0] = subgraph(c, "then_branch", 0, c->out_count);
    job.branches[1] = subgraph(c, "else_branch", 0, c->out_count);
    if (ab_flag_attr(c, "__backward", false))
        return give(c, ab_lower_with_backward(c, job.branches[0], job.branches[1]));
    if (!ab_known(g, job.condition)) {
        job.closure = ab_capture(c);
        if (ab_attempt_bodies(c, build_choice, &job)) return give(c, job.results);
    }
    return give(c, ab_lower_subgraph(c, job.branches[!is_true(g, job.condition)], NULL));
}

// ---- What loops share ----

typedef struct {
    ab_call *c;
    const ab_onnx_graph *graph;
    ab_closure closure;
    ab_value **carried, **scanned;
    int carried_count, scanned_count, stack_count;
    const ab_body *body;

    // Of Loop, as scalars. The limit may be NULL.
    ab_value *limit, *condition;
    bool stops_early; // the body computes the condition
} loop;

// The type that a subgraph declares for a slice, when no trip has shown it.
static ab_type declared_slice(const loop *l, int stack) {
    const abele_port *port =
        &l->graph->outputs[l->graph->output_count - (size_t)(l->stack_count - stack)];
    ab_type type = {
        port->dtype ? port->dtype : ABELE_FLOAT32, port->rank < 0 ? 0 : port->rank, {0}};
    for (int i = 0; i < type.rank; i++) type.dim[i] = ab_max64(port->shape[i], 0);
    return type;
}

static void collect(ab_graph *g, const loop *l, ab_value_list *slices, ab_value *const *outputs) {
    for (int i = 0; i < l->stack_count; i++) {
        AB_EXPECT(g, ab_is_tensor(outputs[i]), "scan output %d is %s", i,
                  ab_value_text(outputs[i]).text);
        ab_list_add(g, &slices[i], outputs[i]);
    }
}

// The results of a loop that was written out.
static ab_value **stack_up(ab_graph *g, const loop *l, ab_value *const *carried,
                           const ab_value_list *slices) {
    ab_value_list results = {0};
    add_all(g, &results, carried, l->carried_count);
    for (int i = 0; i < l->stack_count; i++) {
        ab_type type = slices[i].count ? slices[i].at[0]->type : declared_slice(l, i);
        ab_list_add(g, &results, ab_stack(g, slices[i].at, (int64_t)slices[i].count, &type));
    }
    return results.at;
}

static void expect_same_types(ab_graph *g, ab_value *const *before, ab_value *const *after,
                              int count) {
    for (int i = 0; i < count; i++)
        AB_EXPECT(g, ab_same_type(&before[i]->type, &after[i]->type), "carried value %d changes",
                  i);
}

static ab_value *first_trip(ab_graph *g) { return ab_int_scalar(g, ABELE_INT64, 0); }

// How far the lowering had come when a loop began to be written out.
typedef struct {
    size_t values, nodes;
} progress;

// Where all trips are sure to be taken, the first few show whether the rest will fit.
static void expect_to_fit(ab_call *c, progress start, int64_t trip, int64_t trips) {
    enum { SAMPLED_TRIPS = 4 };
    ab_expect_unrollable(c->g, 1, 1);
    if (trip < SAMPLED_TRIPS || trips <= trip) return;
    ab_expect_unrollable(c->g, trips - trip, (int64_t)(c->g->value_count - start.values) / trip);
    ab_expect_room(c->g, c->shared, trips - trip,
                   (c->shared->lowered - start.nodes) / (size_t)trip);
}

// ---- Loop. Its body carries the condition and the trip first, and shares the limit. ----

static ab_value *below_limit(ab_graph *g, ab_value *condition, ab_value *trip, ab_value *limit) {
    return ab_both(g, condition, ab_binary(g, AB_OP_LT, trip, limit));
}

// A subgraph may declare the trip and the condition as lists of one.
static ab_value *as_declared(ab_graph *g, const loop *l, int input, ab_value *scalar) {
    return l->graph->inputs[input].rank == 1 ? ab_unsqueeze(g, scalar, 0) : scalar;
}

static ab_value_list trip_inputs(ab_graph *g, const loop *l, ab_value *trip,
                                 ab_value *const *carried) {
    ab_value_list inputs = {0};
    ab_list_add(g, &inputs, as_declared(g, l, 0, trip));
    ab_list_add(g, &inputs, as_declared(g, l, 1, ab_scalar(g, ABELE_BOOL, 1)));
    add_all(g, &inputs, carried, l->carried_count);
    return inputs;
}

static ab_value *next_condition(ab_graph *g, ab_value *const *outputs) {
    return one_element(g, outputs[0], ABELE_BOOL, "the body's condition");
}

static void build_loop_body(ab_graph *g, void *context) {
    loop *l = context;
    ab_draft draft = ab_begin_body(g);
    ab_parameter(g, &draft, &l->condition->type);
    ab_value *trip = ab_parameter(g, &draft, &l->limit->type);
    ab_value **carried = ab_parameters_like(g, &draft, l->carried, l->carried_count);
    ab_value *limit = ab_parameter(g, &draft, &l->limit->type);
    ab_value_list inputs = trip_inputs(g, l, trip, carried), results = {0};
    ab_value **outputs = ab_lower_closed(l->c, l->graph, &l->closure, &draft, inputs.at, trip);
    expect_same_types(g, carried, outputs + 1, l->carried_count);
    ab_value *again = next_condition(g, outputs), *next = ab_shift(g, trip, 1);
    const uint8_t *known = ab_known(g, again);
    l->stops_early = !known || !*known;
    ab_list_add(g, &results, below_limit(g, again, next, limit));
    ab_list_add(g, &results, next);
    add_all(g, &results, outputs + 1, l->carried_count + l->stack_count);
    l->body = ab_end_body(g, &draft, results.at, (int)results.count);
}

static ab_value **run_while(ab_graph *g, ab_loop whole) {
    ab_draft draft = ab_begin_body(g);
    ab_value **parameters = ab_parameters_like(g, &draft, whole.operands, whole.count);
    whole.body = ab_end_body(g, &draft, ab_inline_body(g, whole.body, parameters), whole.carried);
    return ab_while(g, &whole);
}

// Stacks need the number of trips. Returns NULL where there is no data to count them on.
static ab_value **loop_as_node(ab_graph *g, const loop *l) {
    ab_value_list in = {0};
    ab_list_add(g, &in, below_limit(g, l->condition, first_trip(g), l->limit));
    ab_list_add(g, &in, first_trip(g));
    add_all(g, &in, l->carried, l->carried_count);
    ab_list_add(g, &in, l->limit);
    add_all(g, &in, l->closure.passed, ab_passed_count(l->c, &l->closure));
    ab_loop whole = {l->body, in.at, (int)in.count, l->carried_count + 2, 0};

    ab_value *trips = ab_mask(g, in.at[0], l->limit);
    if (l->stops_early || !ab_known(g, trips)) {
        ab_value **results = run_while(g, whole);
        if (l->stack_count == 0) return results + 2;
        if (l->stops_early) trips = results[whole.carried];
    }
    const int64_t *length = ab_try_to_decide(g, trips, "the number of trips");
    return length ? ab_scan(g, &whole, *length, false) + 2 : NULL;
}

// Whether the body hands on the condition that it gets, or a constant.
static bool has_fixed_condition(const ab_onnx_graph *body) {
    const char *name = body->outputs[0].name;
    for (size_t i = body->node_count; i-- > 0;) {
        const ab_onnx_node *node = &body->nodes[i];
        if (node->output_count != 1 || strcmp(node->outputs[0], name) != 0) continue;
        if (strcmp(node->op, "Identity") != 0 || node->input_count != 1)
            return strcmp(node->op, "Constant") == 0;
        name = node->inputs[0];
    }
    return strcmp(name, body->inputs[1].name) == 0;
}

static ab_value **loop_written_out(ab_graph *g, const loop *l) {
    ab_value **carried = l->carried, *again = l->condition;
    ab_value_list *slices = AB_ALLOC(g, ab_value_list, (size_t)l->stack_count);
    int64_t limit = *(const int64_t *)ab_decide(g, l->limit, "'M'");
    int64_t sure = has_fixed_condition(l->graph) ? limit : 0;
    progress start = {g->value_count, l->c->shared->lowered};
    for (int64_t trip = 0; trip < limit && is_true(g, again); trip++) {
        expect_to_fit(l->c, start, trip, sure);
        ab_value_list inputs = trip_inputs(g, l, ab_int_scalar(g, ABELE_INT64, trip), carried);
        ab_value **outputs = ab_lower_subgraph(l->c, l->graph, inputs.at);
        again = next_condition(g, outputs);
        carried = outputs + 1;
        collect(g, l, slices, carried + l->carried_count);
    }
    return stack_up(g, l, carried, slices);
}

static void check_outputs(ab_graph *g, const ab_call *c, int carried, int stacks) {
    AB_EXPECT(g, stacks >= 0 && c->out_count <= carried + stacks,
              "it has %d outputs, and its body gives %d for %d carried values", c->out_count,
              carried + stacks, carried);
}

static ab_value *lower_loop(ab_graph *g, ab_call *c) {
    loop l = {.c = c, .carried = c->in + 2, .carried_count = c->in_count > 2 ? c->in_count - 2 : 0};
    int outputs = (int)ab_required_attr(c, "body", ABELE_ATTR_GRAPH)->graph->output_count;
    l.graph = subgraph(c, "body", l.carried_count + 2, outputs);
    l.stack_count = outputs - 1 - l.carried_count;
    check_outputs(g, c, l.carried_count, l.stack_count);
    for (int i = 0; i < l.carried_count; i++)
        AB_EXPECT(g, l.carried[i], "input %d is omitted, but is not optional", i + 2);
    l.limit = c->in_count > 0 && c->in[0] ? one_element(g, c->in[0], ABELE_INT64, "'M'")
                                          : ab_int_scalar(g, ABELE_INT64, INT64_MAX);
    l.condition = c->in_count > 1 && c->in[1] ? one_element(g, c->in[1], ABELE_BOOL, "'cond'")
                                              : ab_scalar(g, ABELE_BOOL, 1);
    l.closure = ab_capture(c);
    bool closed =
        all_tensors(l.carried, l.carried_count) && ab_attempt_bodies(c, build_loop_body, &l);
    ab_value **results = closed ? loop_as_node(g, &l) : NULL;
    return give(c, results ? results : loop_written_out(g, &l));
}

// ---- Scan. Its body carries the trip first. ----

static void build_scan_body(ab_graph *g, void *context) {
    loop *l = context;
    ab_draft draft = ab_begin_body(g);
    ab_value *trip = ab_parameter(g, &draft, &(ab_type){.dtype = ABELE_INT64});
    ab_value_list inputs = {0}, results = {0};
    add_all(g, &inputs, ab_parameters_like(g, &draft, l->carried, l->carried_count),
            l->carried_count);
    for (int i = 0; i < l->scanned_count; i++) {
        ab_type slice = ab_slice_type(&l->scanned[i]->type);
        ab_list_add(g, &inputs, ab_parameter(g, &draft, &slice));
    }
    ab_value **outputs = ab_lower_closed(l->c, l->graph, &l->closure, &draft, inputs.at, trip);
    expect_same_types(g, inputs.at, outputs, l->carried_count);
    ab_list_add(g, &results, ab_shift(g, trip, 1));
    add_all(g, &results, outputs, l->carried_count + l->stack_count);
    l->body = ab_end_body(g, &draft, results.at, (int)results.count);
}

static ab_value **scan_written_out(ab_graph *g, const loop *l, int64_t length) {
    ab_value **carried = l->carried;
    ab_value_list *slices = AB_ALLOC(g, ab_value_list, (size_t)l->stack_count);
    progress start = {g->value_count, l->c->shared->lowered};
    for (int64_t trip = 0; trip < length; trip++) {
        expect_to_fit(l->c, start, trip, length);
        ab_value_list inputs = {0};
        add_all(g, &inputs, carried, l->carried_count);
        for (int i = 0; i < l->scanned_count; i++)
            ab_list_add(g, &inputs, ab_unstack(g, l->scanned[i], trip));
        carried = ab_lower_subgraph(l->c, l->graph, inputs.at);
        collect(g, l, slices, carried + l->carried_count);
    }
    return stack_up(g, l, carried, slices);
}

// Along the first axes, forwards.
static ab_value **scan(ab_graph *g, loop *l) {
    int64_t length = l->scanned[0]->type.dim[0];
    for (int i = 1; i < l->scanned_count; i++)
        AB_EXPECT(g, l->scanned[i]->type.dim[0] == length,
                  "scan inputs 0 and %d have the lengths %" PRId64 " and %" PRId64, i, length,
                  l->scanned[i]->type.dim[0]);
    l->closure = ab_capture(l->c);
    if (!ab_attempt_bodies(l->c, build_scan_body, l)) return scan_written_out(g, l, length);
    ab_value_list in = {0};
    ab_list_add(g, &in, first_trip(g));
    add_all(g, &in, l->carried, l->carried_count);
    add_all(g, &in, l->scanned, l->scanned_count);
    add_all(g, &in, l->closure.passed, ab_passed_count(l->c, &l->closure));
    ab_loop whole = {l->body, in.at, (int)in.count, l->carried_count + 1, l->scanned_count};
    return ab_scan(g, &whole, length, false) + 1;
}

// A list with one entry for each scan input or output, which are 0 by default.
static const int64_t *listed(ab_call *c, const char *name, int count) {
    ab_ints given = ab_ints_attr(c, name);
    AB_EXPECT(c->g, !given.given || given.count == count,
              "attribute '%s' is %s, but must have %d entries", name, ab_list_text(given).text,
              count);
    return given.given ? given.at : AB_ALLOC(c->g, int64_t, (size_t)count);
}

static ab_value *directed(ab_graph *g, ab_value *x, int64_t direction) {
    AB_EXPECT(g, direction == 0 || direction == 1, "a direction is %" PRId64 ", but must be 0 or 1",
              direction);
    return direction ? ab_flip(g, x, 0) : x;
}

// One sample of opset 8's batch. Its stacks are padded to the full length with zeros.
static ab_value **scan_sample(ab_graph *g, loop l, int64_t sample, int64_t length,
                              const int64_t *directions) {
    int64_t full = l.scanned[0]->type.dim[1];
    AB_EXPECT(g, length >= 0 && length <= full,
              "'sequence_lens' holds %" PRId64 ", but must be from 0 to %" PRId64, length, full);
    ab_value_list own = {0};
    for (int i = 0; i < l.carried_count; i++)
        ab_list_add(g, &own, ab_unstack(g, l.carried[i], sample));
    for (int i = 0; i < l.scanned_count; i++) {
        ab_value *steps = ab_slice_axis(g, ab_unstack(g, l.scanned[i], sample), 0, 0, length);
        ab_list_add(g, &own, directed(g, steps, directions[i]));
    }
    l.carried = own.at;
    l.scanned = own.at + l.carried_count;
    ab_value **results = scan(g, &l);
    for (int k = l.carried_count; k < l.carried_count + l.stack_count; k++) {
        ab_type rest = results[k]->type;
        rest.dim[0] = full - length;
        results[k] = ab_concat(g, (ab_value *[]){results[k], ab_full(g, &rest, 0)}, 2, 0);
    }
    return results;
}

static ab_value *lower_batched_scan(ab_graph *g, ab_call *c, const loop *l) {
    for (int i = 0; i < l->scanned_count; i++)
        ab_expect_rank(g, l->scanned[i], 2, AB_MAX_RANK, "a scan input");
    int64_t samples = l->scanned[0]->type.dim[0];
    for (int i = 1; i < c->in_count; i++)
        AB_EXPECT(g, samples > 0 && c->in[i]->type.rank > 0 && c->in[i]->type.dim[0] == samples,
                  "input %d is %s, which has no batch of %" PRId64, i,
                  ab_type_text(&c->in[i]->type).text, samples);
    if (c->in[0]) ab_expect_vector(g, c->in[0], samples, "sequence_lens");
    ab_ints lengths = ab_known_ints(c, 0, "sequence_lens");
    const int64_t *directions = listed(c, "directions", l->scanned_count);
    ab_value_list *parts = AB_ALLOC(g, ab_value_list, (size_t)c->out_count);
    progress start = {g->value_count, c->shared->lowered};
    for (int64_t i = 0; i < samples; i++) {
        expect_to_fit(c, start, i, samples);
        int64_t length = lengths.given ? lengths.at[i] : l->scanned[0]->type.dim[1];
        ab_value **results = scan_sample(g, *l, i, length, directions);
        for (int k = 0; k < c->out_count; k++) ab_list_add(g, &parts[k], results[k]);
    }
    for (int k = 0; k < c->out_count; k++)
        c->out[k] = ab_stack(g, parts[k].at, samples, &parts[k].at[0]->type);
    return c->out[0];
}

static ab_value *lower_scan(ab_graph *g, ab_call *c) {
    int first = c->opset < 9, count = c->in_count - first;
    int64_t scanned = ab_required_attr(c, "num_scan_inputs", ABELE_ATTR_INT)->i;
    AB_EXPECT(g, scanned >= 1 && scanned <= count,
              "attribute 'num_scan_inputs' is %" PRId64 ", but must be from 1 to %d", scanned,
              count);
    for (int i = first; i < c->in_count; i++)
        AB_EXPECT(g, c->in[i], "input %d is omitted, but is not optional", i);
    loop l = {.c = c, .carried = c->in + first, .carried_count = count - (int)scanned};
    l.scanned = l.carried + l.carried_count;
    l.scanned_count = (int)scanned;
    int outputs = (int)ab_required_attr(c, "body", ABELE_ATTR_GRAPH)->graph->output_count;
    l.graph = subgraph(c, "body", count, outputs);
    l.stack_count = outputs - l.carried_count;
    check_outputs(g, c, l.carried_count, l.stack_count);
    if (first) return lower_batched_scan(g, c, &l);

    const int64_t *axes = listed(c, "scan_input_axes", l.scanned_count);
    const int64_t *directions = listed(c, "scan_input_directions", l.scanned_count);
    for (int i = 0; i < l.scanned_count; i++) {
        int axis = ab_wrap_axis(g, axes[i], l.scanned[i]->type.rank);
        l.scanned[i] = directed(g, ab_move_axis(g, l.scanned[i], axis, 0), directions[i]);
    }
    ab_value **results = scan(g, &l), **stacks = results + l.carried_count;
    axes = listed(c, "scan_output_axes", l.stack_count);
    directions = listed(c, "scan_output_directions", l.stack_count);
    for (int i = 0; i < l.stack_count; i++) {
        int axis = ab_wrap_axis(g, axes[i], stacks[i]->type.rank);
        stacks[i] = ab_move_axis(g, directed(g, stacks[i], directions[i]), 0, axis);
    }
    return give(c, results);
}

const ab_operator ab_control_operators[] = {
    {"If", 1, 1, 1, AB_MANY, AB_BOOLS, lower_if, 0},
    {"Loop", 1, 0, AB_MANY, AB_MANY, AB_ANY_TYPE | AB_OMITS_ANY | AB_TAKES_SEQUENCES, lower_loop,
     0},
    {"Scan", 8, 1, AB_MANY, AB_MANY, AB_ANY_TYPE | AB_OMITS_ANY, lower_scan, 0},
    {0},
};
