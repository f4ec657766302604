#include "convert.h"

#include <string.h>

static const char model_tag[] = "abele.model", session_tag[] = "abele.session";

PyObject *raise_error(const abele_error *err) {
    if (PyErr_Occurred()) return NULL;
    PyObject *module = PyImport_ImportModule("abele._errors");
    if (!module) return NULL;
    PyObject *error =
        PyObject_CallMethod(module, "from_status", "iN", (int)err->status, from_text(err->message));
    Py_DECREF(module);
    if (!error) return NULL;
    PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_DECREF(error);
    return NULL;
}

PyObject *none_or_error(abele_status status, const abele_error *err) {
    return status == ABELE_OK ? Py_NewRef(Py_None) : raise_error(err);
}

static void free_model(PyObject *capsule) {
    abele_model_free(PyCapsule_GetPointer(capsule, model_tag));
}

static void free_session(PyObject *capsule) {
    abele_session_free(PyCapsule_GetPointer(capsule, session_tag));
}

PyObject *from_model(abele_model *model) {
    PyObject *capsule = PyCapsule_New(model, model_tag, free_model);
    if (!capsule) abele_model_free(model);
    return capsule;
}

PyObject *from_session(abele_session *session) {
    PyObject *capsule = PyCapsule_New(session, session_tag, free_session);
    if (!capsule) abele_session_free(session);
    return capsule;
}

int to_model(PyObject *object, void *model) {
    abele_model **out = (abele_model **)model;
    *out = PyCapsule_GetPointer(object, model_tag);
    return *out != NULL;
}

int to_session(PyObject *object, void *session) {
    abele_session **out = (abele_session **)session;
    *out = PyCapsule_GetPointer(object, session_tag);
    return *out != NULL;
}

int to_tensor(PyObject *object, void *tensor) {
    abele_tensor *out = tensor;
    int dtype;
    PyObject *array;
    Py_buffer view;
    if (!PyArg_ParseTuple(object, "ziO", &out->name, &dtype, &array) ||
        PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS) < 0)
        return 0;
    out->dtype = (abele_dtype)dtype;
    out->rank = view.ndim; // the library refuses a rank that is too high
    for (int i = 0; i < view.ndim && i < ABELE_MAX_RANK; i++) out->shape[i] = view.shape[i];
    out->data = view.buf;
    // A NumPy array keeps its memory for as long as the tuple refers to it.
    PyBuffer_Release(&view);
    return 1;
}

int to_optional_tensor(PyObject *object, void *tensor) {
    return object == Py_None || to_tensor(object, tensor);
}

int to_optional_bytes(PyObject *object, void *text) {
    return object == Py_None || PyArg_Parse(object, "y", text);
}

size_t tensor_bytes(const abele_tensor *tensor) {
    size_t size = abele_dtype_size(tensor->dtype);
    for (int i = 0; i < tensor->rank; i++) size *= (size_t)tensor->shape[i];
    return size;
}

static int to_string(PyObject *object, void *string) { return PyArg_Parse(object, "s", string); }

static void *to_array(PyObject *list, size_t item_size, int (*convert)(PyObject *, void *),
                      size_t *count) {
    Py_ssize_t length = PyList_Size(list);
    if (length < 0) return NULL;
    char *items = PyMem_Calloc((size_t)length, item_size);
    if (!items) return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < length; i++) {
        if (convert(PyList_GetItem(list, i), items + (size_t)i * item_size)) continue;
        PyMem_Free(items);
        return NULL;
    }
    *count = (size_t)length;
    return items;
}

abele_tensor *to_tensors(PyObject *list, size_t *count) {
    return to_array(list, sizeof(abele_tensor), to_tensor, count);
}

const char **to_strings(PyObject *list, size_t *count) {
    return (const char **)to_array(list, sizeof(const char *), to_string, count);
}

void append(PyObject **list, PyObject *item) {
    if (!item || PyList_Append(*list, item) < 0) Py_CLEAR(*list);
    Py_XDECREF(item);
}

PyObject *from_text(const char *text) {
    if (!text) return Py_NewRef(Py_None);
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

PyObject *from_strings(const char *const *strings, size_t count) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++) append(&list, from_text(strings[i]));
    return list;
}

PyObject *from_shape(const int64_t *shape, int rank) {
    PyObject *list = PyList_New(0);
    for (int i = 0; list && i < rank; i++) append(&list, PyLong_FromLongLong(shape[i]));
    return list;
}

static PyObject *tensor_with(const abele_tensor *tensor, PyObject *data) {
    return Py_BuildValue("NiNO", from_text(tensor->name), (int)tensor->dtype,
                         from_shape(tensor->shape, tensor->rank), data);
}

PyObject *from_tensor_type(const abele_tensor *tensor) { return tensor_with(tensor, Py_None); }

PyObject *from_tensor(const abele_tensor *tensor) {
    PyObject *data = PyByteArray_FromStringAndSize(tensor->data, (Py_ssize_t)tensor_bytes(tensor));
    if (!data) return NULL;
    PyObject *result = tensor_with(tensor, data);
    Py_DECREF(data);
    return result;
}

PyObject *from_metrics(const abele_metrics *metrics) {
    return Py_BuildValue("ddd", metrics->loss, metrics->accuracy, metrics->count);
}

PyObject *from_plan(const abele_plan *plan) {
    static const char *const modes[] = {"cheap", "norms", "segments", "stages", "all"};
    if (!plan) return Py_NewRef(Py_None);
    return Py_BuildValue("nnnnnnNnnnnsLN", plan->weight_bytes, plan->optimizer_bytes,
                         plan->constant_bytes, plan->activation_bytes, plan->scratch_bytes,
                         plan->kernel_count, from_strings(plan->unreached, plan->unreached_count),
                         plan->offloaded_bytes, plan->program_bytes, plan->shared_kernel_count,
                         plan->live_bytes, modes[plan->recomputation],
                         (long long)plan->batch_slices, PyBool_FromLong(plan->from_cache));
}
