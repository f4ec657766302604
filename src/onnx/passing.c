// The symbols of a node's subgraphs are not listed anywhere, but they come just before those of its
// outputs, in the order of its attributes.
#include "onnx/passing.h"

#include <string.h>

// 0 for a node with no outputs, of which nothing matters.
static size_t end_of_subgraphs(const ab_site *site) {
    for (size_t i = 0; i < site->node.output_count; i++)
        if (site->out[i]) return site->out[i]->index;
    return 0;
}

static bool is_call(const ab_site *site) { return strcmp(site->node.op, "Call") == 0; }

// Whether an output of a body is one of its inputs, or a copy of it.
static bool hands_on(const ab_onnx_graph *body, size_t input, size_t output) {
    if (output >= body->output_count) return false;
    const char *name = body->outputs[output].name;
    for (size_t i = body->node_count; i-- > 0;) {
        const ab_onnx_node *node = &body->nodes[i];
        if (node->input_count == 1 && node->output_count == 1 &&
            strcmp(node->op, "Identity") == 0 && strcmp(node->outputs[0], name) == 0)
            name = node->inputs[0];
    }
    return strcmp(name, body->inputs[input].name) == 0;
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
    size_t at = end_of_subgraphs(site);
    for (size_t a = site->node.attr_count; a-- > 0;) {
        const ab_onnx_graph *graph = site->node.attrs[a].graph;
        for (size_t i = graph ? graph->input_count : 0; i-- > 0;) {
            // A port and its symbol share the bytes of their name.
            while (at > 0 && model->symbols[at - 1]->name != graph->inputs[i].name) at--;
            if (at == 0) return;
            ab_symbol *inner = model->symbols[--at], *outer = passed_as(model, site, graph, i);
            if (outer && outer->index < inner->index) inner->facts.passed = outer;
        }
    }
}

static void visit_if_result(const ab_site *site, ab_symbol *symbol,
                            void (*visit)(ab_symbol *inner, const ab_symbol *outer)) {
    for (size_t a = 0; symbol->is_output && a < site->node.attr_count; a++) {
        const ab_onnx_graph *graph = site->node.attrs[a].graph;
        for (size_t i = 0; graph && i < graph->output_count && i < site->node.output_count; i++)
            if (site->out[i] && strcmp(graph->outputs[i].name, symbol->name) == 0)
                visit(symbol, site->out[i]);
    }
}

void ab_visit_results(const abele_model *model, const ab_site *site,
                      void (*visit)(ab_symbol *inner, const ab_symbol *outer)) {
    if (site->nested || !(is_call(site) || ab_site_is(site, "If"))) return;
    for (size_t at = end_of_subgraphs(site); at > 0 && model->symbols[at - 1]->nested; at--)
        visit_if_result(site, model->symbols[at - 1], visit);
    for (size_t i = 0; i < site->capture_count; i++)
        visit_if_result(site, site->captures[i], visit);
}
