#include "tests/unit/unit.h"

#include "lib/yaml/yaml.h"

#include <string.h>
#include <unistd.h>

/* What yaml_load_file() makes of the bytes: JSON, or the error without the file's name. */
static char *load_bytes(const char *bytes, size_t length)
{
    g_autofree char *path = NULL;
    g_autoptr(GError) error = NULL;
    dw_autoclose int fd = g_file_open_tmp("yaml-XXXXXX", &path, NULL);

    assert_int_equal(write(fd, bytes, length), length);
    g_autoptr(json_object) json = yaml_load_file(path, &error);

    assert_int_equal(unlink(path), 0);
    assert_true((json == NULL) == (error != NULL));
    if (!error)
        return g_strdup(json_format(json));
    assert_true(g_str_has_prefix(error->message, path));
    return g_strdup(error->message + strlen(path));
}

static void expect(const char *yaml, const char *pattern)
{
    g_autofree char *result = load_bytes(yaml, strlen(yaml));

    if (!g_pattern_match_simple(pattern, result))
        fail_msg("%.200s\ngave     %.200s\nexpected %.200s", yaml, result, pattern);
}

static void test_scalars(void **state G_GNUC_UNUSED)
{
    expect("[yes, No, ON, off, y, true, tRue]", "[true,false,true,false,true,true,\"tRue\"]");
    expect("[~, null, '', 'null', \"yes\", !!str 1, !!int '1']", "[null,null,\"\",\"null\",\"yes\",\"1\",1]");
    expect("[0, -7, +7, 010, 0o10, 0x1F, 0b11, 1_000]", "[0,-7,7,8,8,31,3,1000]");
    expect("[9223372036854775807, -9223372036854775808]", "[9223372036854775807,-9223372036854775808]");
    expect("[1.5, .5, 1e3, 09]", "[1.5,0.5,1000.0,9.0]");
    expect("[1.2.3, 1e, '-', ., _1, 0x, 1e999, .inf]",
           "[\"1.2.3\",\"1e\",\"-\",\".\",\"_1\",\"0x\",\"1e999\",\".inf\"]");
    expect("- 2024-01-02\n- 1:30\n- |\n  12\n", "[\"2024-01-02\",\"1:30\",\"12\\n\"]");
    expect("{1.10: a, yes: b, ~: c}", "{\"1.10\":\"a\",\"yes\":\"b\",\"~\":\"c\"}");
}

static void test_aliases_and_merges(void **state G_GNUC_UNUSED)
{
    expect("[&a {x: 1}, *a, &a 2, *a]", "[{\"x\":1},{\"x\":1},2,2]");
    expect("[&a {x: 1, z: 1}, {<<: *a, x: 2}, {x: 2, <<: *a}]", "[*,{\"x\":2,\"z\":1},{\"x\":2,\"z\":1}]");
    expect("{<<: [{x: 1}, {x: 2, z: 2}]}", "{\"x\":1,\"z\":2}");
    expect("{'<<': {x: 1}}", "{\"<<\":{\"x\":1}}");
    expect("a: 1\n<<: 3", ":2: << takes a mapping*");
    expect("&a [*a]", ":1: the alias has no anchor*");
}

static void test_documents_and_encodings(void **state G_GNUC_UNUSED)
{
    static const char utf16[] = "\xff\xfe"
                                "a\0:\0 \0\xe9\0";
    g_autofree char *wide = load_bytes(utf16, sizeof(utf16) - 1);

    assert_string_equal(wide, "{\"a\":\"é\"}");
    expect("\xef\xbb\xbf"
           "a: 1\r\n\r\nb: x\r\n",
           "{\"a\":1,\"b\":\"x\"}");
    expect("", "{}");
    expect("# nothing\n", "{}");
    expect("---\n---\na: 1\n---\n", "{\"a\":1}");
    expect("a: 1\n---\nb: 2\n", ":3: a second YAML document*");
}

static void test_errors_give_the_line_and_no_content(void **state G_GNUC_UNUSED)
{
    expect("secret: 1\nb: 2\n'secret': 3\n", ":3: duplicate key, first given on line 1");
    expect("a: 1\nb: *secret\n", ":2: the alias has no anchor; a value that begins with * needs quotes");
    expect("a: 1\nb: !secret\n", ":2: unknown YAML tag; a value that begins with ! needs quotes");
    expect("a: *\n", ":1: invalid YAML: a value that begins with * needs quotes");
    expect("a:\n\tb: 1\n", ":2: invalid YAML: the line is indented with a tab*");
    expect("a: 1\nb:\u00a02\nc: 3\n", ":2: invalid YAML: the line has a no-break space*");
    expect("a:\n  b:\u00a02\n  c: 3\n", ":2: invalid YAML: the line has a no-break space*");
    expect("```yaml\na: 1\n```\n", ":1: invalid YAML: the line is a Markdown code fence*");
    expect("a: 1\nb: 'secret\nc: 2\n", ":4: invalid YAML: * that begins on line 2");
    expect("a: 1\nb: caf\xe9\nc: 2\n", ":2: this is not UTF-8 text*");
    expect("a: \"x\\0y\"", ":1: a value contains a NUL character");
    expect("[a]: 1", ":1: a key must be text*");
}

