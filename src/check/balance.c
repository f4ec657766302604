#include "check/balance.h"

#include <float.h>
#include <math.h>

#include "autodiff/autodiff.h"
#include "check/twin.h"
#include "ir/build.h"
#include "ir/custom.h"

// ---- The kernel. Its operands come in fours: a gradient and three lanes. ----

enum { TERM = 1 + AB_LANES_AT_MOST };

static void add_terms(ab_side *side, const abele_tensor *term) {
    const double *gradient = term[0].data, *base = term[1 + AB_BASE].data;
    const double *ahead = term[1 + AB_AHEAD].data, *behind = term[1 + AB_BEHIND].data;
    int64_t count = 1;
    for (int i = 0; i < term->rank; i++) count *= term->shape[i];
    for (int64_t i = 0; i < count; i++) {
        double g = gradient[i], x = base[i];
        side->wild += !isfinite(x);
        side->lost += !isfinite(g);
        if (!isfinite(x)) continue;
        side->reach = fmax(side->reach, fabs(ahead[i] - behind[i]));
        if (g == 0) continue;
        if (isfinite(g)) {
            side->mass += g * x * g * x;
            side->weight += g * g;
        }
        if (ahead[i] == x && behind[i] == x) continue;
        double change = g * (ahead[i] - behind[i]), bend = g * ((ahead[i] - x) - (x - behind[i]));
        side->change += change;
        side->size += change * change;
        side->bend += bend * bend;
    }
}

// The context is the number of the kernel's operands that belong to the site's operands.
static abele_status weigh(const abele_call *call, abele_error *err) {
    (void)err;
    ab_balance *balance = call->outputs->data;
    for (size_t i = 0; i < call->input_count; i += TERM)
        add_terms(i < *(const size_t *)call->context ? &balance->operands : &balance->results,
                  &call->inputs[i]);
    return ABELE_OK;
}

typedef struct {
    abele_operator op;
    ab_custom custom;
    ab_value **in;
    size_t count, operand_count;
} weighing;

static void add_term(ab_graph *g, weighing *w, ab_value *gradient, ab_lanes lanes) {
    if (!gradient) return;
    AB_PUSH(g, w->in, w->count, ab_cast(g, gradient, ABELE_FLOAT64));
    for (int lane = 0; lane < AB_LANES_AT_MOST; lane++)
        AB_PUSH(g, w->in, w->count, ab_cast(g, lanes.at[lane], ABELE_FLOAT64));
}

static void emit_weighing(ab_graph *g, weighing *w, size_t site) {
    static const ab_type type = {ABELE_FLOAT64, 1, {sizeof(ab_balance) / sizeof(double)}};
    w->op = (abele_operator){.name = "Weigh", .kernel = weigh, .context = &w->operand_count};
    w->custom = (ab_custom){.results = {1, &type}, .op = &w->op};
    ab_attr attr = {.data = &w->custom};
    ab_output(g, ab_emit(g, AB_OP_CUSTOM, w->in, (int)w->count, &attr)->out, site);
}

// ---- The base, and its gradients ----

typedef struct {
    ab_trial *trial;
    ab_region model;
    ab_twin base, lanes;
    bool *moves;   // by id: the value depends differentiably on a leaf
    bool *matters; // by id: an output depends on it
    // The gradients that are wanted: of each leaf, and then of each node's operands and results.
    ab_value **wanted, **gradients;
    size_t wanted_count;
    ab_value **upstream;
    ab_scales scales;
} builder;

static ab_value *base_of(const builder *b, ab_value *x) {
    return ab_twin_of(&b->base, x).at[AB_BASE];
}

// Towards zero, or from zero up, which stays within the domain of most functions.
static ab_value *shifted(ab_graph *g, const builder *b, size_t source, ab_value *x, double shift) {
    int64_t key = ab_key_for(b->trial->subject->options.seed, AB_FOR_SHIFT);
    ab_value *drawn = ab_draw_like(g, ab_int_scalar(g, ABELE_INT64, key), source, &x->type);
    ab_value *part = ab_scale(g, ab_shift(g, drawn, 2), shift / 3);
    return ab_where(g, ab_equals(g, x, 0), part, ab_mul(g, x, ab_shift(g, ab_neg(g, part), 1)));
}

static void emit_base_leaves(ab_graph *g, builder *b, double shift) {
    for (size_t i = 0; i < b->trial->subject->source_count; i++) {
        ab_value *leaf = b->trial->leaves[i], *x = leaf ? ab_cast(g, leaf, ABELE_FLOAT64) : NULL;
        if (leaf) {
            x = shift > 0 ? shifted(g, b, i, x, shift) : x;
            b->base.of[leaf->id].at[AB_BASE] = x;
            b->moves[leaf->id] = true;
        }
        AB_PUSH(g, b->wanted, b->wanted_count, x);
    }
}

// Each operand passes through a copy, whose gradient is this node's share of the operand's.
static void emit_base(ab_graph *g, builder *b, const ab_node *n) {
    ab_lanes *in = AB_ALLOC(g, ab_lanes, (size_t)n->in_count);
    bool moves = false;
    for (int i = 0; i < n->in_count; i++) {
        ab_value *x = base_of(b, n->in[i]);
        bool own = b->moves[n->in[i]->id];
        in[i].at[AB_BASE] = own ? ab_unary(g, AB_OP_COPY, x) : x;
        AB_PUSH(g, b->wanted, b->wanted_count, own ? in[i].at[AB_BASE] : NULL);
        moves |= own;
    }
    ab_emit_twin(g, &b->base, n, in);
    for (int k = 0; k < n->out_count; k++) {
        ab_value *y = &n->out[k];
        bool own = moves && ab_is_float(y->type.dtype) && !y->replacement && n->op != AB_OP_DETACH;
        b->moves[y->id] |= own;
        AB_PUSH(g, b->wanted, b->wanted_count, own ? base_of(b, y) : NULL);
    }
}

