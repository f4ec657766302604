// The operators of the domain ai.graphcore that work on windows and runs of rows whose places are
// known only at run time. Their shapes are fixed, so one program serves all places.
#include "ir/decide.h"
#include "onnx/ops/indexing.h"

static ab_value *read_offsets(ab_graph *g, ab_call *c, int index, int64_t count) {
    const char *name = c->node->inputs[index];
    ab_value *x = ab_cast(g, ab_index_input(c, index, name), ABELE_INT64);
    if (x->type.rank == 0) x = ab_as_vector(g, x);
    ab_expect_vector(g, x, count, name);
    return x;
}

// ---- Windows ----

typedef struct {
    int count, axes[AB_MAX_RANK];
    ab_value *places[AB_MAX_RANK]; // along each of those axes
    ab_type type;
} window;

static window read_window(ab_graph *g, ab_call *c) {
    ab_ints axes = ab_required_ints(c, "axes"), sizes = ab_required_ints(c, "sizes");
    ab_find_attr(c, "noOverlap", ABELE_ATTR_INT); // a promise that nothing here needs
    window w = {.count = axes.count, .type = c->in[0]->type};
    ab_wrap_axes(g, axes, w.type.rank);
    AB_EXPECT(g, sizes.count == axes.count, "'sizes' is %s, but 'axes' is %s",
              ab_list_text(sizes).text, ab_list_text(axes).text);
    ab_value *offsets = read_offsets(g, c, 1, w.count);
    for (int i = 0; i < w.count; i++) {
        int axis = w.axes[i] = ab_wrap_axis(g, axes.at[i], w.type.rank);
        int64_t size = sizes.at[i], whole = w.type.dim[axis];
        AB_EXPECT(g, size >= 0 && size <= whole, "'sizes' is %s, but axis %d has size %" PRId64,
                  ab_list_text(sizes).text, axis, whole);
        ab_value *start = ab_slice_axis(g, offsets, 0, i, 1);
        ab_guard_range(g, start, 0, (double)(whole - size), c->node->inputs[1]);
        w.places[i] = ab_add(g, start, ab_iota(g, ABELE_INT64, size));
        w.type.dim[axis] = size;
    }
    return w;
}

// The window's own tensor may leave out axes of size 1.
static void expect_window(ab_graph *g, const ab_call *c, const window *w) {
    const ab_type *given = &c->in[2]->type;
    int next = 0;
    bool fits = given->dtype == w->type.dtype;
    for (int i = 0; i < w->type.rank; i++) {
        bool present = next < given->rank && given->dim[next] == w->type.dim[i];
        fits &= present || w->type.dim[i] == 1;
        next += present;
    }
    AB_EXPECT(g, fits && next == given->rank, "'%s' is %s, but the window is %s",
              c->node->inputs[2], ab_type_text(given).text, ab_type_text(&w->type).text);
}

enum { TAKE, REPLACE, ADD, ZERO };

static ab_value *lower_window(ab_graph *g, ab_call *c) {
    window w = read_window(g, c);
    ab_value *own = c->in_count > 2 ? c->in[2] : NULL;
    if (own) expect_window(g, c, &w);
    ab_value *narrowed[AB_MAX_RANK + 1] = {c->in[0]};
    for (int i = 0; i < w.count; i++)
        narrowed[i + 1] = ab_gather(g, narrowed[i], w.places[i], w.axes[i]);
    ab_value *old = narrowed[w.count];
    if (c->variant == TAKE) return own ? ab_reshape(g, old, &own->type) : old;
    ab_value *y = own ? ab_reshape(g, own, &w.type) : ab_full(g, &w.type, 0);
    if (c->variant == ADD) y = ab_add(g, old, y);
    for (int i = w.count; i-- > 0;)
        y = ab_scatter(g, narrowed[i], w.places[i], y, w.axes[i], AB_SCATTER_SET);
    return y;
}

// ---- Runs of rows ----

// Vectors of int64, with an element for each run.
typedef struct {
    ab_value *lengths, *from, *to;
} runs;

