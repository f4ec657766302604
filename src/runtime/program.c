#include "runtime/program.h"

#include <math.h>

#include "base/pages.h"
#include "ir/build.h"
#include "ir/control.h"
#include "passes/thrift.h"
#include "runtime/outlining.h"
#include "runtime/overlap.h"
#include "runtime/paging.h"

static ab_address address_of(ab_memory *memory, const ab_value *storage, ab_place place) {
    switch (place.space) {
    case AB_IN_STATE: return (ab_address){&memory->states[place.at], 0};
    case AB_IN_INPUT: return (ab_address){&memory->inputs[place.at], 0};
    case AB_IN_CONST: return (ab_address){(void *const *)&storage->data, 0};
    case AB_IN_FILE: return (ab_address){&memory->activation_file.data, (int64_t)place.at};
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

// An entry is no kernel of a node.
static void add_entry(ab_graph *g, ab_program *program, ab_kernel entry) {
    AB_PUSH(g, program->kernels, program->kernel_count, entry);
    program->entry_count++;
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

static ab_address *find_addresses(ab_graph *g, ab_memory *memory, const ab_place *places) {
    ab_address *addresses = AB_ALLOC(g, ab_address, g->value_count);
    for (size_t i = 0; i < g->main.count; i++) {
        const ab_node *n = g->main.nodes[i];
        for (int k = 0; k < n->out_count; k++)
            addresses[n->out[k].id] = address_of(memory, &n->out[k], places[n->out[k].id]);
        if (n->workspace)
            addresses[n->workspace->id] =
                address_of(memory, n->workspace, places[n->workspace->id]);
    }
    return addresses;
}

static void choose_kernels(ab_graph *g, const ab_device *device, ab_program *program,
                           ab_address *addresses, unsigned passes) {
    double threshold = g->thrift ? g->thrift->outline_threshold : 0;
    ab_outlining *outlining =
        ab_find_repeats(g, addresses, passes & AB_PASS_OUTLINE ? threshold : INFINITY);
    for (size_t i = 0; i < g->main.count; i++) {
        const ab_node *n = g->main.nodes[i];
        ab_kernel entry;
        if (!ab_has_work(n)) continue;
        g->origin = n->origin;
        if (ab_begins_window(program->paging, i, &entry)) add_entry(g, program, entry);
        if (ab_begins_call(outlining, &entry)) add_entry(g, program, entry);
        add_kernel(g, program, n, ab_next_kernel(outlining, device));
    }
    g->origin = NULL;
    program->shared_kernel_count = ab_shared_kernels(outlining);
    program->code_bytes = ab_plan_bytes(outlining) + program->kernel_count * sizeof(ab_kernel);
}

ab_program ab_compile(ab_graph *g, const ab_device *device, ab_memory *memory, size_t output_count,
                      unsigned passes) {
    ab_optimize(g, passes, device->is_tuned, device->strip_cols);
    return ab_bind_program(g, device, memory, output_count, passes);
}

ab_program ab_bind_program(ab_graph *g, const ab_device *device, ab_memory *memory,
                           size_t output_count, unsigned passes) {
    size_t inner_constants = compile_control_flow(g, device, passes);
    const ab_thrift *thrift =
        g->thrift && g->depth == 0 && memory->files ? g->thrift : &(ab_thrift){0};
    ab_offloading offloading = ab_plan_offloading(g, memory->state_count, passes & AB_PASS_REUSE,
                                                  thrift->offload, thrift->offload_to);
    ab_plan plan = offloading.plan;
    ab_program program = {.outputs = AB_ALLOC(g, ab_address, output_count),
                          .plan = plan,
                          .arena_bytes = plan.arena_bytes,
                          .live_bytes = plan.live_bytes,
                          .const_bytes = plan.const_bytes + inner_constants,
                          .paging = ab_make_paging(g, &offloading, memory),
                          .state_in_file = offloading.state_in_file,
                          .file_bytes = offloading.file_bytes,
                          .window_bytes = offloading.window_bytes,
                          .resident_state_bytes = offloading.resident_state_bytes};
    program.kernels = ab_need(g, ab_arena_grow(&g->arena, NULL, 0, sizeof(ab_kernel)));
    ab_address *addresses = find_addresses(g, memory, plan.places);
    for (size_t i = 0; i < g->main.count; i++) {
        const ab_node *n = g->main.nodes[i];
        if (n->op == AB_OP_OUTPUT) {
            program.outputs[n->attr->index] = ab_value_address(addresses, n->in[0]);
        } else if (n->op == AB_OP_ASSIGN) {
            ab_late_write write = {{&memory->states[n->attr->index], 0},
                                   ab_value_address(addresses, n->in[0]),
                                   ab_bytes(&n->in[0]->type)};
            if (write.from.base != write.to.base)
                AB_PUSH(g, program.writes, program.write_count, write);
        }
    }
    choose_kernels(g, device, &program, addresses, passes);
    bool overlaps = passes & AB_PASS_OVERLAP && !program.paging;
    ab_overlap_kernels(program.kernels, program.kernel_count, overlaps ? addresses : NULL,
                       device->threads);
    return program;
}

abele_status ab_program_run(const ab_program *program, ab_device *device, ab_memory *memory,
                            abele_error *err) {
    if (!ab_buffer_reserve(&memory->arena, &memory->arena_bytes, program->arena_bytes))
        return ab_fail(err, ABELE_NO_MEMORY, "out of memory: the activations need %zu bytes",
                       program->arena_bytes);
    AB_TRY(device->reserve(device, program->scratch_bytes, program->shared_bytes, err));
    AB_TRY(ab_reserve_file(program, memory, err));
    device->is_running = true;
    abele_status status = device->launch(device, program->kernels, program->kernel_count, err);
    device->is_running = false;
    ab_end_window(program->paging);
    for (size_t i = 0; status == ABELE_OK && i < program->write_count; i++) {
        const ab_late_write *write = &program->writes[i];
        ab_pages_copy(ab_at(write->to), ab_at(write->from), write->bytes);
        ab_end_window(program->paging);
    }
    return status;
}
