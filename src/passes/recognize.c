#include "passes/passes.h"

void ab_recognize(ab_graph *g) { (void)g; }
