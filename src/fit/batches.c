#include "fit/batches.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "abele/suggest.h"
#include "base/names.h"
#include "base/pages.h"
#include "fit/npy.h"

// ---- Matching arrays to inputs ----

typedef struct {
    const abele_data *data;
    ab_names by_name;
    const abele_tensor **by_position; // all the arrays, or NULL if they match by name
    const abele_tensor *target;       // may be found even where it is not needed
    const abele_tensor **others;      // the arrays of numbers besides the target
    size_t other_count;
} catalogue;

static const char *name_of(const abele_tensor *array) {
    return array->name ? array->name : "(unnamed)";
}

typedef struct {
    char text[1024];
} array_list;

static array_list list_arrays(const abele_data *data) {
    AB_ASSUME(data->arrays || !data->count);
    array_list list = {"no arrays"};
    size_t at = 0;
    for (size_t i = 0; i < data->count && at < sizeof list.text; i++) {
        const abele_tensor *array = &data->arrays[i];
        at += (size_t)snprintf(list.text + at, sizeof list.text - at, "%s'%s' %s", i ? ", " : "",
                               name_of(array), ab_ints_text(array->shape, array->rank).text);
    }
    return list;
}

static abele_status no_array(const abele_data *data, const char *name, const char *role,
                             abele_error *err) {
    ab_set_error(err, ABELE_INVALID, "no array is named '%s', for %s; it has %s", name, role,
                 list_arrays(data).text);
    abele_suggestion meant = {.word = name};
    for (size_t i = 0; i < data->count; i++) abele_suggest(&meant, data->arrays[i].name);
    abele_add_suggestion(err, &meant);
    return ABELE_INVALID;
}

// An archive that was packed again may hold arr_0, arr_1, ... in any order.
static abele_status index_arrays(catalogue *c, ab_arena *arena, abele_error *err) {
    const abele_data *data = c->data;
    for (size_t i = 0; i < data->count; i++) {
        const abele_tensor *array = &data->arrays[i];
        if (!array->name) continue;
        if (ab_names_get(&c->by_name, array->name))
            return ab_fail(err, ABELE_INVALID, "two arrays are named '%s'", array->name);
        if (!ab_names_put(&c->by_name, arena, array->name, array)) return ab_no_memory(err);
    }
    const abele_tensor **ordered = AB_NEW(arena, const abele_tensor *, data->count);
    if (!ordered) return ab_no_memory(err);
    for (size_t i = 0; i < data->count; i++) {
        char name[32];
        snprintf(name, sizeof name, "arr_%zu", i);
        ordered[i] = data->arrays[i].name ? ab_names_get(&c->by_name, name) : &data->arrays[i];
        if (!ordered[i]) return ABELE_OK;
    }
    c->by_position = ordered;
    return ABELE_OK;
}

static abele_status set_target_apart(catalogue *c, const char *target, size_t input_count,
                                     ab_arena *arena, abele_error *err) {
    const abele_data *data = c->data;
    c->target = ab_names_get(&c->by_name, target ? target : "y");
    if (!target && c->by_position && data->count == input_count + 1)
        c->target = c->by_position[input_count];
    c->others = AB_NEW(arena, const abele_tensor *, data->count);
    if (!c->others) return ab_no_memory(err);
    for (size_t i = 0; i < data->count; i++) {
        const abele_tensor *array = c->by_position ? c->by_position[i] : &data->arrays[i];
        if (array != c->target && array->dtype != AB_TEXT) c->others[c->other_count++] = array;
    }
    return ABELE_OK;
}

static const abele_tensor *find_input(const catalogue *c, const char *name, size_t index,
                                      const ab_batches *batches) {
    const abele_tensor *named = ab_names_get(&c->by_name, name);
    if (named) return named;
    bool only_input = batches->input_count == 1;
    if ((c->by_position || only_input) && c->other_count == batches->input_count)
        return c->others[index];
    // With no loss to feed, an array is not a target just because of its name.
    return only_input && !batches->target && c->data->count == 1 ? c->data->arrays : NULL;
}

static abele_status set_column(ab_batches *batches, size_t index, const abele_tensor *array,
                               abele_error *err) {
    ab_column *column = &batches->columns[index];
    AB_TRY(ab_tensor_type(array, &column->type, err));
    column->name = name_of(array);
    column->data = array->data;
    if (!array->data && ab_elements(&column->type) > 0)
        return ab_fail(err, ABELE_INVALID, "array '%s' has no data", column->name);
    batches->inputs[index] = ab_tensor_view(column->port.name, &column->type, array->data);
    return ABELE_OK;
}

