#include "base/identity.h"

#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"

ab_identity ab_identify(const char *path) {
    struct stat info;
    if (!path || stat(path, &info) != 0 || !S_ISREG(info.st_mode)) return (ab_identity){0};
    return (ab_identity){info.st_dev, info.st_ino, info.st_size, info.st_mtim.tv_sec,
                         info.st_mtim.tv_nsec};
}

bool ab_same_identity(const ab_identity *a, const ab_identity *b) {
    return a->inode && memcmp(a, b, sizeof *a) == 0;
}

// A file that exists, or else a name in a folder.
typedef struct {
    struct stat info;
    char path[PATH_MAX];
} target;

static bool find_target(const char *path, target *out) {
    out->path[0] = '\0';
    if (stat(path, &out->info) == 0) return S_ISREG(out->info.st_mode);
    char folder[PATH_MAX];
    return ab_follow_links(path, out->path) == 0 && ab_path_beside(out->path, ".", folder) == 0 &&
           stat(folder, &out->info) == 0;
}

bool ab_same_target(const char *a, const char *b) {
    target first, second;
    return a && b && find_target(a, &first) && find_target(b, &second) &&
           first.info.st_dev == second.info.st_dev && first.info.st_ino == second.info.st_ino &&
           strcmp(ab_path_name(first.path), ab_path_name(second.path)) == 0;
}
