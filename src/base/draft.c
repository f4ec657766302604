#include "base/draft.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/file.h"
#include "base/names.h"

enum { MAX_DRAFTS = 100000, ALWAYS_SEARCHED = 4 };

// A shared folder's locks may not reach other hosts, so each host has its own names. Where there
// are no locks at all, each process has its own, and nothing is removed.
static int name_draft(const char *beside, bool locks, int number, char *path) {
    struct utsname host = {0};
    uname(&host);
    uint32_t tag = (uint32_t)ab_hash_bytes(0, host.nodename, strlen(host.nodename));
    char name[64];
    snprintf(name, sizeof name, ".abele-%08" PRIx32 "-%ld-%d.tmp", tag, locks ? 0 : (long)getpid(),
             number);
    return ab_path_beside(beside, name, path);
}

// 0 if the path leads to the open file, and ENOENT if it leads to another or to none.
static int check_name(int fd, const char *path) {
    struct stat opened, named;
    if (fstat(fd, &opened) != 0 || lstat(path, &named) != 0) return errno;
    return opened.st_dev == named.st_dev && opened.st_ino == named.st_ino ? 0 : ENOENT;
}

static void remove_abandoned(const char *beside) {
    char path[PATH_MAX];
    struct stat info;
    for (int i = 0; name_draft(beside, true, i, path) == 0; i++) {
        // A save has several drafts, and may have renamed the first before it was killed.
        bool exists = lstat(path, &info) == 0;
        if (!exists && i + 1 >= ALWAYS_SEARCHED) return;
        if (!exists || !S_ISREG(info.st_mode)) continue;
        int fd = open(path, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        if (fd < 0) continue;
        if (flock(fd, LOCK_EX | LOCK_NB) == 0 && check_name(fd, path) == 0) unlink(path);
        close(fd);
    }
}

// EEXIST asks for another name. Until it is locked, another save may take the file for abandoned.
static int create(ab_draft_file *draft, mode_t mode, bool *locks) {
    draft->fd = open(draft->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (draft->fd < 0) return errno;
    if (!*locks) return 0;
    int code = flock(draft->fd, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
    *locks = code == 0 || code == EWOULDBLOCK;
    if (!code) code = check_name(draft->fd, draft->path);
    if (!code) return 0;
    bool is_lost = code == EWOULDBLOCK || code == ENOENT;
    if (!is_lost) unlink(draft->path);
    close(draft->fd);
    draft->fd = -1;
    return is_lost || !*locks ? EEXIST : code;
}

int ab_draft_create(ab_draft_file *draft, const char *beside, mode_t mode) {
    remove_abandoned(beside);
    bool locks = true;
    int code = EEXIST;
    for (int i = 0; i < MAX_DRAFTS && code == EEXIST; i++) {
        code = name_draft(beside, locks, i, draft->path);
        if (!code) code = create(draft, mode, &locks);
    }
    if (code) draft->path[0] = '\0';
    return code;
}

int ab_draft_rename(ab_draft_file *draft, const char *target) {
    // If someone has removed the draft, its name may be another save's by now.
    int code = check_name(draft->fd, draft->path);
    if (!code && rename(draft->path, target) != 0) return errno;
    if (!code || code == ENOENT) draft->path[0] = '\0';
    return code;
}

void ab_draft_close(ab_draft_file *draft) {
    if (draft->path[0] && check_name(draft->fd, draft->path) != ENOENT) unlink(draft->path);
    if (draft->fd >= 0) close(draft->fd);
    draft->fd = -1;
    draft->path[0] = '\0';
}
