// Adding an output, and cutting a model at a tensor.
#include <stdlib.h>
#include <string.h>

#include "onnx/rewrite.h"
#include "onnx/tensor.h"
#include "onnx/view.h"

// ---- Declaring an output ----
//
// Shapes are only known for inputs of given sizes, so a dimension of the output is taken to be free
// when it changes with the free dimensions of the inputs.

enum { ALL_BUT_BATCH = -1 };

typedef struct {
    const abele_model *model;
    abele_tensor *example, *varied; // one for each input
    abele_tensor first;             // the output for the example
    abele_port port;
} declaration;

// False when no input has a free dimension on this axis.
static bool vary_inputs(declaration *d, int axis, bool larger) {
    bool any = false;
    for (size_t i = 0; i < d->model->graph.input_count; i++) {
        const abele_port *input = &d->model->graph.inputs[i];
        d->varied[i] = d->example[i];
        for (int k = 0; k < input->rank; k++) {
            if (input->shape[k] >= 0 || (axis == ALL_BUT_BATCH ? k == 0 : k != axis)) continue;
            int64_t *size = &d->varied[i].shape[k];
            *size = larger ? 2 * *size : ab_max64(*size / 2, 1);
            any = true;
        }
    }
    return any;
}

// The name of an input's dimension that went from one size to the other, or NULL.
static const char *dim_name(const declaration *d, int axis, int64_t from, int64_t to) {
    for (size_t i = 0; axis != ALL_BUT_BATCH && i < d->model->graph.input_count; i++) {
        const abele_port *input = &d->model->graph.inputs[i];
        if (axis < input->rank && input->dim_names[axis] && d->example[i].shape[axis] == from &&
            d->varied[i].shape[axis] == to)
            return input->dim_names[axis];
    }
    return NULL;
}

static void note_changes(declaration *d, int axis, const abele_tensor *second) {
    // A Squeeze with no axes also removes a batch of 1. The higher rank is the usual one.
    bool same_rank = second->rank == d->first.rank;
    if (second->rank > d->port.rank) d->port.rank = second->rank;
    for (int k = 0; k < d->port.rank; k++) {
        if (same_rank && k < second->rank && second->shape[k] == d->first.shape[k]) continue;
        const char *name = dim_name(d, axis, d->first.shape[k], second->shape[k]);
        if (d->port.shape[k] >= 0) d->port.dim_names[k] = same_rank ? name : NULL;
        d->port.shape[k] = -1;
    }
}

static abele_status try_axis(declaration *d, int axis, abele_error *err) {
    for (int attempt = 0; attempt < 2 && vary_inputs(d, axis, attempt == 0); attempt++) {
        abele_tensor second;
        abele_status status = abele_model_infer(d->model, d->varied, d->model->graph.input_count,
                                                d->port.name, &second, NULL);
        if (status == ABELE_NO_MEMORY) return ab_no_memory(err);
        if (status != ABELE_OK) continue;
        note_changes(d, axis, &second);
        break;
    }
    return ABELE_OK;
}

static abele_status declare(declaration *d, const char *name, abele_error *err) {
    AB_TRY(abele_model_example_inputs(d->model, 1, d->example, err));
    AB_TRY(
        abele_model_infer(d->model, d->example, d->model->graph.input_count, name, &d->first, err));
    ab_type type;
    AB_TRY(ab_tensor_type(&d->first, &type, err));
    d->port = ab_port_fixed(name, &type);
    for (int axis = 0; axis < AB_MAX_RANK; axis++) AB_TRY(try_axis(d, axis, err));
    return try_axis(d, ALL_BUT_BATCH, err);
}

