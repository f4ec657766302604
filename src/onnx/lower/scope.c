// Looking up names, and closing subgraphs over them.
#include "onnx/lower/scope.h"

#include <string.h>

// Larger constants are passed to a body like other values.
#define SMALL_CONSTANT_BYTES ((size_t)64 << 10)

ab_value *ab_tensor_value(ab_graph *g, const ab_onnx_tensor *tensor) {
    if (!abele_dtype_size(tensor->type.dtype))
        ab_raise(g, ABELE_UNSUPPORTED, "tensor '%s' has element type %s, which is not supported",
                 tensor->name ? tensor->name : "", abele_dtype_name(tensor->type.dtype));
    return ab_const(g, &tensor->type, tensor->data);
}

ab_scope *ab_new_scope(ab_graph *g, const ab_onnx_graph *graph, ab_scope *outer) {
    ab_scope *scope = AB_ALLOC(g, ab_scope, 1);
    *scope = (ab_scope){.graph = graph, .outer = outer, .values = AB_ALLOC(g, ab_names, 1)};
    for (size_t i = 0; i < graph->tensor_count; i++)
        ab_bind(g, &scope->initializers, graph->tensors[i].name, &graph->tensors[i]);
    return scope;
}

ab_value *ab_define(ab_graph *g, const ab_lowering *lowering, ab_scope *scope, const char *name,
                    ab_value *value) {
    if (scope->values == &lowering->tensors && lowering->distinct && ab_is_tensor(value) &&
        ab_names_get(lowering->distinct, name))
        value = ab_unary(g, AB_OP_COPY, value);
    if (scope->values == &lowering->tensors && !value->name) value->name = name;
    ab_bind(g, scope->values, name, value);
    return value;
}

ab_value *ab_find_name(ab_graph *g, const ab_lowering *lowering, ab_scope *scope,
                       const char *name) {
    for (; scope; scope = scope->outer) {
        ab_value *value = ab_names_get(scope->values, name);
        if (value) return value;
        const ab_onnx_tensor *tensor = ab_names_get(&scope->initializers, name);
        if (tensor) return ab_define(g, lowering, scope, name, ab_tensor_value(g, tensor));
    }
    return NULL;
}

// A lowering leaves out the outputs that it lacks, so that only reading one is an error.
ab_value *ab_look_up(ab_graph *g, const ab_lowering *lowering, ab_scope *scope, const char *name) {
    ab_value *value = ab_find_name(g, lowering, scope, name);
    if (value) return value;
    for (; scope; scope = scope->outer)
        for (size_t i = 0; i < scope->graph->node_count; i++) {
            const ab_onnx_node *node = &scope->graph->nodes[i];
            for (size_t k = 1; k < node->output_count; k++)
                if (strcmp(node->outputs[k], name) == 0)
                    ab_raise(g, ABELE_UNSUPPORTED, "output %zu ('%s') of %s is not supported", k,
                             name, ab_describe_node(g, node));
        }
    ab_raise(g, ABELE_INVALID, "the model has no tensor '%s'", name);
}

// ---- Closures ----

static bool is_small_constant(ab_graph *g, ab_value *x) {
    return ab_bytes(&x->type) <= SMALL_CONSTANT_BYTES && !x->varies && ab_known(g, x);
}

typedef struct {
    ab_call *c;
    ab_closure *closure;
    ab_names seen;
} search;

static void capture_name(search *s, const char *name) {
    ab_graph *g = s->c->g;
    if (!*name || ab_names_get(&s->seen, name)) return;
    ab_bind(g, &s->seen, name, name);
    ab_value *value = ab_find_name(g, s->c->shared->lowering, s->c->scope, name);
    if (!value) return;
    size_t count = s->closure->count;
    AB_PUSH(g, s->closure->names, count, name);
    AB_PUSH(g, s->closure->values, s->closure->count, value);
}

