// Running micro-batches through the stages: one forward, one backward in turn.
//
// Neighbours tell each other, before every transfer, the first micro-batch that they know to have
// failed. From that one on nothing is computed or sent, but all keep to the schedule. So no stage
// waits in vain, and the micro-batches before a failure are complete on all of them.
#include <stdio.h>
#include <string.h>

#include "api/session_ahead.h"
#include "api/session_ranks.h"
#include "api/session_stages.h"
#include "base/random.h"

// The results of so many bytes may wait for the caller, unless the pipeline would not fill.
#define MOST_RESULT_BYTES ((size_t)256 << 20)

enum { NONE = -1 };

abele_status ab_open_pipeline(abele_session *s, abele_error *err) {
    if (!s->chain) return ABELE_OK;
    if (abele_job_size(s->chain) > AB_MAX_STAGES)
        return ab_fail(err, ABELE_UNSUPPORTED, "a pipeline has at most %d stages, not %d",
                       AB_MAX_STAGES, abele_job_size(s->chain));
    s->pipeline = AB_NEW(&s->arena, ab_pipeline, 1);
    return s->pipeline ? ABELE_OK : ab_no_memory(err);
}

static void free_block(const ab_block *block) { ab_buffer_free(block->data, block->bytes); }

void ab_close_pipeline(abele_session *s) {
    ab_pipeline *p = s->pipeline;
    if (!p) return;
    for (int i = 0; i < AB_MAX_STAGES; i++) {
        free_block(&p->slots[i].arena);
        free_block(&p->slots[i].inputs);
        ab_swap_close(&p->slots[i].file);
    }
    free_block(&p->outgoing);
    free_block(&p->gradients_in);
    free_block(&p->gradients_out);
    free_block(&p->chunk);
    free_block(&p->results);
}

typedef struct {
    abele_session *s;
    ab_pipeline *p;
    ab_staged *staged;
    ab_stage_share *stage;
    int stages;
    ab_supply_fn *supply;
    void *context;
    int64_t own_failure; // the micro-batch that p->failure is of, or p->count
} run;

// ---- Where things lie ----

static ab_slot *slot_of(const run *r, int64_t m) { return &r->p->slots[m % ab_slot_count(r->s)]; }

// A slot's inputs are what was received, the snapshots, and the feeds.
static char *snapshots_in(const run *r, const ab_slot *slot) {
    return (char *)slot->inputs.data + r->stage->received.bytes;
}

static char *feeds_in(const run *r, const ab_slot *slot) {
    return snapshots_in(r, slot) + r->stage->snapshots.bytes;
}

// The results of one stage are back to back, so that they travel at once.
static char *results_of(const ab_pipeline *p, int stage, int64_t m) {
    const ab_parcel *results = p->program->staged->stage.results;
    size_t at = (size_t)m * results[stage].bytes;
    for (int i = 0; i < stage; i++) at += (size_t)p->count * results[i].bytes;
    return (char *)p->results.data + at;
}

static void point_at(const ab_stage_share *stage, const ab_parcel *parcel, char *data) {
    for (size_t i = 0; i < parcel->count; i++)
        stage->memory.inputs[parcel->pieces[i].index] = data + parcel->pieces[i].offset;
}

static void pack(const run *r, const ab_parcel *parcel, char *to) {
    for (size_t i = 0; i < parcel->count; i++) {
        const ab_parcel_piece *piece = &parcel->pieces[i];
        memcpy(to + piece->offset, ab_at(r->staged->made[piece->index]), piece->bytes);
    }
}

// Saves the state that the forward pass changes, or puts it back.
static void copy_snapshots(const run *r, const ab_slot *slot, bool back) {
    const ab_parcel *parcel = &r->stage->snapshots;
    for (size_t i = 0; i < parcel->count; i++) {
        const ab_parcel_piece *piece = &parcel->pieces[i];
        char *copy = snapshots_in(r, slot) + piece->offset;
        char *state = r->s->memory.states[piece->state];
        memcpy(back ? state : copy, back ? copy : state, piece->bytes);
    }
}

// ---- One micro-batch ----

