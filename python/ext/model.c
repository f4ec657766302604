// The functions of abele/model.h.
#include "module.h"
#include "nodes.h"

// ---- Files ----

static PyObject *model_create(PyObject *Py_UNUSED(module), PyObject *args) {
    int opset;
    if (!PyArg_ParseTuple(args, "i", &opset)) return NULL;
    abele_model *model;
    abele_error err;
    if (abele_model_create(opset, &model, &err) != ABELE_OK) return raise_error(&err);
    return from_model(model);
}

static PyObject *model_load(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *path, *folder = NULL;
    if (!PyArg_ParseTuple(args, "y|y", &path, &folder)) return NULL;
    abele_model *model;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = folder ? abele_model_load_allowing(path, folder, &model, &err)
                                : abele_model_load(path, &model, &err));
    return status == ABELE_OK ? from_model(model) : raise_error(&err);
}

static PyObject *model_parse(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer bytes;
    if (!PyArg_ParseTuple(args, "y*", &bytes)) return NULL;
    abele_model *model;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = abele_model_parse(bytes.buf, (size_t)bytes.len, &model, &err));
    PyBuffer_Release(&bytes);
    return status == ABELE_OK ? from_model(model) : raise_error(&err);
}

static PyObject *model_save(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_model *model;
    const char *path;
    if (!PyArg_ParseTuple(args, "O&y", to_model, &model, &path)) return NULL;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = abele_model_save(model, path, &err));
    return none_or_error(status, &err);
}

// ---- Inspection ----

static PyObject *model_opset(PyObject *Py_UNUSED(module), PyObject *capsule) {
    abele_model *model;
    return to_model(capsule, (void *)&model) ? PyLong_FromLong(abele_model_opset(model)) : NULL;
}

// Each item_fn gives None past the end.
typedef PyObject *item_fn(const abele_model *model, size_t index);

static PyObject *list_items(PyObject *capsule, item_fn *get) {
    abele_model *model;
    if (!to_model(capsule, (void *)&model)) return NULL;
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list; i++) {
        PyObject *item = get(model, i);
        if (item == Py_None) {
            Py_DECREF(item);
            break;
        }
        append(&list, item);
    }
    return list;
}

static PyObject *input_item(const abele_model *model, size_t index) {
    abele_port port;
    return abele_model_input(model, index, &port) ? from_port(&port) : Py_NewRef(Py_None);
}

static PyObject *output_item(const abele_model *model, size_t index) {
    abele_port port;
    return abele_model_output(model, index, &port) ? from_port(&port) : Py_NewRef(Py_None);
}

static PyObject *node_item(const abele_model *model, size_t index) {
    abele_node node;
    if (!abele_model_node(model, index, &node)) return Py_NewRef(Py_None);
    return Py_BuildValue("NNNNN", from_text(node.op), from_text(node.domain), from_text(node.name),
                         from_strings(node.inputs, node.input_count),
                         from_strings(node.outputs, node.output_count));
}

static PyObject *stored_item(const abele_model *model, size_t index) {
    abele_stored stored;
    if (!abele_model_stored(model, index, &stored)) return Py_NewRef(Py_None);
    return Py_BuildValue("NiNN", from_tensor_type(&stored.tensor), (int)stored.role,
                         PyBool_FromLong(stored.trained), from_text(stored.reason));
}

static PyObject *warning_item(const abele_model *model, size_t index) {
    return from_text(abele_model_warning(model, index));
}

static PyObject *model_inputs(PyObject *Py_UNUSED(module), PyObject *capsule) {
    return list_items(capsule, input_item);
}

static PyObject *model_outputs(PyObject *Py_UNUSED(module), PyObject *capsule) {
    return list_items(capsule, output_item);
}

static PyObject *model_nodes(PyObject *Py_UNUSED(module), PyObject *capsule) {
    return list_items(capsule, node_item);
}

// (index, node), or None.
static PyObject *model_find_node(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_model *model;
    const char *output;
    size_t index;
    if (!PyArg_ParseTuple(args, "O&s", to_model, &model, &output)) return NULL;
    if (!abele_model_find_node(model, output, &index)) return Py_NewRef(Py_None);
    return Py_BuildValue("nN", (Py_ssize_t)index, node_item(model, index));
}

static PyObject *model_node_attrs(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_model *model;
    Py_ssize_t node;
    if (!PyArg_ParseTuple(args, "O&n", to_model, &model, &node)) return NULL;
    PyObject *list = PyList_New(0);
    abele_attr attr;
    for (size_t i = 0; list && abele_model_node_attr(model, (size_t)node, i, &attr); i++)
        append(&list, from_plain_attr(&attr));
    return list;
}

static PyObject *model_stored(PyObject *Py_UNUSED(module), PyObject *capsule) {
    return list_items(capsule, stored_item);
}

static PyObject *model_warnings(PyObject *Py_UNUSED(module), PyObject *capsule) {
    return list_items(capsule, warning_item);
}

static PyObject *model_check_operators(PyObject *Py_UNUSED(module), PyObject *capsule) {
    abele_model *model;
    if (!to_model(capsule, (void *)&model)) return NULL;
    abele_error err;
    return none_or_error(abele_model_check_operators(model, &err), &err);
}

