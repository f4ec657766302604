// Comparing what a model's programs compute: optimised, unoptimised and in float64.
//
// How far rounding may part them depends on the model. So where they differ, the float64 twin is
// run again with the rounding of the model's types, and with noise of that size. Only a difference
// well beyond what that does is a fault.
#include <math.h>

#include "autodiff/autodiff.h"
#include "base/element.h"
#include "check/check.h"
#include "check/trial.h"
#include "check/twin.h"
#include "ir/build.h"
#include "onnx/lower/scope.h"

// Each pair shakes the same numbers in opposite ways, so one of the two crosses a kink that is
// near.
static const ab_noise noises[] = {{0, 0, 0},   {1, 8, 0},  {1, -8, 0}, {2, 64, 0},
                                  {2, -64, 0}, {3, 64, 0}, {3, -64, 0}};
#define BEYOND 4 // times the effect of the noise

typedef struct {
    const char *name;
    bool is_gradient;
    abele_dtype dtype; // in the model
    ab_type type;
    const void *data;
} tensor;

// The outputs of a program, and then its gradients.
typedef struct {
    ab_trial trial;
    bool is_twin;
    ab_noise *noise;
    ab_arena *arena;
    tensor *tensors;
    size_t count;
    double epsilon; // of its coarsest type
} outcome;

// ---- Computing ----

static ab_value **emit_results(ab_graph *g, outcome *o) {
    const ab_trial *t = &o->trial;
    const ab_subject *s = t->subject;
    size_t most = t->output_count + s->source_count;
    ab_value **values = AB_ALLOC(g, ab_value *, most), **gradients = AB_ALLOC(g, ab_value *, most);
    o->tensors = ab_need(g, AB_NEW(o->arena, tensor, most));
    for (; o->count < t->output_count; o->count++) {
        ab_value *y = values[o->count] = t->outputs[o->count].value;
        o->tensors[o->count].name = t->outputs[o->count].name;
        if (ab_is_float(y->type.dtype)) gradients[o->count] = ab_upstream(g, t, o->count, y);
    }
    ab_value **found = gradients + t->output_count;
    ab_backpropagate(g, (ab_tape){0}, (ab_gradients){values, gradients, t->output_count},
                     (ab_gradients){t->leaves, found, s->source_count});
    for (size_t i = 0; i < s->source_count; i++) {
        const ab_subject_input *source = &s->sources[i];
        if (!source->is_leaf) continue;
        ab_value *dx = found[i] ? found[i] : ab_full(g, &source->type, 0);
        values[o->count] = source->order ? ab_untranspose(g, dx, source->order) : dx;
        o->tensors[o->count++] = (tensor){.name = source->name, .is_gradient = true};
    }
    return values;
}

static void compute(ab_graph *g, void *context) {
    outcome *o = context;
    for (size_t i = 0; i < g->main.count; i++)
        o->epsilon = fmax(o->epsilon, ab_coarsest(g->main.nodes[i], false));
    ab_value **values = emit_results(g, o);
    ab_twin twin = ab_make_twin(g, 1);
    twin.noise = o->noise;
    const ab_region model = g->main;
    for (size_t i = 0; o->is_twin && i < model.count; i++)
        ab_emit_twin(g, &twin, model.nodes[i], NULL);
    g->origin = NULL;
    for (size_t i = 0; i < o->count; i++) {
        ab_value *x = ab_twin_of(&twin, values[i]).at[AB_BASE];
        o->tensors[i].dtype = values[i]->type.dtype;
        o->tensors[i].type = x->type;
        ab_output(g, x, i);
    }
    ab_device *device = o->trial.subject->device;
    unsigned passes = o->is_twin ? AB_PASS_REUSE : o->trial.passes;
    ab_program program = ab_compile(g, device, &o->trial.memory, o->count, passes);
    abele_status status = ab_program_run(&program, device, &o->trial.memory, g->err);
    if (status != ABELE_OK) ab_reraise(g, status);
    for (size_t i = 0; i < o->count; i++)
        o->tensors[i].data = ab_need(
            g, ab_arena_copy(o->arena, ab_at(program.outputs[i]), ab_bytes(&o->tensors[i].type)));
}

