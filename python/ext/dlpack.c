// What NumPy lacks of DLPack.
#include "module.h"

// The first fields of DLTensor and of DLManagedTensorVersioned, as DLPack 1 fixes them.
typedef struct {
    void *data;
    int32_t device_type, device_id, rank;
    uint8_t code, bits;
} dl_tensor;

typedef struct {
    uint32_t major, minor;
    void *context;
    void (*deleter)(void *);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

enum { DL_UINT = 1, DL_BFLOAT = 4 };

// Makes an unused DLPack capsule of bfloat16 one of uint16, and says whether it was such.
static PyObject *relabel_bfloat16(PyObject *Py_UNUSED(module), PyObject *capsule) {
    dl_tensor *tensor = NULL;
    if (PyCapsule_IsValid(capsule, "dltensor")) {
        tensor = PyCapsule_GetPointer(capsule, "dltensor");
    } else if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        dl_versioned *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
        if (versioned->major == 1) tensor = &versioned->tensor;
    }
    bool found = tensor && tensor->code == DL_BFLOAT && tensor->bits == 16;
    if (found) tensor->code = DL_UINT;
    return PyBool_FromLong(found);
}

PyMethodDef dlpack_functions[] = {
    {"relabel_bfloat16", relabel_bfloat16, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