static abele_status run_half(const run *r, ab_slot *slot, bool forward, abele_error *err) {
    ab_stage_share *stage = r->stage;
    point_at(stage, &stage->received, slot->inputs.data);
    point_at(stage, &stage->snapshots, snapshots_in(r, slot));
    point_at(stage, &r->staged->feeds, feeds_in(r, slot));
    point_at(stage, &stage->gradients_in, r->p->gradients_in.data);
    stage->outgoing = r->p->outgoing.data;
    stage->memory.arena = slot->arena.data;
    stage->memory.arena_bytes = slot->arena.bytes;
    ab_program half = r->p->program->program;
    size_t split = r->staged->forward_kernels;
    half.kernels += forward ? 0 : split;
    half.kernel_count = forward ? split : half.kernel_count - split;
    half.write_count = forward ? 0 : half.write_count;
    stage->memory.activation_file = slot->file;
    abele_status status = ab_program_run(&half, r->s->device, &stage->memory, err);
    slot->file = stage->memory.activation_file;
    return status;
}

static abele_status take_feeds(const run *r, int64_t m, const ab_slot *slot, abele_error *err) {
    abele_session *s = r->s;
    const ab_compiled *c = r->p->program;
    ab_request request;
    if (m > 0) AB_TRY(r->supply(r->context, m, &request, err));
    if (m > 0) AB_TRY(ab_match_request(s, &request, err));
    if (!ab_program_suits(s, c, c->mode))
        return ab_fail(err, ABELE_INVALID, "the micro-batches in a pipeline differ in shape");
    for (size_t i = 0; i < s->feeds.count; i++) AB_TRY(ab_feed_input(s, i, &c->needed[i], err));
    const ab_parcel *feeds = &r->staged->feeds;
    for (const ab_parcel_piece *piece = feeds->pieces; piece < feeds->pieces + feeds->count;
         piece++)
        memcpy(feeds_in(r, slot) + piece->offset, s->memory.inputs[piece->index], piece->bytes);
    return ABELE_OK;
}

static abele_status go_forward(const run *r, int64_t m, abele_error *err) {
    ab_slot *slot = slot_of(r, m);
    AB_TRY(take_feeds(r, m, slot, err));
    copy_snapshots(r, slot, false);
    slot->micro_batch = m;
    return run_half(r, slot, true, err);
}

static abele_status go_backward(const run *r, int64_t m, abele_error *err) {
    AB_TRY(run_half(r, slot_of(r, m), false, err));
    pack(r, &r->stage->gradients_out, r->p->gradients_out.data);
    pack(r, &r->stage->results[r->stage->own], results_of(r->p, r->stage->own, m));
    return ABELE_OK;
}

static void compute(run *r, int64_t m, bool forward) {
    ab_pipeline *p = r->p;
    if (m == NONE || m >= p->failed) return;
    abele_error err = {.message = "a callback has failed"};
    ab_move_turn(r->s, p->program->mode, m);
    abele_status status = forward ? go_forward(r, m, &err) : go_backward(r, m, &err);
    ab_move_turn(r->s, p->program->mode, -m);
    if (status == ABELE_OK) return;
    p->failed = r->own_failure = m;
    p->failure = err;
    p->failure.status = status;
    p->is_spoilt |= !forward && r->stage->own < r->stages - 1;
}

// ---- The schedule ----

// Passes the activations of micro-batch `forward` down one link, and the gradients of `backward`
// up.
static abele_status trade(const run *r, int peer, int64_t forward, int64_t backward,
                          abele_error *err) {
    ab_pipeline *p = r->p;
    const ab_stage_share *stage = r->stage;
    if (peer < 0 || peer == r->stages || (forward == NONE && backward == NONE)) return ABELE_OK;
    int64_t heard;
    AB_TRY(ab_trade(r->s->chain, peer, AB_TAG_STAGE, &p->failed, sizeof heard, &heard, sizeof heard,
                    err));
    p->failed = ab_min64(p->failed, heard);
    bool down = forward != NONE && forward < p->failed,
         up = backward != NONE && backward < p->failed;
    if (peer > stage->own)
        return ab_trade(r->s->chain, peer, AB_TAG_STAGE, p->outgoing.data,
                        down ? stage->sent_bytes : 0, p->gradients_in.data,
                        up ? stage->gradients_in.bytes : 0, err);
    return ab_trade(
        r->s->chain, peer, AB_TAG_STAGE, p->gradients_out.data, up ? stage->gradients_out.bytes : 0,
        down ? slot_of(r, forward)->inputs.data : NULL, down ? stage->received.bytes : 0, err);
}

