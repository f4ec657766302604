// A process that is killed while it saves leaves the old files or the new ones, whole.
#include <signal.h>
#include <sys/wait.h>

#include "faults/inject.h"
#include "faults/saves.h"
#include "support/folder.h"

// What a program finds that loads the files, or 0 if it cannot.
static uint64_t load(const ab_scenario *s, ab_world *w) {
    return s->after(w, NULL) == ABELE_OK ? ab_hash_objects(w) + 1 : 0;
}

static bool is_killed_at(const ab_scenario *s, ab_world *w, long call) {
    pid_t child = fork();
    if (child == 0) {
        ab_arm(AB_KILL, AB_FILE_CALLS, call);
        _exit(s->action(w, NULL) != ABELE_OK);
    }
    int status = 0;
    return child > 0 && waitpid(child, &status, 0) == child && WIFSIGNALED(status) &&
           WTERMSIG(status) == SIGKILL;
}

static void kill_at_each_call(ab_test *t, const ab_scenario *s) {
    ab_world w;
    uint64_t versions[2];
    for (int saves = 0; saves < 2; saves++) {
        bool works = !ab_set_up(s, &w, NULL) && (!saves || !s->action(&w, NULL));
        versions[saves] = works ? load(s, &w) : 0;
        ab_close_world(&w);
        AB_REQUIRE(t, versions[saves], "%s: it fails without a kill", s->name);
    }
    long call = 0;
    int failures = t->failures;
    for (bool killed = true; killed && t->failures == failures; call++) {
        killed = !ab_set_up(s, &w, NULL) && is_killed_at(s, &w, call);
        uint64_t found = load(s, &w);
        AB_CHECK(t, found == versions[1] || (killed && found == versions[0]),
                 "%s: a kill at call %ld left neither version", s->name, call);
        AB_CHECK(t, !abele_check_writable("out", NULL) && ab_count_files(".tmp") == 0,
                 "%s: a draft outlasts the kill at call %ld and the next save", s->name, call);
        ab_close_world(&w);
    }
    AB_CHECK(t, call > 10, "%s: only %ld calls", s->name, call);
}

AB_FOLDER_TEST(test_a_kill_at_each_call, 0) {
    size_t count = ab_samples_faults() ? 1 : ab_save_count; // a sanitized process forks slowly
    for (size_t i = 0; i < count; i++) kill_at_each_call(t, &ab_saves[i]);
    ab_empty_folder();
}

// A power cut keeps only what was synchronised, so the order of these calls is what protects a
// save.
AB_FOLDER_TEST(test_files_are_on_disk_before_they_count, 0) {
    const ab_scenario s = {
        .before = {ab_make_network, ab_lower_the_limit, ab_make_session, ab_save_session}};
    ab_world w;
    abele_status status = ab_set_up(&s, &w, NULL);
    ab_arm(AB_RECORD, AB_FILE_CALLS, -1);
    if (status == ABELE_OK) status = ab_save_session(&w, NULL);
    long count = ab_disarm();
    char order[512] = "";
    for (long i = 0, length = 0; i < count && length < 400; i++) {
        const char *name = ab_recorded_calls()[i].name;
        if (strstr("write, fsync of a folder, rename, unlink", name))
            length += snprintf(order + length, sizeof order - (size_t)length, "%s; ", name);
    }
    AB_CHECK(t,
             status == ABELE_OK &&
                 !strcmp(order, "write; fsync; write; fsync; rename; fsync of a folder; rename; "
                                "fsync of a folder; unlink; "),
             "%s", order);
    ab_close_world(&w);
    ab_empty_folder();
}

AB_TEST_MAIN(test_a_kill_at_each_call, test_files_are_on_disk_before_they_count)
