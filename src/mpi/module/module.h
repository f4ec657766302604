// What the MPI module gives the library. Open MPI and MPICH differ in their binary interfaces, so
// the module is the only code that sees mpi.h.
#ifndef AB_MPI_MODULE_H
#define AB_MPI_MODULE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// It is part of the module's file name.
#define AB_MPI_VERSION 1

// A communicator or a request.
typedef uint64_t ab_mpi_handle;

// Each function that returns an int returns MPI's error code. Sizes are not limited to an int.
typedef struct {
    int version;
    const char *family; // "openmpi" or "mpich"

    // Copies the caller's communicator or, given NULL, that of all ranks. Sets *started if MPI had
    // to be initialised.
    int (*open)(const void *communicator, ab_mpi_handle *out, bool *started);
    int (*split)(ab_mpi_handle group, int color, int key, ab_mpi_handle *out);
    void (*locate)(ab_mpi_handle group, int *rank, int *size);
    void (*close)(ab_mpi_handle group);
    bool (*is_running)(void);
    void (*finish)(void);

    int (*send)(ab_mpi_handle group, const void *data, size_t bytes, int peer, int tag,
                ab_mpi_handle *request);
    int (*receive)(ab_mpi_handle group, void *data, size_t bytes, int peer, int tag,
                   ab_mpi_handle *request);
    int (*broadcast)(ab_mpi_handle group, void *data, size_t bytes, int root,
                     ab_mpi_handle *request);
    int (*all_gather)(ab_mpi_handle group, void *all, size_t bytes_each, ab_mpi_handle *request);
    int (*test)(ab_mpi_handle request, bool *done);

    // Receives a small message of this tag if one has arrived. Otherwise *peer is -1.
    int (*take)(ab_mpi_handle group, void *data, int bytes, int tag, int *peer);

    void (*explain)(int code, char *text, size_t size);
} ab_mpi;

#endif
