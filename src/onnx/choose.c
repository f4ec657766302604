// Freezing, training and untying by pattern.
#include <stdlib.h>

#include "onnx/naming.h"
#include "onnx/typos.h"
#include "onnx/untie.h"

// The stored tensor that a symbol is, or is a copy of, or NULL.
static const ab_symbol *stored_root(const ab_symbol *symbol) {
    return symbol && symbol->facts.root->reason ? symbol->facts.root : NULL;
}

// Where the exporter has dropped a parameter's name, the module of the node that reads it tells it.
static void match_lost_names(const abele_model *model, const ab_site *site, const char *pattern,
                             bool *chosen) {
    for (size_t i = 0; i < site->node.input_count; i++) {
        const ab_symbol *root = stored_root(site->in[i]);
        if (!root || model->stored[root->stored_index].role == ABELE_CONSTANT) continue;
        bool merged =
            site->in[i] == root && ab_sharers(&root->facts) + root->facts.statistic_uses > 1;
        if (!merged && ab_classify_name(site->in[i]->name) != AB_NAME_GENERATED) continue;
        ab_label label = ab_parameter_of(site, i);
        if (label.text[0] && ab_pattern_matches(pattern, label.text))
            chosen[root->stored_index] = true;
    }
}

// A flag for each stored tensor, for the caller to free: whether one of its names matches.
static abele_status match(const abele_model *model, const char *pattern, bool **out,
                          abele_error *err) {
    AB_TRY(ab_check_given(model && pattern, "the model or the pattern", err));
    ab_model_analyse(model);
    bool *chosen = calloc(model->stored_count + 1, sizeof *chosen);
    if (!chosen) return ab_no_memory(err);
    for (size_t i = 0; i < model->symbol_count; i++) {
        const ab_symbol *root = stored_root(model->symbols[i]);
        if (root && ab_pattern_matches(pattern, model->symbols[i]->name))
            chosen[root->stored_index] = true;
    }
    for (size_t i = 0; i < model->site_count; i++)
        match_lost_names(model, model->sites[i], pattern, chosen);
    *out = chosen;
    for (size_t i = 0; i < model->stored_count; i++)
        if (chosen[i]) return ABELE_OK;
    free(chosen);
    ab_set_error(err, ABELE_INVALID,
                 "the pattern '%s' matches none of the model's %zu stored tensors; it must match "
                 "a whole name, with * for any run of characters",
                 pattern, model->stored_count);
    ab_suggest_pattern(model, pattern, err);
    return ABELE_INVALID;
}

static void mark(abele_model *model, const bool *chosen, bool frozen) {
    bool any_weight = false;
    for (size_t i = 0; i < model->stored_count; i++)
        any_weight = any_weight || (chosen[i] && model->stored[i].role != ABELE_CONSTANT);
    for (size_t i = 0; i < model->stored_count; i++) {
        if (!chosen[i]) continue;
        ab_symbol *symbol = model->stored_symbols[i];
        symbol->marks.frozen = frozen;
        // A pattern for a layer's weights also catches its "/layer/Constant_output_0".
        bool by_accident = any_weight && ab_classify_name(symbol->name) == AB_NAME_GENERATED;
        if (!frozen && model->stored[i].role == ABELE_CONSTANT && !by_accident)
            symbol->marks.role = AB_AS_WEIGHT;
    }
    ab_model_forget(model);
}

// Marks the matches in a copy whose statistics are apart, so that freezing a batch norm's
// statistics does not freeze what the exporter merged them with.
static abele_status mark_apart(abele_model *model, const char *pattern, bool frozen,
                               abele_error *err) {
    abele_model *copy;
    AB_TRY(ab_untie(model, NULL, &copy, err));
    bool *chosen;
    abele_status status = match(copy, pattern, &chosen, err);
    if (status == ABELE_OK) {
        mark(copy, chosen, frozen);
        free(chosen);
    }
    return ab_model_replace_if(status, model, copy);
}

static abele_status set_frozen(abele_model *model, const char *pattern, bool frozen,
                               abele_error *err) {
    bool *chosen, entangled = false;
    AB_TRY(match(model, pattern, &chosen, err));
    for (size_t i = 0; i < model->stored_count; i++)
        entangled = entangled || (chosen[i] && ab_is_entangled(&model->stored_symbols[i]->facts));
    if (!entangled) mark(model, chosen, frozen);
    free(chosen);
    return entangled ? mark_apart(model, pattern, frozen, err) : ABELE_OK;
}

abele_status abele_model_freeze(abele_model *model, const char *pattern, abele_error *err) {
    return set_frozen(model, pattern, true, err);
}

abele_status abele_model_train(abele_model *model, const char *pattern, abele_error *err) {
    return set_frozen(model, pattern, false, err);
}

abele_status abele_model_untie(abele_model *model, const char *pattern, abele_error *err) {
    bool *chosen;
    AB_TRY(match(model, pattern, &chosen, err));
    for (size_t i = 0; i < model->stored_count; i++)
        if (model->stored[i].role == ABELE_CONSTANT) chosen[i] = false;
    abele_model *untied;
    abele_status status = ab_untie(model, chosen, &untied, err);
    free(chosen);
    return ab_model_replace_if(status, model, untied);
}
