// The functions of abele/state.h.
#include "module.h"

// [(name, element type, shape, kind, weight or None, is idle)]
static PyObject *session_states(PyObject *Py_UNUSED(module), PyObject *capsule) {
    abele_session *session;
    if (!to_session(capsule, (void *)&session)) return NULL;
    PyObject *list = PyList_New(0);
    abele_state s;
    for (size_t i = 0; list && abele_session_state(session, i, &s); i++)
        append(&list, Py_BuildValue("NiNiNN", from_text(s.tensor.name), (int)s.tensor.dtype,
                                    from_shape(s.tensor.shape, s.tensor.rank), (int)s.kind,
                                    from_text(s.weight), PyBool_FromLong(s.is_idle)));
    return list;
}

static PyObject *session_get_state(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_session *session;
    const char *name;
    long long replica;
    PyObject *array;
    Py_buffer view;
    if (!PyArg_ParseTuple(args, "O&sLO", to_session, &session, &name, &replica, &array) ||
        PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE) < 0)
        return NULL;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(
        status = abele_session_get_state(session, name, replica, view.buf, (size_t)view.len, &err));
    PyBuffer_Release(&view);
    return none_or_error(status, &err);
}

static PyObject *session_set_state(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_session *session;
    abele_tensor value = {0};
    long long replica;
    if (!PyArg_ParseTuple(args, "O&O&L", to_session, &session, to_tensor, &value, &replica))
        return NULL;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = abele_session_set_state(session, &value, replica, &err));
    return none_or_error(status, &err);
}

// (session, path[, model, names])
static PyObject *session_save_state(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_session *session;
    const char *path;
    abele_model *model = NULL;
    PyObject *list = NULL;
    if (!PyArg_ParseTuple(args, "O&y|O&O", to_session, &session, &path, to_model, &model, &list))
        return NULL;
    abele_names names = {0};
    if (list) names.names = to_strings(list, &names.count);
    if (list && !names.names) return NULL;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status =
                    abele_session_save_state(session, model, list ? &names : NULL, path, &err));
    PyMem_Free((void *)names.names);
    return none_or_error(status, &err);
}

// (session, path, whether it is a checkpoint and not the weights alone)
static PyObject *session_save_file(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_session *session;
    const char *path;
    int whole;
    if (!PyArg_ParseTuple(args, "O&yp", to_session, &session, &path, &whole)) return NULL;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = whole ? abele_session_save_checkpoint(session, path, &err)
                               : abele_session_save_weights(session, path, &err));
    return none_or_error(status, &err);
}

// Likewise, and whether weights may be missing.
static PyObject *session_load_file(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_session *session;
    const char *path;
    int whole, partial;
    if (!PyArg_ParseTuple(args, "O&ypp", to_session, &session, &path, &whole, &partial))
        return NULL;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = whole ? abele_session_load_checkpoint(session, path, &err)
                               : abele_session_load_weights(session, path, partial, &err));
    return none_or_error(status, &err);
}

// (session, path, whether to load it and not to save it)
static PyObject *session_executable(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_session *session;
    const char *path;
    int loads;
    if (!PyArg_ParseTuple(args, "O&yp", to_session, &session, &path, &loads)) return NULL;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = loads ? abele_session_load_executable(session, path, &err)
                               : abele_session_save_executable(session, path, &err));
    return none_or_error(status, &err);
}

PyMethodDef state_functions[] = {
    {"session_states", session_states, METH_O, NULL},
    {"session_get_state", session_get_state, METH_VARARGS, NULL},
    {"session_set_state", session_set_state, METH_VARARGS, NULL},
    {"session_save_state", session_save_state, METH_VARARGS, NULL},
    {"session_save_file", session_save_file, METH_VARARGS, NULL},
    {"session_load_file", session_load_file, METH_VARARGS, NULL},
    {"session_executable", session_executable, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
