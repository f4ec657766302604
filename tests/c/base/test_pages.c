#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "abele/storage.h"
#include "base/element.h"
#include "base/pages.h"
#include "base/random.h"
#include "test.h"

enum { BYTES = (5 << 20) + 123 };

static char *pattern(void) {
    char *bytes = malloc(BYTES);
    for (size_t i = 0; bytes && i < BYTES; i++) bytes[i] = (char)(i % 251);
    return bytes;
}

static void test_releasing_changes_no_byte(ab_test *t) {
    char *expected = pattern(), *plain = pattern();
    char *copy = plain ? abele_spill(plain, BYTES) : NULL;
    AB_CHECK(t, expected && copy, "no copy");
    for (size_t at = 7; expected && copy && at < BYTES; at += BYTES / 3) {
        expected[at] = plain[at] = copy[at] = -1;
        ab_pages_release(plain, BYTES);
        ab_pages_release(copy, BYTES);
        ab_pages_release(copy + 4096, 1 << 16);
        AB_CHECK(t, memcmp(plain, expected, BYTES) == 0, "plain memory changed at %zu", at);
        AB_CHECK(t, memcmp(copy, expected, BYTES) == 0, "the write at %zu was released", at);
        abele_spill_again(copy);
        abele_spill_again(plain);
        AB_CHECK(t, memcmp(copy, expected, BYTES) == 0, "the write at %zu was not spilled", at);
    }
    abele_spill_free(copy, BYTES);
    free(plain);
    free(expected);
}

static void test_no_room_for_a_file(ab_test *t) {
    char *expected = pattern();
    char *copy = expected ? abele_spill(expected, BYTES) : NULL;
    struct rlimit old;
    getrlimit(RLIMIT_FSIZE, &old);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){BYTES / 2, old.rlim_max});
    void *refused = abele_spill(expected, BYTES);
    if (copy) expected[9] = copy[9] = -1;
    abele_spill_again(copy);
    setrlimit(RLIMIT_FSIZE, &old);
    AB_CHECK(t, !refused, "a copy passed the limit on files");
    AB_CHECK(t, copy && memcmp(copy, expected, BYTES) == 0, "the copy was lost");
    abele_spill_free(copy, BYTES);
    free(expected);
}

static int64_t below(uint64_t *seed, int64_t count) {
    *seed = ab_mix(*seed + 1);
    return (int64_t)(*seed % (uint64_t)count);
}

static void random_strides(uint64_t *seed, const ab_type *type, int64_t *stride) {
    int order[AB_MAX_RANK] = {0};
    for (int i = 0; i < type->rank; i++) {
        int at = (int)below(seed, i + 1);
        order[i] = order[at];
        order[at] = i;
    }
    ab_dense_strides(type, order, stride);
}

static void test_strided_copies(ab_test *t) {
    enum { MOST = 8 * 70 * 4 * 4 * 4 };
    static const abele_dtype dtypes[] = {ABELE_UINT8, ABELE_INT16, ABELE_INT32, ABELE_INT64};
    static char from[MOST], to[MOST];
    uint64_t seed = 0;
    for (size_t i = 0; i < MOST; i++) from[i] = (char)below(&seed, 256);
    for (int round = 0; round < 2000; round++) {
        ab_type type = {dtypes[round % 4], (int)below(&seed, 5), {0}};
        int64_t wide = below(&seed, 4), a[AB_MAX_RANK], b[AB_MAX_RANK], first = 0;
        for (int i = 0; i < type.rank; i++) type.dim[i] = 1 + below(&seed, i == wide ? 70 : 4);
        random_strides(&seed, &type, a);
        random_strides(&seed, &type, b);
        for (int i = 0; i < type.rank; i++) {
            int64_t change = below(&seed, 8); // 0 broadcasts the axis, and 1 reverses it
            if (change == 1) first += (type.dim[i] - 1) * a[i];
            if (change < 2) a[i] *= -change;
        }
        memset(to, 0, sizeof to);
        ab_copy_strided(&type, to, b, from + first * (int64_t)abele_dtype_size(type.dtype), a);
        for (int64_t e = 0; e < ab_elements(&type); e++) {
            int64_t read = first, written = 0, rest = e;
            for (int i = 0; i < type.rank; rest /= type.dim[i++]) {
                read += rest % type.dim[i] * a[i];
                written += rest % type.dim[i] * b[i];
            }
            AB_REQUIRE(t,
                       ab_load_int(to, type.dtype, written) == ab_load_int(from, type.dtype, read),
                       "round %d: element %" PRId64 " of %s", round, e, ab_type_text(&type).text);
        }
    }
}

AB_TEST_MAIN(test_releasing_changes_no_byte, test_no_room_for_a_file, test_strided_copies)
