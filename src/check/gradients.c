// Judging the balances of check/balance.h.
//
// An imbalance that kinks, curvature and rounding cannot account for is a fault if it stays the
// same when the step changes, and when the data is moved off its ties.
#include <float.h>
#include <math.h>

#include "check/balance.h"
#include "check/check.h"
#include "ir/control.h"

// The later steps are for custom operators, whose own types may be too coarse for the first. One
// direction may then happen to hide a fault, so they get several.
static const double steps[] = {1e-6, 1e-8, 1e-4, 1e-10, 3e-4, 1e-3, 4e-3, 1.6e-2, 6.4e-2};
enum { USUAL_STEPS = 4, CUSTOM_DIRECTIONS = 3 };

// The fractions by which the data is moved off its ties.
static const double shifts[] = {1e-2, 1e-6};

#define TOLERANCE 1e-6 // of a balance in float64, relative to its terms
#define SHARP 0.01     // a balance tells something if it would show an error of this fraction
#define STEADY 0.25    // two imbalances are the same if they are within this fraction

typedef struct {
    bool certain;  // it balanced sharply at some step
    bool settled;  // and along this direction, no other step can tell more
    bool wrong;    // it was off by the same at two steps
    bool suspect;  // it was off at some step
    double excess; // by this, the last time,
    double seen;   // when finite differences gave this derivative
    double bound;  // if not 0, the most that it can be off, by the steps at which it balanced
} verdict;

typedef struct {
    abele_check_report report;
    double shift;    // of the data that it was made on
    bool in_control; // the fault is somewhere in control flow
    bool is_lost;    // it is a gradient that is not finite
} finding;

typedef struct {
    ab_trial trial;
    finding *found;
} inquiry;

static const ab_balance *balance_of(const ab_scales *scales, size_t site) {
    return ab_at(scales->program.outputs[site]);
}

static double size_of(const ab_balance *b) { return sqrt(b->operands.size + b->results.size); }
static double excess_of(const ab_balance *b) { return b->operands.change - b->results.change; }

static void note_imbalance(verdict *v, const ab_balance *b, double span) {
    double excess = excess_of(b) / span, seen = b->results.change / span;
    // A step that is too long for a function is off by the whole derivative, and steadily so. It
    // shows in its bend, against shorter steps, or in finite differences that do not stay the same.
    if (4 * b->results.bend > b->results.size || (v->bound > 0 && fabs(excess) > v->bound)) return;
    v->wrong = v->suspect && fabs(excess - v->excess) <= STEADY * fabs(excess) &&
               fabs(seen - v->seen) <= STEADY * fabs(seen) + TOLERANCE * fabs(excess);
    v->certain = v->settled = false;
    v->suspect = true;
    v->excess = excess;
    v->seen = seen;
}

// `whole` is the size of the model's own balance, beside which a site's may be negligible. `span`
// is the distance between the two lanes.
static void judge(verdict *v, const ab_balance_site *site, const ab_balance *b, double whole,
                  double span) {
    const ab_side *in = &b->operands, *out = &b->results;
    double size = size_of(b), tolerance = fmax(TOLERANCE, sqrt(site->epsilon));
    // The terms have random signs, so their errors add up as the root of their squares does.
    double rounding = sqrt(in->mass + out->mass) + sqrt(out->weight) * in->reach;
    double doubt = 4 * sqrt(in->bend + out->bend) + 4 * site->epsilon * rounding;
    double allowed = tolerance * size + doubt;
    if (!isfinite(excess_of(b) + allowed)) return;
    if (fabs(excess_of(b)) > allowed) {
        note_imbalance(v, b, span);
        return;
    }
    double scale = site->is_custom ? size : fmax(size, SHARP * SHARP * whole);
    bool is_sharp = doubt <= fmax(SHARP, tolerance) * scale;
    bool would_show = !v->suspect || doubt < STEADY * fabs(v->excess) * span;
    bool certain = (is_sharp && would_show) || (size == 0 && !site->is_custom) || doubt == 0;
    v->bound = fmin(v->bound > 0 ? v->bound : INFINITY, 2 * allowed / span);
    v->certain |= certain;
    v->settled = certain && (site->epsilon == DBL_EPSILON || doubt <= tolerance * size);
}

