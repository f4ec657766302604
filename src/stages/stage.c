#include "stages/stage.h"

#include <string.h>

#include "autodiff/rules.h"
#include "ir/build.h"
#include "ir/custom.h"

ab_parcel_piece *ab_add_piece(ab_graph *g, ab_parcel *parcel, size_t index, const ab_type *type) {
    AB_PUSH(g, parcel->pieces, parcel->count,
            ((ab_parcel_piece){.index = index, .offset = parcel->bytes, .bytes = ab_bytes(type)}));
    AB_EXPECT(g, ab_bytes(type) < SIZE_MAX / 4 - parcel->bytes, "a stage has too much to send");
    parcel->bytes += ab_align(ab_bytes(type));
    return &parcel->pieces[parcel->count - 1];
}

// Whether a value of stage `maker` enters `stage`, to be read there or further on.
static bool enters(const ab_stage_cut *cut, const ab_value *x, int maker, int stage) {
    return maker >= 0 && maker < stage && ab_last_stage(cut->readers[x->id]) >= stage;
}

bool *ab_find_gradients(ab_graph *g, const ab_stage_cut *cut, ab_value *loss,
                        ab_value *const *wanted, size_t count) {
    bool *active = AB_ALLOC(g, bool, g->value_count), *found = AB_ALLOC(g, bool, g->value_count);
    ab_value **asked = NULL;
    size_t asked_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (!wanted[i]) continue;
        active[wanted[i]->id] = ab_is_float(wanted[i]->type.dtype);
        AB_PUSH(g, asked, asked_count, wanted[i]);
    }
    for (size_t i = 0; i < g->main.count; i++) {
        ab_node *n = g->main.nodes[i];
        bool any = false;
        for (int k = 0; k < n->in_count; k++) any |= active[n->in[k]->id];
        for (int k = 0; k < n->out_count; k++) {
            ab_value *y = &n->out[k];
            active[y->id] |= any && ab_carries_gradient(n, k);
            if (active[y->id] && enters(cut, y, cut->stage_of[i], cut->stage_of[i] + 1))
                AB_PUSH(g, asked, asked_count, y);
        }
    }
    // Only the rules know where a gradient ends, so the whole pass is built, and taken back.
    ab_region forward = g->main;
    ab_value *seed = ab_full(g, &loss->type, 1), **gradients = AB_ALLOC(g, ab_value *, asked_count);
    ab_backpropagate(g, (ab_tape){0}, (ab_gradients){&loss, &seed, 1},
                     (ab_gradients){asked, gradients, asked_count});
    g->main = forward;
    for (size_t i = 0; i < asked_count; i++) found[asked[i]->id] = gradients[i] != NULL;
    return found;
}

// ---- The departure ----

typedef struct {
    abele_operator op;
    ab_custom custom;
    ab_value **operands;
    ab_address *targets;
    size_t *sizes;
    size_t count;
} departure;

static abele_status depart(const abele_call *call, abele_error *err) {
    (void)err;
    const departure *d = call->context;
    for (size_t i = 0; i < d->count; i++)
        if (d->sizes[i]) memcpy(ab_at(d->targets[i]), call->inputs[i].data, d->sizes[i]);
    return ABELE_OK;
}

static void load(ab_graph *g, departure *d, ab_value *x, ab_address target) {
    size_t count = d->count;
    AB_PUSH(g, d->operands, count, x);
    count = d->count;
    AB_PUSH(g, d->targets, count, target);
    AB_PUSH(g, d->sizes, d->count, ab_bytes(&x->type));
}

static void emit_departure(ab_graph *g, departure *d, ab_stage_share *stage) {
    d->op = (abele_operator){.name = "departure", .kernel = depart, .context = d};
    d->custom = (ab_custom){.op = &d->op};
    g->origin = stage->departure =
        ab_need(g, ab_arena_printf(&g->arena, "the end of stage %d", stage->own));
    ab_emit(g, AB_OP_CUSTOM, d->operands, (int)d->count,
            &(ab_attr){.data = &d->custom, .index = 1});
    g->origin = NULL;
}

// ---- The stage ----

typedef struct {
    const ab_stage_cut *cut;
    const bool *has_gradient;
    ab_stage_share *stage;
    departure *departure;
    size_t position;
    bool *is_image;      // by id: it will lie channels-last, and so travels in that order
    ab_value **leaving;  // in the order of their making, as the next stage expects them
    ab_value **entering; // those that have a gradient
    size_t leaving_count;
} keeper;

static const int *travel_order(const keeper *k, const ab_value *x, int *order) {
    for (int i = 0; i < x->type.rank; i++)
        order[i] = !k->is_image[x->id] || i == 0 ? i : i + 1 < x->type.rank ? i + 1 : 1;
    return order;
}

static void find_images(const keeper *k, const ab_node *n) {
    if (!n->out_count || n->out->type.rank < 3) return;
    bool *is_image = &k->is_image[n->out->id];
    *is_image = ab_ops[n->op].layout == AB_IMAGES;
    for (int i = 0; i < n->in_count && !ab_has(n, AB_VIEW) && n->op != AB_OP_MATMUL; i++)
        *is_image |= n->in[i]->type.rank == n->out->type.rank && k->is_image[n->in[i]->id];
}

