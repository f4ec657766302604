// A stored tensor and the outputs of the Identity nodes that copy it are a tree of names, and the
// exporter put a parameter's own name on each. So a use that is set apart takes the name that it
// reads where it can, and a fresh one otherwise.
#include "onnx/untie.h"

#include "onnx/naming.h"
#include "onnx/rewrite.h"

typedef struct {
    bool stays;      // a use that is not set apart reads this name, or a copy of it
    bool claimed;    // a use that is set apart has this name to itself
    bool needed;     // something reads the name without using the tensor
    size_t numbered; // the last number put after this name
} name_state;

typedef struct {
    ab_rewrite rw;
    const bool *chosen;
    name_state *states; // by symbol
} untier;

static bool is_affected(const untier *u, const ab_symbol *symbol) {
    if (!symbol || symbol->nested) return false;
    const ab_symbol *root = symbol->facts.root;
    if (!root->reason) return false;
    return u->chosen ? u->chosen[root->stored_index] : root->facts.statistic_uses > 0;
}

static bool is_set_apart(const untier *u, ab_share share) {
    return share == AB_SHARE_STATISTIC || (u->chosen && share == AB_SHARE_WHOLE);
}

static void find_what_stays(untier *u) {
    const abele_model *model = u->rw.model;
    for (size_t i = 0; i < model->symbol_count; i++)
        u->states[i].stays = model->symbols[i]->is_output;
    for (size_t i = model->site_count; i-- > 0;) {
        const ab_site *site = model->sites[i];
        if (site->nested) continue;
        for (size_t k = 0; k < site->capture_count; k++)
            u->states[site->captures[k]->index].stays = true;
        for (size_t k = 0; k < site->node.input_count; k++) {
            if (!is_affected(u, site->in[k])) continue;
            name_state *state = &u->states[site->in[k]->index];
            ab_share share = ab_share_of(site, k);
            if (share == AB_SHARE_COPY)
                state->stays |= u->states[site->out[0]->index].stays;
            else if (share == AB_SHARE_NONE)
                state->needed = true;
            else if (share == AB_SHARE_SLICE && u->chosen)
                state->claimed = true; // the slices of one name stay together
            else
                state->stays |= !is_set_apart(u, share);
        }
    }
}

static bool is_taken(const untier *u, const char *name) {
    return ab_model_has_tensor(u->rw.model, name) || ab_names_get(&u->rw.sources, name);
}

// NULL when memory runs out.
static const char *fresh_name(untier *u, const ab_site *site, size_t input) {
    ab_arena *arena = &u->rw.scratch.arena;
    const ab_symbol *symbol = site->in[input];
    ab_label label = ab_parameter_of(site, input);
    bool named = label.text[0] && !is_taken(u, label.text);
    const char *name = named ? ab_arena_string(arena, label.text) : symbol->name;
    while (name && is_taken(u, name))
        name = ab_arena_printf(arena, "%s_%zu", symbol->name, ++u->states[symbol->index].numbered);
    return ab_pool_note(&u->rw.scratch, (void *)name);
}

static void set_uses_apart(untier *u, const ab_site *site) {
    const ab_message *node = site->message;
    for (size_t i = 0; i < site->node.input_count; i++) {
        if (!is_affected(u, site->in[i]) || !is_set_apart(u, ab_share_of(site, i))) continue;
        name_state *state = &u->states[site->in[i]->index];
        if (!state->stays && !state->claimed) {
            state->claimed = true;
            continue;
        }
        const char *name = fresh_name(u, site, i);
        if (!name) return;
        ab_rewrite_copy(&u->rw, site->in[i]->facts.root, name);
        node = ab_pb_with_text(u->rw.pool, node, AB_NODE_INPUT, i, name);
    }
    if (node != site->message) ab_rewrite_node(&u->rw, site, node);
}

// A copy that no longer stays becomes an initializer, and a name that nothing reads goes.
static void settle_name(untier *u, const ab_symbol *symbol) {
    const name_state *state = &u->states[symbol->index];
    const ab_symbol *root = symbol->facts.root;
    bool read = state->claimed || state->needed;
    if (state->stays || (symbol == root && (read || symbol->facts.reads == 0))) return;
    if (symbol->maker) ab_rewrite_node(&u->rw, symbol->maker, NULL);
    if (read)
        ab_rewrite_copy(&u->rw, root, symbol->name);
    else
        ab_rewrite_drop(&u->rw, symbol->name);
}

static abele_status untie(untier *u, abele_model **out, abele_error *err) {
    const abele_model *model = u->rw.model;
    u->states = AB_NEW(&u->rw.scratch.arena, name_state, model->symbol_count);
    if (!u->states) return ab_no_memory(err);
    find_what_stays(u);
    for (size_t i = 0; i < model->site_count; i++)
        if (!model->sites[i]->nested) set_uses_apart(u, model->sites[i]);
    for (size_t i = 0; i < model->symbol_count; i++)
        if (is_affected(u, model->symbols[i])) settle_name(u, model->symbols[i]);
    AB_TRY(ab_rewrite_model(&u->rw, out, err));
    for (size_t i = 0; i < (*out)->stored_count; i++) {
        ab_symbol *symbol = (*out)->stored_symbols[i];
        if (ab_names_get(&u->rw.sources, symbol->name)) symbol->marks.untied = true;
    }
    return ABELE_OK;
}

abele_status ab_untie(const abele_model *model, const bool *chosen, abele_model **out,
                      abele_error *err) {
    *out = NULL;
    untier u = {.chosen = chosen};
    AB_TRY(ab_rewrite_begin(&u.rw, model, err));
    abele_status status = untie(&u, out, err);
    ab_rewrite_end(&u.rw);
    return status;
}

abele_status ab_model_snapshot(const abele_model *model, bool for_training, abele_model **out,
                               abele_error *err) {
    *out = NULL;
    if (for_training) {
        ab_model_analyse(model);
        return ab_untie(model, NULL, out, err);
    }
    ab_rewrite rw;
    AB_TRY(ab_rewrite_begin(&rw, model, err));
    abele_status status = ab_rewrite_model(&rw, out, err);
    ab_rewrite_end(&rw);
    if (status == ABELE_OK) (*out)->unchanged = model->unchanged;
    return status;
}