static void guard_runs(ab_graph *g, ab_value *starts, ab_value *lengths, int64_t rows) {
    ab_guard_range(g, starts, 0, (double)rows, "offsets");
    ab_guard_range(g, ab_add(g, starts, lengths), 0, (double)rows, "offsets + lengths");
}

// `target` with runs of the rows of `source`. Where runs overlap, the last wins.
static ab_value *copy_runs(ab_graph *g, ab_value *source, ab_value *target, runs r) {
    int64_t count = r.lengths->type.dim[0];
    ab_guard_range(g, r.lengths, 0, (double)source->type.dim[0], "lengths");
    guard_runs(g, r.from, r.lengths, source->type.dim[0]);
    guard_runs(g, r.to, r.lengths, target->type.dim[0]);
    if (count == 0 || source->type.dim[0] == 0) return target;
    ab_value *rows = ab_iota(g, ABELE_INT64, target->type.dim[0]);
    ab_value *depth = ab_sub(g, ab_unsqueeze(g, rows, 1), r.to);
    ab_value *outside =
        ab_either(g, ab_is_negative(g, depth), ab_binary(g, AB_OP_LE, r.lengths, depth));
    ab_value *claims = ab_fill_where(g, outside, -1, ab_iota(g, ABELE_INT64, count));
    ab_value *run = ab_as_vector(g, ab_reduce(g, AB_OP_LARGEST, claims, AB_AXIS(1)));
    ab_value *unused = ab_is_negative(g, run);
    ab_value *origins = ab_add(g, rows, ab_gather(g, ab_sub(g, r.from, r.to), run, 0));
    ab_value *copies = ab_gather(g, source, ab_fill_where(g, unused, 0, origins), 0);
    return ab_where(g, ab_along(g, unused, 0, target->type.rank), target, copies);
}

static ab_value *lower_sequence_slice(ab_graph *g, ab_call *c) {
    ab_value *source = c->in[0], *target = c->in[1];
    ab_expect_rank(g, source, 1, AB_MAX_RANK, c->node->inputs[0]);
    ab_type alike = source->type;
    alike.dim[0] = target->type.dim[0];
    AB_EXPECT(g, ab_same_type(&alike, &target->type), "rows of %s cannot be copied into %s",
              ab_type_text(&source->type).text, ab_type_text(&target->type).text);
    if (ab_flag_attr(c, "zeroUnused", false)) target = ab_full(g, &target->type, 0);
    int64_t count = ab_elements(&c->in[2]->type);
    runs r = {.lengths = read_offsets(g, c, 2, count)};
    r.from = read_offsets(g, c, 3, count);
    r.to = read_offsets(g, c, 4, count);
    return copy_runs(g, source, target, r);
}

// ---- PackedDataBlock. Its inputs are triples of rows, offsets and lengths, and then the offsets
// and lengths of the result. ----

// The sequences of one triple as [count, longest, ...], padded with zeros.
static ab_value *unpack(ab_graph *g, ab_call *c, int first, int64_t count, int64_t longest) {
    ab_value *rows = c->in[first], *starts = read_offsets(g, c, first + 1, count);
    ab_value *lengths = read_offsets(g, c, first + 2, count);
    ab_expect_rank(g, rows, 1, AB_MAX_RANK - 1, c->node->inputs[first]);
    AB_EXPECT(g, longest >= 0 && longest <= INT32_MAX,
              "'maxSequenceLengths' holds %" PRId64 ", which is no length", longest);
    ab_guard_range(g, lengths, 0, (double)longest, c->node->inputs[first + 2]);
    guard_runs(g, starts, lengths, rows->type.dim[0]);
    ab_type padded = ab_insert_dim(g, &rows->type, 0, count);
    padded.dim[1] = longest;
    ab_expect_valid(g, &padded);
    ab_value *steps = ab_iota(g, ABELE_INT64, ab_min64(longest, rows->type.dim[0]));
    ab_value *real = ab_binary(g, AB_OP_LT, steps, ab_unsqueeze(g, lengths, 1));
    ab_value *places = ab_mask(g, real, ab_add(g, ab_unsqueeze(g, starts, 1), steps));
    while (real->type.rank < padded.rank) real = ab_unsqueeze(g, real, 2);
    return ab_fit_axis(g, ab_mask(g, real, ab_gather(g, rows, places, 0)), 1, longest);
}

