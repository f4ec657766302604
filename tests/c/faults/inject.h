// Makes the library's calls of the C library fail. The linker sends them through inject.c, for the
// programs of this folder, so the library itself has no hooks.
#ifndef AB_TEST_FAULTS_INJECT_H
#define AB_TEST_FAULTS_INJECT_H

#include <stdbool.h>
#include <stdint.h>

// Kinds of calls. Threads count as memory, and a mapping as both.
enum { AB_MEMORY_CALLS = 1, AB_FILE_CALLS = 2, AB_ALL_CALLS = 3 };

typedef enum {
    AB_RECORD,    // nothing fails, and each call is noted
    AB_FAIL_ONCE, // the chosen call fails
    AB_FAIL_FROM, // and so do all later ones of its kind, but for those that remove a file
    AB_KILL,      // the process is killed before the chosen call
    AB_STUTTER,   // reads and writes are short, and every other one is interrupted
} ab_fault;

typedef struct {
    const char *name;
    uint64_t stack; // a hash of the innermost callers
} ab_call;

// Calls of these kinds are numbered from 0, until ab_disarm returns how many there were.
void ab_arm(ab_fault fault, int kinds, long chosen);
long ab_disarm(void);

// The name of the chosen call, or NULL if it was not reached.
const char *ab_failed_call(void);

// Those of the last AB_RECORD, which may be up to AB_MAX_CALLS.
enum { AB_MAX_CALLS = 1 << 17 };
const ab_call *ab_recorded_calls(void);

typedef struct {
    long blocks, mapped_bytes, descriptors, threads;
} ab_holdings;

// What the program has taken and not given back.
ab_holdings ab_held_now(void);

#endif
