// Optimizers and the options of a session, as _optimizers.py and _options.py lay them out.
#include "module.h"

static PyObject *optimizer_defaults(PyObject *Py_UNUSED(module), PyObject *args) {
    int kind;
    if (!PyArg_ParseTuple(args, "i", &kind)) return NULL;
    abele_optimizer o = abele_optimizer_defaults((abele_optimizer_kind)kind);
    return Py_BuildValue("iddddd(dd)ddddIIi(iii)", kind, o.learning_rate, o.weight_decay,
                         o.momentum, o.dampening, o.velocity_scaling, o.beta1, o.beta2, o.alpha,
                         o.eps, o.max_weight_norm, o.loss_scaling, o.variants, o.variable, 0, 0, 0,
                         0);
}

// Reads what optimizer_defaults gives.
static int to_optimizer(PyObject *object, void *optimizer) {
    abele_optimizer *o = optimizer;
    int kind, types[1 + ABELE_MAX_MOMENTS];
    if (!PyArg_ParseTuple(object, "iddddd(dd)ddddIIi(iii)", &kind, &o->learning_rate,
                          &o->weight_decay, &o->momentum, &o->dampening, &o->velocity_scaling,
                          &o->beta1, &o->beta2, &o->alpha, &o->eps, &o->max_weight_norm,
                          &o->loss_scaling, &o->variants, &o->variable, &types[0], &types[1],
                          &types[2], &types[3]))
        return 0;
    o->kind = (abele_optimizer_kind)kind;
    o->accumulator_type = (abele_dtype)types[0];
    for (int k = 0; k < ABELE_MAX_MOMENTS; k++) o->moment_types[k] = (abele_dtype)types[1 + k];
    return 1;
}

static PyObject *optimizer_check(PyObject *Py_UNUSED(module), PyObject *settings) {
    abele_optimizer optimizer;
    abele_error err;
    if (!to_optimizer(settings, &optimizer)) return NULL;
    return none_or_error(abele_optimizer_check(&optimizer, &err), &err);
}

static PyObject *session_set_optimizer(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_session *session;
    Py_ssize_t group;
    abele_optimizer optimizer;
    if (!PyArg_ParseTuple(args, "O&nO&", to_session, &session, &group, to_optimizer, &optimizer))
        return NULL;
    abele_error err;
    return none_or_error(abele_session_set_optimizer(session, (size_t)group, &optimizer, &err),
                         &err);
}

// ---- Options. free_options frees the arrays, also of options that were read in part. ----

static int to_names(PyObject *list, void *names) {
    abele_names *out = names;
    out->names = to_strings(list, &out->count);
    return out->names != NULL;
}

static void *new_items(PyObject *list, size_t size, size_t *count) {
    Py_ssize_t length = PyList_Size(list);
    void *items = length < 0 ? NULL : PyMem_Calloc((size_t)length, size);
    if (items) *count = (size_t)length;
    return items || length < 0 ? items : PyErr_NoMemory();
}

static int to_groups(PyObject *list, void *options) {
    abele_options *o = options;
    abele_weight_group *groups = new_items(list, sizeof *groups, &o->group_count);
    o->groups = groups;
    for (size_t i = 0; i < o->group_count; i++)
        if (!PyArg_ParseTuple(PyList_GetItem(list, (Py_ssize_t)i), "O&O&", to_names,
                              &groups[i].weights, to_optimizer, &groups[i].optimizer))
            return 0;
    return groups != NULL;
}

static int to_clippings(PyObject *list, void *options) {
    abele_options *o = options;
    abele_clipping *clippings = new_items(list, sizeof *clippings, &o->clipping_count);
    o->clippings = clippings;
    for (size_t i = 0; i < o->clipping_count; i++) {
        int as_popart;
        if (!PyArg_ParseTuple(PyList_GetItem(list, (Py_ssize_t)i), "O&dp", to_names,
                              &clippings[i].weights, &clippings[i].max_norm, &as_popart))
            return 0;
        clippings[i].as_popart = as_popart;
    }
    return clippings != NULL;
}

// Each is (name, the bytes of an int64 for each replica).
static int to_grouped(PyObject *list, void *options) {
    abele_options *o = options;
    abele_grouped *grouped = new_items(list, sizeof *grouped, &o->grouped_count);
    o->grouped = grouped;
    int instances = abele_job_size(o->job) / (o->stages > 1 ? o->stages : 1);
    for (size_t i = 0; i < o->grouped_count; i++) {
        const char *bytes;
        Py_ssize_t size;
        if (!PyArg_ParseTuple(PyList_GetItem(list, (Py_ssize_t)i), "sy#", &grouped[i].name, &bytes,
                              &size))
            return 0;
        if (size / (Py_ssize_t)sizeof(int64_t) >= (o->replicas > 1 ? o->replicas : 1) * instances)
            grouped[i].group_of = (const void *)bytes; // otherwise the library refuses the NULL
    }
    return grouped != NULL;
}