// The callback's results for all sequences, which it takes `batch` at a time.
static ab_value *call_back(ab_graph *g, ab_call *c, const ab_onnx_graph *callback,
                           ab_value *const *sequences, int64_t count) {
    int64_t batch = ab_required_attr(c, "callbackBatchSize", ABELE_ATTR_INT)->i;
    AB_EXPECT(g, batch > 0 && count > 0 && count % batch == 0,
              "%" PRId64 " sequences cannot form batches of %" PRId64, count, batch);
    ab_expect_unrollable(g, count / batch, (int64_t)callback->node_count + 1);
    ab_value **parts = AB_ALLOC(g, ab_value *, (size_t)(count / batch));
    ab_value **inputs = AB_ALLOC(g, ab_value *, callback->input_count);
    for (int64_t i = 0; i < count / batch; i++) {
        for (size_t k = 0; k < callback->input_count; k++)
            inputs[k] = ab_slice_axis(g, sequences[k], 0, i * batch, batch);
        ab_value *part = parts[i] = *ab_lower_subgraph(c, callback, inputs);
        AB_EXPECT(g, ab_is_tensor(part) && part->type.rank >= 2 && part->type.dim[0] == batch,
                  "the callback gives %s, but must give %" PRId64 " sequences",
                  ab_value_text(part).text, batch);
    }
    return ab_concat(g, parts, (int)(count / batch), 0);
}

static ab_value *lower_packed_block(ab_graph *g, ab_call *c) {
    const ab_onnx_graph *callback = ab_required_attr(c, "callback", ABELE_ATTR_GRAPH)->graph;
    ab_ints longest = ab_required_ints(c, "maxSequenceLengths");
    int triples = c->in_count / 3;
    AB_EXPECT(g,
              c->in_count % 3 == 2 && longest.count == triples &&
                  callback->input_count == (size_t)triples && callback->output_count == 1,
              "%d inputs and %d maximal lengths do not fit a callback of %zu inputs and %zu "
              "outputs",
              c->in_count, longest.count, callback->input_count, callback->output_count);
    int64_t count = ab_elements(&c->in[1]->type);
    ab_value **sequences = AB_ALLOC(g, ab_value *, (size_t)triples);
    for (int k = 0; k < triples; k++) sequences[k] = unpack(g, c, 3 * k, count, longest.at[k]);
    ab_value *results = call_back(g, c, callback, sequences, count);

    int64_t stride = results->type.dim[1];
    ab_type packed = ab_slice_type(&results->type);
    packed.dim[0] = ab_required_attr(c, "resultSize", ABELE_ATTR_INT)->i;
    ab_expect_valid(g, &packed);
    runs r = {.from = ab_scale(g, ab_iota(g, ABELE_INT64, count), (double)stride)};
    r.to = read_offsets(g, c, c->in_count - 2, count);
    r.lengths = read_offsets(g, c, c->in_count - 1, count);
    ab_guard_range(g, r.lengths, 0, (double)stride, c->node->inputs[c->in_count - 1]);
    ab_value *source = ab_merge_leading(g, results, 2);
    return copy_runs(g, source, ab_full(g, &packed, 0), r);
}

const ab_operator ab_graphcore_dynamic_operators[] = {
    {"ai.graphcore.DynamicAdd", 0, 3, 3, 1, AB_NUMBERS, lower_window, ADD},
    {"ai.graphcore.DynamicSlice", 0, 2, 3, 1, AB_ANY_TYPE, lower_window, TAKE},
    {"ai.graphcore.DynamicUpdate", 0, 3, 3, 1, AB_ANY_TYPE, lower_window, REPLACE},
    {"ai.graphcore.DynamicZero", 0, 2, 2, 1, AB_ANY_TYPE, lower_window, ZERO},
    {"ai.graphcore.PackedDataBlock", 0, 5, AB_MANY, 1, AB_ANY_TYPE, lower_packed_block, 0},
    {"ai.graphcore.SequenceSlice", 0, 5, 5, 1, AB_ANY_TYPE, lower_sequence_slice, 0},
    {0},
};
