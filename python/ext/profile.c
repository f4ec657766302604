// The functions of abele/profile.h.
#include "module.h"

static PyObject *session_set_profiling(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_session *session;
    int on;
    if (!PyArg_ParseTuple(args, "O&p", to_session, &session, &on)) return NULL;
    abele_error err;
    return none_or_error(abele_session_set_profiling(session, on, &err), &err);
}

// [(work, layer, part, seconds, flops, bytes, live bytes)]
static PyObject *session_profile(PyObject *Py_UNUSED(module), PyObject *capsule) {
    abele_session *session;
    if (!to_session(capsule, (void *)&session)) return NULL;
    abele_profile profile;
    abele_error err;
    if (abele_session_profile(session, &profile, &err) != ABELE_OK) return raise_error(&err);
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < profile.count; i++) {
        const abele_kernel_time *k = &profile.kernels[i];
        append(&list, Py_BuildValue("NNsdddn", from_text(k->work), from_text(k->layer), k->part,
                                    k->seconds, k->flops, k->bytes, (Py_ssize_t)k->live_bytes));
    }
    return list;
}

static PyObject *session_save_profile(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_session *session;
    abele_profile_files files = {0};
    if (!PyArg_ParseTuple(args, "O&O&O&O&", to_session, &session, to_optional_bytes, &files.page,
                          to_optional_bytes, &files.trace, to_optional_bytes, &files.title))
        return NULL;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = abele_session_save_profile(session, &files, &err));
    return none_or_error(status, &err);
}

static PyObject *check_writable(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *path;
    if (!PyArg_ParseTuple(args, "y", &path)) return NULL;
    abele_error err;
    return none_or_error(abele_check_writable(path, &err), &err);
}

static PyObject *session_peaks(PyObject *Py_UNUSED(module), PyObject *capsule) {
    abele_session *session;
    if (!to_session(capsule, (void *)&session)) return NULL;
    abele_peaks peaks;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = abele_session_peaks(session, &peaks, &err));
    if (status != ABELE_OK) return raise_error(&err);
    return Py_BuildValue("dd", peaks.flops_per_second, peaks.bytes_per_second);
}

PyMethodDef profile_functions[] = {
    {"session_set_profiling", session_set_profiling, METH_VARARGS, NULL},
    {"session_profile", session_profile, METH_O, NULL},
    {"session_save_profile", session_save_profile, METH_VARARGS, NULL},
    {"check_writable", check_writable, METH_VARARGS, NULL},
    {"session_peaks", session_peaks, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
