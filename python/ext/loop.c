// Calls of abele_session_iterate that cost next to nothing, for poptorch. A loop describes a call
// once, so that each run gives only the addresses of its tensors.
#include "module.h"

static const char loop_tag[] = "abele.loop";

typedef struct {
    abele_iterations iterations;
    abele_stream *inputs;
    abele_anchor *anchors;
    PyObject *arguments; // of loop_create, which own the names and the times
} loop;

static void free_loop(loop *l) {
    Py_XDECREF(l->arguments);
    PyMem_Free(l->inputs);
    PyMem_Free(l->anchors);
    PyMem_Free(l);
}

static void free_capsule(PyObject *capsule) { free_loop(PyCapsule_GetPointer(capsule, loop_tag)); }

// Reads (name, element type, shape, count of slices, abele_source or abele_return, period).
static bool read_lane(PyObject *lane, abele_tensor *slice, abele_slices *slices, int *kind,
                      long long *period) {
    int dtype;
    long long count;
    PyObject *shape;
    if (!PyArg_ParseTuple(lane, "siO!LiL", &slice->name, &dtype, &PyTuple_Type, &shape, &count,
                          kind, period))
        return false;
    slice->dtype = (abele_dtype)dtype;
    slice->rank = (int)PyTuple_Size(shape); // the library refuses a rank that is too high
    for (int i = 0; i < slice->rank && i < ABELE_MAX_RANK; i++)
        slice->shape[i] = PyLong_AsLongLong(PyTuple_GetItem(shape, i));
    slices->count = count;
    return !PyErr_Occurred();
}

static bool read_lanes(loop *l, PyObject *inputs, PyObject *anchors) {
    abele_iterations *it = &l->iterations;
    it->input_count = (size_t)PyTuple_Size(inputs);
    it->anchor_count = (size_t)PyTuple_Size(anchors);
    it->inputs = l->inputs = PyMem_Calloc(it->input_count, sizeof *l->inputs);
    it->anchors = l->anchors = PyMem_Calloc(it->anchor_count, sizeof *l->anchors);
    if (!l->inputs || !l->anchors) return PyErr_NoMemory() != NULL;
    int kind;
    long long period;
    for (size_t i = 0; i < it->input_count; i++) {
        abele_stream *input = &l->inputs[i];
        PyObject *lane = PyTuple_GetItem(inputs, (Py_ssize_t)i);
        if (!read_lane(lane, &input->slice, &input->slices, &kind, &period)) return false;
        input->source = (abele_source)kind;
    }
    for (size_t i = 0; i < it->anchor_count; i++) {
        abele_anchor *anchor = &l->anchors[i];
        PyObject *lane = PyTuple_GetItem(anchors, (Py_ssize_t)i);
        if (!read_lane(lane, &anchor->slice, &anchor->slices, &kind, &period)) return false;
        anchor->kind = (abele_return)kind;
        anchor->period = period;
    }
    return true;
}

// (batches, inputs, anchors, an array for the times)
static PyObject *loop_create(PyObject *Py_UNUSED(module), PyObject *args) {
    long long batches;
    PyObject *inputs, *anchors, *capsule = NULL;
    Py_buffer times;
    if (!PyArg_ParseTuple(args, "LO!O!w*", &batches, &PyTuple_Type, &inputs, &PyTuple_Type,
                          &anchors, &times))
        return NULL;
    loop *l = PyMem_Malloc(sizeof *l);
    if (l) *l = (loop){{.batches = batches, .times = times.buf}, .arguments = Py_NewRef(args)};
    // A NumPy array keeps its memory for as long as the tuple refers to it.
    PyBuffer_Release(&times);
    if (!l) return PyErr_NoMemory();
    if (read_lanes(l, inputs, anchors)) capsule = PyCapsule_New(l, loop_tag, free_capsule);
    if (!capsule) free_loop(l);
    return capsule;
}

// An empty tensor has no address, where the library wants one.
static bool read_address(PyObject *number, const abele_tensor *slice, abele_slices *slices) {
    static char nothing;
    slices->data = number ? PyLong_AsVoidPtr(number) : NULL;
    for (int i = 0; !slices->data && i < slice->rank && i < ABELE_MAX_RANK; i++)
        if (slice->shape[i] == 0) slices->data = &nothing;
    return slices->data || !PyErr_Occurred();
}

// (session, loop, addresses of the inputs and then of the anchors, first micro-batch, end) gives
// the micro-batch that was reached, which is before the end only if a guard failed there.
static PyObject *loop_run(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    abele_session *session;
    if (count != 5) return PyErr_Format(PyExc_TypeError, "loop_run takes 5 arguments");
    loop *l =
        to_session(args[0], (void *)&session) ? PyCapsule_GetPointer(args[1], loop_tag) : NULL;
    if (!l) return NULL;
    abele_iterations *it = &l->iterations;
    Py_ssize_t next = 0;
    for (abele_stream *x = l->inputs; x < l->inputs + it->input_count; x++)
        if (!read_address(PyList_GetItem(args[2], next++), &x->slice, &x->slices)) return NULL;
    for (abele_anchor *y = l->anchors; y < l->anchors + it->anchor_count; y++)
        if (!read_address(PyList_GetItem(args[2], next++), &y->slice, &y->slices)) return NULL;
    it->from = PyLong_AsLongLong(args[3]);
    it->to = PyLong_AsLongLong(args[4]);
    if (PyErr_Occurred()) return NULL;
    int64_t reached;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = abele_session_iterate(session, it, &reached, &err));
    if (status != ABELE_OK && status != ABELE_NEEDS_DATA) return raise_error(&err);
    return PyLong_FromLongLong(reached);
}

PyMethodDef loop_functions[] = {
    {"loop_create", loop_create, METH_VARARGS, NULL},
    {"loop_run", (PyCFunction)(void (*)(void))loop_run, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};
