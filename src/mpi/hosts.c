#include "mpi/hosts.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cpu/cpu.h"

typedef struct {
    char host[72];
    unsigned char allowed[AB_MAX_THREADS / 8]; // a bit for each core
} seat;

static bool allows(const seat *s, int core) { return s->allowed[core / 8] >> core % 8 & 1; }

static void describe(seat *own) {
    gethostname(own->host, sizeof own->host - 1);
    int online = (int)sysconf(_SC_NPROCESSORS_ONLN);
#ifdef __linux__
    cpu_set_t set;
    bool known = sched_getaffinity(0, sizeof set, &set) == 0;
#endif
    for (int core = 0; core < AB_MAX_THREADS; core++) {
        bool allowed = core < online;
#ifdef __linux__
        if (known) allowed = CPU_ISSET(core, &set);
#endif
        own->allowed[core / 8] |= (unsigned char)(allowed << core % 8);
    }
}

// A core counts in equal parts for all the ranks that may use it. A quota holds for them together.
static void divide_cores(abele_job *job, const seat *seats) {
    const seat *own = &seats[job->rank];
    int users[AB_MAX_THREADS] = {0};
    job->local_rank = job->local_size = 0;
    for (int r = 0; r < job->size; r++) {
        if (strcmp(seats[r].host, own->host) != 0) continue;
        job->local_rank += r < job->rank;
        job->local_size++;
        for (int core = 0; core < AB_MAX_THREADS; core++) users[core] += allows(&seats[r], core);
    }
    double share = 1e-6;
    for (int core = 0; core < AB_MAX_THREADS; core++)
        if (allows(own, core)) share += 1.0 / users[core];
    int quota = ab_cgroup_cores("/proc/self/cgroup", "/sys/fs/cgroup");
    if (quota && share * job->local_size > quota) share = (double)quota / job->local_size;
    job->is_crowded = share < 1;
    job->cores = share < 1 ? 1 : (int)share;
}

abele_status ab_survey_hosts(abele_job *job, abele_error *err) {
    seat *seats = calloc((size_t)job->size, sizeof *seats);
    abele_status status = abele_job_agree(job, seats ? ABELE_OK : ab_no_memory(err), err);
    if (status == ABELE_OK && seats) {
        describe(&seats[job->rank]);
        status = ab_gather_bytes(job, seats, sizeof *seats, err);
        if (status == ABELE_OK) divide_cores(job, seats);
    }
    free(seats);
    return status;
}

void ab_undo_default_binding(void) {
#ifdef __linux__
    static const char *const choices[] = {
        "OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_rmaps_base_mapping_policy",
        "OMPI_MCA_hwloc_base_cpu_list",       "OMPI_MCA_hwloc_base_cpu_set",
        "OMPI_MCA_rmaps_rank_file_path",      "OMPI_MCA_orte_rankfile"};
    const char *local = getenv("OMPI_COMM_WORLD_LOCAL_SIZE");
    if (!local || !getenv("OMPI_MCA_orte_bound_at_launch")) return;
    for (size_t i = 0; i < AB_LEN(choices); i++)
        if (getenv(choices[i])) return;
    cpu_set_t own, launcher;
    if (sched_getaffinity(0, sizeof own, &own) == 0 &&
        sched_getaffinity(getppid(), sizeof launcher, &launcher) == 0 &&
        CPU_COUNT(&launcher) >= (CPU_COUNT(&own) + 1) * strtol(local, NULL, 10))
        sched_setaffinity(0, sizeof launcher, &launcher);
#endif
}
