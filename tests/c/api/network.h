// A small network that has every kind of kernel, for the tests of sessions.
#ifndef AB_TEST_API_NETWORK_H
#define AB_TEST_API_NETWORK_H

#include "abele/abele.h"

enum { AB_MAX_BATCH = 32, AB_CLASSES = 10 };

// Convolution, batch norm, pooling, dropout and a linear layer, from "x" to "logits". Both give
// NULL on failure.
abele_model *ab_network_model(abele_error *err);

// Under cross-entropy and Adam: the options' loss and optimizer are set here.
abele_session *ab_network_session(abele_options options, abele_error *err);

// The first `size` samples of a fixed batch.
abele_tensor ab_network_images(int64_t size);
abele_tensor ab_network_labels(int64_t size);

abele_status ab_network_step(abele_session *session, int64_t size, abele_metrics *metrics,
                             abele_error *err);

// A hash of the bits of all weights and statistics.
uint64_t ab_network_fingerprint(abele_session *session);

#endif
