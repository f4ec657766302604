// Putting nodes in an order in which they can run.
#ifndef AB_ONNX_SORT_H
#define AB_ONNX_SORT_H

#include "onnx/message.h"

// Sorts each graph and function of a new tree, so that a node follows those that it or its
// subgraphs read. Nodes that are in order stay so. A cycle is an error.
abele_status ab_sort_nodes(ab_message *root, abele_error *err);

// Puts "node 'name' (Op): " before the message. A node with no name goes by its first output.
void ab_node_context(abele_error *err, const ab_message *node);

#endif
