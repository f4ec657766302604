#include "runtime/outlining.h"

#include <math.h>
#include <string.h>

#include "base/random.h"
#include "ir/work.h"

// A call may cost a barrier, which is lost among this many kernels.
enum { LONG_RUN = 8, SHORT_RUN = 2, MAX_PORTS = 64 };

typedef struct {
    void **slot;
    ab_address to;
} binding;

typedef struct {
    binding *bindings;
    size_t count;
} call;

// What the kernels that are alike share. The ports of a node are its operands, its results and its
// workspace.
typedef struct {
    ab_kernel kernel;
    uint64_t varying; // the ports that differ between calls
    void **slots;     // by port
    const call *bound_by;
} callee;

typedef struct site {
    const ab_node *node;
    uint64_t hash;
    struct site *first; // the earliest that is like it, which may be itself
    callee *callee;     // of a first that has repeats
    call *begins;
} site;

struct ab_outlining {
    ab_graph *g;
    ab_address *addresses;
    site *sites;
    size_t count, next, shared, bytes;
    bool only_free;        // a kernel is shared only if a call before it costs no time
    const ab_value **peer; // by id, while two nodes are compared: the like value of the other
};

static int port_count(const ab_node *n) {
    return n->in_count + n->out_count + (n->workspace != NULL);
}

static const ab_value *port(const ab_node *n, int p) {
    if (p < n->in_count) return n->in[p];
    return p < n->in_count + n->out_count ? &n->out[p - n->in_count] : n->workspace;
}

static bool same_address(ab_address a, ab_address b) {
    return a.base == b.base && a.offset == b.offset;
}

// The first port of `n` in the same memory as port `p`. Kernels may rely on such sharing.
static int first_alias(const ab_outlining *o, const ab_node *n, int p) {
    ab_address own = o->addresses[port(n, p)->storage->id];
    int q = 0;
    while (!same_address(o->addresses[port(n, q)->storage->id], own)) q++;
    return q;
}

// How many bytes further into its storage `x` begins than `model`.
static int64_t shift(const ab_value *x, const ab_value *model) {
    return (x->offset - model->offset) * (int64_t)abele_dtype_size(x->type.dtype);
}

// ---- Comparing nodes ----

static bool lie_alike(const ab_value *x, const ab_value *y) {
    return ab_same_type(&x->type, &y->type) && x->unread == y->unread &&
           memcmp(x->stride, y->stride, (size_t)x->type.rank * sizeof *x->stride) == 0;
}

static bool do_alike(const ab_node *a, const ab_node *b) {
    return a->op == b->op && a->in_count == b->in_count && a->out_count == b->out_count &&
           (a->attr == b->attr || ab_same_attr(a->attr, b->attr));
}

static bool is_in(const ab_value *x, ab_op source) { return x->storage->node->op == source; }

// A kernel may build a constant into its plan, so that must be the very same.
static bool same_ports(const ab_outlining *o, const ab_node *a, const ab_node *b) {
    for (int p = 0; p < port_count(a); p++) {
        const ab_value *x = port(a, p), *y = port(b, p);
        int alias = first_alias(o, a, p);
        if (!lie_alike(x, y) || is_in(x, AB_OP_STATE) != is_in(y, AB_OP_STATE) ||
            alias != first_alias(o, b, p) || shift(x, y) != shift(port(a, alias), port(b, alias)))
            return false;
        if ((is_in(x, AB_OP_CONST) || is_in(y, AB_OP_CONST)) &&
            (x->storage != y->storage || x->offset != y->offset))
            return false;
    }
    return true;
}

static bool same_bodies(const ab_outlining *o, const ab_node *a, const ab_node *b) {
    if (a->body->count != b->body->count) return false;
    for (int k = 0; k < a->in_count; k++) o->peer[a->in[k]->id] = b->in[k];
    for (size_t i = 0; i < a->body->count; i++) {
        const ab_node *m = a->body->nodes[i], *n = b->body->nodes[i];
        if (!do_alike(m, n)) return false;
        for (int k = 0; k < m->in_count; k++)
            if (o->peer[m->in[k]->id] != n->in[k]) return false;
        for (int k = 0; k < m->out_count; k++) {
            if (!lie_alike(&m->out[k], &n->out[k])) return false;
            o->peer[m->out[k].id] = &n->out[k];
        }
    }
    for (int k = 0; k < a->out_count; k++)
        if (o->peer[a->body->results[k]->id] != b->body->results[k]) return false;
    return true;
}

