#include "mpi/load.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "abele/job.h"

const char *abele_mpi_source(void) {
    static const unsigned char source[] = {
#include "mpi_source.inc"
        0};
    return (const char *)source;
}

static const char *variable(const char *name) {
    const char *text = getenv(name);
    return text && *text ? text : NULL;
}

// A batch script of Slurm's is one process, and has no SLURM_STEP_NUM_TASKS. Nor has Hydra a
// PMI_SIZE where it talks through a port.
ab_launcher ab_find_launcher(void) {
    static const struct {
        const char *sign, *size, *name, *family;
    } known[] = {
        {"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "Open MPI's mpirun", "openmpi"},
        {"MPI_LOCALNRANKS", "PMI_SIZE", "MPICH's mpirun", "mpich"},
        {"SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_TASKS", "Slurm's srun", NULL},
        {"PMI_SIZE", "PMI_SIZE", "a PMI launcher", "mpich"},
        {"PMIX_RANK", "PMIX_JOB_SIZE", "a PMIx launcher", NULL},
    };
    for (size_t i = 0; i < AB_LEN(known); i++) {
        if (!variable(known[i].sign)) continue;
        const char *text = variable(known[i].size);
        long size = text ? strtol(text, NULL, 10) : 0;
        return (ab_launcher){known[i].name, known[i].family,
                             size > 0 && size <= INT_MAX ? (int)size : 0};
    }
    return (ab_launcher){.size = 1};
}

typedef struct {
    char text[PATH_MAX + 64];
} path;

static path program_path(void) {
    path p = {""};
    return readlink("/proc/self/exe", p.text, PATH_MAX) > 0 ? p : (path){""};
}

// Of the library, the Python extension or the program that holds this code.
static path own_folder(void) {
    static const char here = 0;
    path p = program_path();
    Dl_info info;
    if (dladdr(&here, &info) && info.dli_fname && strstr(info.dli_fname, ".so"))
        snprintf(p.text, PATH_MAX, "%s", info.dli_fname);
    char *slash = strrchr(p.text, '/');
    if (!slash) return (path){"/"};
    *slash = '\0';
    return p;
}

static path user_folder(void) {
    const char *data = variable("XDG_DATA_HOME"), *home = variable("HOME");
    path p = own_folder();
    if (data || home)
        snprintf(p.text, PATH_MAX, "%s%s/abele", data ? data : home, data ? "" : "/.local/share");
    return p;
}

static path module_in(const char *folder, const char *below, const char *family) {
    path p;
    snprintf(p.text, sizeof p.text, "%.*s%s/abele-mpi%d-%.8s.so", PATH_MAX, folder, below,
             AB_MPI_VERSION, family);
    return p;
}

// ABELE_MPI_PATH names the only folder that is searched.
static bool find_module(const char *family, path *found) {
    const char *only = variable("ABELE_MPI_PATH");
    path own = own_folder(), user = user_folder();
    const char *const places[][2] = {{only ? only : user.text, ""},
                                     {own.text, ""},
                                     {own.text, "/../lib"},
                                     {own.text, "/../lib64"}};
    for (size_t i = 0; i < (only ? 1 : AB_LEN(places)); i++) {
        *found = module_in(places[i][0], places[i][1], family);
        if (access(found->text, F_OK) == 0) return true;
    }
    return false;
}

// Debian gives each MPI's compiler a name of its own.
static path compiler_for(const char *family) {
    path p;
    for (const char *at = variable("PATH"); at && *at; at += strspn(at, ":")) {
        int length = (int)strcspn(at, ":");
        snprintf(p.text, sizeof p.text, "%.*s/mpicc.%s", length, at, family);
        if (access(p.text, X_OK) == 0) return p;
        at += length;
    }
    return (path){"mpicc"};
}

static abele_status ask_for_module(const ab_launcher *launcher, const char *family,
                                   const char *problem, abele_error *err) {
    const char *only = variable("ABELE_MPI_PATH");
    path user = user_folder(), program = program_path();
    const char *folder = only ? only : user.text, *name = strrchr(program.text, '/');
    return ab_fail(err, ABELE_UNSUPPORTED,
                   "%s needs Abele's module for %s, %s; build it with: mkdir -p '%s' && '%s' "
                   "--mpi-source | %s -shared -fPIC -O2 -x c - -x none -o '%s'",
                   launcher->name, strcmp(family, "mpich") ? "Open MPI" : "MPICH", problem, folder,
                   name && strcmp(name, "/abele") == 0 ? program.text : "abele",
                   compiler_for(family).text, module_in(folder, "", family).text);
}

// Open MPI's own plug-ins need its symbols to be global.
static const ab_mpi *open_module(const char *file, const char *family, abele_error *problem) {
    void *library = dlopen(file, RTLD_NOW | RTLD_GLOBAL);
    const ab_mpi *mpi = library ? dlsym(library, "abele_mpi_module") : NULL;
    if (mpi && mpi->version == AB_MPI_VERSION && strcmp(mpi->family, family) == 0) return mpi;
    if (mpi)
        ab_set_error(problem, ABELE_OK, "but %s was built for another MPI", file);
    else
        ab_set_error(problem, ABELE_OK, "which does not load (%s)", dlerror());
    if (library) dlclose(library);
    return NULL;
}

abele_status ab_load_mpi(const ab_launcher *launcher, const ab_mpi **out, abele_error *err) {
    static const ab_mpi *loaded;
    const char *family = launcher->family;
    path file;
    if (!family) {
        bool pmix = variable("PMIX_RANK") != NULL;
        const char *likely = pmix ? "openmpi" : "mpich", *other = pmix ? "mpich" : "openmpi";
        family = !find_module(likely, &file) && find_module(other, &file) ? other : likely;
    }
    abele_error problem = {.message = "which is not installed"};
    if (!loaded && find_module(family, &file)) loaded = open_module(file.text, family, &problem);
    if (!loaded) return ask_for_module(launcher, family, problem.message, err);
    if (launcher->family && strcmp(loaded->family, family) != 0)
        return ab_fail(err, ABELE_INVALID, "%s is of %s, but the process already uses %s",
                       launcher->name, family, loaded->family);
    *out = loaded;
    return ABELE_OK;
}
