// A program in an archive: the state that it assumes, its optimised graph, and what the session
// knows of its results. Lists that follow from the key are walked on both sides, and not stored.
#include <string.h>

#include "api/session_build.h"
#include "api/session_executable.h"
#include "api/session_state.h"
#include "onnx/model.h"

static void succeed(ab_graph *g, abele_status status) {
    if (status != ABELE_OK) ab_reraise(g, status);
}

// ---- State ----

// Making state of a constant drops all programs, so an update must not: its step is in use.
static void variables(ab_archive *a, abele_session *s, bool is_update) {
    ab_graph *g = a->g;
    size_t count = ab_archive_count(a, s->variable_count);
    AB_EXPECT(g, count >= s->variable_count, "the session has more state than the program knows");
    for (size_t i = 0; i < count; i++) {
        const char *name = ab_archive_text(a, ab_reads(a) ? NULL : s->variables[i]->held->name);
        const ab_symbol *symbol = name ? ab_model_symbol(s->model, name) : NULL;
        if (!is_update && i == s->variable_count && symbol && symbol->tensor && !symbol->maker)
            succeed(g, ab_promote(s, symbol->tensor, g->err));
        ab_variable *v = i < s->variable_count ? s->variables[i] : NULL;
        AB_EXPECT(g, v && name && strcmp(name, v->held->name) == 0, "the state differs");
        uint64_t key = ab_variable_key(s, v), stored = key;
        ab_archive_words(a, &stored, sizeof stored);
        AB_EXPECT(g, stored == key, "the state of '%s' differs", name);
        if (ab_archive_number(a, v->held->copies > 1, 2))
            succeed(g, ab_replicate(s, v->held, g->err));
    }
}

static void reached(ab_archive *a, abele_session *s, ab_compiled *c) {
    c->reached_count = ab_archive_count(a, c->reached_count);
    AB_ARCHIVE_ROOM(a, c->reached, c->reached_count);
    for (size_t i = 0; i < c->reached_count; i++) {
        size_t position = ab_reads(a) ? 0 : c->reached[i]->position;
        c->reached[i] = s->variables[ab_archive_number(a, position, s->variable_count)];
        if (!c->reached[i]->trained) ab_archive_damaged(a, "the weights that it trains");
    }
    c->unreached_count = ab_archive_count(a, c->unreached_count);
    AB_ARCHIVE_ROOM(a, c->unreached, c->unreached_count);
    for (size_t i = 0; i < c->unreached_count; i++) {
        c->unreached[i] = ab_archive_text(a, c->unreached[i]);
        if (!c->unreached[i]) ab_archive_damaged(a, "the weights that it does not reach");
    }
}

// ---- The graph's boundary ----

typedef struct {
    const ab_type **types; // by index; NULL where there is none
    size_t count;
} outputs;

// Of states that have no name, the first are scalars, and the others show parts of named ones.
static size_t *state_bytes(ab_graph *g, const abele_session *s) {
    size_t *bytes = AB_ALLOC(g, size_t, s->memory.state_count), largest = sizeof(int64_t);
    for (size_t i = 0; i < s->held_count; i++)
        if (s->held[i]->owner) bytes[s->held[i]->index] = ab_held_bytes(s->held[i]);
    for (size_t i = 0; i < s->memory.state_count; i++) {
        if (bytes[i] > largest) largest = bytes[i];
        if (!bytes[i]) bytes[i] = largest;
    }
    return bytes;
}

static outputs check_boundary(ab_archive *a, const abele_session *s, const ab_compiled *c) {
    const ab_region *nodes = &c->graph.main;
    const size_t *bytes = state_bytes(a->g, s), most = nodes->count + AB_METRIC_OUTPUTS;
    outputs found = {AB_ALLOC(a->g, const ab_type *, most), AB_METRIC_OUTPUTS};
    for (size_t i = 0; i < nodes->count; i++) {
        const ab_node *n = nodes->nodes[i];
        size_t index = (size_t)n->attr->index;
        bool sound = true;
        if (n->op == AB_OP_INPUT)
            sound = index < c->feeds.count && ab_same_type(&n->out->type, &c->needed[index]);
        if (n->op == AB_OP_STATE || n->op == AB_OP_ASSIGN)
            sound =
                index < s->memory.state_count &&
                ab_bytes(n->op == AB_OP_STATE ? &n->out->type : &n->in[0]->type) <= bytes[index];
        if (n->op == AB_OP_OUTPUT) sound = index < most && !found.types[index];
        if (!sound) ab_archive_damaged(a, "an input, an output or state");
        if (n->op != AB_OP_OUTPUT) continue;
        found.types[index] = &n->in[0]->type;
        if (index >= found.count) found.count = index + 1;
    }
    return found;
}

static void feeds(ab_archive *a, ab_compiled *c) {
    for (size_t i = 0; i < c->feeds.count; i++) {
        ab_type *needed = &c->needed[i];
        const ab_type *given = &c->feeds.at[i].type;
        ab_archive_type(a, needed, true);
        if (needed->dtype != ABELE_NO_TYPE && ab_elements(needed) != ab_elements(given))
            ab_archive_damaged(a, "the type of an input");
    }
}

