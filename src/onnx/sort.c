#include "onnx/sort.h"

#include "base/names.h"

typedef struct {
    const char **items;
    size_t count;
} name_list;

typedef struct vertex {
    ab_message *node;
    name_list reads;
    size_t next_read;
    struct vertex *waiting; // the vertex that needs this one, while it is open
    enum { UNSEEN, OPEN, PLACED } state;
} vertex;

typedef struct {
    ab_arena *arena;
    ab_message *graph;
    uint32_t node_number;
    vertex *vertices;
    size_t count;
    size_t next_field; // where the search for the next node's place starts
    ab_names makers;   // tensor names to vertices
    vertex given;      // stands for the graph's inputs and initializers
    abele_error *err;
} sorter;

void ab_node_context(abele_error *err, const ab_message *node) {
    const char *name = ab_pb_text(node, AB_NODE_NAME), *op = ab_pb_text(node, AB_NODE_OP);
    const ab_field *output = ab_pb_next(node, AB_NODE_OUTPUT, NULL);
    if (name[0] || !output)
        ab_error_context(err, "node '%s' (%s)", name, op);
    else
        ab_error_context(err, "the %s node that makes '%s'", op, output->bytes);
}

static abele_status push(const sorter *s, name_list *list, const char *name) {
    list->items = (const char **)ab_arena_grow(s->arena, (void *)list->items, list->count,
                                               sizeof *list->items);
    if (!list->items) return ab_no_memory(s->err);
    list->items[list->count++] = name;
    return ABELE_OK;
}

// Of two makers the first counts. The view reports the second.
static abele_status define(sorter *s, const char *name, vertex *maker) {
    if (!name[0] || ab_names_get(&s->makers, name)) return ABELE_OK;
    return ab_names_put(&s->makers, s->arena, name, maker) ? ABELE_OK : ab_no_memory(s->err);
}

static abele_status sort_graph(ab_arena *arena, ab_message *graph, name_list *outer_reads,
                               abele_error *err);

static abele_status add_vertex(sorter *s, ab_message *node) {
    vertex *v = &s->vertices[s->count++];
    v->node = node;
    AB_PB_EACH (input, node, AB_NODE_INPUT) AB_TRY(push(s, &v->reads, input->bytes));
    AB_PB_EACH (output, node, AB_NODE_OUTPUT) AB_TRY(define(s, output->bytes, v));
    AB_PB_EACH (attr, node, AB_NODE_ATTR)
        AB_PB_EACH (graph, attr->message, AB_ATTR_G)
            AB_TRY(sort_graph(s->arena, graph->message, &v->reads, s->err));
    return ABELE_OK;
}

static abele_status define_given(sorter *s) {
    AB_PB_EACH (input, s->graph, AB_GRAPH_INPUT)
        AB_TRY(define(s, ab_pb_text(input->message, AB_INFO_NAME), &s->given));
    for (size_t i = 0; i < s->graph->count; i++) {
        const ab_message *child = s->graph->fields[i].message;
        if (child && child->tensor) AB_TRY(define(s, child->tensor->name, &s->given));
    }
    return ABELE_OK;
}

// Places a vertex after all that it needs: a depth-first search whose stack is a linked list.
static abele_status place(sorter *s, vertex *v, name_list *outer_reads) {
    while (v && v->state != PLACED) {
        v->state = OPEN;
        if (v->next_read == v->reads.count) {
            while (s->graph->fields[s->next_field].number != s->node_number) s->next_field++;
            s->graph->fields[s->next_field++].message = v->node;
            v->state = PLACED;
            v = v->waiting;
            continue;
        }
        const char *name = v->reads.items[v->next_read++];
        vertex *maker = ab_names_get(&s->makers, name);
        if (!maker) {
            AB_TRY(push(s, outer_reads, name));
        } else if (maker->state == OPEN) {
            ab_set_error(s->err, ABELE_INVALID,
                         "the graph has a cycle: '%s' is needed to compute itself", name);
            ab_node_context(s->err, v->node);
            return ABELE_INVALID;
        } else if (maker->state == UNSEEN) {
            maker->waiting = v;
            v = maker;
        }
    }
    return ABELE_OK;
}

// Sorts a graph or a function, and adds the names that it reads and does not make to `outer_reads`.
static abele_status sort_graph(ab_arena *arena, ab_message *graph, name_list *outer_reads,
                               abele_error *err) {
    bool is_graph = graph->kind == AB_PB_GRAPH;
    sorter s = {arena, graph, is_graph ? AB_GRAPH_NODE : AB_FUNCTION_NODE, .given.state = PLACED,
                .err = err};
    s.vertices = AB_NEW(arena, vertex, ab_pb_count(graph, s.node_number));
    if (!s.vertices) return ab_no_memory(err);
    if (is_graph) AB_TRY(define_given(&s));
    AB_PB_EACH (node, graph, s.node_number) AB_TRY(add_vertex(&s, node->message));
    for (size_t i = 0; i < s.count; i++) AB_TRY(place(&s, &s.vertices[i], outer_reads));
    AB_PB_EACH (output, is_graph ? graph : NULL, AB_GRAPH_OUTPUT) {
        const char *name = ab_pb_text(output->message, AB_INFO_NAME);
        if (!ab_names_get(&s.makers, name)) AB_TRY(push(&s, outer_reads, name));
    }
    return ABELE_OK;
}

abele_status ab_sort_nodes(ab_message *root, abele_error *err) {
    abele_status status = ABELE_OK;
    for (size_t i = 0; i < root->count && status == ABELE_OK; i++) {
        const ab_field *field = &root->fields[i];
        if (field->number != AB_MODEL_GRAPH && field->number != AB_MODEL_FUNCTION) continue;
        ab_arena scratch = {0};
        status = sort_graph(&scratch, field->message, &(name_list){0}, err);
        ab_arena_free(&scratch);
    }
    return status;
}
