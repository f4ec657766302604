// Batching a scan: its body is batched, so that all samples take each trip together.
#include "passes/batcher.h"

typedef struct {
    const ab_batcher *b;
    const ab_node *n;
    ab_value **results;
} scan_job;

static bool is_scanned(const ab_control *control, int operand) {
    return operand >= control->carried && operand < control->carried + control->scanned;
}

// Which operands have samples in some trip. A counter has none, so what it picks stays shared.
static const bool *find_samples(const ab_batcher *b, const ab_node *n) {
    const ab_control *control = ab_control_of(n);
    const ab_body *body = control->bodies[0];
    bool *operands = AB_ALLOC(b->g, bool, (size_t)n->in_count);
    bool *values = AB_ALLOC(b->g, bool, body->value_count);
    for (int i = 0; i < n->in_count; i++) operands[i] = ab_is_batched(b, n->in[i]);
    for (bool changed = true; changed;) {
        changed = false;
        for (size_t i = 0; i < body->region.count; i++) {
            const ab_node *own = body->region.nodes[i];
            int64_t index = own->attr->index;
            bool any = ab_reads_samples(own, values, operands);
            for (int k = 0; k < own->out_count; k++) values[own->out[k].id] = any;
            if (any && own->op == AB_OP_OUTPUT && index < control->carried && !operands[index])
                changed = operands[index] = true;
        }
    }
    return operands;
}

// The body for all samples at once, without the history that ab_scan adds to it.
static const ab_body *batched_body(const ab_batcher *b, const ab_node *n, const bool *has_samples) {
    ab_graph *g = b->g;
    const ab_control *control = ab_control_of(n);
    ab_value **parameters = AB_ALLOC(g, ab_value *, (size_t)n->in_count);
    ab_draft draft = ab_begin_body(g);
    for (int i = 0; i < n->in_count; i++) {
        ab_type type = is_scanned(control, i) ? ab_slice_type(&n->in[i]->type) : n->in[i]->type;
        parameters[i] = ab_parameter(g, &draft, &type);
    }
    ab_value **results = ab_inline_body(g, control->bodies[0], parameters);
    ab_batcher inner = ab_batch_region(g, b->size, has_samples);
    int count = n->out_count - control->carried;
    for (int k = 0; k < count; k++)
        results[k] = k >= control->carried || has_samples[k] ? ab_merged_form(&inner, results[k])
                                                             : ab_resolve(results[k]);
    return ab_end_body(g, &draft, results, count);
}

// A stack whose slices are in the merged form.
static ab_value *merged_slices(const ab_batcher *b, ab_value *x) {
    ab_type slice = ab_slice_type(&x->type), stack = ab_merged_type(b, &slice);
    stack = ab_insert_dim(b->g, &stack, 0, x->type.dim[0]);
    return ab_reshape(b->g, ab_move_axis(b->g, ab_split_form(b, x), 0, 1), &stack);
}

static void build_scan(ab_graph *g, void *context) {
    scan_job *job = context;
    const ab_batcher *b = job->b;
    const ab_node *n = job->n;
    const ab_control *control = ab_control_of(n);
    const bool *has_samples = find_samples(b, n);
    ab_value **in = AB_ALLOC(g, ab_value *, (size_t)n->in_count);
    for (int i = 0; i < n->in_count; i++)
        in[i] = !has_samples[i]          ? ab_resolve(n->in[i])
                : is_scanned(control, i) ? merged_slices(b, n->in[i])
                                         : ab_merged_form(b, n->in[i]);
    const ab_body *body = batched_body(b, n, has_samples);
    ab_loop loop = {body, in, n->in_count, control->carried, control->scanned};
    ab_value **out = ab_scan(g, &loop, control->length, control->reverse);
    for (int k = 0, history = body->results.count; k < n->out_count; k++) {
        int carried = k < history ? k : k - history, axis = k >= control->carried;
        bool shared = carried < control->carried && !has_samples[carried];
        ab_type shape = ab_insert_dim(g, &n->out[k].type, shared ? 0 : axis, b->size);
        out[k] = shared ? ab_broadcast(g, out[k], &shape)
                        : ab_move_axis(g, ab_reshape(g, out[k], &shape), axis, 0);
    }
    job->results = out;
}

ab_value **ab_batch_scan(const ab_batcher *b, const ab_node *n) {
    scan_job job = {b, n, NULL};
    return ab_attempt(b->g, build_scan, &job) ? job.results : NULL;
}
