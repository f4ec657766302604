#include "check/twin.h"

#include <float.h>
#include <math.h>

#include "check/trial.h"
#include "ir/build.h"
#include "ir/control.h"

// The gap between 1 and the next number of a floating-point type, and 0 for other types.
static double epsilon_of(abele_dtype dtype) {
    switch (dtype) {
    case ABELE_FLOAT64: return DBL_EPSILON;
    case ABELE_FLOAT32: return FLT_EPSILON;
    case ABELE_FLOAT16: return 0x1p-10;
    case ABELE_BFLOAT16: return 0x1p-7;
    default: return 0;
    }
}

// Recurses over the nesting of bodies, which the reader bounds.
double ab_coarsest(const ab_node *n, bool in_custom) {
    double gap = 0;
    for (int k = 0; (!in_custom || n->op == AB_OP_CUSTOM) && k < n->in_count + n->out_count; k++) {
        const ab_value *x = k < n->in_count ? n->in[k] : &n->out[k - n->in_count];
        gap = fmax(gap, epsilon_of(x->type.dtype));
    }
    for (int b = 0; ab_has(n, AB_CONTROLS) && b < 2; b++) {
        const ab_body *body = ab_control_of(n)->bodies[b];
        for (size_t i = 0; body && i < body->region.count; i++)
            gap = fmax(gap, ab_coarsest(body->region.nodes[i], in_custom));
    }
    return gap;
}

ab_twin ab_make_twin(ab_graph *g, int lane_count) {
    return (ab_twin){lane_count, AB_ALLOC(g, ab_lanes, g->value_count), NULL};
}

static ab_lanes alike(ab_value *x) { return (ab_lanes){{x, x, x}}; }

ab_lanes ab_twin_of(const ab_twin *twin, ab_value *x) {
    return twin->of[x->id].at[AB_BASE] ? twin->of[x->id] : alike(x);
}

static ab_type widened(ab_type type) {
    if (ab_is_float(type.dtype)) type.dtype = ABELE_FLOAT64;
    return type;
}

static ab_value *widen(ab_graph *g, ab_value *x) { return ab_cast(g, x, widened(x->type).dtype); }

// ---- Noise ----

// Whether a primitive only moves, picks or compares numbers. Gradient rules rely on that.
static bool is_exact(const ab_node *n) {
    static const bool exact[AB_OP_COUNT] = {
        [AB_OP_COPY] = true,    [AB_OP_DETACH] = true,   [AB_OP_SURROGATE] = true,
        [AB_OP_CAST] = true,    [AB_OP_NEG] = true,      [AB_OP_ABS] = true,
        [AB_OP_SIGN] = true,    [AB_OP_FLOOR] = true,    [AB_OP_ROUND] = true,
        [AB_OP_RELU] = true,    [AB_OP_MAX] = true,      [AB_OP_MIN] = true,
        [AB_OP_WHERE] = true,   [AB_OP_UNSLICE] = true,  [AB_OP_CONCAT] = true,
        [AB_OP_GATHER] = true,  [AB_OP_BITCAST] = true,  [AB_OP_SCATTER_MAX] = true,
        [AB_OP_LARGEST] = true, [AB_OP_MAX_POOL] = true, [AB_OP_MAX_POOL_DX] = true,
    };
    return exact[n->op] || ab_has(n, AB_VIEW) || !n->out_count || !ab_is_float(n->out->type.dtype);
}

static ab_value *shake(ab_graph *g, ab_noise *noise, ab_value *x, abele_dtype original) {
    double size = ab_is_half(original) ? copysign(epsilon_of(original), noise->gain)
                                       : noise->gain * epsilon_of(original);
    ab_value *key = ab_int_scalar(g, ABELE_INT64, ab_key_for(noise->seed, AB_FOR_NOISE));
    ab_value *drawn = ab_draw_like(g, key, noise->draws++, &x->type);
    return ab_mul(g, x, ab_shift(g, ab_scale(g, drawn, size), 1));
}

// ---- One lane ----

static ab_value *operand(ab_graph *g, const ab_twin *twin, const ab_node *n, int i, ab_value *x) {
    abele_dtype original = n->in[i]->type.dtype;
    x = widen(g, x);
    bool is_exponent = n->op == AB_OP_POW && i == 1; // a negative base needs it whole
    if (twin->noise && twin->noise->gain != 0 && ab_is_float(original) && !is_exact(n) &&
        !is_exponent)
        x = shake(g, twin->noise, x, original);
    return n->op == AB_OP_CUSTOM || n->op == AB_OP_BITCAST ? ab_cast(g, x, original) : x;
}

static ab_value **emit_lane(ab_graph *g, const ab_twin *twin, const ab_node *n, const ab_lanes *in,
                            int lane) {
    ab_value **x = AB_ALLOC(g, ab_value *, (size_t)n->in_count);
    for (int i = 0; i < n->in_count; i++) x[i] = operand(g, twin, n, i, in[i].at[lane]);
    ab_value **y = x;
    if (n->op == AB_OP_CAST)
        y[0] = ab_cast(g, x[0], widened(n->out->type).dtype);
    else
        y = ab_results_of(g, ab_emit_like(g, n, x));
    for (int k = 0; k < n->out_count; k++)
        y[k] = widen(g, twin->noise ? ab_cast(g, y[k], n->out[k].type.dtype) : y[k]);
    return y;
}

static bool follows_base(const ab_node *n, const ab_lanes *in, int lane) {
    bool moved = false, is_real = false;
    for (int i = 0; i < n->in_count; i++) moved |= in[i].at[lane] != in[i].at[AB_BASE];
    for (int k = 0; k < n->out_count; k++) is_real |= ab_is_float(n->out[k].type.dtype);
    return !moved || !is_real || n->op == AB_OP_DETACH || n->op == AB_OP_BITCAST ||
           n->op == AB_OP_SIGN || n->op == AB_OP_FLOOR || n->op == AB_OP_ROUND;
}

