// abele inspect
#include <stdlib.h>
#include <string.h>

#include "survey.h"

static int by_name(const void *a, const void *b) {
    return strcmp(((const operator_use *)a)->name, ((const operator_use *)b)->name);
}

static abele_status count_operators(survey *s, abele_error *err) {
    abele_node node;
    while (abele_model_node(s->model, s->node_count, &node)) s->node_count++;
    operator_use *uses = s->operators = calloc(s->node_count + 1, sizeof *uses);
    if (!uses) return no_memory(err);
    for (; s->operator_count < s->node_count; s->operator_count++) {
        abele_model_node(s->model, s->operator_count, &node);
        const char *domain = node.domain && strcmp(node.domain, "ai.onnx") != 0 ? node.domain : "";
        operator_use *use = &uses[s->operator_count];
        if (asprintf(&use->name, "%s%s%s", domain, *domain ? "." : "", node.op) < 0)
            return no_memory(err);
        use->count = 1;
    }
    qsort(uses, s->node_count, sizeof *uses, by_name);
    s->operator_count = 0;
    for (size_t i = 0; i < s->node_count; i++) {
        if (s->operator_count && by_name(&uses[s->operator_count - 1], &uses[i]) == 0) {
            uses[s->operator_count - 1].count++;
            free(uses[i].name);
        } else {
            uses[s->operator_count++] = uses[i];
        }
    }
    return ABELE_OK;
}

// The plan points into the returned session, which may be NULL.
static abele_session *try_plan(const abele_model *model, const abele_options *options,
                               const example_inputs *inputs, attempt *a) {
    abele_session *session = NULL;
    abele_status status = abele_session_create(model, options, &session, &a->problem);
    if (status == ABELE_OK)
        status = abele_session_compile(session, options->loss ? ABELE_STEP : ABELE_RUN,
                                       inputs->tensors, inputs->count, NULL, &a->plan, &a->problem);
    a->planned = status == ABELE_OK;
    a->works = a->planned || status == ABELE_NEEDS_DATA;
    if (!a->planned) a->plan = (abele_plan){0};
    return session;
}

// A model that cannot run is shown as far as it can be, and then is an error. One that runs and
// cannot be trained is not.
static abele_status plan_and_print(const arguments *args, survey *s, abele_error *err) {
    example_inputs inputs = {0};
    abele_session *training = NULL;
    abele_options running = inference_options(args);
    abele_error *problem = &s->inference.problem;
    if (abele_model_check_operators(s->model, problem) == ABELE_OK &&
        make_examples(args, s->model, 1, &inputs, problem) == ABELE_OK)
        abele_session_free(try_plan(s->model, &running, &inputs, &s->inference));
    if (s->inference.works) {
        abele_options options = training_options(args);
        training = try_plan(s->model, &options, &inputs, &s->training);
    }
    s->batch = inputs.batch;
    (args->json ? print_survey_json : print_survey)(s);
    abele_session_free(training);
    free(inputs.tensors);
    if (s->inference.works) return ABELE_OK;
    *err = *problem;
    return err->status;
}

abele_status inspect_command(const arguments *args, const abele_model *model, abele_error *err) {
    survey s = {.model = model};
    abele_status status = count_operators(&s, err);
    if (status == ABELE_OK) status = plan_and_print(args, &s, err);
    for (size_t i = 0; i < s.operator_count; i++) free(s.operators[i].name);
    free(s.operators);
    return status;
}
