#include "support/program.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "autodiff/autodiff.h"
#include "base/element.h"
#include "base/random.h"

extern const ab_isa ab_isa_wide;

int64_t ab_roll(ab_dice *dice, int64_t low, int64_t high) {
    return low + (int64_t)(ab_random_bits(dice->seed, dice->drawn++) % (uint64_t)(high - low + 1));
}

static void *random_data(ab_trial *trial, const ab_type *type, double low, double high) {
    void *data = AB_ALLOC(&trial->graph, char, ab_bytes(type));
    uint64_t key = (uint64_t)ab_roll(&trial->dice, 0, INT32_MAX);
    for (int64_t i = 0, count = ab_elements(type); i < count; i++) {
        float value = (float)(low + (high - low) * ab_random_unit(key, (uint64_t)i));
        ab_store_real(data, type->dtype, i, ab_is_float(type->dtype) ? value : floorf(value));
    }
    return data;
}

ab_value *ab_trial_input(ab_trial *trial, ab_type type, double low, double high) {
    AB_EXPECT(&trial->graph, trial->input_count < AB_TEST_MAX_TENSORS, "too many inputs");
    trial->inputs[trial->input_count] = random_data(trial, &type, low, high);
    trial->input_types[trial->input_count] = type;
    return ab_input(&trial->graph, &type, trial->input_count++);
}

ab_value *ab_trial_state(ab_trial *trial, ab_type type, double low, double high) {
    trial->states[trial->state_count] = random_data(trial, &type, low, high);
    return ab_state(&trial->graph, &type, trial->state_count++);
}

void ab_trial_output(ab_trial *trial, ab_value *x) {
    AB_EXPECT(&trial->graph, trial->output_count < AB_TEST_MAX_TENSORS, "too many outputs");
    trial->output_types[trial->output_count] = x->type;
    ab_output(&trial->graph, x, trial->output_count++);
}

void ab_differentiate(ab_graph *g, ab_value *loss, ab_value *const *wanted, size_t count,
                      ab_value **gradients) {
    ab_value *ones = ab_full(g, &loss->type, 1);
    ab_backpropagate(g, (ab_tape){0}, (ab_gradients){&loss, &ones, 1},
                     (ab_gradients){wanted, gradients, count});
}

void ab_trial_gradients(ab_trial *trial, ab_value *y, ab_value *const *wanted, size_t count) {
    ab_graph *g = &trial->graph;
    ab_value *gradients[AB_TEST_MAX_TENSORS];
    ab_value *weighted = ab_mul(g, y, ab_trial_input(trial, y->type, -1, 1));
    g->part = AB_BACKWARD;
    ab_differentiate(g, weighted, wanted, count, gradients);
    for (size_t i = 0; i < count; i++)
        ab_trial_output(trial, gradients[i] ? gradients[i] : ab_full(g, &wanted[i]->type, 0));
}

static void compile(ab_graph *g, void *context) {
    ab_trial *trial = context;
    trial->build(g, trial);
    trial->memory = (ab_memory){
        .inputs = trial->inputs, .states = trial->states, .state_count = trial->state_count};
    trial->program = ab_compile(g, trial->device, &trial->memory, trial->output_count,
                                AB_PASS_ALL & ~trial->disabled);
}

abele_status ab_trial_rerun(ab_trial *trial) {
    // Whatever a kernel fails to write shows as NaN.
    if (ab_buffer_reserve(&trial->memory.arena, &trial->memory.arena_bytes,
                          trial->program.arena_bytes))
        memset(trial->memory.arena, 0xff, trial->memory.arena_bytes);
    return ab_program_run(&trial->program, trial->device, &trial->memory, &trial->err);
}

abele_status ab_trial_start(ab_trial *trial) {
    AB_TRY(ab_cpu_open_with(trial->isa ? trial->isa : ab_available_isa(0),
                            trial->threads ? trial->threads : 1, &trial->device, &trial->err));
    trial->graph.evaluate = trial->device->evaluate;
    AB_TRY(ab_graph_try(&trial->graph, compile, trial, &trial->err));
    return ab_trial_rerun(trial);
}

void ab_trial_free(ab_trial *trial) {
    if (trial->device) trial->device->close(trial->device);
    ab_buffer_free(trial->memory.arena, trial->memory.arena_bytes);
    ab_arena_free(&trial->graph.arena);
}

double ab_trial_result(const ab_trial *trial, size_t output, int64_t index) {
    return ab_load_real(ab_at(trial->program.outputs[output]), trial->output_types[output].dtype,
                        index);
}

double ab_trial_distance(const ab_trial *got, const ab_trial *wanted) {
    double worst = 0;
    for (size_t k = 0; k < wanted->output_count; k++) {
        if (!ab_same_shape(&got->output_types[k], &wanted->output_types[k])) return INFINITY;
        double size = 1, apart = 0;
        for (int64_t i = 0, count = ab_elements(&wanted->output_types[k]); i < count; i++) {
            double a = ab_trial_result(got, k, i), b = ab_trial_result(wanted, k, i);
            if (isnan(a) != isnan(b)) return INFINITY;
            if (isfinite(b)) size = fmax(size, fabs(b));
            if (a != b) apart = fmax(apart, fabs(a - b));
        }
        worst = fmax(worst, apart / size);
    }
    return worst;
}

int ab_trial_count(const ab_trial *trial, ab_op op) {
    int count = 0;
    for (size_t i = 0; i < trial->graph.main.count; i++)
        count += trial->graph.main.nodes[i]->op == op;
    return count;
}

const ab_isa *ab_test_isa(size_t index) {
    const char *only = getenv("ABELE_TEST_ISA");
    const ab_isa *isa = ab_available_isa(index);
    if (only) return index == 0 && strcmp(isa->name, only) == 0 ? isa : NULL;
    return isa || !ab_available_isa(index - 1) ? isa : &ab_isa_wide;
}

uint64_t ab_test_cases(uint64_t sample) {
    const char *full = getenv("ABELE_TEST_FULL");
    uint64_t cases = full && *full ? 10 * sample : sample;
    return getenv("ABELE_TEST_ISA") ? cases / 4 : cases;
}
