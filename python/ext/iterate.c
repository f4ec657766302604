// abele_session_iterate.
//
// A stream or an anchor comes in as (name, element type, shape, kind, number, array or None,
// first). The kind is an abele_source or an abele_return, and the number says whether a stream is
// broadcast or is an anchor's period.
#include <string.h>

#include "module.h"

typedef struct {
    abele_tensor slice;
    int kind;
    long long number;
    abele_slices slices;
} lane;

static int to_shape(PyObject *tuple, void *tensor) {
    abele_tensor *out = tensor;
    Py_ssize_t rank = PyTuple_Size(tuple);
    if (rank > ABELE_MAX_RANK) {
        PyErr_Format(PyExc_ValueError, "a shape has %zd dimensions, and the most is %d", rank,
                     ABELE_MAX_RANK);
        return 0;
    }
    out->rank = (int)rank;
    for (Py_ssize_t i = 0; i < rank; i++)
        out->shape[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple, i));
    return !PyErr_Occurred();
}

static bool read_lane(PyObject *object, int buffer_flags, lane *out) {
    int dtype;
    long long first;
    PyObject *array;
    *out = (lane){0};
    if (!PyArg_ParseTuple(object, "siO&iLOL", &out->slice.name, &dtype, to_shape, &out->slice,
                          &out->kind, &out->number, &array, &first))
        return false;
    out->slice.dtype = (abele_dtype)dtype;
    if (array == Py_None) return true;
    Py_buffer view;
    if (PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS | buffer_flags) < 0) return false;
    size_t bytes = tensor_bytes(&out->slice);
    out->slices = (abele_slices){view.buf, bytes ? (int64_t)((size_t)view.len / bytes) : 1, first};
    // A NumPy array keeps its memory for as long as the tuple refers to it.
    PyBuffer_Release(&view);
    return true;
}

// ---- Compiling ----

static bool read_inputs(PyObject *streams, abele_tensor *inputs, size_t count) {
    for (size_t i = 0; i < count; i++) {
        lane own;
        if (!read_lane(PyTuple_GetItem(streams, (Py_ssize_t)i), 0, &own)) return false;
        inputs[i] = own.slice;
        inputs[i].data = own.slices.data;
    }
    return true;
}

// (session, streams, mode) gives (plan, whether the program draws random numbers).
static PyObject *session_compile_types(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_session *session;
    PyObject *streams, *result = NULL;
    int mode;
    if (!PyArg_ParseTuple(args, "O&O!i", to_session, &session, &PyTuple_Type, &streams, &mode))
        return NULL;
    size_t count = (size_t)PyTuple_Size(streams);
    abele_tensor *inputs = PyMem_Calloc(count, sizeof *inputs);
    if (!inputs) return PyErr_NoMemory();
    if (read_inputs(streams, inputs, count)) {
        abele_plan plan;
        abele_error err;
        abele_status status;
        WITHOUT_GIL(status = abele_session_compile(session, (abele_mode)mode, inputs, count, NULL,
                                                   &plan, &err));
        result = status == ABELE_OK
                     ? Py_BuildValue("NN", from_plan(&plan), PyBool_FromLong(plan.draws))
                     : raise_error(&err);
    }
    PyMem_Free(inputs);
    return result;
}

// ---- Running ----

typedef struct {
    abele_iterations iterations;
    PyObject *fill, *take;
    PyThreadState *thread;
} call;

