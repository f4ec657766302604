#include <stdlib.h>

#include "base/random.h"
#include "onnx/sample.h"
#include "onnx/wire.h"
#include "support/folder.h"

#define BYTES(text) text, sizeof(text) - 1

static void test_numbers_are_packed_or_not(ab_test *t) {
    // 1, then 300 and -1 packed, then 2.
    static const char bytes[] = "\x08\x01\x0a\x0c\xac\x02\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"
                                "\x08\x02";
    static const int64_t want[] = {1, 300, -1, 2};
    ab_pb_pool pool = {0};
    ab_message *tensor;
    const void *got = NULL;
    size_t count = 0;
    if (ab_pb_parse(&pool, AB_PB_TENSOR, BYTES(bytes), &tensor, NULL) == ABELE_OK)
        ab_pb_numbers(&pool.arena, tensor, AB_TENSOR_DIMS, AB_WIRE_VARINT, 8, &got, &count, NULL);
    AB_CHECK(t, count == 4 && memcmp(got, want, sizeof want) == 0, "%zu numbers", count);
    ab_arena_free(&pool.arena);
}

static void test_bad_bytes_are_told(ab_test *t) {
    static const struct {
        const char *bytes;
        size_t size;
        const char *message;
    } cases[] = {
        {BYTES("\x08"), "truncated"},
        {BYTES("\x08\x08\x3a\x05\x0a"), "it has 5 bytes and needs at least 9"},
        {BYTES("\x08\x08\x3a\xff\xff\xff\xff\xff\x01"), "needs at least 68719476744"},
        {BYTES("\x08\x08\x3a\x02\x0a\x05"), "damaged at byte 4"},
        {BYTES("\x08\x08\x00\x00"), "damaged at byte 2"},
        {BYTES("\x08\x08\x0f\x00"), "damaged at byte 2"},
        {BYTES("\x08\x08\x38\x01"), "damaged at byte 2"},
        {BYTES("\x08\x08\x3a\x05\x0a\x03\x0a\x01\x00"), "damaged at byte 6"},
        {BYTES("\x08\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\x01"), "damaged at byte 0"},
        {BYTES("\x08\x08"), "no graph"},
        {BYTES("\x08\x08\x3a\x00"), "imports no operator set"},
        {BYTES("\x08\x08\x3a\x00\x3a\x00"), "2 main graphs"},
    };
    for (size_t i = 0; i < AB_LEN(cases); i++) {
        abele_model *model;
        abele_error err = {0};
        abele_status status = abele_model_parse(cases[i].bytes, cases[i].size, &model, &err);
        AB_CHECK(t, status == ABELE_INVALID && !model && strstr(err.message, cases[i].message),
                 "case %zu: %s", i, err.message);
    }
}

static void test_nesting_is_bounded(ab_test *t) {
    ab_pb_pool pool = {0};
    ab_message *outermost = ab_pb_new(&pool, AB_PB_GRAPH), *graph = outermost, *copy;
    for (int depth = 3; depth < 2 * AB_MAX_NESTING; depth += 3) {
        ab_message *node = ab_pb_add_new(&pool, graph, AB_GRAPH_NODE, AB_PB_NODE);
        ab_message *attr = ab_pb_add_new(&pool, node, AB_NODE_ATTR, AB_PB_ATTR);
        graph = ab_pb_add_new(&pool, attr, AB_ATTR_G, AB_PB_GRAPH);
        char bytes[1024];
        size_t size = ab_pb_size(outermost);
        AB_REQUIRE(t, size <= sizeof bytes, "%zu bytes", size);
        ab_pb_write(outermost, bytes);
        abele_status status = ab_pb_parse(&pool, AB_PB_GRAPH, bytes, size, &copy, NULL);
        AB_CHECK(t, status == (depth > AB_MAX_NESTING ? ABELE_UNSUPPORTED : ABELE_OK), "%d", depth);
    }
    ab_arena_free(&pool.arena);
}

// Whatever loads can be inspected, edited and copied, and the copy is the same model.
static void use_damaged(ab_test *t, abele_model *model, uint64_t seed) {
    abele_model_warning(model, 0);
    abele_model *copy = NULL;
    AB_CHECK(t, !ab_model_snapshot(model, true, &copy, NULL), "seed %" PRIu64, seed);
    abele_model_free(copy);
    uint64_t before = ab_sample_hash(model);
    abele_error err = {0};
    if (abele_model_untie(model, "*", &err) != ABELE_OK)
        AB_CHECK(t, strstr(err.message, "matches none") && ab_sample_hash(model) == before,
                 "seed %" PRIu64 ": %s", seed, err.message);
}

AB_FOLDER_TEST(test_random_damage_is_an_error_or_a_model, 1) {
    abele_model *model;
    ab_file file = {0};
    bool saved = !ab_sample_model(&model, NULL) && !abele_model_save(model, "m", NULL) &&
                 !ab_file_open("m", &file, NULL);
    abele_model_free(model);
    static char bytes[1 << 13];
    AB_REQUIRE(t, saved && file.size <= sizeof bytes, "no model");
    uint64_t rounds = getenv("ABELE_TEST_FULL") ? 100000 : 3000, loaded = 0;
    for (uint64_t seed = 0; seed < rounds; seed++) {
        memcpy(bytes, file.data, file.size);
        for (uint64_t i = 0; i <= seed % 3; i++) {
            // The middle of the file is the numbers of the weights.
            uint64_t bits = ab_random_bits(seed, i),
                     at = (file.size + 150 - bits % 650) % file.size;
            bytes[at] = (char)(seed % 2 ? bits >> 32 : (uint8_t)bytes[at] ^ 1U << (bits >> 61));
        }
        abele_error err = {0};
        if (abele_model_parse(bytes, file.size, &model, &err) == ABELE_OK) {
            use_damaged(t, model, seed);
            loaded++;
        }
        AB_CHECK(t, !model != !err.message[0], "seed %" PRIu64, seed);
        abele_model_free(model);
    }
    AB_CHECK(t, loaded > rounds / 20 && loaded < rounds, "%" PRIu64 " loaded", loaded);
    ab_file_close(&file);
}

AB_TEST_MAIN(test_numbers_are_packed_or_not, test_bad_bytes_are_told, test_nesting_is_bounded,
             test_random_damage_is_an_error_or_a_model)
