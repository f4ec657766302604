#include "signals.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <time.h>
#include <unistd.h>

// `timeout` and launchers signal a process and then its group, which is one request.
enum { ECHO_MILLISECONDS = 500 };

// MPI has threads of its own, and a handler may run on any.
static atomic_int caught;
static atomic_llong caught_at;

static void end_by(int number) {
    signal(number, SIG_DFL);
    raise(number);
}

// A log that nobody reads must not hold up the checkpoint. Open MPI's mpirun stops reading.
static void drop_log_if_full(void) {
    if (poll(&(struct pollfd){STDOUT_FILENO, POLLOUT, 0}, 1, 0) != 0) return;
    int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (nowhere < 0) return;
    dup2(nowhere, STDOUT_FILENO);
    close(nowhere);
}

static void on_signal(int number) {
    int code = errno;
    drop_log_if_full();
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    long long now = time.tv_sec * 1000LL + time.tv_nsec / 1000000, first = 0;
    if (atomic_compare_exchange_strong(&caught_at, &first, now))
        caught = number;
    else if (now - first > ECHO_MILLISECONDS)
        end_by(number);
    errno = code;
}

void catch_signals(void) {
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART}, hang_up;
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGHUP, NULL, &hang_up);
    if (hang_up.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, NULL); // as under nohup
}

int caught_signal(void) { return caught; }

void end_by_caught_signal(void) {
    if (caught) end_by(caught);
}
