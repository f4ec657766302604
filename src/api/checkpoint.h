// Checkpoints with notes of their writer's, and the moving of state to and from files.
#ifndef AB_API_CHECKPOINT_H
#define AB_API_CHECKPOINT_H

#include "api/session_files.h"

// It begins the names of tensors that are the writer's own, which a session passes over.
#define AB_BEST_PREFIX "Best___"

// `more` has the writer's notes and tensors.
abele_status ab_save_checkpoint(abele_session *s, const ab_state_file *more, const char *path,
                                abele_error *err);

// Checks the version and the checksum. The caller closes *out, also after a failure.
abele_status ab_open_checkpoint(const char *path, ab_tensor_file *out, abele_error *err);

// Fails unless the checkpoint suits the session. Only then may it be taken.
abele_status ab_check_checkpoint(abele_session *s, const ab_tensor_file *f, abele_error *err);
abele_status ab_take_checkpoint(abele_session *s, const ab_tensor_file *f, abele_error *err);

// Notes hold whole numbers in decimal, and other numbers by their bits. A NULL value stands for a
// lack of memory.
ab_note ab_number_note(ab_arena *arena, const char *key, uint64_t number);
abele_status ab_read_number(const ab_tensor_file *f, const char *key, uint64_t most, uint64_t *out,
                            abele_error *err);

// Fails, with both, unless the file has this note. The key says what it is of.
abele_status ab_expect_note(const ab_tensor_file *f, ab_note note, abele_error *err);

#endif