static int to_auto_scaling(PyObject *object, void *scaling) {
    abele_auto_scaling *a = scaling;
    int tracking;
    long long period;
    if (!PyArg_ParseTuple(object, "iO&ddL", &tracking, to_names, &a->tensors, &a->edge,
                          &a->threshold, &period))
        return 0;
    a->tracking = (abele_tracking)tracking;
    a->period = period;
    return 1;
}

static int to_offload(PyObject *object, void *offload) {
    abele_offload *o = offload;
    long long least[4];
    if (!PyArg_ParseTuple(object, "II(LLLL)O&O&O&", &o->kinds, &o->on_demand, &least[0], &least[1],
                          &least[2], &least[3], to_names, &o->tensors, to_names, &o->resident,
                          to_optional_bytes, &o->folder))
        return 0;
    for (int i = 0; i < 4; i++) o->min_elements[i] = least[i];
    return 1;
}

static int to_memory(PyObject *object, void *memory) {
    abele_memory_options *m = memory;
    unsigned long long budget, merged;
    int recomputation;
    long long slices;
    if (!PyArg_ParseTuple(object, "KiLO&dK", &budget, &recomputation, &slices, to_offload,
                          &m->offload, &m->outline_threshold, &merged))
        return 0;
    m->budget = (size_t)budget;
    m->recomputation = (abele_recomputation)recomputation;
    m->batch_slices = slices;
    m->merged_update_bytes = (size_t)merged;
    return 1;
}

static int to_options(PyObject *object, void *options) {
    abele_options *o = options;
    int loss, reduction, dialect, precision, flags[4];
    unsigned long long seed;
    long long accumulation, replicas, shard_from;
    PyObject *grouped;
    if (!PyArg_ParseTuple(object, "izO&KiizO&O&O&LLipipppOO&O&LiiO&", &loss, &o->loss_tensor,
                          to_optimizer, &o->optimizer, &seed, &o->threads, &o->max_programs,
                          &o->disabled_passes, to_groups, o, to_clippings, o, to_auto_scaling,
                          &o->auto_scaling, &accumulation, &replicas, &reduction, &flags[0],
                          &dialect, &flags[1], &flags[2], &flags[3], &grouped, to_memory,
                          &o->memory, to_job, &o->job, &shard_from, &o->stages, &precision,
                          to_optional_bytes, &o->cache_folder))
        return 0;
    o->loss = (abele_loss)loss;
    o->seed = seed;
    o->precision = (abele_dtype)precision;
    o->accumulation = accumulation;
    o->replicas = replicas;
    o->shard_from = shard_from;
    o->reduction = (abele_reduction)reduction;
    o->replica_accumulators = flags[0];
    o->dialect = (abele_dialect)dialect;
    o->strided_groups = flags[1];
    o->stochastic_rounding = flags[2];
    o->check_floats = flags[3];
    return to_grouped(grouped, o);
}

static void free_options(const abele_options *o) {
    for (size_t i = 0; i < o->group_count; i++) PyMem_Free((void *)o->groups[i].weights.names);
    for (size_t i = 0; i < o->clipping_count; i++)
        PyMem_Free((void *)o->clippings[i].weights.names);
    PyMem_Free((void *)o->groups);
    PyMem_Free((void *)o->clippings);
    PyMem_Free((void *)o->grouped);
    PyMem_Free((void *)o->auto_scaling.tensors.names);
    PyMem_Free((void *)o->memory.offload.tensors.names);
    PyMem_Free((void *)o->memory.offload.resident.names);
}

static PyObject *session_create(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_model *model;
    abele_options options = {.interrupt = handle_signals};
    PyObject *result = NULL;
    if (PyArg_ParseTuple(args, "O&O&", to_model, &model, to_options, &options)) {
        abele_session *session;
        abele_error err;
        abele_status status;
        WITHOUT_GIL(status = abele_session_create(model, &options, &session, &err));
        result = status == ABELE_OK ? from_session(session) : raise_error(&err);
    }
    free_options(&options);
    return result;
}

PyMethodDef option_functions[] = {
    {"optimizer_defaults", optimizer_defaults, METH_VARARGS, NULL},
    {"optimizer_check", optimizer_check, METH_O, NULL},
    {"session_set_optimizer", session_set_optimizer, METH_VARARGS, NULL},
    {"session_create", session_create, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
