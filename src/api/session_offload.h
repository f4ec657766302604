// Keeping a session's state in files.
#ifndef AB_API_SESSION_OFFLOAD_H
#define AB_API_SESSION_OFFLOAD_H

#include "api/session.h"
#include "passes/thrift.h"

// Checks the options of offloading, and replaces what they point to by copies.
abele_status ab_adopt_offload_options(abele_session *s, abele_error *err);

// Fails if those options name a tensor that neither the model nor the session's state has.
abele_status ab_check_offloaded_names(const abele_session *s, const abele_model *model,
                                      abele_error *err);

// ---- New state ----

// Shares new state out between memory and a file. A copy that is shown the same tensors in the same
// order decides the same.
typedef struct {
    bool is_crowded;    // the budget has no room for all of it
    size_t weight_room; // if so, the bytes of weights that may still stay in memory
    size_t bytes[2];    // in memory and in the file
} ab_sharing;

ab_sharing ab_begin_sharing(const abele_session *s, size_t bytes);

// Whether a tensor that takes `bytes` starts in the file. Its name is held->name and then `suffix`.
bool ab_starts_in_file(const abele_session *s, ab_sharing *sharing, const ab_held *held,
                       const char *suffix, size_t bytes);

// Zeroed memory in a file that lasts as long as the session.
abele_status ab_add_file(abele_session *s, size_t bytes, char **out, abele_error *err);

// ---- Programs ----

const ab_offload_wish *ab_offload_wish_of(ab_graph *g, const abele_session *s);

// Moves the state that a new program has in a file there, which outdates all other programs.
abele_status ab_offload_for(abele_session *s, ab_compiled *c, abele_error *err);

static inline bool ab_is_outdated(const abele_session *s, const ab_compiled *c) {
    return c->newest_file != s->files.first;
}

// The bytes of this stage's state that lie in files: of the weights, and with `all` of the
// optimizer too.
size_t ab_state_in_files(const abele_session *s, bool all);

void ab_close_files(abele_session *s);

#endif