// The value at the base, which moves as its stand-in does.
static ab_value *straight_through(ab_graph *g, ab_value *base, const ab_lanes *stand_in, int lane) {
    ab_value *from = widen(g, stand_in->at[AB_BASE]), *to = widen(g, stand_in->at[lane]);
    return ab_add(g, base, ab_mask(g, ab_is_finite(g, from), ab_sub(g, to, from)));
}

static void emit_lanes(ab_graph *g, const ab_twin *twin, const ab_node *n, const ab_lanes *in) {
    ab_value **base = emit_lane(g, twin, n, in, AB_BASE);
    for (int k = 0; k < n->out_count; k++) twin->of[n->out[k].id] = alike(base[k]);
    for (int lane = 1; lane < twin->lane_count; lane++) {
        if (follows_base(n, in, lane)) continue;
        if (n->op == AB_OP_SURROGATE) {
            twin->of[n->out->id].at[lane] = straight_through(g, base[0], &in[1], lane);
            continue;
        }
        ab_value **y = emit_lane(g, twin, n, in, lane);
        for (int k = 0; k < n->out_count; k++)
            if (ab_is_float(y[k]->type.dtype)) twin->of[n->out[k].id].at[lane] = y[k];
    }
}

// ---- Control flow, where each operand and result becomes one for each lane ----

static const ab_body *twin_body(ab_graph *g, const ab_twin *outer, const ab_body *body) {
    int lanes = outer->lane_count;
    ab_twin twin = {lanes, AB_ALLOC(g, ab_lanes, body->value_count), outer->noise};
    ab_value **results = AB_ALLOC(g, ab_value *, (size_t)(body->results.count * lanes));
    ab_draft draft = ab_begin_body(g);
    for (size_t i = 0; i < body->region.count; i++) {
        const ab_node *n = body->region.nodes[i];
        bool is_boundary = n->op == AB_OP_INPUT || n->op == AB_OP_OUTPUT;
        if (!is_boundary) ab_emit_twin(g, &twin, n, NULL);
        for (int lane = 0; is_boundary && lane < lanes; lane++) {
            size_t index = (size_t)(n->attr->index * lanes + lane);
            if (n->op == AB_OP_OUTPUT) {
                results[index] = widen(g, twin.of[n->in[0]->id].at[lane]);
                continue;
            }
            ab_type type = widened(n->out->type);
            ab_lanes *own = &twin.of[n->out->id];
            own->at[lane] =
                lane && !ab_is_float(type.dtype) ? own->at[AB_BASE] : ab_input(g, &type, index);
        }
    }
    return ab_end_body(g, &draft, results, body->results.count * lanes);
}

static void emit_control(ab_graph *g, const ab_twin *twin, const ab_node *n, const ab_lanes *in) {
    int lanes = twin->lane_count, count = 0;
    ab_value **x = AB_ALLOC(g, ab_value *, (size_t)(n->in_count * lanes));
    for (int i = 0; i < n->in_count; i++)
        for (int lane = 0; lane < (n->op == AB_OP_IF && i == 0 ? 1 : lanes); lane++)
            x[count++] = widen(g, in[i].at[lane]);
    ab_type *types = AB_ALLOC(g, ab_type, (size_t)(n->out_count * lanes));
    for (int k = 0; k < n->out_count * lanes; k++) types[k] = widened(n->out[k / lanes].type);

    ab_control *control = AB_ALLOC(g, ab_control, 1);
    *control = *ab_control_of(n);
    control->results = (ab_signature){n->out_count * lanes, types};
    control->carried *= lanes;
    control->scanned *= lanes;
    for (int b = 0; b < 2 && control->bodies[b]; b++)
        control->bodies[b] = twin_body(g, twin, control->bodies[b]);
    g->origin = n->origin;
    ab_node *fresh = ab_emit(g, n->op, x, count, &(ab_attr){.data = control});
    for (int k = 0; k < n->out_count; k++)
        for (int lane = 0; lane < lanes; lane++)
            twin->of[n->out[k].id].at[lane] =
                &fresh->out[k * lanes + (ab_is_float(n->out[k].type.dtype) ? lane : 0)];
}

// ---- Any node ----

void ab_emit_twin(ab_graph *g, const ab_twin *twin, const ab_node *n, const ab_lanes *in) {
    if (ab_holds_while(n)) return; // it has been opened, and only counts its trips
    ab_lanes *x = AB_ALLOC(g, ab_lanes, (size_t)n->in_count);
    bool varies = false;
    for (int i = 0; i < n->in_count; i++) {
        x[i] = in ? in[i] : ab_twin_of(twin, n->in[i]);
        varies |= n->in[i]->varies;
    }
    g->origin = n->origin;
    if (n->op == AB_OP_ASSUME && ab_is_float(n->in[0]->type.dtype)) return;
    if (varies) {
        (ab_has(n, AB_CONTROLS) ? emit_control : emit_lanes)(g, twin, n, x);
    } else if (g->depth > 0) { // constants keep their types, and so the values that they had
        ab_value **same = AB_ALLOC(g, ab_value *, (size_t)n->in_count);
        for (int i = 0; i < n->in_count; i++) same[i] = x[i].at[AB_BASE];
        ab_node *fresh = ab_emit_like(g, n, same);
        for (int k = 0; k < n->out_count; k++) twin->of[n->out[k].id] = alike(&fresh->out[k]);
    }
}
