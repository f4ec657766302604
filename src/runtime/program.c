#include "runtime/program.h"

#include <string.h>

#include "ir/build.h"
#include "ir/control.h"
#include "plan/plan.h"

static ab_address address_of(ab_memory *memory, const ab_value *storage, ab_place place) {
    switch (place.space) {
    case AB_IN_STATE: return (ab_address){&memory->states[place.at], 0};
    case AB_IN_INPUT: return (ab_address){&memory->inputs[place.at], 0};
    case AB_IN_CONST: return (ab_address){(void *const *)&storage->data, 0};
    default: return (ab_address){&memory->arena, (int64_t)place.at};
    }
}

static void add_kernel(ab_graph *g, ab_program *program, const ab_node *n, ab_kernel kernel) {
    kernel.origin = g->origin;
    kernel.timing = AB_ALLOC(g, ab_timing, 1);
    kernel.timing->node = n;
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

// Passes change what they work on, so a body is compiled from a copy.
static ab_program compile_body(ab_graph *g, const ab_device *device, const ab_node *n, int which,
                               unsigned passes) {
    const ab_body *body = ab_control_of(n)->bodies[which];
    ab_draft draft = ab_begin_body(g);
    ab_value **copy = AB_ALLOC(g, ab_value *, body->value_count);
    for (size_t i = 0; i < body->region.count; i++) {
        const ab_node *inner = body->region.nodes[i];
        g->origin = inner->origin;
        if (inner->op != AB_OP_OUTPUT || !n->out[inner->attr->index].unread)
            ab_emit_copy(g, inner, copy);
    }
    ab_program program =
        ab_compile(g, device, &n->compiled->memory, (size_t)body->results.count, passes);
    ab_leave_body(g, &draft);
    return program;
}

// Returns the bytes of the bodies' constants.
static size_t compile_bodies(ab_graph *g, const ab_device *device, ab_node *n, const bool *read,
                             unsigned passes) {
    const ab_control *control = ab_control_of(n);
    for (int k = control->carried; k < n->out_count; k++) n->out[k].unread = !read[n->out[k].id];
    n->compiled = AB_ALLOC(g, ab_compiled_bodies, 1);
    n->compiled->memory.inputs = AB_ALLOC(g, void *, (size_t)n->in_count);
    size_t workspace = 0, constants = 0;
    for (int i = 0; i < 2 && control->bodies[i]; i++) {
        ab_program *program = &n->compiled->programs[i];
        *program = compile_body(g, device, n, i, passes);
        if (program->arena_bytes > workspace) workspace = program->arena_bytes;
        constants += program->const_bytes;
    }
    n->workspace = AB_ALLOC(g, ab_value, 1);
    *n->workspace = (ab_value){.type = {ABELE_UINT8, 1, {(int64_t)workspace}},
                               .node = n,
                               .id = g->value_count++,
                               .storage = n->workspace};
    return constants;
}

static size_t compile_control_flow(ab_graph *g, const ab_device *device, unsigned passes) {
    bool *read = AB_ALLOC(g, bool, g->value_count);
    size_t constants = 0;
    for (size_t i = g->main.count; i-- > 0;) {
        ab_node *n = g->main.nodes[i];
        if (ab_has(n, AB_CONTROLS)) constants += compile_bodies(g, device, n, read, passes);
        for (int k = 0; k < n->in_count; k++) read[n->in[k]->id] = true;
    }
    return constants;
}

ab_program ab_compile(ab_graph *g, const ab_device *device, ab_memory *memory, size_t output_count,
                      unsigned passes) {
    ab_optimize(g, passes, device->is_tuned);
    size_t inner_constants = compile_control_flow(g, device, passes);
    ab_plan plan = ab_make_plan(g, memory->state_count, passes & AB_PASS_REUSE);
    ab_program program = {.outputs = AB_ALLOC(g, ab_address, output_count),
                          .arena_bytes = plan.arena_bytes,
                          .live_bytes = plan.live_bytes,
                          .const_bytes = plan.const_bytes + inner_constants};
    ab_address *addresses = AB_ALLOC(g, ab_address, g->value_count);
    for (size_t i = 0; i < g->main.count; i++) {
        const ab_node *n = g->main.nodes[i];
        g->origin = n->origin;
        for (int k = 0; k < n->out_count; k++)
            addresses[n->out[k].id] = address_of(memory, &n->out[k], plan.places[n->out[k].id]);
        if (n->workspace)
            addresses[n->workspace->id] =
                address_of(memory, n->workspace, plan.places[n->workspace->id]);
        if (n->op == AB_OP_OUTPUT) {
            program.outputs[n->attr->index] = ab_value_address(addresses, n->in[0]);
        } else if (n->op == AB_OP_ASSIGN) {
            ab_late_write write = {{&memory->states[n->attr->index], 0},
                                   ab_value_address(addresses, n->in[0]),
                                   ab_bytes(&n->in[0]->type)};
            if (write.from.base != write.to.base)
                AB_PUSH(g, program.writes, program.write_count, write);
        } else if (has_work(n)) {
            add_kernel(g, &program, n, device->choose(device, g, n, addresses));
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
