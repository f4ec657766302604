// Abele's MPI module. Build it with: mpicc -shared -fPIC -O2
#include "module.h"

#include <limits.h>
#include <mpi.h>
#include <stdio.h>

#define TRY(call)                                                                                  \
    do {                                                                                           \
        int code = (call);                                                                         \
        if (code != MPI_SUCCESS) return code;                                                      \
    } while (0)

typedef union {
    ab_mpi_handle handle;
    MPI_Comm group;
    MPI_Request request;
} any_handle;

static MPI_Comm group_of(ab_mpi_handle handle) { return (any_handle){handle}.group; }

// ---- Groups ----

static int open_group(const void *communicator, ab_mpi_handle *out, bool *started) {
    int ready, level;
    TRY(MPI_Initialized(&ready));
    if (!ready) TRY(MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level));
    *started = !ready;
    any_handle copy = {0};
    TRY(MPI_Comm_dup(communicator ? *(const MPI_Comm *)communicator : MPI_COMM_WORLD, &copy.group));
    *out = copy.handle;
    return MPI_Comm_set_errhandler(copy.group, MPI_ERRORS_RETURN);
}

static int split(ab_mpi_handle group, int color, int key, ab_mpi_handle *out) {
    any_handle part = {0};
    TRY(MPI_Comm_split(group_of(group), color, key, &part.group));
    *out = part.handle;
    return MPI_SUCCESS;
}

static void locate(ab_mpi_handle group, int *rank, int *size) {
    MPI_Comm_rank(group_of(group), rank);
    MPI_Comm_size(group_of(group), size);
}

static void close_group(ab_mpi_handle group) { MPI_Comm_free(&(MPI_Comm){group_of(group)}); }

static bool is_running(void) {
    int ready = 0, finished = 0;
    MPI_Initialized(&ready);
    MPI_Finalized(&finished);
    return ready && !finished;
}

static void finish(void) { MPI_Finalize(); }

// ---- Messages ----

// MPI counts in ints, so a longer message is one item of a type that is made for it.
typedef struct {
    int count;
    MPI_Datatype type;
    any_handle started;
} message;

static int measure(size_t bytes, message *m) {
    enum { BLOCK = 1 << 30 };
    *m = (message){bytes <= INT_MAX ? (int)bytes : 1, MPI_BYTE, {0}};
    if (bytes <= INT_MAX) return MPI_SUCCESS;
    MPI_Datatype parts[2] = {MPI_BYTE, MPI_BYTE};
    int counts[2] = {(int)(bytes / BLOCK), (int)(bytes % BLOCK)};
    MPI_Aint starts[2] = {0, (MPI_Aint)(bytes - bytes % BLOCK)};
    TRY(MPI_Type_contiguous(BLOCK, MPI_BYTE, &parts[0]));
    TRY(MPI_Type_create_struct(2, counts, starts, parts, &m->type));
    TRY(MPI_Type_free(&parts[0]));
    return MPI_Type_commit(&m->type);
}

static int hand_over(int code, message *m, ab_mpi_handle *request) {
    if (m->type != MPI_BYTE) MPI_Type_free(&m->type);
    *request = m->started.handle;
    return code;
}

// The library waits for these requests, through `test`.
// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker)
static int start_send(ab_mpi_handle group, const void *data, size_t bytes, int peer, int tag,
                      ab_mpi_handle *request) {
    message m;
    TRY(measure(bytes, &m));
    int code = MPI_Isend(data, m.count, m.type, peer, tag, group_of(group), &m.started.request);
    return hand_over(code, &m, request);
}

static int start_receive(ab_mpi_handle group, void *data, size_t bytes, int peer, int tag,
                         ab_mpi_handle *request) {
    message m;
    TRY(measure(bytes, &m));
    int code = MPI_Irecv(data, m.count, m.type, peer, tag, group_of(group), &m.started.request);
    return hand_over(code, &m, request);
}

static int start_broadcast(ab_mpi_handle group, void *data, size_t bytes, int root,
                           ab_mpi_handle *request) {
    message m;
    TRY(measure(bytes, &m));
    int code = MPI_Ibcast(data, m.count, m.type, root, group_of(group), &m.started.request);
    return hand_over(code, &m, request);
}

static int start_all_gather(ab_mpi_handle group, void *all, size_t bytes_each,
                            ab_mpi_handle *request) {
    message m;
    TRY(measure(bytes_each, &m));
    int code = MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, all, m.count, m.type, group_of(group),
                              &m.started.request);
    return hand_over(code, &m, request);
}
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

static int test(ab_mpi_handle request, bool *done) {
    any_handle own = {request};
    int flag;
    TRY(MPI_Test(&own.request, &flag, MPI_STATUS_IGNORE));
    *done = flag;
    return MPI_SUCCESS;
}

static int take(ab_mpi_handle group, void *data, int bytes, int tag, int *peer) {
    MPI_Status status;
    int arrived;
    *peer = -1;
    TRY(MPI_Iprobe(MPI_ANY_SOURCE, tag, group_of(group), &arrived, &status));
    if (!arrived) return MPI_SUCCESS;
    *peer = status.MPI_SOURCE;
    return MPI_Recv(data, bytes, MPI_BYTE, *peer, tag, group_of(group), MPI_STATUS_IGNORE);
}

static void explain(int code, char *text, size_t size) {
    char whole[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    MPI_Error_string(code, whole, &length);
    snprintf(text, size, "%.*s", length, whole);
}

__attribute__((visibility("default"))) const ab_mpi abele_mpi_module = {
    .version = AB_MPI_VERSION,
#ifdef OPEN_MPI
    .family = "openmpi",
#else
    .family = "mpich",
#endif
    .open = open_group,
    .split = split,
    .locate = locate,
    .close = close_group,
    .is_running = is_running,
    .finish = finish,
    .send = start_send,
    .receive = start_receive,
    .broadcast = start_broadcast,
    .all_gather = start_all_gather,
    .test = test,
    .take = take,
    .explain = explain,
};
