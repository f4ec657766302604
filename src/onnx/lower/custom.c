// The operators that the calling program registers, and their lowering.
#include "ir/custom.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "onnx/attr.h"
#include "onnx/lower/call.h"

// Entries are never changed or freed, so programs and readers need no lock.
typedef struct entry {
    ab_operator row;
    abele_operator op;
    const struct entry *older;
    char names[];
} entry;

static _Atomic(const entry *) newest;

static abele_attr *public_attrs(ab_graph *g, ab_call *c) {
    abele_attr *attrs = AB_ALLOC(g, abele_attr, c->node->attr_count);
    for (size_t i = 0; i < c->node->attr_count; i++) {
        const ab_onnx_attr *a = ab_find_attr(c, c->node->attrs[i].name, c->node->attrs[i].type);
        if (a->type == ABELE_ATTR_GRAPH || a->type < ABELE_ATTR_FLOAT ||
            a->type > ABELE_ATTR_STRINGS)
            ab_raise(g, ABELE_UNSUPPORTED,
                     "attribute '%s' has the type %d, which a custom operator cannot take", a->name,
                     a->type);
        attrs[i] = ab_attr_public(a);
        if (!a->tensor) continue;
        const ab_value *constant = ab_tensor_value(g, a->tensor);
        abele_tensor *tensor = AB_ALLOC(g, abele_tensor, 1);
        *tensor = ab_tensor_view(a->name, &constant->type, constant->data);
        attrs[i].tensor = tensor;
    }
    return attrs;
}

static ab_signature ask_for_shapes(ab_graph *g, const ab_call *c, const ab_custom *custom) {
    abele_tensor *inputs = AB_ALLOC(g, abele_tensor, (size_t)c->in_count);
    for (int i = 0; i < c->in_count; i++)
        inputs[i] = ab_tensor_view(c->node->inputs[i], &c->in[i]->type, NULL);
    abele_call call = {.context = custom->op->context,
                       .attr_count = custom->attr_count,
                       .input_count = (size_t)c->in_count,
                       .output_count = (size_t)c->out_count,
                       .attrs = custom->attrs,
                       .inputs = inputs,
                       .outputs = AB_ALLOC(g, abele_buffer, (size_t)c->out_count)};
    abele_error err = {.message = "the shape rule failed"};
    abele_status status = custom->op->shape(&call, &err);
    if (status != ABELE_OK) ab_raise(g, status, "%.*s", (int)sizeof err.message - 1, err.message);
    ab_type *types = AB_ALLOC(g, ab_type, (size_t)c->out_count);
    for (int k = 0; k < c->out_count; k++) {
        const abele_buffer *out = &call.outputs[k];
        AB_EXPECT(g, out->dtype != ABELE_NO_TYPE, "the shape rule gives output %d no type", k);
        types[k] = (ab_type){out->dtype, out->rank, {0}};
        memcpy(types[k].dim, out->shape, sizeof out->shape);
        ab_expect_valid(g, &types[k]);
    }
    return (ab_signature){c->out_count, types};
}

static ab_value *lower_custom(ab_graph *g, ab_call *c) {
    ab_custom *custom = AB_ALLOC(g, ab_custom, 1);
    *custom = (ab_custom){.op = &((const entry *)c->row)->op,
                          .attrs = public_attrs(g, c),
                          .attr_count = c->node->attr_count};
    custom->results = ask_for_shapes(g, c, custom);
    ab_attr attr = {.data = custom, .index = ab_flag_attr(c, "__effect", false)};
    ab_node *n = ab_emit(g, AB_OP_CUSTOM, c->in, c->in_count, &attr);
    for (int k = 0; k < c->out_count; k++) c->out[k] = &n->out[k];
    return c->out[0];
}

static const entry *find(const char *name) {
    const entry *e = newest;
    while (e && strcmp(e->row.name, name) != 0) e = e->older;
    return e;
}

const ab_operator *ab_next_custom_operator(const ab_operator *after) {
    const entry *e = after ? ((const entry *)after)->older : newest;
    while (e && find(e->row.name) != e) e = e->older;
    return e ? &e->row : NULL;
}

abele_status abele_register_operator(const abele_operator *op, abele_error *err) {
    if (!op || !op->name || !*op->name || !op->shape || !op->kernel)
        return ab_fail(err, ABELE_INVALID, "an operator needs a name, a shape rule and a kernel");
    const char *domain = op->domain && strcmp(op->domain, "ai.onnx") != 0 ? op->domain : "";
    size_t prefix = *domain ? strlen(domain) + 1 : 0, size = prefix + strlen(op->name) + 1;
    entry *e = calloc(1, sizeof *e + size);
    if (!e) return ab_no_memory(err);
    snprintf(e->names, size, "%s%s%s", domain, prefix ? "." : "", op->name);
    if (ab_built_in_operator(e->names)) {
        ab_set_error(err, ABELE_INVALID, "the operator %s is built in", e->names);
        free(e);
        return ABELE_INVALID;
    }
    e->row = (ab_operator){e->names, 0, 0, AB_MANY, AB_MANY, AB_ANY_TYPE, lower_custom, 0};
    e->op = (abele_operator){NULL, e->names, op->shape, op->kernel, op->gradient, op->context};
    e->older = newest;
    while (!atomic_compare_exchange_weak(&newest, &e->older, e)) continue;
    return ABELE_OK;
}
