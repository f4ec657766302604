// Best fit on a skyline over time. The lowest ledge takes the most urgent block that lives within
// it, and a ledge that fits none rises to its lower neighbour. With the longest lives first, stored
// activations form a stack, and short-lived values fill the steps beside it.
#include "plan/pack.h"

#include <math.h>

#define NONE SIZE_MAX

typedef struct {
    size_t from, to, height; // it spans the positions [from, to)
    size_t left, right;
    bool is_gone;
} ledge;

// Of the blocks below one node of a tree over them that are still to be placed.
typedef struct {
    double urgency; // the highest, or -1
    size_t dies;    // the earliest
} summary;

typedef struct {
    const ab_life *blocks;
    size_t count, width; // the latter is a power of two
    summary *tree;
    ledge *ledges;
    size_t *queue; // a heap of ledges, the lowest and leftmost first
    size_t ledge_count, queued;
    size_t *offsets;
} packer;

// ---- The blocks ----

static void summarize(const packer *p, size_t node) {
    summary a = p->tree[2 * node], b = p->tree[2 * node + 1];
    p->tree[node] = (summary){fmax(a.urgency, b.urgency), a.dies < b.dies ? a.dies : b.dies};
}

static size_t first_born_from(const packer *p, size_t position) {
    size_t low = 0, high = p->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (p->blocks[middle].born < position)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

typedef struct {
    size_t first, end; // of the blocks that were born late enough, and of the ledge
    size_t best;
    double urgency;
} search;

static void find(const packer *p, search *s, size_t node, size_t from, size_t width) {
    const summary *own = &p->tree[node];
    if (from + width <= s->first || own->dies >= s->end || own->urgency <= s->urgency) return;
    if (width == 1) {
        s->best = from;
        s->urgency = own->urgency;
        return;
    }
    size_t half = width / 2, right = p->tree[2 * node + 1].urgency > p->tree[2 * node].urgency;
    find(p, s, 2 * node + right, from + right * half, half);
    find(p, s, 2 * node + !right, from + !right * half, half);
}

static void take(const packer *p, size_t block) {
    p->tree[p->width + block] = (summary){-1, NONE};
    for (size_t node = (p->width + block) / 2; node > 0; node /= 2) summarize(p, node);
}

// ---- The ledges ----

static bool is_before(const packer *p, size_t a, size_t b) {
    const ledge *x = &p->ledges[a], *y = &p->ledges[b];
    return x->height != y->height ? x->height < y->height : x->from < y->from;
}

static size_t pop(packer *p) {
    size_t top = p->queue[0], last = p->queue[--p->queued], at = 0;
    for (size_t child; (child = 2 * at + 1) < p->queued; at = child) {
        child += child + 1 < p->queued && is_before(p, p->queue[child + 1], p->queue[child]);
        if (!is_before(p, p->queue[child], last)) break;
        p->queue[at] = p->queue[child];
    }
    p->queue[at] = last;
    return top;
}

// Puts a ledge between its neighbours, and takes in those of its height.
static size_t add_ledge(packer *p, ledge fresh) {
    ledge *left = fresh.left == NONE ? NULL : &p->ledges[fresh.left];
    ledge *right = fresh.right == NONE ? NULL : &p->ledges[fresh.right];
    if (left && left->height == fresh.height) {
        fresh.from = left->from;
        fresh.left = left->left;
        left->is_gone = true;
    }
    if (right && right->height == fresh.height) {
        fresh.to = right->to;
        fresh.right = right->right;
        right->is_gone = true;
    }
    size_t index = p->ledge_count++, at = p->queued++;
    p->ledges[index] = fresh;
    if (fresh.left != NONE) p->ledges[fresh.left].right = index;
    if (fresh.right != NONE) p->ledges[fresh.right].left = index;
    for (; at > 0 && is_before(p, index, p->queue[(at - 1) / 2]); at = (at - 1) / 2)
        p->queue[at] = p->queue[(at - 1) / 2];
    p->queue[at] = index;
    return index;
}

static void raise_ledge(packer *p, ledge low) {
    size_t left = low.left == NONE ? NONE : p->ledges[low.left].height;
    size_t right = low.right == NONE ? NONE : p->ledges[low.right].height;
    low.height = left < right ? left : right;
    add_ledge(p, low);
}

static void put_on(packer *p, ledge low, const ab_life *block) {
    ledge top = {block->born, block->dies + 1, low.height + block->bytes,
                 low.left,    low.right,       false};
    if (low.from < top.from)
        top.left = add_ledge(p, (ledge){low.from, top.from, low.height, low.left, NONE, false});
    if (top.to < low.to)
        top.right = add_ledge(p, (ledge){top.to, low.to, low.height, NONE, low.right, false});
    add_ledge(p, top);
}

// A block's urgency is its life times its bytes to this power.
static size_t pack_by(packer *p, double power) {
    for (size_t i = 0; i < p->width; i++) p->tree[p->width + i] = (summary){-1, NONE};
    for (size_t i = 0; i < p->count; i++) {
        const ab_life *b = &p->blocks[i];
        p->tree[p->width + i] =
            (summary){(double)(b->dies - b->born + 1) * pow((double)b->bytes, power), b->dies};
    }
    for (size_t node = p->width; node-- > 1;) summarize(p, node);
    p->ledge_count = p->queued = 0;
    add_ledge(p, (ledge){0, NONE, 0, NONE, NONE, false});
    size_t size = 0;
    for (size_t placed = 0; placed < p->count;) {
        ledge low = p->ledges[pop(p)];
        if (low.is_gone) continue;
        search s = {first_born_from(p, low.from), low.to, NONE, -1};
        find(p, &s, 1, 0, p->width);
        if (s.best == NONE) {
            raise_ledge(p, low);
            continue;
        }
        const ab_life *block = &p->blocks[s.best];
        p->offsets[s.best] = low.height;
        if (low.height + block->bytes > size) size = low.height + block->bytes;
        take(p, s.best);
        put_on(p, low, block);
        placed++;
    }
    return size;
}

static bool is_tight(size_t size, size_t least) { return size - least <= least / 100; }

size_t ab_pack(ab_graph *g, ab_life *blocks, size_t count, size_t size, size_t least) {
    static const double powers[] = {0, 1, 0.5, 3, 0.2, 8};
    if (is_tight(size, least)) return size;
    packer p = {.blocks = blocks, .count = count, .width = 1};
    while (p.width < count) p.width *= 2;
    // A block makes up to three ledges and leaves two more than it found; a rise leaves one less.
    size_t most_ledges = 5 * count + 1;
    p.tree = AB_ALLOC(g, summary, 2 * p.width);
    p.ledges = AB_ALLOC(g, ledge, most_ledges);
    p.queue = AB_ALLOC(g, size_t, most_ledges);
    p.offsets = AB_ALLOC(g, size_t, count);
    for (size_t i = 0; i < AB_LEN(powers) && !is_tight(size, least); i++) {
        size_t own = pack_by(&p, powers[i]);
        if (own >= size) continue;
        size = own;
        for (size_t k = 0; k < count; k++) blocks[k].offset = p.offsets[k];
    }
    return size;
}
