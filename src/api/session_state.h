// What the files that make a session's state share.
#ifndef AB_API_SESSION_STATE_H
#define AB_API_SESSION_STATE_H

#include "api/session.h"

// Makes room for further calls of ab_add_place. It may drop all programs.
abele_status ab_reserve_places(abele_session *s, size_t more, abele_error *err);

// Returns the index of a new state that lies at `data`.
size_t ab_add_place(abele_session *s, void *data);

// Zeroed memory that lasts as long as the session.
abele_status ab_add_block(abele_session *s, size_t bytes, char **out, abele_error *err);

// Of all its copies, aligned. SIZE_MAX if that overflows.
size_t ab_held_bytes(const ab_held *held);

// Makes it known by its name.
abele_status ab_list_held(abele_session *s, ab_held *held, abele_error *err);

// Makes it start from the model's initializer of its name, if there is one.
abele_status ab_find_saved(const ab_member *member, ab_held *held, abele_error *err);

// For memory that is zero.
abele_status ab_set_to_start(abele_session *s, ab_held *held, abele_error *err);

#endif
