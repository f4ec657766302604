// Long models of several kinds, as ONNX files. Each reads "x", float32[batch, 4].
#ifndef AB_TEST_CHAINS_H
#define AB_TEST_CHAINS_H

#include <stdbool.h>
#include <stddef.h>

// NULL once `kind` is past the last.
const char *ab_chain_name(size_t kind);

// Writes a model of about that many nodes.
bool ab_write_chain(size_t kind, int nodes, const char *path);

#endif
