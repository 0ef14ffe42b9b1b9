#include "tests/unit/harness.h"

#include "lib/base/json.h"

static void assert_refused(const char *text, size_t length)
{
    GError *error = NULL;

    if (json_parse(text, length, &error))
        fail_msg("accepted \"%s\"", text);
    assert_error(&error, EBADMSG, "JSON");
}

static void test_only_one_whole_object_or_array_is_parsed(void **state G_GNUC_UNUSED)
{
    static const char *const bad[] = {
        "", " ", "{", "5 ", "\"a\"", "null ", "{} x", "{}{}", "[1,]", "{a:1}"
    };
    g_autoptr(json_object) spaced = json_parse(" {}\r\n", 5, NULL);
    g_autoptr(json_object) prefix = json_parse("[1]junk", 3, NULL);

    assert_non_null(spaced);
    assert_int_equal(json_length(prefix), 1);
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
        assert_refused(bad[i], strlen(bad[i]));
    assert_refused("{}\0{}", 5);
}

static void test_text_beyond_ascii_is_kept_and_checked_as_strictly(void **state G_GNUC_UNUSED)
{
    static const char *const bad[] = { "[\"é\",]", "[é]", "[\"\\é\"]", "[\"é\"] é", "[\"é\" /**/]" };
    const char *good = "{\"größe\":\"💾\"}";
    g_autoptr(json_object) parsed = json_parse(good, strlen(good), NULL);

    assert_string_equal(json_text(parsed, "größe"), "💾");
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
        assert_refused(bad[i], strlen(bad[i]));
}

static void test_nesting_is_limited(void **state G_GNUC_UNUSED)
{
    char text[2 * JSON_MAX_DEPTH + 3] = "";
    GError *error = NULL;

    memset(text, '[', JSON_MAX_DEPTH + 1);
    memset(text + JSON_MAX_DEPTH + 1, ']', JSON_MAX_DEPTH + 1);
    g_autoptr(json_object) deepest = json_parse(text + 1, strlen(text) - 2, NULL);

    assert_non_null(deepest);
    assert_null(json_parse(text, strlen(text), &error));
    assert_error(&error, EMSGSIZE, "nested too deep: the limit is 64");
}

static void test_brackets_and_commas_in_a_string_count_against_no_limit(void **state G_GNUC_UNUSED)
{
    g_autofree char *brackets = g_strnfill(1 << 20, '['), *commas = g_strnfill(2 << 20, ',');
    g_autofree char *text = g_strdup_printf("[\"\\\\\",\"\\\"'%s%s\"]", brackets, commas);
    g_autoptr(json_object) list = json_parse(text, strlen(text), NULL);

    assert_int_equal(json_length(list), 2);
}

static void test_readers_take_any_type(void **state G_GNUC_UNUSED)
{
    const char *text =
        "{\"a\":{\"s\":\"7\",\"n\":7,\"minus\":-7,\"real\":7.5,\"t\":true,\"z\":null},\"l\":[1,2]}";
    g_autoptr(json_object) object = json_parse(text, strlen(text), NULL);

    assert_string_equal(json_text(object, "a", "s"), "7");
    assert_int_equal(json_number(object, "a", "n"), 7);
    assert_true(json_flag(object, "a", "t"));
    assert_int_equal(json_length(json_at(object, "l")), 2);
    assert_null(json_text(object, "a", "n"));
    assert_null(json_at(object, "a", "z", "deeper"));
    assert_null(json_at(object, "l", "0"));
    assert_null(json_at(NULL, "a"));
    assert_int_equal(json_number(object, "a", "s"), 0);
    assert_int_equal(json_number(object, "a", "minus"), 0);
    assert_int_equal(json_number(object, "a", "real"), 0);
    assert_false(json_flag(object, "a", "n"));
    assert_int_equal(json_length(object), 0);
    assert_null(json_copy(NULL));
}

static void test_writers(void **state G_GNUC_UNUSED)
{
    g_autoptr(json_object) object = json_object_new_object();

    json_set_text(object, "none", NULL);
    json_set_text(object, "a", "replaced");
    json_set_text(json_child(object, "a"), "path", "/dev/sda");
    json_set_number(json_child(object, "a"), "n", UINT64_MAX);
    json_set_flag(json_append(json_list(object, "l")), "f", false);
    json_append_text(json_list(object, "l"), "\xff");
    g_autoptr(json_object) copy = json_copy(object);

    json_set_flag(json_child(object, "a"), "later", true);
    assert_string_equal(
        json_format(copy),
        "{\"a\":{\"path\":\"/dev/sda\",\"n\":18446744073709551615},\"l\":[{\"f\":false},\"\ufffd\"]}");
}

static void test_what_is_written_reads_back_and_no_part_of_it_does(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int i = 0; i < 2000; i++) {
        g_autoptr(json_object) object = json_object_new_object();
        g_autofree char *value = random_text(random, 20);

        json_set_text(json_append(json_list(object, "list")), "text", value);
        json_set_number(object, "number", (uint64_t)g_rand_int(random) << g_rand_int_range(random, 0, 33));
        const char *text = i % 2 ? json_format(object) : json_format_pretty(object);
        g_autoptr(json_object) parsed = json_parse(text, strlen(text), NULL);

        assert_true(g_utf8_validate(text, -1, NULL));
        assert_true(json_object_equal(object, parsed));
        assert_refused(text, g_rand_int_range(random, 0, (int)strlen(text)));
    }
}

static void test_items_are_walked_and_found(void **state G_GNUC_UNUSED)
{
    static const char text[] = "[null, \"a\", {\"k\": {\"n\": \"a\"}}, {\"k\": {\"n\": \"a\"}}, 5]";
    g_autoptr(json_object) array = json_parse(text, strlen(text), NULL);
    size_t seen = 0;

    json_each (item, array) {
        if (json_as_number(item))
            break;
        assert_ptr_equal(item, json_object_array_get_idx(array, seen++));
    }
    assert_int_equal(seen, 4);
    json_each (item, json_object_array_get_idx(array, 2))
        fail();
    assert_ptr_equal(json_find(array, "a", "k", "n"), json_object_array_get_idx(array, 2));
    assert_null(json_find(array, NULL, "absent"));
    assert_true(json_has_text(array, "a"));
    assert_false(json_has_text(array, "5"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_one_whole_object_or_array_is_parsed),
        cmocka_unit_test(test_text_beyond_ascii_is_kept_and_checked_as_strictly),
        cmocka_unit_test(test_nesting_is_limited),
        cmocka_unit_test(test_brackets_and_commas_in_a_string_count_against_no_limit),
        cmocka_unit_test(test_readers_take_any_type),
        cmocka_unit_test(test_items_are_walked_and_found),
        cmocka_unit_test(test_writers),
        cmocka_unit_test(test_what_is_written_reads_back_and_no_part_of_it_does),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
