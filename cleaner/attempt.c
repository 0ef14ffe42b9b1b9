#include "cleaner/attempt.h"

#include "cleaner/checkpoint.h"
#include "cleaner/child.h"
#include "cleaner/survivors.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "lib/block/sysfs.h"

#include <fcntl.h>
#include <linux/blkpg.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define REMOVE_TRIES 100
#define REMOVE_PAUSE_USEC 50000

void wipe_tell_progress(Wipe *wipe, const char *phase, uint64_t done, uint64_t total)
{
    if (wipe->handlers.progress && !wipe->cancelled)
        wipe->handlers.progress(&(WipeProgress){ phase, done, total }, wipe->data);
}

void wipe_describe(Wipe *wipe, const char *method, uint64_t bytes, const char *level, uint64_t verified)
{
    json_set_text(wipe->report, "method", method);
    json_set_text(wipe->report, "requested", wipe_method_name(wipe->spec.method));
    json_set_number(wipe->report, "bytes", bytes);
    json_set_text(json_child(wipe->report, "verification"), "level", level);
    json_set_number(json_child(wipe->report, "verification"), "bytes", verified);
}

void wipe_describe_fallback(Wipe *wipe, const char *from, const char *reason)
{
    json_object *fallback = json_append(json_list(wipe->report, "fallbacks"));

    json_set_text(fallback, "from", from);
    json_set_text(fallback, "reason", reason);
}

/* The last close of a device waits for it. */
static void close_volume(void *data)
{
    Wipe *wipe = data;

    if (wipe->reached && g_atomic_int_get(&wipe->cancelled))
        checkpoint_seal(wipe->reached, wipe->fd);
    dw_close(&wipe->fd);
}

static void closed(void *data)
{
    Wipe *wipe = data;
    double seconds = (double)(g_get_monotonic_time() - wipe->began) / G_USEC_PER_SEC;
    g_autofree char *started = text_time(wipe->started);
    g_autofree char *finished = text_time(g_get_real_time());
    g_autofree char *rounded = g_strdup_printf("%.3f", seconds);

    if (wipe->cancelled) {
        g_clear_error(&wipe->error);
        dw_fail(&wipe->error, ECANCELED, "the wipe of %s was cancelled", wipe->path);
    }
    if (wipe->cancelled && wipe->reached && wipe->handlers.checkpoint)
        wipe->handlers.checkpoint(wipe->reached, wipe->data);
    json_set_text(wipe->report, "started", started);
    json_set_text(wipe->report, "finished", finished);
    json_set(wipe->report, "seconds", json_object_new_double_s(seconds, rounded));
    wipe->handlers.finished(wipe->error ? NULL : wipe->report, wipe->error, wipe->data);
    g_clear_error(&wipe->error);
    json_object_put(wipe->report);
    json_object_put(wipe->checkpoint);
    json_object_put(wipe->reached);
    json_object_put(wipe->root);
    g_strfreev(wipe->spec.command);
    identity_unref(wipe->identity);
    g_free(wipe->runner);
    g_free(wipe->node);
    g_free(wipe->path);
    g_free(wipe);
}

static void on_reaped(GPid pid, int status G_GNUC_UNUSED, void *unused G_GNUC_UNUSED)
{
    g_spawn_close_pid(pid);
}

static void dismiss(IdleEraser *idle)
{
    if (!idle->pid)
        return;
    (void)kill(idle->pid, SIGKILL);
    (void)g_child_watch_add(idle->pid, on_reaped, NULL);
    dw_close(&idle->orders);
    dw_close(&idle->messages);
    idle->pid = 0;
}

void wipe_conclude(Wipe *wipe)
{
    static const WorkType closing = { close_volume, closed };

    if (wipe->error && wipe->runner)
        g_prefix_error(&wipe->error, "cannot wipe %s: ", wipe->path);
    wipe->stop = NULL;
    dismiss(&wipe->idle);
    work_start(&closing, wipe);
}

int cleaner_spawn(const Wipe *wipe, const char *role, char **environment, const int *from, const int *to,
                  size_t count, GPid *ret_pid, GError **error)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_autofree char *parent = g_strdup_printf("%d", getpid());
    g_autofree char *tag = g_strdup_printf("%" G_GUINT64_FORMAT, survivors_tag_of(wipe->identity));
    g_autoptr(GError) cause = NULL;

    /* This stays the running version even after an upgrade has replaced the file. */
    g_strv_builder_add_many(builder, "/proc/self/exe", "diskwarden", CHILD_COMMAND, role, parent, tag, NULL);
    if (text_equal(role, "supervise"))
        g_strv_builder_addv(builder, (const char **)wipe->spec.command);
    g_auto(GStrv) argv = g_strv_builder_end(builder);
    /* The child closes the other descriptors itself, so GLib uses posix_spawn(). After a fork() it would wait
     * for the child to close its copies, of which one may be the last of a disk that hangs. */
    GSpawnFlags flags = G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_FILE_AND_ARGV_ZERO | G_SPAWN_STDOUT_TO_DEV_NULL |
                        G_SPAWN_LEAVE_DESCRIPTORS_OPEN;

    if (!g_spawn_async_with_pipes_and_fds(NULL, (const char *const *)argv, (const char *const *)environment,
                                          flags, NULL, NULL, -1, -1, -1, from, to, count, ret_pid, NULL, NULL,
                                          NULL, &cause))
        return dw_fail(error, ECHILD, "cannot start the cleaner: %s", cause->message);
    return 0;
}

