// Small training sessions, for the targets whose files belong to one.
#ifndef AB_FUZZ_SUPPORT_SAMPLES_H
#define AB_FUZZ_SUPPORT_SAMPLES_H

#include "abele/abele.h"

// All classify "x", of [batch, 4]. Between them they have every kind of state and of kernel.
enum { AB_PLAIN, AB_REPLICATED, AB_HALF, AB_CONVOLVING, AB_ATTENDING, AB_BRANCHING, AB_SAMPLES };

// The session of a sample, which lasts as long as the process. It has made no step.
abele_session *ab_sample_session(int sample);

// Four samples in the arrays "x" and "y".
extern const abele_data ab_sample_data;

abele_status ab_sample_step(abele_session *session, abele_error *err);

// A hash of all state of the first replica.
uint64_t ab_state_hash(abele_session *session);

// Writes a safetensors file and returns its path. Its header is `data` up to a zero byte, so that
// a mutation need not mend a length, and its tensors are the rest. If `sealed`, the last four bytes
// become the checksum.
const char *ab_write_tensor_file(const uint8_t *data, size_t size, bool sealed);

// A seed of the byte `first`, and then a safetensors file in that form.
void ab_seed_tensor_file(uint8_t first, const char *path);

#endif
