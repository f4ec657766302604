// The memory behind a data set that the library made.
#ifndef AB_FIT_STORAGE_H
#define AB_FIT_STORAGE_H

#include "abele/fit.h"
#include "base/arena.h"
#include "base/file.h"

struct abele_storage {
    ab_arena arena;
    ab_file file; // arrays may lie in it
};

// Makes an empty set with storage, which the caller frees with abele_data_free.
abele_status ab_data_create(abele_data *out, abele_error *err);

#endif
