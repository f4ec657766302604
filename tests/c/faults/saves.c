#include "faults/saves.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

// ---- Models ----

abele_status ab_lower_the_limit(ab_world *w, abele_error *err) {
    (void)w;
    return setenv("ABELE_EXTERNAL_DATA_ABOVE", "1000", 1) ? ab_no_memory(err) : ABELE_OK;
}

static abele_status lift_the_limit(ab_world *w, abele_error *err) {
    (void)w;
    return unsetenv("ABELE_EXTERNAL_DATA_ABOVE") ? ab_no_memory(err) : ABELE_OK;
}

static abele_status replace_model(ab_world *w, bool linked, abele_error *err) {
    abele_model *model;
    AB_TRY((linked ? abele_model_load_linked : abele_model_load)("out", &model, err));
    ab_close_world(w);
    w->model = model;
    return ABELE_OK;
}

abele_status ab_load_model(ab_world *w, abele_error *err) { return replace_model(w, false, err); }
static abele_status load_linked(ab_world *w, abele_error *err) {
    return replace_model(w, true, err);
}

abele_status ab_save_session(ab_world *w, abele_error *err) {
    return abele_session_save(w->session, "out", err);
}

static abele_status save_state(ab_world *w, abele_error *err) {
    return abele_session_save_state(w->session, NULL, NULL, "out", err);
}

// Stands for training, and costs no compile.
static abele_status change(ab_world *w, abele_error *err) {
    abele_tensor matrix = {"matrix", ABELE_FLOAT32, 2, {AB_WIDTH, AB_CLASSES}, NULL};
    matrix.data = (const float *)ab_images(AB_SAMPLES).data + 1;
    AB_TRY(abele_session_write(w->session, &matrix, err));
    return abele_session_write(w->session,
                               &(abele_tensor){"bias", ABELE_FLOAT32, 1, {4}, matrix.data}, err);
}

// Saves the model, and goes on from that file.
static abele_status save_and_change(ab_world *w, abele_error *err) {
    AB_TRY(abele_model_save(w->model, "out", err));
    AB_TRY(load_linked(w, err));
    AB_TRY(ab_make_session(w, err));
    return change(w, err);
}

static abele_status link_from_afar(ab_world *w, abele_error *err) {
    (void)w;
    if (mkdir("far", 0700) == 0 && symlink("far/model", "out") == 0) return ABELE_OK;
    return ab_fail(err, ABELE_IO, "cannot make the link");
}

static abele_status name_a_location(ab_world *w, abele_error *err) {
    return abele_model_link(w->model, (const char *[]){"matrix", "bias"}, 2, "named", err);
}

// The model is the same bytes before and after, so the one rename of its data is the whole save.
static abele_status save_once(ab_world *w, abele_error *err) {
    AB_TRY(ab_make_session(w, err));
    AB_TRY(ab_save_session(w, err));
    return change(w, err);
}

// ---- State ----

static abele_status save_checkpoint(ab_world *w, abele_error *err) {
    return abele_session_save_checkpoint(w->session, "out", err);
}

static abele_status load_checkpoint(ab_world *w, abele_error *err) {
    return abele_session_load_checkpoint(w->session, "out", err);
}

static abele_status save_weights(ab_world *w, abele_error *err) {
    return abele_session_save_weights(w->session, "out", err);
}

static abele_status load_weights(ab_world *w, abele_error *err) {
    return abele_session_load_weights(w->session, "out", false, err);
}

static abele_status compile(ab_world *w, abele_error *err) {
    abele_tensor images = ab_images(2);
    return abele_session_compile(w->session, ABELE_RUN, &images, 1, NULL, NULL, err);
}

static abele_status save_executable(ab_world *w, abele_error *err) {
    return abele_session_save_executable(w->session, "out", err);
}

static abele_status load_executable(ab_world *w, abele_error *err) {
    return abele_session_load_executable(w->session, "out", err);
}

// ---- Data ----

static abele_status save_images(ab_world *w, abele_error *err) {
    (void)w;
    abele_tensor images = ab_images(1);
    return abele_data_save(&(abele_data){.arrays = &images, .count = 1}, "out", err);
}

static abele_status save_data(ab_world *w, abele_error *err) {
    (void)w;
    abele_tensor arrays[] = {ab_images(AB_SAMPLES), ab_labels(AB_SAMPLES)};
    return abele_data_save(&(abele_data){.arrays = arrays, .count = 2}, "out", err);
}

static abele_status load_data(ab_world *w, abele_error *err) {
    abele_data data;
    AB_TRY(abele_data_load("out", &data, err));
    abele_data_free(&w->data);
    w->data = data;
    return ABELE_OK;
}

#define SPLIT ab_make_network, ab_lower_the_limit
#define SESSION ab_make_network, ab_make_session

const ab_scenario ab_saves[] = {
    {"one file", {ab_make_network, save_and_change}, ab_save_session, .after = ab_load_model},
    {"model and data", {SPLIT, save_and_change}, ab_save_session, .after = ab_load_model},
    {"model, data and state", {SPLIT, save_and_change}, save_state, .after = load_linked},
    {"two files to one",
     {SPLIT, save_and_change, lift_the_limit},
     ab_save_session,
     .after = ab_load_model},
    {"through a link",
     {SPLIT, link_from_afar, save_and_change},
     ab_save_session,
     .after = ab_load_model},
    {"named location",
     {ab_make_network, name_a_location, save_once},
     ab_save_session,
     .after = load_linked,
     .may_stop_halfway = true},
    {"checkpoint", {SESSION, save_checkpoint, change}, save_checkpoint, .after = load_checkpoint},
    {"weights", {SESSION, save_weights, change}, save_weights, .after = load_weights},
    {"executable", {SESSION, compile, save_executable}, save_executable, .after = load_executable},
    {"arrays", {save_images}, save_data, .after = load_data},
};
const size_t ab_save_count = AB_LEN(ab_saves);
