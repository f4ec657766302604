// The text form, the verifier and the shape rules.
#include "support/program.h"
#include "test.h"

#define F32(...) AB_SHAPE(ABELE_FLOAT32, __VA_ARGS__)

static ab_value *input(ab_trial *t, ab_type type) { return ab_trial_input(t, type, -1, 1); }

static void layer(ab_graph *g, ab_trial *t) {
    ab_value *x = input(t, F32(2, 3)),
             *w = ab_transpose(g, input(t, F32(4, 3)), (const int[]){1, 0});
    ab_value *half = ab_number(g, x, 0.5);
    g->origin = "node 'fc' (Gemm)";
    ab_trial_output(t, ab_mul(g, ab_matmul(g, x, w), half));
}

static void print(ab_graph *g, void *text) { *(const char **)text = ab_graph_text(g); }

static void test_text_form(ab_test *t) {
    ab_trial trial = {.build = layer};
    const char *text = "";
    if (ab_trial_start(&trial) == ABELE_OK) ab_graph_try(&trial.graph, print, (void *)&text, NULL);
    AB_CHECK(t,
             strcmp(text, "%0: float32[2, 3] = input() #0\n"
                          "%1: float32[4, 3] = input() #1\n"
                          "%2: float32[] = const() 0.5\n"
                          "%3: float32[3, 4] strides=[1, 3] = transpose(%1) axes=[1, 0]\n"
                          "%4: float32[2, 4] = fused(%0, %3, %2) {\n"
                          "    %5: float32[2, 4] = matmul(%0, %3)  ; node 'fc' (Gemm)\n"
                          "    %6: float32[2, 4] = mul(%5, %2)  ; node 'fc' (Gemm)\n"
                          "} -> %6\n"
                          "output(%4) #0  ; node 'fc' (Gemm)\n") == 0,
             "got\n%s", text);
    ab_trial_free(&trial);
}

static void break_and_verify(ab_graph *g, void *context) {
    ab_node **nodes = g->main.nodes, *fused = nodes[4];
    switch (*(const int *)context) {
    case 0: nodes[3]->in[0] = fused->out; break;
    case 1: nodes[3]->out->type.dim[0] = 5; break;
    case 2: fused->in_count--; break;
    case 3: nodes[5]->in[0] = fused->body->results[0]; break;
    case 4: nodes[3]->out->offset = 1; break;
    case 5: nodes[1] = nodes[0]; break;
    default: fused->body->results[0] = nodes[2]->out;
    }
    ab_verify(g);
}

static void test_verifier(ab_test *t) {
    static const char *const faults[] = {
        "not defined before",  "wrong type",        "not defined before", "not defined before",
        "outside its storage", "defined elsewhere", "does not give"};
    for (int i = 0; i < (int)AB_LEN(faults); i++) {
        ab_trial trial = {.build = layer};
        if (ab_trial_start(&trial) == ABELE_OK)
            ab_graph_try(&trial.graph, break_and_verify, &i, &trial.err);
        AB_CHECK(t, strstr(trial.err.message, faults[i]), "fault %d: '%s'", i, trial.err.message);
        ab_trial_free(&trial);
    }
}

static void misuse(ab_graph *g, ab_trial *t) {
    ab_value *x = input(t, F32(2, 3)), *index = ab_int_scalar(g, ABELE_INT64, 3);
    g->origin = "here";
    switch (*(const int *)t->context) {
    case 0: ab_add(g, x, input(t, F32(2))); break;
    case 1: ab_add(g, x, index); break;
    case 2: ab_matmul(g, x, x); break;
    case 3: ab_reshape(g, x, &F32(7)); break;
    case 4: ab_slice_axis(g, x, 1, 2, 2); break;
    case 5: ab_broadcast(g, x, &F32((int64_t)1 << 50, 2, 3)); break;
    case 6: ab_trial_output(t, ab_gather(g, x, index, 1)); break;
    default:
        ab_trial_output(t, ab_gather(g, x, ab_trial_input(t, AB_SHAPE(ABELE_INT32, 1), -3, -2), 0));
    }
}

static void test_errors_name_the_place_and_the_values(ab_test *t) {
    static const char *const messages[] = {
        "here: the shapes [2, 3] and [2] do not broadcast",
        "here: the operands float32[2, 3] and int64[] differ in element type",
        "here: float32[2, 3] and float32[2, 3] cannot be multiplied as matrices",
        "here: float32[2, 3] cannot be reshaped to [7]",
        "here: 2 elements from 2 in steps of 1 do not fit axis 1 of float32[2, 3]",
        "here: shape [1125899906842624, 2, 3] has too many elements",
        "here: index 3 is outside an axis of size 3",
        "here: index -3 is outside an axis of size 2",
    };
    for (int i = 0; i < (int)AB_LEN(messages); i++) {
        ab_trial trial = {.build = misuse, .context = &i};
        AB_CHECK(t,
                 ab_trial_start(&trial) == ABELE_INVALID &&
                     strcmp(trial.err.message, messages[i]) == 0,
                 "case %d: '%s'", i, trial.err.message);
        ab_trial_free(&trial);
    }
}

AB_TEST_MAIN(test_text_form, test_verifier, test_errors_name_the_place_and_the_values)
