// The attributes with which PopART's builder and the capture of PyTorch mark a node.
#ifndef AB_ONNX_LOWER_MARKS_H
#define AB_ONNX_LOWER_MARKS_H

#include "onnx/lower/call.h"

// Gives the node's origin its marks, before it is lowered. Where it says nothing, it has those of
// `outer`, the origin of the node whose subgraph it is in.
void ab_read_marks(ab_call *c, const char *outer);

// Marks the results of a node that was lowered, if it is a checkpoint.
void ab_read_checkpoint(ab_call *c);

#endif
