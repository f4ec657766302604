#include "chains.h"

#include <stdio.h>
#include <stdlib.h>

#include "onnx/attr.h"
#include "onnx/wire.h"

typedef struct {
    ab_pb_pool pool;
    ab_message *graph, *node; // the latter is the newest
    int nodes, wanted, names;
} chain;

static bool goes_on(const chain *c) { return c->nodes < c->wanted; }

static const char *fresh_name(chain *c) {
    return ab_arena_printf(&c->pool.arena, "t%d", c->names++);
}

static void add_input(chain *c, const char *name) {
    if (name) ab_pb_add_text(&c->pool, c->node, AB_NODE_INPUT, name);
}

static const char *add_output(chain *c) {
    const char *name = fresh_name(c);
    ab_pb_add_text(&c->pool, c->node, AB_NODE_OUTPUT, name);
    return name;
}

static const char *node(chain *c, const char *op, const char *x, const char *y) {
    c->nodes++;
    c->node = ab_pb_add_new(&c->pool, c->graph, AB_GRAPH_NODE, AB_PB_NODE);
    ab_pb_add_text(&c->pool, c->node, AB_NODE_OP, op);
    add_input(c, x);
    add_input(c, y);
    return add_output(c);
}

static void add_int_attr(chain *c, const char *name, int64_t value) {
    ab_message *attr = ab_attr_new(&c->pool, name, ABELE_ATTR_INT);
    ab_pb_add_int(&c->pool, attr, AB_ATTR_I, value);
    ab_pb_add_child(&c->pool, c->node, AB_NODE_ATTR, attr);
}

// A size of 0 leaves that axis out.
static const char *tensor(chain *c, abele_dtype dtype, int rows, int columns, const void *data) {
    ab_message *t = ab_pb_add_new(&c->pool, c->graph, AB_GRAPH_TENSOR, AB_PB_TENSOR);
    const char *name = fresh_name(c);
    if (rows) ab_pb_add_int(&c->pool, t, AB_TENSOR_DIMS, rows);
    if (columns) ab_pb_add_int(&c->pool, t, AB_TENSOR_DIMS, columns);
    ab_pb_add_int(&c->pool, t, AB_TENSOR_DTYPE, dtype);
    ab_pb_add_text(&c->pool, t, AB_TENSOR_NAME, name);
    size_t bytes = abele_dtype_size(dtype) * (size_t)(rows ? rows : 1) * (columns ? columns : 1);
    ab_pb_add(&c->pool, t,
              (ab_field){AB_TENSOR_RAW, AB_WIRE_BYTES, .value = bytes,
                         .bytes = ab_arena_copy(&c->pool.arena, data, bytes)});
    return name;
}

static const char *weight(chain *c, int rows) {
    float data[16];
    for (int i = 0; i < 16; i++) data[i] = 0.25F + 1e-7F * (float)(c->names + 100 * i);
    return tensor(c, ABELE_FLOAT32, rows, 4, data);
}

static const char *list(chain *c, int64_t first, int64_t second) {
    return tensor(c, ABELE_INT64, 0, second ? 2 : 1, (int64_t[]){first, second});
}

static void declare(chain *c, uint32_t number, const char *name) {
    ab_pb_pool *p = &c->pool;
    ab_message *info = ab_pb_add_new(p, c->graph, number, AB_PB_INFO);
    ab_pb_add_text(p, info, AB_INFO_NAME, name);
    ab_message *type = ab_pb_add_new(p, ab_pb_add_new(p, info, AB_INFO_TYPE, AB_PB_TYPE),
                                     AB_TYPE_TENSOR, AB_PB_TENSOR_TYPE);
    ab_pb_add_int(p, type, AB_TENSOR_TYPE_DTYPE, ABELE_FLOAT32);
    if (number != AB_GRAPH_INPUT) return;
    ab_message *shape = ab_pb_add_new(p, type, AB_TENSOR_TYPE_SHAPE, AB_PB_SHAPE);
    ab_pb_add_text(p, ab_pb_add_new(p, shape, AB_SHAPE_DIM, AB_PB_DIM), AB_DIM_NAME, "batch");
    ab_pb_add_int(p, ab_pb_add_new(p, shape, AB_SHAPE_DIM, AB_PB_DIM), AB_DIM_VALUE, 4);
}

// ---- The kinds. Each gets a value that depends on a weight, and returns the last one. ----

static const char *pointwise(chain *c, const char *x) {
    const char *w = weight(c, 0);
    while (goes_on(c)) x = node(c, "Mul", node(c, "Tanh", node(c, "Add", x, w), NULL), w);
    return x;
}

static const char *layers(chain *c, const char *x) {
    while (goes_on(c)) x = node(c, "MatMul", x, weight(c, 4));
    return x;
}

static const char *one_weight(chain *c, const char *x) {
    const char *w = weight(c, 4);
    while (goes_on(c)) x = node(c, "Tanh", node(c, "MatMul", x, w), NULL);
    return x;
}

static const char *residual(chain *c, const char *x) {
    while (goes_on(c)) {
        const char *normed = node(c, "LayerNormalization", x, weight(c, 0));
        const char *product = node(c, "MatMul", normed, weight(c, 4));
        x = node(c, "Add", x, node(c, "Softmax", product, NULL));
    }
    return x;
}

// The statistics are read through copies, as exporters write tensors that they have merged.
static const char *batch_norms(chain *c, const char *x) {
    while (goes_on(c)) {
        const char *mean = node(c, "Identity", weight(c, 0), NULL);
        const char *variance = node(c, "Identity", weight(c, 0), NULL);
        x = node(c, "BatchNormalization", x, weight(c, 0));
        add_input(c, weight(c, 0));
        add_input(c, mean);
        add_input(c, variance);
    }
    return x;
}

