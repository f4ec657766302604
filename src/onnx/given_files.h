// What the process remembers of the files of linked tensors, in any of its models.
#ifndef AB_ONNX_GIVEN_FILES_H
#define AB_ONNX_GIVEN_FILES_H

#include <stdbool.h>

// Paths are absolute and without links. Any thread may call these. The last 65,536 notes are kept.

// A file that the program itself has named. A location in a model comes from whoever made the
// model, so saving writes to no other.
void ab_note_given_file(const char *path);
bool ab_is_given_file(const char *path);

// That, or a file that was found where a model may have it. A model passes from a builder to a
// session as bytes, which have no folder, and must still reach it.
void ab_note_found_file(const char *path);
bool ab_is_known_file(const char *path);

#endif
