// ai.graphcore.CtcBeamSearchDecoder: the likeliest labellings of a CTC model's output, by prefix
// beam search. Scores are log probabilities. It has no gradient.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ir/custom.h"
#include "onnx/lower/call.h"

enum { SCORES, LENGTHS, PATHS, OUTPUTS };

typedef struct {
    int64_t blank, width, top;
} settings;

// A labelling, by whether the alignments that give it end in a blank. As a candidate, it is that of
// the beam's entry `from`, followed by `label` unless that is the blank.
typedef struct {
    double in_blank, in_label, score;
    int64_t from, label, length;
} prefix;

typedef struct {
    settings settings;
    int64_t time, classes, count;
    prefix *beam, *candidates;     // [width] and [width, classes]
    int32_t *labels, *next_labels; // [width, time]
} search;

static double log_add(double a, double b) {
    double high = fmax(a, b);
    return high == -INFINITY ? high : high + log1p(exp(-fabs(a - b)));
}

static int by_score(const void *first, const void *second) {
    const prefix *a = first, *b = second;
    if (a->score != b->score) return a->score > b->score ? -1 : 1;
    if (a->from != b->from) return a->from < b->from ? -1 : 1;
    return (a->label > b->label) - (a->label < b->label);
}

static void propose(search *s, int64_t i, const float *logp) {
    const prefix *p = &s->beam[i];
    int64_t last = p->length ? s->labels[i * s->time + p->length - 1] : -1;
    prefix *own = s->candidates + i * s->classes;
    for (int64_t c = 0; c < s->classes; c++) // a repeated label needs a blank in between
        own[c] = (prefix){-INFINITY,    (c == last ? p->in_blank : p->score) + logp[c], 0, i, c,
                          p->length + 1};
    prefix *same = &own[s->settings.blank];
    same->in_blank = p->score + logp[s->settings.blank];
    same->in_label = last < 0 ? -INFINITY : p->in_label + logp[last];
    same->length = p->length;
}

// Entry i may also be reached by extending another entry.
static void merge(search *s, int64_t i) {
    int64_t length = s->beam[i].length;
    const int32_t *labels = s->labels + i * s->time;
    for (int64_t k = 0; k < s->count; k++) {
        if (s->beam[k].length != length - 1 ||
            memcmp(s->labels + k * s->time, labels, (size_t)(length - 1) * sizeof *labels) != 0)
            continue;
        prefix *same = &s->candidates[i * s->classes + s->settings.blank];
        prefix *extended = &s->candidates[k * s->classes + labels[length - 1]];
        same->in_label = log_add(same->in_label, extended->in_label);
        extended->in_label = -INFINITY;
    }
}

static void advance(search *s, const float *logp) {
    for (int64_t i = 0; i < s->count; i++) propose(s, i, logp);
    for (int64_t i = 0; i < s->count; i++) merge(s, i);
    int64_t possible = 0;
    for (int64_t i = 0; i < s->count * s->classes; i++) {
        prefix *p = &s->candidates[i];
        p->score = log_add(p->in_blank, p->in_label);
        if (p->score > -INFINITY) s->candidates[possible++] = *p;
    }
    qsort(s->candidates, (size_t)possible, sizeof(prefix), by_score);
    s->count = ab_min64(possible, s->settings.width);
    for (int64_t i = 0; i < s->count; i++) {
        prefix p = s->beam[i] = s->candidates[i];
        int32_t *labels = s->next_labels + i * s->time;
        memcpy(labels, s->labels + p.from * s->time, (size_t)p.length * sizeof *labels);
        if (p.label != s->settings.blank) labels[p.length - 1] = (int32_t)p.label;
    }
    int32_t *older = s->labels;
    s->labels = s->next_labels;
    s->next_labels = older;
}

// Paths are padded with zeros. Where too few labellings are possible, the score is -inf.
static void decode_sample(search *s, const abele_call *call, int64_t sample) {
    const float *logp = call->inputs[0].data;
    const int64_t *steps = call->inputs[1].data, samples = call->inputs[0].shape[1];
    s->beam[0] = (prefix){.in_label = -INFINITY};
    s->count = 1;
    for (int64_t t = 0; t < steps[sample]; t++)
        advance(s, logp + (t * samples + sample) * s->classes);
    for (int64_t i = 0; i < s->settings.top; i++) {
        int64_t at = sample * s->settings.top + i, length = i < s->count ? s->beam[i].length : 0;
        ((float *)call->outputs[SCORES].data)[at] =
            i < s->count ? (float)s->beam[i].score : -INFINITY;
        ((int32_t *)call->outputs[LENGTHS].data)[at] = (int32_t)length;
        int32_t *path = (int32_t *)call->outputs[PATHS].data + at * s->time;
        for (int64_t t = 0; t < s->time; t++) path[t] = t < length ? s->labels[i * s->time + t] : 0;
    }
}

