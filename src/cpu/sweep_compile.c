// Compiling nodes into a sweep's instructions.
#include <math.h>

#include "cpu/compound.h"
#include "cpu/cpu.h"
#include "cpu/sweep.h"
#include "ir/view.h"

enum { MAX_VALUES = 4 * AB_MAX_FUSED, NONE = -1 };

// A value of the body, or one that it reads.
typedef struct {
    const ab_value *value;
    int operand;  // its window on memory, or NONE
    int position; // for random numbers, the AB_POSITION operand
    int reg;      // where instructions find it, or NONE until it is loaded or computed
    int slot;     // the tile of scratch that it occupies, or NONE
    int readers, last_reader;
    bool absorbed;                  // a product that its one reader computes
    const ab_compound_match *match; // the compound instruction that computes it, or NULL
} entry;

typedef struct {
    const ab_target *t;
    ab_sweep *s;
    const ab_node *const *nodes;
    int node_count;
    entry entries[MAX_VALUES];
    int entry_count;
    ab_operand operands[MAX_VALUES + AB_MAX_FUSED];
    ab_temporary temporaries[AB_MAX_REGISTERS];
    ab_instruction code[AB_MAX_REGISTERS];
    size_t slot_offset[MAX_VALUES], slot_bytes[MAX_VALUES];
    bool slot_busy[MAX_VALUES];
    int slot_count;
} compiler;

static entry *entry_of(compiler *c, const ab_value *value) {
    for (int i = 0; i < c->entry_count; i++)
        if (c->entries[i].value == value) return &c->entries[i];
    entry *e = &c->entries[c->entry_count++];
    *e = (entry){.value = value, .operand = NONE, .reg = NONE, .slot = NONE};
    return e;
}

// ---- Operands ----

static int add_operand(compiler *c, ab_operand_kind kind, const ab_value *v, int rank) {
    ab_operand *o = &c->operands[c->s->operand_count];
    *o = (ab_operand){.kind = kind, .dtype = v->type.dtype, .elements = ab_elements(&v->type)};
    o->size = (int64_t)abele_dtype_size(o->dtype);
    if (kind == AB_POSITION) {
        ab_dense_strides(&v->type, NULL, o->stride);
    } else if (kind != AB_PRODUCED) {
        o->at = ab_address_of(c->t, v);
        ab_broadcast_strides(&v->type, v->stride, rank, o->stride);
    }
    return c->s->operand_count++;
}

// A piece of a larger draw has the positions that it has in the whole.
static int add_positions(compiler *c, const ab_node *random, int rank) {
    int operand = add_operand(c, AB_POSITION, random->out, rank);
    c->operands[operand].at.offset = random->attr->start[0];
    for (int i = 0; i < random->out->type.rank; i++)
        if (random->attr->step[i]) c->operands[operand].stride[i] = random->attr->step[i];
    return operand;
}

static void find_operands(compiler *c, const ab_node *n, int rank) {
    for (int i = 0; i < c->node_count; i++) {
        const ab_node *node = c->nodes[i];
        for (int k = 0; k < node->in_count; k++) {
            int known = c->entry_count;
            entry *e = entry_of(c, node->in[k]);
            if (c->entry_count > known) e->operand = add_operand(c, AB_READ, e->value, rank);
            e->readers++;
            e->last_reader = i;
        }
        entry *result = entry_of(c, node->out);
        if (node->op == AB_OP_RANDOM) result->position = add_positions(c, node, rank);
    }
    for (int k = 0; k < n->out_count; k++) {
        const ab_value *inner = n->body ? n->body->results[k] : n->out;
        bool reduces = ab_has(inner->node, AB_REDUCES);
        int operand = add_operand(c, reduces ? AB_REDUCED : AB_WRITTEN, &n->out[k], rank);
        entry_of(c, inner)->operand = operand;
        c->operands[operand].op = inner->node->op;
        c->operands[operand].accumulator = c->s->accumulators;
        if (reduces) c->s->accumulators += ab_elements(&inner->type);
    }
}

