// The safetensors format: the length of a JSON header, the header, and the tensors back to back.
#ifndef AB_STORE_SAFETENSORS_H
#define AB_STORE_SAFETENSORS_H

#include "base/names.h"
#include "base/type.h"
#include "store/checksum.h"

// An entry of the metadata.
typedef struct {
    const char *key, *value;
} ab_note;

// All zero is a closed file. A tensor's data may be unaligned, and its type is ABELE_NO_TYPE where
// Abele lacks it.
typedef struct {
    ab_file file;
    ab_arena arena;
    abele_tensor *tensors;
    size_t count;
    ab_names by_name, notes;
} ab_tensor_file;

// The caller closes *out, also after a failure. Errors name the path.
abele_status ab_tensor_file_open(const char *path, ab_tensor_file *out, abele_error *err);
void ab_tensor_file_close(ab_tensor_file *f);

// Puts all that goes before the data of these checked tensors.
void ab_put_tensor_header(ab_sink *sink, const ab_note *notes, size_t note_count,
                          const abele_tensor *tensors, size_t count);

// The one name that no tensor can have.
#define AB_METADATA_KEY "__metadata__"

#endif