static abele_status infer_port(const abele_model *model, const char *name, abele_port *out,
                               abele_error *err) {
    size_t count = model->graph.input_count;
    abele_tensor *inputs = calloc(2 * count + 1, sizeof *inputs);
    if (!inputs) return ab_no_memory(err);
    declaration d = {.model = model, .example = inputs, .varied = inputs + count};
    abele_status status = declare(&d, name, err);
    free(inputs);
    if (status != ABELE_OK) ab_error_context(err, "cannot infer the type of '%s'", name);
    *out = d.port;
    return status;
}

// An output's declaration takes the place of a value_info, which may be stale.
static void remove_info(ab_message *graph, const char *name) {
    size_t count = 0;
    for (size_t i = 0; i < graph->count; i++) {
        const ab_field *field = &graph->fields[i];
        if (field->number != AB_GRAPH_INFO ||
            strcmp(ab_pb_text(field->message, AB_INFO_NAME), name) != 0)
            graph->fields[count++] = *field;
    }
    graph->count = count;
}

static abele_status append_output(abele_model *model, const abele_port *port, abele_error *err) {
    ab_view_mark mark = ab_view_now(model);
    const ab_message *info = ab_port_new(&model->store->pool, port);
    AB_TRY(ab_view_settle(model, &mark, ab_view_append(model, AB_GRAPH_OUTPUT, info, err)));
    remove_info(model->main, port->name);
    return ABELE_OK;
}

static const abele_port *find_output(const abele_model *model, const char *name) {
    for (size_t i = 0; i < model->graph.output_count; i++)
        if (strcmp(model->graph.outputs[i].name, name) == 0) return &model->graph.outputs[i];
    return NULL;
}

abele_status abele_model_add_output(abele_model *model, const char *name, abele_error *err) {
    ab_symbol *symbol;
    AB_TRY(ab_model_find(model, name, &symbol, err));
    if (find_output(model, name)) return ABELE_OK;
    abele_port port;
    AB_TRY(infer_port(model, name, &port, err));
    return append_output(model, &port, err);
}

// ---- Cutting ----

static bool makes_needed(const ab_site *site, const bool *needed) {
    for (size_t i = 0; i < site->node.output_count; i++)
        if (site->out[i] && needed[site->out[i]->index]) return true;
    return false;
}

// A model with no outputs, and only what `last` is computed from.
static abele_status prune(ab_rewrite *rw, const ab_symbol *last, abele_model **out,
                          abele_error *err) {
    const abele_model *model = rw->model;
    bool *needed = AB_NEW(&rw->scratch.arena, bool, model->symbol_count);
    if (!needed) return ab_no_memory(err);
    needed[last->index] = true;
    for (size_t i = model->site_count; i-- > 0;) {
        const ab_site *site = model->sites[i];
        if (site->nested) continue;
        if (!makes_needed(site, needed)) {
            ab_rewrite_node(rw, site, NULL);
            continue;
        }
        for (size_t k = 0; k < site->node.input_count; k++)
            if (site->in[k]) needed[site->in[k]->index] = true;
        for (size_t k = 0; k < site->capture_count; k++) needed[site->captures[k]->index] = true;
    }
    for (size_t i = 0; i < model->symbol_count; i++)
        if (!needed[i] && !model->symbols[i]->nested) ab_rewrite_drop(rw, model->symbols[i]->name);
    rw->drop_outputs = true;
    return ab_rewrite_model(rw, out, err);
}

abele_status abele_model_cut(abele_model *model, const char *name, abele_error *err) {
    ab_symbol *last;
    AB_TRY(ab_model_find(model, name, &last, err));
    ab_rewrite rw;
    AB_TRY(ab_rewrite_begin(&rw, model, err));
    abele_model *cut;
    abele_status status = prune(&rw, last, &cut, err);
    ab_rewrite_end(&rw);
    AB_TRY(status);
    const abele_port *declared = find_output(model, name);
    status = declared && declared->dtype != ABELE_NO_TYPE && declared->rank >= 0
                 ? append_output(cut, declared, err)
                 : abele_model_add_output(cut, name, err);
    return ab_model_replace_if(status, model, cut);
}
