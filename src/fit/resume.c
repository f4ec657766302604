#include "fit/resume.h"

#include <stddef.h>
#include <string.h>

static const char data_key[] = "training data";

// Each is 64 bits wide, and is noted by them.
static const struct {
    const char *key;
    size_t offset;
    uint64_t most;
} members[] = {
    {"epochs done", offsetof(ab_position, epochs_done), INT64_MAX / 2},
    {"samples done", offsetof(ab_position, samples_done), AB_MAX_ELEMENTS},
    {"steps done", offsetof(ab_position, steps_done), INT64_MAX / 2},
    {"batch size", offsetof(ab_position, batch_size), AB_MAX_ELEMENTS},
    {"shuffling seed", offsetof(ab_position, seed), UINT64_MAX},
    {"first learning rate", offsetof(ab_position, first_rate), UINT64_MAX},
    {"learning rate", offsetof(ab_position, rate), UINT64_MAX},
    {"mean loss", offsetof(ab_position, training.loss), UINT64_MAX},
    {"mean accuracy", offsetof(ab_position, training.accuracy), UINT64_MAX},
    {"terms of the means", offsetof(ab_position, training.count), UINT64_MAX},
    {"best epoch", offsetof(ab_position, best.epoch), INT64_MAX / 2},
    {"best epoch's loss", offsetof(ab_position, best.metrics.loss), UINT64_MAX},
    {"best epoch's accuracy", offsetof(ab_position, best.metrics.accuracy), UINT64_MAX},
    {"best epoch's terms", offsetof(ab_position, best.metrics.count), UINT64_MAX},
    {"last improvement", offsetof(ab_position, mark.epoch), INT64_MAX / 2},
    {"last improvement's loss", offsetof(ab_position, mark.metrics.loss), UINT64_MAX},
    {"last improvement's accuracy", offsetof(ab_position, mark.metrics.accuracy), UINT64_MAX},
};

// An array that is too large to hold is known by evenly spaced pieces.
static uint64_t hash_column(const ab_column *column) {
    enum { PIECES = 1024, PIECE_BYTES = 4096 };
    size_t bytes = ab_bytes(&column->type);
    bool is_whole = bytes <= AB_STREAMED_BYTES;
    size_t piece = is_whole ? AB_COLUMN_SLAB_BYTES : PIECE_BYTES;
    size_t stride = is_whole ? piece : (bytes - piece) / (PIECES - 1);
    uint64_t hash = 0;
    for (size_t from = 0; from < bytes && from < PIECES * stride; from += stride) {
        size_t length = ab_min_size(bytes - from, piece);
        hash = ab_hash_bytes(hash, column->data + from, length);
        ab_release_column(column, from, length);
    }
    return hash;
}

const char *ab_describe_data(const ab_batches *batches, bool in_order, ab_arena *arena) {
    const char *text = in_order ? "in order" : "shuffled";
    for (size_t i = 0; text && i < batches->column_count; i++) {
        const ab_column *column = &batches->columns[i];
        text = ab_arena_printf(arena, "%s; %s %s with the hash %016" PRIx64, text,
                               column->port.name ? column->port.name : "the target",
                               ab_type_text(&column->type).text, hash_column(column));
    }
    return text;
}

abele_status ab_save_position(abele_session *session, const ab_position *position, const char *data,
                              const ab_state_file *more, const char *path, abele_error *err) {
    ab_arena arena = {0};
    ab_note *notes = AB_NEW(&arena, ab_note, 1 + AB_LEN(members) + more->note_count);
    if (!notes) return ab_no_memory(err);
    ab_state_file all = {.notes = notes, .copies = more->copies, .count = more->count};
    notes[all.note_count++] = (ab_note){data_key, data};
    for (size_t i = 0; i < AB_LEN(members); i++) {
        uint64_t bits;
        memcpy(&bits, (const char *)position + members[i].offset, sizeof bits);
        notes[all.note_count++] = ab_number_note(&arena, members[i].key, bits);
    }
    for (size_t i = 0; i < more->note_count; i++) notes[all.note_count++] = more->notes[i];
    abele_status status = ab_save_checkpoint(session, &all, path, err);
    ab_arena_free(&arena);
    return status;
}

abele_status ab_read_position(const ab_tensor_file *f, ab_position *out, abele_error *err) {
    if (!ab_names_get(&f->notes, data_key))
        return ab_fail(err, ABELE_INVALID,
                       "it has no position in any data, as no training loop wrote it");
    for (size_t i = 0; i < AB_LEN(members); i++) {
        uint64_t bits;
        AB_TRY(ab_read_number(f, members[i].key, members[i].most, &bits, err));
        memcpy((char *)out + members[i].offset, &bits, sizeof bits);
    }
    return ABELE_OK;
}

abele_status ab_expect_data(const ab_tensor_file *f, const char *data, abele_error *err) {
    return ab_expect_note(f, (ab_note){data_key, data}, err);
}
