/* What people read: errors, text, tables and the log. */
#include "tests/unit/harness.h"

#include "lib/base/log.h"
#include "lib/base/table.h"
#include "lib/base/text.h"

static void test_errors(void **state G_GNUC_UNUSED)
{
    GError *error = NULL;
    int fd = dup(STDERR_FILENO), copy = fd;

    assert_int_equal(dw_fail_errno(&error, ENOENT, "cannot open %s", "100%s"), -1);
    assert_error(&error, ENOENT, "cannot open 100%s: No such file or directory");
    assert_int_equal(dw_fail(&error, EBUSY, "%s is mounted", "sda"), -1);
    assert_string_equal(error->message, "sda is mounted");
    g_clear_error(&error);
    dw_close(&fd);
    assert_int_equal(fd, -1);
    errno = EIO;
    dw_close(&copy);
    assert_int_equal(errno, EIO);
}

static void test_lookup_and_set(void **state G_GNUC_UNUSED)
{
    static const char *const names[] = { "hold", "wipe" };
    GError *error = NULL;
    char *field = NULL;

    assert_int_equal(text_lookup(names, 2, "WiPe", NULL), 1);
    assert_int_equal(text_lookup(names, 2, NULL, NULL), -1);
    assert_int_equal(text_lookup(names, 2, "wip", &error), -1);
    assert_error(&error, EINVAL, "\"wip\" is not one of: hold, wipe");
    assert_true(text_set(&field, "abc"));
    assert_false(text_set(&field, field));
    assert_true(text_set(&field, field + 1));
    assert_string_equal(field, "bc");
    assert_true(text_set(&field, NULL));
    assert_null(field);
}

static void test_printable_text_is_valid_and_has_no_controls(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    assert_text(text_printable("a\nb\033[0m\xc2\x9b盘\xff"), "a\\x0ab\\x1b[0m\\x9b盘\ufffd");
    for (int i = 0; i < 3000; i++) {
        g_autofree char *text = random_text(random, 20);
        g_autofree char *printable = text_printable(text);

        assert_true(g_utf8_validate(printable, -1, NULL));
        for (const char *p = printable; *p; p = g_utf8_next_char(p))
            assert_false(g_unichar_iscntrl(g_utf8_get_char(p)));
        assert_text(text_printable(printable), printable);
    }
}

static void test_times(void **state G_GNUC_UNUSED)
{
    assert_text(text_time(0), "1970-01-01T00:00:00.000Z");
    assert_text(text_time(1709210096789999), "2024-02-29T12:34:56.789Z");
    /* A time read from a damaged file can be anything. */
    assert_text(text_time(-1), "1970-01-01T00:00:00.000Z");
    assert_text(text_time(INT64_MAX), "9999-12-31T23:59:59.999Z");
}

static void test_sizes(void **state G_GNUC_UNUSED)
{
    assert_text(text_size(0), "0B");
    assert_text(text_size(1023), "1023B");
    assert_text(text_size(1536), "1.5K");
    assert_text(text_size(20 << 20), "20M");
    assert_text(text_size(1000204886016), "931.5G");
    assert_text(text_size(UINT64_MAX), "16E");
}

static void test_table(void **state G_GNUC_UNUSED)
{
    g_autoptr(Table) table = table_new("A", "B", "WHY");

    table_add(table, "café", NULL, "");
    table_add(table, "盘盘盘", "x\ny", "two words");
    Capture out = capture_start(STDOUT_FILENO);

    table_print(table);
    assert_text(capture_end(out), "A       B       WHY\n"
                                  "café    -       -\n"
                                  "盘盘盘  x\\x0ay  two words\n");
}

static void test_log_levels_and_text_format(void **state G_GNUC_UNUSED)
{
    g_autoptr(json_object) fields = json_object_new_object();
    LogLevel level = LOG_LEVEL_DEBUG;

    assert_int_equal(log_level_parse("loud", &level, NULL), -1);
    assert_int_equal(log_level_parse("WARN", &level, NULL), 0);
    json_set_text(fields, "entry", "a b");
    json_set_number(fields, "bytes", 5);
    log_configure(level, false);
    Capture err = capture_start(STDERR_FILENO);

    log_debug("hidden");
    log_info("hidden");
    log_write(LOG_LEVEL_WARNING, fields, "one\n%s", "line");
    log_error("bad");
    g_autofree char *text = capture_end(err);

    assert_true(g_regex_match_simple("^[-0-9]{10}T[:.0-9]{12}Z warning one\\\\x0aline entry=\"a b\" bytes=5\n"
                                     "\\S+ error bad\n$",
                                     text, 0, 0));
}

static void *log_random_lines(void *unused G_GNUC_UNUSED)
{
    g_autoptr(GRand) random = unit_random();

    for (int i = 0; i < 300; i++) {
        g_autofree char *text = random_text(random, 40);
        g_autoptr(json_object) fields = json_object_new_object();

        json_set_text(fields, "copy", text);
        json_set_text(fields, "level", "a field of the same name");
        log_write(LOG_LEVEL_INFO, fields, "%s", text);
    }
    return NULL;
}

static void test_json_log_lines_stay_whole_across_threads(void **state G_GNUC_UNUSED)
{
    GThread *threads[4];

    log_configure(LOG_LEVEL_INFO, true);
    Capture err = capture_start(STDERR_FILENO);

    for (size_t i = 0; i < G_N_ELEMENTS(threads); i++)
        threads[i] = g_thread_new(NULL, log_random_lines, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(threads); i++)
        (void)g_thread_join(threads[i]);
    g_autofree char *text = capture_end(err);
    g_auto(GStrv) lines = g_strsplit(g_strchomp(text), "\n", -1);

    assert_true(g_utf8_validate(text, -1, NULL));
    assert_int_equal(g_strv_length(lines), 1200);
    for (char **line = lines; *line; line++) {
        g_autoptr(json_object) parsed = json_parse(*line, strlen(*line), NULL);

        assert_non_null(json_text(parsed, "time"));
        assert_string_equal(json_text(parsed, "level"), "info");
        assert_string_equal(json_text(parsed, "message"), json_text(parsed, "copy"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_errors),
        cmocka_unit_test(test_lookup_and_set),
        cmocka_unit_test(test_printable_text_is_valid_and_has_no_controls),
        cmocka_unit_test(test_times),
        cmocka_unit_test(test_sizes),
        cmocka_unit_test(test_table),
        cmocka_unit_test(test_log_levels_and_text_format),
        cmocka_unit_test(test_json_log_lines_stay_whole_across_threads),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
