// Copies in files without names, as objects with the buffer protocol.
#include "module.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

typedef struct {
    PyObject base;
    void *data;
    Py_ssize_t size;
} spill_object;

static int get_buffer(PyObject *self, Py_buffer *view, int flags) {
    const spill_object *s = (spill_object *)self;
    return PyBuffer_FillInfo(view, self, s->data, s->size, 0, flags);
}

static void deallocate(PyObject *self) {
    const spill_object *s = (spill_object *)self;
    PyTypeObject *type = Py_TYPE(self);
    abele_spill_free(s->data, (size_t)s->size);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyTypeObject *spill_type(void) {
    static PyType_Slot slots[] = {
        {Py_bf_getbuffer, (void *)get_buffer}, {Py_tp_dealloc, (void *)deallocate}, {0, NULL}};
    static PyType_Spec spec = {"abele._core.Spill", sizeof(spill_object), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    static PyObject *type;
    if (!type) type = PyType_FromSpec(&spec);
    return (PyTypeObject *)type;
}

// A writable buffer from abele_spill, or None.
static PyObject *spill(PyObject *Py_UNUSED(module), PyObject *bytes) {
    PyTypeObject *type = spill_type();
    Py_buffer view;
    if (!type || PyObject_GetBuffer(bytes, &view, PyBUF_SIMPLE) < 0) return NULL;
    spill_object *s = (spill_object *)PyType_GenericAlloc(type, 0);
    if (s) {
        s->size = view.len;
        WITHOUT_GIL(s->data = abele_spill(view.buf, (size_t)view.len));
    }
    PyBuffer_Release(&view);
    if (!s || s->data) return (PyObject *)s;
    Py_DECREF(s);
    return Py_NewRef(Py_None);
}

static PyObject *spill_again(PyObject *Py_UNUSED(module), PyObject *bytes) {
    Py_buffer view;
    if (PyObject_GetBuffer(bytes, &view, PyBUF_SIMPLE) < 0) return NULL;
    WITHOUT_GIL(abele_spill_again(view.buf));
    PyBuffer_Release(&view);
    return Py_NewRef(Py_None);
}

// Gives the system the memory that has been freed, which the C library would keep.
static PyObject *trim_heap(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
    return Py_NewRef(Py_None);
}

PyMethodDef spill_functions[] = {
    {"spill", spill, METH_O, NULL},
    {"spill_again", spill_again, METH_O, NULL},
    {"trim_heap", trim_heap, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};
