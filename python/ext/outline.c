// The function of abele/outline.h.
#include "module.h"
#include "nodes.h"

static PyObject *from_tensor_types(const abele_tensor *tensors, size_t count) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++) append(&list, from_tensor_type(&tensors[i]));
    return list;
}

// The context is the place of a list, which is NULL once Python has an error.
static abele_status add_part(const abele_part *part, void *context, abele_error *Py_UNUSED(err)) {
    PyObject **parts = (PyObject **)context, *attrs = PyList_New(0);
    for (size_t i = 0; attrs && i < part->attr_count; i++)
        append(&attrs, from_plain_attr(&part->attrs[i]));
    append(parts,
           Py_BuildValue("iNnNNNNNii", part->kind, from_text(part->graph),
                         (Py_ssize_t)part->graph_index, from_text(part->op), from_text(part->name),
                         from_tensor_types(part->inputs, part->input_count),
                         from_tensor_types(part->outputs, part->output_count), attrs,
                         part->is_identity, part->optimizer));
    return *parts ? ABELE_OK : ABELE_INVALID;
}

// A list of tuples with the members of abele_part.
static PyObject *session_outline(PyObject *Py_UNUSED(module), PyObject *capsule) {
    abele_session *session;
    if (!to_session(capsule, (void *)&session)) return NULL;
    PyObject *parts = PyList_New(0);
    abele_error err;
    if (!parts || abele_session_outline(session, add_part, (void *)&parts, &err) == ABELE_OK ||
        !parts)
        return parts;
    Py_DECREF(parts);
    return raise_error(&err);
}

PyMethodDef outline_functions[] = {
    {"session_outline", session_outline, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