static ab_value *take_input(ab_graph *g, ab_stage_share *stage, ab_parcel *parcel,
                            const ab_type *type) {
    ab_add_piece(g, parcel, stage->input_count, type);
    return ab_input(g, type, stage->input_count++);
}

static abele_status copy(const abele_call *call, abele_error *err) {
    (void)err;
    memcpy(call->outputs->data, call->inputs->data, ab_bytes(call->context));
    return ABELE_OK;
}

// Passes may move work on an input ahead of the departure, but keep custom nodes in order.
ab_value *ab_await(ab_graph *g, ab_stage_share *stage, const ab_type *type) {
    ab_value *input = take_input(g, stage, &stage->gradients_in, type);
    abele_operator *op = AB_ALLOC(g, abele_operator, 1);
    *op = (abele_operator){.name = "return", .kernel = copy, .context = &input->type};
    ab_custom *custom = AB_ALLOC(g, ab_custom, 1);
    *custom = (ab_custom){.results = {1, &input->type}, .op = op};
    return AB_EMIT(g, AB_OP_CUSTOM, &(ab_attr){.data = custom}, input);
}

static void receive(ab_graph *g, keeper *k, ab_value *x) {
    int order[AB_MAX_RANK];
    ab_type type = ab_type_permuted(&x->type, travel_order(k, x, order));
    ab_value *input = take_input(g, k->stage, &k->stage->received, &type);
    x->replacement = ab_untranspose(g, input, order);
    if (k->has_gradient && k->has_gradient[x->id])
        AB_PUSH(g, k->entering, k->stage->taken_in.count, input);
}

static bool visit(ab_graph *g, ab_node *n, void *context) {
    keeper *k = context;
    ab_stage_share *stage = k->stage;
    int maker = k->cut->stage_of[k->position++];
    size_t index = (size_t)n->attr->index;
    for (int i = 0; i < n->out_count; i++) {
        ab_value *y = &n->out[i];
        if (enters(k->cut, y, maker, stage->own)) receive(g, k, y);
        if (enters(k->cut, y, maker, stage->own + 1)) AB_PUSH(g, k->leaving, k->leaving_count, y);
    }
    if (n->op == AB_OP_OUTPUT && maker >= 0)
        ab_add_piece(g, &stage->results[maker], index, &n->in[0]->type);
    if (n->op == AB_OP_STATE && k->cut->is_assigned[index] &&
        ab_first_stage(k->cut->state_readers[index]) == stage->own) {
        n->out->replacement = take_input(g, stage, &stage->snapshots, &n->out->type);
        stage->snapshots.pieces[stage->snapshots.count - 1].state = index;
        return false;
    }
    if (n->op != AB_OP_ASSIGN) return maker == stage->own || maker == AB_EVERYWHERE;
    if (maker == stage->own)
        load(g, k->departure, n->in[0], (ab_address){&stage->memory.states[index], 0});
    return false;
}

static void send_on(ab_graph *g, const keeper *k) {
    ab_stage_share *stage = k->stage;
    ab_value **sent = AB_ALLOC(g, ab_value *, k->leaving_count);
    ab_parcel parcel = {0};
    size_t count = 0;
    for (size_t i = 0; i < k->leaving_count; i++) {
        int order[AB_MAX_RANK];
        ab_value *x = k->leaving[i];
        ab_value *y = ab_transpose(g, ab_resolve(x), travel_order(k, x, order));
        size_t offset = ab_add_piece(g, &parcel, i, &y->type)->offset;
        load(g, k->departure, y, (ab_address){&stage->outgoing, (int64_t)offset});
        if (k->has_gradient && k->has_gradient[x->id]) sent[count++] = y;
    }
    stage->sent_bytes = parcel.bytes;
    emit_departure(g, k->departure, stage);
    g->part = AB_BACKWARD;
    stage->passed_on = (ab_gradients){sent, AB_ALLOC(g, ab_value *, count), count};
    for (size_t i = 0; i < count; i++)
        stage->passed_on.gradients[i] = ab_await(g, stage, &sent[i]->type);
    g->part = AB_FORWARD;
}

void ab_keep_stage(ab_graph *g, const ab_stage_cut *cut, const bool *has_gradient,
                   ab_stage_share *stage) {
    keeper k = {.cut = cut,
                .has_gradient = has_gradient,
                .stage = stage,
                .departure = AB_ALLOC(g, departure, 1),
                .is_image = AB_ALLOC(g, bool, g->value_count)};
    for (size_t i = 0; i < g->main.count; i++) find_images(&k, g->main.nodes[i]);
    ab_rewrite(g, visit, &k);
    send_on(g, &k);
    // Autodiff takes values to be numbered in the order of their nodes.
    for (size_t i = 0; i < g->main.count; i++)
        for (int j = 0; j < g->main.nodes[i]->out_count; j++)
            g->main.nodes[i]->out[j].id = g->value_count++;
    stage->taken_in.values = k.entering;
}

void ab_hand_back(ab_graph *g, ab_stage_share *stage, ab_value *more, size_t *output_count) {
    for (size_t i = 0; stage->own > 0 && i <= stage->taken_in.count; i++) {
        ab_value *x = i < stage->taken_in.count ? stage->taken_in.gradients[i] : more;
        if (!x) x = ab_full(g, &stage->taken_in.values[i]->type, 0);
        ab_add_piece(g, &stage->gradients_out, *output_count, &x->type);
        ab_output(g, x, (*output_count)++);
    }
}