abele_status ab_batches_match(const abele_model *model, const abele_data *data, const char *target,
                              bool needs_target, ab_arena *arena, ab_batches *out,
                              abele_error *err) {
    if (data->count && !data->arrays) return ab_fail(err, ABELE_INVALID, "its arrays are NULL");
    size_t count = 0;
    for (abele_port port; abele_model_input(model, count, &port);) count++;
    *out = (ab_batches){
        .columns = AB_NEW(arena, ab_column, count + 1),
        .column_count = count + needs_target,
        .input_count = count,
        .inputs = AB_NEW(arena, abele_tensor, count + 1),
    };
    if (!out->columns || !out->inputs) return ab_no_memory(err);

    catalogue c = {.data = data};
    AB_TRY(index_arrays(&c, arena, err));
    AB_TRY(set_target_apart(&c, target, count, arena, err));
    if (needs_target) {
        if (!c.target) return no_array(data, target ? target : "y", "the target", err);
        AB_TRY(set_column(out, count, c.target, err));
        out->target = &out->inputs[count];
    }
    for (size_t i = 0; i < count; i++) {
        abele_port *port = &out->columns[i].port;
        abele_model_input(model, i, port);
        const abele_tensor *array = find_input(&c, port->name, i, out);
        if (!array) return no_array(data, port->name, "that input", err);
        AB_TRY(set_column(out, i, array, err));
    }
    return ABELE_OK;
}

// ---- Cutting ----

static size_t sample_bytes(const ab_type *type) {
    return (size_t)ab_dim_product(type, 1, type->rank) * abele_dtype_size(type->dtype);
}

int64_t ab_batches_fixed_size(const ab_batches *batches) {
    for (size_t i = 0; i < batches->input_count; i++) {
        const ab_column *column = &batches->columns[i];
        const abele_port *port = &column->port;
        // An array of another rank is the session's to refuse, with both shapes.
        if (port->rank > 0 && port->rank == column->type.rank && port->shape[0] > 1)
            return port->shape[0];
    }
    return 0;
}

static abele_status count_samples(ab_batches *batches, abele_error *err) {
    const ab_column *first = NULL;
    for (size_t i = 0; i < batches->column_count; i++) {
        const ab_column *column = &batches->columns[i];
        if (column->type.rank == 0) continue;
        if (!first) first = column;
        if (column->type.dim[0] != first->type.dim[0])
            return ab_fail(err, ABELE_INVALID,
                           "array '%s' has %" PRId64 " samples, but '%s' has %" PRId64, first->name,
                           first->type.dim[0], column->name, column->type.dim[0]);
    }
    if (!first) return ab_fail(err, ABELE_INVALID, "no input has an axis of samples");
    batches->samples = first->type.dim[0];
    if (batches->samples == 0)
        return ab_fail(err, ABELE_INVALID, "it is empty: array '%s' has shape %s", first->name,
                       ab_shape_text(&first->type).text);
    return ABELE_OK;
}

static abele_status check_fixed_size(int64_t fixed, int64_t size, int64_t samples,
                                     abele_error *err) {
    static const char advice[] = "or export the model with a batch of 1 or a free batch dimension";
    if (size && size != fixed)
        return ab_fail(err, ABELE_INVALID,
                       "the model takes only batches of %" PRId64 ", not of %" PRId64
                       "; use that size, %s",
                       fixed, size, advice);
    if (samples % fixed)
        return ab_fail(err, ABELE_INVALID,
                       "the model takes only batches of %" PRId64 ", and %" PRId64
                       " samples leave %" PRId64 " over; use a multiple of %" PRId64 " samples, %s",
                       fixed, samples, samples % fixed, fixed, advice);
    return ABELE_OK;
}

static size_t most_resident_bytes(const abele_session *session) {
    enum { SHARE_OF_BUDGET = 16 };
    size_t share = abele_session_options(session)->memory.budget / SHARE_OF_BUDGET;
    return ab_min_size(ab_max_size(share, AB_ALIGNED_BYTES), AB_STREAMED_BYTES);
}

