// Edits of a whole model. Each covers its subgraphs too, unless it speaks of the main graph.
#ifndef ABELE_TRANSFORM_H
#define ABELE_TRANSFORM_H

#include "abele/model.h"

#ifdef __cplusplus
extern "C" {
#endif

// Gives the type `to` to all tensors, declarations and casts of the type `from`. An integer that
// does not fit is an error, or with `clip` becomes the nearest that does.
ABELE_API abele_status abele_model_convert(abele_model *model, abele_dtype from, abele_dtype to,
                                           bool clip, abele_error *err);

// Turns initializers of the main graph into Constant nodes.
ABELE_API abele_status abele_model_make_constants(abele_model *model, const char *const *names,
                                                  size_t count, abele_error *err);

// Drops the inputs and initializers of the main graph that no node reads and that are no outputs.
ABELE_API abele_status abele_model_drop_unused(abele_model *model, abele_error *err);

// Writes each batch norm in the form that uses and gives the statistics of the batch.
ABELE_API abele_status abele_model_use_batch_statistics(abele_model *model, abele_error *err);

#ifdef __cplusplus
}
#endif

#endif
