// TfIdfVectorizer, on integer tokens.
#include "ir/decide.h"
#include "onnx/ops/sorting.h"

typedef struct {
    ab_ints pool, starts, places; // the attributes pool_int64s, ngram_counts and ngram_indexes
    int64_t shortest, longest, most_skipped;
    int64_t size; // of a row of the result
} vocabulary;

// How many of the pool's elements belong to n-grams of length n.
static int64_t pool_share(const vocabulary *v, int n) {
    return (n < v->starts.count ? v->starts.at[n] : v->pool.count) - v->starts.at[n - 1];
}

static void check_pool(ab_graph *g, const vocabulary *v) {
    bool sound = true;
    int64_t count = 0;
    for (int i = 0; i < v->starts.count; i++)
        sound = sound && v->starts.at[i] >= 0 && v->starts.at[i] <= v->pool.count;
    for (int n = 1; sound && n <= v->starts.count; n++) {
        sound = pool_share(v, n) >= 0 && pool_share(v, n) % n == 0;
        count += pool_share(v, n) / n;
    }
    AB_EXPECT(g, sound, "'ngram_counts' is %s, which does not cut a pool of %d into n-grams",
              ab_list_text(v->starts).text, v->pool.count);
    AB_EXPECT(g, count == v->places.count,
              "the pool has %" PRId64 " n-grams, but 'ngram_indexes' has %d elements", count,
              v->places.count);
}

static vocabulary read_vocabulary(ab_graph *g, ab_call *c) {
    if (ab_find_attr(c, "pool_strings", ABELE_ATTR_STRINGS))
        ab_raise(g, ABELE_UNSUPPORTED, "strings are not supported");
    vocabulary v = {.pool = ab_required_ints(c, "pool_int64s")};
    v.starts = ab_required_ints(c, "ngram_counts");
    v.places = ab_required_ints(c, "ngram_indexes");
    v.shortest = ab_required_attr(c, "min_gram_length", ABELE_ATTR_INT)->i;
    v.longest = ab_required_attr(c, "max_gram_length", ABELE_ATTR_INT)->i;
    v.most_skipped = ab_required_attr(c, "max_skip_count", ABELE_ATTR_INT)->i;
    AB_EXPECT(g, v.shortest >= 1 && v.shortest <= v.longest && v.most_skipped >= 0,
              "there are no n-grams of lengths from %" PRId64 " to %" PRId64 " with up to %" PRId64
              " skips",
              v.shortest, v.longest, v.most_skipped);
    check_pool(g, &v);
    for (int i = 0; i < v.places.count; i++) {
        AB_EXPECT(g, v.places.at[i] >= 0 && v.places.at[i] < AB_MAX_ELEMENTS,
                  "'ngram_indexes' holds %" PRId64 ", which is no position", v.places.at[i]);
        v.size = ab_max64(v.size, v.places.at[i] + 1);
    }
    return v;
}

// The n-grams of each row of tokens, as [rows, n-grams, n]. A row must hold at least one.
static ab_value *list_ngrams(ab_graph *g, ab_value *tokens, int n, int64_t most_skipped) {
    int64_t length = tokens->type.dim[1];
    int64_t gaps = n == 1 ? 1 : ab_min64(most_skipped, (length - n) / (n - 1)) + 1;
    ab_expect_unrollable(g, gaps, 4);
    ab_value *starts = ab_unsqueeze(g, ab_iota(g, ABELE_INT64, length), 1);
    ab_value *steps = ab_iota(g, ABELE_INT64, n), **parts = AB_ALLOC(g, ab_value *, (size_t)gaps);
    for (int64_t gap = 1; gap <= gaps; gap++) {
        ab_value *fitting = ab_slice_axis(g, starts, 0, 0, length - gap * (n - 1));
        parts[gap - 1] = ab_add(g, fitting, ab_scale(g, steps, (double)gap));
    }
    return ab_gather(g, tokens, ab_concat(g, parts, (int)gaps, 0), 1);
}

