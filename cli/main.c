// The abele command. It exits with 0, with 1 when the work fails, or with 2 for a bad command line.
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "commands.h"
#include "signals.h"

static abele_status carry_out(const arguments *args, abele_job **job, abele_error *err) {
    static command_fn *const commands[] = {
        [INSPECT] = inspect_command, [RUN] = run_command,         [TRAIN] = train_command,
        [BENCH] = bench_command,     [PROFILE] = profile_command, [CHECK] = check_command,
        [EVAL] = eval_command,
    };
    if (args->help) print_help(args->command);
    if (args->version) printf("abele %s\n", abele_version());
    if (args->help || args->version) return ABELE_OK;

    // Only training is shared among ranks, and rank 0 alone writes.
    TRY(abele_job_join(job, err));
    bool is_first = abele_job_rank(*job) == 0;
    if (!is_first && args->command != TRAIN) return ABELE_OK;
    if (args->output && is_first) TRY(abele_check_writable(args->output, err));
    abele_model *model = NULL;
    abele_status status = open_model(args, &model, err);
    if (status == ABELE_OK) status = commands[args->command](args, model, err);
    abele_model_free(model);
    // Where the result is a file, a report that was lost is no failure.
    if (status == ABELE_OK && !args->output && (fflush(stdout) != 0 || ferror(stdout)))
        return refuse(err, "cannot write to the standard output");
    return status;
}

// A file would take the number of a closed stream, and get its text. Printing still fails.
static void fill_closed_streams(void) {
    int fd;
    do fd = open("/dev/null", O_RDONLY);
    while (fd >= 0 && fd <= STDERR_FILENO);
    if (fd >= 0) close(fd);
}

int main(int argc, char **argv) {
    fill_closed_streams();
    if (argc == 2 && strcmp(argv[1], "--mpi-source") == 0)
        return fputs(abele_mpi_source(), stdout) < 0 || fflush(stdout) != 0;
    setvbuf(stderr, NULL, _IOLBF, BUFSIZ); // or the messages of ranks would mix within a line
    arguments args;
    abele_error err;
    abele_job *job = NULL;
    int code = 0;
    if (parse_arguments(argc, argv, &args, &err) != ABELE_OK)
        code = 2;
    else if (carry_out(&args, &job, &err) != ABELE_OK)
        code = 1;
    if (code) complain("", err.message);
    if (code) abele_job_leave(job, err.message);
    free(args.edits);
    if (code) end_by_caught_signal();
    return code;
}
