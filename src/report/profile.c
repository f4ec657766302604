// Gathering a profile from programs, their times and their memory plans.
#include "report/profile.h"

#include <stdlib.h>
#include <string.h>

#include "ir/marks.h"
#include "ir/work.h"

const char *const ab_part_names[AB_STEP_PARTS] = {"forward", "recomputed", "backward", "update"};

enum { MOST_LISTED = 64 };

typedef struct {
    ab_graph *g; // holds no node: it has the arena, and unwinds when that is exhausted
    const ab_timed_step *step;
    ab_profile *p;
    ab_names layers, primitives; // to their tallies
    ab_names operators;          // a layer's name, to a list
    ab_names owners;             // the origin of a weight's update, to the layer of that weight
} gatherer;

size_t ab_timed_runs(const ab_program *program) {
    for (size_t i = program->kernel_count; i-- > 0;)
        if (program->kernels[i].timing) return program->kernels[i].timing->runs;
    return 0;
}

static double mean_seconds(const ab_timing *t) {
    return t->runs > 1 ? t->seconds / (double)(t->runs - 1) : t->seconds;
}

double ab_timed_seconds(const ab_program *program) {
    double seconds = 0;
    for (const ab_kernel *k = program->kernels; k < program->kernels + program->kernel_count; k++)
        if (k->timing) seconds += mean_seconds(k->timing) * (double)k->timing->runs;
    return seconds;
}

// ---- Names ----

typedef struct {
    const char *items[MOST_LISTED];
    size_t count;
} list;

static void add(list *l, const char *item) {
    if (l->count < MOST_LISTED) l->items[l->count++] = item;
}

static void add_once(list *l, const char *item) {
    for (size_t i = 0; i < l->count; i++)
        if (strcmp(l->items[i], item) == 0) return;
    add(l, item);
}

static const char *joined(ab_graph *g, const list *l, const char *separator) {
    size_t size = 1;
    for (size_t i = 0; i < l->count; i++) size += strlen(separator) + strlen(l->items[i]);
    char *text = AB_ALLOC(g, char, size), *end = text;
    for (size_t i = 0; i < l->count; i++)
        end = stpcpy(stpcpy(end, i ? separator : ""), l->items[i]);
    return text;
}

// The nodes of a fused node's body, or else the node alone.
static ab_region work_of(ab_node *const *n) {
    return (*n)->body ? *(*n)->body : (ab_region){(ab_node **)n, 1, NULL};
}

static const char *layer_of(const gatherer *r, const ab_graph *graph, const ab_node *n) {
    const char *layer = ab_marks_of(graph, n)->layer;
    if (!layer && n->origin) layer = ab_names_get(&r->owners, n->origin);
    if (layer || n->origin) return layer ? layer : n->origin;
    if (n->part == AB_UPDATE) return "(optimizer)";
    return r->p->mode == ABELE_STEP || r->p->mode == ABELE_EVALUATE ? "(loss)" : "(outputs)";
}

// A weight belongs to the first layer that reads it, and so does its update.
static void find_owners(gatherer *r, const ab_graph *graph, const char **owner_of_state) {
    for (size_t i = 0; i < graph->main.count; i++) {
        ab_region work = work_of(&graph->main.nodes[i]);
        for (size_t j = 0; j < work.count; j++) {
            const ab_node *n = work.nodes[j];
            const char *layer = ab_marks_of(graph, n)->layer;
            for (int k = 0; n->origin && k < n->in_count; k++) {
                const ab_value *x = n->in[k]->storage;
                if (!x || x->node->op != AB_OP_STATE) continue;
                const char **owner = &owner_of_state[r->step->weight_of[x->node->attr->index]];
                if (!*owner && n->part == AB_FORWARD) *owner = layer;
                if (*owner && !layer && !ab_names_get(&r->owners, n->origin))
                    ab_bind(r->g, &r->owners, n->origin, *owner);
            }
        }
    }
}

// ---- Time ----

static ab_tally *layer_named(gatherer *r, const char *name) {
    ab_tally *tally = ab_names_get(&r->layers, name);
    if (tally) return tally;
    tally = AB_ALLOC(r->g, ab_tally, 1);
    tally->name = name;
    ab_bind(r->g, &r->layers, name, tally);
    ab_bind(r->g, &r->operators, name, AB_ALLOC(r->g, list, 1));
    AB_PUSH(r->g, r->p->layers, r->p->layer_count, tally);
    return tally;
}

static ab_tally *primitive_named(gatherer *r, const char *name) {
    ab_tally *tally = ab_names_get(&r->primitives, name);
    if (tally) return tally;
    tally = AB_ALLOC(r->g, ab_tally, 1);
    tally->name = name;
    ab_bind(r->g, &r->primitives, name, tally);
    AB_PUSH(r->g, r->p->primitives, r->p->primitive_count, tally);
    return tally;
}

static void count_in(ab_tally *tally, const ab_kernel_entry *k) {
    tally->kernel_count++;
    tally->seconds += k->calls * k->time.seconds;
    tally->part_seconds[k->part] += k->calls * k->time.seconds;
    tally->flops += k->calls * k->time.flops;
    tally->bytes += k->calls * k->time.bytes;
}

