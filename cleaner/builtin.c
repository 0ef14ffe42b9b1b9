/* The agent's side of a built-in method: the steps that need privileges, and the child's messages. */
#include "cleaner/attempt.h"
#include "cleaner/checkpoint.h"
#include "cleaner/nvme.h"
#include "cleaner/plan.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/work.h"

#include <glib-unix.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/random.h>
#include <sys/socket.h>

static const char *const phase_names[PHASE_COUNT] = {
    "prepare", "shred", "zero", "discard", "signatures", "verify", "trim",
};

typedef struct {
    Wipe *wipe;
    EraseRequest request;
    char no_format[200]; /* why the device is not formatted, or empty */
    int64_t first_started;
    GPid pid; /* 0 once its exit is watched: GLib may then reap it at any moment, and its number be reused */
    EraserMessage last; /* the child's last word, if its kind is MESSAGE_FORMAT or later */
} BuiltinRunner;

static void start_child(void *data);

/* Takes the cause. Whatever it is, the next mechanism is tried. */
static void format_refused(BuiltinRunner *runner, GError *cause)
{
    ErasePosition *start = &runner->request.start;

    if (cause->code == EOPNOTSUPP)
        start->unsupported |= 1U << ZERO_BY_FORMAT;
    else
        start->errors[ZERO_BY_FORMAT] = cause->code;
    (void)g_strlcpy(runner->no_format, cause->message, sizeof(runner->no_format));
    g_error_free(cause);
}

static int measure(int fd, EraseRequest *request, GError **error)
{
    int sector = 0, read_only = 0;

    if (ioctl(fd, BLKGETSIZE64, &request->size) < 0 || ioctl(fd, BLKSSZGET, &sector) < 0 ||
        ioctl(fd, BLKROGET, &read_only) < 0)
        return dw_fail_errno(error, errno, "cannot measure the device");
    if (read_only)
        return dw_fail(error, EROFS, "the device is read-only");
    if (sector <= 0 || request->size < (unsigned)sector)
        return dw_fail(error, ENOMEDIUM, "the device is empty");
    request->sector = sector;
    request->size -= request->size % request->sector;

    g_autoptr(BlockDevice) device = block_device_of_descriptor(fd, error);
    g_autoptr(GArray) partitions = device ? partitions_list(fd, error) : NULL;

    if (!partitions)
        return -1;
    request->traits = traits_read(device);
    nvme_refine_traits(fd, &request->traits);
    request->partition_count = MIN(partitions->len, MAX_PARTITIONS);
    for (unsigned i = 0; i < request->partition_count; i++)
        request->partitions[i] = g_array_index(partitions, Partition, i).extent;
    return 0;
}

static void prepare(void *data)
{
    BuiltinRunner *runner = data;
    Wipe *wipe = runner->wipe;
    GError *cause = NULL;

    if (measure(wipe->fd, &runner->request, &wipe->error) < 0)
        return;
    runner->request.size = MIN(runner->request.size, wipe->spec.length ?: UINT64_MAX);
    if (getrandom(runner->request.seed, SEED_BYTES, 0) != SEED_BYTES) {
        dw_fail_errno(&wipe->error, errno, "cannot get random bytes");
        return;
    }
    if (checkpoint_apply(wipe->checkpoint, wipe->identity->id, &runner->request, &runner->first_started))
        runner->request.unwritten = checkpoint_is_sealed(wipe->checkpoint, wipe->fd);
    if (runner->request.method == WIPE_NVME_FORMAT && nvme_check_format(wipe->fd, &cause) < 0) {
        /* The zeroing that stood in for a format can go on. Anything else would be misreported. */
        if (!mechanism_is_ruled_out(&runner->request.start, ZERO_BY_FORMAT))
            runner->request.start = (ErasePosition){ 0 };
        format_refused(runner, cause);
    }
}

static void format(void *data)
{
    BuiltinRunner *runner = data;
    GError *cause = NULL;

    runner->request.start = (ErasePosition){ 0 };
    runner->request.formatted = nvme_format(runner->wipe->fd, &cause) == 0;
    if (cause)
        format_refused(runner, cause);
}