static const char *views(chain *c, const char *x) {
    const char *wide = list(c, -1, 4), *sum = x;
    while (goes_on(c)) {
        x = node(c, "Reshape", node(c, "Transpose", x, NULL), wide);
        sum = node(c, "Add", sum, x);
    }
    return sum;
}

static const char *identities(chain *c, const char *x) {
    while (goes_on(c)) x = node(c, "Identity", x, NULL);
    return x;
}

static const char *constants(chain *c, const char *x) {
    const char *one = list(c, 1, 0), *k = one;
    while (goes_on(c)) k = node(c, "Add", node(c, "Transpose", k, NULL), one);
    return node(c, "Add", x, node(c, "CastLike", k, x));
}

// Branches that all read x and are all read by one node.
static const char *fan(chain *c, const char *x, const char *op) {
    const char **parts = AB_POOL_NEW(&c->pool, const char *, (size_t)c->wanted);
    int count = 0;
    while (parts && goes_on(c)) parts[count++] = node(c, "Mul", x, weight(c, 0));
    x = node(c, op, NULL, NULL);
    for (int i = 0; i < count; i++) add_input(c, parts[i]);
    return x;
}

static const char *wide_sum(chain *c, const char *x) { return fan(c, x, "Sum"); }

static const char *wide_concat(chain *c, const char *x) {
    x = fan(c, x, "Concat");
    add_int_attr(c, "axis", 1);
    return x;
}

static const char *wide_constants(chain *c, const char *x) {
    const char **parts = AB_POOL_NEW(&c->pool, const char *, (size_t)c->wanted);
    int count = 0;
    for (; parts && goes_on(c); count++) parts[count] = node(c, "Neg", list(c, count, 0), NULL);
    const char *all = node(c, "Concat", NULL, NULL);
    for (int i = 0; i < count; i++) add_input(c, parts[i]);
    add_int_attr(c, "axis", 0);
    return node(c, "Unsqueeze", x, node(c, "ReduceMax", all, NULL));
}

// Every other value is an output, so that memory is left full of gaps.
static const char *outputs(chain *c, const char *x) {
    while (goes_on(c)) {
        x = node(c, "Tanh", node(c, "Softmax", x, NULL), NULL);
        declare(c, AB_GRAPH_OUTPUT, node(c, "Softmax", x, NULL));
    }
    return x;
}

static const char *sequence(chain *c, const char *x) {
    const char *items = node(c, "SequenceConstruct", x, NULL);
    while (goes_on(c)) {
        x = node(c, "Tanh", x, NULL);
        items = node(c, "SequenceInsert", items, x);
    }
    x = node(c, "ConcatFromSequence", items, NULL);
    add_int_attr(c, "axis", 1);
    return x;
}

static void add_branch(chain *c, const char *name, const char *op, const char *x) {
    ab_message *outer = c->graph, *holder = c->node;
    ab_message *attr = ab_attr_new(&c->pool, name, ABELE_ATTR_GRAPH);
    ab_pb_add_child(&c->pool, holder, AB_NODE_ATTR, attr);
    c->graph = ab_pb_add_new(&c->pool, attr, AB_ATTR_G, AB_PB_GRAPH);
    declare(c, AB_GRAPH_OUTPUT, node(c, op, x, NULL));
    c->graph = outer;
    c->node = holder;
}

static const char *branches(chain *c, const char *x) {
    const char *condition = node(c, "IsNaN", node(c, "ReduceSum", x, NULL), NULL);
    while (goes_on(c)) {
        const char *y = node(c, "If", condition, NULL);
        add_branch(c, "then_branch", "Tanh", x);
        add_branch(c, "else_branch", "Neg", x);
        x = y;
    }
    return x;
}

static const struct {
    const char *name;
    const char *(*grow)(chain *c, const char *x);
} kinds[] = {
    {"pointwise", pointwise},
    {"layers", layers},
    {"one_weight", one_weight},
    {"residual", residual},
    {"batch_norms", batch_norms},
    {"views", views},
    {"identities", identities},
    {"constants", constants},
    {"wide_sum", wide_sum},
    {"wide_concat", wide_concat},
    {"wide_constants", wide_constants},
    {"outputs", outputs},
    {"sequence", sequence},
    {"branches", branches},
};

const char *ab_chain_name(size_t kind) { return kind < AB_LEN(kinds) ? kinds[kind].name : NULL; }

static bool write_file(const ab_message *model, const char *path) {
    size_t size = ab_pb_size(model);
    void *bytes = malloc(size);
    FILE *file = bytes ? fopen(path, "wb") : NULL;
    if (file) ab_pb_write(model, bytes);
    bool written = file && fwrite(bytes, 1, size, file) == size;
    free(bytes);
    return file && fclose(file) == 0 && written;
}

bool ab_write_chain(size_t kind, int nodes, const char *path) {
    chain c = {.wanted = nodes};
    ab_message *model = ab_pb_new(&c.pool, AB_PB_MODEL);
    ab_pb_add_int(&c.pool, model, AB_MODEL_IR_VERSION, 8);
    ab_pb_add_int(&c.pool, ab_pb_add_new(&c.pool, model, AB_MODEL_OPSET, AB_PB_OPSET),
                  AB_OPSET_VERSION, 17);
    c.graph = ab_pb_add_new(&c.pool, model, AB_MODEL_GRAPH, AB_PB_GRAPH);
    declare(&c, AB_GRAPH_INPUT, "x");
    declare(&c, AB_GRAPH_OUTPUT, kinds[kind].grow(&c, node(&c, "MatMul", "x", weight(&c, 4))));
    bool written = !c.pool.failed && write_file(model, path);
    ab_arena_free(&c.pool.arena);
    return written;
}
