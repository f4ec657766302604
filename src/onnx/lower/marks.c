#include "onnx/lower/marks.h"

#include "ir/marks.h"

// PopART's RecomputeType and TensorStorage.
enum { UNDEFINED, CHECKPOINT, RECOMPUTE };
enum { ON_CHIP, OFF_CHIP };

static int64_t recompute_type(ab_call *c) {
    return ab_int_attr(c, "__recompute_output_in_backward_pass", UNDEFINED);
}

void ab_read_marks(ab_call *c, const char *outer) {
    ab_graph *g = c->g;
    ab_marks m = *ab_marks_at(g, outer);
    m.name = c->node->output_count ? c->node->outputs[0] : NULL;
    const ab_onnx_attr *layer = ab_find_attr(c, "__layer", ABELE_ATTR_STRING);
    m.layer = layer ? layer->s : *c->node->name ? c->node->name : m.name;
    m.op = c->node->op;
    m.stage = ab_int_attr(c, "__pipeline_stage", m.stage);
    m.phase = ab_int_attr(c, "__execution_phase", m.phase);
    m.device = ab_int_attr(c, "__ipu_number", m.device);
    m.region = ab_int_attr(c, "__recompute_region", m.region);
    if (recompute_type(c) != UNDEFINED) m.recomputed = recompute_type(c) == RECOMPUTE;
    ab_ints location = ab_ints_attr(c, "__output_tensor_location");
    if (location.count) m.location = location.at[0] == OFF_CHIP ? AB_OFFLOADED : AB_RESIDENT;
    m.serial_axis = (ab_serial_axis)ab_choice_attr(
        c, "__serialize_matmul_mode", "none, input_channels, reducing_dim, output_channels");
    m.serial_factor = ab_int_attr(c, "__serialize_matmul_factor", 0);
    AB_EXPECT(g, m.serial_factor >= 0, "a matmul cannot be serialized by the factor %" PRId64,
              m.serial_factor);
    ab_set_marks(g, g->origin, &m);
}

void ab_read_checkpoint(ab_call *c) {
    for (int i = 0; recompute_type(c) == CHECKPOINT && i < c->out_count; i++)
        if (c->out[i] && ab_is_tensor(c->out[i])) ab_mark_checkpoint(c->g, c->out[i]);
}
