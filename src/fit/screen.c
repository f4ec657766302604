#include "fit/screen.h"

#include <math.h>

#include "base/element.h"

enum { IGNORED_LABEL = -100, SUSPECTS_PER_COLUMN = 3 };

// Whether only some values are valid in the column.
static bool is_restricted(const ab_column *column, abele_loss loss) {
    if (column->type.rank == 0) return false;
    if (column->port.name) return !ab_is_float(column->port.dtype);
    return loss == ABELE_LOSS_CROSS_ENTROPY || loss == ABELE_LOSS_BINARY_CROSS_ENTROPY;
}

// Lists the samples with the lowest value, the highest, and one that is not a whole number.
static size_t find_suspects(const ab_column *column, abele_loss loss, int64_t *rows) {
    bool may_ignore = !column->port.name && loss == ABELE_LOSS_CROSS_ENTROPY;
    int64_t at[SUSPECTS_PER_COLUMN] = {-1, -1, -1};
    double lowest = INFINITY, highest = -INFINITY;
    size_t size = abele_dtype_size(column->type.dtype);
    for (int64_t i = 0, count = ab_elements(&column->type); i < count; i++) {
        double value = ab_load_real(column->data, column->type.dtype, i);
        size_t read = (size_t)(i + 1) * size;
        if (read % AB_COLUMN_SLAB_BYTES == 0)
            ab_release_column(column, read - AB_COLUMN_SLAB_BYTES, AB_COLUMN_SLAB_BYTES);
        if (may_ignore && value == IGNORED_LABEL) continue;
        if (value < lowest) lowest = value, at[0] = i;
        if (value > highest) highest = value, at[1] = i;
        if (isnan(value) || (at[2] < 0 && value != floor(value))) at[2] = i;
    }
    size_t found = 0;
    for (size_t i = 0; i < AB_LEN(at); i++)
        if (at[i] >= 0) rows[found++] = at[i] / ab_dim_product(&column->type, 1, column->type.rank);
    return found;
}

// Evaluates a full batch that repeats the samples, so that one program serves every try.
static abele_status try_samples(abele_session *session, ab_batches *batches, const int64_t *rows,
                                int64_t count, int64_t *order, abele_error *err) {
    for (int64_t i = 0; i < batches->size; i++) order[i] = rows[i % count];
    ab_batches_select(batches, order, 0);
    abele_metrics metrics;
    abele_status status = abele_session_evaluate(session, batches->inputs, batches->input_count,
                                                 batches->target, &metrics, err);
    return status == ABELE_NOT_FINITE ? ABELE_OK : status; // training reports that, with its step
}

abele_status ab_screen(abele_session *session, ab_batches *batches, ab_arena *arena,
                       abele_error *err) {
    abele_loss loss = abele_session_options(session)->loss;
    int64_t *rows = AB_NEW(arena, int64_t, SUSPECTS_PER_COLUMN * batches->column_count);
    int64_t *order = AB_NEW(arena, int64_t, (size_t)batches->size);
    if (!rows || !order) return ab_no_memory(err);
    int64_t count = 0;
    for (size_t i = 0; i < batches->column_count; i++)
        if (is_restricted(&batches->columns[i], loss))
            count += (int64_t)find_suspects(&batches->columns[i], loss, rows + count);

    // All at once is enough to clear good data.
    if (count > 0 && count <= batches->size &&
        try_samples(session, batches, rows, count, order, err) == ABELE_OK)
        return ABELE_OK;
    for (int64_t i = 0; i < count; i++) {
        abele_status status = try_samples(session, batches, &rows[i], 1, order, err);
        if (status == ABELE_INVALID) ab_error_context(err, "sample %" PRId64, rows[i]);
        AB_TRY(status);
    }
    return ABELE_OK;
}

void ab_explain_not_finite(const ab_batches *batches, const int64_t *order, int64_t first,
                           abele_error *err) {
    for (size_t c = 0; err && c < batches->column_count; c++) {
        const ab_column *column = &batches->columns[c];
        if (column->type.rank == 0) continue;
        const abele_tensor *batch = &batches->inputs[c];
        int64_t width = ab_dim_product(&column->type, 1, column->type.rank);
        for (int64_t i = 0; i < batch->shape[0] * width; i++) {
            double value = ab_load_real(batch->data, batch->dtype, i);
            if (isfinite(value)) continue;
            abele_error cause = *err;
            ab_set_error(err, cause.status, "%s; sample %" PRId64 " of array '%s' holds %s",
                         cause.message, order ? order[first + i / width] : first + i / width,
                         column->name, isnan(value) ? "NaN" : "an infinity");
            return;
        }
    }
}
