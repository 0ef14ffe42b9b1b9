/* A daemon runs once in a process, so each case has a child of its own. */
#include "tests/unit/harness.h"

#include "lib/cli/command.h"
#include "lib/daemon/daemon.h"

#include <signal.h>
#include <sys/wait.h>

static const char *failing_step;

static int step(const char *name, GError **error)
{
    (void)dprintf(STDERR_FILENO, "%s ", name);
    return g_strcmp0(name, failing_step) == 0 ? dw_fail(error, EIO, "it broke") : 0;
}

static int configure(void *data G_GNUC_UNUSED, GError **error)
{
    return step("configure", error);
}

static int start(void *data G_GNUC_UNUSED, GError **error)
{
    return step("start", error) < 0 ? -1 : raise(SIGHUP);
}

static void reload(void *data G_GNUC_UNUSED)
{
    (void)step("reload", NULL);
    (void)raise(SIGTERM);
}

static gboolean finish_work(void *idle)
{
    (void)step("drain", NULL);
    *(bool *)idle = true;
    return G_SOURCE_REMOVE;
}

static void stop(void *idle)
{
    (void)step("stop", NULL);
    g_idle_add(finish_work, idle);
}

static bool is_idle(void *idle)
{
    return *(bool *)idle;
}

static void clear(void *data G_GNUC_UNUSED)
{
    (void)step("clear", NULL);
}

/* `pattern` is a glob for the steps and the log. */
static void check_life(const char *failing, const char *listen, int expected, const char *pattern)
{
    static const DaemonType type = { configure, start, NULL, stop, is_idle, "", clear, .reload = reload };
    Capture capture = capture_start(STDERR_FILENO);
    pid_t child = fork();
    int status = -1;

    if (child == 0) {
        Daemon daemon;
        bool idle = false;

        failing_step = failing;
        _exit(daemon_run(&daemon, &type, &(DaemonOptions){ .listen = listen }, &idle));
    }
    (void)waitpid(child, &status, 0);
    g_autofree char *text = capture_end(capture);

    if (!g_pattern_match_simple(pattern, text))
        fail_msg("\"%s\" is not like \"%s\"", text, pattern);
    assert_true(WIFEXITED(status) && WEXITSTATUS(status) == expected);
}

static void test_work_is_drained_before_anything_is_freed(void **state G_GNUC_UNUSED)
{
    check_life(NULL, NULL, EXIT_SUCCESS, "configure start reload stop drain clear ");
}

static void test_the_exit_status_says_which_step_failed(void **state G_GNUC_UNUSED)
{
    check_life("configure", NULL, EXIT_USAGE, "configure 2* error it broke\nclear ");
    check_life(NULL, "no port", EXIT_FAILURE, "configure 2* is not an address*\nclear ");
    check_life("start", NULL, EXIT_FAILURE, "configure start 2* error it broke\nclear ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_work_is_drained_before_anything_is_freed),
        cmocka_unit_test(test_the_exit_status_says_which_step_failed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
