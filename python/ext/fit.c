// The functions of abele/fit.h.
#include "convert.h"

static void free_data(abele_data *data) {
    if (!data->storage) PyMem_Free((void *)data->arrays);
    abele_data_free(data);
}

// A converter for "O&": a path, a list of tensors, or None for no arrays. The caller frees the
// set, which starts all zero, with free_data.
static int to_data(PyObject *object, void *data) {
    abele_data *out = data;
    if (object == Py_None) return 1;
    if (PyList_Check(object)) {
        out->arrays = to_tensors(object, &out->count);
        return out->arrays != NULL;
    }
    const char *path;
    if (!PyArg_Parse(object, "y", &path)) return 0;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = abele_data_load(path, out, &err));
    if (status != ABELE_OK) raise_error(&err);
    return status == ABELE_OK;
}

// Stops training when the Python function returns False or raises, as it does on Ctrl-C.
static bool call_back(const abele_progress *p, void *function) {
    PyGILState_STATE state = PyGILState_Ensure();
    bool patient = set_patience(false);
    PyObject *result =
        PyErr_Occurred()
            ? NULL
            : PyObject_CallFunction(function, "i(LLLL)(NNN)(dd)N", (int)p->event,
                                    (long long)p->epoch, (long long)p->epochs, (long long)p->step,
                                    (long long)p->steps, from_metrics(&p->batch),
                                    from_metrics(&p->training), from_metrics(&p->validation),
                                    p->seconds, p->seconds_left, from_plan(p->plan));
    bool go_on = result && result != Py_False;
    Py_XDECREF(result);
    set_patience(patient);
    PyGILState_Release(state);
    return go_on;
}

static PyObject *fit(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_session *session;
    abele_data data = {0}, validation = {0};
    abele_fit_options options = {.callback = call_back};
    long long epochs, batch_size, checkpoint_steps;
    unsigned long long seed;
    int shuffle, resume, within;
    Py_ssize_t path_size;
    PyObject *function, *result = NULL;
    if (PyArg_ParseTuple(args, "O&O&O&zLLKpO(z#Lp)p", to_session, &session, to_data, &data, to_data,
                         &validation, &options.target, &epochs, &batch_size, &seed, &shuffle,
                         &function, &options.checkpoint, &path_size, &checkpoint_steps, &resume,
                         &within)) {
        options.checkpoint_steps = checkpoint_steps;
        options.resume = resume;
        options.accumulates_within = within;
        options.epochs = epochs;
        options.batch_size = batch_size;
        options.seed = seed;
        options.in_order = !shuffle;
        options.validation = validation.arrays ? &validation : NULL;
        options.context = function;
        abele_error err;
        abele_status status;
        // A checkpoint needs the step to finish.
        bool patient = set_patience(options.checkpoint != NULL);
        WITHOUT_GIL(status = abele_fit(session, &data, &options, NULL, &err));
        set_patience(patient);
        if (!PyErr_Occurred()) result = none_or_error(status, &err);
    }
    free_data(&validation);
    free_data(&data);
    return result;
}

static PyObject *score(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_session *session;
    abele_data data = {0};
    const char *target;
    long long batch_size;
    PyObject *result = NULL;
    if (PyArg_ParseTuple(args, "O&O&zL", to_session, &session, to_data, &data, &target,
                         &batch_size)) {
        abele_metrics metrics;
        abele_error err;
        abele_status status;
        WITHOUT_GIL(status = abele_score(session, &data, target, batch_size, &metrics, &err));
        result = status == ABELE_OK ? from_metrics(&metrics) : raise_error(&err);
    }
    free_data(&data);
    return result;
}

static PyObject *predict(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_session *session;
    abele_data data = {0}, outputs = {0};
    long long batch_size;
    PyObject *list = NULL;
    if (PyArg_ParseTuple(args, "O&O&L", to_session, &session, to_data, &data, &batch_size)) {
        abele_error err;
        abele_status status;
        WITHOUT_GIL(status = abele_predict(session, &data, batch_size, &outputs, &err));
        list = status == ABELE_OK ? PyList_New(0) : raise_error(&err);
    }
    for (size_t i = 0; list && i < outputs.count; i++)
        append(&list, from_tensor(&outputs.arrays[i]));
    abele_data_free(&outputs);
    free_data(&data);
    return list;
}

PyMethodDef fit_functions[] = {
    {"fit", fit, METH_VARARGS, NULL},
    {"score", score, METH_VARARGS, NULL},
    {"predict", predict, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