// Runs one step. Returns whether another would tell more.
static bool try_step(ab_graph *g, inquiry *q, const ab_scales *scales, verdict *verdicts,
                     size_t index) {
    ab_subject *s = q->trial.subject;
    s->step = steps[index];
    abele_status status = ab_offer_interrupt(s->device, g->err);
    if (status == ABELE_OK)
        status = ab_program_run(&scales->program, s->device, &q->trial.memory, g->err);
    if (index > 0 && ab_is_refusal(status)) return true; // a custom operator may refuse a long step
    if (status != ABELE_OK) ab_reraise(g, status);
    double whole = size_of(balance_of(scales, 0));
    bool more = false;
    for (size_t i = 1; i < scales->site_count; i++) {
        verdict *v = &verdicts[i];
        bool is_custom = scales->sites[i].is_custom;
        if (!v->wrong && !v->settled)
            judge(v, &scales->sites[i], balance_of(scales, i), whole, 2 * s->step);
        if (v->wrong) return more;
        more |= !v->settled &&
                (v->suspect || is_custom || (q->found->shift > 0 && index + 1 < USUAL_STEPS));
    }
    return more;
}

static void blame(inquiry *q, const ab_balance_site *site) {
    q->found->report.agrees = false;
    q->found->in_control = site->node && ab_has(site->node, AB_CONTROLS);
}

// A gradient that is not finite, though all outputs are.
static void find_lost(inquiry *q, const ab_scales *scales) {
    const ab_balance *whole = balance_of(scales, 0);
    q->found->report.gradients = scales->reached;
    q->found->report.finite = whole->results.wild == 0;
    if (!q->found->report.finite || whole->operands.lost == 0) return;
    const ab_balance_site *site = scales->sites;
    for (size_t i = scales->site_count; i-- > 1;) {
        const ab_balance *b = balance_of(scales, i);
        if (b->operands.lost > 0 && b->results.lost == 0) site = &scales->sites[i];
    }
    blame(q, site);
    q->found->is_lost = true;
    ab_report(&q->found->report, site->node ? site->node->origin : NULL,
              "its gradient is NaN or infinite, and so are %.0f elements of the model's, though "
              "all outputs are finite",
              whole->operands.lost);
}

// What one site hands on must be what the next ones get.
static void find_leak(inquiry *q, const ab_scales *scales) {
    const ab_balance *whole = balance_of(scales, 0);
    double leak = excess_of(whole), size = size_of(whole), span = 2 * q->trial.subject->step;
    for (size_t i = 1; i < scales->site_count; i++) {
        leak -= excess_of(balance_of(scales, i));
        size += size_of(balance_of(scales, i));
    }
    if (!(fabs(leak) > TOLERANCE * size)) return;
    blame(q, scales->sites);
    ab_report(&q->found->report, NULL,
              "the nodes' gradients do not add up: along a random direction the model's gives "
              "the derivative %.7g, but finite differences give %.7g",
              whole->operands.change / span, whole->results.change / span);
}

// Recurses over the nesting of bodies, which the reader bounds.
static bool is_ruled(const ab_node *n) {
    for (int b = 0; ab_has(n, AB_CONTROLS) && b < 2; b++) {
        const ab_body *body = ab_control_of(n)->bodies[b];
        for (size_t i = 0; body && i < body->region.count; i++)
            if (is_ruled(body->region.nodes[i])) return true;
    }
    return n->op == AB_OP_SURROGATE || n->op == AB_OP_DETACH || n->op == AB_OP_SIGN ||
           n->op == AB_OP_FLOOR || n->op == AB_OP_ROUND;
}

// Counts each node of the model once, however many primitives it has.
static void count(ab_graph *g, ab_names *seen, const char *origin, size_t *total) {
    if (!origin) return;
    ab_bind(g, seen, origin, origin);
    *total = seen->count;
}

static void sum_up(ab_graph *g, inquiry *q, const ab_scales *scales, const verdict *verdicts) {
    abele_check_report *report = &q->found->report;
    ab_names nodes = {0}, ruled = {0}, uncertain = {0};
    for (size_t i = 1; i < scales->site_count; i++) {
        const ab_node *n = scales->sites[i].node;
        const verdict *v = &verdicts[i];
        count(g, &nodes, n->origin, &report->nodes);
        if (is_ruled(n)) count(g, &ruled, n->origin, &report->ruled);
        if (v->certain || !report->agrees) continue;
        if (v->wrong) {
            blame(q, &scales->sites[i]);
            report->uncertain = 0;
            ab_report(report, n->origin,
                      "along a random direction its gradient gives the derivative %.7g, but "
                      "finite differences give %.7g",
                      v->seen + v->excess, v->seen);
            continue;
        }
        if (!report->uncertain && n->origin)
            ab_report(report, n->origin, "finite differences are too coarse there, or not finite");
        count(g, &uncertain, n->origin, &report->uncertain);
    }
}

