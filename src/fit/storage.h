// The memory behind a data set that the library made.
#ifndef AB_FIT_STORAGE_H
#define AB_FIT_STORAGE_H

#include "abele/fit.h"
#include "base/arena.h"
#include "base/file.h"
#include "base/identity.h"

// A larger array of a file is not copied just to align it.
#define AB_ALIGNED_BYTES ((size_t)2 << 20)

// A larger array gives its pages back once they are read. Fetching them again in each epoch would
// slow the training on a smaller one, so only a budget makes that do the same.
#define AB_STREAMED_BYTES ((size_t)256 << 20)

struct abele_storage {
    ab_arena arena;
    ab_file file;       // arrays may lie in it
    ab_identity origin; // of that file
};

// Makes an empty set with storage, which the caller frees with abele_data_free.
abele_status ab_data_create(abele_data *out, abele_error *err);

#endif
