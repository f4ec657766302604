// The entries of a program that keep only one window of its files resident.
#ifndef AB_RUNTIME_PAGING_H
#define AB_RUNTIME_PAGING_H

#include "plan/offload.h"
#include "runtime/program.h"

// NULL if nothing is offloaded.
ab_paging *ab_make_paging(ab_graph *g, const ab_offloading *offloading, ab_memory *memory);

// For each node in order: the entry that must go before its kernel, if a window begins there.
bool ab_begins_window(ab_paging *paging, size_t position, ab_kernel *entry);

// Takes the file of a program's activations, if it is the largest so far.
abele_status ab_reserve_file(const ab_program *program, ab_memory *memory, abele_error *err);

// Gives up all pages of the files, after the last kernel or a copy. `paging` may be NULL.
void ab_end_window(ab_paging *paging);

#endif
