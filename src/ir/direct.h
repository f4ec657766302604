// A device may compute a convolution through transforms, which round where a sum of products would
// not. The `index` of a convolution's attribute can forbid that.
#ifndef AB_IR_DIRECT_H
#define AB_IR_DIRECT_H

#include "ir/graph.h"

static inline bool ab_is_direct(const ab_node *conv) { return conv->attr->index != 0; }

// Forbids it for the convolutions from this position in the graph on.
void ab_keep_direct(ab_graph *g, size_t first);

#endif
