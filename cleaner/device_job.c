/* The agent's side of a built-in method: the steps that need privileges, and the child's messages. */
#include "cleaner/checkpoint.h"
#include "cleaner/child.h"
#include "cleaner/job.h"
#include "cleaner/nvme.h"
#include "cleaner/partitions.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/work.h"

#include <fcntl.h>
#include <glib-unix.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/random.h>

static const char *const phase_names[PHASE_COUNT] = {
    "prepare", "shred", "zero", "discard", "signatures", "verify",
};
static const char *const means_names[MEANS_COUNT] = {
    "zero", "zero-offload", "discard", "secure-discard", "nvme-format",
};

typedef struct {
    Wipe *wipe;
    Order order;
    char *no_format; /* why the device is not formatted, or NULL */
    int64_t first_started;
    GPid pid; /* 0 when there is no child */
    guint exit_watch;
    int pipe;
    int status;
    Message last; /* the child's last word, if its kind is MESSAGE_FORMAT or later */
} DeviceJob;

static void start_child(void *data);

static void conclude(DeviceJob *job)
{
    wipe_conclude(job->wipe);
    g_free(job->no_format);
    g_free(job);
}

/* Only "unsupported" leads on to another means. */
static void format_refused(DeviceJob *job, GError *cause)
{
    if (cause->code != EOPNOTSUPP) {
        job->wipe->error = cause;
        return;
    }
    job->order.start.unsupported |= 1U << MEANS_FORMAT;
    (void)text_set(&job->no_format, cause->message);
    g_error_free(cause);
}

static int measure(int fd, Order *order, GError **error)
{
    int sector = 0, read_only = 0;

    if (ioctl(fd, BLKGETSIZE64, &order->size) < 0 || ioctl(fd, BLKSSZGET, &sector) < 0 ||
        ioctl(fd, BLKROGET, &read_only) < 0)
        return dw_fail_errno(error, errno, "cannot measure the device");
    if (read_only)
        return dw_fail(error, EROFS, "the device is read-only");
    if (sector <= 0 || order->size < (unsigned)sector)
        return dw_fail(error, ENOMEDIUM, "the device is empty");
    order->sector = sector;
    order->size -= order->size % order->sector;

    g_autoptr(GArray) partitions = partitions_list(fd, error);

    if (!partitions)
        return -1;
    order->partition_count = MIN(partitions->len, MAX_PARTITIONS);
    for (unsigned i = 0; i < order->partition_count; i++)
        order->partitions[i] = g_array_index(partitions, Partition, i).extent;
    return 0;
}

static void prepare(void *data)
{
    DeviceJob *job = data;
    Wipe *wipe = job->wipe;
    GError *cause = NULL;

    if (measure(wipe->fd, &job->order, &wipe->error) < 0)
        return;
    if (getrandom(job->order.seed, SEED_BYTES, 0) != SEED_BYTES) {
        dw_fail_errno(&wipe->error, errno, "cannot get random bytes");
        return;
    }
    if (checkpoint_apply(wipe->checkpoint, wipe->identity->id, &job->order, &job->first_started))
        job->order.unwritten = checkpoint_is_sealed(wipe->checkpoint, wipe->fd);
    if (job->order.method == WIPE_NVME_FORMAT && nvme_check_format(wipe->fd, &cause) < 0) {
        /* The zeroing that stood in for a format can go on. Anything else would be misreported. */
        if (!(job->order.start.unsupported & 1U << MEANS_FORMAT))
            job->order.start = (Position){ 0 };
        format_refused(job, cause);
    }
}

static void format(void *data)
{
    DeviceJob *job = data;
    GError *cause = NULL;

    job->order.start = (Position){ 0 };
    job->order.formatted = nvme_format(job->wipe->fd, &cause) == 0;
    if (cause)
        format_refused(job, cause);
}

static void tidy(void *data)
{
    DeviceJob *job = data;
    Wipe *wipe = job->wipe;

    /* A format goes around the page cache, which lives on while anyone has the device open. */
    if (job->order.method == WIPE_NVME_FORMAT && ioctl(wipe->fd, BLKFLSBUF, 0) < 0)
        dw_fail_errno(&wipe->error, errno, "cannot drop cached pages");
    else
        (void)partitions_remove(wipe->fd, &wipe->error);
}

