#include "faults/sweep.h"

#include <stdlib.h>

#include "base/random.h"
#include "faults/inject.h"

#ifdef __SANITIZE_ADDRESS__
#define AB_IS_SANITIZED true
#else
#define AB_IS_SANITIZED false
#endif

typedef struct {
    uint64_t objects, files;
} outcome;

typedef struct {
    ab_test *t;
    const ab_scenario *s;
    outcome before, wanted; // those of the run without faults
    long calls, errors;
} sweep;

abele_status ab_set_up(const ab_scenario *s, ab_world *w, abele_error *err) {
    ab_empty_folder();
    unsetenv("ABELE_EXTERNAL_DATA_ABOVE");
    *w = (ab_world){.options = s->options};
    for (size_t i = 0; i < AB_LEN(s->before) && s->before[i]; i++) AB_TRY(s->before[i](w, err));
    return ABELE_OK;
}

static outcome observe(const ab_scenario *s, const ab_world *w) {
    return (outcome){ab_hash_objects(w) ^ w->result, s->files_vary ? 0 : ab_hash_folder()};
}

static bool failed_in(const char *name) {
    return ab_failed_call() && strcmp(ab_failed_call(), name) == 0;
}

// What is wrong with an action that has failed, or NULL.
static const char *judge_failure(const sweep *run, const ab_world *w, abele_status status,
                                 const abele_error *err) {
    if (!ab_failed_call()) return "it failed without a fault";
    if (status != ABELE_NO_MEMORY && status != ABELE_IO) return "the status blames the caller";
    if (err->status != status || !err->message[0]) return "the error is not filled in";
    if (failed_in("unlink")) return NULL;
    if (ab_count_files(".tmp") > 0) return "a draft is left";
    if (run->s->recover) return NULL;
    outcome now = observe(run->s, w);
    if (now.objects != run->before.objects) return "the failure changed an object";
    bool may_differ = run->s->may_stop_halfway && status == ABELE_IO && !failed_in("write") &&
                      !failed_in("fsync");
    return now.files != run->before.files && !may_differ ? "the failure changed a file" : NULL;
}

static const char *play(sweep *run, ab_world *w, ab_fault fault, long chosen, abele_error *err) {
    const ab_scenario *s = run->s;
    if (ab_set_up(s, w, err) != ABELE_OK) return "setting up failed";
    if (fault == AB_RECORD) run->before = observe(s, w);
    ab_arm(fault, AB_ALL_CALLS, chosen);
    abele_status status = s->action(w, err);
    long calls = ab_disarm();
    if (status != ABELE_OK) {
        run->errors++;
        const char *wrong = judge_failure(run, w, status, err);
        if (wrong || fault == AB_FAIL_FROM) return wrong;
        if ((s->recover ? s->recover : s->action)(w, err) != ABELE_OK) return "the repeat failed";
    } else if (!s->files_vary && (failed_in("fsync") || failed_in("rename"))) {
        return "the fault went unreported";
    }
    if (s->after && s->after(w, err) != ABELE_OK) return "the result cannot be used";
    outcome end = observe(s, w);
    if (fault == AB_RECORD) {
        run->wanted = end;
        run->calls = calls;
    }
    if (end.objects != run->wanted.objects) return "the result differs";
    return end.files != run->wanted.files && !failed_in("unlink") ? "the files differ" : NULL;
}

static bool try_fault(sweep *run, ab_fault fault, long chosen) {
    ab_holdings before = ab_held_now();
    ab_world w;
    abele_error err = {0};
    const char *wrong = play(run, &w, fault, chosen, &err);
    ab_close_world(&w);
    ab_holdings after = ab_held_now();
    // The first run fills the lists that the library keeps for the whole process.
    if (!wrong && fault != AB_RECORD && memcmp(&before, &after, sizeof before) != 0)
        wrong = "memory, a descriptor or a thread has leaked";
    AB_CHECK(run->t, !wrong, "%s, call %ld (%s%s): %s; '%s'", run->s->name, chosen,
             ab_failed_call() ? ab_failed_call() : "none", fault == AB_FAIL_FROM ? ", lasting" : "",
             wrong, err.message);
    return !wrong;
}

bool ab_samples_faults(void) { return AB_IS_SANITIZED && !getenv("ABELE_TEST_FULL"); }

// Whether the recorded call comes from a place that this program has not failed yet.
static bool is_new(long number) {
    static uint64_t places[AB_MAX_CALLS];
    static size_t count;
    uint64_t place = ab_recorded_calls()[number].stack;
    for (size_t i = 0; i < count; i++)
        if (places[i] == place) return false;
    if (count < AB_LEN(places)) places[count++] = place;
    return true;
}

static bool is_chosen(long number, long calls) {
    enum { SAMPLE = 12 };
    if (!AB_IS_SANITIZED) return true;
    bool is_sampled = ab_mix((uint64_t)number) % (uint64_t)(calls / SAMPLE + 1) == 0;
    return is_sampled || (!ab_samples_faults() && is_new(number));
}

static void sweep_one(ab_test *t, const ab_scenario *s) {
    enum { MOST_REPORTS = 4 };
    sweep run = {.t = t, .s = s};
    // What the library does once in a process would shift the numbers, so the second run counts.
    for (int i = 0; i < 2; i++)
        if (!try_fault(&run, AB_RECORD, -1)) return;
    try_fault(&run, AB_STUTTER, -1);
    long tried = 0, reports = 0;
    for (long i = 0; i < run.calls && i < AB_MAX_CALLS && reports < MOST_REPORTS; i++) {
        if (!is_chosen(i, run.calls)) continue;
        tried++;
        reports += !try_fault(&run, AB_FAIL_ONCE, i) || !try_fault(&run, AB_FAIL_FROM, i);
    }
    AB_CHECK(t, run.errors > 0 && run.calls <= AB_MAX_CALLS, "%s: %ld calls gave %ld errors",
             s->name, run.calls, run.errors);
    printf("%s: failed %ld of %ld calls\n", s->name, tried, run.calls);
    fflush(stdout);
}

void ab_sweep(ab_test *t, const ab_scenario *scenarios, size_t count) {
    for (size_t i = 0; i < count; i++) sweep_one(t, &scenarios[i]);
    ab_empty_folder();
}
