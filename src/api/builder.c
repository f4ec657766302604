#include "abele/builder.h"

#include <stdlib.h>
#include <string.h>

#include "abele/storage.h"
#include "api/shapes.h"
#include "cpu/cpu.h"
#include "onnx/build.h"
#include "onnx/tensor.h"
#include "onnx/typos.h"
#include "onnx/view.h"

struct abele_builder {
    abele_model *model;
    ab_shapes shapes;
    ab_graph graph;              // a subgraph uses that of the outermost builder
    abele_builder *first, *next; // its subgraphs, and the next of its outer builder's
};

#define NEED_BUILDER(builder, err) AB_TRY(ab_check_given(builder, "the builder", err))

// Takes over `model`.
static abele_status make(abele_model *model, unsigned dialect, abele_builder *outer,
                         abele_builder **out, abele_error *err) {
    abele_builder *builder = calloc(1, sizeof *builder);
    if (!builder) {
        abele_model_free(model);
        return ab_no_memory(err);
    }
    builder->model = model;
    builder->graph.evaluate = ab_cpu_evaluate;
    builder->shapes = ab_shapes_make(outer ? outer->shapes.g : &builder->graph, model, dialect,
                                     outer ? &outer->shapes : NULL);
    if (outer) {
        model->outer = outer->model;
        builder->next = outer->first;
        outer->first = builder;
    }
    *out = builder;
    return ABELE_OK;
}

abele_status abele_builder_create(const abele_model *start, bool popart_dialect,
                                  abele_builder **out, abele_error *err) {
    AB_TRY(ab_check_given(out, "the place for the builder", err));
    *out = NULL;
    AB_TRY(ab_check_given(start, "the model", err));
    abele_model *model;
    AB_TRY(ab_model_snapshot(start, false, &model, err));
    return make(model, popart_dialect ? AB_POPART_DIALECT : 0, NULL, out, err);
}

abele_status abele_builder_create_subgraph(abele_builder *outer, abele_builder **out,
                                           abele_error *err) {
    enum { MAX_DEPTH = 32 }; // what a model's file can hold; see AB_MAX_NESTING
    AB_TRY(ab_check_given(out, "the place for the builder", err));
    *out = NULL;
    NEED_BUILDER(outer, err);
    int depth = 1;
    for (const abele_model *around = outer->model->outer; around; around = around->outer) depth++;
    if (depth > MAX_DEPTH)
        return ab_fail(err, ABELE_UNSUPPORTED, "subgraphs nest more than %d deep", MAX_DEPTH);
    abele_model *model;
    AB_TRY(abele_model_create(outer->model->opset ? outer->model->opset : 1, &model, err));
    return make(model, outer->shapes.lowering.dialect, outer, out, err);
}

static void free_family(abele_builder *builder) {
    while (builder->first) {
        abele_builder *inner = builder->first;
        builder->first = inner->next;
        free_family(inner);
    }
    ab_arena_free(&builder->graph.arena);
    abele_model_free(builder->model);
    free(builder);
}

void abele_builder_free(abele_builder *builder) {
    if (builder && !builder->model->outer) free_family(builder);
}

const abele_model *abele_builder_model(const abele_builder *builder) {
    return builder ? builder->model : NULL;
}

const char *abele_primitive_name(size_t index) {
    return index < AB_OP_COUNT ? ab_ops[index].name : NULL;
}

// ---- Growing ----

abele_status abele_builder_add_input(abele_builder *builder, const abele_port *input,
                                     abele_error *err) {
    AB_TRY(ab_check_given(builder && input, "the builder or the input", err));
    if (input->dtype != ABELE_NO_TYPE) return abele_model_add_input(builder->model, input, err);
    if (builder->model->outer) return ab_add_loose_input(builder->model, input, err);
    return ab_fail(err, ABELE_INVALID, "input '%s' has no type, which only a subgraph allows",
                   input->name ? input->name : "");
}

abele_status abele_builder_add_initializer(abele_builder *builder, const abele_tensor *value,
                                           abele_error *err) {
    AB_TRY(ab_check_given(builder && value, "the builder or the tensor", err));
    unsigned role = ab_is_float(value->dtype) ? AB_ADD_WEIGHT : 0;
    return ab_add_initializer(builder->model, value, role | AB_ADD_LISTED, err);
}

abele_status abele_builder_add_node(abele_builder *builder, const abele_node *node,
                                    const abele_attr *attrs, size_t attr_count, bool checked,
                                    abele_error *err) {
    NEED_BUILDER(builder, err);
    AB_TRY(ab_shapes_follow(&builder->shapes, false, err));
    ab_view_mark mark = ab_view_now(builder->model);
    AB_TRY(ab_add_node(builder->model, node, attrs, attr_count, true, err));
    abele_status status = ab_shapes_follow(&builder->shapes, checked, err);
    // A call of a function is several nodes, and a lack of memory may come after any output.
    if (status == ABELE_NO_MEMORY || (status && builder->shapes.nodes > mark.graph.node_count))
        ab_shapes_forget(&builder->shapes);
    return ab_view_settle(builder->model, &mark, status);
}

abele_status abele_builder_describe(abele_builder *builder, const char *name, abele_port *out,
                                    const char **doubt, abele_error *err) {
    AB_TRY(
        ab_check_given(builder && name && out && doubt, "the builder, the name or a result", err));
    AB_TRY(ab_shapes_follow(&builder->shapes, false, err));
    abele_status status = ab_shapes_describe(&builder->shapes, name, out, doubt, err);
    if (status == ABELE_INVALID && !ab_model_sees(builder->model, name))
        ab_suggest_tensor(builder->model, name, err);
    return status;
}

abele_status abele_builder_add_output(abele_builder *builder, const char *name, abele_error *err) {
    abele_port port;
    const char *doubt;
    AB_TRY(abele_builder_describe(builder, name, &port, &doubt, err));
    abele_model *model = builder->model;
    ab_view_mark mark = ab_view_now(model);
    const ab_message *info = ab_port_new(&model->store->pool, &port);
    return ab_view_settle(model, &mark, ab_view_append(model, AB_GRAPH_OUTPUT, info, err));
}

// ---- Amending ----

abele_status abele_builder_set_attr(abele_builder *builder, const char *output,
                                    const abele_attr *attr, abele_error *err) {
    NEED_BUILDER(builder, err);
    AB_TRY(ab_set_attr(builder->model, output, attr, err));
    bool is_note = strncmp(attr->name, "__", 2) == 0;
    if (!is_note) ab_shapes_forget(&builder->shapes);
    return ABELE_OK;
}

abele_status abele_builder_import(abele_builder *builder, const char *domain, int version,
                                  int ir_version, abele_error *err) {
    NEED_BUILDER(builder, err);
    int opset = builder->model->opset;
    AB_TRY(ab_set_import(builder->model, domain, version, ir_version, err));
    if (builder->model->opset != opset) ab_shapes_forget(&builder->shapes);
    return ABELE_OK;
}

abele_status abele_builder_set_name(abele_builder *builder, const char *name, abele_error *err) {
    NEED_BUILDER(builder, err);
    return ab_set_graph_name(builder->model, name, err);
}

abele_status abele_builder_set_metadata(abele_builder *builder, const char *key, const char *value,
                                        abele_error *err) {
    NEED_BUILDER(builder, err);
    return ab_set_metadata(builder->model, key, value, err);
}

abele_status abele_builder_link(abele_builder *builder, const char *const *names, size_t count,
                                const char *location, abele_error *err) {
    NEED_BUILDER(builder, err);
    return abele_model_link(builder->model, names, count, location, err);
}
