// A custom operator from C, with a session that differentiates it and compiles for its data.
#include <math.h>

#include "abele/abele.h"
#include "test.h"

// y = gain * x^2, for a vector x.
static abele_status square_shape(const abele_call *call, abele_error *err) {
    if (call->inputs[0].rank != 1) {
        snprintf(err->message, sizeof err->message, "x has rank %d", call->inputs[0].rank);
        return ABELE_INVALID;
    }
    call->outputs[0] = (abele_buffer){ABELE_FLOAT32, 1, {call->inputs[0].shape[0]}, NULL};
    return ABELE_OK;
}

static abele_status square(const abele_call *call, abele_error *err) {
    const float *x = call->inputs[0].data;
    for (int64_t i = 0; i < call->inputs[0].shape[0]; i++) {
        if (isnan(x[i])) {
            snprintf(err->message, sizeof err->message, "element %d is NaN", (int)i);
            return ABELE_NOT_FINITE;
        }
        ((float *)call->outputs[0].data)[i] = call->attrs[0].f * x[i] * x[i];
    }
    return ABELE_OK;
}

static abele_status square_gradient(const abele_call *call, abele_error *err) {
    (void)err;
    const float *x = call->inputs[0].data, *dy = call->output_gradients[0].data;
    for (int64_t i = 0; i < call->inputs[0].shape[0]; i++)
        ((float *)call->input_gradients[0].data)[i] = 2 * call->attrs[0].f * x[i] * dy[i];
    return ABELE_OK;
}

static abele_status add(abele_model *model, const char *domain, const char *op,
                        const char *const *inputs, size_t count, const char *output,
                        const abele_attr *attr, abele_error *err) {
    abele_node node = {op, domain, output, count, 1, inputs, &output};
    return abele_model_add_node(model, &node, attr, attr != NULL, err);
}

// y = Square(Reshape(x, shape))
static abele_status open_session(abele_session **session, abele_error *err) {
    abele_operator op = {"org.example", "Square", square_shape, square, square_gradient, NULL};
    AB_TRY(abele_register_operator(&op, err));
    abele_model *model;
    AB_TRY(abele_model_create(21, &model, err));
    const abele_attr gain = {"gain", ABELE_ATTR_FLOAT, .f = 3};
    bool failed =
        abele_model_add_input(model, &(abele_port){"x", ABELE_FLOAT32, .rank = -1}, err) ||
        abele_model_add_input(model, &(abele_port){"shape", ABELE_INT64, .rank = -1}, err) ||
        add(model, "", "Reshape", (const char *[]){"x", "shape"}, 2, "flat", NULL, err) ||
        add(model, "org.example", "Square", (const char *[]){"flat"}, 1, "y", &gain, err) ||
        abele_session_create(model, NULL, session, err) ||
        abele_session_watch(*session, "y", err) || abele_session_watch_gradient(*session, "x", err);
    abele_model_free(model);
    return failed ? err->status : ABELE_OK;
}

static void test_values_gradients_and_failures(ab_test *t) {
    abele_session *session = NULL;
    abele_error err;
    AB_REQUIRE(t, open_session(&session, &err) == ABELE_OK, "%s", err.message);
    float x[] = {1, -2};
    abele_tensor inputs[] = {{"x", ABELE_FLOAT32, 2, {1, 2}, x},
                             {"shape", ABELE_INT64, 1, {1}, (int64_t[]){-1, 1}}};
    abele_tensor upstream = {"y", ABELE_FLOAT32, 1, {2}, (float[]){10, 100}}, y, dx;
    bool ran = !abele_session_backward(session, inputs, 2, &upstream, 1, &err) &&
               !abele_session_read(session, "y", &y, &err) &&
               !abele_session_read_gradient(session, "x", &dx, &err);
    AB_CHECK(t, ran, "%s", err.message);
    AB_CHECK(t, ran && ((const float *)y.data)[1] == 12, "y is wrong");
    AB_CHECK(t, ran && dx.rank == 2 && ((const float *)dx.data)[1] == -1200, "dx is wrong");

    x[1] = NAN;
    abele_status status = abele_session_run(session, inputs, 2, &err);
    AB_CHECK(t,
             status == ABELE_NOT_FINITE &&
                 !strcmp(err.message, "node 'y' (Square): element 1 is NaN"),
             "%s", err.message);
    inputs[1].shape[0] = 2;
    status = abele_session_run(session, inputs, 2, &err);
    AB_CHECK(t, status == ABELE_INVALID && strstr(err.message, "x has rank 2"), "%s", err.message);
    inputs[1].data = NULL;
    status = abele_session_compile(session, ABELE_RUN, inputs, 2, NULL, NULL, &err);
    AB_CHECK(t, status == ABELE_NEEDS_DATA, "%s", err.message);
    abele_session_free(session);
}

static void test_registering_needs_a_name_and_callbacks(ab_test *t) {
    const abele_operator cases[] = {{"org.example", "", square_shape, square, NULL, NULL},
                                    {"org.example", "Square", NULL, square, NULL, NULL},
                                    {NULL, "Relu", square_shape, square, NULL, NULL}};
    for (size_t i = 0; i < AB_LEN(cases); i++)
        AB_CHECK(t, abele_register_operator(&cases[i], NULL) == ABELE_INVALID, "case %zu", i);
}

AB_TEST_MAIN(test_values_gradients_and_failures, test_registering_needs_a_name_and_callbacks)
