// Jobs, as abele.Job holds them. They last as long as the process, and None is a process alone.
#include "module.h"

static const char job_tag[] = "abele.job";

int to_job(PyObject *object, void *job) {
    abele_job **out = (abele_job **)job;
    PyObject *handle = PyObject_GetAttrString(object, "_handle");
    if (!handle) return 0;
    bool is_alone = handle == Py_None;
    *out = is_alone ? NULL : PyCapsule_GetPointer(handle, job_tag);
    Py_DECREF(handle);
    return is_alone || *out;
}

static PyObject *from_job(abele_job *job) {
    return Py_BuildValue("Niiii", job ? PyCapsule_New(job, job_tag, NULL) : Py_NewRef(Py_None),
                         abele_job_rank(job), abele_job_size(job), abele_job_local_rank(job),
                         abele_job_local_size(job));
}

static PyObject *job_join(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    abele_job *job;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = abele_job_join(&job, &err));
    return status == ABELE_OK ? from_job(job) : raise_error(&err);
}

static PyObject *job_split(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_job *job, *part;
    int color, key;
    if (!PyArg_ParseTuple(args, "O&ii", to_job, &job, &color, &key)) return NULL;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = abele_job_split(job, color, key, &part, &err));
    return status == ABELE_OK ? from_job(part) : raise_error(&err);
}

static PyObject *session_broadcast(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_session *session;
    int root;
    if (!PyArg_ParseTuple(args, "O&i", to_session, &session, &root)) return NULL;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = abele_session_broadcast(session, root, &err));
    return none_or_error(status, &err);
}

static PyObject *job_barrier(PyObject *Py_UNUSED(module), PyObject *object) {
    abele_job *job;
    abele_error err;
    abele_status status;
    if (!to_job(object, (void *)&job)) return NULL;
    WITHOUT_GIL(status = abele_job_barrier(job, &err));
    return none_or_error(status, &err);
}

static PyObject *job_broadcast(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_job *job;
    Py_buffer data;
    int root;
    if (!PyArg_ParseTuple(args, "O&w*i", to_job, &job, &data, &root)) return NULL;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = abele_job_broadcast(job, data.buf, (size_t)data.len, root, &err));
    PyBuffer_Release(&data);
    return none_or_error(status, &err);
}

// The buffer has this rank's bytes in their place.
static PyObject *job_all_gather(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_job *job;
    Py_buffer all;
    if (!PyArg_ParseTuple(args, "O&w*", to_job, &job, &all)) return NULL;
    size_t bytes = (size_t)all.len / (size_t)abele_job_size(job);
    const char *own = (char *)all.buf + (size_t)abele_job_rank(job) * bytes;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = abele_job_all_gather(job, own, bytes, all.buf, &err));
    PyBuffer_Release(&all);
    return none_or_error(status, &err);
}

static PyObject *job_all_reduce(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_job *job;
    Py_buffer data;
    int dtype, how;
    if (!PyArg_ParseTuple(args, "O&w*ii", to_job, &job, &data, &dtype, &how)) return NULL;
    size_t size = abele_dtype_size((abele_dtype)dtype);
    int64_t count = size ? data.len / (int64_t)size : 0;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = abele_job_all_reduce(job, data.buf, count, (abele_dtype)dtype,
                                              (abele_combine)how, &err));
    PyBuffer_Release(&data);
    return none_or_error(status, &err);
}

PyMethodDef job_functions[] = {
    {"job_join", job_join, METH_NOARGS, NULL},
    {"job_split", job_split, METH_VARARGS, NULL},
    {"session_broadcast", session_broadcast, METH_VARARGS, NULL},
    {"job_barrier", job_barrier, METH_O, NULL},
    {"job_broadcast", job_broadcast, METH_VARARGS, NULL},
    {"job_all_gather", job_all_gather, METH_VARARGS, NULL},
    {"job_all_reduce", job_all_reduce, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
