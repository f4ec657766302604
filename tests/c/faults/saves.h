// Every way of saving, each over an older file "out".
#ifndef AB_TEST_FAULTS_SAVES_H
#define AB_TEST_FAULTS_SAVES_H

#include "faults/sweep.h"

// The `after` of each loads what is at "out" into the world.
extern const ab_scenario ab_saves[];
extern const size_t ab_save_count;

// From now on the weight "matrix" is saved as external data.
ab_action ab_lower_the_limit;

ab_action ab_save_session, ab_load_model;

#endif
