#include "runtime/paging.h"

typedef struct {
    const ab_paging *paging;
    const ab_page_window *window;
} turn;

struct ab_paging {
    ab_memory *memory;
    const ab_page_window *windows;
    turn *turns;
    size_t count, next;
    // A first run meets pages that were never written. A fault makes those in large pieces, while
    // reading ahead would make them one by one.
    bool has_run;
};

static const char *address_of(const ab_memory *memory, ab_place place) {
    return place.space == AB_IN_STATE ? memory->states[place.at]
                                      : (char *)memory->activation_file.data + place.at;
}

// Giving up everything also frees the neighbours that came in with a tensor.
static void page_all_out(const ab_memory *memory) {
    for (const ab_swap *file = memory->files->first; file; file = file->next) ab_page_out(file);
    ab_page_out(&memory->activation_file);
}

static void run_turn(const void *plan, ab_worker *worker) {
    (void)worker;
    const ab_paging *paging = ((const turn *)plan)->paging;
    const ab_page_window *window = ((const turn *)plan)->window, *next = window + 1;
    page_all_out(paging->memory);
    for (const ab_window_use *u = window->uses; u && u < window->uses + window->use_count; u++)
        if (!u->sparse) ab_page_in(address_of(paging->memory, u->place), u->bytes, u->written);
    if (!paging->has_run || next == paging->windows + paging->count) return;
    for (const ab_window_use *u = next->uses; u && u < next->uses + next->use_count; u++)
        if (u->fetched && !u->sparse)
            ab_fetch_ahead(address_of(paging->memory, u->place), u->bytes);
}

ab_paging *ab_make_paging(ab_graph *g, const ab_offloading *offloading, ab_memory *memory) {
    if (!offloading->state_in_file) return NULL;
    ab_paging *paging = AB_ALLOC(g, ab_paging, 1);
    *paging = (ab_paging){.memory = memory,
                          .windows = offloading->windows,
                          .turns = AB_ALLOC(g, turn, offloading->window_count),
                          .count = offloading->window_count};
    return paging;
}

bool ab_begins_window(ab_paging *paging, size_t position, ab_kernel *entry) {
    if (!paging || paging->next == paging->count || paging->windows[paging->next].from != position)
        return false;
    turn *own = &paging->turns[paging->next];
    *own = (turn){paging, &paging->windows[paging->next++]};
    *entry = (ab_kernel){.run = run_turn, .plan = own};
    return true;
}

abele_status ab_reserve_file(const ab_program *program, ab_memory *memory, abele_error *err) {
    if (!program->paging) return ABELE_OK;
    ab_swap *file = &memory->activation_file;
    if (program->file_bytes <= file->bytes && !ab_swap_is_inherited(file)) return ABELE_OK;
    ab_swap_close(file);
    return ab_swap_open(memory->files->folder, program->file_bytes, file, err);
}

void ab_end_window(ab_paging *paging) {
    if (!paging) return;
    page_all_out(paging->memory);
    paging->has_run = true;
}
