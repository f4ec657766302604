// What a program holds while a fault strikes: small models, a session, data and a folder.
#ifndef AB_TEST_FAULTS_WORLD_H
#define AB_TEST_FAULTS_WORLD_H

#include "abele/abele.h"
#include "base/status.h"

typedef struct {
    abele_options options;
    abele_model *model;
    abele_session *session;
    abele_data data;
    int64_t reached; // where a call of many micro-batches goes on
    uint64_t result; // a hash of what the calls have returned
} ab_world;

typedef abele_status ab_action(ab_world *w, abele_error *err);

enum { AB_SAMPLES = 6, AB_WIDTH = 64, AB_CLASSES = 5 };

// Each makes w->model, from "x" [batch, 4, 4, 4] to "logits". The first has a convolution, a batch
// norm and dropout. The second has a branch, and a loop whose trips depend on the data.
ab_action ab_make_network, ab_make_control_flow;

// Makes w->session of w->model and w->options, with cross-entropy and Adam.
ab_action ab_make_session;

// The first `count` samples, and their labels.
abele_tensor ab_images(int64_t count);
abele_tensor ab_labels(int64_t count);

// A step on the first two.
ab_action ab_step;

// All that can be seen of the model, of the session's weights and of the data.
uint64_t ab_hash_objects(const ab_world *w);
uint64_t ab_hash_tensor(const abele_tensor *tensor);

// The names and bytes of all files in and under the working folder.
uint64_t ab_hash_folder(void);

// How many of those names end in `suffix`.
int ab_count_files(const char *suffix);

void ab_empty_folder(void);
void ab_close_world(ab_world *w);

#endif
