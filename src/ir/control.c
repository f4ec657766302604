// Building, checking and opening the nodes of control flow.
#include "ir/control.h"

#include "base/element.h"
#include "ir/build.h"
#include "ir/decide.h"

#define TEXT(type) ab_type_text(type).text

ab_type ab_slice_type(const ab_type *stack) {
    ab_type slice = {stack->dtype, stack->rank - 1, {0}};
    for (int i = 0; i < slice.rank; i++) slice.dim[i] = stack->dim[i + 1];
    return slice;
}

ab_value *ab_stack(ab_graph *g, ab_value *const *slices, int64_t count, const ab_type *type) {
    ab_type empty = ab_insert_dim(g, type, 0, 0);
    if (count == 0) return ab_full(g, &empty, 0);
    ab_value **parts = AB_ALLOC(g, ab_value *, (size_t)count);
    for (int64_t i = 0; i < count; i++) {
        AB_EXPECT(g, ab_same_type(&slices[i]->type, type), "%s and %s cannot be stacked",
                  TEXT(type), TEXT(&slices[i]->type));
        parts[i] = ab_unsqueeze(g, slices[i], 0);
    }
    return ab_concat(g, parts, (int)count, 0);
}

ab_value *ab_unstack(ab_graph *g, ab_value *stack, int64_t index) {
    return ab_squeeze(g, ab_slice_axis(g, stack, 0, index, 1), AB_AXIS(0));
}

// ---- Checking ----

static void check_parameters(ab_graph *g, const ab_node *n, const ab_body *body) {
    const ab_control *control = ab_control_of(n);
    for (size_t i = 0; i < body->region.count; i++) {
        const ab_node *parameter = body->region.nodes[i];
        if (parameter->op != AB_OP_INPUT) continue;
        int64_t k = parameter->attr->index + (n->op == AB_OP_IF);
        AB_EXPECT(g, k < n->in_count, "the body reads operand %" PRId64 " of %d", k, n->in_count);
        ab_type given = n->in[k]->type;
        if (k >= control->carried && k < control->carried + control->scanned)
            given = ab_slice_type(&given);
        AB_EXPECT(g, ab_same_type(&given, &parameter->out->type), "the body takes %s, not %s",
                  TEXT(&parameter->out->type), TEXT(&given));
    }
}

void ab_check_control(ab_graph *g, const ab_node *n, ab_type *out) {
    (void)out;
    const ab_control *control = ab_control_of(n);
    const ab_signature *given = &control->bodies[0]->results;
    if (n->op != AB_OP_SCAN)
        AB_EXPECT(g, n->in[0]->type.dtype == ABELE_BOOL && ab_elements(&n->in[0]->type) == 1,
                  "the condition must be one bool, not %s", TEXT(&n->in[0]->type));
    for (int i = 0; i < control->carried; i++)
        AB_EXPECT(g, ab_same_type(&given->types[i], &n->in[i]->type),
                  "a carried value changes from %s to %s", TEXT(&n->in[i]->type),
                  TEXT(&given->types[i]));
    for (int i = control->carried; i < control->carried + control->scanned; i++)
        AB_EXPECT(g, n->in[i]->type.rank > 0 && n->in[i]->type.dim[0] == control->length,
                  "%s cannot be scanned in %" PRId64 " trips", TEXT(&n->in[i]->type),
                  control->length);
    check_parameters(g, n, control->bodies[0]);
    if (n->op != AB_OP_IF) return;
    const ab_signature *other = &control->bodies[1]->results;
    AB_EXPECT(g, given->count == other->count, "the branches give %d and %d results", given->count,
              other->count);
    for (int i = 0; i < given->count; i++)
        AB_EXPECT(g, ab_same_type(&given->types[i], &other->types[i]),
                  "the branches give %s and %s", TEXT(&given->types[i]), TEXT(&other->types[i]));
    check_parameters(g, n, control->bodies[1]);
}

// ---- Building ----

static ab_value **emit(ab_graph *g, ab_op op, ab_value *const *in, int count, ab_control control) {
    ab_attr attr = {.data = ab_need(g, ab_arena_copy(&g->arena, &control, sizeof control))};
    return ab_results_of(g, ab_emit(g, op, in, count, &attr));
}

ab_value **ab_if(ab_graph *g, ab_value *condition, const ab_body *yes, const ab_body *no,
                 ab_value *const *operands, int count) {
    ab_value **in = AB_ALLOC(g, ab_value *, (size_t)count + 1);
    in[0] = condition;
    for (int i = 0; i < count; i++) in[i + 1] = operands[i];
    return emit(g, AB_OP_IF, in, count + 1,
                (ab_control){.results = yes->results, .bodies = {yes, no}});
}

