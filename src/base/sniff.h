// Telling what a file is when it is not a model.
#ifndef AB_BASE_SNIFF_H
#define AB_BASE_SNIFF_H

#include <stddef.h>

// A phrase such as "a text file", or NULL when the bytes begin as an ONNX model does.
const char *ab_sniff(const char *bytes, size_t size);

// What a download leaves in place of any file: a git-LFS pointer or an HTML page. Otherwise NULL.
const char *ab_sniff_download(const char *bytes, size_t size);

#endif