// The order in which the first full tensor that is written, or else read, lies.
static void choose_order(const ab_node *n, const ab_type *shape, int *order) {
    const ab_value *leader = NULL;
    for (int k = n->in_count + n->out_count - 1; k >= 0; k--) {
        const ab_value *v = k < n->out_count ? &n->out[k] : n->in[k - n->out_count];
        if (ab_same_shape(&v->type, shape) && !ab_is_broadcast(&v->type, v->stride)) leader = v;
    }
    for (int i = 0; i < shape->rank; i++) order[i] = i;
    if (leader) ab_stride_order(shape, leader->stride, order);
}

// ---- Registers ----

static int64_t column_step(const compiler *c, int operand) {
    return c->operands[operand].stride[c->s->rank - 1];
}

static bool is_direct(const compiler *c, int operand) {
    abele_dtype dtype = c->operands[operand].dtype;
    return dtype == ab_register_type(dtype) &&
           (column_step(c, operand) == 1 || c->s->dim[c->s->rank - 1] == 1);
}

static size_t take_scratch(compiler *c, size_t bytes) {
    c->s->scratch_bytes += ab_align(bytes);
    return c->s->scratch_bytes - ab_align(bytes);
}

static int add_temporary(compiler *c, size_t offset, int64_t row, int64_t step) {
    c->temporaries[c->s->temporary_count] = (ab_temporary){offset, row, step};
    return c->s->operand_count + c->s->temporary_count++;
}

static void give_tile(compiler *c, entry *e) {
    size_t bytes = (size_t)(c->s->tile_rows * c->s->tile_cols) *
                   abele_dtype_size(ab_register_type(e->value->type.dtype));
    int slot = 0;
    while (slot < c->slot_count && (c->slot_busy[slot] || c->slot_bytes[slot] != bytes)) slot++;
    if (slot == c->slot_count) {
        c->slot_bytes[c->slot_count++] = bytes;
        c->slot_offset[slot] = take_scratch(c, bytes);
    }
    c->slot_busy[slot] = true;
    e->slot = slot;
    e->reg = add_temporary(c, c->slot_offset[slot], c->s->tile_cols, 1);
}

static void free_tile(compiler *c, entry *e) {
    if (e->slot != NONE) c->slot_busy[e->slot] = false;
    e->slot = NONE;
}

// ---- Instructions ----

static void emit(compiler *c, ab_instruction ins) { c->code[c->s->length++] = ins; }

// A load or a store. `extra` is the vector instruction for bool.
static void emit_transfer(compiler *c, int to, int from, int operand, ab_extra_op extra) {
    abele_dtype stored = c->operands[operand].dtype, held = ab_register_type(stored);
    bool load = extra != AB_DO_STORE_BOOL;
    ab_instruction ins = {.run = ab_scalar_convert,
                          .out = to,
                          .in = {from},
                          .op = AB_OP_COPY,
                          .from = load ? stored : held,
                          .to = load ? held : stored};
    if (stored == ABELE_FLOAT32)
        ins.run = c->t->isa->sweep[extra == AB_DO_SPLAT ? extra : AB_DO_MOVE];
    if (stored == ABELE_BOOL && extra != AB_DO_SPLAT) ins.run = c->t->isa->sweep[extra];
    if (ab_is_half(stored) && extra != AB_DO_SPLAT)
        ins.run = load ? ab_load_halves : ab_store_halves;
    emit(c, ins);
}

static void load(compiler *c, entry *e) {
    if (e->reg != NONE) return;
    if (is_direct(c, e->operand)) {
        e->reg = e->operand;
    } else if (column_step(c, e->operand) == 0) {
        bool varies = c->operands[e->operand].stride[c->s->rank - 2] != 0;
        size_t bytes = (size_t)((varies ? c->s->tile_rows : 1) * AB_SPLAT_WIDTH) * sizeof(float);
        int64_t row = !varies                                                   ? 0
                      : ab_register_type(e->value->type.dtype) == ABELE_FLOAT32 ? AB_SPLAT_WIDTH
                                                                                : 1;
        e->reg = add_temporary(c, take_scratch(c, bytes), row, 0);
        emit_transfer(c, e->reg, e->operand, e->operand, AB_DO_SPLAT);
    } else {
        give_tile(c, e);
        emit_transfer(c, e->reg, e->operand, e->operand, AB_DO_LOAD_BOOL);
    }
}

