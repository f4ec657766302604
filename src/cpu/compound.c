// Finding compound instructions among the nodes of a sweep.
#include "cpu/compound.h"

#include "passes/passes.h"

_Static_assert(AB_MAX_FUSED <= 64, "a set of nodes is one word");

// Expressions in prefix form:
//
//   a to d      vectors                   + - * / < L    of two operands; L is <=
//   0 to 6      scalars                   R, S, U        square root, sigmoid, ReLU
//   ~Ne         e, or e times scalar N    ?              where
//   Xe, Ye      e, which is also the second or the third result
static const char *const expressions[AB_COMPOUND_COUNT] = {
    [AB_ADAM_UPDATE] = "-~0d~1/X+~2-abb+~3RY+~4c*~5aa6",
    [AB_MOMENTUM_UPDATE] = "-~0c~1X+*2b~3a",
    [AB_SILU_GRADIENT] = "+*ab**ac*b-0b",
    [AB_SIGMOID_GRADIENT] = "*a*b-0b",
    [AB_TANH_GRADIENT] = "*a-0*bb",
    [AB_ARCTANGENT_SLOPE] = "/0+*~1a~1a2",
    [AB_SILU] = "*aSa",
    [AB_BLEND] = "+*a-bcc",
    [AB_MASK_ABOVE] = "?<0ab1",
    [AB_MASK_BETWEEN] = "?La01?L2a3b",
    [AB_RECTIFIED_NORM] = "U+*-abcd",
    [AB_NORM] = "+*-abcd",
    [AB_RECTIFIED_RESIDUAL] = "U++abc",
    [AB_RECTIFIED_SUM] = "U+ab",
};

typedef struct {
    const ab_compound_search *search;
    const char *rest; // of the expression
    bool swaps_first; // of a node that commutes, the second operand is tried first
    unsigned absent;  // the scalars that a ~ has done without
    ab_compound_match found;
} matcher;

static ab_op op_of(char symbol) {
    switch (symbol) {
    case '+': return AB_OP_ADD;
    case '-': return AB_OP_SUB;
    case '*': return AB_OP_MUL;
    case '/': return AB_OP_DIV;
    case '<': return AB_OP_LT;
    case 'L': return AB_OP_LE;
    case 'U': return AB_OP_RELU;
    case '?': return AB_OP_WHERE;
    case 'R': return AB_OP_SQRT;
    default: return AB_OP_SIGMOID;
    }
}

static bool bind(const ab_value **variable, const ab_value *x) {
    if (!*variable) *variable = x;
    return *variable == x;
}

static ab_value_form form_of(const matcher *m, const ab_value *x) {
    return m->search->form_of(m->search->context, x);
}

static bool bind_scalar(matcher *m, char digit, const ab_value *x) {
    return form_of(m, x) == AB_SCALAR && !(m->absent >> (digit - '0') & 1) &&
           bind(&m->found.scalars[digit - '0'], x);
}

// Adds the node of `x` to the match, if it is a free node of the body that does this.
static bool take(matcher *m, const ab_value *x, ab_op op) {
    const ab_compound_search *s = m->search;
    for (int i = 0; x->node->op == op && i < s->count; i++) {
        if (s->nodes[i] != x->node || s->taken >> i & 1) continue;
        m->found.nodes |= (uint64_t)1 << i;
        return op == AB_OP_LT || op == AB_OP_LE || x->type.dtype == ABELE_FLOAT32;
    }
    return false;
}

// These recurse over the expression, which is short.
// NOLINTBEGIN(misc-no-recursion)
static bool match(matcher *m, const ab_value *x);

static bool match_scaled(matcher *m, const ab_value *x) {
    char digit = *m->rest++;
    const matcher before = *m;
    for (int k = 0; k < 2; k++, *m = before)
        if (take(m, x, AB_OP_MUL) && bind_scalar(m, digit, x->node->in[k]) &&
            match(m, x->node->in[1 - k]))
            return true;
    m->absent |= 1U << (digit - '0');
    return !m->found.scalars[digit - '0'] && match(m, x);
}

static bool match_operands(matcher *m, const ab_node *n) {
    const matcher before = *m;
    int orders = ab_has(n, AB_COMMUTES) ? 2 : 1;
    for (int order = 0; order < orders; order++, *m = before) {
        int k = 0, swap = (order + m->swaps_first) % orders;
        while (k < n->in_count && match(m, n->in[k ^ swap])) k++;
        if (k == n->in_count) return true;
    }
    return false;
}

static bool match(matcher *m, const ab_value *x) {
    char symbol = *m->rest++;
    if (symbol >= 'a' && symbol <= 'd')
        return form_of(m, x) == AB_VECTOR && bind(&m->found.vectors[symbol - 'a'], x);
    if (symbol >= '0' && symbol <= '6') return bind_scalar(m, symbol, x);
    if (symbol == 'X' || symbol == 'Y')
        return bind(&m->found.results[1 + symbol - 'X'], x) && match(m, x);
    if (symbol == '~') return match_scaled(m, x);
    return take(m, x, op_of(symbol)) && match_operands(m, x->node);
}
// NOLINTEND(misc-no-recursion)

static bool is_among(const ab_value *x, const ab_value *const *values, int count) {
    for (int k = 0; k < count; k++)
        if (values[k] == x) return true;
    return false;
}

// Whether nothing else wants a value of the match that is not a result, or a result before `last`.
static bool is_closed(const matcher *m, int last) {
    const ab_compound_search *s = m->search;
    const ab_compound_match *found = &m->found;
    for (int i = 0; i < last; i++) {
        if (!(found->nodes >> i & 1)) continue;
        const ab_value *x = s->nodes[i]->out;
        bool is_result = is_among(x, found->results, AB_COMPOUND_RESULTS);
        if (is_among(x, found->vectors, AB_COMPOUND_VECTORS) ||
            (!is_result && s->is_stored(s->context, x)))
            return false;
        for (int j = i + 1; j < (is_result ? last : s->count); j++)
            if (!(found->nodes >> j & 1) &&
                is_among(x, (const ab_value *const *)s->nodes[j]->in, s->nodes[j]->in_count))
                return false;
    }
    return true;
}

bool ab_match_compound(ab_compound_search *search, int last, ab_compound_match *found) {
    const ab_value *y = search->nodes[last]->out;
    // A product of two fresh vectors matches either way round, and what follows decides.
    for (int attempt = 0; attempt < 2 * AB_COMPOUND_COUNT; attempt++) {
        ab_compound_kind kind = attempt / 2;
        if (op_of(expressions[kind][0]) != y->node->op) continue;
        matcher m = {search, expressions[kind], attempt % 2, .found = {kind, .results = {y}}};
        if (!match(&m, y) || !is_closed(&m, last)) continue;
        *found = m.found;
        search->taken |= found->nodes;
        return true;
    }
    return false;
}
