// Letting Python's signal handlers run during a long call. One that raises, as that of Ctrl-C does,
// ends the call, and its exception stays set.
#include "convert.h"

#include <pthread.h>

static unsigned long main_thread;
static bool finishes_steps; // only the main thread touches it

// Handlers run on no other.
static bool on_main_thread(void) { return PyThread_get_thread_ident() == main_thread; }

static void become_main_thread(void) { main_thread = PyThread_get_thread_ident(); }

bool find_main_thread(void) {
    PyObject *threading = PyImport_ImportModule("threading");
    PyObject *thread = threading ? PyObject_CallMethod(threading, "main_thread", NULL) : NULL;
    PyObject *ident = thread ? PyObject_GetAttrString(thread, "ident") : NULL;
    if (ident) main_thread = PyLong_AsUnsignedLong(ident);
    Py_XDECREF(ident);
    Py_XDECREF(thread);
    Py_XDECREF(threading);
    if (pthread_atfork(NULL, NULL, become_main_thread) != 0) PyErr_NoMemory();
    return !PyErr_Occurred();
}

bool finish_steps(bool finishing) {
    if (!on_main_thread()) return false;
    bool before = finishes_steps;
    finishes_steps = finishing;
    return before;
}

bool handle_signals(void *Py_UNUSED(context)) {
    if (!on_main_thread()) return false;
    PyGILState_STATE state = PyGILState_Ensure();
    bool finishing = finish_steps(false);
    PyObject *earlier, *value, *traceback;
    PyErr_Fetch(&earlier, &value, &traceback);
    bool raised = PyErr_CheckSignals() < 0;
    if (earlier) PyErr_Restore(earlier, value, traceback);
    finish_steps(finishing);
    PyGILState_Release(state);
    return finishing ? earlier && raised : earlier || raised;
}
