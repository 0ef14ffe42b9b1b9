#include "tests/unit/harness.h"

#include "lib/config/fields.h"

/* Reads the value of "key" in one of five ways. Returns what came of it, and gives any error in *ret_said. */
static int64_t read_as(int way, bool secret, const char *value, char **ret_said)
{
    g_auto(FieldReader) reader = { .secret = secret };
    g_autofree char *text = g_strconcat("outer:\n- KEY: ", value, NULL);
    g_autoptr(GBytes) content = g_bytes_new(text, strlen(text));

    field_reader_init(&reader);
    Field top = { &reader, yaml_tree_parse(reader.tree, "f", content, NULL)->items[0].value };
    Field outer = field_get(&top, "outer"), item = field_item(&outer, 0), key = field_get(&item, "key");
    int64_t result = way == 0   ? field_flag(key, false)
                     : way == 1 ? field_integer(key, 1, 100, -1)
                     : way == 2 ? field_choice(key, WORDS("a", "a_n"), -1)
                     : way == 3 ? (int64_t)field_duration(key, 1, G_TIME_SPAN_HOUR, "up to an hour", 0)
                                : field_is(key, YAML_LIST);

    assert_in_range(reader.errors->len, 0, 1);
    *ret_said = reader.errors->len ? g_strdup(reader.errors->pdata[0]) : NULL;
    return result;
}

static void test_messages_show_the_value_unless_it_is_secret(void **state G_GNUC_UNUSED)
{
    char *said;

    assert_int_equal(read_as(1, false, "101", &said), -1);
    assert_text(said, "f:2: outer[0].key: \"101\" is not a whole number from 1 to 100");
    assert_int_equal(read_as(1, true, "101", &said), -1);
    assert_text(said, "f:2: outer[0].key must be a whole number from 1 to 100");
}

static void test_secrecy_changes_only_the_messages(void **state G_GNUC_UNUSED)
{
    static const char *const pieces[] = { "a", "-n", "Y", "7", "0", "s", "h", "Zq" };
    static const char *const around[][2] = { { "'", "'" }, { "' ", " '" }, { "[", "]" }, { "{k: ", "}" } };
    g_autoptr(GRand) random = unit_random();
    int taken = 0;

    for (int round = 0; round < 3000; round++) {
        const char *const *marks = around[g_rand_int_range(random, 0, G_N_ELEMENTS(around))];
        g_autoptr(GString) value = g_string_new(marks[0]);
        g_autofree char *open = NULL, *secret = NULL;

        for (int left = g_rand_int_range(random, 1, 3); left > 0; left--)
            g_string_append(value, pieces[g_rand_int_range(random, 0, G_N_ELEMENTS(pieces))]);
        g_string_append(value, marks[1]);
        assert_int_equal(read_as(round % 5, false, value->str, &open),
                         read_as(round % 5, true, value->str, &secret));
        assert_true(!open == !secret && !(secret && strstr(secret, "Zq")));
        taken += !open;
    }
    assert_in_range(taken, 100, 2900);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_messages_show_the_value_unless_it_is_secret),
        cmocka_unit_test(test_secrecy_changes_only_the_messages),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