// Whether writing this operand after node `now` would spoil what is still to be read.
static bool overwrites_too_soon(const compiler *c, int operand, int now) {
    ab_address at = c->operands[operand].at;
    for (const entry *e = c->entries; e < c->entries + c->entry_count; e++) {
        const ab_operand *o = e->operand == NONE ? NULL : &c->operands[e->operand];
        if (o && o->kind == AB_READ && o->at.base == at.base && o->at.offset == at.offset &&
            e->last_reader > now)
            return true;
    }
    return false;
}

static void read_at(entry *e, int now) {
    if (e->last_reader < now) e->last_reader = now;
}

static ab_value_form form_of(void *context, const ab_value *value) {
    compiler *c = context;
    const entry *e = entry_of(c, value);
    bool is_read = e->operand != NONE && c->operands[e->operand].kind == AB_READ;
    if (value->type.dtype != ABELE_FLOAT32) return AB_OTHER_FORM;
    if (is_read && !c->operands[e->operand].moves) return AB_SCALAR;
    return !is_read || column_step(c, e->operand) ? AB_VECTOR : AB_OTHER_FORM;
}

static bool is_stored(void *context, const ab_value *value) {
    return entry_of(context, value)->operand != NONE;
}

// A compound runs in the place of its last node, and reads all its operands there.
static void find_compounds(compiler *c) {
    ab_compound_search search = {c->nodes, c->node_count, form_of, is_stored, c, 0};
    for (int i = c->node_count - 1; i >= 0; i--) {
        ab_compound_match found;
        if (!ab_match_compound(&search, i, &found)) continue;
        ab_compound_match *match = AB_ALLOC(c->t->g, ab_compound_match, 1);
        *match = found;
        for (int k = 0; k <= i; k++)
            if (found.nodes >> k & 1) entry_of(c, c->nodes[k]->out)->match = match;
        for (int k = 0; k < AB_COMPOUND_VECTORS && found.vectors[k]; k++)
            read_at(entry_of(c, found.vectors[k]), i);
        for (int k = 0; k < AB_COMPOUND_SCALARS; k++)
            if (found.scalars[k]) read_at(entry_of(c, found.scalars[k]), i);
    }
}

// A float32 product that only one sum or difference reads is done there, as a multiply-add.
static void absorb_products(compiler *c) {
    for (int i = 0; i < c->node_count; i++) {
        const ab_node *n = c->nodes[i];
        if ((n->op != AB_OP_ADD && n->op != AB_OP_SUB) || n->out->type.dtype != ABELE_FLOAT32 ||
            entry_of(c, n->out)->match)
            continue;
        for (int k = 1; k >= 0; k--) {
            entry *e = entry_of(c, n->in[k]);
            const ab_node *product = e->value->node;
            if (product->op != AB_OP_MUL || e->operand != NONE || e->readers != 1 || e->match)
                continue;
            e->absorbed = true;
            for (int f = 0; f < 2; f++) read_at(entry_of(c, product->in[f]), i);
            break;
        }
    }
}

// Fills `in` with the entries that the node's instruction reads, and returns its operation.
static int gather_inputs(compiler *c, const ab_node *n, entry **in, int *count) {
    AB_ASSUME(n->in_count >= 1 && n->in_count <= 3);
    *count = n->in_count;
    for (int k = 0; k < n->in_count; k++) in[k] = entry_of(c, n->in[k]);
    for (int k = 0; *count == 2 && k < 2; k++) {
        if (!in[k]->absorbed) continue;
        const ab_node *product = in[k]->value->node;
        in[2] = in[1 - k];
        in[0] = entry_of(c, product->in[0]);
        in[1] = entry_of(c, product->in[1]);
        *count = 3;
        return n->op == AB_OP_ADD ? AB_DO_FMA : k == 0 ? AB_DO_FMS : AB_DO_FNMA;
    }
    return (int)n->op;
}

