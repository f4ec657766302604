// The function of abele/check.h.
#include "abele/check.h"

#include "module.h"

static PyObject *check(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_model *model;
    PyObject *inputs;
    unsigned long long seed;
    long long batch_size;
    int training, threads;
    if (!PyArg_ParseTuple(args, "O&OKLpi", to_model, &model, &inputs, &seed, &batch_size, &training,
                          &threads))
        return NULL;
    abele_data data = {0};
    if (inputs != Py_None) data.arrays = to_tensors(inputs, &data.count);
    if (inputs != Py_None && !data.arrays) return NULL;
    abele_check_options options = {seed, batch_size, training, threads,
                                   .interrupt = handle_signals};
    abele_check_report r;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = abele_check(model, data.arrays ? &data : NULL, &options, &r, &err));
    PyMem_Free((void *)data.arrays);
    if (status != ABELE_OK) return raise_error(&err);
    return Py_BuildValue("NNNNnnnn", PyBool_FromLong(r.agrees), from_text(r.node),
                         from_text(r.message), PyBool_FromLong(r.finite), (Py_ssize_t)r.gradients,
                         (Py_ssize_t)r.nodes, (Py_ssize_t)r.ruled, (Py_ssize_t)r.uncertain);
}

PyMethodDef check_functions[] = {
    {"check", check, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
