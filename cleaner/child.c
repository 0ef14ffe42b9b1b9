#include "cleaner/child.h"

#include "cleaner/eraser.h"
#include "cleaner/sandbox.h"
#include "cleaner/supervisor.h"
#include "lib/base/text.h"

#include <linux/ioprio.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int child_spawn(const char *const *words, char **environment, const int *from, const int *to, size_t count,
                GPid *ret_pid, GError **error)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_autoptr(GError) cause = NULL;

    /* This stays the running version even after an upgrade has replaced the file. */
    g_strv_builder_add_many(builder, "/proc/self/exe", "diskwarden", CHILD_COMMAND, NULL);
    g_strv_builder_addv(builder, (const char **)words);
    g_auto(GStrv) argv = g_strv_builder_end(builder);
    GSpawnFlags flags = G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_FILE_AND_ARGV_ZERO | G_SPAWN_STDOUT_TO_DEV_NULL;

    if (!g_spawn_async_with_pipes_and_fds(NULL, (const char *const *)argv, (const char *const *)environment,
                                          flags, NULL, NULL, -1, -1, -1, from, to, count, ret_pid, NULL, NULL,
                                          NULL, &cause))
        return dw_fail(error, ECHILD, "cannot start the cleaner: %s", cause->message);
    return 0;
}

char *child_describe_status(int wait_status)
{
    if (WIFEXITED(wait_status))
        return g_strdup_printf("exited with status %d", WEXITSTATUS(wait_status));
    return g_strdup_printf("was ended by signal %d (%s)", WTERMSIG(wait_status),
                           g_strsignal(WTERMSIG(wait_status)));
}

void child_set_idle_io(bool idle)
{
    (void)syscall(SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, idle ? IOPRIO_CLASS_IDLE << IOPRIO_CLASS_SHIFT : 0);
}

static bool send_message(const Message *message, void *data G_GNUC_UNUSED)
{
    return TEMP_FAILURE_RETRY(write(CHILD_PIPE_FD, message, sizeof(*message))) == sizeof(*message);
}

static G_NORETURN void erase(const Order *order)
{
    GError *error = NULL;
    Patterns *patterns = patterns_new(order->seed, eraser_random_passes(order), &error);
    EraserSetup setup = { order, CHILD_DEVICE_FD, disk_prepare(CHILD_DEVICE_FD, patterns), disk_erase,
                          send_message };
    Message last = { .kind = MESSAGE_FAILED };

    /* Ctrl-C, a hang-up and a service's stop reach the whole group, and are for the parent to act on. */
    (void)signal(SIGTERM, SIG_IGN);
    (void)signal(SIGINT, SIG_IGN);
    (void)signal(SIGHUP, SIG_IGN);
    if (order->method == WIPE_QUICK)
        setup.probe = signatures_prepare(CHILD_DEVICE_FD);
    if (patterns && sandbox_enter(order->parent, order->method == WIPE_QUICK, &error) == 0) {
        last = eraser_run(&setup);
    } else {
        last.errnum = error->code;
        (void)g_strlcpy(last.text, error->message, sizeof(last.text));
    }
    (void)close(CHILD_DEVICE_FD);
    (void)send_message(&last, NULL);
    /* Ending an AIO context takes the kernel tens of milliseconds, which the agent need not wait for. */
    (void)close(CHILD_PIPE_FD);
    /* Exit handlers would need more than the sandbox allows. */
    _exit(last.kind == MESSAGE_FAILED ? EXIT_FAILURE : EXIT_SUCCESS);
}

int child_main(int argc, char **argv)
{
    Order order;

    /* Otherwise ps would call it "exe". */
    (void)prctl(PR_SET_NAME, "diskwarden-wipe", 0, 0, 0);
    child_set_idle_io(true);
    if (argc >= 4 && text_equal(argv[1], "supervise"))
        return supervisor_run((int)g_ascii_strtoll(argv[2], NULL, 10), argv + 3);
    if (argc == 2 && text_equal(argv[1], "erase") && !isatty(STDIN_FILENO) &&
        read(STDIN_FILENO, &order, sizeof(order)) == sizeof(order) && order.parent == getppid())
        erase(&order);
    return -1;
}
