#include "runtime/overlap.h"

// Beyond these, a barrier costs less than the search.
enum { MAX_ACCESSES = 128, MAX_LANES = 8 };

// A kernel that touches fewer bytes is not worth moving to another thread.
enum { LEAST_BYTES = 8 << 10 };

// Who makes an access, if not one thread.
enum { ALL_THREADS = -1, NOBODY = -2 };

typedef struct {
    const void *base; // NULL for all memory
    int64_t begin, end;
    bool writes;
    int thread;
} access;

// What has been touched since the last barrier.
typedef struct {
    access all[MAX_ACCESSES];
    int count;
    int64_t load[MAX_LANES]; // the bytes of the kernels that each of the first threads runs alone
} window;

typedef struct {
    access all[MAX_ACCESSES];
    int count;
    int64_t bytes;
} footprint;

static void touch(footprint *f, const ab_address *addresses, const ab_value *x, bool writes) {
    const ab_value *storage = x->storage;
    if (x->unread || storage->node->op == AB_OP_CONST) return;
    ab_address at = addresses[storage->id];
    int64_t bytes = (int64_t)ab_bytes(&storage->type);
    f->all[f->count++] = (access){at.base, at.offset, at.offset + bytes, writes, NOBODY};
    f->bytes += ab_min64(bytes, (int64_t)ab_bytes(&x->type));
}

static void find_footprint(footprint *f, const ab_kernel *kernel, const ab_address *addresses) {
    static const char shared;
    const ab_node *n = addresses && kernel->timing ? kernel->timing->node : NULL;
    f->count = 0;
    f->bytes = 0;
    if (!n || ab_has(n, AB_MAY_FAIL | AB_EFFECT) || n->in_count + n->out_count + 2 > MAX_ACCESSES) {
        f->all[f->count++] = (access){.writes = true};
        return;
    }
    for (int k = 0; k < n->in_count; k++) touch(f, addresses, n->in[k], false);
    for (int k = 0; k < n->out_count; k++) touch(f, addresses, &n->out[k], true);
    if (n->workspace) touch(f, addresses, n->workspace, true);
    if (kernel->shared_bytes) f->all[f->count++] = (access){&shared, 0, 1, true, NOBODY};
}

static bool clash(const access *a, const access *b) {
    return !a->base || !b->base ||
           ((a->writes || b->writes) && a->base == b->base && a->begin < b->end &&
            b->begin < a->end);
}

// The thread whose work must come first, or ALL_THREADS if there are several, or NOBODY.
static int awaited(const window *w, const footprint *f) {
    int thread = NOBODY;
    for (const access *earlier = w->all; earlier < w->all + w->count; earlier++)
        for (int k = 0; k < f->count && thread != earlier->thread; k++) {
            if (!clash(earlier, &f->all[k])) continue;
            if (thread != NOBODY || earlier->thread == ALL_THREADS) return ALL_THREADS;
            thread = earlier->thread;
        }
    return thread;
}

static int least_loaded(const window *w, int threads) {
    int best = 0;
    for (int i = 1; i < threads && i < MAX_LANES; i++)
        if (w->load[i] < w->load[best]) best = i;
    return best;
}

static void add_accesses(window *w, const footprint *f, int thread) {
    if (thread != ALL_THREADS) w->load[thread] += f->bytes;
    // A long run of kernels on one thread is remembered as touching everything.
    bool is_full = w->count + f->count > MAX_ACCESSES;
    for (int k = 0; is_full && k < w->count; k++)
        if (w->all[k].thread != thread) thread = ALL_THREADS;
    if (is_full) w->all[0] = (access){.writes = true, .thread = thread};
    if (is_full) w->count = 1;
    for (int k = 0; !is_full && k < f->count; k++) {
        w->all[w->count] = f->all[k];
        w->all[w->count++].thread = thread;
    }
}

void ab_overlap_kernels(ab_kernel *kernels, size_t count, const ab_address *addresses,
                        int threads) {
    window w = {0};
    footprint f;
    for (ab_kernel *kernel = kernels; kernel < kernels + count; kernel++) {
        find_footprint(&f, kernel, threads > 1 ? addresses : NULL);
        int first = awaited(&w, &f);
        // What may fail, and what binds operands, is the first thread's.
        bool is_free = f.count == 0 || f.all[0].base;
        kernel->follows_at_once =
            first == NOBODY || (!kernel->parallel && (is_free ? first >= 0 : first == 0));
        if (!kernel->follows_at_once) {
            w.count = 0;
            for (int i = 0; i < MAX_LANES; i++) w.load[i] = 0;
        } else if (!kernel->parallel && is_free) {
            kernel->thread = first >= 0              ? first
                             : f.bytes < LEAST_BYTES ? 0
                                                     : least_loaded(&w, threads);
        }
        add_accesses(&w, &f, kernel->parallel ? ALL_THREADS : kernel->thread);
    }
}
