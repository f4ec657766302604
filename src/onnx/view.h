// Deriving a model's view and index from its messages, one field of the main graph at a time.
#ifndef AB_ONNX_VIEW_H
#define AB_ONNX_VIEW_H

#include "onnx/model.h"

// Reads all of `model->main`.
abele_status ab_view_read(abele_model *model, abele_error *err);

// Appends a node, an initializer, an input or an output to the main graph and to the view. A
// failure may leave part of it behind, for ab_view_settle.
abele_status ab_view_append(abele_model *model, uint32_t number, const ab_message *message,
                            abele_error *err);

// How far a model had come.
typedef struct {
    ab_onnx_graph graph;
    ab_file unchanged;
    size_t root_fields, main_fields, symbol_count, site_count, stored_count;
} ab_view_mark;

ab_view_mark ab_view_now(const abele_model *model);

// Takes back what was appended since `mark` unless `status` is ABELE_OK. Returns `status`.
abele_status ab_view_settle(abele_model *model, const ab_view_mark *mark, abele_status status);

#endif
