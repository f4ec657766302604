// The functions of abele/session.h.
#include "module.h"

// (instruction set, threads, learning rate)
static PyObject *session_settings(PyObject *Py_UNUSED(module), PyObject *capsule) {
    abele_session *session;
    if (!to_session(capsule, (void *)&session)) return NULL;
    const abele_options *options = abele_session_options(session);
    return Py_BuildValue("sid", abele_session_isa(session), options->threads,
                         options->optimizer.learning_rate);
}

static PyObject *session_set_learning_rate(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_session *session;
    double rate;
    if (!PyArg_ParseTuple(args, "O&d", to_session, &session, &rate)) return NULL;
    abele_error err;
    return none_or_error(abele_session_set_learning_rate(session, rate, &err), &err);
}

// ---- Several models ----

static PyObject *session_add_model(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_session *session;
    abele_model *model;
    const char *loss;
    if (!PyArg_ParseTuple(args, "O&O&z", to_session, &session, to_model, &model, &loss))
        return NULL;
    size_t index;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = abele_session_add_model(session, model, loss, &index, &err));
    return status == ABELE_OK ? PyLong_FromSize_t(index) : raise_error(&err);
}

static PyObject *with_index(PyObject *args,
                            abele_status (*function)(abele_session *, size_t, abele_error *)) {
    abele_session *session;
    Py_ssize_t index;
    if (!PyArg_ParseTuple(args, "O&n", to_session, &session, &index)) return NULL;
    abele_error err;
    return none_or_error(function(session, (size_t)index, &err), &err);
}

static PyObject *session_select_model(PyObject *Py_UNUSED(module), PyObject *args) {
    return with_index(args, abele_session_select_model);
}

static PyObject *session_drop_model(PyObject *Py_UNUSED(module), PyObject *args) {
    return with_index(args, abele_session_drop_model);
}

// ---- Running ----

typedef struct {
    abele_session *session;
    abele_tensor *inputs; // freed with PyMem_Free
    size_t count;
    abele_tensor given_target;
    const abele_tensor *target;
    int mode;
} call;

// Reads (session, inputs[, target or None[, mode]]).
static bool read_call(PyObject *args, call *c) {
    PyObject *list;
    *c = (call){0};
    if (!PyArg_ParseTuple(args, "O&O|O&i", to_session, &c->session, &list, to_optional_tensor,
                          &c->given_target, &c->mode))
        return false;
    c->target = c->given_target.dtype == ABELE_NO_TYPE ? NULL : &c->given_target;
    c->inputs = to_tensors(list, &c->count);
    return c->inputs != NULL;
}

// A tensor, a list of them, or None.
static PyObject *read_value(abele_session *session, const char *name) {
    abele_value value;
    abele_error err;
    if (abele_session_read_value(session, name, &value, &err) != ABELE_OK) return raise_error(&err);
    if (value.kind == ABELE_TENSOR) return from_tensor(value.items);
    PyObject *list = value.kind == ABELE_SEQUENCE ? PyList_New(0) : Py_NewRef(Py_None);
    for (size_t i = 0; list && i < value.count; i++) append(&list, from_tensor(&value.items[i]));
    return list;
}

static PyObject *session_run(PyObject *Py_UNUSED(module), PyObject *args) {
    call c;
    if (!read_call(args, &c)) return NULL;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = abele_session_run(c.session, c.inputs, c.count, &err));
    PyMem_Free(c.inputs);
    PyObject *list = status == ABELE_OK ? PyList_New(0) : raise_error(&err);
    abele_port port;
    for (size_t i = 0; list && abele_model_output(abele_session_model(c.session), i, &port); i++)
        append(&list, Py_BuildValue("NN", from_text(port.name), read_value(c.session, port.name)));
    return list;
}

static PyObject *session_backward(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_session *session;
    PyObject *input_list, *upstream_list;
    if (!PyArg_ParseTuple(args, "O&OO", to_session, &session, &input_list, &upstream_list))
        return NULL;
    size_t input_count, upstream_count;
    abele_tensor *inputs = to_tensors(input_list, &input_count);
    abele_tensor *upstream = inputs ? to_tensors(upstream_list, &upstream_count) : NULL;
    PyObject *result = NULL;
    if (upstream) {
        abele_error err;
        abele_status status;
        WITHOUT_GIL(status = abele_session_backward(session, inputs, input_count, upstream,
                                                    upstream_count, &err));
        result = none_or_error(status, &err);
    }
    PyMem_Free(inputs);
    PyMem_Free(upstream);
    return result;
}

static PyObject *session_warning(PyObject *Py_UNUSED(module), PyObject *capsule) {
    abele_session *session;
    return to_session(capsule, (void *)&session) ? from_text(abele_session_warning(session)) : NULL;
}

typedef abele_status measure_fn(abele_session *, const abele_tensor *, size_t, const abele_tensor *,
                                abele_metrics *, abele_error *);

