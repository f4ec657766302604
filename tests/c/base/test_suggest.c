#include "abele/suggest.h"
#include "test.h"

static void test_the_nearest_name(ab_test *t) {
    static const char *const names[] = {"x",         "fc1.weight", "fc2.weight", "fc1.bias",
                                        "input_ids", "--lr",       "--log",      "--batch-size",
                                        "--epochs",  "--clip",     "logits"};
    static const struct {
        const char *word, *want;
    } cases[] = {
        {"fc1.wieght", "fc1.weight"},
        {"fc2.weights", "fc2.weight"},
        {"fc1_bias", "fc1.bias"},
        {"c1.bia", "fc1.bias"},
        {"inputIds", "input_ids"},
        {"X", "x"},
        {"LOGITS", "logits"},
        {"-lr", "--lr"},
        {"--rl", "--lr"},
        {"--batch", "--batch-size"},
        {"--grad-clip", "--clip"},
        {"--epoch", "--epochs"},
        {"xxxfc1.weight", "fc1.weight"},
        {"fc1.wxyzht", "fc1.weight"},
        {"fc1.vxyzht", NULL},
        {"y", NULL},
        {"", NULL},
        {"--frobnicate", NULL},
    };
    for (size_t i = 0; i < AB_LEN(cases); i++) {
        abele_suggestion s = {.word = cases[i].word};
        for (size_t k = 0; k < AB_LEN(names); k++) abele_suggest(&s, names[k]);
        const char *got = s.nearest ? s.nearest : "nothing";
        AB_CHECK(t, strcmp(got, cases[i].want ? cases[i].want : "nothing") == 0, "%s: got %s",
                 cases[i].word, got);
    }
}

static void test_names_of_any_length(ab_test *t) {
    char word[400] = "", name[400] = "";
    for (size_t size = 2; size < sizeof word - 1; size++) {
        memset(word, 'a', size);
        memset(name, 'a', size);
        name[size / 2] = 'b';
        abele_suggestion s = {.word = word};
        abele_suggest(&s, name);
        AB_CHECK(t, (s.nearest != NULL) == (size <= 255), "a name of %zu bytes", size);
    }
}

static void test_the_message(ab_test *t) {
    abele_error err = {ABELE_INVALID, "no 'bais'"};
    abele_suggestion s = {.word = "bais"};
    abele_add_suggestion(&err, &s);
    abele_suggest(&s, "bias");
    abele_add_suggestion(&err, &s);
    AB_CHECK(t, strcmp(err.message, "no 'bais'; did you mean 'bias'?") == 0, "%s", err.message);
}

AB_TEST_MAIN(test_the_nearest_name, test_names_of_any_length, test_the_message)
