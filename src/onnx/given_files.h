// The data files that the program itself has named, in any of its models. A location in a model
// comes from whoever made the model, so saving writes to no other.
#ifndef AB_ONNX_GIVEN_FILES_H
#define AB_ONNX_GIVEN_FILES_H

#include "base/status.h"

// Paths are absolute and without links. Any thread may call these.
abele_status ab_note_given_file(const char *path, abele_error *err);
bool ab_is_given_file(const char *path);

#endif