// A stage is as many forward passes ahead of its backward ones as there are stages after it.
static abele_status follow_schedule(run *r, abele_error *err) {
    int own = r->stage->own;
    int64_t count = r->p->count, lead = ab_min64(r->stages - 1 - own, count), backward = NONE;
    for (int64_t t = 0; t < count + lead; t++) {
        int64_t forward = t < count ? t : NONE;
        AB_TRY(trade(r, own - 1, forward, backward, err));
        compute(r, forward, true);
        backward = t < lead ? NONE : t - lead;
        AB_TRY(trade(r, own + 1, forward, backward, err));
        compute(r, backward, false);
    }
    return trade(r, own - 1, NONE, backward, err);
}

// ---- The start ----

static abele_status reserve(ab_block *block, size_t bytes, abele_error *err) {
    if (ab_buffer_reserve(&block->data, &block->bytes, bytes)) return ABELE_OK;
    return ab_fail(err, ABELE_NO_MEMORY, "out of memory: the pipeline needs %zu more bytes", bytes);
}

static abele_status take_memory(const run *r, abele_error *err) {
    ab_pipeline *p = r->p;
    const ab_stage_share *stage = r->stage;
    size_t each = 1;
    for (int i = 0; i < r->stages; i++) each += stage->results[i].bytes;
    p->count =
        ab_min64(p->count, ab_max64(4 * (int64_t)r->stages, (int64_t)(MOST_RESULT_BYTES / each)));
    for (int i = 0; i < ab_slot_count(r->s); i++) {
        p->slots[i].micro_batch = NONE;
        if (i >= p->count) continue;
        AB_TRY(reserve(&p->slots[i].arena, p->program->program.arena_bytes, err));
        AB_TRY(reserve(&p->slots[i].inputs,
                       stage->received.bytes + stage->snapshots.bytes + r->staged->feeds.bytes,
                       err));
    }
    AB_TRY(reserve(&p->outgoing, stage->sent_bytes, err));
    AB_TRY(reserve(&p->gradients_in, stage->gradients_in.bytes, err));
    AB_TRY(reserve(&p->gradients_out, stage->gradients_out.bytes, err));
    return reserve(&p->results, (size_t)p->count * each, err);
}

static abele_status prepare(run *r, int64_t count, abele_error *err) {
    abele_session *s = r->s;
    ab_request request;
    AB_TRY(ab_check_files_owned(&s->files, err));
    AB_TRY(r->supply(r->context, 0, &request, err));
    AB_TRY(ab_match_request(s, &request, err));
    AB_TRY(ab_find_program(s, request.mode, NULL, &r->p->program, err));
    r->staged = r->p->program->staged;
    r->stage = &r->staged->stage;
    int64_t until_update = ab_micro_batches(&s->options) - *ab_counter(s, AB_STATE_POSITION);
    r->p->count = request.mode == ABELE_STEP ? ab_min64(count, until_update) : count;
    return take_memory(r, err);
}

// Stages that run different programs would take each other's bytes for what they are not.
static abele_status agree_to_start(const run *r, abele_status status, abele_error *err) {
    static const char *const verbs[] = {"running", "evaluating", "training"};
    char doing[48] = "";
    uint64_t hash = 0;
    if (status == ABELE_OK) {
        const ab_compiled *c = r->p->program;
        snprintf(doing, sizeof doing, "%s %" PRId64 " of %.16s", verbs[c->mode], r->p->count,
                 c->feeds.count ? ab_shape_text(&c->feeds.at->type).text : "no input");
        hash = ab_mix(r->staged->signature + (uint64_t)*ab_counter(r->s, AB_STATE_POSITION));
    }
    return ab_roll_call(r->s->chain, doing, hash, status, err);
}

