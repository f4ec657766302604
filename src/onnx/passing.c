#include "onnx/passing.h"

#include <string.h>

static bool is_call(const ab_site *site) { return strcmp(site->node.op, "Call") == 0; }

// Whether an output of a body is one of its inputs, or a copy of it.
static bool hands_on(const ab_onnx_graph *body, size_t input, size_t output) {
    const ab_symbol *given = output < body->output_count ? body->output_symbols[output] : NULL;
    return given && given->original == body->input_symbols[input];
}

static ab_symbol *passed_as(const abele_model *model, const ab_site *site,
                            const ab_onnx_graph *graph, size_t input) {
    bool is_if = ab_site_is(site, "If"), is_scan = ab_site_is(site, "Scan");
    size_t own = input + (is_if || (is_scan && model->opset < 9)), count = site->node.input_count;
    // An input beyond those that the node passes reads the outer tensor of its name.
    if (own >= count) return ab_model_symbol(model, graph->inputs[input].name);
    if (ab_site_is(site, "Loop"))
        return input >= 2 && hands_on(graph, input, input - 1) ? site->in[own] : NULL;
    if (!is_scan) return is_call(site) || ab_site_is(site, "SequenceMap") ? site->in[own] : NULL;
    const ab_onnx_attr *scanned = ab_site_attr(site, "num_scan_inputs");
    bool is_sliced = scanned && (int64_t)(count - own) <= scanned->i;
    return is_sliced || hands_on(graph, input, input) ? site->in[own] : NULL;
}

void ab_find_passed(const abele_model *model, const ab_site *site) {
    for (size_t a = 0; a < site->node.attr_count; a++) {
        const ab_onnx_graph *graph = site->node.attrs[a].graph;
        for (size_t i = 0; graph && i < graph->input_count; i++) {
            ab_symbol *inner = graph->input_symbols[i], *outer = passed_as(model, site, graph, i);
            if (outer && outer->index < inner->index) inner->facts.passed = outer;
        }
    }
}

void ab_visit_results(const ab_site *site,
                      void (*visit)(ab_symbol *inner, const ab_symbol *outer)) {
    if (site->nested || !(is_call(site) || ab_site_is(site, "If"))) return;
    for (size_t a = 0; a < site->node.attr_count; a++) {
        const ab_onnx_graph *graph = site->node.attrs[a].graph;
        for (size_t i = 0; graph && i < graph->output_count && i < site->node.output_count; i++)
            if (site->out[i] && graph->output_symbols[i])
                visit(graph->output_symbols[i], site->out[i]);
    }
}
