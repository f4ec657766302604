#include "onnx/operator.h"

#include <stdio.h>
#include <string.h>

#include "abele/operator.h"

// The build lists the files of src/onnx/ops in families.inc.
#define AB_FAMILY(name) extern const ab_operator ab_##name##_operators[];
#include "families.inc"
#undef AB_FAMILY

#define AB_FAMILY(name) {#name, ab_##name##_operators},
static const struct {
    const char *name;
    const ab_operator *rows;
} families[] = {
#include "families.inc"
};

const char *ab_operator_name(ab_arena *arena, const ab_onnx_node *node) {
    return *node->domain ? ab_arena_printf(arena, "%s.%s", node->domain, node->op) : node->op;
}

const ab_operator *ab_built_in_operator(const char *name) {
    for (size_t i = 0; i < AB_LEN(families); i++)
        for (const ab_operator *row = families[i].rows; row->name; row++)
            if (strcmp(row->name, name) == 0) return row;
    return NULL;
}

bool ab_index_operators(ab_names *index, ab_arena *arena) {
    for (size_t i = 0; i < AB_LEN(families); i++)
        for (const ab_operator *row = families[i].rows; row->name; row++)
            if (!ab_names_put(index, arena, row->name, row)) return false;
    for (const ab_operator *row = NULL; (row = ab_next_custom_operator(row));)
        if (!ab_names_put(index, arena, row->name, row)) return false;
    return true;
}

static int public_limit(int limit) { return limit == AB_MANY ? -1 : limit; }

static bool describe(const ab_operator *row, const char *family, abele_operator_info *out) {
    if (out)
        *out = (abele_operator_info){row->name,
                                     family,
                                     row->first_opset,
                                     row->min_inputs,
                                     public_limit(row->max_inputs),
                                     public_limit(row->max_outputs)};
    return true;
}

bool abele_list_operator(size_t index, abele_operator_info *out) {
    for (size_t i = 0; i < AB_LEN(families); i++)
        for (const ab_operator *row = families[i].rows; row->name; row++)
            if (index-- == 0) return describe(row, families[i].name, out);
    for (const ab_operator *row = NULL; (row = ab_next_custom_operator(row));)
        if (index-- == 0) return describe(row, "custom", out);
    return false;
}

// An operator that a model uses and Abele lacks.
typedef struct gap {
    const char *label;
    size_t uses;
    struct gap *next;
} gap;

typedef struct {
    ab_arena arena;
    int opset;
    ab_names operators, gaps;
    gap *first, **last; // in order of first use
} survey;

static bool count_gap(survey *s, const char *label) {
    if (!label) return false;
    gap *found = ab_names_get(&s->gaps, label);
    if (!found) {
        found = AB_NEW(&s->arena, gap, 1);
        if (!found || !ab_names_put(&s->gaps, &s->arena, label, found)) return false;
        found->label = label;
        *s->last = found;
        s->last = &found->next;
    }
    found->uses++;
    return true;
}

// Says why an operator of the standard is missing.
static const char *label_of(survey *s, const char *name) {
    if (!name) return NULL;
    bool has_text = strncmp(name, "String", 6) == 0 || strcmp(name, "RegexFullMatch") == 0;
    if (has_text) return ab_arena_printf(&s->arena, "%s, as Abele has no strings", name);
    if (strcmp(name, "ImageDecoder") != 0) return name;
    return "ImageDecoder, as Abele decodes no images";
}

static bool survey_node(survey *s, const ab_onnx_node *node) {
    const char *name = ab_operator_name(&s->arena, node);
    const ab_operator *row = name ? ab_names_get(&s->operators, name) : NULL;
    if (!row) return count_gap(s, label_of(s, name));
    if (s->opset >= row->first_opset) return true;
    return count_gap(s,
                     ab_arena_printf(&s->arena, "%s before opset %d", node->op, row->first_opset));
}

// Recurses over the nesting of subgraphs, which the reader bounds.
static bool survey_graph(survey *s, const ab_onnx_graph *graph) {
    for (size_t i = 0; i < graph->node_count; i++) {
        const ab_onnx_node *node = &graph->nodes[i];
        if (!survey_node(s, node)) return false;
        for (size_t k = 0; k < node->attr_count; k++)
            if (node->attrs[k].graph && !survey_graph(s, node->attrs[k].graph)) return false;
    }
    return true;
}

static abele_status report_gaps(const survey *s, abele_error *err) {
    char list[sizeof err->message] = "";
    size_t at = 0;
    for (const gap *item = s->first; item && at < sizeof list; item = item->next)
        at += (size_t)snprintf(list + at, sizeof list - at, "%s%s (%zu node%s)", at ? ", " : "",
                               item->label, item->uses, item->uses == 1 ? "" : "s");
    return ab_fail(err, ABELE_UNSUPPORTED,
                   "the model (opset %d) has %zu unsupported operator%s: %s", s->opset,
                   s->gaps.count, s->gaps.count == 1 ? "" : "s", list);
}

abele_status abele_model_check_operators(const abele_model *model, abele_error *err) {
    if (!model) return ab_fail(err, ABELE_INVALID, "the model is NULL");
    survey s = {.opset = abele_model_opset(model), .last = &s.first};
    if (s.opset > AB_NEWEST_OPSET)
        return ab_fail(err, ABELE_UNSUPPORTED,
                       "the model has opset %d, but the newest that is supported is %d", s.opset,
                       AB_NEWEST_OPSET);
    abele_status status = ABELE_OK;
    if (!ab_index_operators(&s.operators, &s.arena) || !survey_graph(&s, ab_model_graph(model)))
        status = ab_no_memory(err);
    else if (s.first)
        status = report_gaps(&s, err);
    ab_arena_free(&s.arena);
    return status;
}
