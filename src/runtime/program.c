#include "runtime/program.h"

#include <string.h>

#include "plan/plan.h"

static ab_address address_of(ab_memory *memory, const ab_value *storage, ab_place place) {
    switch (place.space) {
    case AB_IN_STATE: return (ab_address){&memory->states[place.at], 0};
    case AB_IN_INPUT: return (ab_address){&memory->inputs[place.at], 0};
    case AB_IN_CONST: return (ab_address){(void *const *)&storage->data, 0};
    default: return (ab_address){&memory->arena, (int64_t)place.at};
    }
}

static void add_kernel(ab_graph *g, ab_program *program, ab_kernel kernel) {
    kernel.origin = g->origin;
    if (kernel.scratch_bytes > program->scratch_bytes)
        program->scratch_bytes = kernel.scratch_bytes;
    if (kernel.shared_bytes > program->shared_bytes) program->shared_bytes = kernel.shared_bytes;
    AB_PUSH(g, program->kernels, program->kernel_count, kernel);
}

static bool has_work(const ab_node *n) {
    for (int k = 0; k < n->out_count; k++)
        if (ab_elements(&n->out[k].type) > 0) return !ab_has(n, AB_SOURCE | AB_VIEW);
    return ab_has(n, AB_MAY_FAIL);
}

ab_program ab_compile(ab_graph *g, const ab_device *device, ab_memory *memory, size_t output_count,
                      unsigned passes) {
    ab_optimize(g, passes, device->is_tuned);
    ab_plan plan = ab_make_plan(g, memory->state_count, passes & AB_PASS_REUSE);
    ab_program program = {.outputs = AB_ALLOC(g, ab_address, output_count),
                          .arena_bytes = plan.arena_bytes,
                          .live_bytes = plan.live_bytes,
                          .const_bytes = plan.const_bytes};
    ab_address *addresses = AB_ALLOC(g, ab_address, g->value_count);
    for (size_t i = 0; i < g->main.count; i++) {
        const ab_node *n = g->main.nodes[i];
        g->origin = n->origin;
        for (int k = 0; k < n->out_count; k++)
            addresses[n->out[k].id] = address_of(memory, &n->out[k], plan.places[n->out[k].id]);
        if (n->op == AB_OP_OUTPUT) {
            program.outputs[n->attr->index] = ab_value_address(addresses, n->in[0]);
        } else if (n->op == AB_OP_ASSIGN) {
            ab_late_write write = {{&memory->states[n->attr->index], 0},
                                   ab_value_address(addresses, n->in[0]),
                                   ab_bytes(&n->in[0]->type)};
            if (write.from.base != write.to.base)
                AB_PUSH(g, program.writes, program.write_count, write);
        } else if (has_work(n)) {
            add_kernel(g, &program, device->choose(device, g, n, addresses));
        }
    }
    g->origin = NULL;
    return program;
}

abele_status ab_program_run(const ab_program *program, ab_device *device, ab_memory *memory,
                            abele_error *err) {
    if (!ab_buffer_reserve(&memory->arena, &memory->arena_bytes, program->arena_bytes))
        return ab_fail(err, ABELE_NO_MEMORY, "out of memory: the activations need %zu bytes",
                       program->arena_bytes);
    AB_TRY(device->reserve(device, program->scratch_bytes, program->shared_bytes, err));
    AB_TRY(device->launch(device, program->kernels, program->kernel_count, err));
    for (size_t i = 0; i < program->write_count; i++) {
        const ab_late_write *write = &program->writes[i];
        memcpy(ab_at(write->to), ab_at(write->from), write->bytes);
    }
    return ABELE_OK;
}