static void metrics(ab_archive *a, ab_compiled *c, outputs all) {
    AB_ARCHIVE(a, c->classifies, 2);
    for (int i = 0; i < (c->classifies ? AB_METRIC_OUTPUTS : AB_OUT_CORRECT); i++) {
        const ab_type *type = all.types[i];
        if (!type || ab_elements(type) != 1 || type->dtype != all.types[AB_OUT_LOSS_SUM]->dtype)
            ab_archive_damaged(a, "its loss");
        c->loss_dtype = type->dtype;
    }
}

// ---- Results by name ----

static void result(ab_archive *a, ab_names *results, const char *name, outputs all) {
    ab_result *r = ab_names_get(results, name);
    if (!ab_archive_number(a, r != NULL, 2)) return;
    AB_ARCHIVE_ROOM(a, r, 1);
    AB_ARCHIVE(a, r->kind, ABELE_NOTHING + 1);
    r->count = ab_archive_count(a, r->count);
    AB_ARCHIVE_ROOM(a, r->items, r->count);
    if (r->kind == ABELE_TENSOR && r->count != 1) ab_archive_damaged(a, "a result");
    for (ab_item *item = r->items; item < r->items + r->count; item++) {
        AB_ARCHIVE(a, item->output, all.count);
        if (!all.types[item->output]) ab_archive_damaged(a, "a result");
        item->type = *all.types[item->output];
    }
    if (ab_reads(a)) ab_bind(a->g, results, name, r);
}

static void results(ab_archive *a, ab_compiled *c, outputs all) {
    const ab_member *m = c->member;
    const ab_onnx_graph *graph = ab_model_graph(m->model);
    for (size_t i = 0; i < graph->output_count; i++)
        result(a, &c->tensors, graph->outputs[i].name, all);
    for (size_t i = 0; i < m->watched.count; i++) result(a, &c->tensors, m->watched.names[i], all);
    for (size_t i = 0; i < m->watched_updates.count; i++)
        result(a, &c->tensors, m->watched_updates.names[i], all);
    for (size_t i = 0; i < m->watched_gradients.count; i++)
        result(a, &c->gradients, m->watched_gradients.names[i], all);
}

// What is read of the model's tensors are values that only have a type.
static void lowered(ab_archive *a, ab_compiled *c) {
    static ab_node maker;
    const abele_model *model = c->member->model;
    if (ab_reads(a)) c->reaches_loss = AB_ALLOC(a->g, bool, model->symbol_count);
    for (size_t i = 0; i < model->symbol_count; i++) {
        const ab_symbol *symbol = model->symbols[i];
        ab_value *x = symbol->nested ? NULL : ab_names_get(&c->lowered, symbol->name);
        if (!ab_archive_number(a, x && ab_is_tensor(x), 2)) continue;
        if (ab_reads(a)) {
            x = AB_ALLOC(a->g, ab_value, 1);
            *x = (ab_value){.node = &maker, .id = i};
            ab_bind(a->g, &c->lowered, symbol->name, x);
        }
        AB_ASSUME(x);
        ab_archive_type(a, &x->type, false);
        bool reaches = ab_archive_number(a, c->reaches_loss && c->reaches_loss[x->id], 2);
        if (c->reaches_loss && ab_reads(a)) c->reaches_loss[i] = reaches;
    }
}

// ---- The program ----

void ab_archive_program(ab_archive *a, abele_session *s, ab_compiled *c, bool is_update) {
    const abele_model *model = c->member->model;
    for (size_t i = 0; i < model->symbol_count; i++) {
        const ab_onnx_tensor *tensor = model->symbols[i]->tensor;
        if (tensor && tensor->data) ab_archive_offer(a, tensor->data, ab_bytes(&tensor->type));
    }
    if (ab_reads(a)) ab_note_feeds(a->g, s, c, c->feeds);
    variables(a, s, is_update);
    reached(a, s, c);
    feeds(a, c);
    AB_ARCHIVE(a, c->thrift.recomputation, ABELE_RECOMPUTE_ALL + 1);
    AB_ARCHIVE(a, c->thrift.batch_slices, AB_MAX_PIECES + 1);
    AB_ARCHIVE(a, c->thrift.offload_to, SIZE_MAX);
    ab_archive_graph(a, &c->graph);
    outputs all = check_boundary(a, s, c);
    if (!is_update && (c->mode == ABELE_EVALUATE || c->mode == ABELE_STEP)) metrics(a, c, all);
    results(a, c, all);
    lowered(a, c);
    if (!ab_reads(a)) return;
    if (a->at != a->end) ab_archive_damaged(a, "its length");
    ab_set_thrift(a->g, s, c);
    c->program = ab_bind_program(a->g, s->device, is_update ? &s->update_memory : &s->memory,
                                 all.count, s->passes);
}
