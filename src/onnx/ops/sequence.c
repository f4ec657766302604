// Sequences and optionals. They exist only while lowering, so positions and lengths are decided
// then.
#include "ir/control.h"
#include "ir/decide.h"
#include "onnx/lower/call.h"
#include "onnx/lower/scope.h"

enum { ATTR_TYPE_PROTO = 13 };

static const ab_sequence *sequence_input(ab_call *c, int index) {
    const ab_sequence *sequence = ab_as_sequence(c->in[index]);
    AB_EXPECT(c->g, sequence, "'%s' must be a sequence, but is %s", c->node->inputs[index],
              ab_value_text(c->in[index]).text);
    return sequence;
}

static ab_value *tensor_input(ab_call *c, int index) {
    AB_EXPECT(c->g, ab_is_tensor(c->in[index]), "'%s' must be a tensor, but is %s",
              c->node->inputs[index], ab_value_text(c->in[index]).text);
    return c->in[index];
}

// Input 1 or 2, from -count to `last`, which is also the default.
static size_t position(ab_call *c, int index, size_t count, int64_t last) {
    int64_t at = last;
    if (c->in[index]) {
        tensor_input(c, index);
        ab_index_input(c, index, "position");
        at = ab_known_int(c, index, "position");
    }
    AB_EXPECT(c->g, at >= -(int64_t)count && at <= last && last >= 0,
              "position %" PRId64 " is outside a sequence of %zu", at, count);
    return (size_t)(at < 0 ? at + (int64_t)count : at);
}

static void afford_copy(ab_graph *g, size_t count) {
    if (!ab_afford(g, (double)(count * sizeof(ab_value *)), (double)count))
        ab_raise(g, ABELE_UNSUPPORTED,
                 "copying a sequence of %zu would pass the limit on constant folding", count);
}

// A part of a sequence, which shares its items.
static ab_sequence *part_of(ab_graph *g, const ab_sequence *s, size_t first, size_t count) {
    ab_sequence *part = AB_ALLOC(g, ab_sequence, 1);
    *part = (ab_sequence){.value = s->value, .count = count};
    if (count) part->items = s->items + first;
    return part;
}

// A sequence that is built item by item has one list, which each longer one takes over.
static ab_value *appended(ab_graph *g, ab_sequence *s, ab_value *item) {
    ab_value **items = s->can_grow ? (ab_value **)s->items : NULL;
    size_t count = s->can_grow ? s->count : 0;
    afford_copy(g, s->count - count);
    for (size_t i = count; i < s->count; i++) AB_PUSH(g, items, count, s->items[i]);
    s->can_grow = false;
    AB_PUSH(g, items, count, item);
    ab_sequence *longer =
        (ab_sequence *)ab_make_sequence(g, s->value.type.dtype, items + s->count, 1);
    *longer = (ab_sequence){longer->value, .can_grow = true, .count = count, .items = items};
    return &longer->value;
}

// The sequence with `removed` items from `at` on replaced by `added`, which may be NULL.
static ab_value *spliced(ab_graph *g, const ab_sequence *s, size_t at, size_t removed,
                         ab_value *added) {
    size_t kept = s->count - at - removed, count = at + (added != NULL) + kept;
    if (added && kept == 0) return appended(g, (ab_sequence *)s, added);
    if (!added && (at == 0 || kept == 0)) return &part_of(g, s, at == 0, count)->value;
    afford_copy(g, count);
    ab_value **items = AB_ALLOC(g, ab_value *, count);
    for (size_t i = 0; i < at; i++) items[i] = s->items[i];
    if (added) items[at] = added;
    for (size_t i = 0; i < kept; i++) items[count - kept + i] = s->items[at + removed + i];
    return ab_make_sequence(g, s->value.type.dtype, items, count);
}

static ab_value *lower_empty(ab_graph *g, ab_call *c) {
    return ab_make_sequence(g, ab_dtype_attr(c, "dtype", ABELE_FLOAT32), NULL, 0);
}

