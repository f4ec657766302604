// Recognising a launcher, and finding the module for its MPI.
#ifndef AB_MPI_LOAD_H
#define AB_MPI_LOAD_H

#include "base/status.h"
#include "mpi/module/module.h"

typedef struct {
    const char *name;   // for messages
    const char *family; // of the MPI that it starts, as in ab_mpi; NULL if it starts either
    int size;           // 1 without a launcher, and 0 if it does not say
} ab_launcher;

ab_launcher ab_find_launcher(void);

// The module stays loaded. A process can hold only one.
abele_status ab_load_mpi(const ab_launcher *launcher, const ab_mpi **out, abele_error *err);

#endif