static abele_status decode(const abele_call *call, abele_error *err) {
    const abele_tensor *logp = call->inputs;
    search s = {.settings = *(const settings *)call->context,
                .time = logp->shape[0],
                .classes = logp->shape[2]};
    size_t width = (size_t)s.settings.width, labels = width * (size_t)s.time + 1;
    s.beam = calloc(width, sizeof *s.beam);
    s.candidates = calloc(width * (size_t)s.classes, sizeof *s.candidates);
    s.labels = calloc(labels, sizeof *s.labels);
    s.next_labels = calloc(labels, sizeof *s.labels);
    bool fits = s.beam && s.candidates && s.labels && s.next_labels;
    for (int64_t sample = 0; fits && sample < logp->shape[1]; sample++)
        decode_sample(&s, call, sample);
    free(s.beam);
    free(s.candidates);
    free(s.labels);
    free(s.next_labels);
    return fits ? ABELE_OK : ab_no_memory(err);
}

enum { MAX_WIDTH = 1 << 16 };

static settings *read_settings(ab_graph *g, ab_call *c, int64_t classes) {
    settings *s = AB_ALLOC(g, settings, 1);
    *s = (settings){ab_int_attr(c, "blank", 0), ab_int_attr(c, "beam_width", 100),
                    ab_int_attr(c, "top_paths", 1)};
    AB_EXPECT(g, s->blank >= 0 && s->blank < classes,
              "'blank' is %" PRId64 ", but there are %" PRId64 " classes", s->blank, classes);
    AB_EXPECT(g, s->top >= 1 && s->top <= s->width && s->width <= MAX_WIDTH,
              "'top_paths' is %" PRId64 " and 'beam_width' %" PRId64
              ", but they must be in that order from 1 to %d",
              s->top, s->width, MAX_WIDTH);
    return s;
}

static ab_value *lower_beam_search(ab_graph *g, ab_call *c) {
    const ab_type *x = &c->in[0]->type;
    const char *lengths_name = c->node->inputs[1];
    AB_EXPECT(g, x->rank == 3 && x->dim[0] <= INT32_MAX && x->dim[2] <= INT32_MAX,
              "log probabilities of shape %s are not [T, N, C]", ab_shape_text(x).text);
    ab_expect_vector(g, c->in[1], x->dim[1], lengths_name);
    ab_value *in[] = {ab_cast(g, ab_unary(g, AB_OP_DETACH, c->in[0]), ABELE_FLOAT32),
                      ab_cast(g, ab_index_input(c, 1, lengths_name), ABELE_INT64)};
    ab_guard_range(g, in[1], 0, (double)x->dim[0], lengths_name);
    // The guard may run later than the search, which must stay in bounds.
    in[1] = ab_binary(g, AB_OP_MIN, in[1], ab_number(g, in[1], (double)x->dim[0]));

    settings *s = read_settings(g, c, x->dim[2]);
    ab_type *types = AB_ALLOC(g, ab_type, OUTPUTS);
    types[SCORES] = (ab_type){ABELE_FLOAT32, 2, {x->dim[1], s->top}};
    types[LENGTHS] = (ab_type){ABELE_INT32, 2, {x->dim[1], s->top}};
    types[PATHS] = (ab_type){ABELE_INT32, 3, {x->dim[1], s->top, x->dim[0]}};
    ab_expect_valid(g, &types[PATHS]);
    abele_operator *op = AB_ALLOC(g, abele_operator, 1);
    *op = (abele_operator){.name = c->row->name, .kernel = decode, .context = s};
    ab_custom *custom = AB_ALLOC(g, ab_custom, 1);
    *custom = (ab_custom){.results = {OUTPUTS, types}, .op = op};
    ab_node *n = ab_emit(g, AB_OP_CUSTOM, in, AB_LEN(in), &(ab_attr){.data = custom});
    for (int k = 1; k < c->out_count; k++) c->out[k] = &n->out[k];
    return ab_cast(g, &n->out[SCORES], x->dtype);
}

const ab_operator ab_graphcore_beam_operators[] = {
    {"ai.graphcore.CtcBeamSearchDecoder", 0, 2, 2, OUTPUTS, AB_FLOATS, lower_beam_search, 0},
    {0},
};