// Readies the verdicts for another direction, and returns whether to try one.
static bool turn(const ab_scales *scales, verdict *verdicts) {
    bool has_custom = false;
    for (size_t i = 1; i < scales->site_count; i++) {
        if (verdicts[i].wrong) return false;
        has_custom |= scales->sites[i].is_custom;
        verdicts[i].settled &= !scales->sites[i].is_custom;
        verdicts[i].suspect = false;
        verdicts[i].bound = 0;
    }
    return has_custom;
}

static void inquire(ab_graph *g, void *context) {
    inquiry *q = context;
    ab_subject *s = q->trial.subject;
    ab_scales scales = ab_build_scales(g, &q->trial, q->found->shift);
    verdict *verdicts = AB_ALLOC(g, verdict, scales.site_count);
    int direction = 0;
    do {
        s->direction = ab_key_for(s->options.seed, AB_FOR_DIRECTION + direction);
        bool more = try_step(g, q, &scales, verdicts, 0);
        find_lost(q, &scales);
        if (q->found->report.agrees) find_leak(q, &scales);
        for (size_t i = 1; more && q->found->report.agrees && i < AB_LEN(steps); i++)
            more = try_step(g, q, &scales, verdicts, i);
    } while (q->found->report.agrees && ++direction < CUSTOM_DIRECTIONS && turn(&scales, verdicts));
    sum_up(g, q, &scales, verdicts);
}

// Sets *out only if it succeeds.
static abele_status examine(ab_subject *s, ab_opening opening, double shift, finding *out,
                            abele_error *err) {
    finding found = {.report.agrees = true, .shift = shift};
    inquiry q = {.trial = {.subject = s, .opening = opening}, .found = &found};
    AB_TRY(ab_try(&q.trial, inquire, &q, err));
    *out = found;
    return ABELE_OK;
}

// Moving the data may change a shape that depends on it, and is then refused.
static abele_status examine_off_ties(ab_subject *s, finding *found, abele_error *err) {
    for (size_t i = 0; i < AB_LEN(shifts); i++) {
        finding moved;
        abele_status status = examine(s, AB_OPEN_WHILES, shifts[i], &moved, err);
        if (ab_is_refusal(status)) continue;
        AB_TRY(status);
        const abele_check_report *before = &found->report, *after = &moved.report;
        moved.report.finite = before->finite;
        if (!before->agrees || !after->agrees || after->uncertain < before->uncertain)
            *found = moved;
        return ABELE_OK;
    }
    if (found->is_lost) { // as it may well be at a singular point
        found->report.agrees = true;
        found->report.uncertain = 1;
    }
    return ABELE_OK;
}

// The control flow keeps the blame if no node within is at fault, or it is too long to write out.
static abele_status look_within(ab_subject *s, finding *found, abele_error *err) {
    finding inner;
    abele_status status = examine(s, AB_OPEN_ALL, found->shift, &inner, err);
    if (status == ABELE_OK && !inner.report.agrees)
        ab_report(&found->report, inner.report.node, "%s", inner.report.message);
    return status == ABELE_NO_MEMORY || status == ABELE_INTERRUPTED ? status : ABELE_OK;
}

abele_status ab_check_gradients(ab_subject *s, abele_check_report *report, abele_error *err) {
    finding found;
    abele_status status = examine(s, AB_OPEN_WHILES, 0, &found, err);
    if (ab_is_refusal(status)) { // if the model's own programs fail too, their check will say so
        report->uncertain = 1;
        ab_report(report, NULL,
                  "no gradient was checked, since in float64 the data decides a "
                  "shape or an index differently");
        return ABELE_OK;
    }
    AB_TRY(status);
    if (!found.report.agrees || found.report.uncertain) AB_TRY(examine_off_ties(s, &found, err));
    if (!found.report.agrees && found.in_control) AB_TRY(look_within(s, &found, err));
    *report = found.report;
    return ABELE_OK;
}