abele_status ab_batches_cut(const abele_session *session, ab_batches *batches, int64_t size,
                            ab_arena *arena, abele_error *err) {
    if (size < 0) return ab_fail(err, ABELE_INVALID, "batch size %" PRId64 " is negative", size);
    AB_TRY(count_samples(batches, err));
    int64_t fixed = ab_batches_fixed_size(batches);
    bool resizes = abele_session_options(session)->loss != ABELE_LOSS_NONE;
    if (fixed && !resizes) AB_TRY(check_fixed_size(fixed, size, batches->samples, err));
    if (!size) size = fixed ? fixed : ABELE_DEFAULT_BATCH_SIZE;
    batches->size = ab_min64(size, batches->samples);
    for (size_t i = 0; i < batches->column_count; i++) {
        ab_column *column = &batches->columns[i];
        if (column->type.rank == 0) continue;
        column->streams = ab_bytes(&column->type) > most_resident_bytes(session);
        column->gathered =
            ab_arena_alloc(arena, (size_t)batches->size, sample_bytes(&column->type));
        if (column->streams && !batches->picks)
            batches->picks = AB_NEW(arena, ab_pick, (size_t)batches->size);
        if (!column->gathered || (column->streams && !batches->picks)) return ab_no_memory(err);
    }
    return ABELE_OK;
}

void ab_batches_touch(const ab_batches *batches) {
    enum { PAGE = 4096 };
    for (size_t i = 0; i < batches->column_count; i++) {
        const ab_column *column = &batches->columns[i];
        const volatile char *data = column->data;
        size_t bytes = column->streams ? 0 : ab_bytes(&column->type);
        for (size_t at = 0; at < bytes; at += PAGE) (void)data[at];
    }
}

// Reading one small sample maps many pages, and a release of so little would be passed over.
void ab_release_column(const ab_column *column, size_t from, size_t bytes) {
    enum { LEAST = 1 << 16 };
    if (!column->streams) return;
    if (bytes < LEAST) bytes = LEAST;
    size_t last = ab_bytes(&column->type) - bytes;
    ab_pages_release(column->data + (from < last ? from : last), bytes);
}

static void gather(const ab_column *column, size_t to, size_t from, size_t bytes) {
    memcpy(column->gathered + to, column->data + from, bytes);
    ab_release_column(column, from, bytes);
}

static int by_sample(const void *a, const void *b) {
    int64_t x = ((const ab_pick *)a)->sample, y = ((const ab_pick *)b)->sample;
    return (x > y) - (x < y);
}

// The picks are in the order of the file, so that neighbours share a release.
static void gather_picks(const ab_column *column, const ab_pick *picks, int64_t count,
                         size_t bytes) {
    size_t held = (size_t)picks->sample * bytes;
    for (const ab_pick *p = picks; p < picks + count; p++) {
        size_t from = (size_t)p->sample * bytes;
        memcpy(column->gathered + (size_t)p->row * bytes, column->data + from, bytes);
        size_t next = p + 1 < picks + count ? (size_t)p[1].sample * bytes : SIZE_MAX;
        if (next - held < AB_COLUMN_SLAB_BYTES) continue;
        ab_release_column(column, held, from + bytes - held);
        held = next;
    }
}

void ab_batches_select(ab_batches *batches, const int64_t *order, int64_t first) {
    int64_t count = ab_batches_size_at(batches, first);
    ab_pick *picks = order && count > 0 ? batches->picks : NULL;
    for (int64_t row = 0; picks && row < count; row++)
        picks[row] = (ab_pick){order[first + row], row};
    if (picks) qsort(picks, (size_t)count, sizeof *picks, by_sample);
    for (size_t i = 0; i < batches->column_count; i++) {
        const ab_column *column = &batches->columns[i];
        if (column->type.rank == 0) continue;
        batches->inputs[i].shape[0] = count;
        size_t bytes = sample_bytes(&column->type);
        if (bytes == 0) continue;
        batches->inputs[i].data = column->gathered;
        if (picks && column->streams)
            gather_picks(column, picks, count, bytes);
        else if (order)
            for (int64_t row = 0; row < count; row++)
                gather(column, (size_t)row * bytes, (size_t)order[first + row] * bytes, bytes);
        else if (column->streams && column->gathered)
            gather(column, 0, (size_t)first * bytes, (size_t)count * bytes);
        else
            batches->inputs[i].data = column->data + (size_t)first * bytes;
    }
}
