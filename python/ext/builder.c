// The functions of abele/builder.h. They keep the GIL, which is all the locking that builders have.
#include "module.h"
#include "nodes.h"

static const char builder_tag[] = "abele.builder";

static int to_builder(PyObject *object, void *builder) {
    abele_builder **out = (abele_builder **)builder;
    *out = PyCapsule_GetPointer(object, builder_tag);
    return *out != NULL;
}

static void free_builder(PyObject *capsule) {
    abele_builder_free(PyCapsule_GetPointer(capsule, builder_tag));
}

static void release_owner(PyObject *capsule) {
    Py_DECREF((PyObject *)PyCapsule_GetContext(capsule));
}

// A capsule of something that `owner` frees.
static PyObject *borrow(const void *pointer, const char *tag, PyObject *owner) {
    PyObject *capsule = PyCapsule_New((void *)pointer, tag, release_owner);
    if (capsule) PyCapsule_SetContext(capsule, Py_NewRef(owner));
    return capsule;
}

static PyObject *builder_create(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_model *start;
    int popart_dialect;
    if (!PyArg_ParseTuple(args, "O&p", to_model, &start, &popart_dialect)) return NULL;
    abele_builder *builder;
    abele_error err;
    if (abele_builder_create(start, popart_dialect, &builder, &err) != ABELE_OK)
        return raise_error(&err);
    PyObject *capsule = PyCapsule_New(builder, builder_tag, free_builder);
    if (!capsule) abele_builder_free(builder);
    return capsule;
}

static PyObject *builder_create_subgraph(PyObject *Py_UNUSED(module), PyObject *capsule) {
    abele_builder *outer, *builder;
    if (!to_builder(capsule, (void *)&outer)) return NULL;
    abele_error err;
    if (abele_builder_create_subgraph(outer, &builder, &err) != ABELE_OK) return raise_error(&err);
    return borrow(builder, builder_tag, capsule);
}

// For the functions that read a model, and for no others.
static PyObject *builder_model(PyObject *Py_UNUSED(module), PyObject *capsule) {
    abele_builder *builder;
    if (!to_builder(capsule, (void *)&builder)) return NULL;
    return borrow(abele_builder_model(builder), "abele.model", capsule);
}

static PyObject *builder_add_input(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_builder *builder;
    abele_port port;
    if (!PyArg_ParseTuple(args, "O&O&", to_builder, &builder, to_port, &port)) return NULL;
    abele_error err;
    return none_or_error(abele_builder_add_input(builder, &port, &err), &err);
}

static PyObject *builder_add_initializer(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_builder *builder;
    abele_tensor tensor = {0};
    if (!PyArg_ParseTuple(args, "O&O&", to_builder, &builder, to_tensor, &tensor)) return NULL;
    abele_error err;
    return none_or_error(abele_builder_add_initializer(builder, &tensor, &err), &err);
}

static PyObject *builder_add_node(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_builder *builder;
    PyObject *object, *result = NULL;
    int checked;
    if (!PyArg_ParseTuple(args, "O&Op", to_builder, &builder, &object, &checked)) return NULL;
    whole_node n = {0};
    abele_error err;
    if (to_node(object, &n))
        result = none_or_error(
            abele_builder_add_node(builder, &n.node, n.attrs, n.attr_count, checked, &err), &err);
    free_node(&n);
    return result;
}

static PyObject *builder_describe(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_builder *builder;
    const char *name, *doubt;
    if (!PyArg_ParseTuple(args, "O&s", to_builder, &builder, &name)) return NULL;
    abele_port port;
    abele_error err;
    if (abele_builder_describe(builder, name, &port, &doubt, &err) != ABELE_OK)
        return raise_error(&err);
    return Py_BuildValue("NN", from_port(&port), from_text(doubt));
}

static PyObject *by_name(PyObject *args,
                         abele_status (*call)(abele_builder *, const char *, abele_error *)) {
    abele_builder *builder;
    const char *name;
    if (!PyArg_ParseTuple(args, "O&s", to_builder, &builder, &name)) return NULL;
    abele_error err;
    return none_or_error(call(builder, name, &err), &err);
}

static PyObject *builder_add_output(PyObject *Py_UNUSED(module), PyObject *args) {
    return by_name(args, abele_builder_add_output);
}

static PyObject *builder_set_name(PyObject *Py_UNUSED(module), PyObject *args) {
    return by_name(args, abele_builder_set_name);
}

// A bare name in place of an attribute removes it.
static PyObject *builder_set_attr(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_builder *builder;
    const char *output;
    PyObject *object;
    if (!PyArg_ParseTuple(args, "O&sO", to_builder, &builder, &output, &object)) return NULL;
    abele_attr attr = {0};
    abele_tensor numbers = {0};
    if (PyUnicode_Check(object) ? !PyArg_Parse(object, "s", &attr.name)
                                : !to_attr(object, &attr, &numbers))
        return NULL;
    abele_error err;
    abele_status status = abele_builder_set_attr(builder, output, &attr, &err);
    PyMem_Free((void *)attr.strings);
    return none_or_error(status, &err);
}

static PyObject *builder_import(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_builder *builder;
    const char *domain;
    int version, ir_version;
    if (!PyArg_ParseTuple(args, "O&sii", to_builder, &builder, &domain, &version, &ir_version))
        return NULL;
    abele_error err;
    return none_or_error(abele_builder_import(builder, domain, version, ir_version, &err), &err);
}

static PyObject *builder_set_metadata(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_builder *builder;
    const char *key, *value;
    if (!PyArg_ParseTuple(args, "O&ss", to_builder, &builder, &key, &value)) return NULL;
    abele_error err;
    return none_or_error(abele_builder_set_metadata(builder, key, value, &err), &err);
}

static PyObject *builder_link(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_builder *builder;
    PyObject *list;
    const char *location;
    size_t count;
    if (!PyArg_ParseTuple(args, "O&Oy", to_builder, &builder, &list, &location)) return NULL;
    const char **names = to_strings(list, &count);
    if (!names) return NULL;
    abele_error err;
    abele_status status = abele_builder_link(builder, names, count, location, &err);
    PyMem_Free((void *)names);
    return none_or_error(status, &err);
}

static PyObject *list_primitives(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && abele_primitive_name(i); i++)
        append(&list, from_text(abele_primitive_name(i)));
    return list;
}

PyMethodDef builder_functions[] = {
    {"list_primitives", list_primitives, METH_NOARGS, NULL},
    {"builder_create", builder_create, METH_VARARGS, NULL},
    {"builder_create_subgraph", builder_create_subgraph, METH_O, NULL},
    {"builder_model", builder_model, METH_O, NULL},
    {"builder_add_input", builder_add_input, METH_VARARGS, NULL},
    {"builder_add_initializer", builder_add_initializer, METH_VARARGS, NULL},
    {"builder_add_node", builder_add_node, METH_VARARGS, NULL},
    {"builder_add_output", builder_add_output, METH_VARARGS, NULL},
    {"builder_describe", builder_describe, METH_VARARGS, NULL},
    {"builder_set_attr", builder_set_attr, METH_VARARGS, NULL},
    {"builder_import", builder_import, METH_VARARGS, NULL},
    {"builder_set_name", builder_set_name, METH_VARARGS, NULL},
    {"builder_set_metadata", builder_set_metadata, METH_VARARGS, NULL},
    {"builder_link", builder_link, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
