// Builders: a model that grows node by node, with the type of each tensor known as it is added.
//
// A node costs the same however large the model has become. A call that fails changes nothing.
#ifndef ABELE_BUILDER_H
#define ABELE_BUILDER_H

#include "abele/model.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct abele_builder abele_builder;

// Goes on from a copy of `start`, which may be empty. In PopART's dialect, ArgMax, ArgMin and TopK
// give int32.
ABELE_API abele_status abele_builder_create(const abele_model *start, bool popart_dialect,
                                            abele_builder **out, abele_error *err);

// A builder of a subgraph, whose nodes may read the tensors of `outer` and of those around it. It
// is freed with `outer`, and one thread at a time may use the builders of a family.
ABELE_API abele_status abele_builder_create_subgraph(abele_builder *outer, abele_builder **out,
                                                     abele_error *err);
ABELE_API void abele_builder_free(abele_builder *builder);

// The model so far, to inspect, save or make a session of. That of a subgraph is for the `graph` of
// an attribute.
ABELE_API const abele_model *abele_builder_model(const abele_builder *builder);

// The primitives onto which nodes are lowered. NULL once `index` is past the end.
ABELE_API const char *abele_primitive_name(size_t index);

// ---- Growing ----

// In a subgraph the type may be ABELE_NO_TYPE, and the node that holds it decides the types anyway.
ABELE_API abele_status abele_builder_add_input(abele_builder *builder, const abele_port *input,
                                               abele_error *err);

// An initializer that is also listed as an input, and is a weight if it is of a floating-point
// type. Operators may take their shapes from its value.
ABELE_API abele_status abele_builder_add_initializer(abele_builder *builder,
                                                     const abele_tensor *value, abele_error *err);

// If `checked`, a node that does not fit its inputs is an error. Otherwise it is added, and the
// error becomes the doubt about its outputs.
//
// A subgraph is copied with its names, and is read in the operator set of `builder`. Its inputs
// past those that If, Loop or Scan pass in stand for the outer tensors of the same names.
ABELE_API abele_status abele_builder_add_node(abele_builder *builder, const abele_node *node,
                                              const abele_attr *attrs, size_t attr_count,
                                              bool checked, abele_error *err);

ABELE_API abele_status abele_builder_add_output(abele_builder *builder, const char *name,
                                                abele_error *err);

// What is known of a tensor. `*doubt` is NULL when its type and shape are, and otherwise says why
// not: an input has no fixed shape, the shape depends on data, or Abele lacks the operator.
ABELE_API abele_status abele_builder_describe(abele_builder *builder, const char *name,
                                              abele_port *out, const char **doubt,
                                              abele_error *err);

// ---- Amending ----

// Adds or replaces an attribute, of numbers or strings, of the node that makes `output`. One with
// the type 0 is removed.
ABELE_API abele_status abele_builder_set_attr(abele_builder *builder, const char *output,
                                              const abele_attr *attr, abele_error *err);

// Imports a version of an operator set, in place of any other. Nodes are not converted. With the
// default domain the IR version changes too: to `ir_version`, or for 0 to the first that has it.
ABELE_API abele_status abele_builder_import(abele_builder *builder, const char *domain, int version,
                                            int ir_version, abele_error *err);

ABELE_API abele_status abele_builder_set_name(abele_builder *builder, const char *name,
                                              abele_error *err);
ABELE_API abele_status abele_builder_set_metadata(abele_builder *builder, const char *key,
                                                  const char *value, abele_error *err);

// As abele_model_link.
ABELE_API abele_status abele_builder_link(abele_builder *builder, const char *const *names,
                                          size_t count, const char *location, abele_error *err);

#ifdef __cplusplus
}
#endif

#endif
