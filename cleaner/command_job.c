/* The agent's side of an external command: its environment, output and exit status. */
#include "cleaner/child.h"
#include "cleaner/job.h"
#include "cleaner/partitions.h"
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
    GString *line;
    char *last_line;
    uint64_t logged, dropped;
    uint64_t size;
} CommandJob;

static void conclude(void *data)
{
    CommandJob *job = data;

    if (!job->wipe->error)
        wipe_describe(job->wipe, wipe_method_name(WIPE_COMMAND), job->size, "none", 0);
    wipe_conclude(job->wipe);
    (void)g_string_free(job->line, TRUE);
    g_free(job->last_line);
    g_free(job);
}

static void end_line(CommandJob *job)
{
    Wipe *wipe = job->wipe;
    uint64_t allowed = FREE_LINES + (g_get_monotonic_time() - wipe->began) / G_USEC_PER_SEC;

    if (job->line->len == 0)
        return;
    (void)text_set(&job->last_line, job->line->str);
    if (job->logged < allowed) {
        log_info("%s on %s: %s", wipe->spec.command[0], wipe->path, job->line->str);
        job->logged++;
    } else {
        job->dropped++;
    }
    (void)g_string_truncate(job->line, 0);
}

static ssize_t read_output(CommandJob *job)
{
    char buffer[4096];
    ssize_t length = read(job->pipe, buffer, sizeof(buffer));

    for (ssize_t i = 0; i < length; i++) {
        /* Progress meters end their lines with a carriage return. */
        if (buffer[i] == '\n' || buffer[i] == '\r')
            end_line(job);
        else if (buffer[i] != '\0' && job->line->len < MAX_LINE_BYTES)
            g_string_append_c(job->line, buffer[i]);
    }
    return length;
}

static gboolean on_output(int fd G_GNUC_UNUSED, GIOCondition condition G_GNUC_UNUSED, void *data)
{
    CommandJob *job = data;

    if (read_output(job) != 0)
        return G_SOURCE_CONTINUE;
    job->pipe_watch = 0;
    return G_SOURCE_REMOVE;
}

static int tidy_device(int fd, uint64_t *ret_size, GError **error)
{
    g_autofree char *signature = NULL;

    /* A script may well have left its writes in a cache. */
    if (fsync(fd) < 0 || ioctl(fd, BLKGETSIZE64, ret_size) < 0)
        return dw_fail_errno(error, errno, "cannot flush the device");
    g_autoptr(GArray) partitions = partitions_list(fd, error);

    if (!partitions || partitions->len == 0)
        return partitions ? 0 : -1;
    (void)posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    if (content_signature(fd, &signature, error) < 0)
        return -1;
    if (!signature || !strstr(signature, "partition table"))
        return partitions_remove(fd, error);
    /* The command left a table, perhaps a new one. Not every disk can be scanned again. */
    (void)ioctl(fd, BLKRRPART, 0);
    return 0;
}

static void tidy(void *data)
{
    CommandJob *job = data;

    (void)tidy_device(job->wipe->fd, &job->size, &job->wipe->error);
}

static void on_exit_of_supervisor(GPid pid, int status, void *data)
{
    static const WorkType tidying = { tidy, conclude };
    CommandJob *job = data;
    Wipe *wipe = job->wipe;
    ssize_t drained = 0, length;

    job->pid = 0;
    /* Someone killed the supervisor itself; its process group is all that we can still find. */
    if (WIFSIGNALED(status))
        (void)kill(-pid, SIGKILL);
    while (drained < MAX_PIPE_BYTES && (length = read_output(job)) > 0)
        drained += length;
    end_line(job);
    g_clear_handle_id(&job->pipe_watch, g_source_remove);
    dw_close(&job->pipe);
    if (job->dropped > 0)
        log_info("%s on %s: %" PRIu64 " more lines were not logged", wipe->spec.command[0], wipe->path,
                 job->dropped);
    if (status == 0 && !wipe->cancelled) {
        work_start(&tidying, job);
        return;
    }
    g_autofree char *how = child_describe_status(status);
    g_autofree char *said = text_printable(job->last_line ? job->last_line : "it printed nothing");

    dw_fail(&wipe->error, EIO, "%s %s: %s", wipe->spec.command[0], how, said);
    conclude(job);
}

static void stop(void *data)
{
    CommandJob *job = data;
    siginfo_t info = { 0 };

    /* GLib may have reaped it without having told us yet. */
    if (job->pid && waitid(P_PID, job->pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0)
        (void)kill(job->pid, SIGTERM);
}

static int spawn(CommandJob *job, GError **error)
{
    Wipe *wipe = job->wipe;
    g_auto(GStrv) environment = g_environ_setenv(g_get_environ(), "LOCAL_PV_BLKDEVICE", wipe->node, TRUE);
    g_autofree char *parent = g_strdup_printf("%d", getpid());
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    int ends[2];

    if (!wipe->spec.command || !wipe->spec.command[0])
        return dw_fail(error, EINVAL, "the command is empty");
    g_strv_builder_add_many(builder, "supervise", parent, NULL);
    g_strv_builder_addv(builder, (const char **)wipe->spec.command);
    g_auto(GStrv) words = g_strv_builder_end(builder);

    if (pipe2(ends, O_CLOEXEC) < 0)
        return dw_fail_errno(error, errno, "cannot make a pipe");
    dw_autoclose int out = ends[0], in = ends[1];
    const int from[] = { in, in }, to[] = { STDOUT_FILENO, STDERR_FILENO };

    (void)g_unix_set_fd_nonblocking(out, TRUE, NULL);
    if (child_spawn((const char *const *)words, environment, from, to, G_N_ELEMENTS(from), &job->pid, error) <
        0)
        return -1;
    job->pipe = g_steal_fd(&out);
    job->pipe_watch = g_unix_fd_add(job->pipe, G_IO_IN | G_IO_HUP, on_output, job);
    (void)g_child_watch_add(job->pid, on_exit_of_supervisor, job);
    return 0;
}

void command_job_start(Wipe *wipe)
{
    CommandJob *job = g_new(CommandJob, 1);

    *job = (CommandJob){ .wipe = wipe, .line = g_string_new(NULL) };
    wipe->job = job;
    wipe->stop = stop;
    if (spawn(job, &wipe->error) < 0)
        conclude(job);
    else
        wipe_tell_progress(wipe, "command", 0, 0);
}
