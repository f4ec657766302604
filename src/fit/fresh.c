#include "fit/fresh.h"

#include <math.h>
#include <string.h>

#include "api/session.h"
#include "base/element.h"
#include "base/random.h"
#include "onnx/distribution.h"

static double draw(const ab_distribution *d, uint64_t key, uint64_t position) {
    if (d->spread == 0) return d->centre;
    double unit = ab_random_unit(key, 2 * position);
    if (!d->is_normal) return d->centre + d->spread * (2 * unit - 1);
    double angle = 2 * M_PI * ab_random_unit(key, 2 * position + 1);
    return d->centre + d->spread * sqrt(-2 * log(1 - unit)) * cos(angle);
}

// Optimizer state starts as a number, or as a multiple of its weight.
static void fill(abele_session *s, ab_held *held, const ab_distribution *d, uint64_t key,
                 void *room) {
    bool is_model_state = held->kind == ABELE_MODEL_STATE;
    double base = is_model_state ? 0 : held->base, slope = is_model_state ? 1 : held->slope;
    for (int64_t i = 0, count = ab_elements(&held->type); i < count; i++)
        ab_store_real(room, held->type.dtype, i,
                      slope == 0 ? base : base + slope * draw(d, key, (uint64_t)i));
    ab_set_held(s, held, ABELE_EVERY_REPLICA, room);
    held->was_written = true;
}

static void renew(abele_session *s, const ab_variable *v, const ab_distribution *d, uint64_t seed,
                  void *room) {
    uint64_t key = ab_hash_bytes(ab_mix(seed), v->held->name, strlen(v->held->name));
    fill(s, v->held, d, key, room);
    for (size_t i = 0; i < AB_LEN(v->moments); i++)
        if (v->moments[i]) fill(s, v->moments[i], d, key, room);
    if (v->steps) fill(s, v->steps, d, key, room);
}

abele_status ab_reinitialize(abele_session *s, uint64_t seed, abele_error *err) {
    AB_TRY(ab_check_files_owned(&s->files, err));
    size_t bytes = 1, count;
    for (size_t i = 0; i < s->held_count; i++) {
        size_t own = ab_bytes(&s->held[i]->type);
        if (own > bytes) bytes = own;
    }
    void *room = ab_buffer_alloc(bytes);
    if (!room) return ab_no_memory(err);
    ab_abandon_batch(s);
    const ab_onnx_stored *stored = ab_model_stored(s->model, &count);
    for (size_t i = 0; i < count; i++) {
        const ab_variable *v = ab_find_variable(s, stored[i].name);
        if (!v || !stored[i].trained) continue;
        ab_distribution d = ab_first_distribution(s->model, i);
        renew(s, v, &d, seed, room);
    }
    *ab_counter(s, AB_STATE_STEPS) = 0;
    ab_buffer_free(room, bytes);
    return ABELE_OK;
}
