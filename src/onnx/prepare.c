#include "onnx/prepare.h"

#include "onnx/rewrite.h"

// Returns whether it has changed anything.
typedef bool edit_fn(ab_rewrite *rw, const ab_symbol *symbol);

static abele_status edited(const abele_model *model, edit_fn *edit, ab_choose_fn *chosen,
                           const void *context, abele_model **out, abele_error *err) {
    *out = NULL;
    ab_model_analyse(model);
    ab_rewrite rw;
    AB_TRY(ab_rewrite_begin(&rw, model, err));
    bool any = false;
    for (size_t i = 0; i < model->symbol_count; i++) {
        const ab_symbol *symbol = model->symbols[i];
        if (symbol->defined && !symbol->nested && symbol->tensor && chosen(context, symbol->name))
            any |= edit(&rw, symbol);
    }
    abele_status status = any ? ab_rewrite_model(&rw, out, err) : ABELE_OK;
    ab_rewrite_end(&rw);
    return status;
}

static bool drop_unread(ab_rewrite *rw, const ab_symbol *symbol) {
    if (symbol->maker || symbol->facts.reads || symbol->is_output) return false;
    ab_rewrite_drop(rw, symbol->name);
    return true;
}

abele_status ab_model_without_unread(const abele_model *model, ab_choose_fn *chosen,
                                     const void *context, abele_model **out, abele_error *err) {
    return edited(model, drop_unread, chosen, context, out, err);
}

static bool make_initializer(ab_rewrite *rw, const ab_symbol *symbol) {
    if (!symbol->maker) return false;
    ab_rewrite_node(rw, symbol->maker, NULL);
    ab_rewrite_copy(rw, symbol, symbol->name);
    return true;
}

abele_status ab_model_with_initializers(const abele_model *model, ab_choose_fn *chosen,
                                        const void *context, abele_model **out, abele_error *err) {
    return edited(model, make_initializer, chosen, context, out, err);
}
