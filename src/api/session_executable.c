// Finding stored programs, and writing them. Files are replaced whole and read whole, so processes
// share a folder with no lock.
#include "api/session_executable.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "api/session_budget.h"
#include "api/session_plan.h"
#include "store/executable.h"

abele_status ab_adopt_cache_folder(abele_session *s, abele_error *err) {
    const char *folder =
        s->options.cache_folder ? s->options.cache_folder : getenv("ABELE_CACHE_DIR");
    s->options.cache_folder = NULL;
    if (!folder || !*folder) return ABELE_OK;
    s->options.cache_folder = ab_arena_string(&s->arena, folder);
    return s->options.cache_folder ? ABELE_OK : ab_no_memory(err);
}

// A stage of a pipeline learns its part of the model by building it.
static bool may_keep(const abele_session *s) { return s->options.stages <= 1; }

// The names are PopART's, for its programs. False if the path is too long.
static bool path_in_cache(const abele_session *s, uint64_t key, char *path) {
    return snprintf(path, PATH_MAX, "%s/%" PRIu64 ".%s", s->options.cache_folder, key,
                    s->options.dialect == ABELE_STANDARD ? "abele" : "popef") < PATH_MAX;
}

typedef struct {
    ab_archive archive;
    abele_session *s;
    ab_compiled *c;
    bool is_update;
} transfer;

static void go_through(ab_graph *g, void *context) {
    transfer *t = context;
    t->archive.g = g;
    ab_archive_program(&t->archive, t->s, t->c, t->is_update);
}

// ---- Loading ----

static ab_compiled *read_program(abele_session *s, const ab_compiled *wanted, bool is_update,
                                 const ab_stored_program *stored) {
    ab_compiled *c = calloc(1, sizeof *c);
    if (!c) return NULL;
    *c = (ab_compiled){.member = wanted->member,
                       .mode = wanted->mode,
                       .feeds = wanted->feeds,
                       .graph.evaluate = s->device->evaluate,
                       .from_cache = true};
    transfer t = {{.at = stored->bytes, .end = stored->bytes + stored->size}, s, c, is_update};
    bool usable = ab_graph_try(&c->graph, go_through, &t, NULL) == ABELE_OK;
    if (usable && is_update)
        usable = ab_program_key(s, c, true) == stored->key;
    else if (usable)
        usable = ab_all_bytes(ab_footprint_of(s, c)) <= s->options.memory.budget;
    if (!usable) {
        ab_free_program(c);
        return NULL;
    }
    for (size_t i = 0; i < c->reached_count; i++) c->reached[i]->is_reached = true;
    return c;
}

static ab_compiled *find_in(abele_session *s, const ab_file *file, uint64_t key,
                            const ab_compiled *wanted, bool is_update) {
    for (ab_stored_program stored = {0}; ab_next_stored(file, &stored);)
        if (stored.key == key) return read_program(s, wanted, is_update, &stored);
    return NULL;
}

ab_compiled *ab_load_program(abele_session *s, abele_mode mode, bool is_update) {
    if (!may_keep(s) || (!s->options.cache_folder && !s->executable.data)) return NULL;
    ab_compiled wanted = {.member = s->member, .mode = mode};
    if (is_update) {
        wanted.reached = (ab_variable **)calloc(s->variable_count + 1, sizeof(ab_variable *));
        if (!wanted.reached) return NULL;
        for (size_t i = 0; i < s->variable_count; i++)
            if (s->variables[i]->is_pending)
                wanted.reached[wanted.reached_count++] = s->variables[i];
    } else {
        wanted.feeds = s->feeds;
    }
    uint64_t key = ab_program_key(s, &wanted, is_update);
    free((void *)wanted.reached);
    ab_compiled *c = find_in(s, &s->executable, key, &wanted, is_update);
    char path[PATH_MAX];
    ab_file file;
    if (c || !s->options.cache_folder || !path_in_cache(s, key, path) ||
        ab_executable_open(path, &file, NULL) != ABELE_OK)
        return c;
    c = find_in(s, &file, key, &wanted, is_update);
    ab_file_close(&file);
    return c;
}

