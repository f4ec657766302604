// The files of linked tensors that this process has written, or has found where a model may have
// them. A model passes from a builder to a session as bytes, and must still reach these.
#ifndef AB_ONNX_NAMED_FILES_H
#define AB_ONNX_NAMED_FILES_H

#include <stdbool.h>

// Paths are absolute, and without links. The last 65,536 are remembered.
void ab_note_named_file(const char *path);
bool ab_is_named_file(const char *path);

#endif