// The exception, if there is one, stays set.
static abele_status call_back(PyObject *function, size_t index, const abele_tensor *slice,
                              void *data, bool fills) {
    if (PyErr_Occurred()) return ABELE_INVALID; // a pipeline fills ahead of what it takes
    PyObject *array = PyObject_CallFunction(function, "n", (Py_ssize_t)index);
    if (!array) return ABELE_INVALID;
    size_t bytes = tensor_bytes(slice);
    Py_buffer view;
    if (PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS | (fills ? 0 : PyBUF_WRITABLE)) == 0) {
        if ((size_t)view.len < bytes)
            PyErr_Format(PyExc_ValueError, "the array for '%s' has %zd bytes, and needs %zu",
                         slice->name, view.len, bytes);
        else if (bytes)
            memcpy(fills ? data : view.buf, fills ? view.buf : data, bytes);
        PyBuffer_Release(&view);
    }
    // The second call says that the array is done with.
    if (!PyErr_Occurred())
        Py_XDECREF(PyObject_CallFunction(function, "nO", (Py_ssize_t)index, array));
    Py_DECREF(array);
    return PyErr_Occurred() ? ABELE_INVALID : ABELE_OK;
}

static abele_status fill(void *context, size_t index, void *slice, abele_error *Py_UNUSED(err)) {
    call *c = context;
    PyEval_RestoreThread(c->thread);
    abele_status status =
        call_back(c->fill, index, &c->iterations.inputs[index].slice, slice, true);
    c->thread = PyEval_SaveThread();
    return status;
}

static abele_status take(void *context, size_t index, void *slice, abele_error *Py_UNUSED(err)) {
    call *c = context;
    PyEval_RestoreThread(c->thread);
    abele_status status =
        call_back(c->take, index, &c->iterations.anchors[index].slice, slice, false);
    c->thread = PyEval_SaveThread();
    return status;
}

static bool read_lanes(PyObject *streams, PyObject *anchors, abele_stream *inputs,
                       abele_anchor *outputs) {
    lane own;
    for (Py_ssize_t i = 0; i < PyTuple_Size(streams); i++) {
        if (!read_lane(PyTuple_GetItem(streams, i), 0, &own)) return false;
        inputs[i] = (abele_stream){own.slice, (abele_source)own.kind, own.slices, own.number != 0};
    }
    for (Py_ssize_t i = 0; i < PyTuple_Size(anchors); i++) {
        if (!read_lane(PyTuple_GetItem(anchors, i), PyBUF_WRITABLE, &own)) return false;
        outputs[i] = (abele_anchor){own.slice, (abele_return)own.kind, own.number, own.slices};
    }
    return true;
}

// (session, batches, streams, anchors, fill, take). The last two are called with an index, for the
// array to read or write, and then with the index and that array.
static PyObject *session_iterate(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_session *session;
    long long batches;
    PyObject *streams, *anchors, *result = NULL;
    call c;
    if (!PyArg_ParseTuple(args, "O&LO!O!OO", to_session, &session, &batches, &PyTuple_Type,
                          &streams, &PyTuple_Type, &anchors, &c.fill, &c.take))
        return NULL;
    size_t input_count = (size_t)PyTuple_Size(streams),
           anchor_count = (size_t)PyTuple_Size(anchors);
    abele_stream *inputs = PyMem_Calloc(input_count, sizeof *inputs);
    abele_anchor *outputs = PyMem_Calloc(anchor_count, sizeof *outputs);
    if (!inputs || !outputs) {
        PyErr_NoMemory();
    } else if (read_lanes(streams, anchors, inputs, outputs)) {
        c.iterations = (abele_iterations){.batches = batches,
                                          .inputs = inputs,
                                          .input_count = input_count,
                                          .anchors = outputs,
                                          .anchor_count = anchor_count,
                                          .fill = fill,
                                          .take = take,
                                          .context = &c};
        abele_error err;
        c.thread = PyEval_SaveThread();
        abele_status status = abele_session_iterate(session, &c.iterations, NULL, &err);
        PyEval_RestoreThread(c.thread);
        if (!PyErr_Occurred()) result = none_or_error(status, &err);
    }
    PyMem_Free(inputs);
    PyMem_Free(outputs);
    return result;
}

PyMethodDef iterate_functions[] = {
    {"session_compile_types", session_compile_types, METH_VARARGS, NULL},
    {"session_iterate", session_iterate, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
