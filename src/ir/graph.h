// The IR: a list of nodes in static single assignment form, with static shapes.
//
// A graph and all that compiling it makes live in one arena. Code that works on a graph reports an
// error with ab_raise, which unwinds to ab_graph_try. So nothing that takes a graph returns a
// failure, and such code must hold no resource but arena memory.
#ifndef AB_IR_GRAPH_H
#define AB_IR_GRAPH_H

#include <setjmp.h>

#include "base/arena.h"
#include "base/names.h"
#include "ir/op.h"

// What every walk reads comes first, beside the node in memory.
typedef struct ab_value {
    ab_node *node;
    size_t id;                    // below graph->value_count, for side tables
    struct ab_value *replacement; // what a pass has put in its place
    const void *data;             // its row-major elements, once they are known
    bool varies;                  // it cannot be computed from constants
    bool too_costly;              // it follows from constants, but not within the budget
    bool unread;                  // it is given no memory, and its kernel leaves it out
    ab_type type;
    const void *seen; // its elements for the data at hand, once they are observed

    const char *name; // the first that a model's main graph gave it, or NULL

    // Set by the layout pass: where its elements lie within `storage`, the value that owns the
    // memory. Only a view has another value as its storage.
    struct ab_value *storage;
    int64_t offset;
    int64_t stride[AB_MAX_RANK];
} ab_value;

// Nodes in the order in which they run. A node's body may read the node's operands, and its
// results are the node's results.
typedef struct {
    ab_node **nodes;
    size_t count;
    ab_value **results;
} ab_region;

typedef struct ab_compiled_bodies ab_compiled_bodies;

// The part of a step that a node belongs to. All that is neither of the others counts as forward.
typedef enum { AB_FORWARD, AB_RECOMPUTED, AB_BACKWARD, AB_UPDATE } ab_step_part;

struct ab_node {
    ab_op op;
    int in_count, out_count;
    ab_value **in;
    ab_value *out;
    const ab_attr *attr; // never NULL
    ab_region *body;     // of a fused node
    // Of control flow, once its bodies are compiled: they, and the bytes that they work in.
    ab_compiled_bodies *compiled;
    ab_value *workspace;
    const char *origin; // the part of the user's model that it comes from, or NULL
    ab_step_part part;
};

// Computes a node that has AB_FOLDS from its operands' `data` into `result`, or raises.
typedef void ab_evaluate_fn(ab_graph *g, const ab_node *n, void *result);

typedef struct ab_decision ab_decision;
typedef struct ab_observer ab_observer;
typedef struct ab_mark_table ab_mark_table;
typedef struct ab_thrift ab_thrift;

struct ab_graph {
    ab_arena arena;
    ab_region main; // or, while one is being built or compiled, a body of control flow
    size_t value_count;
    int depth;                    // of that body
    const char *origin;           // given to new nodes, and put before errors
    ab_step_part part;            // given to new nodes
    ab_mark_table *marks;         // see ir/marks.h
    const ab_thrift *thrift;      // NULL, or how the outermost region is to save memory
    const ab_attr **recent_attrs; // by their hash, for new nodes to share
    ab_evaluate_fn *evaluate;
    size_t stored_bytes;                     // of the model's tensors, which raise the budget of
    double evaluated_bytes, evaluated_steps; // what is computed while compiling
    ab_observer *observer;                   // NULL where there is no data; see ir/decide.h
    ab_decision **decisions;
    size_t decision_count;
    jmp_buf *unwind;
    abele_status raised;
    abele_error *err;
};

// Calls `work` and returns what it raises. Afterwards the caller frees g->arena.
abele_status ab_graph_try(ab_graph *g, void (*work)(ab_graph *g, void *context), void *context,
                          abele_error *err);

// Calls `work` from within ab_graph_try. If that raises anything but a lack of memory, it takes
// back what was emitted and returns false.
bool ab_attempt(ab_graph *g, void (*work)(ab_graph *g, void *context), void *context);

_Noreturn void ab_raise(ab_graph *g, abele_status status, const char *format, ...) AB_PRINTF(3, 4);

// Raises the error that a call has left in g->err.
_Noreturn void ab_reraise(ab_graph *g, abele_status status);

#define AB_EXPECT(g, condition, ...)                                                               \
    do {                                                                                           \
        if (!(condition)) ab_raise(g, ABELE_INVALID, __VA_ARGS__);                                 \
    } while (0)

// Raises what ab_type_check finds.
void ab_expect_valid(ab_graph *g, const ab_type *type);

// Attributes start from zeros, so their bytes can be compared.
bool ab_same_attr(const ab_attr *a, const ab_attr *b);

// `pointer`, which is the result of an allocation. Raises if it is NULL.
__attribute__((returns_nonnull)) void *ab_need(ab_graph *g, void *pointer);

#define AB_ALLOC(g, type, count) ((type *)ab_need(g, AB_NEW(&(g)->arena, type, count)))
#define AB_PUSH(g, items, count, item)                                                             \
    ((items) = (__typeof__(items))ab_need(                                                         \
         g, ab_arena_grow(&(g)->arena, (void *)(items), count, sizeof(__typeof__(*(items))))),     \
     (items)[(count)++] = (item))

// ab_names_put in the graph's arena.
void ab_bind(ab_graph *g, ab_names *names, const char *name, const void *value);

// Appends a checked node. `attr` may be NULL.
ab_node *ab_emit(ab_graph *g, ab_op op, ab_value *const *in, int in_count, const ab_attr *attr);

// Appends a node like `n` on other operands.
ab_node *ab_emit_like(ab_graph *g, const ab_node *n, ab_value *const *in);

// Appends a node like `n`, which is of another region. `copy` maps that region's values by id, and
// gets the new results.
void ab_emit_copy(ab_graph *g, const ab_node *n, ab_value **copy);

// A node's results, as a list of pointers.
ab_value **ab_results_of(ab_graph *g, ab_node *n);

// Gives a node its results, of these types.
void ab_set_results(ab_graph *g, ab_node *n, const ab_type *types, int count);

static inline bool ab_has(const ab_node *n, unsigned flags) { return ab_ops[n->op].flags & flags; }

// For each value by id, how many operands it is.
size_t *ab_count_readers(ab_graph *g, const ab_region *region, size_t value_count);

// The value that now stands for `value`.
ab_value *ab_resolve(ab_value *value);

// Rebuilds the list of nodes. `visit` sees each node once its operands are resolved. It either
// returns true to keep the node, or sets its results' replacements. Nodes that it emits go first.
void ab_rewrite(ab_graph *g, bool (*visit)(ab_graph *g, ab_node *n, void *context), void *context);

// Drops the nodes that no effect depends on.
void ab_prune(ab_graph *g);

// The row-major elements of a value that depends on constants alone, computed now if need be, or
// NULL. The elements are aligned for their type.
const void *ab_known(ab_graph *g, ab_value *value);

// Takes memory and work from the budget of ab_known, or returns false.
bool ab_afford(ab_graph *g, double bytes, double steps);

// Whether all elements of `value` are known to be one number.
bool ab_known_scalar(ab_value *value, double *number);

// Raises if the graph breaks a rule of the IR.
void ab_verify(ab_graph *g);

// The text form, one node a line.
const char *ab_graph_text(ab_graph *g);

#endif