// The loop's body, which also hands on the carried values that it was given.
static const ab_body *with_history(ab_graph *g, const ab_loop *loop) {
    ab_draft draft = ab_begin_body(g);
    ab_value **parameters = AB_ALLOC(g, ab_value *, (size_t)loop->count);
    for (int i = 0; i < loop->count; i++) {
        const ab_type *given = &loop->operands[i]->type;
        bool scanned = i >= loop->carried && i < loop->carried + loop->scanned;
        AB_EXPECT(g, !scanned || given->rank > 0, "%s has no axis to scan", TEXT(given));
        ab_type type = scanned ? ab_slice_type(given) : *given;
        parameters[i] = ab_parameter(g, &draft, &type);
    }
    int count = loop->body->results.count;
    ab_value **own = ab_inline_body(g, loop->body, parameters);
    ab_value **results = AB_ALLOC(g, ab_value *, (size_t)(count + loop->carried));
    for (int i = 0; i < count + loop->carried; i++)
        results[i] = i < count ? own[i] : parameters[i - count];
    return ab_end_body(g, &draft, results, count + loop->carried);
}

ab_value **ab_scan(ab_graph *g, const ab_loop *loop, int64_t length, bool reverse) {
    const ab_body *body = with_history(g, loop);
    ab_type *types = AB_ALLOC(g, ab_type, (size_t)body->results.count);
    for (int i = 0; i < body->results.count; i++) {
        const ab_type *own = &body->results.types[i];
        types[i] = i < loop->carried ? *own : ab_insert_dim(g, own, 0, length);
    }
    ab_control control = {
        {body->results.count, types}, {body}, loop->carried, loop->scanned, length, reverse};
    return emit(g, AB_OP_SCAN, loop->operands, loop->count, control);
}

ab_value **ab_while(ab_graph *g, const ab_loop *loop) {
    AB_EXPECT(g, loop->body->results.count == loop->carried && loop->carried > 0,
              "the body gives %d results for %d carried values", loop->body->results.count,
              loop->carried);
    ab_type *types = AB_ALLOC(g, ab_type, (size_t)loop->carried + 1);
    for (int i = 0; i < loop->carried; i++) types[i] = loop->operands[i]->type;
    types[loop->carried].dtype = ABELE_INT64;
    ab_control control = {
        .results = {loop->carried + 1, types}, .bodies = {loop->body}, .carried = loop->carried};
    return emit(g, AB_OP_WHILE, loop->operands, loop->count, control);
}

ab_value **ab_with_gradient(ab_graph *g, const ab_own_gradient *own) {
    int m = own->y_count, n = own->x_count;
    ab_value **in = AB_ALLOC(g, ab_value *, 2 * (size_t)(m + n));
    for (int k = 0; k < m; k++) {
        in[k] = own->y[k];
        in[m + k] = own->upstream[k];
    }
    for (int i = 0; i < n; i++) {
        in[2 * m + i] = own->x[i];
        in[2 * m + n + i] = own->dx[i];
    }
    return ab_results_of(g,
                         ab_emit(g, AB_OP_OWN_GRADIENT, in, 2 * (m + n), &(ab_attr){.index = m}));
}

// ---- Opening ----

static ab_value **unroll(ab_graph *g, const ab_node *n, ab_value *const *in) {
    const ab_control *control = ab_control_of(n);
    const ab_body *body = control->bodies[0];
    int64_t length = control->length;
    ab_expect_unrollable(g, length, (int64_t)body->region.count);
    ab_value **arguments = AB_ALLOC(g, ab_value *, (size_t)n->in_count);
    ab_value **slices = AB_ALLOC(g, ab_value *, (size_t)(n->out_count * length));
    for (int i = 0; i < n->in_count; i++) arguments[i] = in[i];
    for (int64_t trip = 0; trip < length; trip++) {
        int64_t at = control->reverse ? length - 1 - trip : trip;
        for (int i = control->carried; i < control->carried + control->scanned; i++)
            arguments[i] = ab_unstack(g, in[i], at);
        ab_value **given = ab_inline_body(g, body, arguments);
        for (int k = 0; k < n->out_count; k++)
            *(k < control->carried ? &arguments[k] : &slices[k * length + at]) = given[k];
    }
    ab_value **results = AB_ALLOC(g, ab_value *, (size_t)n->out_count);
    for (int k = 0; k < n->out_count; k++)
        results[k] = k < control->carried
                         ? arguments[k]
                         : ab_stack(g, &slices[k * length], length, &body->results.types[k]);
    return results;
}

ab_value **ab_open(ab_graph *g, const ab_node *n, ab_value *const *in) {
    const ab_control *control = ab_control_of(n);
    if (n->op == AB_OP_SCAN) return unroll(g, n, in);
    if (n->op == AB_OP_IF) {
        bool holds = ab_load_int(ab_decide(g, in[0], "the condition"), ABELE_BOOL, 0);
        return ab_inline_body(g, control->bodies[!holds], in + 1);
    }
    ab_value *trips = &n->out[control->carried];
    int64_t length = *(const int64_t *)ab_decide(g, trips, "the number of trips");
    ab_loop loop = {control->bodies[0], in, n->in_count, control->carried, 0};
    ab_value **results = ab_scan(g, &loop, length, false);
    results[control->carried] = trips;
    return results;
}
