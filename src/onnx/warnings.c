#include "onnx/warnings.h"

#include <stdio.h>
#include <string.h>

#include "base/pages.h"
#include "onnx/naming.h"
#include "onnx/roles.h"

static AB_PRINTF(2, 3) void warn(ab_findings *findings, const char *format, ...) {
    // An error's message has what a warning needs too: no control characters from names.
    abele_error text;
    va_list args;
    va_start(args, format);
    ab_set_error_v(&text, ABELE_OK, format, args);
    va_end(args);
    snprintf(findings->warnings[findings->warning_count++], AB_WARNING_BYTES, "%.*s",
             AB_WARNING_BYTES - 1, text.message);
}

// " (and 3 more like it)" for a count of 4.
static ab_short_text others(size_t count) {
    ab_short_text out = {""};
    if (count > 1) snprintf(out.text, sizeof out.text, " (and %zu more like it)", count - 1);
    return out;
}

static bool is_trained_weight(const ab_onnx_stored *stored) {
    return stored->role == ABELE_WEIGHT && stored->trained;
}

static void warn_of_merged(const abele_model *model, ab_findings *findings) {
    const ab_symbol *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < model->stored_count; i++) {
        const ab_symbol *symbol = model->stored_symbols[i];
        if (!is_trained_weight(&model->stored[i]) || ab_sharers(&symbol->facts) < 2) continue;
        if (count++ == 0) first = symbol;
    }
    if (first)
        warn(findings,
             "weight '%.150s' is shared by %zu nodes%s and trains as one tensor; if the exporter "
             "merged equal tensors, untie them (--untie '*')",
             first->name, ab_sharers(&first->facts), others(count).text);
}

static const char *element_at(const ab_onnx_tensor *tensor, int64_t index) {
    return (const char *)tensor->data + (size_t)index * abele_dtype_size(tensor->type.dtype);
}

static bool is_transpose(const ab_onnx_tensor *a, const ab_onnx_tensor *b) {
    if (a->type.rank != 2 || b->type.rank != 2 || a->type.dtype != b->type.dtype) return false;
    int64_t rows = a->type.dim[0], columns = a->type.dim[1];
    if (rows != b->type.dim[1] || columns != b->type.dim[0]) return false;
    size_t size = abele_dtype_size(a->type.dtype);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j++)
            if (memcmp(element_at(a, i * columns + j), element_at(b, j * rows + i), size) != 0)
                return false;
    return true;
}

static bool are_twins(const ab_onnx_tensor *a, const ab_onnx_tensor *b) {
    return (ab_same_type(&a->type, &b->type) &&
            memcmp(a->data, b->data, ab_bytes(&a->type)) == 0) ||
           is_transpose(a, b);
}

// The same for twins, from a few elements: the start of the diagonal, and the last one.
static uint64_t fingerprint(const ab_onnx_tensor *tensor) {
    const ab_type *type = &tensor->type;
    size_t size = abele_dtype_size(type->dtype);
    int64_t count = ab_elements(type), columns = count / type->dim[0];
    uint64_t hash = ab_hash_bytes((uint64_t)count, element_at(tensor, count - 1), size);
    for (int64_t i = 0; i < ab_min64(ab_min64(type->dim[0], columns), 16); i++)
        hash = ab_hash_bytes(hash, element_at(tensor, i * columns + i), size);
    return hash;
}

static bool may_be_twin(const abele_model *model, size_t index) {
    const ab_onnx_tensor *tensor = model->stored[index].tensor;
    return model->stored[index].role == ABELE_WEIGHT && tensor->type.rank >= 2 &&
           !model->stored_symbols[index]->marks.untied && !ab_is_uniform(tensor);
}

static void release(const ab_onnx_tensor *tensor) {
    ab_pages_release(tensor->data, ab_bytes(&tensor->type));
}

static void warn_of_twins(const abele_model *model, ab_findings *findings) {
    ab_arena scratch = {0};
    ab_names seen = {0};
    const ab_onnx_stored *pair[2] = {NULL};
    size_t count = 0;
    bool whole = true;
    for (size_t i = 0; i < model->stored_count && whole; i++) {
        if (!may_be_twin(model, i)) continue;
        const ab_onnx_stored *stored = &model->stored[i];
        const char *key = ab_arena_printf(&scratch, "%" PRIx64, fingerprint(stored->tensor));
        release(stored->tensor);
        const ab_onnx_stored *earlier = key ? ab_names_get(&seen, key) : NULL;
        if (!earlier) whole = key && ab_names_put(&seen, &scratch, key, stored);
        if (!earlier || !(earlier->trained || stored->trained)) continue;
        if (are_twins(earlier->tensor, stored->tensor) && count++ == 0) {
            pair[0] = earlier;
            pair[1] = stored;
        }
        release(earlier->tensor);
        release(stored->tensor);
    }
    ab_arena_free(&scratch);
    if (pair[0])
        warn(findings,
             "weight '%.150s' is a twin of '%.150s'%s, equal or transposed; if they were tied "
             "before the export, they now train apart",
             pair[1]->name, pair[0]->name, others(count).text);
    else if (!whole)
        warn(findings, "memory ran out in the search for twinned weights");
}

static void warn_of_folded_norms(const abele_model *model, ab_findings *findings) {
    size_t count = 0;
    for (size_t i = 0; i < model->site_count; i++) count += ab_has_folded_norm(model->sites[i]);
    if (count)
        warn(findings,
             "the exporter folded batch norm into %zu convolution%s, so training goes without it; "
             "export in training mode to keep it",
             count, count == 1 ? "" : "s");
}

static void warn_of_nested(const abele_model *model, ab_findings *findings) {
    const ab_symbol *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < model->symbol_count; i++) {
        const ab_symbol *symbol = model->symbols[i];
        if (!symbol->nested || !symbol->tensor || !ab_is_float(symbol->tensor->type.dtype))
            continue;
        if (symbol->facts.use == AB_USE_OPERAND && count++ == 0) first = symbol;
    }
    if (first)
        warn(findings, "'%.150s'%s is used as a weight, but lies in a subgraph and is not trained",
             first->name, others(count).text);
}

void ab_find_warnings(const abele_model *model, ab_findings *findings) {
    findings->warning_count = 0;
    warn_of_merged(model, findings);
    warn_of_twins(model, findings);
    warn_of_folded_norms(model, findings);
    warn_of_nested(model, findings);
}