static void describe_fallbacks(DeviceJob *job)
{
    const Position *end = &job->last.position;
    Wipe *wipe = job->wipe;

    for (int means = MEANS_COUNT - 1; means > MEANS_WRITE; means--) {
        bool left_data = end->left_data & 1U << means;
        const char *reason = left_data ? "it did not leave zeroes" : "the device does not support it";

        if (!left_data && !(end->unsupported & 1U << means))
            continue;
        if (means == MEANS_FORMAT && job->no_format)
            reason = job->no_format;
        json_object *fallback = json_append(json_list(wipe->report, "fallbacks"));

        json_set_text(fallback, "from", means_names[means]);
        json_set_text(fallback, "reason", reason);
        if (left_data || text_equal(means_names[means], wipe_method_name(job->order.method)))
            log_warning("%s was zeroed without %s: %s", wipe->path, means_names[means], reason);
    }
}

static void describe(DeviceJob *job)
{
    const Order *order = &job->order;
    const Message *last = &job->last;
    const char *method = last->means == MEANS_OFFLOAD ? "zero" : means_names[last->means];
    const char *level =
        wipe_verify_name(last->verified == order->size ? WIPE_VERIFY_FULL : WIPE_VERIFY_SAMPLE);
    Wipe *wipe = job->wipe;

    if (order->method == WIPE_QUICK) {
        wipe_describe(wipe, "quick", order->size, "signatures", last->verified);
        return;
    }
    wipe_describe(wipe, order->method == WIPE_SHRED ? "shred" : method, order->size, level, last->verified);
    if (order->method == WIPE_SHRED || order->method == WIPE_ZERO)
        json_set_number(wipe->report, "passes", order->passes);
    json_set_flag(wipe->report, "offloaded", last->means != MEANS_WRITE);
    describe_fallbacks(job);
}

static void tidied(void *data)
{
    DeviceJob *job = data;

    if (!job->wipe->error)
        describe(job);
    conclude(job);
}

static void child_gone(DeviceJob *job)
{
    static const WorkType formatting = { format, start_child };
    static const WorkType tidying = { tidy, tidied };
    Wipe *wipe = job->wipe;
    const Message *last = &job->last;

    if (wipe->cancelled) {
        conclude(job);
    } else if (last->kind == MESSAGE_DONE) {
        wipe_tell_progress(wipe, phase_names[last->phase], last->total, last->total);
        work_start(&tidying, job);
    } else if (last->kind == MESSAGE_FORMAT && job->order.method == WIPE_NVME_FORMAT &&
               !job->order.formatted && !job->no_format) {
        wipe_tell_progress(wipe, "format", 0, last->total);
        work_start(&formatting, job);
    } else if (last->kind == MESSAGE_FAILED) {
        g_autofree char *text = text_printable(last->text);

        dw_fail(&wipe->error, last->errnum > 0 && last->errnum != ECANCELED ? last->errnum : EIO, "%s", text);
        conclude(job);
    } else {
        g_autofree char *how = child_describe_status(job->status);

        dw_fail(&wipe->error, ECHILD, "the cleaner %s", how);
        conclude(job);
    }
}

static void on_exit_of_child(GPid pid G_GNUC_UNUSED, int status, void *data)
{
    DeviceJob *job = data;

    if (!job)
        return;
    job->pid = 0;
    job->status = status;
    child_gone(job);
}

static void stop(void *data)
{
    DeviceJob *job = data;

    /* Once the exit is watched, GLib may reap the child at any moment and its number be reused. */
    if (job->pid && !job->exit_watch)
        (void)kill(job->pid, SIGKILL);
}

static void handle(DeviceJob *job, const Message *message)
{
    Wipe *wipe = job->wipe;

    if (message->kind >= MESSAGE_FORMAT) {
        job->last = *message;
        job->last.text[sizeof(job->last.text) - 1] = '\0';
        return;
    }
    if (message->kind == MESSAGE_RESUMED)
        wipe->started = job->first_started;
    if (message->kind != MESSAGE_PROGRESS) {
        json_object_put(wipe->reached);
        wipe->reached = checkpoint_to_json(&job->order, wipe->identity->id, message->position, wipe->started);
    }
    if (message->kind == MESSAGE_RESUMED) {
        json_set_number(wipe->report, "resumedAt", message->done);
        log_info("the wipe of %s resumes at %.0f%%", wipe->path,
                 100 * (double)message->done / (double)MAX(message->total, 1));
    } else if (message->kind == MESSAGE_RESTARTED) {
        log_warning("nothing shows that %s is as its last wipe left it, so the wipe starts over", wipe->path);
    } else if (message->kind == MESSAGE_CHECKPOINT && wipe->handlers.checkpoint && !wipe->cancelled) {
        wipe->handlers.checkpoint(wipe->reached, wipe->data);
    }
    wipe_tell_progress(wipe, phase_names[message->phase], message->done, message->total);
}

