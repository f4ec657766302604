// The functions of abele/transform.h.
#include "module.h"

static PyObject *model_convert(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_model *model;
    int from, to, clip;
    if (!PyArg_ParseTuple(args, "O&iip", to_model, &model, &from, &to, &clip)) return NULL;
    abele_error err;
    return none_or_error(abele_model_convert(model, (abele_dtype)from, (abele_dtype)to, clip, &err),
                         &err);
}

static PyObject *model_make_constants(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_model *model;
    PyObject *list;
    size_t count;
    if (!PyArg_ParseTuple(args, "O&O", to_model, &model, &list)) return NULL;
    const char **names = to_strings(list, &count);
    if (!names) return NULL;
    abele_error err;
    abele_status status = abele_model_make_constants(model, names, count, &err);
    PyMem_Free((void *)names);
    return none_or_error(status, &err);
}

static PyObject *edit(PyObject *capsule, abele_status (*call)(abele_model *, abele_error *)) {
    abele_model *model;
    if (!to_model(capsule, (void *)&model)) return NULL;
    abele_error err;
    return none_or_error(call(model, &err), &err);
}

static PyObject *model_drop_unused(PyObject *Py_UNUSED(module), PyObject *capsule) {
    return edit(capsule, abele_model_drop_unused);
}

static PyObject *model_use_batch_statistics(PyObject *Py_UNUSED(module), PyObject *capsule) {
    return edit(capsule, abele_model_use_batch_statistics);
}

PyMethodDef transform_functions[] = {
    {"model_convert", model_convert, METH_VARARGS, NULL},
    {"model_make_constants", model_make_constants, METH_VARARGS, NULL},
    {"model_drop_unused", model_drop_unused, METH_O, NULL},
    {"model_use_batch_statistics", model_use_batch_statistics, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
