// A list of values that grows in the graph's arena. All zero is empty.
#ifndef AB_IR_LIST_H
#define AB_IR_LIST_H

#include "ir/graph.h"

typedef struct {
    ab_value **at;
    size_t count;
} ab_value_list;

static inline void ab_list_add(ab_graph *g, ab_value_list *list, ab_value *x) {
    AB_PUSH(g, list->at, list->count, x);
}

#endif