static void emit_gradients(ab_graph *g, builder *b) {
    const ab_trial *t = b->trial;
    ab_value **outputs = AB_ALLOC(g, ab_value *, t->output_count);
    b->upstream = AB_ALLOC(g, ab_value *, t->output_count);
    g->origin = NULL;
    for (size_t i = 0; i < t->output_count; i++) {
        outputs[i] = base_of(b, t->outputs[i].value);
        if (ab_is_float(outputs[i]->type.dtype)) b->upstream[i] = ab_upstream(g, t, i, outputs[i]);
    }
    b->gradients = AB_ALLOC(g, ab_value *, b->wanted_count);
    ab_backpropagate(g, (ab_tape){0}, (ab_gradients){outputs, b->upstream, t->output_count},
                     (ab_gradients){b->wanted, b->gradients, b->wanted_count});
}

// ---- The lanes ----

// An element whose gradient is not finite stays where it is, so that the others can be checked.
static void emit_lane_leaves(ab_graph *g, builder *b, weighing *whole) {
    const ab_subject *s = b->trial->subject;
    ab_value *step = ab_input(g, &(ab_type){.dtype = ABELE_FLOAT64}, s->source_count);
    ab_value *key = ab_input(g, &(ab_type){.dtype = ABELE_INT64}, s->source_count + 1);
    for (size_t i = 0; i < s->source_count; i++) {
        ab_value *x = b->wanted[i], *gradient = b->gradients[i];
        if (!x) continue;
        ab_value *way = ab_draw_like(g, key, i, &x->type);
        way = ab_mul(g, gradient ? ab_mask(g, ab_is_finite(g, gradient), way) : way, step);
        ab_lanes lanes = {{x, ab_add(g, x, way), ab_sub(g, x, way)}};
        b->lanes.of[b->trial->leaves[i]->id] = lanes;
        add_term(g, whole, gradient, lanes);
        b->scales.reached += gradient != NULL;
    }
    whole->operand_count = whole->count;
}

static void emit_lanes(ab_graph *g, builder *b, const ab_node *n, ab_value *const *gradients) {
    ab_emit_twin(g, &b->lanes, n, NULL);
    weighing *w = AB_ALLOC(g, weighing, 1);
    for (int i = 0; i < n->in_count; i++)
        add_term(g, w, gradients[i], ab_twin_of(&b->lanes, n->in[i]));
    w->operand_count = w->count;
    for (int k = 0; k < n->out_count; k++) {
        ab_value *y = &n->out[k];
        // The base is not computed twice.
        ab_lanes *own = &b->lanes.of[y->id];
        for (int lane = AB_LANES_AT_MOST; lane-- > 0 && own->at[AB_BASE];)
            if (own->at[lane] == own->at[AB_BASE]) own->at[lane] = base_of(b, y);
        add_term(g, w, gradients[n->in_count + k], ab_twin_of(&b->lanes, y));
    }
    bool stops = n->op == AB_OP_DETACH && b->moves[n->in[0]->id] && b->matters[n->out->id];
    if (!w->count && !stops) return;
    emit_weighing(g, w, b->scales.site_count);
    double custom = ab_coarsest(n, true);
    AB_PUSH(g, b->scales.sites, b->scales.site_count,
            ((ab_balance_site){n, fmax(custom, DBL_EPSILON), custom > 0}));
}

static bool *find_what_matters(ab_graph *g, const ab_trial *trial) {
    bool *matters = AB_ALLOC(g, bool, g->value_count);
    for (size_t i = 0; i < trial->output_count; i++) matters[trial->outputs[i].value->id] = true;
    for (size_t i = g->main.count; i-- > 0;) {
        const ab_node *n = g->main.nodes[i];
        bool any = false;
        for (int k = 0; k < n->out_count; k++) any |= matters[n->out[k].id];
        for (int k = 0; any && k < n->in_count; k++) matters[n->in[k]->id] = true;
    }
    return matters;
}

ab_scales ab_build_scales(ab_graph *g, ab_trial *trial, double shift) {
    builder b = {.trial = trial,
                 .model = g->main,
                 .base = ab_make_twin(g, 1),
                 .lanes = ab_make_twin(g, AB_LANES_AT_MOST),
                 .moves = AB_ALLOC(g, bool, g->value_count),
                 .matters = find_what_matters(g, trial)};
    emit_base_leaves(g, &b, shift);
    for (size_t i = 0; i < b.model.count; i++) emit_base(g, &b, b.model.nodes[i]);
    emit_gradients(g, &b);

    weighing *whole = AB_ALLOC(g, weighing, 1);
    AB_PUSH(g, b.scales.sites, b.scales.site_count, ((ab_balance_site){NULL, DBL_EPSILON, false}));
    emit_lane_leaves(g, &b, whole);
    ab_value *const *gradients = b.gradients + trial->subject->source_count;
    for (size_t i = 0; i < b.model.count; i++) {
        const ab_node *n = b.model.nodes[i];
        emit_lanes(g, &b, n, gradients);
        gradients += n->in_count + n->out_count;
    }
    g->origin = NULL;
    for (size_t i = 0; i < trial->output_count; i++)
        add_term(g, whole, b.upstream[i], ab_twin_of(&b.lanes, trial->outputs[i].value));
    emit_weighing(g, whole, 0);
    b.scales.program =
        ab_compile(g, trial->subject->device, &trial->memory, b.scales.site_count, AB_PASS_REUSE);
    return b.scales;
}
