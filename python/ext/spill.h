#ifndef AB_PYTHON_SPILL_H
#define AB_PYTHON_SPILL_H

#include "convert.h"

// A writable buffer from abele_spill, or None.
PyObject *spill(PyObject *module, PyObject *bytes);
PyObject *spill_again(PyObject *module, PyObject *bytes);

// Gives the system the memory that has been freed, which the C library would keep.
PyObject *trim_heap(PyObject *module, PyObject *args);

#endif
