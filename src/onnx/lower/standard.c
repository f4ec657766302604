#include "onnx/lower/standard.h"

#include <assert.h>

// Lowerings index their inputs and outputs up to the most that their own row allows.
static ab_value **slots(ab_graph *g, ab_value *const *values, int count) {
    ab_value **room = AB_ALLOC(g, ab_value *, (size_t)count + AB_STANDARD_SLOTS);
    for (int i = 0; i < count; i++) room[i] = values[i];
    return room;
}

static ab_value **run(ab_call c, const char *op, int opset) {
    c.row = ab_built_in_operator(op);
    assert(c.row);
    c.opset = opset;
    c.variant = c.row->variant;
    c.in = slots(c.g, c.in, c.in_count);
    c.out = slots(c.g, NULL, 0);
    c.out[0] = ab_apply_row(&c);
    return c.out;
}

ab_value *ab_lower_as(ab_call *c, const char *op, int opset) {
    ab_value **results = run(*c, op, opset);
    for (int i = 1; i < c->out_count; i++) c->out[i] = results[i];
    return results[0];
}

// For messages, an operand keeps the name that it has in the model.
static const char *operand_name(const ab_call *c, const ab_value *x) {
    for (int i = 0; x && i < c->in_count; i++)
        if (c->in[i] == x) return c->node->inputs[i];
    return x ? "an operand" : "";
}

ab_value **ab_lower_standard(ab_call *c, const ab_standard *node) {
    const char *inputs[AB_STANDARD_SLOTS], *outputs[AB_STANDARD_SLOTS];
    ab_onnx_attr attrs[AB_STANDARD_SLOTS];
    bool was_read[AB_STANDARD_SLOTS] = {0};
    ab_value *in[AB_STANDARD_SLOTS];
    ab_onnx_node made = {node->op,
                         "",
                         c->node->name,
                         .inputs = inputs,
                         .outputs = outputs,
                         .attrs = attrs,
                         .output_count = (size_t)node->more_outputs + 1};
    for (size_t i = 0; i < AB_STANDARD_SLOTS; i++) {
        in[i] = node->in[i];
        inputs[i] = operand_name(c, in[i]);
        outputs[i] = "a result";
        if (in[i]) made.input_count = i + 1;
        if (node->attrs[i].name) attrs[made.attr_count++] = node->attrs[i];
    }
    ab_call inner = *c;
    inner.node = &made;
    inner.in = in;
    inner.in_count = (int)made.input_count;
    inner.out_count = (int)made.output_count;
    inner.was_read = was_read;
    return run(inner, node->op, node->opset);
}