// ---- The end ----

static abele_status share_failure(const run *r, abele_error *err) {
    ab_pipeline *p = r->p;
    struct {
        int64_t failed, is_spoilt;
    } all[AB_MAX_STAGES];
    all[r->stage->own].failed = r->own_failure;
    all[r->stage->own].is_spoilt = p->is_spoilt;
    AB_TRY(ab_gather_bytes(r->s->chain, all, sizeof *all, err));
    int first = 0;
    for (int i = 0; i < r->stages; i++) {
        if (all[i].failed < all[first].failed) first = i;
        p->is_spoilt |= all[i].is_spoilt != 0;
    }
    p->failed = all[first].failed;
    if (p->failed == p->count) return ABELE_OK;
    return ab_broadcast_bytes(r->s->chain, &p->failure, sizeof p->failure, first, err);
}

// Takes back the forward passes from the one that failed on, the last first.
static void roll_back(const run *r) {
    const ab_pipeline *p = r->p;
    for (int64_t m = p->count; m-- > p->failed;) {
        if (slot_of(r, m)->micro_batch != m) continue;
        ab_move_turn(r->s, p->program->mode, m);
        copy_snapshots(r, slot_of(r, m), true);
        ab_move_turn(r->s, p->program->mode, -m);
    }
}

static abele_status run_all(run *r, int64_t count, abele_error *err) {
    ab_pipeline *p = r->p;
    abele_status prepared = prepare(r, count, err);
    AB_TRY(agree_to_start(r, prepared, err));
    AB_TRY(prepared);
    if (p->program->mode == ABELE_STEP) AB_TRY(ab_begin_training(r->s, err));
    AB_TRY(ab_refresh_copies(r->s, p->program, err));
    p->failed = r->own_failure = p->count;
    p->is_spoilt = false;
    p->has_stepped |= p->program->mode == ABELE_STEP;
    if (p->program->mode == ABELE_STEP) p->tracked = r->staged->tracked;
    AB_TRY(follow_schedule(r, err));
    AB_TRY(share_failure(r, err));
    roll_back(r);
    for (int i = 0; i < r->stages; i++)
        AB_TRY(ab_broadcast_bytes(r->s->chain, results_of(p, i, 0),
                                  (size_t)p->failed * r->stage->results[i].bytes, i, err));
    return ABELE_OK;
}

// ---- The caller's side ----

abele_status ab_run_ahead(abele_session *s, int64_t count, ab_supply_fn *supply, void *context,
                          abele_error *err) {
    ab_pipeline *p = s->pipeline;
    if (!p || p->taken < p->count || count < 1) return ABELE_OK;
    s->last_run = s->last_update = NULL;
    run r = {
        .s = s, .p = p, .stages = abele_job_size(s->chain), .supply = supply, .context = context};
    abele_status status = run_all(&r, count, err);
    p->taken = 0;
    if (status != ABELE_OK) p->count = 0;
    return status;
}

void ab_forget_ahead(abele_session *s) {
    ab_pipeline *p = s->pipeline;
    if (!p || p->taken == p->count) return;
    p->taken = p->count = 0;
    ab_abandon_batch(s);
}

static abele_status supply_one(void *context, int64_t ahead, ab_request *out, abele_error *err) {
    (void)ahead;
    (void)err;
    *out = *(const ab_request *)context;
    return ABELE_OK;
}

abele_status ab_take_micro_batch(abele_session *s, const ab_request *request, abele_error *err) {
    ab_pipeline *p = s->pipeline;
    AB_TRY(ab_run_ahead(s, 1, supply_one, (void *)request, err));
    if (p->taken == p->failed) {
        p->taken = p->count = 0;
        s->last_run = NULL;
        if (p->is_spoilt) ab_abandon_batch(s);
        if (err) *err = p->failure;
        return p->failure.status;
    }
    for (int i = 0; i < abele_job_size(s->chain); i++)
        p->program->staged->shown[i] = results_of(p, i, p->taken);
    p->taken++;
    s->last_run = p->program;
    return ABELE_OK;
}