static PyObject *model_example_inputs(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_model *model;
    long long batch;
    if (!PyArg_ParseTuple(args, "O&L", to_model, &model, &batch)) return NULL;
    size_t count = 0;
    for (abele_port port; abele_model_input(model, count, &port);) count++;
    abele_tensor *inputs = PyMem_Calloc(count, sizeof *inputs);
    if (!inputs) return PyErr_NoMemory();
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = abele_model_example_inputs(model, batch, inputs, &err));
    PyObject *list = status == ABELE_OK ? PyList_New(0) : raise_error(&err);
    for (size_t i = 0; list && i < count; i++) append(&list, from_tensor_type(&inputs[i]));
    PyMem_Free(inputs);
    return list;
}

static PyObject *model_infer(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_model *model;
    const char *name;
    PyObject *list;
    size_t count;
    if (!PyArg_ParseTuple(args, "O&sO", to_model, &model, &name, &list)) return NULL;
    abele_tensor *inputs = to_tensors(list, &count), out;
    if (!inputs) return NULL;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = abele_model_infer(model, count ? inputs : NULL, count, name, &out, &err));
    PyMem_Free(inputs);
    return status == ABELE_OK ? from_tensor_type(&out) : raise_error(&err);
}

// ---- Editing ----

static PyObject *edit_by_name(PyObject *args,
                              abele_status (*edit)(abele_model *, const char *, abele_error *)) {
    abele_model *model;
    const char *name;
    if (!PyArg_ParseTuple(args, "O&s", to_model, &model, &name)) return NULL;
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = edit(model, name, &err));
    return none_or_error(status, &err);
}

static PyObject *model_freeze(PyObject *Py_UNUSED(module), PyObject *args) {
    return edit_by_name(args, abele_model_freeze);
}

static PyObject *model_train(PyObject *Py_UNUSED(module), PyObject *args) {
    return edit_by_name(args, abele_model_train);
}

static PyObject *model_untie(PyObject *Py_UNUSED(module), PyObject *args) {
    return edit_by_name(args, abele_model_untie);
}

static PyObject *model_add_output(PyObject *Py_UNUSED(module), PyObject *args) {
    return edit_by_name(args, abele_model_add_output);
}

static PyObject *model_cut(PyObject *Py_UNUSED(module), PyObject *args) {
    return edit_by_name(args, abele_model_cut);
}

static PyObject *model_add_input(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_model *model;
    abele_port port;
    if (!PyArg_ParseTuple(args, "O&O&", to_model, &model, to_port, &port)) return NULL;
    abele_error err;
    return none_or_error(abele_model_add_input(model, &port, &err), &err);
}

static PyObject *model_add_stored(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_model *model;
    abele_tensor tensor = {0};
    int is_weight;
    if (!PyArg_ParseTuple(args, "O&O&p", to_model, &model, to_tensor, &tensor, &is_weight))
        return NULL;
    abele_error err;
    abele_status status = is_weight ? abele_model_add_weight(model, &tensor, &err)
                                    : abele_model_add_constant(model, &tensor, &err);
    return none_or_error(status, &err);
}

static PyObject *model_add_node(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_model *model;
    PyObject *object, *result = NULL;
    if (!PyArg_ParseTuple(args, "O&O", to_model, &model, &object)) return NULL;
    whole_node n = {0};
    abele_error err;
    if (to_node(object, &n))
        result =
            none_or_error(abele_model_add_node(model, &n.node, n.attrs, n.attr_count, &err), &err);
    free_node(&n);
    return result;
}

static PyObject *model_add_head(PyObject *Py_UNUSED(module), PyObject *args) {
    abele_model *model;
    long long classes;
    const char *from;
    int pool;
    unsigned long long seed;
    if (!PyArg_ParseTuple(args, "O&LziK", to_model, &model, &classes, &from, &pool, &seed))
        return NULL;
    abele_head head = {.classes = classes, .from = from, .pool = (abele_pool)pool, .seed = seed};
    abele_error err;
    abele_status status;
    WITHOUT_GIL(status = abele_model_add_head(model, &head, &err));
    return none_or_error(status, &err);
}

PyMethodDef model_functions[] = {
    {"model_create", model_create, METH_VARARGS, NULL},
    {"model_load", model_load, METH_VARARGS, NULL},
    {"model_parse", model_parse, METH_VARARGS, NULL},
    {"model_save", model_save, METH_VARARGS, NULL},
    {"model_opset", model_opset, METH_O, NULL},
    {"model_inputs", model_inputs, METH_O, NULL},
    {"model_outputs", model_outputs, METH_O, NULL},
    {"model_nodes", model_nodes, METH_O, NULL},
    {"model_find_node", model_find_node, METH_VARARGS, NULL},
    {"model_node_attrs", model_node_attrs, METH_VARARGS, NULL},
    {"model_stored", model_stored, METH_O, NULL},
    {"model_warnings", model_warnings, METH_O, NULL},
    {"model_check_operators", model_check_operators, METH_O, NULL},
    {"model_example_inputs", model_example_inputs, METH_VARARGS, NULL},
    {"model_infer", model_infer, METH_VARARGS, NULL},
    {"model_freeze", model_freeze, METH_VARARGS, NULL},
    {"model_train", model_train, METH_VARARGS, NULL},
    {"model_untie", model_untie, METH_VARARGS, NULL},
    {"model_add_input", model_add_input, METH_VARARGS, NULL},
    {"model_add_stored", model_add_stored, METH_VARARGS, NULL},
    {"model_add_node", model_add_node, METH_VARARGS, NULL},
    {"model_add_output", model_add_output, METH_VARARGS, NULL},
    {"model_cut", model_cut, METH_VARARGS, NULL},
    {"model_add_head", model_add_head, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