// ---- Measuring ----

typedef struct {
    double size, scale; // the largest difference, and the largest finite element
    int64_t at;         // of that difference, or -1 where the shapes differ
    double got, wanted;
} gap;

// With `lenient`, elements that are not finite on either side are passed over.
static gap measure(const tensor *got, const tensor *wanted, bool lenient) {
    if (!ab_same_shape(&got->type, &wanted->type)) return (gap){.size = INFINITY, .at = -1};
    gap worst = {0};
    bool is_real = ab_is_float(got->dtype);
    for (int64_t i = 0, count = ab_elements(&got->type); i < count; i++) {
        double x = ab_load_real(got->data, got->type.dtype, i);
        double y = ab_load_real(wanted->data, wanted->type.dtype, i), size = fabs(x - y);
        if (!is_real)
            size =
                ab_load_int(got->data, got->dtype, i) != ab_load_int(wanted->data, got->dtype, i);
        else if (!isfinite(size))
            size =
                lenient || x == y || !isfinite(got->is_gradient ? y : 0) || (isnan(x) && isnan(y))
                    ? 0
                    : INFINITY;
        if (is_real && isfinite(y)) worst.scale = fmax(worst.scale, fabs(y));
        if (size > worst.size) worst = (gap){size, worst.scale, i, x, y};
    }
    return worst;
}

static bool has_finite_outputs(const outcome *o) {
    for (const tensor *t = o->tensors; t < o->tensors + o->count && !t->is_gradient; t++)
        for (int64_t i = 0, count = ab_elements(&t->type); i < count; i++)
            if (!isfinite(ab_load_real(t->data, t->type.dtype, i))) return false;
    return true;
}

// ---- Comparing ----

typedef struct {
    ab_subject *subject;
    size_t cut;
    ab_arena arena;
    outcome optimised, plain, twin;
    bool finite, has_twin;
    double *spread; // for each tensor, the most that noise has changed it
    size_t noises_tried;
} comparison;

static abele_status run(comparison *c, outcome *o, abele_error *err) {
    o->trial.subject = c->subject;
    o->trial.cut = c->cut;
    o->trial.opening = o->is_twin ? AB_OPEN_WHILES : AB_OPEN_NOTHING;
    return ab_try(&o->trial, compute, o, err);
}

// Noise that changes a shape or fails a guard could explain anything.
static abele_status try_noise(comparison *c, abele_error *err) {
    ab_arena arena = {0};
    ab_noise noise = noises[c->noises_tried++];
    outcome noisy = {.is_twin = true, .noise = &noise, .arena = &arena};
    abele_status status = c->has_twin ? run(c, &noisy, err) : ABELE_NEEDS_DATA;
    for (size_t i = 0; i < c->plain.count; i++) {
        double size = status == ABELE_OK
                          ? measure(&noisy.tensors[i], &c->twin.tensors[i], !c->finite).size
                          : INFINITY;
        c->spread[i] = fmax(c->spread[i], size);
    }
    ab_arena_free(&arena);
    return ab_is_refusal(status) ? ABELE_OK : status;
}

static void describe(abele_check_report *report, const tensor *got, const tensor *wanted,
                     const gap *d, const char *here, const char *there) {
    const char *what = got->is_gradient ? "the gradient by " : "";
    report->agrees = false;
    if (d->at < 0) {
        ab_report(report, NULL, "%s'%s' has the shape %s %s, but %s %s", what, got->name,
                  ab_shape_text(&got->type).text, here, ab_shape_text(&wanted->type).text, there);
        return;
    }
    int64_t index[AB_MAX_RANK], rest = d->at;
    for (int i = got->type.rank; i-- > 0; rest /= got->type.dim[i])
        index[i] = rest % got->type.dim[i];
    ab_report(report, NULL, "element %s of %s'%s' is %.7g %s, but %.7g %s",
              ab_ints_text(index, got->type.rank).text, what, got->name, d->got, here, d->wanted,
              there);
}

