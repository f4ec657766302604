// The functions of abele._core, as one table for each file.
#ifndef AB_PYTHON_MODULE_H
#define AB_PYTHON_MODULE_H

#include "convert.h"

extern PyMethodDef builder_functions[], check_functions[], dlpack_functions[], fit_functions[],
    guard_functions[], iterate_functions[], job_functions[], loop_functions[], model_functions[],
    operator_functions[], option_functions[], outline_functions[], profile_functions[],
    session_functions[], spill_functions[], state_functions[], storage_functions[],
    transform_functions[];

#endif
