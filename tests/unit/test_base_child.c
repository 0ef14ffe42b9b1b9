#include "tests/unit/harness.h"

#include "lib/base/child.h"

#define WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })
#define SHELL(script)                                                                                        \
    .argv = WORDS("sh", "-c", script), .environment = WORDS("PATH=/usr/bin:/bin", "ONLY=this")
#define AMPLE_MS 600000

static void assert_run(const ChildOptions *options, int status, const char *expected)
{
    g_autofree char *printed = NULL;

    assert_int_equal(child_run(options, &printed, NULL), status);
    assert_string_equal(printed, expected);
}

static void assert_run_fails(const ChildOptions *options, int code, const char *words)
{
    g_autoptr(GError) error = NULL;
    char *printed = NULL;

    assert_int_equal(child_run(options, &printed, &error), -1);
    assert_null(printed);
    assert_error(&error, code, words);
}

static void test_a_program_gets_its_input_and_nothing_else(void **state G_GNUC_UNUSED)
{
    g_autofree char *endless = g_strnfill(CHILD_MAX_INPUT + 1, 'x');

    assert_true(g_setenv("OURS", "secret", TRUE));
    assert_run(&(ChildOptions){ SHELL("echo $ONLY$OURS $PWD"), NULL, AMPLE_MS }, 0, "this /");
    assert_run(&(ChildOptions){ SHELL("wc -c"), endless + 1, AMPLE_MS }, 0, "4096");
    assert_run_fails(&(ChildOptions){ SHELL("true"), endless, AMPLE_MS }, E2BIG, "over 4096 bytes");
}

static void test_what_it_prints_is_bounded(void **state G_GNUC_UNUSED)
{
    assert_run(&(ChildOptions){ SHELL("cat >&2; exit 3"), "two\nlines\n", AMPLE_MS }, 3, "two lines");
    assert_run(&(ChildOptions){ SHELL("head -c 16M /dev/zero"), NULL, AMPLE_MS }, 0, "");
    assert_run(&(ChildOptions){ SHELL("echo first; exec head -c 17M /dev/zero"), NULL, AMPLE_MS }, 1,
               "first");
}

static int cancelled(GError **error)
{
    return dw_fail(error, ECANCELED, "stopping");
}

static void test_a_signal_the_deadline_and_a_cancellation_end_it(void **state G_GNUC_UNUSED)
{
    assert_run_fails(&(ChildOptions){ SHELL("kill $$"), NULL, AMPLE_MS }, ECHILD,
                     "sh was ended by signal 15");
    assert_run_fails(&(ChildOptions){ SHELL("sleep 600"), NULL, 0 }, ETIMEDOUT, "sh did not end within");
    assert_run_fails(&(ChildOptions){ SHELL("sleep 600"), NULL, AMPLE_MS, false, cancelled }, ECANCELED,
                     "stopping");
    assert_run(&(ChildOptions){ SHELL("echo done"), NULL, AMPLE_MS, false, cancelled, AMPLE_MS }, 0, "done");
}

static bool has_let_go(void)
{
    return g_file_test("let-go", G_FILE_TEST_EXISTS);
}

static bool never(void)
{
    return false;
}

static void test_a_program_is_killed_only_when_it_may_be(void **state)
{
    g_autofree char *script =
        g_strdup_printf("sleep 0.3; touch %s/let-go; exec sleep 600", (const char *)*state);

    assert_run_fails(&(ChildOptions){ SHELL(script), .grace_ms = AMPLE_MS, .may_kill = has_let_go },
                     ETIMEDOUT, "did not end");
    assert_true(has_let_go());
    assert_run_fails(&(ChildOptions){ SHELL("sleep 600"), .grace_ms = 200, .may_kill = never }, ETIMEDOUT,
                     "did not end");
    /* SIGHUP, SIGINT and SIGTERM. */
    assert_run(&(ChildOptions){ WORDS("grep", "-c", "SigBlk:.0*4003$", "/proc/self/status"),
                                WORDS("PATH=/usr/bin:/bin"), NULL, AMPLE_MS, .may_kill = never },
               0, "1");
}

/* The answer, or the error's message. */
static void assert_outcome(const ChildOptions *options, const char *expected)
{
    g_autoptr(GError) error = NULL;
    Child *child = child_start(options, 10, NULL);
    const GString *answer = NULL;

    assert_non_null(child);
    while (child_poll(child, &answer, &error) == 0)
        g_usleep(1000);
    assert_string_equal(error ? error->message : answer->str, expected);
    child_free(child);
}

static void test_an_answer_is_whole_or_refused(void **state G_GNUC_UNUSED)
{
    assert_outcome(&(ChildOptions){ SHELL("printf 0123456789 >/dev/stdout"), NULL, AMPLE_MS }, "0123456789");
    assert_outcome(&(ChildOptions){ SHELL("yes"), NULL, AMPLE_MS }, "it wrote more than 10 bytes");
    assert_outcome(&(ChildOptions){ SHELL("echo a; exit 3"), NULL, AMPLE_MS },
                   "Child process exited with code 3");
    assert_outcome(&(ChildOptions){ SHELL("sleep 600"), NULL, 0 }, "it did not finish in time");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_program_gets_its_input_and_nothing_else),
        cmocka_unit_test(test_what_it_prints_is_bounded),
        cmocka_unit_test(test_a_signal_the_deadline_and_a_cancellation_end_it),
        scratch_test(test_a_program_is_killed_only_when_it_may_be),
        cmocka_unit_test(test_an_answer_is_whole_or_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