static ab_instruction_fn *choose_loop(const compiler *c, int op, const ab_node *n,
                                      const ab_instruction *ins) {
    abele_dtype held = ab_register_type(ins->from);
    ab_instruction_fn *const *vector = c->t->isa->sweep;
    if (op == AB_OP_CAST && held == ABELE_FLOAT32 && ab_is_half(ins->to)) return ab_round_to_halves;
    if (op == AB_OP_CAST)
        return held == ABELE_FLOAT32 && ins->to == ABELE_FLOAT32 ? vector[AB_OP_COPY]
                                                                 : ab_scalar_cast;
    if (vector[op] && (held == ABELE_FLOAT32 || op == AB_OP_RANDOM)) return vector[op];
    if (ab_has(n, AB_REDUCES)) return ab_scalar_reduce;
    return held == ABELE_INT64 ? ab_scalar_int : ab_scalar_real;
}

// Half-precision stays unrounded within a sweep, but must agree with its stored copies: in a
// comparison, and where some of its readers are outside, as those of a norm's operand may be.
static bool needs_rounding(const compiler *c, const entry *result, int now) {
    const ab_node *n = c->nodes[now];
    if (!ab_is_half(n->out->type.dtype) || !ab_has(n, AB_POINTWISE)) return false;
    if (result->operand != NONE && result->readers > 0) return true;
    for (int i = now + 1; i < c->node_count; i++) {
        const ab_node *reader = c->nodes[i];
        bool compares = reader->op == AB_OP_EQ || reader->op == AB_OP_LT || reader->op == AB_OP_LE;
        if (compares && (reader->in[0] == n->out || reader->in[1] == n->out)) return true;
    }
    return false;
}

static void free_if_done(compiler *c, entry *e, int now) {
    if (e->last_reader == now && (e->operand == NONE || c->operands[e->operand].kind == AB_READ))
        free_tile(c, e);
}

static int place_result(compiler *c, entry *result, int now) {
    bool in_memory =
        result->operand != NONE &&
        (ab_has(result->value->node, AB_REDUCES) ||
         (is_direct(c, result->operand) && !overwrites_too_soon(c, result->operand, now)));
    if (in_memory)
        result->reg = result->operand;
    else
        give_tile(c, result);
    return result->reg;
}

static int loaded(compiler *c, const ab_value *value) {
    if (!value) return NONE;
    entry *e = entry_of(c, value);
    load(c, e);
    return e->reg;
}

static void compile_compound(compiler *c, const ab_compound_match *match, int now) {
    ab_compound *compound = AB_ALLOC(c->t->g, ab_compound, 1);
    compound->kind = match->kind;
    compound->cap = c->nodes[now]->attr->index ? (float)c->nodes[now]->attr->index : INFINITY;
    for (int k = 0; k < AB_COMPOUND_SCALARS; k++)
        compound->scalars[k] = loaded(c, match->scalars[k]);
    for (int k = 0; k < AB_COMPOUND_VECTORS; k++)
        compound->vectors[k] = loaded(c, match->vectors[k]);
    for (int k = 0; k < AB_COMPOUND_VECTORS && match->vectors[k]; k++)
        free_if_done(c, entry_of(c, match->vectors[k]), now);
    for (int k = 0; k < AB_COMPOUND_RESULTS && match->results[k]; k++)
        compound->results[k] = place_result(c, entry_of(c, match->results[k]), now);
    const entry *weight = entry_of(c, match->results[0]);
    compound->streams = match->results[1] && weight->reg == weight->operand && c->t->threads > 1 &&
                        ab_streaming_repays(ab_bytes(&weight->value->type));
    emit(c, (ab_instruction){c->t->isa->sweep[AB_DO_COMPOUND], .compound = compound});
}

static void compile_node(compiler *c, int now) {
    const ab_node *n = c->nodes[now];
    entry *result = entry_of(c, n->out), *in[3];
    if (result->match && result->match->results[0] == n->out)
        compile_compound(c, result->match, now);
    if (result->absorbed || result->match) return;
    int count, op = gather_inputs(c, n, in, &count);
    ab_instruction ins = {.op = n->op,
                          .from = n->in[n->in_count - 1]->type.dtype,
                          .to = n->out->type.dtype,
                          .index = n->attr->index};
    AB_ASSUME(count >= 1 && count <= 3);
    ins.run = choose_loop(c, op, n, &ins);
    for (int k = 0; k < count; k++) load(c, in[k]);
    for (int k = 0; k < 3; k++) ins.in[k] = k < count ? in[k]->reg : ins.in[k - 1];
    if (n->op == AB_OP_RANDOM) ins.in[1] = result->position;
    for (int k = 0; k < count; k++) free_if_done(c, in[k], now);
    ins.out = place_result(c, result, now);
    emit(c, ins);
    if (needs_rounding(c, result, now))
        emit(c, (ab_instruction){
                    ab_round_to_halves, ins.out, {ins.out, ins.out, ins.out}, .to = ins.to});
}

