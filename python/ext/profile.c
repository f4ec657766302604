// The functions of abele/profile.h.
#include "abele/profile.h"

#include "convert.h"

static PyObject *session_set_profiling(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_session *session;
    int on;
    if (!PyArg_ParseTuple(args, "O&p", to_session, &session, &on)) return NULL;
    abele_error err;
    return none_or_error(abele_session_set_profiling(session, on, &err), &err);
}

// [(work, origin or None, seconds, flops, bytes)]
static PyObject *session_profile(PyObject *Py_UNUSED(module), PyObject *capsule) {
    abele_session *session;
    if (!to_session(capsule, (void *)&session)) return NULL;
    abele_profile profile;
    abele_error err;
    if (abele_session_profile(session, &profile, &err) != ABELE_OK) return raise_error(&err);
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < profile.count; i++) {
        const abele_kernel_time *k = &profile.kernels[i];
        append(&list, Py_BuildValue("NNddd", from_text(k->work), from_text(k->origin), k->seconds,
                                    k->flops, k->bytes));
    }
    return list;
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
    {"session_peaks", session_peaks, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
