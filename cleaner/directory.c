/* The agent's side of the emptying of a Filesystem volume. */
#include "cleaner/attempt.h"
#include "cleaner/emptier.h"

#include <fcntl.h>
#include <glib-unix.h>
#include <sys/mman.h>

#define METHOD "delete"

typedef struct {
    Wipe *wipe;
    GPid pid;
    EmptierMessage message; /* its latest */
} DirectoryRunner;

static void describe(const DirectoryRunner *runner)
{
    Wipe *wipe = runner->wipe;

    wipe_describe(wipe, METHOD, runner->message.size, "empty", 0);
    json_set_number(wipe->report, "files", runner->message.removed);
    if (wipe_needs_device(&wipe->spec))
        wipe_describe_fallback(wipe, wipe_method_name(wipe->spec.method),
                               "a directory can only be emptied: no block was erased or read back");
}

static void on_exit_of_child(GPid pid G_GNUC_UNUSED, int status, void *data)
{
    DirectoryRunner *runner = data;
    const EmptierMessage *message = &runner->message;
    g_autofree char *how = describe_wait_status(status);

    if (message->last && message->errnum)
        dw_fail(&runner->wipe->error, message->errnum, "%s", message->text);
    else if (!message->last || status != 0)
        dw_fail(&runner->wipe->error, ECHILD, "the cleaner %s", how);
    else
        describe(runner);
    wipe_conclude(runner->wipe);
}

static gboolean on_message(int fd, GIOCondition condition G_GNUC_UNUSED, void *data)
{
    DirectoryRunner *runner = data;

    if (TEMP_FAILURE_RETRY(read(fd, &runner->message, sizeof(runner->message))) == sizeof(runner->message)) {
        wipe_tell_progress(runner->wipe, METHOD, runner->message.removed, 0);
        return G_SOURCE_CONTINUE;
    }
    dw_close(&fd);
    (void)g_child_watch_add(runner->pid, on_exit_of_child, runner);
    return G_SOURCE_REMOVE;
}

static void stop(void *data)
{
    cleaner_signal(((DirectoryRunner *)data)->pid, EMPTIER_STOP);
}

static int spawn(DirectoryRunner *runner, GError **error)
{
    Wipe *wipe = runner->wipe;
    const char *root = wipe->root ? json_format(wipe->root) : "";
    /* Its attributes may be more than a pipe holds. */
    dw_autoclose int input = memfd_create("root", MFD_CLOEXEC);
    int messages[2];

    if (input < 0 || write(input, root, strlen(root)) != (ssize_t)strlen(root) ||
        pipe2(messages, O_CLOEXEC) < 0)
        return dw_fail_errno(error, errno, "cannot pass the order to the cleaner");
    dw_autoclose int out = messages[0], in = messages[1];
    const int from[] = { input, wipe->fd, in }, to[] = { STDIN_FILENO, CHILD_DEVICE_FD, CHILD_PIPE_FD };

    if (cleaner_spawn(wipe, "empty", NULL, from, to, G_N_ELEMENTS(from), &runner->pid, error) < 0)
        return -1;
    (void)g_unix_fd_add(g_steal_fd(&out), G_IO_IN | G_IO_HUP, on_message, runner);
    return 0;
}

void wipe_run_directory(Wipe *wipe)
{
    DirectoryRunner *runner = g_new0(DirectoryRunner, 1);

    runner->wipe = wipe;
    wipe->runner = runner;
    wipe->stop = stop;
    if (spawn(runner, &wipe->error) < 0)
        wipe_conclude(wipe);
    else
        wipe_tell_progress(wipe, METHOD, 0, 0);
}
