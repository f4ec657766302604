// A session's programs: one for each mode, set of input types and outcome of decisions, up to a
// limit.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/session_budget.h"
#include "api/session_executable.h"
#include "api/session_offload.h"
#include "api/session_ranks.h"
#include "api/session_stages.h"
#include "ir/decide.h"

enum { MISSES_BEFORE_WARNING = 10 };

void ab_free_program(ab_compiled *c) {
    ab_arena_free(&c->graph.arena);
    free(c);
}

static void unlink_program(abele_session *s, ab_compiled **link) {
    ab_compiled *c = *link;
    *link = c->next;
    if (s->last_run == c) s->last_run = NULL;
    if (s->last_update == c) s->last_update = NULL;
    ab_free_program(c);
}

// Frees those that were used least recently, so that one more fits.
static void make_room(abele_session *s, ab_compiled **link) {
    for (int kept = 1; *link && kept < s->options.max_programs; kept++) link = &(*link)->next;
    while (*link) unlink_program(s, link);
}

void ab_drop_programs(abele_session *s, const ab_member *member) {
    ab_compiled **lists[] = {&s->programs, &s->updates};
    for (size_t i = 0; i < AB_LEN(lists); i++)
        for (ab_compiled **link = lists[i]; *link;) {
            if (member && (*link)->member != member)
                link = &(*link)->next;
            else
                unlink_program(s, link);
        }
}

bool ab_program_suits(const abele_session *s, const ab_compiled *c, abele_mode mode) {
    if (c->member != s->member || c->mode != mode || c->feeds.count != s->feeds.count) return false;
    if (ab_is_outdated(s, c)) return false;
    for (size_t i = 0; i < s->feeds.count; i++) {
        const ab_feed *own = &c->feeds.at[i], *given = &s->feeds.at[i];
        if (own->port != given->port || !ab_same_type(&own->type, &given->type) ||
            (own->name && strcmp(own->name, given->name) != 0))
            return false;
    }
    return true;
}

size_t ab_decisions_held(const ab_compiled *c) {
    size_t held = 0;
    while (held < c->graph.decision_count && !c->graph.decisions[held]->found) held++;
    return held;
}

static bool agrees(const ab_compiled *c, const ab_compiled *missed) {
    size_t count = missed ? ab_decisions_held(missed) + 1 : 0;
    if (c->graph.decision_count < count) return false;
    for (size_t i = 0; i < count; i++) {
        const ab_decision *own = c->graph.decisions[i], *other = missed->graph.decisions[i];
        if (own->bytes != other->bytes ||
            memcmp(own->data, other->found ? other->found : other->data, own->bytes) != 0)
            return false;
    }
    return true;
}

static void count_miss(abele_session *s, const ab_compiled *missed) {
    if (s->misses == MISSES_BEFORE_WARNING) return;
    if (++s->misses < MISSES_BEFORE_WARNING) return;
    const ab_decision *decision = missed->graph.decisions[ab_decisions_held(missed)];
    abele_error text;
    ab_set_error(
        &text, ABELE_OK,
        "the model has been compiled %d times over, because in %s, %s changes with the data",
        s->misses, decision->origin ? decision->origin : "it", decision->what);
    snprintf(s->warning, sizeof s->warning, "%.*s", (int)sizeof s->warning - 1, text.message);
}

static abele_status compile(abele_session *s, abele_mode mode, const ab_compiled *missed,
                            ab_compiled **out, abele_error *err) {
    if (missed) count_miss(s, missed);
    ab_compiled *c = missed ? NULL : ab_load_program(s, mode, false);
    if (!c) AB_TRY(ab_build_within_budget(s, mode, missed, &c, err));
    ab_store_program(s, c, false);
    abele_status status = ab_adopt_cut(s, c, err);
    if (status == ABELE_OK) status = ab_offload_for(s, c, err);
    if (status == ABELE_OK) status = ab_overlap_reduction(s, c, err);
    if (status != ABELE_OK) {
        ab_free_program(c);
        return status;
    }
    make_room(s, &s->programs);
    *out = c;
    return ABELE_OK;
}

abele_status ab_find_program(abele_session *s, abele_mode mode, const ab_compiled *missed,
                             ab_compiled **out, abele_error *err) {
    ab_compiled **link = &s->programs;
    while (*link && !(ab_program_suits(s, *link, mode) && agrees(*link, missed)))
        link = &(*link)->next;
    ab_compiled *c = *link;
    if (c)
        *link = c->next;
    else
        AB_TRY(compile(s, mode, missed, &c, err));
    c->next = s->programs;
    *out = s->programs = c;
    return ABELE_OK;
}

static bool updates_pending(const abele_session *s, const ab_compiled *c, size_t pending) {
    bool same = c->member == s->member && c->reached_count == pending && !ab_is_outdated(s, c);
    for (size_t i = 0; same && i < pending; i++) same = c->reached[i]->is_pending;
    return same;
}

// An update has an arena beside that of the steps, in which clipping keeps all gradients. Returns
// what its state and arena must be offloaded to, or 0 if they fit.
static size_t room_for_update(const abele_session *s, const ab_compiled *c) {
    enum { SMALL_ARENA_BYTES = 1 << 20 };
    ab_footprint needs = ab_footprint_of(s, c);
    if (needs.arena <= ab_max_size(SMALL_ARENA_BYTES, s->update_memory.arena_bytes)) return 0;
    size_t steps = s->memory.arena_bytes, budget = s->options.memory.budget;
    for (const ab_compiled *p = s->programs; p; p = p->next)
        steps = ab_max_size(steps, p->program.arena_bytes);
    // The footprint has the part of the steps' arena that is beyond this program's.
    steps -= s->memory.arena_bytes - ab_min_size(s->memory.arena_bytes, needs.arena);
    size_t rest = needs.other + needs.foreign + steps;
    if (rest + needs.state + needs.arena <= budget) return 0;
    return budget > rest ? budget - rest : 1;
}

static abele_status build_update(abele_session *s, ab_compiled *c, abele_error *err) {
    AB_TRY(ab_build_update(s, c, err));
    size_t room = room_for_update(s, c);
    if (!room) return ABELE_OK;
    ab_arena_free(&c->graph.arena);
    *c = (ab_compiled){.thrift.offload_to = room};
    return ab_build_update(s, c, err);
}

abele_status ab_find_update(abele_session *s, abele_error *err) {
    size_t pending = 0;
    for (size_t i = 0; i < s->variable_count; i++) pending += s->variables[i]->is_pending;
    ab_compiled **link = &s->updates;
    while (*link && !updates_pending(s, *link, pending)) link = &(*link)->next;
    ab_compiled *c = *link;
    if (c) {
        *link = c->next;
    } else {
        c = ab_load_program(s, ABELE_STEP, true);
        if (c && !c->thrift.offload_to && room_for_update(s, c)) {
            ab_free_program(c);
            c = NULL;
        }
        if (!c) c = calloc(1, sizeof *c);
        if (!c) return ab_no_memory(err);
        abele_status status = c->from_cache ? ABELE_OK : build_update(s, c, err);
        if (status == ABELE_OK) ab_store_program(s, c, true);
        if (status == ABELE_OK) status = ab_offload_for(s, c, err);
        if (status != ABELE_OK) {
            ab_free_program(c);
            return status;
        }
        make_room(s, &s->updates);
    }
    c->next = s->updates;
    s->updates = c;
    return ABELE_OK;
}
