// A graph in an archive. Attributes go as words, so only a primitive whose attribute points to
// something has code here.
#include "ir/control.h"
#include "ir/marks.h"
#include "passes/passes.h"
#include "store/archive.h"

// Deeper than a model's subgraphs may be, with the loops of its operators.
enum { MAX_DEPTH = 128 };

// Values are numbered in the order in which they are defined. Each body starts anew.
typedef struct {
    ab_archive *a;
    const ab_graph *graph; // that has the marks
    size_t *numbers;       // when writing: by id
    ab_value **values;     // by number
    size_t count;
} scope;

bool ab_can_archive(const ab_region *region) {
    for (size_t i = 0; i < region->count; i++) {
        const ab_node *n = region->nodes[i];
        if (n->attr->data && n->op != AB_OP_CONST && n->op != AB_OP_GUARD &&
            !ab_has(n, AB_CONTROLS))
            return false;
        for (int k = 0; ab_has(n, AB_CONTROLS) && k < 2 && ab_control_of(n)->bodies[k]; k++)
            if (!ab_can_archive(&ab_control_of(n)->bodies[k]->region)) return false;
    }
    return true;
}

// ---- Values ----

static void reference(scope *s, ab_value **x) {
    size_t number = ab_archive_number(s->a, ab_reads(s->a) ? 0 : s->numbers[(*x)->id], s->count);
    if (!ab_reads(s->a)) return;
    AB_ASSUME(s->values); // the number is below their count
    *x = s->values[number];
}

static int64_t signed_number(ab_archive *a, int64_t x) {
    uint64_t size = x < 0 ? -(uint64_t)x : (uint64_t)x;
    uint64_t code = ab_archive_number(a, size << 1 | (x < 0), 2 * AB_MAX_ELEMENTS);
    return code & 1 ? -(int64_t)(code >> 1) : (int64_t)(code >> 1);
}

static void layout(scope *s, ab_value *x) {
    reference(s, &x->storage);
    if (x->storage->storage != x->storage || (x->storage != x) != ab_has(x->node, AB_VIEW))
        ab_archive_damaged(s->a, "the storage of a value");
    x->offset = signed_number(s->a, x->offset);
    for (int i = 0; i < x->type.rank; i++) {
        int64_t span;
        x->stride[i] = signed_number(s->a, x->stride[i]);
        if (__builtin_mul_overflow(x->stride[i], x->type.dim[i], &span) ||
            span > 2 * AB_MAX_ELEMENTS || span < -2 * AB_MAX_ELEMENTS)
            ab_archive_damaged(s->a, "the strides of a value");
    }
}

static void results(scope *s, ab_node *n, bool laid_out) {
    ab_archive *a = s->a;
    n->out_count = (int)ab_archive_count(a, (size_t)n->out_count);
    AB_ARCHIVE_ROOM(a, n->out, (size_t)n->out_count);
    for (ab_value *x = n->out; x < n->out + n->out_count; x++) {
        if (ab_reads(a))
            *x = (ab_value){.node = n,
                            .id = a->g->value_count++,
                            .data = n->op == AB_OP_CONST ? n->attr->data : NULL};
        else
            s->numbers[x->id] = s->count;
        AB_PUSH(a->g, s->values, s->count, x);
        ab_archive_type(a, &x->type, false);
        AB_ARCHIVE(a, x->varies, 2);
        AB_ARCHIVE(a, x->unread, 2);
        if (laid_out) layout(s, x);
    }
}

// ---- Control flow ----

static void region(scope *s, ab_region *r, bool laid_out, bool fused);

static void signature(ab_archive *a, ab_signature *results) {
    results->count = (int)ab_archive_count(a, (size_t)results->count);
    AB_ARCHIVE_ROOM(a, results->types, (size_t)results->count);
    for (int i = 0; i < results->count; i++)
        ab_archive_type(a, (ab_type *)&results->types[i], false);
}

