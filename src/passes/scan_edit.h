// Changing what a scan computes within its body. Bodies never change, so an edit collects wishes
// and then emits a new scan. "Inner" values are those of the old body.
#ifndef AB_PASSES_SCAN_EDIT_H
#define AB_PASSES_SCAN_EDIT_H

#include "ir/control.h"

// What becomes of an inner value.
typedef struct {
    ab_value *slices; // it is read from this stack, and not computed
    ab_value *packed; // it is a matmul that takes this right operand,
    int64_t strip;    // with strips of this width
    bool is_stacked;  // the new scan stacks it,
    ab_value *stack;  // in this, once the edit is applied
} ab_inner_edit;

typedef struct {
    ab_node *scan;
    const ab_body *body;
    size_t *readers;       // of the inner values
    ab_value **results;    // the body's, by their index
    ab_inner_edit *values; // by id
    bool *dropped;         // carried values that are carried no more
    bool changed;
} ab_scan_edit;

ab_scan_edit *ab_edit_scan(ab_graph *g, ab_node *scan);

// The wishes for an inner value. Asking for them counts as a change.
ab_inner_edit *ab_change(ab_scan_edit *e, const ab_value *inner);

// If an inner value is a view or cast of an operand that all trips share, it is emitted here,
// outside. Otherwise NULL.
ab_value *ab_shared_outside(ab_graph *g, const ab_scan_edit *e, const ab_value *inner);

// The scanned operand of which an inner value is the slice, or NULL.
ab_value *ab_scanned_outside(const ab_scan_edit *e, const ab_value *inner);

// Emits the new scan, and replaces the old one's results but those of what is dropped.
void ab_apply_edit(ab_graph *g, ab_scan_edit *e);

#endif
