// What `abele inspect` finds out about a model, and its two printed forms.
#ifndef AB_CLI_SURVEY_H
#define AB_CLI_SURVEY_H

#include "commands.h"

typedef struct {
    char *name; // "Conv", or "com.microsoft.Gelu"
    size_t count;
} operator_use;

typedef struct {
    bool works, planned; // there is no plan where a shape depends on the data
    abele_plan plan;
    abele_error problem; // why not
} attempt;

typedef struct {
    const abele_model *model;
    operator_use *operators; // by name
    size_t operator_count, node_count;
    int64_t batch;
    attempt inference, training;
} survey;

enum { MEMORY_PARTS = 6 };

typedef struct {
    const char *name;
    size_t bytes;
} memory_part;

// The last part is the total.
static inline memory_part part_of(const abele_plan *plan, size_t index) {
    const memory_part parts[MEMORY_PARTS] = {
        {"weights", plan->weight_bytes},     {"optimizer", plan->optimizer_bytes},
        {"constants", plan->constant_bytes}, {"activations", plan->activation_bytes},
        {"scratch", plan->scratch_bytes},    {"total", planned_bytes(plan)},
    };
    return parts[index];
}

static inline const char *role_name(abele_role role) {
    return role == ABELE_WEIGHT ? "weight" : role == ABELE_STATISTIC ? "statistic" : "constant";
}

typedef bool port_fn(const abele_model *model, size_t index, abele_port *out);

void print_survey(const survey *s);
void print_survey_json(const survey *s);

#endif