static gboolean on_message(int fd, GIOCondition condition G_GNUC_UNUSED, void *data)
{
    DeviceJob *job = data;
    Message message;

    /* A message is smaller than PIPE_BUF, so it arrives whole. The child has read a tenant's bytes: what
     * it says is checked before it is used. */
    if (TEMP_FAILURE_RETRY(read(fd, &message, sizeof(message))) == sizeof(message) &&
        message.kind <= MESSAGE_FAILED && message.phase < PHASE_COUNT && message.means < MEANS_COUNT) {
        handle(job, &message);
        if (message.kind < MESSAGE_FORMAT)
            return G_SOURCE_CONTINUE;
    }
    dw_close(&job->pipe);
    (void)kill(job->pid, SIGKILL);
    if (job->last.kind != MESSAGE_DONE) {
        job->exit_watch = g_child_watch_add(job->pid, on_exit_of_child, job);
        return G_SOURCE_REMOVE;
    }
    /* It has closed the device with nothing in flight, so it only remains to be reaped. */
    (void)g_child_watch_add(job->pid, on_exit_of_child, NULL);
    job->pid = 0;
    child_gone(job);
    return G_SOURCE_REMOVE;
}

/* The agent's environment may hold secrets. */
static char **child_environment(void)
{
    static const char *const kept[] = { "LD_LIBRARY_PATH", "OPENSSL_CONF", "ASAN_OPTIONS", "UBSAN_OPTIONS" };
    char **environment = g_new0(char *, 1);

    for (size_t i = 0; i < G_N_ELEMENTS(kept); i++)
        if (g_getenv(kept[i]))
            environment = g_environ_setenv(environment, kept[i], g_getenv(kept[i]), TRUE);
    return environment;
}

static int spawn(DeviceJob *job, GError **error)
{
    g_auto(GStrv) environment = child_environment();
    int orders[2], messages[2];

    if (pipe2(orders, O_CLOEXEC | O_NONBLOCK) < 0)
        return dw_fail_errno(error, errno, "cannot make a pipe");
    dw_autoclose int order_out = orders[0], order_in = orders[1];

    if (write(order_in, &job->order, sizeof(job->order)) != sizeof(job->order) ||
        pipe2(messages, O_CLOEXEC) < 0)
        return dw_fail_errno(error, errno, "cannot pass the order to the cleaner");
    dw_autoclose int message_out = messages[0], message_in = messages[1];
    const int from[] = { order_out, job->wipe->fd, message_in };
    const int to[] = { STDIN_FILENO, CHILD_DEVICE_FD, CHILD_PIPE_FD };

    if (child_spawn((const char *[]){ "erase", NULL }, environment, from, to, G_N_ELEMENTS(from), &job->pid,
                    error) < 0)
        return -1;
    job->pipe = g_steal_fd(&message_out);
    job->exit_watch = 0;
    job->last = (Message){ 0 };
    (void)g_unix_fd_add(job->pipe, G_IO_IN | G_IO_HUP, on_message, job);
    return 0;
}

static void start_child(void *data)
{
    DeviceJob *job = data;

    if (job->wipe->error || job->wipe->cancelled || spawn(job, &job->wipe->error) < 0)
        conclude(job);
}

void device_job_start(Wipe *wipe)
{
    static const WorkType preparing = { prepare, start_child };
    const WipeSpec *spec = &wipe->spec;
    DeviceJob *job = g_new0(DeviceJob, 1);

    job->wipe = wipe;
    job->order = (Order){ getpid(), spec->method, spec->passes, spec->verify, spec->rate_limit };
    wipe->job = job;
    wipe->stop = stop;
    work_start(&preparing, job);
}
