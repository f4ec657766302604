#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/file.h"
#include "support/folder.h"

static abele_status write_bytes(const char *path, const void *bytes, size_t size,
                                abele_error *err) {
    ab_writer *writer;
    AB_TRY(ab_writer_open(path, &writer, err));
    ab_writer_put(writer, bytes, size);
    return ab_writer_commit(writer, err);
}

static bool write_text(const char *path, const char *text) {
    return write_bytes(path, text, strlen(text), NULL) == ABELE_OK;
}

static bool holds(const char *path, const char *text) {
    ab_file file;
    if (ab_file_open(path, &file, NULL) != ABELE_OK) return false;
    bool same = file.size == strlen(text) && memcmp(file.data, text, file.size) == 0;
    ab_file_close(&file);
    return same;
}

AB_FOLDER_TEST(test_bad_paths_are_named, 3) {
    AB_REQUIRE(t, write_text("empty", "") && !mkdir("folder", 0700) && !symlink("loop", "loop"),
               "cannot make the files");
    static const struct {
        const char *path, *reading, *writing;
    } cases[] = {
        {"missing", "cannot read 'missing': No such file", NULL},
        {"empty", "'empty' is empty", NULL},
        {"folder", "Is a directory", "cannot write 'folder': Is a directory"},
        {"missing/file", "No such file", "cannot write 'missing/file': No such file"},
        {"empty/file", "Not a directory", "Not a directory"},
        {"loop", "cannot read 'loop'", "cannot write 'loop'"},
        {"", "No such file", "No such file"},
    };
    for (size_t i = 0; i < AB_LEN(cases); i++) {
        abele_error err = {0};
        ab_file file;
        AB_CHECK(t,
                 ab_file_open(cases[i].path, &file, &err) && strstr(err.message, cases[i].reading),
                 "reading '%s': %s", cases[i].path, err.message);
        bool refused = ab_check_writable(cases[i].path, &err) == ABELE_IO;
        AB_CHECK(t, cases[i].writing ? refused && strstr(err.message, cases[i].writing) : !refused,
                 "writing '%s': %s", cases[i].path, err.message);
    }
}

AB_FOLDER_TEST(test_pieces_of_any_size_come_back, 1) {
    static char bytes[AB_MAPPED_FILE_BYTES + 1];
    for (size_t i = 0; i < sizeof bytes; i += 97) bytes[i] = (char)(i / 97);
    ab_writer *writer;
    AB_REQUIRE(t, ab_writer_open("file", &writer, NULL) == ABELE_OK, "cannot open");
    for (size_t at = 0, size = 0; at < sizeof bytes; at += size) {
        size = at / 3 + 1 < sizeof bytes - at ? at / 3 + 1 : sizeof bytes - at;
        ab_writer_put(writer, bytes + at, size);
    }
    AB_CHECK(t, ab_writer_position(writer) == sizeof bytes, "wrong position");
    ab_file file;
    AB_REQUIRE(t, !ab_writer_commit(writer, NULL) && !ab_file_open("file", &file, NULL), "no file");
    AB_CHECK(t, write_text("file", "new"), "cannot replace a mapped file");
    AB_CHECK(t, file.mapped && file.size == sizeof bytes && !memcmp(file.data, bytes, file.size),
             "the mapped bytes differ");
    ab_file_close(&file);
}

AB_FOLDER_TEST(test_the_old_file_outlasts_an_abort_and_a_full_disk, 1) {
    ab_writer *writer;
    AB_REQUIRE(t, write_text("file", "old") && !ab_writer_open("file", &writer, NULL), "no file");
    ab_writer_put(writer, "new", 3);
    ab_writer_abort(writer);
    AB_CHECK(t, holds("file", "old"), "an abort changed the file");

    struct rlimit old;
    AB_REQUIRE(t, getrlimit(RLIMIT_FSIZE, &old) == 0, "no limit");
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, old.rlim_max});
    abele_error err = {0};
    abele_status status = write_bytes("file", "too long", 8, &err);
    setrlimit(RLIMIT_FSIZE, &old);
    AB_CHECK(t, status == ABELE_IO && holds("file", "old"), "%s", err.message);
}

AB_FOLDER_TEST(test_links_and_permissions_stay, 2) {
    AB_REQUIRE(t, !symlink("file", "link") && write_text("link", "old") && !chmod("file", 0660),
               "cannot write through a link to nothing");
    struct stat link, file;
    AB_REQUIRE(t, write_text("link", "new") && !lstat("link", &link) && !stat("file", &file),
               "cannot write through a link");
    AB_CHECK(t, S_ISLNK(link.st_mode) && holds("file", "new"), "the link was replaced");
    AB_CHECK(t, (file.st_mode & 0777) == 0660, "mode %o", file.st_mode);
}

AB_FOLDER_TEST(test_pipes_are_written_and_read_directly, 1) {
    AB_REQUIRE(t, !mkfifo("pipe", 0600) && !ab_check_writable("pipe", NULL), "no pipe");
    pid_t child = fork();
    if (child == 0) _exit(!write_text("pipe", "through"));
    struct stat info;
    AB_CHECK(t, child > 0 && holds("pipe", "through"), "the text did not come through");
    AB_CHECK(t, stat("pipe", &info) == 0 && S_ISFIFO(info.st_mode), "the pipe was replaced");
    waitpid(child, NULL, 0);
}

static void test_a_pipe_without_a_reader_raises_no_signal(ab_test *t) {
    int ends[2];
    AB_REQUIRE(t, pipe(ends) == 0 && signal(SIGPIPE, SIG_DFL) != SIG_ERR, "no pipe");
    char path[32];
    snprintf(path, sizeof path, "/dev/fd/%d", ends[1]);
    ab_writer *writer;
    abele_error err = {0};
    AB_REQUIRE(t, ab_writer_open(path, &writer, &err) == ABELE_OK, "%s", err.message);
    close(ends[0]);
    ab_writer_put(writer, "lost", 4);
    AB_CHECK(t, ab_writer_commit(writer, &err) == ABELE_IO && strstr(err.message, "Broken pipe"),
             "%s", err.message);
    close(ends[1]);
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    AB_CHECK(t, !sigismember(&blocked, SIGPIPE), "the signal stays blocked");
}

AB_TEST_MAIN(test_bad_paths_are_named, test_pieces_of_any_size_come_back,
             test_the_old_file_outlasts_an_abort_and_a_full_disk, test_links_and_permissions_stay,
             test_pipes_are_written_and_read_directly,
             test_a_pipe_without_a_reader_raises_no_signal)
