// The functions of abele/operator.h. The context of a custom operator is an
// abele._operators._Adapter.
#include "module.h"

#include <stdio.h>
#include <string.h>

static PyObject *from_attr(const abele_attr *a) {
    abele_tensor list = {.rank = 1, .shape = {(int64_t)a->count}};
    list.dtype = a->type == ABELE_ATTR_FLOATS ? ABELE_FLOAT32 : ABELE_INT64;
    list.data = a->type == ABELE_ATTR_FLOATS ? (const void *)a->floats : (const void *)a->ints;
    PyObject *value = a->type == ABELE_ATTR_FLOAT     ? PyFloat_FromDouble(a->f)
                      : a->type == ABELE_ATTR_INT     ? PyLong_FromLongLong(a->i)
                      : a->type == ABELE_ATTR_STRING  ? from_text(a->s)
                      : a->type == ABELE_ATTR_STRINGS ? from_strings(a->strings, a->count)
                                                      : from_tensor(a->tensor ? a->tensor : &list);
    return Py_BuildValue("NiN", from_text(a->name), (int)a->type, value);
}

static abele_tensor as_tensor(const abele_buffer *buffer) {
    abele_tensor tensor = {.dtype = buffer->dtype, .rank = buffer->rank, .data = buffer->data};
    memcpy(tensor.shape, buffer->shape, sizeof tensor.shape);
    return tensor;
}

// Takes one of the two arrays.
static PyObject *from_list(const abele_tensor *tensors, const abele_buffer *buffers, size_t count,
                           bool with_data) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && (tensors || buffers) && i < count; i++) {
        abele_tensor tensor = tensors ? tensors[i] : as_tensor(&buffers[i]);
        append(&list, with_data ? from_tensor(&tensor) : from_tensor_type(&tensor));
    }
    return list;
}

static bool take_type(PyObject *item, abele_buffer *out) {
    PyObject *shape;
    int dtype;
    if (!PyArg_ParseTuple(item, "iO!", &dtype, &PyList_Type, &shape)) return false;
    out->dtype = (abele_dtype)dtype;
    out->rank = (int)PyList_Size(shape); // the library refuses a rank that is too high
    for (int i = 0; i < out->rank && i < ABELE_MAX_RANK; i++)
        out->shape[i] = PyLong_AsLongLong(PyList_GetItem(shape, i));
    return !PyErr_Occurred();
}

// The adapter has checked the type and the shape.
static bool take_data(PyObject *item, abele_buffer *out) {
    Py_buffer view;
    if (PyObject_GetBuffer(item, &view, PyBUF_C_CONTIGUOUS) < 0) return false;
    if (view.len > 0) memcpy(out->data, view.buf, (size_t)view.len);
    PyBuffer_Release(&view);
    return true;
}

static abele_status call_adapter(const abele_call *call, const char *method, abele_error *err) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *waiting, *value, *traceback; // for the end of the step
    PyErr_Fetch(&waiting, &value, &traceback);
    bool finishing = finish_steps(false);
    bool runs = strcmp(method, "shape") != 0, backward = call->input_gradients != NULL;
    PyObject *attrs = PyList_New(0);
    for (size_t i = 0; attrs && i < call->attr_count; i++)
        append(&attrs, from_attr(&call->attrs[i]));
    PyObject *reply =
        PyObject_CallMethod(call->context, "call", "sNNNN", method, attrs,
                            from_list(call->inputs, NULL, call->input_count, runs),
                            from_list(NULL, call->outputs, call->output_count, backward),
                            from_list(call->output_gradients, NULL, call->output_count, true));
    abele_buffer *results = backward ? call->input_gradients : call->outputs;
    bool done = reply && PyList_Check(reply);
    for (Py_ssize_t i = 0; done && i < PyList_Size(reply); i++)
        done = (runs ? take_data : take_type)(PyList_GetItem(reply, i), &results[i]);
    const char *message =
        reply && PyUnicode_Check(reply) ? PyUnicode_AsUTF8AndSize(reply, NULL) : NULL;
    if (message) snprintf(err->message, sizeof err->message, "%s", message);
    Py_XDECREF(reply);
    finish_steps(finishing);
    PyErr_Restore(waiting, value, traceback);
    PyGILState_Release(state);
    return done ? ABELE_OK : ABELE_INVALID;
}

static abele_status call_shape(const abele_call *call, abele_error *err) {
    return call_adapter(call, "shape", err);
}

static abele_status call_kernel(const abele_call *call, abele_error *err) {
    return call_adapter(call, "kernel", err);
}

static abele_status call_gradient(const abele_call *call, abele_error *err) {
    return call_adapter(call, "gradient", err);
}

static PyObject *register_operator(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_operator op = {.shape = call_shape, .kernel = call_kernel};
    PyObject *adapter;
    int has_gradient;
    if (!PyArg_ParseTuple(args, "ssOp", &op.domain, &op.name, &adapter, &has_gradient)) return NULL;
    op.gradient = has_gradient ? call_gradient : NULL;
    op.context = adapter;
    abele_error err;
    abele_status status = abele_register_operator(&op, &err);
    if (status == ABELE_OK) Py_INCREF(adapter); // the library keeps it for good
    return none_or_error(status, &err);
}

static PyObject *list_operators(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    PyObject *list = PyList_New(0);
    abele_operator_info info;
    for (size_t i = 0; list && abele_list_operator(i, &info); i++)
        append(&list, Py_BuildValue("Nsiiii", from_text(info.name), info.family, info.first_opset,
                                    info.min_inputs, info.max_inputs, info.max_outputs));
    return list;
}

PyMethodDef operator_functions[] = {
    {"register_operator", register_operator, METH_VARARGS, NULL},
    {"list_operators", list_operators, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};
