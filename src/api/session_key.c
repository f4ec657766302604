// The keys of stored programs. An option that changes what is compiled must be added here.
#include <string.h>

#include "abele/job.h"
#include "api/session_executable.h"
#include "base/random.h"
#include "onnx/fingerprint.h"

static void add(uint64_t *key, uint64_t number) { *key = ab_mix(*key ^ number); }

static void add_real(uint64_t *key, double number) {
    *key = ab_hash_bytes(*key, &number, sizeof number);
}

static void add_text(uint64_t *key, const char *text) {
    add(key, text != NULL);
    if (text) *key = ab_hash_bytes(*key, text, strlen(text) + 1);
}

static void add_names(uint64_t *key, abele_names names) {
    add(key, names.count);
    for (size_t i = 0; i < names.count; i++) add_text(key, names.names[i]);
}

static void add_type(uint64_t *key, const ab_type *type) {
    add(key, (uint64_t)type->dtype << 32 | (uint64_t)type->rank);
    *key = ab_hash_bytes(*key, type->dim, (size_t)type->rank * sizeof *type->dim);
}

static void add_optimizer(uint64_t *key, const abele_optimizer *o) {
    add(key, o->kind);
    add(key, (uint64_t)o->variants << 32 | o->variable);
    add(key, o->accumulator_type);
    for (int k = 0; k < ABELE_MAX_MOMENTS; k++) add(key, o->moment_types[k]);
    for (abele_setting k = 0; k < ABELE_SETTING_COUNT; k++)
        if (!(o->variable >> k & 1)) add_real(key, ab_setting_value(o, k));
}

static void add_training(uint64_t *key, const abele_options *o) {
    add_optimizer(key, &o->optimizer);
    add(key, o->group_count);
    for (size_t i = 0; i < o->group_count; i++) {
        add_names(key, o->groups[i].weights);
        add_optimizer(key, &o->groups[i].optimizer);
    }
    add(key, o->clipping_count);
    for (size_t i = 0; i < o->clipping_count; i++) {
        add_names(key, o->clippings[i].weights);
        add_real(key, o->clippings[i].max_norm);
        add(key, o->clippings[i].as_popart);
    }
    const abele_auto_scaling *scaling = &o->auto_scaling;
    add(key, scaling->tracking);
    add_names(key, scaling->tensors);
    add_real(key, scaling->edge);
    add_real(key, scaling->threshold);
    add(key, (uint64_t)scaling->period);
    add(key, o->reduction);
    add(key, o->replica_accumulators);
}

static void add_replicas(uint64_t *key, const abele_options *o) {
    int64_t ranks = abele_job_size(o->job);
    add(key, (uint64_t)o->accumulation << 32 | (uint64_t)o->replicas);
    add(key, (uint64_t)ranks);
    add(key, (uint64_t)o->shard_from);
    // Otherwise all ranks run one program.
    if (o->shard_from || o->grouped_count) add(key, (uint64_t)abele_job_rank(o->job));
    for (size_t i = 0; i < o->grouped_count; i++) {
        add_text(key, o->grouped[i].name);
        *key = ab_hash_bytes(*key, o->grouped[i].group_of,
                             (size_t)(ranks * o->replicas) * sizeof(int64_t));
    }
}

static void add_memory(uint64_t *key, const abele_session *s) {
    const abele_memory_options *m = &s->options.memory;
    add(key, s->has_own_budget ? m->budget : 0);
    add(key, m->recomputation);
    add(key, (uint64_t)m->batch_slices);
    add_real(key, m->outline_threshold);
    add(key, m->merged_update_bytes);
    add(key, (uint64_t)m->offload.kinds << 32 | m->offload.on_demand);
    *key = ab_hash_bytes(*key, m->offload.min_elements, sizeof m->offload.min_elements);
    add_names(key, m->offload.tensors);
    add_names(key, m->offload.resident);
}

static void add_model(uint64_t *key, ab_member *member) {
    if (!member->fingerprint) member->fingerprint = ab_model_fingerprint(member->model);
    add(key, member->fingerprint);
    add_text(key, member->loss_tensor);
    const ab_watch_list *lists[] = {&member->watched, &member->watched_gradients,
                                    &member->watched_updates};
    for (size_t i = 0; i < AB_LEN(lists); i++)
        add_names(key, (abele_names){lists[i]->names, lists[i]->count});
}

uint64_t ab_program_key(const abele_session *s, const ab_compiled *c, bool is_update) {
    const abele_options *o = &s->options;
    uint64_t key = 0;
    const uint64_t numbers[] = {c->mode,         is_update,         s->passes,
                                o->loss,         o->dialect,        o->precision,
                                o->check_floats, o->strided_groups, o->stochastic_rounding};
    for (size_t i = 0; i < AB_LEN(numbers); i++) add(&key, numbers[i]);
    add_text(&key, s->device->isa);
    add(&key, (uint64_t)s->device->threads);
    if (ab_trains(s)) add_training(&key, o);
    add_replicas(&key, o);
    add_memory(&key, s);
    add_model(&key, (ab_member *)c->member);
    for (size_t i = 0; i < c->feeds.count; i++) {
        add(&key, c->feeds.at[i].port);
        add_type(&key, &c->feeds.at[i].type);
        add_text(&key, c->feeds.at[i].name);
    }
    for (size_t i = 0; is_update && i < c->reached_count; i++) add(&key, c->reached[i]->position);
    return key;
}

uint64_t ab_variable_key(const abele_session *s, const ab_variable *v) {
    uint64_t key = ab_hash_bytes(0, v->order, (size_t)v->held->type.rank * sizeof *v->order);
    add(&key, 2U * v->trained + v->counts_alone);
    add(&key, v->group ? (uint64_t)(v->group - s->groups) : 0);
    const ab_held *parts[] = {v->held,       v->moments[0], v->moments[1],
                              v->moments[2], v->steps,      v->accumulator};
    for (size_t k = 0; k < AB_LEN(parts); k++) {
        add(&key, parts[k] ? parts[k]->index : 0);
        if (parts[k]) add_type(&key, &parts[k]->type);
    }
    return key;
}
