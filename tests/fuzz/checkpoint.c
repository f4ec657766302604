// Checkpoints with a right checksum, and training on from them. The first byte chooses the session,
// and whether the training loop resumes. The rest is in the form of ab_write_tensor_file.
#include "support/fuzz.h"
#include "support/samples.h"

enum { SESSIONS = AB_HALF + 1, IN_LOOP = 0x80 };

static bool stop_after_a_step(const abele_progress *progress, void *context) {
    (void)context;
    return progress->event != ABELE_FIT_STEP;
}

static abele_status fit(abele_session *session, const char *path, bool resume, abele_error *err) {
    abele_fit_options options = {.epochs = 3,
                                 .batch_size = resume ? 0 : 2,
                                 .callback = stop_after_a_step,
                                 .checkpoint = path,
                                 .resume = resume};
    return abele_fit(session, &ab_sample_data, &options, NULL, err);
}

void ab_fuzz_seeds(void) {
    const char *path = ab_fuzz_path("seed");
    abele_error err;
    for (int sample = 0; sample < SESSIONS; sample++) {
        abele_session *session = ab_sample_session(sample);
        for (int step = 0; step < 4; step++) {
            ab_fuzz_must(abele_session_save_checkpoint(session, path, &err), &err);
            ab_seed_tensor_file((uint8_t)sample, path);
            ab_fuzz_must(ab_sample_step(session, &err), &err);
        }
        ab_fuzz_must(fit(session, path, false, &err), &err);
        ab_seed_tensor_file((uint8_t)(sample | IN_LOOP), path);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size == 0) return 0;
    abele_session *session = ab_sample_session((*data & ~IN_LOOP) % SESSIONS);
    const char *path = ab_write_tensor_file(data + 1, size - 1, true);
    abele_error err;
    if (*data & IN_LOOP) {
        ab_fuzz_ok(fit(session, path, true, &err), &err);
        return 0;
    }
    uint64_t before = ab_state_hash(session);
    if (ab_fuzz_ok(abele_session_load_checkpoint(session, path, &err), &err))
        ab_fuzz_ok(ab_sample_step(session, &err), &err);
    else
        AB_FUZZ_REQUIRE(ab_state_hash(session) == before, "a load that failed changed state");
    return 0;
}
