// Fails each call that an action makes in turn, first alone and then with all that follow it.
//
// The action must give ABELE_NO_MEMORY or ABELE_IO and change no object and no file, or else get
// round the fault. After a single failure it is repeated, and after a lasting one the world is
// closed as it is. The end must be that of a run without faults, and nothing may leak.
//
// Under AddressSanitizer each allocation in an arena is a call of its own, and they are too many.
// There a sample is failed and, with ABELE_TEST_FULL, also the first call from each place.
#ifndef AB_TEST_FAULTS_SWEEP_H
#define AB_TEST_FAULTS_SWEEP_H

#include "faults/world.h"
#include "test.h"

typedef struct {
    const char *name;
    ab_action *before[7]; // until the first NULL
    ab_action *action;
    ab_action *after; // NULL, or a use of what the action has made
    abele_options options;
    // For an action that keeps what it had done: it takes the place of the repeat.
    ab_action *recover;
    bool files_vary;       // they are a cache, or hold times
    bool may_stop_halfway; // a failure among its renames leaves the first file replaced
} ab_scenario;

// The working folder must be empty.
void ab_sweep(ab_test *t, const ab_scenario *scenarios, size_t count);

// Whether this run is one that takes only a sample.
bool ab_samples_faults(void);

// Empties the folder and runs `before`.
abele_status ab_set_up(const ab_scenario *s, ab_world *w, abele_error *err);

#endif