// Recurses over the nesting of subgraphs, which the reader bounds.
static void capture_subgraphs(search *s, const ab_onnx_node *holder) {
    for (size_t a = 0; a < holder->attr_count; a++) {
        const ab_onnx_graph *graph = holder->attrs[a].graph;
        for (size_t i = 0; graph && i < graph->node_count; i++) {
            const ab_onnx_node *node = &graph->nodes[i];
            for (size_t k = 0; k < node->input_count; k++) capture_name(s, node->inputs[k]);
            capture_subgraphs(s, node);
        }
        for (size_t i = 0; graph && i < graph->output_count; i++)
            capture_name(s, graph->outputs[i].name);
    }
}

// A constant whose gradient is wanted has passed through a copy, and must stay an operand.
static bool is_passed(ab_graph *g, ab_value *x) {
    if (!ab_is_tensor(x)) return false;
    bool may_be_wanted = ab_is_float(x->type.dtype) && x->node->op != AB_OP_CONST;
    return may_be_wanted || !is_small_constant(g, x);
}

// A weight is stored in the order that its kernel reads. Its transpose is repeated within the body,
// where it cancels against the lowering's own.
static ab_value *as_stored(ab_value *x) {
    return x->node->op == AB_OP_TRANSPOSE ? x->node->in[0] : x;
}

static ab_value *parameter_for(ab_graph *g, ab_draft *draft, ab_value *x) {
    ab_value *parameter = ab_parameter(g, draft, &as_stored(x)->type);
    return as_stored(x) == x ? parameter : ab_transpose(g, parameter, x->node->attr->order);
}

// The bodies' key holds a draw, so that each sample gets its own when a model is batched.
ab_closure ab_capture(ab_call *c) {
    ab_graph *g = c->g;
    ab_closure closure = {.outer_key = c->shared->lowering->random_key};
    capture_subgraphs(&(search){.c = c, .closure = &closure}, c->node);
    for (size_t i = 0; i < closure.count; i++)
        if (is_passed(g, closure.values[i]))
            AB_PUSH(g, closure.passed, closure.passed_count, as_stored(closure.values[i]));
    ab_value *draw = ab_random(g, closure.outer_key, c->shared->streams++, &(ab_type){0});
    ab_value *salt = ab_cast(g, ab_scale(g, draw, 0x1p56), ABELE_INT64);
    AB_PUSH(g, closure.passed, closure.passed_count, ab_add(g, closure.outer_key, salt));
    closure.draws = c->shared->draws;
    return closure;
}

int ab_passed_count(const ab_call *c, const ab_closure *closure) {
    return (int)closure->passed_count - (c->shared->draws == closure->draws);
}

ab_value **ab_lower_closed(ab_call *c, const ab_onnx_graph *graph, const ab_closure *closure,
                           ab_draft *draft, ab_value *const *inputs, ab_value *trip) {
    static const ab_onnx_graph empty;
    ab_graph *g = c->g;
    ab_scope *around = ab_new_scope(g, &empty, NULL);
    for (size_t i = 0; i < closure->count; i++) {
        ab_value *x = closure->values[i];
        AB_EXPECT(g, ab_is_tensor(x), "a body cannot read the sequence '%s'", closure->names[i]);
        ab_bind(g, around->values, closure->names[i],
                is_passed(g, x) ? parameter_for(g, draft, x) : ab_const(g, &x->type, x->data));
    }
    ab_value *key = ab_parameter(g, draft, &closure->outer_key->type);
    if (trip)
        key = ab_add(g, key, ab_mul(g, trip, ab_int_scalar(g, ABELE_INT64, 0x2545F4914F6CDD1D)));
    c->shared->lowering->random_key = key;
    ab_value **outputs = ab_lower_within(c, graph, around, inputs);
    c->shared->lowering->random_key = closure->outer_key;
    for (size_t i = 0; i < graph->output_count; i++)
        AB_EXPECT(g, ab_is_tensor(outputs[i]), "a body cannot give the sequence '%s'",
                  graph->outputs[i].name);
    return outputs;
}

bool ab_attempt_bodies(ab_call *c, void (*work)(ab_graph *g, void *context), void *context) {
    ab_value *key = c->shared->lowering->random_key;
    int gradient_depth = c->shared->gradient_depth;
    bool built = ab_attempt(c->g, work, context);
    c->shared->gradient_depth = gradient_depth;
    c->shared->lowering->random_key = key;
    return built;
}
