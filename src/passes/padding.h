#ifndef AB_PASSES_PADDING_H
#define AB_PASSES_PADDING_H

#include "ir/graph.h"

// Lets convolutions do the padding with zeros that precedes them. It is a part of "simplify".
void ab_absorb_padding(ab_graph *g);

#endif
