// abele profile
#include <limits.h>
#include <string.h>

#include "timing.h"

static abele_status check_target(const arguments *args, const char *path, abele_error *err) {
    if (is_same_file(args->model, path))
        return refuse(err, "a profile needs a file of its own, but '%s' is the model", path);
    return abele_check_writable(path, err);
}

static void print_path(const char *label, const char *path) {
    printf("%-11s ", label);
    put_text(stdout, path);
    printf("\n");
}

static abele_status profile(const arguments *args, abele_session *session,
                            const example_inputs *inputs, abele_error *err) {
    const char *folder_end = strrchr(args->model, '/'), *suffix = strrchr(args->output, '.');
    abele_profile_files files = {args->output, args->trace,
                                 folder_end ? folder_end + 1 : args->model};
    char beside[PATH_MAX + 16];
    if (!files.trace && suffix && strcmp(suffix, ".html") == 0) {
        snprintf(beside, sizeof beside, "%.*s.trace.json", (int)(suffix - files.page), files.page);
        files.trace = beside;
    }
    TRY(check_target(args, files.page, err));
    if (files.trace) TRY(check_target(args, files.trace, err));
    TRY(time_kernels(session, inputs, args->training, err));
    TRY(abele_session_save_profile(session, &files, err));
    print_inputs(inputs);
    print_path("page", files.page);
    if (files.trace) print_path("trace", files.trace);
    return ABELE_OK;
}

abele_status profile_command(const arguments *args, const abele_model *model, abele_error *err) {
    return time_model(args, model, profile, err);
}
