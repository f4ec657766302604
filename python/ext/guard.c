// The operator with which a captured PyTorch model checks a value that Python has read. It is
// written in C, since it runs in every step.
#include "module.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// What the last guard that failed on a thread found.
typedef struct {
    int64_t index;
    size_t size;
    char bytes[];
} finding;

static pthread_key_t last_finding;

static const abele_attr *attr_named(const abele_call *call, const char *name,
                                    abele_attr_type type) {
    for (const abele_attr *attr = call->attrs; attr < call->attrs + call->attr_count; attr++)
        if (attr->type == type && strcmp(attr->name, name) == 0) return attr;
    return NULL;
}

static abele_status guard_shape(const abele_call *call, abele_error *err) {
    const abele_attr *value = attr_named(call, "value", ABELE_ATTR_TENSOR);
    if (call->input_count != 1 || call->output_count != 1 || !value ||
        !attr_named(call, "index", ABELE_ATTR_INT) ||
        tensor_bytes(value->tensor) != tensor_bytes(call->inputs)) {
        snprintf(err->message, sizeof err->message,
                 "it needs one input, one output, an 'index' and a 'value' of the input's size");
        return ABELE_INVALID;
    }
    call->outputs[0] = (abele_buffer){.dtype = ABELE_BOOL, .rank = 1};
    return ABELE_OK;
}

static abele_status guard_kernel(const abele_call *call, abele_error *err) {
    size_t size = tensor_bytes(call->inputs);
    const void *expected = attr_named(call, "value", ABELE_ATTR_TENSOR)->tensor->data;
    if (memcmp(call->inputs->data, expected, size) == 0) return ABELE_OK;
    finding *found = malloc(sizeof *found + size), *older = pthread_getspecific(last_finding);
    if (!found || pthread_setspecific(last_finding, found) != 0) {
        free(found);
        return ABELE_NO_MEMORY;
    }
    free(older);
    found->index = attr_named(call, "index", ABELE_ATTR_INT)->i;
    found->size = size;
    memcpy(found->bytes, call->inputs->data, size);
    snprintf(err->message, sizeof err->message, "the value is not the one that was captured");
    return ABELE_NEEDS_DATA;
}

static PyObject *register_guard(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    static bool has_key;
    if (!has_key && pthread_key_create(&last_finding, free) != 0) return PyErr_NoMemory();
    has_key = true;
    abele_operator op = {"ai.abele", "Expect", .shape = guard_shape, .kernel = guard_kernel};
    abele_error err;
    return none_or_error(abele_register_operator(&op, &err), &err);
}

static PyObject *failed_guard(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    const finding *found = pthread_getspecific(last_finding);
    if (!found) return PyErr_Format(PyExc_LookupError, "no guard has failed on this thread");
    return Py_BuildValue("Ly#", (long long)found->index, found->bytes, (Py_ssize_t)found->size);
}

PyMethodDef guard_functions[] = {
    {"register_guard", register_guard, METH_NOARGS, NULL},
    {"failed_guard", failed_guard, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};
