// What the files that bind sessions share.
#ifndef AB_PYTHON_SESSION_H
#define AB_PYTHON_SESSION_H

#include "convert.h"

// options.c
PyObject *optimizer_defaults(PyObject *module, PyObject *args);
PyObject *optimizer_check(PyObject *module, PyObject *settings);
PyObject *session_create(PyObject *module, PyObject *args);
PyObject *session_set_optimizer(PyObject *module, PyObject *args);

// iterate.c
PyObject *session_compile_types(PyObject *module, PyObject *args);
PyObject *session_iterate(PyObject *module, PyObject *args);

// state.c
PyObject *session_states(PyObject *module, PyObject *capsule);
PyObject *session_get_state(PyObject *module, PyObject *args);
PyObject *session_save_state(PyObject *module, PyObject *args);
PyObject *session_save_file(PyObject *module, PyObject *args);
PyObject *session_executable(PyObject *module, PyObject *args);
PyObject *session_load_file(PyObject *module, PyObject *args);

#endif
