// How much memory a program needs, and what to tell the user if that is too much.
#include <stdio.h>
#include <string.h>

#include "api/session_budget.h"
#include "api/session_stages.h"
#include "api/session_state.h"
#include "base/machine.h"
#include "ir/marks.h"

// For stacks, huge pages, and the slabs in which data is read and weights are saved.
#define LEAST_MARGIN ((size_t)1 << 20)
#define MOST_MARGIN ((size_t)64 << 20)

// What a node of a model comes to in a compiled step.
#define BYTES_OF_A_NODE ((size_t)20 << 10)

static size_t own_resident_bytes(const abele_session *s) {
    size_t bytes = ab_resident_part(s->memory.arena, s->memory.arena_bytes);
    for (size_t i = 0; i < s->block_count; i++)
        bytes += ab_resident_part(s->blocks[i].data, s->blocks[i].bytes);
    return bytes;
}

static size_t foreign_bytes(const abele_session *s) {
    size_t all = ab_resident_memory(), own = own_resident_bytes(s);
    return all > own ? all - own : 0;
}

size_t ab_bytes_to_compile(const abele_session *s) {
    size_t bytes = foreign_bytes(s);
    for (size_t i = 0; i < s->member_count; i++)
        if (s->members[i] && s->members[i]->model)
            bytes += BYTES_OF_A_NODE * ab_model_graph(s->members[i]->model)->node_count;
    return bytes;
}

// Each input, and its copy if it is converted.
static size_t input_bytes(const abele_session *s, const ab_compiled *c) {
    size_t bytes = 0;
    for (size_t i = 0; i < c->feeds.count; i++) {
        ab_type given = c->needed[i];
        if (given.dtype == ABELE_NO_TYPE) continue;
        given.dtype = s->feeds.at[i].tensor->dtype;
        bytes +=
            ab_bytes(&given) + (given.dtype != c->needed[i].dtype ? ab_bytes(&c->needed[i]) : 0);
    }
    return bytes;
}

static size_t resident_state(const abele_session *s, const ab_compiled *c) {
    if (c->program.paging) return c->program.resident_state_bytes;
    return s->weight_bytes + s->optimizer_bytes - ab_bytes_elsewhere(s, c, true) -
           ab_bytes_elsewhere(s, c, false);
}

static size_t resident_arena(const abele_session *s, const ab_compiled *c) {
    return c->program.arena_bytes * ab_waiting_count(s, c);
}

// A program that asks for no more than one that was accepted must not end a training half way.
bool ab_fits_budget(const abele_session *s, ab_footprint needs) {
    for (const ab_compiled *c = s->programs; c; c = c->next)
        if (needs.arena <= resident_arena(s, c) && needs.state <= resident_state(s, c)) return true;
    return ab_all_bytes(needs) <= s->options.memory.budget;
}

ab_footprint ab_footprint_of(const abele_session *s, const ab_compiled *c) {
    const ab_program *p = &c->program;
    ab_footprint f = {.state = resident_state(s, c),
                      .arena = resident_arena(s, c),
                      .other =
                          ab_align(p->scratch_bytes) * (size_t)s->device->threads + p->shared_bytes,
                      .foreign = foreign_bytes(s)};
    // These may be resident already. Only a budget that was asked for is worth counting them twice.
    if (s->has_own_budget) f.other += p->const_bytes + input_bytes(s, c);
    if (s->memory.arena_bytes > f.arena) f.foreign += s->memory.arena_bytes - f.arena;
    size_t margin = LEAST_MARGIN + ab_own_bytes(f) / 16;
    f.foreign += margin < MOST_MARGIN ? margin : MOST_MARGIN;
    // Training compiles more: for a last short batch, for scoring, or for the update.
    if (c->mode == ABELE_STEP && !s->programs) f.foreign += c->graph.arena.bytes;
    return f;
}

// ---- The refusal ----

enum { SHOWN = 5 };

typedef struct {
    const char *role, *name;
    const ab_type *type;
    size_t bytes;
} tensor;

static void rank_tensor(tensor *largest, tensor own) {
    for (int i = 0; i < SHOWN; i++)
        if (largest[i].name && strcmp(largest[i].name, own.name) == 0) {
            if (largest[i].bytes >= own.bytes) return;
            memmove(&largest[i], &largest[i + 1], (size_t)(SHOWN - 1 - i) * sizeof *largest);
            largest[SHOWN - 1] = (tensor){0};
        }
    int at = SHOWN;
    for (; at > 0 && largest[at - 1].bytes < own.bytes; at--)
        if (at < SHOWN) largest[at] = largest[at - 1];
    if (at < SHOWN) largest[at] = own;
}

static void rank_results(const ab_graph *g, const ab_node *n, tensor *largest) {
    for (int k = 0; k < n->out_count; k++) {
        const ab_node *maker = n->body ? n->body->results[k]->node : n;
        const char *name = ab_marks_of(g, maker)->name;
        const ab_type *type = &n->out[k].type;
        if (name && !n->out[k].unread)
            rank_tensor(largest, (tensor){maker->part == AB_BACKWARD ? "a gradient behind " : "",
                                          name, type, ab_bytes(type)});
    }
}

typedef struct {
    char text[48];
} size_text;

static size_text as_text(size_t bytes) {
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    double number = (double)bytes;
    size_t unit = 0;
    for (; number >= 1024 && unit + 1 < AB_LEN(units); unit++) number /= 1024;
    size_text out;
    snprintf(out.text, sizeof out.text, "%.*f %s", unit ? 1 : 0, number, units[unit]);
    return out;
}

abele_status ab_refuse_program(const abele_session *s, const ab_compiled *c, ab_footprint needs,
                               abele_error *err) {
    tensor largest[SHOWN] = {0};
    for (size_t i = 0; i < s->held_count; i++) {
        const ab_held *held = s->held[i];
        if (held->kind == ABELE_MODEL_STATE)
            rank_tensor(largest,
                        (tensor){"the weight ", held->name, &held->type, ab_held_bytes(held)});
    }
    for (size_t i = 0; i < c->graph.main.count; i++)
        if (!ab_has(c->graph.main.nodes[i], AB_VIEW))
            rank_results(&c->graph, c->graph.main.nodes[i], largest);
    char list[1400] = "";
    for (const tensor *t = largest; t < largest + SHOWN && t->name; t++)
        snprintf(list + strlen(list), sizeof list - strlen(list), "%s%s'%.120s' (%s, %s)",
                 t == largest ? " The largest tensors are " : ", ", t->role, t->name,
                 ab_type_text(t->type).text, as_text(t->bytes).text);
    // A little more, since what the process holds differs from run to run.
    size_t bytes = ab_all_bytes(needs) + needs.foreign / 16;
    return ab_fail(err, ABELE_NO_MEMORY,
                   "out of memory: %s %zu bytes (%s), but with recomputation, slices of the batch "
                   "and offloading this still needs %zu bytes (%s): %s of activations, %s of "
                   "resident state and %s for the rest of the process.%s",
                   s->has_own_budget ? "the memory budget is" : "this machine gives the process",
                   s->options.memory.budget, as_text(s->options.memory.budget).text, bytes,
                   as_text(bytes).text, as_text(needs.arena).text, as_text(needs.state).text,
                   as_text(bytes - needs.arena - needs.state).text, list);
}
