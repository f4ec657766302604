// The kernel that calls a custom operator.
#include "ir/custom.h"

#include <string.h>

#include "cpu/float_mode.h"
#include "cpu/kernel.h"

typedef struct {
    const ab_node *node;
    abele_callback *callback;
    abele_call call;
    ab_address *addresses; // of the operands, and then of the results
    abele_tensor *tensors; // the operands
    abele_buffer *buffers; // likewise both
} custom_plan;

static void run_custom(const void *plan, ab_worker *w) {
    const custom_plan *p = plan;
    const ab_node *n = p->node;
    for (int i = 0; i < n->in_count + n->out_count; i++) {
        void *data = p->buffers[i].data = ab_at(p->addresses[i]);
        if (i < n->in_count)
            p->tensors[i].data = data;
        else
            memset(data, 0, ab_bytes(&n->out[i - n->in_count].type));
    }
    abele_error err = {.message = "the custom operator failed"};
    ab_leave_float_mode(w->caller_mode);
    abele_status status = p->callback(&p->call, &err);
    ab_enter_float_mode();
    if (status != ABELE_OK)
        ab_set_error(w->fault, status, "%.*s", (int)sizeof err.message - 1, err.message);
}

ab_kernel ab_plan_custom(const ab_target *t, const ab_node *n) {
    const ab_custom *custom = n->attr->data;
    size_t in_count = (size_t)n->in_count, count = in_count + (size_t)n->out_count;
    custom_plan *p = AB_ALLOC(t->g, custom_plan, 1);
    p->node = n;
    p->addresses = AB_ALLOC(t->g, ab_address, count);
    p->tensors = AB_ALLOC(t->g, abele_tensor, count);
    p->buffers = AB_ALLOC(t->g, abele_buffer, count);
    for (size_t i = 0; i < count; i++) {
        const ab_value *x = i < in_count ? n->in[i] : &n->out[i - in_count];
        p->addresses[i] = ab_address_of(t, x);
        p->tensors[i] = ab_tensor_view(NULL, &x->type, NULL);
        p->buffers[i] = (abele_buffer){.dtype = x->type.dtype, .rank = x->type.rank};
        memcpy(p->buffers[i].shape, x->type.dim, sizeof x->type.dim);
    }
    size_t inputs = custom->backward ? count - in_count : in_count;
    size_t outputs = custom->backward ? (in_count - inputs) / 2 : count - in_count;
    p->callback = custom->backward ? custom->op->gradient : custom->op->kernel;
    p->call =
        (abele_call){.context = custom->op->context,
                     .attr_count = custom->attr_count,
                     .input_count = inputs,
                     .output_count = outputs,
                     .attrs = custom->attrs,
                     .inputs = p->tensors,
                     .outputs = p->buffers + inputs,
                     .output_gradients = custom->backward ? p->tensors + inputs + outputs : NULL,
                     .input_gradients = custom->backward ? p->buffers + in_count : NULL};
    return (ab_kernel){.run = run_custom, .plan = p};
}
