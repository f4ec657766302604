#include "cpu/geometry.h"

ab_geometry ab_geometry_of(const ab_node *n) {
    const ab_value *first = n->in[0], *last = n->in[n->in_count - 1];
    ab_geometry s = {.x = first, .y = n->out};
    switch (n->op) {
    case AB_OP_CONV: s.w = last; break;
    case AB_OP_CONV_DX: s = (ab_geometry){.x = n->out, .y = first, .w = last}; break;
    case AB_OP_CONV_DW: s = (ab_geometry){.x = first, .y = last, .w = n->out}; break;
    case AB_OP_SUM_POOL_DX:
    case AB_OP_MAX_POOL_DX: s = (ab_geometry){.x = n->out, .y = last}; break;
    default: break;
    }
    const ab_window *window = &n->attr->window;
    s.images = s.x->type.dim[0];
    s.channels = s.x->type.dim[1];
    s.outputs = s.y->type.dim[1];
    s.groups = s.w ? window->groups : s.channels;
    s.taps = s.x_pixels = s.y_pixels = 1;
    for (int i = 0; i < 3; i++) {
        int own = i - (5 - s.x->type.rank);
        s.x_size[i] = own < 0 ? 1 : s.x->type.dim[own + 2];
        s.y_size[i] = own < 0 ? 1 : s.y->type.dim[own + 2];
        s.kernel[i] = own < 0 ? 1 : window->kernel[own];
        s.stride[i] = own < 0 ? 1 : window->stride[own];
        s.dilation[i] = own < 0 ? 1 : window->dilation[own];
        s.pad[i] = own < 0 ? 0 : window->pad_before[own];
        s.taps = ab_min64(s.taps * s.kernel[i], INT32_MAX);
        s.x_pixels *= s.x_size[i];
        s.y_pixels *= s.y_size[i];
    }
    return s;
}
