// A model's initializers, and the files in which they are stored.
//
// abele_model_load reads external data in, and saving makes it part of the model. A linked tensor
// stays in its file instead: a saved model refers to that file. When the tensor has a new value,
// the file is written anew and renamed if this process has named it in abele_model_link or
// abele_model_move_data. Any other file is left alone, and its tensors become part of the model.
#ifndef ABELE_STORAGE_H
#define ABELE_STORAGE_H

#include "abele/model.h"

#ifdef __cplusplus
extern "C" {
#endif

// As abele_model_load and abele_model_parse, with external tensors linked. A relative location is
// tried beside the model, and then in the working directory. Any other must lead under the model's
// folder or $ABELE_DATA_FOLDER, or to a file that this process has already linked.
ABELE_API abele_status abele_model_load_linked(const char *path, abele_model **out,
                                               abele_error *err);
ABELE_API abele_status abele_model_parse_linked(const void *bytes, size_t size, abele_model **out,
                                                abele_error *err);

// Sets `*size` to the size of the ModelProto, and writes it to `to` if `capacity` is enough. It may
// pass 2 GB, and then only Abele can read it.
ABELE_API abele_status abele_model_serialize(const abele_model *model, void *to, size_t capacity,
                                             size_t *size, abele_error *err);

// An initializer of the main graph, of any type. Its data may be unaligned, and is NULL for an
// element type that Abele lacks. False once `index` is past the end.
ABELE_API bool abele_model_initializer(const abele_model *model, size_t index, abele_tensor *out);
ABELE_API bool abele_model_find_initializer(const abele_model *model, const char *name,
                                            abele_tensor *out);

// As abele_model_add_weight, but the data is not copied. It must outlive the model and all models,
// builders and sessions that are made from it.
ABELE_API abele_status abele_model_borrow_weight(abele_model *model, const abele_tensor *weight,
                                                 abele_error *err);

// The inputs as the graph lists them, which may include initializers. Returns how many there are,
// and gives the first `capacity` names.
ABELE_API size_t abele_model_listed_inputs(const abele_model *model, const char **names,
                                           size_t capacity);

// The model's metadata, in the order of the file. False once `index` is past the end.
ABELE_API bool abele_model_metadata(const abele_model *model, size_t index, const char **key,
                                    const char **value);

// Sets aside the guess at what is trained. Constant nodes become constants, and so do initializers
// unless `as_weights`: then each floating-point one is a weight or a batch norm's statistic.
ABELE_API void abele_model_mark_initializers(abele_model *model, bool as_weights);

// Writes these initializers back to back to the file `location`, and links them. The file is
// replaced, but for the tensors that the model already has there.
ABELE_API abele_status abele_model_link(abele_model *model, const char *const *names, size_t count,
                                        const char *location, abele_error *err);

// Copies the file of linked tensors `from` to the new file `to`, and links them to that one.
ABELE_API abele_status abele_model_move_data(abele_model *model, const char *from, const char *to,
                                             abele_error *err);

// ---- Other files ----

typedef struct {
    const void *data;
    size_t size;
} abele_piece;

// Replaces `path` with these pieces in order, as atomically as a model is saved.
ABELE_API abele_status abele_save_bytes(const abele_piece *pieces, size_t count, const char *path,
                                        abele_error *err);

// ---- Copies that take no memory ----

// A writable copy of the bytes in a mapped file without a name, in abele_offload's default folder.
// It is resident only where it has been touched since, and the library lets go of what it reads
// there: lend it to abele_model_borrow_weight, and the session's weights are the only ones in
// memory. NULL if there is no room for it.
ABELE_API void *abele_spill(const void *data, size_t bytes);
ABELE_API void abele_spill_free(void *copy, size_t bytes);

// Takes such a copy out of memory again, with its present contents and at the same address.
ABELE_API void abele_spill_again(void *copy);

#ifdef __cplusplus
}
#endif

#endif
