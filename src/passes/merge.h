// The passes for a weight that many small products share, as the steps of a recurrent network do.
// "merge" makes one product of those that do not depend on each other, and "pack" lays the weight
// out once for those that remain.
#ifndef AB_PASSES_MERGE_H
#define AB_PASSES_MERGE_H

#include "ir/graph.h"

// A product with more rows than this runs well alone.
#define AB_FEW_SAMPLES 256

// Takes sums of weight gradients, and products of scanned operands, out of scans. A backward scan
// reads the products that its forward scan made.
void ab_merge_scans(ab_graph *g);

// Merges sums of weight gradients, and then products with one right operand. It wants twins merged
// before, and leaves new ones.
void ab_merge_products(ab_graph *g);

// Gives a matmul its right operand in strips of `width` columns, which its `index` then says. The
// operand keeps its type, [K, N], but its row-major elements are the strips one after the other,
// each [K][width]. The last has the columns that remain. Only the planner and kernels come after.
void ab_pack_weights(ab_graph *g, int64_t width);

// ---- What their files share ----

// Whether it is a product with a matrix, of which the model's author has asked nothing.
bool ab_is_plain_product(const ab_graph *g, const ab_node *n);

// A term of a sum: `core`, seen through views and casts that nothing else reads.
enum { AB_MAX_WRAPPERS = 6 };
typedef struct {
    const ab_node *core, *wrappers[AB_MAX_WRAPPERS]; // from the outermost
    int wrapper_count;
} ab_term;

// `core` is NULL if `x`, or something within it, has another reader.
ab_term ab_term_of(const ab_value *x, const size_t *readers);

// Emits the term's wrappers around another core.
ab_value *ab_wrap_like(ab_graph *g, const ab_term *term, ab_value *core);

// Whether it is transpose(x) times dy, with so few rows that keeping both costs less than adding
// up the product.
bool ab_is_weight_gradient(const ab_graph *g, const ab_node *n);

// Returns, for each value that is a part of a stack, its place there from 1 on. Other values up to
// `*count` have 0.
const size_t *ab_merge_gradient_sums(ab_graph *g, size_t *count);

#endif
