#ifndef AB_PYTHON_DLPACK_H
#define AB_PYTHON_DLPACK_H

#include "convert.h"

// Makes an unused DLPack capsule of bfloat16 one of uint16, and says whether it was such.
PyObject *relabel_bfloat16(PyObject *module, PyObject *capsule);

#endif