// The node that a kernel is counted under: its layer, or in a sweep the first of the part of the
// step that it does most for.
static const ab_node *leader_of(ab_region work) {
    if (!ab_has(work.nodes[0], AB_POINTWISE)) return work.nodes[0];
    size_t votes[AB_STEP_PARTS] = {0};
    for (size_t i = 0; i < work.count; i++) votes[work.nodes[i]->part]++;
    const ab_node *leader = work.nodes[0];
    for (size_t i = 1; i < work.count; i++) {
        const ab_node *n = work.nodes[i];
        if (votes[n->part] > votes[leader->part] ||
            (n->part == leader->part && n->origin && !leader->origin))
            leader = n;
    }
    return leader;
}

// A layer shows its first two operands, and pointwise work the shape that it sweeps.
static const char *describe(ab_graph *g, ab_region work) {
    const ab_node *head = work.nodes[0];
    list words = {{ab_ops[head->op].name}, 1};
    ab_short_text shapes[2];
    bool sweeps = ab_has(head, AB_POINTWISE);
    for (int i = 0; sweeps ? i < 1 : i < 2 && i < head->in_count; i++) {
        shapes[i] = ab_shape_text(sweeps ? &head->out->type : &head->in[i]->type);
        add(&words, shapes[i].text);
    }
    for (size_t i = 1; i < work.count; i++) add(&words, ab_ops[work.nodes[i]->op].name);
    return joined(g, &words, " ");
}

static double unstored_bytes(const ab_node *n) {
    double bytes = 0;
    for (size_t i = 0; n->body && i < n->body->count; i++) {
        const ab_value *x = n->body->nodes[i]->out;
        bool is_result = false;
        for (int k = 0; k < n->out_count; k++) is_result |= n->body->results[k] == x;
        if (!is_result) bytes += (double)ab_bytes(&x->type);
    }
    return bytes;
}

static void list_work(gatherer *r, const ab_graph *graph, ab_region work, ab_kernel_entry *k) {
    list primitives = {0}, layers = {{k->time.layer}, 1}, again = {0}, again_for = {0};
    for (size_t i = 0; i < work.count; i++) {
        const ab_node *n = work.nodes[i];
        const char *op = ab_marks_of(graph, n)->op;
        ab_tally *layer = layer_named(r, layer_of(r, graph, n));
        if (op) add_once(ab_names_get(&r->operators, layer->name), op);
        if (!layer->host && strcmp(layer->name, k->time.layer) != 0) layer->host = k->time.layer;
        add(&primitives, ab_ops[n->op].name);
        add_once(&layers, layer->name);
        if (n->part != AB_RECOMPUTED) continue;
        add(&again, ab_ops[n->op].name);
        add_once(&again_for, layer->name);
    }
    k->primitives = joined(r->g, &primitives, " ");
    k->layers = joined(r->g, &layers, " + ");
    k->recomputed = joined(r->g, &again, " ");
    k->recomputed_for = joined(r->g, &again_for, " + ");
}

static void add_kernel(gatherer *r, const ab_timed *t, const ab_timing *timing, size_t position,
                       size_t live_bytes) {
    const ab_node *n = timing->node;
    ab_region work = work_of(&t->graph->main.nodes[position]);
    const ab_node *leader = leader_of(work);
    bool sweeps = ab_has(work.nodes[0], AB_POINTWISE);
    ab_kernel_entry k = {.time = {.work = describe(r->g, work),
                                  .layer = layer_of(r, t->graph, leader),
                                  .part = ab_part_names[leader->part],
                                  .seconds = mean_seconds(timing),
                                  .flops = ab_node_flops(n),
                                  .bytes = ab_node_bytes(n),
                                  .live_bytes = live_bytes},
                         .calls = t->calls,
                         .part = leader->part,
                         .primitive = sweeps ? "pointwise" : ab_ops[work.nodes[0]->op].name,
                         .primitive_count = work.count,
                         .unstored_bytes = unstored_bytes(n)};
    list_work(r, t->graph, work, &k);
    count_in(layer_named(r, k.time.layer), &k);
    count_in(primitive_named(r, k.primitive), &k);
    count_in(&r->p->all, &k);
    AB_PUSH(r->g, r->p->kernels, r->p->kernel_count, k);
}

// ---- Memory ----

// The bytes of the arena that are in use at each node.
static size_t *find_live_bytes(ab_graph *g, const ab_timed *t) {
    const ab_plan *plan = &t->program->plan;
    size_t count = t->graph->main.count, *live = AB_ALLOC(g, size_t, count + 2);
    for (const ab_life *block = plan->blocks; block < plan->blocks + plan->block_count; block++) {
        live[block->born] += block->bytes;
        live[block->dies + 1] -= block->bytes;
    }
    for (size_t i = 1; i < count; i++) live[i] += live[i - 1];
    return live;
}

