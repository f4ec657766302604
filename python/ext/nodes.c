#include "nodes.h"

PyObject *from_port(const abele_port *port) {
    PyObject *shape = port->rank < 0 ? Py_NewRef(Py_None) : PyList_New(0);
    for (int i = 0; shape && i < port->rank; i++)
        append(&shape, port->shape[i] < 0 ? from_text(port->dim_names[i])
                                          : PyLong_FromLongLong(port->shape[i]));
    return Py_BuildValue("NiNNN", from_text(port->name), (int)port->dtype, shape,
                         PyBool_FromLong(port->is_sequence), PyBool_FromLong(port->is_optional));
}

int to_port(PyObject *object, void *port) {
    abele_port *out = port;
    *out = (abele_port){.rank = -1};
    int dtype;
    PyObject *dims;
    if (!PyArg_ParseTuple(object, "siO", &out->name, &dtype, &dims)) return 0;
    out->dtype = (abele_dtype)dtype;
    if (dims != Py_None) out->rank = (int)PyList_Size(dims);
    if (PyErr_Occurred()) return 0;
    for (int i = 0; i < out->rank && i < ABELE_MAX_RANK; i++) {
        long long size;
        if (!PyArg_ParseTuple(PyList_GetItem(dims, i), "Lz", &size, &out->dim_names[i])) return 0;
        out->shape[i] = size;
    }
    return 1;
}

static PyObject *from_numbers(const abele_attr *attr) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < attr->count; i++)
        append(&list, attr->type == ABELE_ATTR_INTS ? PyLong_FromLongLong(attr->ints[i])
                                                    : PyFloat_FromDouble(attr->floats[i]));
    return list;
}

static PyObject *from_value(const abele_attr *attr) {
    switch (attr->type) {
    case ABELE_ATTR_FLOAT: return PyFloat_FromDouble(attr->f);
    case ABELE_ATTR_INT: return PyLong_FromLongLong(attr->i);
    case ABELE_ATTR_STRING: return from_text(attr->s);
    case ABELE_ATTR_FLOATS:
    case ABELE_ATTR_INTS: return from_numbers(attr);
    case ABELE_ATTR_STRINGS: return from_strings(attr->strings, attr->count);
    default: return Py_NewRef(Py_None);
    }
}

PyObject *from_plain_attr(const abele_attr *attr) {
    return Py_BuildValue("NiN", from_text(attr->name), (int)attr->type, from_value(attr));
}

bool to_attr(PyObject *object, abele_attr *attr, abele_tensor *tensor) {
    int type;
    PyObject *value;
    if (!PyArg_ParseTuple(object, "siO", &attr->name, &type, &value)) return false;
    attr->type = (abele_attr_type)type;
    switch (attr->type) {
    case ABELE_ATTR_FLOAT: return PyArg_Parse(value, "f", &attr->f);
    case ABELE_ATTR_INT: attr->i = PyLong_AsLongLong(value); return !PyErr_Occurred();
    case ABELE_ATTR_STRING: return PyArg_Parse(value, "s", &attr->s);
    case ABELE_ATTR_GRAPH: return to_model(value, (void *)&attr->graph);
    case ABELE_ATTR_STRINGS: attr->strings = to_strings(value, &attr->count); return attr->strings;
    default:
        if (!to_tensor(value, tensor)) return false;
        attr->tensor = tensor;
        attr->floats = tensor->data;
        attr->ints = tensor->data;
        attr->count = (size_t)tensor->shape[0];
        return true;
    }
}

bool to_node(PyObject *object, whole_node *out) {
    abele_node *node = &out->node;
    PyObject *inputs, *outputs, *attrs;
    if (!PyArg_ParseTuple(object, "sszOOO!", &node->op, &node->domain, &node->name, &inputs,
                          &outputs, &PyList_Type, &attrs))
        return false;
    node->inputs = to_strings(inputs, &node->input_count);
    node->outputs = node->inputs ? to_strings(outputs, &node->output_count) : NULL;
    if (!node->outputs) return false;
    size_t count = (size_t)PyList_Size(attrs);
    out->attrs = PyMem_Calloc(count, sizeof *out->attrs);
    out->tensors = PyMem_Calloc(count, sizeof *out->tensors);
    if (!out->attrs || !out->tensors) return PyErr_NoMemory();
    for (size_t i = 0; i < count; i++, out->attr_count++)
        if (!to_attr(PyList_GetItem(attrs, (Py_ssize_t)i), &out->attrs[i], &out->tensors[i]))
            return false;
    return true;
}

void free_node(whole_node *node) {
    for (size_t i = 0; i < node->attr_count; i++) PyMem_Free((void *)node->attrs[i].strings);
    PyMem_Free(node->tensors);
    PyMem_Free(node->attrs);
    PyMem_Free((void *)node->node.inputs);
    PyMem_Free((void *)node->node.outputs);
}
