// Conversions between Python objects and the structures of the C API.
//
// The extension is private to the package, which checks arguments and locks objects. A tensor
// comes in as (name or None, element type, dense NumPy array) and goes out as
// (name, element type, shape, bytearray or None).
#ifndef AB_PYTHON_CONVERT_H
#define AB_PYTHON_CONVERT_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "abele/abele.h"

// Runs a statement while other Python threads run.
#define WITHOUT_GIL(statement)                                                                     \
    do {                                                                                           \
        PyThreadState *saved_thread = PyEval_SaveThread();                                         \
        statement;                                                                                 \
        PyEval_RestoreThread(saved_thread);                                                        \
    } while (0)

// interrupt.c. While steps are finished, the first exception of a handler stays set but ends
// nothing.
bool find_main_thread(void);
bool handle_signals(void *context);
bool finish_steps(bool finishing); // returns what it was

// Raises the abele.Error of the status, unless an exception is set, and returns NULL.
PyObject *raise_error(const abele_error *err);
PyObject *none_or_error(abele_status status, const abele_error *err);

// Each takes over the object, and frees it on failure.
PyObject *from_model(abele_model *model);
PyObject *from_session(abele_session *session);

// Converters for "O&". What they yield borrows from the Python object.
int to_model(PyObject *object, void *model);
int to_session(PyObject *object, void *session);
int to_job(PyObject *object, void *job); // of an abele.Job
int to_tensor(PyObject *object, void *tensor);
int to_optional_tensor(PyObject *object, void *tensor); // None leaves it as it is
int to_optional_bytes(PyObject *object, void *text);    // likewise

size_t tensor_bytes(const abele_tensor *tensor);

// The items of a list, in an array that the caller frees with PyMem_Free; NULL on error.
abele_tensor *to_tensors(PyObject *list, size_t *count);
const char **to_strings(PyObject *list, size_t *count);

PyObject *from_text(const char *text); // None for NULL
PyObject *from_strings(const char *const *strings, size_t count);
PyObject *from_shape(const int64_t *shape, int rank);
PyObject *from_tensor(const abele_tensor *tensor); // with a copy of the data
PyObject *from_tensor_type(const abele_tensor *tensor);
PyObject *from_metrics(const abele_metrics *metrics);
PyObject *from_plan(const abele_plan *plan);

// Appends and releases `item`. If that fails or `item` is NULL, it releases and clears *list.
void append(PyObject **list, PyObject *item);

#endif