static ab_value *lower_construct(ab_graph *g, ab_call *c) {
    return ab_make_sequence(g, c->in[0]->type.dtype, c->in, (size_t)c->in_count);
}

static ab_value *lower_insert(ab_graph *g, ab_call *c) {
    const ab_sequence *s = sequence_input(c, 0);
    return spliced(g, s, position(c, 2, s->count, (int64_t)s->count), 0, tensor_input(c, 1));
}

static ab_value *lower_erase(ab_graph *g, ab_call *c) {
    const ab_sequence *s = sequence_input(c, 0);
    return spliced(g, s, position(c, 1, s->count, (int64_t)s->count - 1), 1, NULL);
}

// Among items of one shape, a position that depends on the data is an index like any other.
static ab_value *lower_at(ab_graph *g, ab_call *c) {
    const ab_sequence *s = sequence_input(c, 0);
    bool alike = s->count > 0 && tensor_input(c, 1)->varies;
    if (alike) afford_copy(g, s->count);
    for (size_t i = 1; alike && i < s->count; i++)
        alike = ab_same_type(&s->items[i]->type, &s->items[0]->type);
    if (!alike) return s->items[position(c, 1, s->count, (int64_t)s->count - 1)];
    ab_index_input(c, 1, "position");
    ab_expect_unrollable(g, (int64_t)s->count, 1);
    ab_value *stack = ab_stack(g, s->items, (int64_t)s->count, &s->items[0]->type);
    return ab_gather(g, stack, ab_scalar_input(c, 1, "position"), 0);
}

static ab_value *lower_length(ab_graph *g, ab_call *c) {
    return ab_int_scalar(g, ABELE_INT64, (int64_t)sequence_input(c, 0)->count);
}

static ab_value *lower_concat(ab_graph *g, ab_call *c) {
    const ab_sequence *s = sequence_input(c, 0);
    AB_EXPECT(g, s->count > 0, "the sequence '%s' is empty", c->node->inputs[0]);
    bool stacks = ab_flag_attr(c, "new_axis", false);
    int axis = ab_wrap_axis(g, ab_required_attr(c, "axis", ABELE_ATTR_INT)->i,
                            s->items[0]->type.rank + stacks);
    afford_copy(g, s->count);
    if (stacks) ab_expect_unrollable(g, (int64_t)s->count, 1);
    ab_value **parts = AB_ALLOC(g, ab_value *, s->count);
    for (size_t i = 0; i < s->count; i++)
        parts[i] = stacks ? ab_unsqueeze(g, s->items[i], axis) : s->items[i];
    return ab_concat(g, parts, (int)s->count, axis);
}

static ab_value *lower_split(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0], **items = NULL;
    int axis = ab_axis_attr(c, 0, x->type.rank);
    bool squeezes = !ab_flag_attr(c, "keepdims", true) && !c->in[1];
    bool is_listed = c->in[1] && c->in[1]->type.rank > 0;
    ab_ints sizes = ab_known_ints(c, 1, "split");
    int64_t length = x->type.dim[axis], each = sizes.given && !is_listed ? sizes.at[0] : 1,
            start = 0;
    AB_EXPECT(g, each > 0, "'split' is %" PRId64 ", but must be positive", each);
    int64_t pieces = is_listed ? sizes.count : length / each + (length % each > 0);
    ab_expect_unrollable(g, pieces, 2);
    size_t count = 0;
    while ((int64_t)count < pieces) {
        int64_t size = is_listed ? sizes.at[count] : ab_min64(each, length - start);
        if (size < 0 || size > length - start) break;
        ab_value *piece = ab_slice_axis(g, x, axis, start, size);
        AB_PUSH(g, items, count, squeezes ? ab_squeeze(g, piece, AB_AXIS(axis)) : piece);
        start += size;
    }
    AB_EXPECT(g, (int64_t)count == pieces && start == length,
              "'split' is %s, which does not add up to %" PRId64, ab_list_text(sizes).text, length);
    return ab_make_sequence(g, x->type.dtype, items, count);
}