// The shape rule of control flow checks a body's inputs, and takes its signature on trust.
static void check_body(ab_archive *a, const ab_body *b) {
    int outputs = 0;
    for (size_t i = 0; i < b->region.count; i++) {
        const ab_node *n = b->region.nodes[i];
        if (n->op == AB_OP_STATE || n->op == AB_OP_ASSIGN ||
            (n->op == AB_OP_INPUT && (n->attr->index < 0 || n->attr->index >= INT32_MAX)) ||
            (n->op == AB_OP_OUTPUT && (n->attr->index != outputs || outputs == b->results.count ||
                                       !ab_same_type(&n->in[0]->type, &b->results.types[outputs]))))
            ab_archive_damaged(a, "a body");
        outputs += n->op == AB_OP_OUTPUT;
    }
    if (outputs != b->results.count) ab_archive_damaged(a, "the results of a body");
}

static const ab_body *body(const scope *outer, const ab_body *given) {
    ab_archive *a = outer->a;
    ab_graph *g = a->g;
    const void *known = given;
    if (ab_archive_recall(a, AB_SHARED_BODY, &known, 0)) return known;
    ab_body *b = ab_archive_room(a, given, 1, sizeof *b);
    scope inner = {a, outer->graph, AB_ALLOC(g, size_t, b->value_count), NULL, 0};
    ab_draft draft = ab_begin_body(g);
    if (g->depth > MAX_DEPTH) ab_archive_damaged(a, "the depth of a body");
    signature(a, &b->results);
    AB_ARCHIVE(a, b->has_while, 2);
    region(&inner, &b->region, false, false);
    if (ab_reads(a)) {
        g->main = b->region;
        b->value_count = g->value_count;
        ab_verify(g);
        check_body(a, b);
    }
    ab_leave_body(g, &draft);
    ab_archive_remember(a, AB_SHARED_BODY, b, 0);
    return b;
}

static const ab_control *control(scope *s, const ab_node *n, const ab_control *given) {
    ab_archive *a = s->a;
    ab_control *c = ab_archive_room(a, given, 1, sizeof *c);
    signature(a, &c->results);
    for (int k = 0; k <= (n->op == AB_OP_IF); k++) c->bodies[k] = body(s, c->bodies[k]);
    const ab_signature *trip = &c->bodies[0]->results;
    AB_ARCHIVE(a, c->carried, (uint64_t)ab_min64(n->in_count, trip->count) + 1);
    AB_ARCHIVE(a, c->scanned, (uint64_t)(n->in_count - c->carried) + 1);
    AB_ARCHIVE(a, c->length, INT64_MAX);
    AB_ARCHIVE(a, c->reverse, 2);
    if (c->results.count != trip->count + (n->op == AB_OP_WHILE) ||
        (n->op != AB_OP_SCAN && n->in_count == 0))
        ab_archive_damaged(a, "a branch or a loop");
    return c;
}

// ---- Nodes ----

static const ab_attr *attribute(scope *s, const ab_node *n) {
    ab_archive *a = s->a;
    ab_attr own = ab_reads(a) ? (ab_attr){0} : *n->attr;
    const void *data = own.data;
    own.data = NULL;
    ab_archive_words(a, &own, sizeof own);
    if (own.data || own.type.rank < 0 || own.type.rank > AB_MAX_RANK ||
        (n->op == AB_OP_CONST && ab_type_check(&own.type, NULL) != ABELE_OK))
        ab_archive_damaged(a, "an attribute");
    if (n->op == AB_OP_CONST) {
        own.data = ab_archive_data(a, data, ab_bytes(&own.type));
        // A model's own bytes may lie anywhere.
        if (ab_reads(a) && (uintptr_t)own.data % abele_dtype_size(own.type.dtype))
            own.data = ab_need(a->g, ab_arena_copy(&a->g->arena, own.data, ab_bytes(&own.type)));
    }
    if (n->op == AB_OP_GUARD) own.data = ab_archive_text(a, data);
    if (ab_has(n, AB_CONTROLS)) own.data = control(s, n, data);
    if ((n->op == AB_OP_GUARD && !own.data) || n->op == AB_OP_CUSTOM || n->op == AB_OP_ASSUME)
        ab_archive_damaged(a, "an attribute");
    return ab_reads(a) ? ab_need(a->g, ab_arena_copy(&a->g->arena, &own, sizeof own)) : n->attr;
}