abele_status abele_session_load_executable(abele_session *s, const char *path, abele_error *err) {
    AB_NEED_SESSION(s, err);
    if (!path) return ab_fail(err, ABELE_INVALID, "the path is NULL");
    ab_file file;
    AB_TRY(ab_executable_open(path, &file, err));
    ab_file_close(&s->executable);
    s->executable = file;
    ab_drop_programs(s, NULL);
    return ABELE_OK;
}

// ---- Storing ----

static bool can_store(const abele_session *s, const ab_compiled *c) {
    return may_keep(s) && c->graph.decision_count == 0 && ab_can_archive(&c->graph.main);
}

static abele_status put_contents(abele_session *s, const ab_compiled *c, bool is_update,
                                 ab_sink *sink, abele_error *err) {
    ab_graph work = {0};
    transfer t = {{.sink = sink}, s, (ab_compiled *)c, is_update};
    abele_status status = ab_graph_try(&work, go_through, &t, err);
    ab_arena_free(&work.arena);
    return status;
}

static abele_status put_program(abele_session *s, const ab_compiled *c, bool is_update,
                                ab_sink *sink, abele_error *err) {
    ab_sink counter = {0};
    AB_TRY(put_contents(s, c, is_update, &counter, err));
    ab_put_program_head(sink, ab_program_key(s, c, is_update), counter.size);
    return put_contents(s, c, is_update, sink, err);
}

static abele_status begin_file(const char *path, ab_sink *sink, abele_error *err) {
    AB_TRY(ab_writer_open(path, &sink->writer, err));
    ab_put_executable_head(sink);
    return ABELE_OK;
}

static abele_status end_file(ab_sink *sink, abele_status status, abele_error *err) {
    if (status != ABELE_OK) {
        ab_writer_abort(sink->writer);
        return status;
    }
    ab_sink_seal(sink);
    return ab_writer_commit(sink->writer, err);
}

// Another process may be making them too. A failure shows when the file is opened.
static void make_folders(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        (void)mkdir(path, 0777);
        *slash = '/';
    }
}

static abele_status store(abele_session *s, const ab_compiled *c, bool is_update,
                          abele_error *err) {
    char path[PATH_MAX];
    if (!path_in_cache(s, ab_program_key(s, c, is_update), path))
        return ab_fail(err, ABELE_IO, "%s", strerror(ENAMETOOLONG));
    make_folders(path);
    ab_sink sink = {0};
    AB_TRY(begin_file(path, &sink, err));
    return end_file(&sink, put_program(s, c, is_update, &sink, err), err);
}

void ab_store_program(abele_session *s, const ab_compiled *c, bool is_update) {
    abele_error err;
    if (!s->options.cache_folder || c->from_cache || !can_store(s, c) ||
        store(s, c, is_update, &err) == ABELE_OK || *s->warning)
        return;
    snprintf(s->warning, sizeof s->warning, "the program is not cached: %.400s", err.message);
}

abele_status abele_session_save_executable(abele_session *s, const char *path, abele_error *err) {
    AB_READ_SESSION(s, err);
    if (!path) return ab_fail(err, ABELE_INVALID, "the path is NULL");
    AB_TRY(ab_need_program(s, err));
    ab_sink sink = {0};
    AB_TRY(begin_file(path, &sink, err));
    abele_status status = ABELE_OK;
    for (int is_update = 0; is_update < 2; is_update++)
        for (const ab_compiled *c = is_update ? s->updates : s->programs; c; c = c->next)
            if (status == ABELE_OK && can_store(s, c))
                status = put_program(s, c, is_update, &sink, err);
    return end_file(&sink, status, err);
}
