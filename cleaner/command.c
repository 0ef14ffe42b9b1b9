/* The agent's side of an external command: its environment, output and exit status. */
#include "cleaner/attempt.h"
#include "cleaner/supervisor.h"
#include "cleaner/survivors.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "lib/block/content.h"

#include <fcntl.h>
#include <glib-unix.h>
#include <inttypes.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

#define MAX_LINE_BYTES 1024
#define FREE_LINES 1000 /* and one more for each second that the command has run */
#define MAX_PIPE_BYTES (1 << 20)

typedef struct {
    Wipe *wipe;
    GPid pid; /* of the supervisor; 0 once it is reaped */
    int pipe;
    guint pipe_watch;
    char line[MAX_LINE_BYTES + 1], last_line[MAX_LINE_BYTES + 1];
    size_t length; /* of the line so far */
    uint64_t logged, dropped;
    uint64_t size;
} CommandRunner;

static void conclude(void *data)
{
    CommandRunner *runner = data;

    if (!runner->wipe->error)
        wipe_describe(runner->wipe, wipe_method_name(WIPE_COMMAND), runner->size, "none", 0);
    wipe_conclude(runner->wipe);
}

static void end_line(CommandRunner *runner)
{
    Wipe *wipe = runner->wipe;
    uint64_t allowed = FREE_LINES + (g_get_monotonic_time() - wipe->began) / G_USEC_PER_SEC;

    if (runner->length == 0)
        return;
    (void)g_strlcpy(runner->last_line, runner->line, runner->length + 1);
    runner->length = 0;
    if (runner->logged < allowed) {
        log_info("%s on %s: %s", wipe->spec.command[0], wipe->path, runner->last_line);
        runner->logged++;
    } else {
        runner->dropped++;
    }
}

static ssize_t read_output(CommandRunner *runner)
{
    char buffer[4096];
    ssize_t length = read(runner->pipe, buffer, sizeof(buffer));

    for (ssize_t i = 0; i < length; i++) {
        /* Progress meters end their lines with a carriage return. */
        if (buffer[i] == '\n' || buffer[i] == '\r')
            end_line(runner);
        else if (buffer[i] != '\0' && runner->length < MAX_LINE_BYTES)
            runner->line[runner->length++] = buffer[i];
    }
    return length;
}

static gboolean on_output(int fd G_GNUC_UNUSED, GIOCondition condition G_GNUC_UNUSED, void *data)
{
    CommandRunner *runner = data;

    if (read_output(runner) != 0) {
        wipe_tell_progress(runner->wipe, "command", 0, 0);
        return G_SOURCE_CONTINUE;
    }
    runner->pipe_watch = 0;
    return G_SOURCE_REMOVE;
}

static int tidy_device(int fd, uint64_t *ret_size, GError **error)
{
    g_auto(Content) content = { 0 };

    /* A script may well have left its writes in a cache. */
    if (fsync(fd) < 0 || ioctl(fd, BLKGETSIZE64, ret_size) < 0)
        return dw_fail_errno(error, errno, "cannot flush the device");
    g_autoptr(GArray) partitions = partitions_list(fd, error);

    if (!partitions || partitions->len == 0)
        return partitions ? 0 : -1;
    (void)posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    if (content_identify(fd, &content, error) < 0)
        return -1;
    if (!content.signature || !strstr(content.signature, "partition table"))
        return partitions_remove(fd, error);
    /* The command left a table, perhaps a new one. Not every disk can be scanned again. */
    (void)ioctl(fd, BLKRRPART, 0);
    return 0;
}

static void tidy(void *data)
{
    CommandRunner *runner = data;

    (void)tidy_device(runner->wipe->fd, &runner->size, &runner->wipe->error);
}

static void on_exit_of_supervisor(GPid pid, int status, void *data)
{
    static const WorkType tidying = { tidy, conclude };
    CommandRunner *runner = data;
    Wipe *wipe = runner->wipe;
    ssize_t drained = 0, length;

    runner->pid = 0;
    /* Someone killed the supervisor itself. If it could not trace, its processes live on. */
    if (WIFSIGNALED(status)) {
        (void)kill(-pid, SIGKILL);
        survivors_suspect(wipe->identity);
    }
    while (drained < MAX_PIPE_BYTES && (length = read_output(runner)) > 0)
        drained += length;
    end_line(runner);
    g_clear_handle_id(&runner->pipe_watch, g_source_remove);
    dw_close(&runner->pipe);
    if (runner->dropped > 0)
        log_info("%s on %s: %" PRIu64 " more lines were not logged", wipe->spec.command[0], wipe->path,
                 runner->dropped);
    if (status == 0 && !wipe->cancelled) {
        work_start(&tidying, runner);
        return;
    }
    g_autofree char *how = describe_wait_status(status);
    g_autofree char *said = text_printable(*runner->last_line ? runner->last_line : "it printed nothing");

    dw_fail(&wipe->error, EIO, "%s %s: %s", wipe->spec.command[0], how, said);
    conclude(runner);
}

static void stop(void *data)
{
    cleaner_signal(((CommandRunner *)data)->pid, SIGTERM);
}

static int spawn(CommandRunner *runner, GError **error)
{
    Wipe *wipe = runner->wipe;
    g_auto(GStrv) environment = g_environ_setenv(g_get_environ(), DEVICE_VARIABLE, wipe->node, TRUE);
    int ends[2];

    if (!wipe->spec.command || !wipe->spec.command[0])
        return dw_fail(error, EINVAL, "the command is empty");
    if (pipe2(ends, O_CLOEXEC) < 0)
        return dw_fail_errno(error, errno, "cannot make a pipe");
    dw_autoclose int out = ends[0], in = ends[1];
    const int from[] = { in, in }, to[] = { STDOUT_FILENO, STDERR_FILENO };

    (void)g_unix_set_fd_nonblocking(out, TRUE, NULL);
    if (cleaner_spawn(wipe, "supervise", environment, from, to, G_N_ELEMENTS(from), &runner->pid, error) < 0)
        return -1;
    runner->pipe = g_steal_fd(&out);
    runner->pipe_watch = g_unix_fd_add(runner->pipe, G_IO_IN | G_IO_HUP, on_output, runner);
    (void)g_child_watch_add(runner->pid, on_exit_of_supervisor, runner);
    return 0;
}

void wipe_run_command(Wipe *wipe)
{
    CommandRunner *runner = g_new0(CommandRunner, 1);

    runner->wipe = wipe;
    wipe->runner = runner;
    wipe->stop = stop;
    if (spawn(runner, &wipe->error) < 0)
        conclude(runner);
    else
        wipe_tell_progress(wipe, "command", 0, 0);
}