static abele_status compare_tensor(comparison *c, size_t i, bool with_twin,
                                   abele_check_report *report, abele_error *err) {
    const tensor *got = &(with_twin ? &c->plain : &c->optimised)->tensors[i];
    const tensor *wanted = &(with_twin ? &c->twin : &c->plain)->tensors[i];
    gap d = measure(got, wanted, got->is_gradient && !c->finite);
    double epsilon = c->plain.epsilon;
    double allowed = d.scale * (epsilon > 1e-4 ? 4 * epsilon : 512 * epsilon);
    // Overflow on the way to a gradient is rounding too, but nobody wants it.
    bool is_lost = with_twin && isinf(d.size) && fabs(d.wanted) < 1 / epsilon;
    while (!is_lost && d.size > allowed + BEYOND * c->spread[i] && c->noises_tried < AB_LEN(noises))
        AB_TRY(try_noise(c, err));
    if (is_lost || d.size > allowed + BEYOND * c->spread[i])
        describe(report, got, wanted, &d, with_twin ? "in the model's own types" : "when optimised",
                 with_twin ? "in float64" : "when not");
    return ABELE_OK;
}

static abele_status compare_all(comparison *c, abele_check_report *report, abele_error *err) {
    c->optimised = (outcome){.trial.passes = AB_PASS_ALL, .arena = &c->arena};
    c->plain = (outcome){.arena = &c->arena};
    c->twin = (outcome){.is_twin = true, .arena = &c->arena};
    AB_TRY(run(c, &c->plain, err));
    AB_TRY(run(c, &c->optimised, err));
    abele_status status = run(c, &c->twin, err);
    c->has_twin = status == ABELE_OK;
    if (!c->has_twin && !ab_is_refusal(status)) return status;
    if (c->optimised.count != c->plain.count) {
        report->agrees = false;
        ab_report(report, NULL, "there are %zu results when optimised, but %zu when not",
                  c->optimised.count, c->plain.count);
        return ABELE_OK;
    }
    c->finite = has_finite_outputs(&c->plain);
    report->finite &= c->finite;
    c->spread = AB_NEW(&c->arena, double, c->plain.count);
    if (!c->spread) return ab_no_memory(err);
    for (size_t i = 0; report->agrees && i < c->plain.count; i++) {
        if (c->has_twin && c->plain.tensors[i].is_gradient)
            AB_TRY(compare_tensor(c, i, true, report, err));
        if (report->agrees) AB_TRY(compare_tensor(c, i, false, report, err));
    }
    return ABELE_OK;
}

static abele_status compare(ab_subject *s, size_t cut, abele_check_report *report,
                            abele_error *err) {
    comparison c = {.subject = s, .cut = cut};
    abele_status status = compare_all(&c, report, err);
    ab_arena_free(&c.arena);
    return status;
}

typedef struct {
    const ab_onnx_node *node;
    abele_check_report *report;
} naming;

static void name_node(ab_graph *g, void *context) {
    const naming *job = context;
    ab_report(job->report, ab_describe_node(g, job->node), "%s", job->report->message);
}

abele_status ab_check_programs(ab_subject *s, abele_check_report *report, abele_error *err) {
    AB_TRY(compare(s, 0, report, err));
    const ab_onnx_graph *graph = ab_model_graph(s->model);
    if (report->agrees || graph->node_count == 0) return ABELE_OK;
    // Optimisations span nodes, so it is the model's beginnings that are compared.
    size_t right = 0, wrong = graph->node_count;
    while (wrong - right > 1) {
        size_t cut = right + (wrong - right) / 2;
        abele_check_report part = {.agrees = true};
        AB_TRY(compare(s, cut, &part, err));
        *(part.agrees ? &right : &wrong) = cut;
        if (!part.agrees) ab_report(report, NULL, "%s", part.message);
    }
    ab_graph scratch = {0};
    abele_status status =
        ab_graph_try(&scratch, name_node, &(naming){&graph->nodes[wrong - 1], report}, err);
    ab_arena_free(&scratch.arena);
    return status;
}