static void tidy(void *data)
{
    BuiltinRunner *runner = data;
    Wipe *wipe = runner->wipe;

    /* A format goes around the page cache, which lives on while anyone has the device open. */
    if (runner->last.mechanism == ZERO_BY_FORMAT && ioctl(wipe->fd, BLKFLSBUF, 0) < 0)
        dw_fail_errno(&wipe->error, errno, "cannot drop cached pages");
    else
        (void)partitions_remove(wipe->fd, &wipe->error);
}

static char *explain(int errnum)
{
    if (errnum == EILSEQ || errnum == EOPNOTSUPP)
        return g_strdup(errnum == EILSEQ ? "it did not leave zeroes" : "the device does not support it");
    return g_strdup_printf("it failed: %s", g_strerror(errnum));
}

static void describe_fallbacks(BuiltinRunner *runner)
{
    const ErasePosition *end = &runner->last.position;
    Wipe *wipe = runner->wipe;

    for (int mechanism = ZERO_BY_COUNT - 1; mechanism > ZERO_BY_WRITE; mechanism--) {
        if (!mechanism_is_ruled_out(end, mechanism))
            continue;
        const char *name = zero_mechanism_name(mechanism);
        int errnum = end->left_data & 1U << mechanism ? EILSEQ : end->errors[mechanism] ?: EOPNOTSUPP;
        g_autofree char *reason =
            mechanism == ZERO_BY_FORMAT && *runner->no_format ? g_strdup(runner->no_format) : explain(errnum);

        wipe_describe_fallback(wipe, name, reason);
        if (errnum != EOPNOTSUPP || text_equal(name, wipe_method_name(runner->request.method)))
            log_warning("%s was zeroed without %s: %s", wipe->path, name, reason);
    }
}

static void describe_trim(BuiltinRunner *runner)
{
    const EraserMessage *last = &runner->last;
    Wipe *wipe = runner->wipe;

    if (last->trimmed || last->trim_errnum)
        json_set_flag(wipe->report, "trimmed", last->trimmed);
    if (last->trim_errnum) {
        g_autofree char *reason = explain(last->trim_errnum);

        wipe_describe_fallback(wipe, "trim", reason);
        log_info("%s is wiped but not trimmed: %s", wipe->path, reason);
    }
}

static void describe(BuiltinRunner *runner)
{
    const EraseRequest *request = &runner->request;
    const EraserMessage *last = &runner->last;
    const char *level =
        wipe_verify_name(last->verified == request->size ? WIPE_VERIFY_FULL : WIPE_VERIFY_SAMPLE);
    Wipe *wipe = runner->wipe;

    if (request->thin) {
        wipe_describe(wipe, request->thin == WIPE_THIN_OVERWRITE ? "zero" : "discard", request->size, level,
                      last->verified);
        return;
    }
    if (request->method == WIPE_QUICK) {
        wipe_describe(wipe, "quick", request->size, "signatures", last->verified);
        return;
    }
    wipe_describe(wipe, wipe_method_used(request->method, last->mechanism), request->size, level,
                  last->verified);
    if (wipe_methods[request->method].passes)
        json_set_number(wipe->report, "passes", request->passes);
    json_set_flag(wipe->report, "offloaded", last->mechanism != ZERO_BY_WRITE);
    describe_fallbacks(runner);
    describe_trim(runner);
}

static void tidied(void *data)
{
    BuiltinRunner *runner = data;

    if (!runner->wipe->error)
        describe(runner);
    wipe_conclude(runner->wipe);
}

static void child_gone(BuiltinRunner *runner, int status)
{
    static const WorkType formatting = { format, start_child };
    static const WorkType tidying = { tidy, tidied };
    Wipe *wipe = runner->wipe;
    const EraserMessage *last = &runner->last;

    if (wipe->cancelled) {
        wipe_conclude(wipe);
    } else if (last->kind == MESSAGE_DONE) {
        wipe_tell_progress(wipe, phase_names[last->phase], last->total, last->total);
        work_start(&tidying, runner);
    } else if (last->kind == MESSAGE_FORMAT && runner->request.method == WIPE_NVME_FORMAT &&
               !runner->request.formatted && !*runner->no_format) {
        wipe_tell_progress(wipe, "format", 0, last->total);
        work_start(&formatting, runner);
    } else if (last->kind == MESSAGE_FAILED) {
        g_autofree char *text = text_printable(last->text);

        dw_fail(&wipe->error, last->errnum > 0 && last->errnum != ECANCELED ? last->errnum : EIO, "%s", text);
        wipe_conclude(wipe);
    } else {
        g_autofree char *how = describe_wait_status(status);

        dw_fail(&wipe->error, ECHILD, "the cleaner %s", how);
        wipe_conclude(wipe);
    }
}

