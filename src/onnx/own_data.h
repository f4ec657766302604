// The data file of a model that is too large for one file: NAME.abele-N.data. It ends in a mark, by
// which a later save knows that Abele wrote it.
#ifndef AB_ONNX_OWN_DATA_H
#define AB_ONNX_OWN_DATA_H

#include "onnx/external.h"

typedef struct {
    const char *path;  // beside the model's file, or NULL for none
    const char *alias; // where the model is a link from another folder, the data's link there
    uint64_t number;
} ab_own_data;

void ab_put_data_mark(ab_writer *writer);

// The data file that Abele wrote for the model at this path, if there is one. What is at the path
// need not be a model.
abele_status ab_find_own_data(ab_pb_pool *pool, const char *model, ab_own_data *out,
                              abele_error *err);

// Takes the first free name after `old` by making an empty file there, so that a save which runs at
// the same time takes another. The caller removes *out unless it is used, after a failure too.
abele_status ab_reserve_own_data(ab_pb_pool *pool, const char *model, const ab_own_data *old,
                                 ab_own_data *out, abele_error *err);

void ab_remove_own_data(const ab_own_data *data);

#endif
