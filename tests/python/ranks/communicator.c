// Trains on the caller's own communicators: the even ranks together, and the odd ones together.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#include "abele/abele.h"

static abele_session *session;
static abele_error err;
static bool watching, overlapped;

static void need(abele_status status) {
    if (status == ABELE_OK) return;
    fprintf(stderr, "%s\n", err.message);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

// Sees whether the ranks begin to talk before the first layer has its gradient.
int MPI_Iallgather(const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf,
                   int recvcount, MPI_Datatype recvtype, MPI_Comm comm, MPI_Request *request) {
    if (watching) {
        float first[12 * 30], last[4];
        need(abele_session_get_state(session, "Accum___w", 0, first, sizeof first, &err));
        need(abele_session_get_state(session, "Accum___t3", 0, last, sizeof last, &err));
        overlapped |= first[0] == 0 && last[0] != 0;
    }
    return PMPI_Iallgather(sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, comm,
                           request);
}

int main(int argc, char **argv) {
    int rank;
    MPI_Comm half;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);

    abele_options options = {.loss = ABELE_LOSS_CROSS_ENTROPY,
                             .optimizer = abele_optimizer_defaults(ABELE_SGD)};
    abele_model *model;
    need(abele_job_from_communicator(&half, sizeof(MPI_Comm), &options.job, &err));
    need(abele_model_load("model.onnx", &model, &err));
    need(abele_session_create(model, &options, &session, &err));

    float x[30];
    for (int i = 0; i < 30; i++) x[i] = (float)(1 + rank * rank) / 9;
    int64_t label = rank % 4;
    abele_tensor input = {"x", ABELE_FLOAT32, 2, {1, 30}, x}, w;
    watching = abele_job_size(options.job) > 1;
    need(abele_session_step(session, &input, 1, &(abele_tensor){"y", ABELE_INT64, 1, {1}, &label},
                            NULL, &err));
    watching = false;
    need(abele_session_read(session, "w", &w, &err));
    printf("rank %d: %d ranks, %s, %.9g\n", rank, abele_job_size(options.job),
           overlapped ? "overlapped" : "in turn", *(const float *)w.data);

    abele_session_free(session);
    abele_model_free(model);
    abele_job_free(options.job);
    MPI_Comm_free(&half);
    return MPI_Finalize();
}
