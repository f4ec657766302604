#include "api/session_precision.h"

#include <math.h>
#include <string.h>

#include "api/session_files.h"
#include "base/element.h"

#define FLOAT16_OVERFLOW 65520.0 // the least that rounds to infinity

static double load(const char *at, abele_dtype dtype) {
    if (dtype != ABELE_FLOAT32) return ab_load_real(at, dtype, 0);
    float value;
    memcpy(&value, at, sizeof value);
    return value;
}

abele_status ab_check_range(const ab_held *held, const abele_tensor *tensor, abele_error *err) {
    if (held->kind != ABELE_MODEL_STATE || held->type.dtype != ABELE_FLOAT16 ||
        tensor->dtype == ABELE_FLOAT16)
        return ABELE_OK;
    const char *data = tensor->data;
    size_t size = abele_dtype_size(tensor->dtype);
    for (size_t at = 0, bytes = size * (size_t)ab_elements(&held->type); at < bytes;) {
        double value = load(data + at, tensor->dtype);
        if (fabs(value) >= FLOAT16_OVERFLOW && isfinite(value))
            return ab_fail(err, ABELE_INVALID,
                           "the weight '%s' holds %g, which is too large for float16; use bfloat16",
                           held->name, value);
        at += size;
        if (at % AB_SLAB_BYTES && at < bytes) continue;
        size_t read = ab_min_size(at, AB_SLAB_BYTES);
        ab_pages_release(data + at - read, read);
    }
    return ABELE_OK;
}

abele_status ab_start_narrowed(abele_session *s, ab_held *held, abele_error *err) {
    abele_tensor initial = ab_tensor_view(held->name, &held->initial.type, held->initial.data);
    AB_TRY(ab_check_range(held, &initial, err));
    size_t bytes = ab_bytes(&held->type) < AB_SLAB_BYTES ? ab_bytes(&held->type) : AB_SLAB_BYTES;
    void *room = ab_buffer_alloc(bytes);
    if (!room) return ab_no_memory(err);
    ab_take_held(s, held, ABELE_EVERY_REPLICA, &initial, room);
    held->was_written = false;
    ab_buffer_free(room, bytes);
    return ABELE_OK;
}

void ab_get_for_model(const ab_held *held, void *to) {
    if (!ab_is_narrowed(held)) {
        ab_get_held(held, 0, to);
        return;
    }
    // The halves go into the second half of the room, and are widened from the front.
    enum { RUN = 1024 };
    abele_dtype dtype = held->type.dtype;
    const char *halves = (char *)to + ab_bytes(&held->type), *start = held->initial.data;
    ab_get_held(held, 0, (void *)halves);
    bool restores = !held->owner->trained && !held->has_no_start;
    for (size_t at = 0, count = (size_t)ab_elements(&held->type); at < count; at += RUN) {
        size_t length = count - at < RUN ? count - at : RUN;
        uint16_t now[RUN], at_first[RUN];
        char *wide = (char *)to + at * sizeof(float);
        memcpy(now, halves + at * sizeof *now, length * sizeof *now);
        (void)ab_convert(wide, ABELE_FLOAT32, now, dtype, (int64_t)length, NULL);
        if (!restores) continue;
        const char *first = start + at * sizeof(float);
        (void)ab_convert(at_first, dtype, first, ABELE_FLOAT32, (int64_t)length, NULL);
        for (size_t i = 0; i < length; i++)
            if (now[i] == at_first[i])
                memcpy(wide + i * sizeof(float), first + i * sizeof(float), sizeof(float));
    }
}
