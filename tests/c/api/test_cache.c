// Sessions that share a cache folder.
#include "api/network.h"
#include "support/folder.h"

static const float one = 1;
static const abele_tensor constant = {"constant", ABELE_FLOAT32, 0, {0}, &one};

static abele_status train(bool writes, int64_t batch, abele_plan *plan, abele_error *err) {
    abele_options options = {.loss = ABELE_LOSS_CROSS_ENTROPY,
                             .optimizer = abele_optimizer_defaults(ABELE_SGD),
                             .threads = 1,
                             .accumulation = 2,
                             .dialect = ABELE_CAPTURED,
                             .cache_folder = "."};
    abele_tensor images = ab_network_images(batch), labels = ab_network_labels(batch);
    abele_model *model = ab_network_model(err);
    abele_session *session = NULL;
    bool failed = !model || abele_model_add_constant(model, &constant, err) ||
                  abele_session_create(model, &options, &session, err) ||
                  (writes && abele_session_write(session, &constant, err)) ||
                  abele_session_compile(session, ABELE_STEP, &images, 1, &labels, plan, err) ||
                  abele_session_reserve(session, err) ||
                  ab_network_step(session, batch, NULL, err) ||
                  ab_network_step(session, batch, NULL, err);
    abele_session_free(session);
    abele_model_free(model);
    return failed ? err->status : ABELE_OK;
}

// Two batch sizes have a step each, and one update. That of the first session knows of more state.
AB_FOLDER_TEST(test_an_update_of_other_state_spares_the_step, 3) {
    static const struct {
        bool writes;
        int64_t batch;
        bool from_cache;
    } cases[] = {{true, 2, false}, {false, 2, true}, {false, 3, false}, {false, 3, true}};
    for (size_t i = 0; i < AB_LEN(cases); i++) {
        abele_error err = {0};
        abele_plan plan = {0};
        abele_status status = train(cases[i].writes, cases[i].batch, &plan, &err);
        AB_CHECK(t, status == ABELE_OK && plan.from_cache == cases[i].from_cache, "case %zu: '%s'",
                 i, err.message);
    }
}

AB_TEST_MAIN(test_an_update_of_other_state_spares_the_step)
