// Programs that outlast their session: in the cache folder, and in exported executables.
#ifndef AB_API_SESSION_EXECUTABLE_H
#define AB_API_SESSION_EXECUTABLE_H

#include "api/session.h"
#include "store/archive.h"

// ---- Files: session_executable.c ----

// Resolves and copies options.cache_folder.
abele_status ab_adopt_cache_folder(abele_session *s, abele_error *err);

// The program for s->feeds, or the update of the pending weights, from the loaded executable or the
// cache. NULL if there is none that is sound and fits the budget. Free it with ab_free_program.
ab_compiled *ab_load_program(abele_session *s, abele_mode mode, bool is_update);

// Puts a program that was compiled into the cache, if there is one. A failure becomes the session's
// warning.
void ab_store_program(abele_session *s, const ab_compiled *c, bool is_update);

// ---- Keys: session_key.c ----

// A hash of all that a program is compiled from, but for the state's layout, which its archive
// has. Of `c` it reads the model, the mode, and the feeds or, for an update, what it reaches.
uint64_t ab_program_key(const abele_session *s, const ab_compiled *c, bool is_update);

// A hash of all that programs assume of a variable's state.
uint64_t ab_variable_key(const abele_session *s, const ab_variable *v);

// ---- Contents: session_archive.c ----

// Reading takes a program that has what its key is made from, and binds it to kernels. Like a
// compile, it may make state of constants, and give replicas copies of their own.
void ab_archive_program(ab_archive *a, abele_session *s, ab_compiled *c, bool is_update);

#endif