static PyObject *measure_with(PyObject *args, measure_fn *measure) {
    call c;
    if (!read_call(args, &c)) return NULL;
    abele_metrics metrics;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = measure(c.session, c.inputs, c.count, c.target, &metrics, &err));
    PyMem_Free(c.inputs);
    return status == ABELE_OK ? from_metrics(&metrics) : raise_error(&err);
}

static PyObject *session_evaluate(PyObject *Py_UNUSED(module), PyObject *args) {
    return measure_with(args, abele_session_evaluate);
}

static PyObject *session_step(PyObject *Py_UNUSED(module), PyObject *args) {
    return measure_with(args, abele_session_step);
}

static PyObject *session_compile(PyObject *Py_UNUSED(module), PyObject *args) {
    call c;
    if (!read_call(args, &c)) return NULL;
    abele_plan plan;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = abele_session_compile(c.session, (abele_mode)c.mode, c.inputs, c.count,
                                               c.target, &plan, &err));
    PyMem_Free(c.inputs);
    return status == ABELE_OK ? from_plan(&plan) : raise_error(&err);
}

static PyObject *session_reserve(PyObject *Py_UNUSED(module), PyObject *capsule) {
    abele_session *session;
    if (!to_session(capsule, (void *)&session)) return NULL;
    abele_error err;
    return none_or_error(abele_session_reserve(session, &err), &err);
}

static PyObject *session_program_text(PyObject *Py_UNUSED(module), PyObject *capsule) {
    abele_session *session;
    if (!to_session(capsule, (void *)&session)) return NULL;
    const char *text;
    abele_error err;
    if (abele_session_program_text(session, &text, &err) != ABELE_OK) return raise_error(&err);
    return from_text(text);
}

// ---- Tensors ----

static PyObject *session_watch(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_session *session;
    const char *name;
    int gradient;
    if (!PyArg_ParseTuple(args, "O&sp", to_session, &session, &name, &gradient)) return NULL;
    abele_error err;
    abele_status status = gradient ? abele_session_watch_gradient(session, name, &err)
                                   : abele_session_watch(session, name, &err);
    return none_or_error(status, &err);
}

static PyObject *session_read(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_session *session;
    const char *name;
    int gradient;
    if (!PyArg_ParseTuple(args, "O&sp", to_session, &session, &name, &gradient)) return NULL;
    if (!gradient) return read_value(session, name);
    abele_tensor tensor;
    abele_error err;
    abele_status status = abele_session_read_gradient(session, name, &tensor, &err);
    return status == ABELE_OK ? from_tensor(&tensor) : raise_error(&err);
}

// The type of a tensor in the latest program.
static PyObject *session_describe(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_session *session;
    const char *name;
    if (!PyArg_ParseTuple(args, "O&s", to_session, &session, &name)) return NULL;
    abele_tensor tensor;
    abele_error err;
    if (abele_session_describe(session, name, &tensor, &err) != ABELE_OK) return raise_error(&err);
    return from_tensor_type(&tensor);
}

static PyObject *session_reads_input(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_session *session;
    const char *name;
    if (!PyArg_ParseTuple(args, "O&s", to_session, &session, &name)) return NULL;
    return PyBool_FromLong(abele_session_reads_input(session, name));
}

static PyObject *session_write(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_session *session;
    abele_tensor value = {0};
    if (!PyArg_ParseTuple(args, "O&O&", to_session, &session, to_tensor, &value)) return NULL;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = abele_session_write(session, &value, &err));
    return none_or_error(status, &err);
}

static PyObject *session_save(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_session *session;
    const char *path;
    if (!PyArg_ParseTuple(args, "O&y", to_session, &session, &path)) return NULL;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = abele_session_save(session, path, &err));
    return none_or_error(status, &err);
}

PyMethodDef session_functions[] = {
    {"session_settings", session_settings, METH_O, NULL},
    {"session_set_learning_rate", session_set_learning_rate, METH_VARARGS, NULL},
    {"session_add_model", session_add_model, METH_VARARGS, NULL},
    {"session_select_model", session_select_model, METH_VARARGS, NULL},
    {"session_drop_model", session_drop_model, METH_VARARGS, NULL},
    {"session_run", session_run, METH_VARARGS, NULL},
    {"session_backward", session_backward, METH_VARARGS, NULL},
    {"session_warning", session_warning, METH_O, NULL},
    {"session_evaluate", session_evaluate, METH_VARARGS, NULL},
    {"session_step", session_step, METH_VARARGS, NULL},
    {"session_compile", session_compile, METH_VARARGS, NULL},
    {"session_program_text", session_program_text, METH_O, NULL},
    {"session_watch", session_watch, METH_VARARGS, NULL},
    {"session_read", session_read, METH_VARARGS, NULL},
    {"session_write", session_write, METH_VARARGS, NULL},
    {"session_save", session_save, METH_VARARGS, NULL},
    {"session_reserve", session_reserve, METH_O, NULL},
    {"session_describe", session_describe, METH_VARARGS, NULL},
    {"session_reads_input", session_reads_input, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
