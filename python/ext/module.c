// abele._core: the C API as plain functions on capsules.
#include "module.h"

static PyObject *dtype_name(PyObject *Py_UNUSED(module), PyObject *args) {
    int dtype;
    if (!PyArg_ParseTuple(args, "i", &dtype)) return NULL;
    return from_text(abele_dtype_name((abele_dtype)dtype));
}

static PyObject *parse_bytes(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *text;
    if (!PyArg_ParseTuple(args, "s", &text)) return NULL;
    size_t bytes;
    abele_error err;
    return abele_parse_bytes(text, &bytes, &err) ? raise_error(&err) : PyLong_FromSize_t(bytes);
}

static PyMethodDef functions[] = {
    {"parse_bytes", parse_bytes, METH_VARARGS, NULL},
    {"dtype_name", dtype_name, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "abele._core",
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__core(void) {
    PyObject *module = find_main_thread() ? PyModule_Create(&definition) : NULL;
    PyMethodDef *const lists[] = {builder_functions,  check_functions,   dlpack_functions,
                                  fit_functions,      guard_functions,   iterate_functions,
                                  job_functions,      loop_functions,    model_functions,
                                  operator_functions, option_functions,  outline_functions,
                                  profile_functions,  session_functions, spill_functions,
                                  state_functions,    storage_functions, transform_functions};
    for (size_t i = 0; module && i < sizeof lists / sizeof(PyMethodDef *); i++)
        if (PyModule_AddFunctions(module, lists[i]) < 0) Py_CLEAR(module);
    if (module && PyModule_AddStringConstant(module, "version", abele_version()) < 0)
        Py_CLEAR(module);
    return module;
}
