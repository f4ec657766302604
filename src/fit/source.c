#include "fit/source.h"

#include <string.h>

#include "api/session_ranks.h"
#include "base/random.h"
#include "fit/resume.h"
#include "fit/screen.h"

static ab_shared_batch batch_at(ab_source *s, int64_t first) {
    return (ab_shared_batch){s->session, &s->batches,       s->order, first,
                             s->rounds,  s->loader != NULL, false};
}

ab_shared_batch ab_source_sample(ab_source *s) { return batch_at(s, 0); }

static abele_status match(const ab_source *s, const abele_data *data, int64_t batch_size,
                          ab_arena *arena, ab_batches *out, abele_error *err) {
    bool needs_target = s->session->options.loss != ABELE_LOSS_TENSOR;
    AB_TRY(ab_batches_match(s->session->model, data, s->target, needs_target, arena, out, err));
    return ab_batches_cut(s->session, out, batch_size, arena, err);
}

static abele_status compile_at(ab_source *s, int64_t first, abele_error *err) {
    ab_shared_batch batch = batch_at(s, first);
    return ab_compile_shares(&batch, s->mode, NULL, err);
}

// ---- Arrays ----

// The screen works with batches of one share.
static abele_status screen(ab_source *s, abele_error *err) {
    ab_shared_batch batch = batch_at(s, 0);
    s->batches.size = ab_ceil_div(s->stride, ab_share_count(&batch));
    abele_status status = ab_screen(s->session, &s->batches, &s->arena, err);
    s->batches.size = s->stride;
    return status;
}

static abele_status open_arrays(ab_source *s, const abele_data *data, int64_t batch_size,
                                abele_error *err) {
    AB_TRY(match(s, data, batch_size, &s->arena, &s->batches, err));
    s->extent = s->batches.samples;
    s->stride = s->batches.size;
    ab_batches_touch(&s->batches);
    return ABELE_OK;
}

static abele_status compile_for_arrays(ab_source *s, abele_error *err) {
    AB_TRY(compile_at(s, 0, err));
    int64_t left_over = s->extent % s->stride;
    abele_status status = left_over ? compile_at(s, s->extent - left_over, err) : ABELE_OK;
    if (status == ABELE_UNSUPPORTED && s->mode == ABELE_STEP) {
        s->fills_last_batch = true;
    } else if (status != ABELE_OK) {
        ab_error_context(err, "the last batch, of %" PRId64, left_over);
        return status;
    }
    return screen(s, err);
}

abele_status ab_source_shuffle(ab_source *s, uint64_t seed, int64_t epoch, abele_error *err) {
    if (s->loader) return ABELE_OK;
    if (!s->order) s->order = AB_NEW(&s->arena, int64_t, (size_t)s->extent);
    if (!s->order) return ab_no_memory(err);
    uint64_t key = ab_random_bits(seed, (uint64_t)epoch);
    for (int64_t i = 0; i < s->extent; i++) {
        uint64_t other = ab_random_bits(key, (uint64_t)i) % (uint64_t)(i + 1);
        s->order[i] = s->order[other];
        s->order[other] = i;
    }
    return ABELE_OK;
}

// ---- A loader ----

// The loop looks at the last batch once more when the loader has ended, or failed.
static abele_status copy_batch(const ab_source *s, const abele_data *given, ab_arena *arena,
                               ab_batches *out, abele_error *err) {
    AB_TRY(match(s, given, INT64_MAX, arena, out, err));
    for (size_t i = 0; i < out->column_count; i++) {
        ab_column *column = &out->columns[i];
        size_t bytes = ab_bytes(&column->type);
        if (!column->gathered) column->gathered = ab_arena_alloc(arena, bytes, 1);
        column->name = ab_arena_string(arena, column->name);
        if (!column->gathered || !column->name) return ab_no_memory(err);
        if (bytes) memcpy(column->gathered, column->data, bytes);
        out->inputs[i].data = column->data = column->gathered;
        column->gathered = NULL;
    }
    return ABELE_OK;
}

static abele_status load_here(ab_source *s, abele_error *err) {
    abele_data given = {0};
    abele_error cause = {.message = "the loader failed"};
    abele_status status = s->loader->load(s->loader->context, s->epoch, s->index, &given, &cause);
    if (status != ABELE_OK) return ab_fail(err, status, "%.2000s", cause.message);
    s->gave_here = given.count > 0;
    if (!s->gave_here) return ABELE_OK;
    ab_arena arena = {0};
    ab_batches batches;
    status = copy_batch(s, &given, &arena, &batches, err);
    ab_arena_free(status == ABELE_OK ? &s->batch_arena : &arena);
    AB_TRY(status);
    s->batch_arena = arena;
    s->batches = batches;
    return ABELE_OK;
}

