#include "base/cgroup.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void ab_read_numbers(const char *folder, const char *name, long long *numbers) {
    char path[PATH_MAX + 32], line[64] = "", *end = line;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file) return;
    if (fgets(line, sizeof line, file)) {
        numbers[0] = strtoll(line, &end, 10);
        numbers[1] = strtoll(end, NULL, 10);
    }
    fclose(file);
}

int64_t ab_cgroup_limit(const char *membership, const char *root, const char *controller,
                        int64_t (*limit_of)(const char *folder)) {
    FILE *file = fopen(membership, "re");
    if (!file) return 0;
    int64_t least = 0;
    char line[PATH_MAX / 2], folder[PATH_MAX];
    // A line is "id:controllers:path". Version 2 lists no controllers, and has no folder for them.
    while (fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = '\0';
        char *controllers = strchr(line, ':'),
             *path = controllers ? strchr(++controllers, ':') : NULL;
        if (!path) continue;
        *path++ = '\0';
        if (*controllers && !strstr(controllers, controller)) continue;
        // A container sees its own group at the root, so every parent is tried.
        for (char *end = path + strlen(path); end; end = strrchr(path, '/')) {
            *end = '\0';
            snprintf(folder, sizeof folder, "%s/%s%s", root, controllers, path);
            int64_t limit = limit_of(folder);
            if (limit > 0 && (least == 0 || limit < least)) least = limit;
        }
    }
    fclose(file);
    return least;
}