static ab_value *lower_map(ab_graph *g, ab_call *c) {
    const ab_onnx_graph *body = ab_required_attr(c, "body", ABELE_ATTR_GRAPH)->graph;
    AB_EXPECT(
        g, body->input_count == (size_t)c->in_count && body->output_count == (size_t)c->out_count,
        "'body' has %zu inputs and %zu outputs, but must have %d and %d", body->input_count,
        body->output_count, c->in_count, c->out_count);
    size_t count = sequence_input(c, 0)->count;
    ab_expect_room(g, c->shared, (int64_t)count, body->node_count + 1);
    afford_copy(g, count * (size_t)c->out_count);
    ab_value **inputs = AB_ALLOC(g, ab_value *, (size_t)c->in_count);
    ab_value **items = AB_ALLOC(g, ab_value *, count * (size_t)c->out_count);
    for (int k = 1; k < c->in_count; k++)
        AB_EXPECT(g, ab_is_tensor(c->in[k]) || sequence_input(c, k)->count == count,
                  "'%s' is %s, but the first has %zu items", c->node->inputs[k],
                  ab_value_text(c->in[k]).text, count);
    for (size_t i = 0; i < count; i++) {
        for (int k = 0; k < c->in_count; k++)
            inputs[k] = ab_is_tensor(c->in[k]) ? c->in[k] : ab_as_sequence(c->in[k])->items[i];
        ab_value **outputs = ab_lower_subgraph(c, body, inputs);
        for (int k = 0; k < c->out_count; k++) items[(size_t)k * count + i] = outputs[k];
    }
    for (int k = 0; k < c->out_count; k++) {
        ab_value **own = &items[(size_t)k * count];
        c->out[k] =
            ab_make_sequence(g, count ? own[0]->type.dtype : body->outputs[k].dtype, own, count);
    }
    return c->out[0];
}

// ---- Optionals. One that holds a value is that value. ----

static ab_value *lower_optional(ab_graph *g, ab_call *c) {
    bool typed = ab_find_attr(c, "type", ATTR_TYPE_PROTO);
    AB_EXPECT(g, c->in[0] || typed, "it needs an input or the attribute 'type'");
    return c->in[0] ? c->in[0] : ab_make_nothing(g);
}

static ab_value *lower_has_element(ab_graph *g, ab_call *c) {
    return ab_scalar(g, ABELE_BOOL, c->in[0] && !ab_is_nothing(c->in[0]));
}

static ab_value *lower_get_element(ab_graph *g, ab_call *c) {
    AB_EXPECT(g, !ab_is_nothing(c->in[0]), "the optional '%s' is empty", c->node->inputs[0]);
    return c->in[0];
}

#define ANY (AB_ANY_TYPE | AB_TAKES_SEQUENCES)

const ab_operator ab_sequence_operators[] = {
    {"ConcatFromSequence", 11, 1, 1, 1, ANY, lower_concat, 0},
    {"Optional", 15, 0, 1, 1, ANY, lower_optional, 0},
    {"OptionalGetElement", 15, 1, 1, 1, ANY, lower_get_element, 0},
    {"OptionalHasElement", 15, 0, 1, 1, ANY, lower_has_element, 0},
    {"SequenceAt", 11, 2, 2, 1, ANY, lower_at, 0},
    {"SequenceConstruct", 11, 1, AB_MANY, 1, AB_ANY_TYPE | AB_ALIKE, lower_construct, 0},
    {"SequenceEmpty", 11, 0, 0, 1, 0, lower_empty, 0},
    {"SequenceErase", 11, 1, 2, 1, ANY, lower_erase, 0},
    {"SequenceInsert", 11, 2, 3, 1, ANY, lower_insert, 0},
    {"SequenceLength", 11, 1, 1, 1, ANY, lower_length, 0},
    {"SequenceMap", 17, 1, AB_MANY, AB_MANY, ANY, lower_map, 0},
    {"SplitToSequence", 11, 1, 2, 1, AB_ANY_TYPE, lower_split, 0},
    {0},
};
