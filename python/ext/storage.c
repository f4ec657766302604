// The functions of abele/storage.h.
#include "module.h"

static PyObject *model_load_linked(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *path;
    if (!PyArg_ParseTuple(args, "y", &path)) return NULL;
    abele_model *model;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = abele_model_load_linked(path, &model, &err));
    return status == ABELE_OK ? from_model(model) : raise_error(&err);
}

static PyObject *model_parse_linked(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer bytes;
    if (!PyArg_ParseTuple(args, "y*", &bytes)) return NULL;
    abele_model *model;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = abele_model_parse_linked(bytes.buf, (size_t)bytes.len, &model, &err));
    PyBuffer_Release(&bytes);
    return status == ABELE_OK ? from_model(model) : raise_error(&err);
}

static PyObject *model_serialize(PyObject *Py_UNUSED(module), PyObject *capsule) {
    abele_model *model;
    if (!to_model(capsule, (void *)&model)) return NULL;
    size_t size;
    abele_error err;
    if (abele_model_serialize(model, NULL, 0, &size, &err) != ABELE_OK) return raise_error(&err);
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    if (!bytes ||
        abele_model_serialize(model, PyBytes_AsString(bytes), size, &size, &err) == ABELE_OK)
        return bytes;
    Py_DECREF(bytes);
    return raise_error(&err);
}

static PyObject *model_initializers(PyObject *Py_UNUSED(module), PyObject *capsule) {
    abele_model *model;
    if (!to_model(capsule, (void *)&model)) return NULL;
    PyObject *list = PyList_New(0);
    abele_tensor tensor;
    for (size_t i = 0; list && abele_model_initializer(model, i, &tensor); i++)
        append(&list, from_tensor_type(&tensor));
    return list;
}

// None if there is no such initializer.
static PyObject *model_find_initializer(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_model *model;
    const char *name;
    int with_data;
    if (!PyArg_ParseTuple(args, "O&sp", to_model, &model, &name, &with_data)) return NULL;
    abele_tensor tensor;
    if (!abele_model_find_initializer(model, name, &tensor)) return Py_NewRef(Py_None);
    return with_data && tensor.data ? from_tensor(&tensor) : from_tensor_type(&tensor);
}

// The caller keeps the array for as long as the model and its sessions.
static PyObject *model_borrow_weight(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_model *model;
    abele_tensor weight = {0};
    if (!PyArg_ParseTuple(args, "O&O&", to_model, &model, to_tensor, &weight)) return NULL;
    abele_error err;
    return none_or_error(abele_model_borrow_weight(model, &weight, &err), &err);
}

static PyObject *model_listed_inputs(PyObject *Py_UNUSED(module), PyObject *capsule) {
    abele_model *model;
    if (!to_model(capsule, (void *)&model)) return NULL;
    size_t count = abele_model_listed_inputs(model, NULL, 0);
    const char **names = (const char **)PyMem_Calloc(count, sizeof *names);
    if (!names) return PyErr_NoMemory();
    abele_model_listed_inputs(model, names, count);
    PyObject *list = from_strings(names, count);
    PyMem_Free((void *)names);
    return list;
}

static PyObject *model_metadata(PyObject *Py_UNUSED(module), PyObject *capsule) {
    abele_model *model;
    if (!to_model(capsule, (void *)&model)) return NULL;
    PyObject *list = PyList_New(0);
    const char *key, *value;
    for (size_t i = 0; list && abele_model_metadata(model, i, &key, &value); i++)
        append(&list, Py_BuildValue("NN", from_text(key), from_text(value)));
    return list;
}

static PyObject *model_mark_initializers(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_model *model;
    int as_weights;
    if (!PyArg_ParseTuple(args, "O&p", to_model, &model, &as_weights)) return NULL;
    abele_model_mark_initializers(model, as_weights);
    return Py_NewRef(Py_None);
}

static PyObject *model_link(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_model *model;
    PyObject *list;
    const char *location;
    size_t count;
    if (!PyArg_ParseTuple(args, "O&Oy", to_model, &model, &list, &location)) return NULL;
    const char **names = to_strings(list, &count);
    if (!names) return NULL;
    abele_error err;
    abele_status status = abele_model_link(model, names, count, location, &err);
    PyMem_Free((void *)names);
    return none_or_error(status, &err);
}

static PyObject *model_move_data(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_model *model;
    const char *from, *to;
    if (!PyArg_ParseTuple(args, "O&yy", to_model, &model, &from, &to)) return NULL;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = abele_model_move_data(model, from, to, &err));
    return none_or_error(status, &err);
}

// The pieces are a tuple of bytes.
static PyObject *save_bytes(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *tuple;
    const char *path;
    if (!PyArg_ParseTuple(args, "O!y", &PyTuple_Type, &tuple, &path)) return NULL;
    size_t count = (size_t)PyTuple_Size(tuple);
    abele_piece *pieces = PyMem_Calloc(count, sizeof *pieces);
    if (!pieces) return PyErr_NoMemory();
    for (size_t i = 0; i < count; i++) {
        char *data;
        Py_ssize_t size;
        if (PyBytes_AsStringAndSize(PyTuple_GetItem(tuple, (Py_ssize_t)i), &data, &size) < 0) {
            PyMem_Free(pieces);
            return NULL;
        }
        pieces[i] = (abele_piece){data, (size_t)size};
    }
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = abele_save_bytes(pieces, count, path, &err));
    PyMem_Free(pieces);
    return none_or_error(status, &err);
}

PyMethodDef storage_functions[] = {
    {"save_bytes", save_bytes, METH_VARARGS, NULL},
    {"model_load_linked", model_load_linked, METH_VARARGS, NULL},
    {"model_parse_linked", model_parse_linked, METH_VARARGS, NULL},
    {"model_serialize", model_serialize, METH_O, NULL},
    {"model_initializers", model_initializers, METH_O, NULL},
    {"model_find_initializer", model_find_initializer, METH_VARARGS, NULL},
    {"model_borrow_weight", model_borrow_weight, METH_VARARGS, NULL},
    {"model_listed_inputs", model_listed_inputs, METH_O, NULL},
    {"model_metadata", model_metadata, METH_O, NULL},
    {"model_mark_initializers", model_mark_initializers, METH_VARARGS, NULL},
    {"model_link", model_link, METH_VARARGS, NULL},
    {"model_move_data", model_move_data, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