static abele_status load(ab_source *s, int64_t epoch, int64_t index, abele_error *err) {
    if (epoch == s->epoch && index == s->index) return ABELE_OK;
    // A rank that has run out is not asked again in that epoch.
    bool has_ended = epoch == s->epoch && !s->gave_here;
    s->epoch = epoch;
    s->index = index;
    abele_status status = has_ended ? ABELE_OK : load_here(s, err);
    if (status != ABELE_OK)
        ab_error_context(err, "batch %" PRId64 " of epoch %" PRId64, index + 1, epoch);
    else if (index == 0 && !s->gave_here)
        status = ab_fail(err, ABELE_INVALID, "it has no batches in epoch %" PRId64, epoch);
    double sums[AB_TALLIES] = {s->gave_here};
    AB_TRY(ab_add_up(s->session->world, "loading a batch", sums, status, err));
    s->gave = sums[0] > 0;
    if (!s->session->chain) return ABELE_OK;
    const char *text =
        s->gave_here ? ab_describe_data(&s->batches, true, &s->batch_arena) : "no batch";
    status = ab_compare_ranks(s->session->chain, "the batch of a pipeline", text, err);
    return abele_job_agree(s->session->world, status, err);
}

static abele_status open_loader(ab_source *s, const abele_data *data, int64_t batch_size,
                                abele_error *err) {
    const abele_loader *loader = s->loader = data->loader;
    if (data->count) return ab_fail(err, ABELE_INVALID, "it has both arrays and a loader");
    if (!loader->load) return ab_fail(err, ABELE_INVALID, "the loader's function is NULL");
    if (loader->length < 0)
        return ab_fail(err, ABELE_INVALID, "a loader cannot have %" PRId64 " batches",
                       loader->length);
    if (batch_size)
        return ab_fail(err, ABELE_INVALID,
                       "it comes in batches already, so the batch size %" PRId64 " does not apply",
                       batch_size);
    int64_t longest = loader->length ? loader->length : INT64_MAX;
    AB_TRY(abele_job_all_reduce(s->session->world, &longest, 1, ABELE_INT64, ABELE_MAX, err));
    s->extent = longest == INT64_MAX ? 0 : longest;
    s->stride = 1;
    return ABELE_OK;
}

static abele_status compile_for_loader(ab_source *s, int64_t epoch, abele_error *err) {
    if (epoch == 0) return ABELE_OK;
    AB_TRY(load(s, epoch, 0, err));
    return compile_at(s, 0, err);
}

// ---- Either ----

static bool is_input(const abele_model *model, const char *name) {
    abele_port port;
    for (size_t i = 0; abele_model_input(model, i, &port); i++)
        if (strcmp(port.name, name) == 0) return true;
    return false;
}

abele_status ab_source_open(ab_source *s, const abele_data *data, int64_t batch_size,
                            abele_error *err) {
    if (!data) return ab_fail(err, ABELE_INVALID, "%s is NULL", s->what);
    if (s->session->options.loss == ABELE_LOSS_TENSOR && s->target &&
        !is_input(s->session->model, s->target))
        return ab_fail(err, ABELE_INVALID,
                       "the loss is a tensor of the model and takes no target, but '%s' is named "
                       "as one; arrays match the model's inputs by name",
                       s->target);
    abele_status status = data->loader ? open_loader(s, data, batch_size, err)
                                       : open_arrays(s, data, batch_size, err);
    if (status != ABELE_OK) ab_error_context(err, "%s", s->what);
    return status;
}

abele_status ab_source_compile(ab_source *s, int64_t epoch, abele_error *err) {
    abele_status status =
        s->loader ? compile_for_loader(s, epoch, err) : compile_for_arrays(s, err);
    if (status != ABELE_OK) ab_error_context(err, "%s", s->what);
    return status;
}

void ab_source_close(ab_source *s) {
    ab_arena_free(&s->batch_arena);
    ab_arena_free(&s->arena);
}

abele_status ab_source_take(ab_source *s, int64_t epoch, int64_t done, ab_shared_batch *out,
                            int64_t *units, abele_error *err) {
    if (!s->loader) {
        *units = ab_batches_size_at(&s->batches, done);
        *out = batch_at(s, s->fills_last_batch ? ab_min64(done, s->extent - s->stride) : done);
        return ABELE_OK;
    }
    abele_status status = load(s, epoch, done, err);
    if (status != ABELE_OK) ab_error_context(err, "%s", s->what);
    *units = s->gave;
    *out = batch_at(s, 0);
    out->is_empty = !s->gave_here;
    return status;
}

const char *ab_source_describe(ab_source *s, bool in_order) {
    if (s->text) return s->text;
    if (!s->loader)
        s->text = ab_describe_data(&s->batches, in_order, &s->arena);
    else if (s->extent)
        s->text = ab_arena_printf(&s->arena, "a loader of %" PRId64 " batches", s->extent);
    else
        s->text = "a loader";
    return s->text;
}
