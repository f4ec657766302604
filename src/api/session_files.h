// Moving state between a session and a safetensors file, a slab at a time.
#ifndef AB_API_SESSION_FILES_H
#define AB_API_SESSION_FILES_H

#include "api/session.h"
#include "store/safetensors.h"

// The name of a sealed file's last tensor, which is the checksum of all bytes before it.
#define AB_CHECKSUM_NAME "checksum___"

// One copy of a tensor of state, under its name in the file.
typedef struct {
    const char *name;
    ab_held *held;
    int64_t replica;
} ab_copy;

typedef struct {
    const ab_note *notes;
    const ab_copy *copies;
    size_t note_count, count;
    bool sealed;
} ab_state_file;

// In a job, all ranks call it for a sealed file, which rank 0 writes.
abele_status ab_write_state(abele_session *s, const ab_state_file *contents, const char *path,
                            abele_error *err);

// Fails unless `tensor` has the shape of `held`, and a type that converts to its own.
abele_status ab_check_fit(const ab_held *held, const abele_tensor *tensor, abele_error *err);

// Room for a slab of any of the session's state, or NULL.
void *ab_room_for_slab(const abele_session *s, ab_arena *arena);

// Sets a replica's copy, or ABELE_EVERY_REPLICA's, from a tensor that fits, in such room.
void ab_take_held(abele_session *s, ab_held *held, int64_t replica, const abele_tensor *tensor,
                  void *room);

#endif