static void test_unreadable_files(void **state G_GNUC_UNUSED)
{
    g_autoptr(GError) error = NULL;

    assert_null(yaml_load_file("/nonexistent/config", &error));
    assert_true(g_error_matches(error, DW_ERROR, ENOENT));
    g_clear_error(&error);
    assert_null(yaml_load_file(".", &error));
    assert_true(g_error_matches(error, DW_ERROR, EISDIR));
}

static char *nested(size_t depth, const char *inside)
{
    g_autofree char *open = g_strnfill(depth, '[');
    g_autofree char *close = g_strnfill(depth, ']');

    return g_strconcat(open, inside, close, NULL);
}

static void test_depth_limit(void **state G_GNUC_UNUSED)
{
    g_autofree char *deepest = nested(YAML_MAX_DEPTH, "");
    g_autofree char *deeper = nested(YAML_MAX_DEPTH + 1, "");
    g_autofree char *abyss = nested(1000000, "");
    g_autofree char *half = nested(YAML_MAX_DEPTH / 2, "");
    g_autofree char *other_half = nested(YAML_MAX_DEPTH / 2, "*a");
    g_autofree char *through_alias = g_strdup_printf("- &a %s\n- %s", half, other_half);

    expect(deepest, deepest);
    expect(deeper, ":1: *nested more than 32 deep");
    expect(abyss, ":1: *nested more than 32 deep");
    expect(through_alias, ":2: *nested more than 32 deep");
}

static void test_size_limits(void **state G_GNUC_UNUSED)
{
    g_autofree char *largest = g_strnfill(YAML_MAX_BYTES, 'x');
    g_autofree char *larger = g_strconcat(largest, "\n", NULL);
    g_autofree char *repeated = g_strdup_printf("[&a %.1000000s, *a, *a, *a, *a]", largest);
    g_autoptr(GString) list = g_string_new(NULL);
    g_autoptr(GString) doubling = g_string_new("- &a x\n");

    expect(largest, "\"xxx*");
    expect(larger, " is larger than 4 MiB");
    expect(repeated, ":1: more than 4 MiB of text*");
    for (int i = 1; i < YAML_MAX_NODES; i++)
        g_string_append(list, "- x\n");
    expect(list->str, "[\"x\",*");
    expect(g_string_append(list, "- x\n")->str, ":100000: more than 100000 keys and values*");
    g_string_truncate(list, 0);
    for (int i = 0; i < 200000; i++)
        g_string_append_printf(list, "%%TAG !%d! x\n", i);
    expect(list->str, ":*: more than 100 %TAG directives");
    for (int i = 0; i < 30; i++)
        g_string_append(doubling, "- &a [*a, *a]\n");
    expect(doubling->str, ":*: more than 100000 keys and values*");
}

static json_object *random_json(GRand *random, int depth)
{
    static const char *const texts[] = { "", "yes", "1.10", "~", "<<", "a: b", "#", "é\n\t\"\\", "*a" };
    int kind = g_rand_int_range(random, depth == 0 ? 3 : 0, depth < 4 ? 5 : 3);

    if (kind == 0)
        return json_object_new_string(texts[g_rand_int_range(random, 0, G_N_ELEMENTS(texts))]);
    if (kind == 1)
        return json_object_new_int64((int32_t)g_rand_int(random));
    if (kind == 2)
        return g_rand_boolean(random) ? NULL : json_object_new_boolean(g_rand_boolean(random));
    json_object *json = kind == 3 ? json_object_new_array() : json_object_new_object();

    for (int left = g_rand_int_range(random, 0, 5); left > 0; left--)
        if (kind == 3)
            json_object_array_add(json, random_json(random, depth + 1));
        else
            json_object_object_add(json, texts[g_rand_int_range(random, 0, G_N_ELEMENTS(texts))],
                                   random_json(random, depth + 1));
    return json;
}

static void test_json_reads_as_itself(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int i = 0; i < 300; i++) {
        g_autoptr(json_object) json = random_json(random, 0);
        const char *text = i % 2 ? json_format(json) : json_format_pretty(json);
        g_autofree char *result = load_bytes(text, strlen(text));

        assert_string_equal(result, json_format(json));
    }
}

static void test_any_text_gives_a_value_or_a_line(void **state G_GNUC_UNUSED)
{
    static const char *const pieces[] = { "a",  "b: ", "- ",    "\n",  "  ",     "[",    "]",
                                          "{",  "}",   ",",     "&a ", "*a ",    "<<: ", "'",
                                          "? ", "|\n", "---\n", "\t",  "!!str ", "0x" };
    g_autoptr(GRand) random = unit_random();

    for (int i = 0; i < 3000; i++) {
        g_autoptr(GString) text = g_string_new(NULL);

        for (int left = g_rand_int_range(random, 1, 12); left > 0; left--)
            g_string_append(text, pieces[g_rand_int_range(random, 0, G_N_ELEMENTS(pieces))]);
        g_autofree char *result = load_bytes(text->str, text->len);

        if (result[0] == ':')
            assert_in_range(result[1], '1', '9');
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_scalars),
        cmocka_unit_test(test_aliases_and_merges),
        cmocka_unit_test(test_documents_and_encodings),
        cmocka_unit_test(test_errors_give_the_line_and_no_content),
        cmocka_unit_test(test_unreadable_files),
        cmocka_unit_test(test_depth_limit),
        cmocka_unit_test(test_size_limits),
        cmocka_unit_test(test_json_reads_as_itself),
        cmocka_unit_test(test_any_text_gives_a_value_or_a_line),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
