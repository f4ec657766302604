// The outline of a session's program.
#include <stdio.h>
#include <string.h>

#include "api/network.h"
#include "test.h"

typedef struct {
    int counts[ABELE_PART_UPDATE + 1];
    int limit; // of the parts that are taken
    abele_part_kind last;
    bool in_order;
} tally;

static abele_status count_part(const abele_part *part, void *context, abele_error *err) {
    tally *seen = context;
    if (seen->limit-- == 0) {
        snprintf(err->message, sizeof err->message, "enough");
        return ABELE_UNSUPPORTED;
    }
    seen->counts[part->kind]++;
    seen->in_order &= part->kind >= seen->last;
    seen->last = part->kind;
    return ABELE_OK;
}

static void test_a_step_has_all_parts_and_a_run_only_the_first(ab_test *t) {
    abele_error err = {0};
    abele_session *session = ab_network_session((abele_options){0}, &err);
    tally step = {.limit = -1, .in_order = true}, run = step;
    AB_CHECK(t, abele_session_outline(session, count_part, &step, NULL) == ABELE_INVALID,
             "there is an outline before there is a program");
    abele_tensor images = ab_network_images(3);
    bool failed = ab_network_step(session, 3, NULL, &err) ||
                  abele_session_outline(session, count_part, &step, &err) ||
                  abele_session_run(session, &images, 1, &err) ||
                  abele_session_outline(session, count_part, &run, &err);
    AB_CHECK(t, !failed, "%s", err.message);
    int nodes = step.counts[ABELE_PART_FORWARD];
    AB_CHECK(t, nodes > 0 && step.counts[ABELE_PART_GRADIENT] == nodes && step.in_order,
             "%d nodes have %d gradients", nodes, step.counts[ABELE_PART_GRADIENT]);
    AB_CHECK(t, step.counts[ABELE_PART_UPDATE] > 0 && step.counts[ABELE_PART_ACCUMULATION] == 0,
             "the step has %d updates", step.counts[ABELE_PART_UPDATE]);
    AB_CHECK(t, run.counts[ABELE_PART_FORWARD] == nodes && run.last == ABELE_PART_FORWARD,
             "the run has %d nodes", run.counts[ABELE_PART_FORWARD]);
    abele_session_free(session);
}

static void test_the_visitor_can_stop(ab_test *t) {
    abele_error err = {0};
    abele_session *session = ab_network_session((abele_options){0}, &err);
    ab_network_step(session, 3, NULL, &err);
    tally seen = {.limit = 2};
    abele_status status = abele_session_outline(session, count_part, &seen, &err);
    AB_CHECK(t, status == ABELE_UNSUPPORTED && strstr(err.message, "enough") && seen.counts[0] == 2,
             "%d: %s", (int)status, err.message);
    AB_CHECK(t, ab_network_step(session, 3, NULL, &err) == ABELE_OK, "%s", err.message);
    abele_session_free(session);
}

AB_TEST_MAIN(test_a_step_has_all_parts_and_a_run_only_the_first, test_the_visitor_can_stop)
