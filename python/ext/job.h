// Jobs, for the files that take one as an argument.
#ifndef AB_PYTHON_JOB_H
#define AB_PYTHON_JOB_H

#include "abele/job.h"
#include "convert.h"

extern PyMethodDef job_functions[];

int to_job(PyObject *object, void *job);

#endif
