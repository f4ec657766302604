// abele._core: the C API as plain functions on capsules.
#include "models.h"

static PyObject *dtype_name(PyObject *Py_UNUSED(module), PyObject *args) {
    int dtype;
    if (!PyArg_ParseTuple(args, "i", &dtype)) return NULL;
    return from_text(abele_dtype_name((abele_dtype)dtype));
}

static PyMethodDef functions[] = {
    {"dtype_name", dtype_name, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "abele._core",
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__core(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddFunctions(module, model_functions) < 0 ||
                   PyModule_AddFunctions(module, storage_functions) < 0 ||
                   PyModule_AddFunctions(module, builder_functions) < 0 ||
                   PyModule_AddFunctions(module, transform_functions) < 0 ||
                   PyModule_AddFunctions(module, session_functions) < 0 ||
                   PyModule_AddFunctions(module, fit_functions) < 0 ||
                   PyModule_AddFunctions(module, operator_functions) < 0 ||
                   PyModule_AddStringConstant(module, "version", abele_version()) < 0))
        Py_CLEAR(module);
    return module;
}