static void on_exit_of_child(GPid pid G_GNUC_UNUSED, int status, void *data)
{
    if (data)
        child_gone(data, status);
}

static void stop(void *data)
{
    BuiltinRunner *runner = data;

    if (runner->pid)
        (void)kill(runner->pid, SIGKILL);
}

static void handle(BuiltinRunner *runner, const EraserMessage *message)
{
    Wipe *wipe = runner->wipe;

    if (message->kind >= MESSAGE_FORMAT) {
        runner->last = *message;
        runner->last.text[sizeof(runner->last.text) - 1] = '\0';
        return;
    }
    if (message->kind == MESSAGE_RESUMED)
        wipe->started = runner->first_started;
    if (message->kind != MESSAGE_PROGRESS) {
        json_object_put(wipe->reached);
        wipe->reached =
            checkpoint_to_json(&runner->request, wipe->identity->id, message->position, wipe->started);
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
    BuiltinRunner *runner = data;
    EraserMessage message;

    /* A message is smaller than PIPE_BUF, so it arrives whole. The child has read a tenant's bytes: what
     * it says is checked before it is used. */
    if (TEMP_FAILURE_RETRY(read(fd, &message, sizeof(message))) == sizeof(message) &&
        message.kind <= MESSAGE_FAILED && message.phase < PHASE_COUNT && message.mechanism < ZERO_BY_COUNT) {
        handle(runner, &message);
        if (message.kind < MESSAGE_FORMAT)
            return G_SOURCE_CONTINUE;
    }
    dw_close(&fd);
    (void)kill(runner->pid, SIGKILL);
    /* One that is done has closed the device with nothing in flight, so it only remains to be reaped. */
    bool done = runner->last.kind == MESSAGE_DONE;

    (void)g_child_watch_add(runner->pid, on_exit_of_child, done ? NULL : runner);
    runner->pid = 0;
    if (done)
        child_gone(runner, 0);
    return G_SOURCE_REMOVE;
}

static int send_order(int socket, EraseRequest *request, int device, GError **error)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(device))] = { 0 };
    struct iovec body = { request, sizeof(*request) };
    struct msghdr order = {
        .msg_iov = &body, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof(control)
    };
    struct cmsghdr *rights = CMSG_FIRSTHDR(&order);

    *rights = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(device)),
                                .cmsg_level = SOL_SOCKET,
                                .cmsg_type = SCM_RIGHTS };
    memcpy(CMSG_DATA(rights), &device, sizeof(device));
    if (sendmsg(socket, &order, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
        return dw_fail_errno(error, errno, "cannot pass the order to the cleaner");
    return 0;
}

static int engage_eraser(BuiltinRunner *runner, GError **error)
{
    Wipe *wipe = runner->wipe;

    if (cleaner_start_eraser(wipe, error) < 0 ||
        send_order(wipe->idle.orders, &runner->request, wipe->fd, error) < 0)
        return -1;
    runner->pid = wipe->idle.pid;
    runner->last = (EraserMessage){ 0 };
    (void)g_unix_fd_add(wipe->idle.messages, G_IO_IN | G_IO_HUP, on_message, runner);
    dw_close(&wipe->idle.orders);
    wipe->idle = (IdleEraser){ 0 };
    return 0;
}

static void start_child(void *data)
{
    BuiltinRunner *runner = data;

    if (runner->wipe->error || runner->wipe->cancelled || engage_eraser(runner, &runner->wipe->error) < 0)
        wipe_conclude(runner->wipe);
}

void wipe_run_builtin(Wipe *wipe)
{
    static const WorkType preparing = { prepare, start_child };
    const WipeSpec *spec = &wipe->spec;
    BuiltinRunner *runner = g_new0(BuiltinRunner, 1);

    runner->wipe = wipe;
    runner->request =
        (EraseRequest){ getpid(), spec->method, spec->passes, spec->verify, spec->rate_limit, spec->thin };
    wipe->runner = runner;
    wipe->stop = stop;
    work_start(&preparing, runner);
}
