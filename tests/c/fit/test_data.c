// Data files: what is saved comes back, and no damage to a file goes past the reader.
#include <stdlib.h>
#include <unistd.h>

#include "abele/abele.h"
#include "base/file.h"
#include "base/type.h"
#include "test.h"

static const float reals[] = {1, -2, 0.5F, 4, 5, 6};
static const int64_t wide = INT64_MIN;
static const abele_tensor arrays[] = {
    {"x", ABELE_FLOAT32, 2, {2, 3}, reals},
    {"a scalar", ABELE_INT64, 0, {0}, &wide},
    {"nothing", ABELE_BOOL, 2, {0, 3}, NULL},
};

static bool same_values(const abele_tensor *a, const abele_tensor *b) {
    ab_type x, y;
    return ab_tensor_type(a, &x, NULL) == ABELE_OK && ab_tensor_type(b, &y, NULL) == ABELE_OK &&
           ab_same_type(&x, &y) && (!ab_bytes(&x) || memcmp(a->data, b->data, ab_bytes(&x)) == 0);
}

static void test_round_trip(ab_test *t) {
    for (size_t count = 0; count <= AB_LEN(arrays); count++) {
        abele_data saved = {.arrays = arrays, .count = count}, data;
        abele_error err;
        AB_REQUIRE(t, !abele_data_save(&saved, "trip.npz", &err), "%s", err.message);
        AB_REQUIRE(t, !abele_data_load("trip.npz", &data, &err), "%s", err.message);
        AB_CHECK(t, data.count == count, "%zu of %zu arrays came back", data.count, count);
        for (size_t i = 0; i < data.count && i < count; i++) {
            const abele_tensor *array = &data.arrays[i];
            AB_CHECK(t, strcmp(array->name, arrays[i].name) == 0, "the name is %s", array->name);
            AB_CHECK(t, same_values(array, &arrays[i]), "%s differs", array->name);
            AB_CHECK(t, (uintptr_t)array->data % abele_dtype_size(array->dtype) == 0,
                     "%s is not aligned", array->name);
        }
        abele_data_free(&data);
    }
    unlink("trip.npz");
}

static void test_bfloat16_is_widened(ab_test *t) {
    static const uint16_t halves[] = {0x3f80, 0xc000, 0x3f00, 0x4080, 0x40a0, 0x40c0};
    abele_tensor array = {NULL, ABELE_BFLOAT16, 2, {2, 3}, halves};
    abele_data saved = {.arrays = &array, .count = 1}, data;
    abele_error err;
    AB_REQUIRE(t, !abele_data_save(&saved, "half.npy", &err), "%s", err.message);
    AB_REQUIRE(t, !abele_data_load("half.npy", &data, &err), "%s", err.message);
    AB_CHECK(t, same_values(data.arrays, &arrays[0]), "the values differ");
    abele_data_free(&data);
    unlink("half.npy");
}

static void test_a_refused_save_writes_nothing(ab_test *t) {
    const struct {
        const char *path, *cause;
        abele_tensor second;
    } cases[] = {
        {"refused.npz", "two arrays", arrays[0]},
        {"refused.npy", "one array, not 2", arrays[1]},
        {"refused.npz", "no data", {"y", ABELE_INT64, 1, {2}, NULL}},
        {"refused.npz", "negative", {"y", ABELE_INT64, 1, {-2}, &wide}},
    };
    for (size_t i = 0; i < AB_LEN(cases); i++) {
        abele_tensor pair[] = {arrays[0], cases[i].second};
        abele_error err = {0};
        abele_status status =
            abele_data_save(&(abele_data){.arrays = pair, .count = 2}, cases[i].path, &err);
        AB_CHECK(t, status == ABELE_INVALID && strstr(err.message, cases[i].cause), "%s: got '%s'",
                 cases[i].cause, err.message);
        AB_CHECK(t, access(cases[i].path, F_OK) != 0, "%s: a file was left", cases[i].cause);
    }
}

static abele_status load_bytes(const char *bytes, size_t size, abele_data *out) {
    FILE *file = fopen("damaged", "wb");
    if (!file) abort();
    fwrite(bytes, 1, size, file);
    fclose(file);
    abele_status status = abele_data_load("damaged", out, NULL);
    unlink("damaged");
    return status;
}

// A checksum guards an archive's values. Damage to a bare .npy file can only be kept in bounds.
static void check_damage(ab_test *t, const char *path, bool has_checksum) {
    abele_data saved = {.arrays = arrays, .count = 1}, data;
    ab_file file;
    char bytes[512];
    AB_REQUIRE(t, !abele_data_save(&saved, path, NULL) && !ab_file_open(path, &file, NULL),
               "cannot write %s", path);
    for (size_t at = 0; at < file.size && file.size <= sizeof bytes; at++) {
        memcpy(bytes, file.data, file.size);
        AB_CHECK(t, load_bytes(bytes, at, &data) != ABELE_OK, "%s cut at %zu loads", path, at);
        abele_data_free(&data);
        for (int bit = 0; bit < 8; bit++) {
            bytes[at] = (char)(((const char *)file.data)[at] ^ 1 << bit);
            if (load_bytes(bytes, file.size, &data) != ABELE_OK) continue;
            ab_type type;
            if (has_checksum)
                AB_CHECK(t, data.count == 1 && same_values(data.arrays, arrays),
                         "bit %d of byte %zu changes the data", bit, at);
            else if (ab_tensor_type(data.arrays, &type, NULL) == ABELE_OK)
                AB_CHECK(t, ab_bytes(&type) <= sizeof reals, "byte %zu makes the data grow", at);
            abele_data_free(&data);
        }
    }
    AB_CHECK(t, file.size <= sizeof bytes, "%s has %zu bytes", path, file.size);
    ab_file_close(&file);
    unlink(path);
}

static void test_every_cut_and_flipped_bit(ab_test *t) {
    check_damage(t, "whole.npz", true);
    check_damage(t, "whole.npy", false);
}

AB_TEST_MAIN(test_round_trip, test_bfloat16_is_widened, test_a_refused_save_writes_nothing,
             test_every_cut_and_flipped_bit)
