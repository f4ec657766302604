// What the ranks of a session must agree on, as lines of text. The first line that differs is
// shown to the user, so each names its subject, and causes come before their effects.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/session_ranks.h"

static void describe_names(FILE *out, const char *what, size_t index, abele_names list) {
    for (size_t i = 0; i < list.count; i++)
        fprintf(out, "'%s' in %s %zu\n", list.names[i], what, index);
}

static void describe_optimizer(FILE *out, const abele_optimizer *o) {
    const struct {
        const char *name;
        double value;
    } numbers[] = {{"optimizer of kind", o->kind},
                   {"learning rate", o->learning_rate},
                   {"weight decay", o->weight_decay},
                   {"momentum", o->momentum},
                   {"dampening", o->dampening},
                   {"velocity scaling", o->velocity_scaling},
                   {"beta1", o->beta1},
                   {"beta2", o->beta2},
                   {"alpha", o->alpha},
                   {"eps", o->eps},
                   {"largest weight norm", o->max_weight_norm},
                   {"loss scaling", o->loss_scaling},
                   {"optimizer's variants", o->variants},
                   {"accumulators of type", o->accumulator_type}};
    for (size_t i = 0; i < AB_LEN(numbers); i++)
        fprintf(out, "the %s %.15g\n", numbers[i].name, numbers[i].value);
}

static void describe_options(FILE *out, const abele_session *s) {
    static const char *const losses[] = {"none", "cross-entropy", "binary-cross-entropy", "mse",
                                         "l1",   "tensor"};
    const abele_options *o = &s->options;
    fprintf(out, "the dialect %d\nthe loss %s\n", (int)o->dialect, losses[o->loss]);
    if (o->dialect != ABELE_CAPTURED)
        fprintf(out, "the loss taken of '%s'\n", o->loss_tensor ? o->loss_tensor : "the output");
    if (o->dialect == ABELE_STANDARD) fprintf(out, "the seed %" PRIu64 "\n", o->seed);
    fprintf(out, "%" PRId64 " replicas\nan accumulation of %" PRId64 "\nthe reduction %d\n",
            o->replicas, o->accumulation, (int)o->reduction);
    fprintf(out, "sharding from %" PRId64 " elements\nthe precision %s\n", o->shard_from,
            abele_dtype_name(o->precision));
    fprintf(out, "stochastic rounding %d\nchecks of floats %d\nautomatic loss scaling %d\n",
            o->stochastic_rounding, o->check_floats, (int)o->auto_scaling.tracking);
    fprintf(out, "accumulators for each replica %d\n", o->replica_accumulators);
    if (ab_trains(s)) describe_optimizer(out, &o->optimizer);
    for (size_t i = 0; i < o->group_count; i++) {
        describe_names(out, "weight group", i, o->groups[i].weights);
        describe_optimizer(out, &o->groups[i].optimizer);
    }
    for (size_t i = 0; i < o->clipping_count; i++) {
        fprintf(out, "clipping to the norm %.15g\n", o->clippings[i].max_norm);
        describe_names(out, "clipping group", i, o->clippings[i].weights);
    }
    for (size_t i = 0; i < o->grouped_count; i++)
        for (int64_t r = 0; r < ab_all_replicas(o); r++)
            fprintf(out, "replica %" PRId64 " in group %" PRId64 " of '%s'\n", r,
                    o->grouped[i].group_of[r], o->grouped[i].name);
}

static uint64_t hash_tensor(const ab_onnx_tensor *t) {
    return t->data ? ab_hash_bytes(0, t->data, ab_bytes(&t->type)) : 0;
}

static void describe_attribute(FILE *out, const abele_session *s, const ab_onnx_node *n,
                               const ab_onnx_attr *a) {
    fprintf(out, " %s=", a->name);
    if (a->type == ABELE_ATTR_FLOAT) fprintf(out, "%.9g", a->f);
    if (a->type == ABELE_ATTR_INT) fprintf(out, "%" PRId64, a->i);
    if (a->s) fprintf(out, "%.*s", (int)strcspn(a->s, "\n"), a->s);
    if (a->graph) fprintf(out, "%zu nodes", a->graph->node_count);
    if (a->tensor && n->output_count && !ab_find_variable(s, n->outputs[0]))
        fprintf(out, "#%016" PRIx64, hash_tensor(a->tensor));
    for (size_t i = 0; a->ints && i < a->count; i++) fprintf(out, "%" PRId64 ",", a->ints[i]);
    for (size_t i = 0; a->floats && i < a->count; i++) fprintf(out, "%.9g,", a->floats[i]);
}

static void describe_nodes(FILE *out, const abele_session *s, const ab_onnx_graph *graph) {
    for (const ab_onnx_node *n = graph->nodes; n < graph->nodes + graph->node_count; n++) {
        fprintf(out, "the node %s(", n->op);
        for (size_t i = 0; i < n->input_count; i++)
            fprintf(out, "%s%s", i ? ", " : "", n->inputs[i]);
        fprintf(out, ")");
        // Attributes that begin with two underscores are notes, such as where a node was written.
        for (size_t i = 0; i < n->attr_count; i++)
            if (strncmp(n->attrs[i].name, "__", 2) != 0)
                describe_attribute(out, s, n, &n->attrs[i]);
        fprintf(out, "\n");
    }
    for (const ab_onnx_tensor *t = graph->tensors; t < graph->tensors + graph->tensor_count; t++)
        if (!ab_names_get(&s->held_names, t->name) && !ab_is_saved_state(t->name))
            fprintf(out, "the constant '%s' %s #%016" PRIx64 "\n", t->name,
                    ab_type_text(&t->type).text, hash_tensor(t));
}

char *ab_describe_session(const abele_session *s) {
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (!out) return NULL;
    describe_options(out, s);
    const ab_onnx_graph *graph = ab_model_graph(s->model);
    for (const abele_port *in = graph->inputs; in < graph->inputs + graph->input_count; in++)
        fprintf(out, "the input '%s' %s%s\n", in->name, abele_dtype_name(in->dtype),
                in->rank < 0 ? "" : ab_ints_text(in->shape, in->rank).text);
    for (size_t i = 0; i < s->variable_count; i++) {
        const ab_variable *v = s->variables[i];
        fprintf(out, "the %s '%s' %s\n", v->trained ? "weight" : "stored tensor", v->held->name,
                ab_type_text(&v->held->type).text);
    }
    for (size_t i = 0; i < s->held_count; i++) {
        const ab_held *held = s->held[i];
        fprintf(out, "the state '%s' %s, with the axes", held->name,
                ab_type_text(&held->type).text);
        for (int k = 0; k < held->type.rank; k++) fprintf(out, " %d", held->owner->order[k]);
        fprintf(out, "\n");
    }
    // A capture depends on the data that it has seen.
    if (s->options.dialect != ABELE_CAPTURED) describe_nodes(out, s, graph);
    bool failed = ferror(out);
    if (fclose(out) == 0 && !failed) return text;
    free(text);
    return NULL;
}