/* The agent's environment may hold secrets. */
static char **eraser_environment(void)
{
    static const char *const kept[] = { "LD_LIBRARY_PATH", "OPENSSL_CONF", "ASAN_OPTIONS", "UBSAN_OPTIONS" };
    char **environment = g_new0(char *, 1);

    for (size_t i = 0; i < G_N_ELEMENTS(kept); i++)
        if (g_getenv(kept[i]))
            environment = g_environ_setenv(environment, kept[i], g_getenv(kept[i]), TRUE);
    return environment;
}

int cleaner_start_eraser(Wipe *wipe, GError **error)
{
    g_auto(GStrv) environment = eraser_environment();
    int orders[2], messages[2];

    if (wipe->idle.pid)
        return 0;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, orders) < 0)
        return dw_fail_errno(error, errno, "cannot make a socket");
    dw_autoclose int order_out = orders[0], order_in = orders[1];

    if (pipe2(messages, O_CLOEXEC) < 0)
        return dw_fail_errno(error, errno, "cannot make a pipe");
    dw_autoclose int message_out = messages[0], message_in = messages[1];
    const int from[] = { order_out, message_in }, to[] = { STDIN_FILENO, CHILD_PIPE_FD };
    GPid pid = 0;

    if (cleaner_spawn(wipe, "erase", environment, from, to, G_N_ELEMENTS(from), &pid, error) < 0)
        return -1;
    wipe->idle = (IdleEraser){ pid, g_steal_fd(&order_in), g_steal_fd(&message_out) };
    return 0;
}

void cleaner_signal(GPid pid, int number)
{
    siginfo_t info = { 0 };

    /* GLib may have reaped it without having told us yet. */
    if (pid && waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0)
        (void)kill(pid, number);
}

char *describe_wait_status(int wait_status)
{
    if (WIFEXITED(wait_status))
        return g_strdup_printf("exited with status %d", WEXITSTATUS(wait_status));
    return g_strdup_printf("was ended by signal %d (%s)", WTERMSIG(wait_status),
                           g_strsignal(WTERMSIG(wait_status)));
}

GArray *partitions_list(int fd, GError **error)
{
    g_autoptr(BlockDevice) disk = block_device_of_descriptor(fd, error);
    g_autoptr(GPtrArray) devices = disk ? block_device_partitions(disk, error) : NULL;
    g_autoptr(GArray) partitions = g_array_new(FALSE, FALSE, sizeof(Partition));

    if (!devices)
        return NULL;
    for (unsigned i = 0; i < devices->len; i++) {
        const BlockDevice *device = devices->pdata[i];
        uint64_t number;

        if (!sysfs_number(device->dir, "partition", &number)) {
            dw_fail(error, EIO, "cannot read the number of the partition %s", device->node);
            return NULL;
        }
        Partition partition = { (int)number, { device->start, device->size } };

        g_array_append_val(partitions, partition);
    }
    return g_steal_pointer(&partitions);
}

/* One by one, because BLKRRPART refuses disks on which the kernel does not scan for partitions. */
int partitions_remove(int fd, GError **error)
{
    g_autoptr(GArray) partitions = partitions_list(fd, error);
    int tries = 0;

    if (!partitions)
        return -1;
    for (unsigned i = 0; i < partitions->len; i++) {
        struct blkpg_partition partition = { .pno = g_array_index(partitions, Partition, i).number };
        struct blkpg_ioctl_arg request = { .op = BLKPG_DEL_PARTITION,
                                           .datalen = sizeof(partition),
                                           .data = &partition };

        while (ioctl(fd, BLKPG, &request) < 0 && errno != ENXIO) {
            /* udev opens a partition for a moment after each event. */
            if (errno != EBUSY || ++tries == REMOVE_TRIES)
                return dw_fail_errno(error, errno, "cannot remove the device of partition %d", partition.pno);
            g_usleep(REMOVE_PAUSE_USEC);
        }
    }
    return 0;
}