// For each of the n-grams, the place of the same one in the pool, or v->size if it has none.
// Ranking them together with the pool's gives equal n-grams equal numbers.
static ab_value *find_places(ab_graph *g, const vocabulary *v, ab_value *ngrams, int n,
                             int64_t first) {
    int64_t count = pool_share(v, n) / n;
    ab_value *pool = ab_int_list(g, v->pool.at + v->starts.at[n - 1], count * n);
    ab_value *parts[2] = {ab_reshape(g, pool, &(ab_type){.rank = 2, .dim = {count, n}})};
    parts[1] = ab_flatten(g, ngrams, 2);
    ab_value *ranks = ab_rank_rows(g, ab_concat(g, parts, 2, 0));
    ab_value *known = ab_slice_axis(g, ranks, 0, 0, count);
    ab_value *places = ab_int_list(g, v->places.at + first, count);
    places =
        ab_scatter(g, ab_full(g, &ranks->type, (double)v->size), known, places, 0, AB_SCATTER_SET);
    places = ab_gather(g, places, ab_slice_axis(g, ranks, 0, count, parts[1]->type.dim[0]), 0);
    return ab_reshape(g, places,
                      &(ab_type){.rank = 2, .dim = {ngrams->type.dim[0], ngrams->type.dim[1]}});
}

static ab_value *count_ngrams(ab_graph *g, const vocabulary *v, ab_value *tokens) {
    ab_type table = {ABELE_FLOAT32, 2, {tokens->type.dim[0], v->size + 1}};
    ab_value *counts = ab_as_vector(g, ab_full(g, &table, 0));
    ab_value *rows = ab_scale(g, ab_positions(g, &table, 0), (double)table.dim[1]);
    int64_t first = 0, longest = ab_min64(v->longest, tokens->type.dim[1]);
    for (int n = 1; n <= v->starts.count && n <= longest; n++) {
        if (n >= v->shortest && pool_share(v, n) > 0) {
            ab_value *ngrams = list_ngrams(g, tokens, n, v->most_skipped);
            ab_value *offsets = ab_add(g, rows, find_places(g, v, ngrams, n, first));
            counts = ab_scatter(g, counts, offsets, ab_number(g, counts, 1), 0, AB_SCATTER_ADD);
        }
        first += pool_share(v, n) / n;
    }
    return ab_slice_axis(g, ab_reshape(g, counts, &table), 1, 0, v->size);
}

// The weights are listed as the pool is, and are returned in the order of the result.
static ab_value *read_weights(ab_graph *g, ab_call *c, const vocabulary *v) {
    const ab_onnx_attr *attr = ab_find_attr(c, "weights", ABELE_ATTR_FLOATS);
    if (!attr || !attr->count) return ab_scalar(g, ABELE_FLOAT32, 1);
    AB_EXPECT(g, attr->count == (size_t)v->places.count, "there are %zu 'weights' for %d n-grams",
              attr->count, v->places.count);
    ab_value *weights = ab_const(g, &(ab_type){ABELE_FLOAT32, 1, {v->places.count}}, attr->floats);
    ab_value *none = ab_full(g, &(ab_type){ABELE_FLOAT32, 1, {v->size}}, 0);
    return ab_scatter(g, none, ab_int_list(g, v->places.at, v->places.count), weights, 0,
                      AB_SCATTER_SET);
}

static ab_value *lower_tf_idf(ab_graph *g, ab_call *c) {
    enum { TF, IDF, TF_IDF };
    ab_expect_rank(g, c->in[0], 1, 2, "X");
    ab_required_attr(c, "mode", ABELE_ATTR_STRING);
    int mode = ab_choice_attr(c, "mode", "TF, IDF, TFIDF"), rank = c->in[0]->type.rank;
    vocabulary v = read_vocabulary(g, c);
    ab_value *weights = read_weights(g, c, &v);
    ab_value *y = count_ngrams(g, &v, ab_flatten(g, ab_cast(g, c->in[0], ABELE_INT64), rank - 1));
    if (mode == IDF) y = ab_binary(g, AB_OP_MIN, y, ab_number(g, y, 1));
    if (mode != TF) y = ab_mul(g, y, weights);
    return rank == 1 ? ab_as_vector(g, y) : y;
}

const ab_operator ab_ngrams_operators[] = {
    {"TfIdfVectorizer", 9, 1, 1, 1, AB_INTEGERS, lower_tf_idf, 0},
    {0},
};
