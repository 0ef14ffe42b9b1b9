/* The flags of every command but the daemons, whose style test_options.c covers. */
#include "tests/unit/harness.h"

#include "lib/cli/command.h"

static struct {
    const char *device, *name;
    char **words;
    gint64 timeout;
    bool yes;
} got;

static int parse(const char *arguments, GError **error)
{
    static const Flag flags[] = {
        { "name", "NAME", flag_text, &got.name, "A name", .letter = 'n', .required = true },
        { "word", "WORD", flag_list, &got.words, "A word" },
        { "timeout", "TIME", flag_timeout, &got.timeout, "A time", NULL, "2s" },
        { "yes", NULL, flag_switch, &got.yes, "Do not ask", .letter = 'y' },
        { "hidden" },
        { 0 },
    };
    static const CommandLine line = { "try", "Tries.", flags, "DEVICE", &got.device };
    static char **argv; /* the results borrow from these */
    g_autofree char *text = g_strconcat("try ", arguments, NULL);
    int argc;

    g_clear_pointer(&argv, g_strfreev);
    g_strfreev(got.words);
    memset(&got, 0, sizeof(got));
    assert_true(g_shell_parse_argv(text, &argc, &argv, NULL));
    return flags_parse(&line, argc, argv, error);
}

static void refused(const char *arguments, int code, const char *part)
{
    GError *error = NULL;

    assert_int_equal(parse(arguments, &error), -1);
    assert_error(&error, code, part);
}

static void test_every_spelling_and_order_means_the_same(void **state G_GNUC_UNUSED)
{
    static const char *const spellings[][3] = {
        { "-n a=b", "--name a=b", "--name=a=b" },
        { "-y", "--yes", "-yy" },
        { "--word --yes --word=", "--word=--yes --word ''", "--word --yes --hidden --word ''" },
        { "--timeout 1m", "--timeout=soon --timeout=60s", "--timeout=1m" },
        { "-", "-", "-" },
    };
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 300; round++) {
        g_autoptr(GPtrArray) parts = g_ptr_array_new_null_terminated(0, NULL, TRUE);

        for (int i = 0; i < (int)G_N_ELEMENTS(spellings); i++)
            g_ptr_array_insert(parts, g_rand_int_range(random, 0, i + 1),
                               (void *)spellings[i][g_rand_int_range(random, 0, 3)]);
        g_autofree char *arguments = g_strjoinv(" ", (char **)parts->pdata);

        assert_int_equal(parse(arguments, NULL), 0);
        assert_string_equal(got.device, "-");
        assert_string_equal(got.name, "a=b");
        assert_text(g_strjoinv("|", got.words), "--yes|");
        assert_true(got.yes && got.timeout == G_TIME_SPAN_MINUTE);
    }
}

static void test_two_dashes_end_the_flags(void **state G_GNUC_UNUSED)
{
    assert_int_equal(parse("-n a -- --yes", NULL), 0);
    assert_string_equal(got.device, "--yes");
    assert_true(!got.yes && !got.words && got.timeout == 2 * G_TIME_SPAN_SECOND);
    refused("-n a -- d --help", EINVAL, "unexpected \"--help\"");
}

static void test_a_switch_obeys_its_value(void **state G_GNUC_UNUSED)
{
    static const char *const values[] = { "false", "true", "F", "T", "0", "1", "False", "TRUE" };

    for (size_t i = 0; i < G_N_ELEMENTS(values); i++) {
        g_autofree char *arguments = g_strconcat("d -n a -y --yes=", values[i], NULL);

        assert_int_equal(parse(arguments, NULL), 0);
        assert_int_equal(got.yes, i % 2);
    }
    refused("d -n a --yes=no", EINVAL, "--yes: \"no\" is not one of: false, true");
    refused("d -n a --yes=", EINVAL, "--yes: \"\" is not one of");
    refused("d -n a --yes=no --yes", EINVAL, "--yes: \"no\" is not one of");
    refused("d -n a -y=false", EINVAL, "unknown option -=;");
}

static void test_mistakes_are_named(void **state G_GNUC_UNUSED)
{
    refused("-n a", EINVAL, "DEVICE is missing; see \"diskwarden try --help\"");
    refused("d", EINVAL, "--name is missing");
    refused("d -n", EINVAL, "-n needs a value: NAME");
    refused("d -n a -yes", EINVAL, "unknown option -e;");
    refused("d -n a --y", EINVAL, "unknown option --y;");
    refused("d -n a --ye", EINVAL, "unknown option --ye;");
    refused("d -n a --timeout 25h", EINVAL, "--timeout: it must be between 1s and 24h");
}

static void test_help_needs_nothing_else(void **state G_GNUC_UNUSED)
{
    refused("--help", ECANCELED, "Usage: diskwarden try [OPTION...] DEVICE\n\nTries.\n");
    refused("a b --timeout=soon -h --unknown", ECANCELED, "\n  -n, --name NAME            A name\n");
    refused("'-?'", ECANCELED, "A time (default 2s)\n  -y, --yes                  Do not ask\n  -h, --help");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_spelling_and_order_means_the_same),
        cmocka_unit_test(test_two_dashes_end_the_flags),
        cmocka_unit_test(test_a_switch_obeys_its_value),
        cmocka_unit_test(test_mistakes_are_named),
        cmocka_unit_test(test_help_needs_nothing_else),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