// Where the most is live so far.
typedef struct {
    const ab_timed *program;
    size_t position;
    const size_t *kernel_at; // by position: the last kernel up to there
} summit;

static ab_live_tensor describe_tensor(const gatherer *r, const ab_graph *graph, const ab_value *x) {
    static const char *const kinds[] = {"activation", "recomputed", "gradient", "update"};
    const ab_node *n = x->node;
    if (x != n->workspace && n->body) n = n->body->results[x - n->out]->node;
    const char *name = ab_marks_of(graph, n)->name, *layer = layer_of(r, graph, n);
    if (name && n->part == AB_BACKWARD)
        name = ab_need(r->g, ab_arena_printf(&r->g->arena, "behind %s", name));
    return (ab_live_tensor){.name = name ? name : "",
                            .layer = layer,
                            .kind = x == n->workspace ? "workspace" : kinds[n->part],
                            .part = n->part,
                            .type = &x->type};
}

// Of the values that have overwritten each other in a block, the last one so far is there.
static void list_tensors(gatherer *r, const summit *top) {
    const ab_graph *graph = top->program->graph;
    const ab_plan *plan = &top->program->program->plan;
    const ab_value **holder = AB_ALLOC(r->g, const ab_value *, plan->block_count);
    size_t *born = AB_ALLOC(r->g, size_t, plan->block_count);
    for (size_t i = 0; i <= top->position; i++) {
        const ab_node *n = graph->main.nodes[i];
        for (int k = 0; k <= n->out_count; k++) {
            const ab_value *x = k < n->out_count ? &n->out[k] : n->workspace;
            if (!x || plan->places[x->id].space != AB_IN_ARENA) continue;
            holder[plan->block_of[x->id]] = x;
            born[plan->block_of[x->id]] = i;
        }
    }
    for (size_t i = 0; i < plan->block_count; i++) {
        const ab_life *block = &plan->blocks[i];
        if (!holder[i] || block->dies < top->position || !block->bytes) continue;
        ab_live_tensor tensor = describe_tensor(r, graph, holder[i]);
        tensor.bytes = block->bytes;
        tensor.maker = top->kernel_at[born[i]];
        AB_PUSH(r->g, r->p->at_peak, r->p->tensor_count, tensor);
    }
}

// ---- All of it ----

static void add_program(gatherer *r, const ab_timed *t, summit *top) {
    ab_profile *p = r->p;
    const ab_region *nodes = &t->graph->main;
    const ab_kernel *next = t->program->kernels, *end = next + t->program->kernel_count;
    const size_t *live = find_live_bytes(r->g, t);
    size_t *kernel_at = AB_ALLOC(r->g, size_t, nodes->count + 1);
    for (size_t i = 0; i <= nodes->count; i++) {
        while (next < end && !next->timing) next++;
        if (i < nodes->count && next < end && next->timing->node == nodes->nodes[i]) {
            add_kernel(r, t, next++->timing, i, live[i]);
            if (!top->program || live[i] > p->kernels[p->peak].time.live_bytes) {
                *top = (summit){t, i, kernel_at};
                p->peak = p->kernel_count - 1;
            }
        }
        kernel_at[i] = p->kernel_count ? p->kernel_count - 1 : 0;
    }
}

static int by_time(const void *a, const void *b) {
    const ab_tally *x = *(ab_tally *const *)a, *y = *(ab_tally *const *)b;
    return x->seconds == y->seconds ? strcmp(x->name, y->name) : x->seconds < y->seconds ? 1 : -1;
}

static int by_size(const void *a, const void *b) {
    const ab_live_tensor *x = a, *y = b;
    if (x->bytes != y->bytes) return x->bytes < y->bytes ? 1 : -1;
    return (x->maker > y->maker) - (x->maker < y->maker);
}

static void gather(ab_graph *g, void *context) {
    gatherer *r = context;
    ab_profile *p = r->p;
    const char **owner_of_state = AB_ALLOC(g, const char *, r->step->state_count);
    for (size_t i = 0; i < r->step->program_count; i++)
        find_owners(r, r->step->programs[i].graph, owner_of_state);
    summit top = {0};
    for (size_t i = 0; i < r->step->program_count; i++) add_program(r, &r->step->programs[i], &top);
    if (!top.program) return;
    list_tensors(r, &top);
    for (size_t i = 0; i < p->layer_count; i++)
        p->layers[i]->operators = joined(g, ab_names_get(&r->operators, p->layers[i]->name), ", ");
    qsort((void *)p->layers, p->layer_count, sizeof(ab_tally *), by_time);
    qsort((void *)p->primitives, p->primitive_count, sizeof(ab_tally *), by_time);
    if (p->tensor_count) qsort(p->at_peak, p->tensor_count, sizeof *p->at_peak, by_size);
}

abele_status ab_gather_profile(ab_arena *arena, const ab_timed_step *step, ab_profile *out,
                               abele_error *err) {
    ab_graph g = {.arena = *arena};
    gatherer r = {.g = &g, .step = step, .p = out};
    abele_status status = ab_graph_try(&g, gather, &r, err);
    *arena = g.arena;
    return status;
}