static void compile_code(compiler *c) {
    find_compounds(c);
    absorb_products(c);
    for (entry *e = c->entries; e < c->entries + c->entry_count; e++) {
        const ab_operand *o = e->operand == NONE ? NULL : &c->operands[e->operand];
        if (o && o->kind == AB_READ && !o->moves) load(c, e);
    }
    c->s->prologue = c->s->length;
    for (int i = 0; i < c->node_count; i++) compile_node(c, i);
    for (entry *e = c->entries; e < c->entries + c->entry_count; e++)
        if (e->operand != NONE && c->operands[e->operand].kind == AB_WRITTEN &&
            e->reg != e->operand)
            emit_transfer(c, e->operand, e->reg, e->operand, AB_DO_STORE_BOOL);
}

static void *keep(const ab_target *t, const void *items, int count, size_t size) {
    return ab_need(t->g, ab_arena_copy(&t->g->arena, items, (size_t)count * size));
}

// With `block_cols`, the first node of the body is the layer, and the rest is its epilogue.
static const ab_sweep *compile(const ab_target *t, const ab_node *n, int64_t block_cols) {
    compiler c;
    ab_sweep *s = AB_ALLOC(t->g, ab_sweep, 1);
    c.t = t;
    c.s = s;
    c.entry_count = c.slot_count = 0;
    c.nodes = n->body ? (const ab_node *const *)n->body->nodes + (block_cols > 0) : &n;
    c.node_count = n->body ? (int)n->body->count - (block_cols > 0) : 1;
    s->operands = c.operands;

    const ab_node *head = ab_head(n);
    const ab_type *shape = ab_has(head, AB_REDUCES) ? &head->in[0]->type : &head->out->type;
    int order[AB_MAX_RANK];
    if (block_cols) {
        entry_of(&c, head->out)->reg = add_operand(&c, AB_PRODUCED, head->out, shape->rank);
        ab_fixed_order(head, -1, order);
    } else {
        choose_order(n, shape, order);
    }
    find_operands(&c, n, shape->rank);
    ab_shape_sweep(t, s, shape, order, block_cols, c.node_count + s->operand_count);
    compile_code(&c);

    s->operands = keep(t, c.operands, s->operand_count, sizeof *c.operands);
    s->temporaries = keep(t, c.temporaries, s->temporary_count, sizeof *c.temporaries);
    s->code = keep(t, c.code, s->length, sizeof *c.code);
    return s;
}

ab_kernel ab_plan_sweep(const ab_target *t, const ab_node *n) {
    const ab_sweep *s = compile(t, n, 0);
    return (ab_kernel){.run = ab_run_sweep,
                       .plan = s,
                       .parallel = s->parallel,
                       .scratch_bytes = s->scratch_bytes,
                       .shared_bytes = (size_t)(s->accumulators * s->parts) * sizeof(double)};
}

const ab_sweep *ab_plan_epilogue(const ab_target *t, const ab_node *n, int64_t block_cols) {
    return n->body ? compile(t, n, block_cols) : NULL;
}

const ab_sweep *ab_plan_copy(const ab_target *t, const ab_value *from, const ab_value *whole,
                             const int64_t *start, const int64_t *step) {
    static const ab_attr none;
    ab_value part = *whole, *in = (ab_value *)from;
    ab_node copy = {
        .op = AB_OP_COPY, .in_count = 1, .out_count = 1, .in = &in, .out = &part, .attr = &none};
    part.type = from->type;
    part.node = &copy;
    for (int i = 0; i < part.type.rank; i++) {
        part.offset += start[i] * whole->stride[i];
        if (part.type.dim[i] > 1) part.stride[i] *= step[i];
    }
    return compile(t, &copy, 0);
}
