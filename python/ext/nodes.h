// Conversions of ports, attributes and nodes.
#ifndef AB_PYTHON_NODES_H
#define AB_PYTHON_NODES_H

#include "convert.h"

PyObject *from_port(const abele_port *port);

// Converts (name, element type, dims). `dims` is None, or a list of (size or -1, name or None).
int to_port(PyObject *object, void *port);

// (name, type, value), where the value of a tensor or a graph is None.
PyObject *from_plain_attr(const abele_attr *attr);

// Reads (name, type, value). Lists of numbers come as tensors, and are read into `tensor`. The
// caller frees attr->strings with PyMem_Free.
bool to_attr(PyObject *object, abele_attr *attr, abele_tensor *tensor);

typedef struct {
    abele_node node;
    abele_attr *attrs;
    abele_tensor *tensors;
    size_t attr_count;
} whole_node;

// Reads (op, domain, name, inputs, outputs, attributes) into a node of zeros. The caller frees it
// whether or not that works.
bool to_node(PyObject *object, whole_node *out);
void free_node(whole_node *node);

#endif
