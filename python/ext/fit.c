// The functions of abele/fit.h.
#include "module.h"

#include <stdio.h>

// All zero is no arrays.
typedef struct {
    abele_data set;
    abele_loader loader;
    PyObject *function, *batch; // the loader's, which is borrowed, and the list that it last gave
    abele_tensor *tensors;      // of the list of arrays, or of that batch
} data;

static void drop_tensors(data *d) {
    PyMem_Free(d->tensors);
    d->tensors = NULL;
    Py_CLEAR(d->batch);
}

static void free_data(data *d) {
    drop_tensors(d);
    abele_data_free(&d->set);
}

// An exception stays set.
static abele_status load(void *context, int64_t epoch, int64_t index, abele_data *batch,
                         abele_error *err) {
    data *d = context;
    PyGILState_STATE state = PyGILState_Ensure();
    bool finishing = finish_steps(false);
    drop_tensors(d);
    if (!PyErr_Occurred())
        d->batch = PyObject_CallFunction(d->function, "LL", (long long)epoch, (long long)index);
    if (d->batch) batch->arrays = d->tensors = to_tensors(d->batch, &batch->count);
    bool was_interrupted = !d->tensors && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt);
    finish_steps(finishing);
    PyGILState_Release(state);
    if (d->tensors) return ABELE_OK;
    snprintf(err->message, sizeof err->message, "the iterable raised an exception");
    return was_interrupted ? ABELE_INTERRUPTED : ABELE_INVALID;
}

static int to_loader(PyObject *object, data *d) {
    PyObject *length = PyObject_GetAttrString(object, "length");
    if (!length) return 0;
    d->function = object;
    d->loader = (abele_loader){load, d, PyLong_AsLongLong(length)};
    d->set.loader = &d->loader;
    Py_DECREF(length);
    return !PyErr_Occurred();
}

// A converter for "O&": a path, a list of tensors, a Loader, or None for no arrays. The caller
// frees the result with free_data.
static int to_data(PyObject *object, void *out) {
    data *d = out;
    if (object == Py_None) return 1;
    if (PyCallable_Check(object)) return to_loader(object, d);
    if (PyList_Check(object)) {
        d->set.arrays = d->tensors = to_tensors(object, &d->set.count);
        return d->tensors != NULL;
    }
    const char *path;
    if (!PyArg_Parse(object, "y", &path)) return 0;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = abele_data_load(path, &d->set, &err));
    if (status != ABELE_OK) raise_error(&err);
    return status == ABELE_OK;
}

static int to_schedule(PyObject *object, void *out) {
    abele_schedule *s = out;
    int kind;
    long long step_size;
    if (!PyArg_ParseTuple(object, "iddLd", &kind, &s->warmup, &s->min_rate, &step_size, &s->gamma))
        return 0;
    s->kind = (abele_schedule_kind)kind;
    s->step_size = step_size;
    return 1;
}

static int to_early_stopping(PyObject *object, void *out) {
    int keep_best, by_accuracy;
    long long patience;
    double min_delta;
    if (!PyArg_ParseTuple(object, "pLdp", &keep_best, &patience, &min_delta, &by_accuracy))
        return 0;
    *(abele_early_stopping *)out =
        (abele_early_stopping){keep_best, patience, min_delta, by_accuracy};
    return 1;
}

// Stops training when the Python function returns False or raises, as it does on Ctrl-C.
static bool call_back(const abele_progress *p, void *function) {
    PyGILState_STATE state = PyGILState_Ensure();
    bool finishing = finish_steps(false);
    PyObject *result =
        PyErr_Occurred()
            ? NULL
            : PyObject_CallFunction(function, "i(LLLL)(NNN)(ddd)LN", (int)p->event,
                                    (long long)p->epoch, (long long)p->epochs, (long long)p->step,
                                    (long long)p->steps, from_metrics(&p->batch),
                                    from_metrics(&p->training), from_metrics(&p->validation),
                                    p->seconds, p->seconds_left, p->learning_rate,
                                    (long long)p->best_epoch, from_plan(p->plan));
    bool go_on = result && result != Py_False;
    Py_XDECREF(result);
    finish_steps(finishing);
    PyGILState_Release(state);
    return go_on;
}

static PyObject *fit(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_session *session;
    data training = {0}, validation = {0};
    abele_fit_options options = {.callback = call_back};
    long long epochs, batch_size, checkpoint_steps;
    unsigned long long seed;
    int shuffle, resume, within, reinitialize;
    PyObject *function, *result = NULL;
    if (PyArg_ParseTuple(args, "O&O&O&zLLKpO(O&Lp)pO&O&p(O&O&)", to_session, &session, to_data,
                         &training, to_data, &validation, &options.target, &epochs, &batch_size,
                         &seed, &shuffle, &function, to_optional_bytes, &options.checkpoint,
                         &checkpoint_steps, &resume, &within, to_schedule, &options.schedule,
                         to_early_stopping, &options.early_stopping, &reinitialize,
                         to_optional_bytes, &options.log, to_optional_bytes, &options.report)) {
        options.reinitialize = reinitialize;
        options.checkpoint_steps = checkpoint_steps;
        options.resume = resume;
        options.accumulates_within = within;
        options.epochs = epochs;
        options.batch_size = batch_size;
        options.seed = seed;
        options.in_order = !shuffle;
        if (validation.set.arrays || validation.function) options.validation = &validation.set;
        if (validation.function && validation.function == training.function)
            options.validation = &training.set;
        options.context = function;
        abele_error err;
        abele_status status;
        // A checkpoint needs the step to finish.
        bool finishing = finish_steps(options.checkpoint != NULL);
        WITHOUT_GIL(status = abele_fit(session, &training.set, &options, NULL, &err));
        finish_steps(finishing);
        if (!PyErr_Occurred()) result = none_or_error(status, &err);
    }
    free_data(&validation);
    free_data(&training);
    return result;
}

static PyObject *score(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_session *session;
    data given = {0};
    const char *target;
    long long batch_size;
    PyObject *result = NULL;
    if (PyArg_ParseTuple(args, "O&O&zL", to_session, &session, to_data, &given, &target,
                         &batch_size)) {
        abele_metrics metrics;
        abele_error err;
        abele_status status;
        WITHOUT_GIL(status = abele_score(session, &given.set, target, batch_size, &metrics, &err));
        result = status == ABELE_OK ? from_metrics(&metrics) : raise_error(&err);
    }
    free_data(&given);
    return result;
}

static PyObject *predict(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_session *session;
    data given = {0};
    abele_data outputs = {0};
    long long batch_size;
    PyObject *list = NULL;
    if (PyArg_ParseTuple(args, "O&O&L", to_session, &session, to_data, &given, &batch_size)) {
        abele_error err;
        abele_status status;
        WITHOUT_GIL(status = abele_predict(session, &given.set, batch_size, &outputs, &err));
        list = status == ABELE_OK ? PyList_New(0) : raise_error(&err);
    }
    for (size_t i = 0; list && i < outputs.count; i++)
        append(&list, from_tensor(&outputs.arrays[i]));
    abele_data_free(&outputs);
    free_data(&given);
    return list;
}

PyMethodDef fit_functions[] = {
    {"fit", fit, METH_VARARGS, NULL},
    {"score", score, METH_VARARGS, NULL},
    {"predict", predict, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