// Guards, control flow and the caller's kernels keep more of their node than its tensors.
static bool can_share(const ab_outlining *o, const ab_node *a, const ab_node *b) {
    return !ab_has(a, AB_MAY_FAIL | AB_EFFECT | AB_CONTROLS) && !a->attr->data && do_alike(a, b) &&
           port_count(a) == port_count(b) && port_count(a) <= MAX_PORTS && same_ports(o, a, b) &&
           (!a->body || same_bodies(o, a, b));
}

// ---- Finding repeats ----

// It leaves out attributes, so that a run goes on past a kernel that differs in its random stream.
static uint64_t hash_node(const ab_node *n) {
    uint64_t hash = n->op + (n->body ? n->body->count << 8 : 0);
    for (int p = 0; p < port_count(n); p++)
        hash = hash * 31 + (uint64_t)ab_elements(&port(n, p)->type);
    return ab_mix(hash);
}

// Where the slot of port `p` points for the kernel of `s`.
static ab_address bound_address(const ab_outlining *o, const site *s, int p) {
    const ab_value *x = port(s->node, p);
    ab_address address = o->addresses[x->storage->id];
    address.offset += shift(x, port(s->first->node, p));
    return address;
}

// A small kernel runs on one thread, like the call, with no barrier between. A large one hides it.
static bool is_call_free(const ab_node *n) {
    double work = ab_node_flops(n) / 16 + ab_node_bytes(n);
    return work < 8e3 || work > 1e6;
}

static void share(ab_outlining *o, site *s, site *first) {
    if ((o->only_free && !is_call_free(s->node)) || !can_share(o, s->node, first->node)) return;
    int ports = port_count(s->node);
    if (!first->callee) {
        o->bytes += (size_t)ports * sizeof(void *);
        first->callee = AB_ALLOC(o->g, callee, 1);
        first->callee->slots = AB_ALLOC(o->g, void *, (size_t)ports);
    }
    s->first = first;
    o->shared++;
    for (int p = 0; p < ports; p++)
        if (!same_address(bound_address(o, s, p), bound_address(o, first, p)))
            first->callee->varying |= (uint64_t)1 << first_alias(o, s->node, p);
}

// For each position, a hash of the `length` kernels that begin there.
static uint64_t *hash_runs(const ab_outlining *o, size_t length) {
    const uint64_t factor = 0x100000001b3U;
    uint64_t *runs = AB_ALLOC(o->g, uint64_t, o->count), hash = 0, oldest = 1;
    for (size_t i = 0; i < o->count; i++) {
        hash = hash * factor + o->sites[i].hash;
        if (i < length) oldest *= factor;
        if (i >= length) hash -= oldest * o->sites[i - length].hash;
        if (i + 1 >= length) runs[i + 1 - length] = hash;
    }
    return runs;
}

// The entry for a hash in a table of positions plus one.
static size_t *find_run(size_t *table, size_t mask, const uint64_t *runs, uint64_t hash) {
    size_t at = hash & mask;
    while (table[at] && runs[table[at] - 1] != hash) at = (at + 1) & mask;
    return &table[at];
}

// As in Lempel-Ziv: a run that was seen before is followed for as long as it agrees.
static void match_runs(ab_outlining *o, size_t shortest) {
    if (2 * shortest > o->count) return;
    size_t capacity = 1, listed = 0;
    while (capacity <= 2 * o->count) capacity *= 2;
    size_t *table = AB_ALLOC(o->g, size_t, capacity);
    const uint64_t *runs = hash_runs(o, shortest);
    if (!o->peer) o->peer = AB_ALLOC(o->g, const ab_value *, o->g->value_count);
    for (size_t i = shortest; i + shortest <= o->count;) {
        for (; listed + shortest <= i; listed++) {
            size_t *entry = find_run(table, capacity - 1, runs, runs[listed]);
            if (!*entry) *entry = listed + 1;
        }
        size_t seen = *find_run(table, capacity - 1, runs, runs[i]), start = i;
        for (site *s = seen ? &o->sites[seen - 1] : &o->sites[start];
             s < &o->sites[start] && i < o->count && s->hash == o->sites[i].hash; s++)
            share(o, &o->sites[i++], s->first);
        if (i == start) i++;
    }
}

