// The survey for programs: one JSON object, with an item of each list to a line.
#include "survey.h"

static void start_item(size_t index) { printf("%s\n    ", index ? "," : ""); }

// Opens an object. `names` may be NULL when every dimension is fixed.
static void put_tensor(const char *name, abele_dtype dtype, int rank, const int64_t *shape,
                       const char *const *names) {
    printf("{\"name\": ");
    put_json(name);
    printf(", \"dtype\": ");
    put_json(dtype == ABELE_NO_TYPE ? NULL : abele_dtype_name(dtype));
    printf(", \"shape\": %s", rank < 0 ? "null" : "[");
    for (int i = 0; i < rank; i++) {
        if (i) printf(", ");
        if (shape[i] >= 0)
            printf("%" PRId64, shape[i]);
        else
            put_json(names ? names[i] : NULL);
    }
    if (rank >= 0) printf("]");
}

static void put_ports(const char *key, const abele_model *model, port_fn *get) {
    printf("  \"%s\": [", key);
    abele_port port;
    for (size_t i = 0; get(model, i, &port); i++) {
        start_item(i);
        put_tensor(port.name, port.dtype, port.rank, port.shape, port.dim_names);
        printf("%s%s}", port.is_sequence ? ", \"sequence\": true" : "",
               port.is_optional ? ", \"optional\": true" : "");
    }
    printf("],\n");
}

static void put_operators(const survey *s) {
    printf("  \"operators\": {");
    for (size_t i = 0; i < s->operator_count; i++) {
        start_item(i);
        put_json(s->operators[i].name);
        printf(": %zu", s->operators[i].count);
    }
    printf("},\n");
}

static void put_stored(const abele_model *model) {
    printf("  \"stored\": [");
    abele_stored stored;
    const abele_tensor *tensor = &stored.tensor;
    for (size_t i = 0; abele_model_stored(model, i, &stored); i++) {
        start_item(i);
        put_tensor(tensor->name, tensor->dtype, tensor->rank, tensor->shape, NULL);
        printf(", \"role\": \"%s\", \"trained\": %s, \"reason\": ", role_name(stored.role),
               stored.trained ? "true" : "false");
        put_json(stored.reason);
        printf("}");
    }
    printf("],\n  \"trained_values\": %" PRId64 ",\n", count_trained(model).values);
}

static void put_plan(const char *key, const attempt *a) {
    printf(",\n    \"%s\": %s", key, a->planned ? "{" : "null");
    for (size_t i = 0; a->planned && i < MEMORY_PARTS; i++) {
        memory_part part = part_of(&a->plan, i);
        printf("\"%s\": %zu%s", part.name, part.bytes, i + 1 < MEMORY_PARTS ? ", " : "}");
    }
}

void print_survey_json(const survey *s) {
    printf("{\n  \"opset\": %d,\n", abele_model_opset(s->model));
    put_ports("inputs", s->model, abele_model_input);
    put_ports("outputs", s->model, abele_model_output);
    put_operators(s);
    put_stored(s->model);
    printf("  \"memory\": {\n    \"batch\": %" PRId64, s->batch);
    put_plan("inference", &s->inference);
    put_plan("training", &s->training);
    printf("},\n  \"unreached\": [");
    for (size_t i = 0; i < s->training.plan.unreached_count; i++) {
        start_item(i);
        put_json(s->training.plan.unreached[i]);
    }
    printf("],\n  \"warnings\": [");
    for (size_t i = 0; abele_model_warning(s->model, i); i++) {
        start_item(i);
        put_json(abele_model_warning(s->model, i));
    }
    printf("],\n  \"error\": ");
    const attempt *failed = s->inference.works ? &s->training : &s->inference;
    put_json(failed->works ? NULL : failed->problem.message);
    printf("\n}\n");
}