// Of the marks, those that the planner and a profile read. The passes are done with the others.
static const char *origin(const scope *s, const char *text) {
    ab_archive *a = s->a;
    const void *known = text;
    if (ab_archive_recall(a, AB_SHARED_ORIGIN, &known, 0)) return known;
    ab_marks marks = *ab_marks_at(s->graph, text);
    text = ab_archive_text(a, text);
    marks.name = ab_archive_text(a, marks.name);
    marks.layer = ab_archive_text(a, marks.layer);
    marks.op = ab_archive_text(a, marks.op);
    AB_ARCHIVE(a, marks.location, AB_OFFLOADED + 1);
    int64_t *places[] = {&marks.stage, &marks.phase, &marks.device};
    for (size_t i = 0; i < AB_LEN(places); i++) ab_archive_words(a, places[i], sizeof *places[i]);
    if (ab_reads(a) && text) ab_set_marks(a->g, text, &marks);
    ab_archive_remember(a, AB_SHARED_ORIGIN, text, 0);
    return text;
}

static void node(scope *s, ab_node *n, bool laid_out, bool fused) {
    ab_archive *a = s->a;
    AB_ARCHIVE(a, n->op, AB_OP_COUNT);
    AB_ARCHIVE(a, n->part, AB_UPDATE + 1);
    n->origin = origin(s, n->origin);
    n->in_count = (int)ab_archive_count(a, (size_t)n->in_count);
    AB_ARCHIVE_ROOM(a, n->in, (size_t)n->in_count);
    for (int i = 0; i < n->in_count; i++) reference(s, &n->in[i]);
    n->attr = attribute(s, n);
    if (n->op == AB_OP_FUSED) {
        if (fused || !laid_out) ab_archive_damaged(a, "the place of a fused node");
        region(s, AB_ARCHIVE_ROOM(a, n->body, 1), true, true);
        if (n->body->count == 0 || n->body->count > AB_MAX_FUSED)
            ab_archive_damaged(a, "the size of a fused node");
    }
    results(s, n, laid_out);
    if (n->body) AB_ARCHIVE_ROOM(a, n->body->results, (size_t)n->out_count);
    for (int k = 0; n->body && k < n->out_count; k++) reference(s, &n->body->results[k]);
    const ab_signature *given = ab_has(n, AB_CONTROLS) ? &ab_control_of(n)->results : NULL;
    for (int k = 0; given && (k < n->out_count || k < given->count); k++)
        if (n->out_count != given->count || !ab_same_type(&n->out[k].type, &given->types[k]))
            ab_archive_damaged(a, "the results of a branch or a loop");
}

static void region(scope *s, ab_region *r, bool laid_out, bool fused) {
    ab_archive *a = s->a;
    size_t count = ab_archive_count(a, r->count);
    for (size_t i = 0; i < count; i++) {
        if (ab_reads(a)) AB_PUSH(a->g, r->nodes, r->count, AB_ALLOC(a->g, ab_node, 1));
        node(s, r->nodes[i], laid_out, fused);
    }
}

void ab_archive_graph(ab_archive *a, const ab_graph *graph) {
    scope s = {a, graph, AB_ALLOC(a->g, size_t, graph->value_count), NULL, 0};
    ab_region nodes = graph->main;
    region(&s, &nodes, true, false);
    if (!ab_reads(a)) return;
    a->g->main = nodes;
    ab_verify(a->g);
    ab_check_layouts(a, &nodes);
}
