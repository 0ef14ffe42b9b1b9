#include "tests/unit/harness.h"

#include "provisioner/drivers/hetzner/names.h"

#define WORD(most) "[a-zA-Z0-9]([-a-zA-Z0-9_.]{0," #most "}[a-zA-Z0-9])?"

static bool matches(const char *pattern, const char *text)
{
    return g_regex_match_simple(pattern, text, G_REGEX_RAW | G_REGEX_DOLLAR_ENDONLY, 0);
}

static char *random_of(GRand *random, const char *alphabet, int longest)
{
    GString *text = g_string_new(NULL);

    for (int left = g_rand_int_range(random, 0, longest + 1); left > 0; left--)
        g_string_append_c(text, alphabet[g_rand_int_range(random, 0, (int)strlen(alphabet))]);
    return g_string_free(text, FALSE);
}

static void test_ids(void **state G_GNUC_UNUSED)
{
    static const char *const none[] = { NULL,
                                        "",
                                        "0",
                                        "-7",
                                        "++7",
                                        "+",
                                        " 7",
                                        "7\n",
                                        "7a",
                                        "0x10",
                                        "1e3",
                                        "7/.",
                                        "7?a=",
                                        "9007199254740992",
                                        "18446744073709551623" };

    for (size_t i = 0; i < G_N_ELEMENTS(none); i++)
        assert_int_equal(hetzner_parse_id(none[i]), 0);
    assert_int_equal(hetzner_parse_id("9007199254740991"), HETZNER_MAX_ID);
    assert_int_equal(hetzner_parse_id("+010"), 10);
    assert_text(hetzner_device_name(4294967297), "scsi-0HC_Volume_4294967297");
}

static void test_a_handle_is_a_number_and_nothing_more(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int i = 0; i < 5000; i++) {
        uint64_t id = (((uint64_t)g_rand_int(random) << 32 | g_rand_int(random)) >> (12 + i % 50)) + 1;
        g_autofree char *handle = hetzner_format_id(id);
        g_autofree char *text = random_of(random, "0011223+- /.x\n", 6);

        assert_int_equal(hetzner_parse_id(handle), id);
        assert_int_equal(hetzner_parse_id(text),
                         matches("^\\+?[0-9]+$", text) ? strtoull(text, NULL, 10) : 0);
    }
}

static void test_every_name_gets_a_valid_one_of_its_own(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    g_autoptr(GHashTable) origins = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);

    for (int i = 0; i < 3000; i++) {
        char *name = i % 2 ? random_text(random, 128) : random_of(random, "ab1-._", i % 4 ? 128 : 4);
        char *made = hetzner_volume_name(name);

        assert_true(matches("^" WORD(62) "$", made));
        assert_int_equal(g_str_equal(made, name), matches("^" WORD(62) "$", name));
        assert_string_equal(g_hash_table_lookup(origins, made) ?: name, name);
        g_hash_table_replace(origins, made, name);
    }
    /* A repeated call must find the volume, also after an upgrade. */
    assert_text(hetzner_volume_name("a b"), "a-b-c8687a08aa5d6ed2044328fa6a697ab8");
}

static void test_labels(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *text, *labels;
    } cases[] = {
        { "", "{}" },
        { " a = b ,,c, example.org/d=,a=B\n", "{\"a\":\"B\",\"c\":\"\",\"example.org/d\":\"\"}" },
        { "a=cut-.1234567890123456789012345678901234567890123456789012345678901",
          "{\"a\":\"1234567890123456789012345678901234567890123456789012345678901\"}" },
        { "=b", NULL },
        { "a=b=c", NULL },
        { "a=b c", NULL },
        { "a/b/c=d", NULL },
        { "hetzner.cloud/a=b", NULL },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(json_object) labels = json_object_new_object();

        assert_int_equal(hetzner_add_labels(labels, cases[i].text, NULL), cases[i].labels ? 0 : -1);
        if (cases[i].labels)
            assert_string_equal(json_format(labels), cases[i].labels);
    }
}

static void test_a_label_is_taken_exactly_if_the_api_takes_it(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();
    int taken = 0;

    for (int i = 0; i < 3000; i++) {
        g_autofree char *key = random_of(random, i % 2 ? "abcdefZ9-./\"\xc3" : "ab-", i % 2 ? 6 : 70);
        g_autofree char *value = random_of(random, i % 3 ? "abcdZ9_/=" : "ab.", i % 3 ? 4 : 63);
        g_autofree char *text = g_strconcat(key, "=", value, NULL);
        g_autoptr(json_object) labels = json_object_new_object();
        g_autoptr(GError) error = NULL;
        bool valid = matches("^(" WORD(251) "/)?" WORD(61) "$", key) && matches("^(" WORD(61) ")?$", value);

        assert_int_equal(hetzner_add_labels(labels, text, &error), valid ? 0 : -1);
        if (valid)
            assert_string_equal(json_text(labels, key), value);
        else
            assert_true(g_error_matches(error, GRPC_ERROR, GRPC_INVALID_ARGUMENT));
        taken += valid;
    }
    assert_in_range(taken, 300, 2700);
}

static void test_quoted_words_come_back_as_they_were(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int i = 0; i < 1000; i++) {
        g_autofree char *word = random_of(random, "a $`;|*'\"\\#\n", 10);
        g_autofree char *quoted = g_shell_quote(word);
        g_autofree char *text = g_strconcat(" -L  ", quoted, " $HOME;*", NULL);
        g_autoptr(GPtrArray) words = g_ptr_array_new_with_free_func(g_free);

        assert_int_equal(hetzner_split_options(text, words, NULL), 0);
        assert_int_equal(words->len, 3);
        assert_string_equal(words->pdata[1], word);
        assert_string_equal(words->pdata[2], "$HOME;*");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_ids),
        cmocka_unit_test(test_a_handle_is_a_number_and_nothing_more),
        cmocka_unit_test(test_every_name_gets_a_valid_one_of_its_own),
        cmocka_unit_test(test_labels),
        cmocka_unit_test(test_a_label_is_taken_exactly_if_the_api_takes_it),
        cmocka_unit_test(test_quoted_words_come_back_as_they_were),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