// ---- Calls ----

// A call binds the kernels up to the first that needs slots which it has already bound.
static void make_calls(ab_outlining *o) {
    size_t total = 0;
    for (const site *s = o->sites; s < o->sites + o->count; s++)
        if (s->first->callee) total += (size_t)__builtin_popcountll(s->first->callee->varying);
    binding *next = AB_ALLOC(o->g, binding, total);
    call *open = NULL;
    for (site *s = o->sites; s < o->sites + o->count; s++) {
        callee *shared = s->first->callee;
        if (s->node->op == AB_OP_CUSTOM) open = NULL; // a stage's run may pause there
        if (!shared || !shared->varying) continue;
        if (!open || shared->bound_by == open) {
            open = s->begins = AB_ALLOC(o->g, call, 1);
            open->bindings = next;
        }
        shared->bound_by = open;
        for (int p = 0; p < port_count(s->node); p++)
            if (shared->varying >> p & 1)
                *next++ = (binding){&shared->slots[p], bound_address(o, s, p)};
        open->count = (size_t)(next - open->bindings);
    }
}

ab_outlining *ab_find_repeats(ab_graph *g, ab_address *addresses, double threshold) {
    ab_outlining *o = AB_ALLOC(g, ab_outlining, 1);
    *o = (ab_outlining){.g = g, .addresses = addresses};
    for (size_t i = 0; i < g->main.count; i++) o->count += ab_has_work(g->main.nodes[i]);
    site *s = o->sites = AB_ALLOC(g, site, o->count);
    for (size_t i = 0; i < g->main.count; i++) {
        const ab_node *n = g->main.nodes[i];
        if (!ab_has_work(n)) continue;
        *s = (site){.node = n, .hash = hash_node(n), .first = s};
        s++;
    }
    if (threshold > (double)o->count) return o;
    match_runs(o, threshold == 0 ? LONG_RUN : (size_t)fmax(ceil(threshold), 1));
    o->only_free = true;
    if (threshold == 0 && !o->shared) match_runs(o, SHORT_RUN);
    size_t before = g->arena.bytes;
    make_calls(o);
    o->bytes += g->arena.bytes - before;
    return o;
}

static void run_call(const void *plan, ab_worker *worker) {
    (void)worker;
    const call *c = plan;
    for (const binding *b = c->bindings; b < c->bindings + c->count; b++) *b->slot = ab_at(b->to);
}

bool ab_begins_call(const ab_outlining *o, ab_kernel *call_entry) {
    *call_entry = (ab_kernel){.run = run_call, .plan = o->sites[o->next].begins};
    return call_entry->plan != NULL;
}

// Plans a kernel while its varying ports seem to lie at its slots.
static ab_kernel plan_callee(ab_outlining *o, const ab_device *device, const site *s) {
    const ab_node *n = s->node;
    int ports = port_count(n), alias[MAX_PORTS];
    ab_address own[MAX_PORTS];
    for (int p = 0; p < ports; p++) {
        alias[p] = first_alias(o, n, p);
        own[p] = o->addresses[port(n, p)->storage->id];
    }
    for (int p = 0; p < ports; p++)
        if (s->callee->varying >> alias[p] & 1)
            o->addresses[port(n, p)->storage->id] = (ab_address){&s->callee->slots[alias[p]], 0};
    ab_kernel kernel = device->choose(device, o->g, n, o->addresses);
    for (int p = 0; p < ports; p++) o->addresses[port(n, p)->storage->id] = own[p];
    return kernel;
}

ab_kernel ab_next_kernel(ab_outlining *o, const ab_device *device) {
    const site *s = &o->sites[o->next++];
    size_t before = o->g->arena.bytes;
    if (s->callee) s->callee->kernel = plan_callee(o, device, s);
    ab_kernel kernel = s->first->callee ? s->first->callee->kernel
                                        : device->choose(device, o->g, s->node, o->addresses);
    o->bytes += o->g->arena.bytes - before;
    return kernel;
}

size_t ab_shared_kernels(const ab_outlining *o) { return o->shared; }
size_t ab_plan_bytes(const ab_outlining *o) { return o->bytes; }
