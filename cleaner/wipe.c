#include "cleaner/wipe.h"

#include "cleaner/attempt.h"
#include "cleaner/survivors.h"
#include "lib/base/work.h"
#include "lib/block/sysfs.h"
#include "lib/block/usage.h"

#include <fcntl.h>
#include <sys/stat.h>

static int open_volume(Wipe *wipe, GError **error)
{
    struct stat st;

    /* Looked at first, because merely opening a FIFO or a character device can have effects. */
    if (stat(wipe->path, &st) < 0)
        return dw_fail_errno(error, errno, "cannot inspect %s", wipe->path);
    if (!S_ISDIR(st.st_mode) && !S_ISBLK(st.st_mode))
        return dw_fail(error, ESTALE, "%s is neither a block device nor a directory", wipe->path);
    wipe->is_directory = S_ISDIR(st.st_mode);
    wipe->fd = open(wipe->path, O_RDONLY | O_CLOEXEC | O_NOCTTY | (wipe->is_directory ? O_DIRECTORY : 0));
    return wipe->fd < 0 ? dw_fail_errno(error, errno, "cannot open %s", wipe->path) : 0;
}

/* For a device, this replaces the descriptor by one that holds the kernel's exclusive claim. */
static int claim(Wipe *wipe, GError **error)
{
    g_autoptr(Host) host = host_new();

    if (wipe->is_directory)
        return usage_check_directory(host, wipe->fd, error);
    dw_close(&wipe->fd);
    /* Closing a writable descriptor has udev rescan the disk, under a claim that could fail a command's. */
    wipe->fd = usage_claim_device(host, wipe->path,
                                  wipe->spec.method == WIPE_COMMAND ? O_RDONLY : O_RDWR | O_DIRECT, error);
    return wipe->fd < 0 ? -1 : 0;
}

/* An external command must be able to claim the device itself. The plain descriptor that we keep stops the
 * kernel from giving the device's number to another disk meanwhile. */
static int unclaim(Wipe *wipe, GError **error)
{
    dw_autoclose int claimed = wipe->fd;
    struct stat checked, named;

    wipe->node = descriptor_path(claimed, NULL);
    wipe->fd = open(wipe->node ? wipe->node : wipe->path, O_RDONLY | O_CLOEXEC);
    if (wipe->fd < 0 || fstat(claimed, &checked) < 0 || fstat(wipe->fd, &named) < 0)
        return dw_fail_errno(error, errno, "cannot resolve %s", wipe->path);
    if (!wipe->node || !S_ISBLK(named.st_mode) || named.st_rdev != checked.st_rdev)
        return dw_fail(error, ESTALE, "%s is no longer the device that was checked", wipe->path);
    return 0;
}

static void check(void *data)
{
    Wipe *wipe = data;
    GError **error = &wipe->error;

    /* guard: earlier-wipe-has-ended */
    if (survivors_refuse(wipe->identity, error) < 0)
        return;
    if (open_volume(wipe, error) < 0)
        return;
    /* guard: wipe-in-use */
    if (claim(wipe, error) < 0)
        return;
    /* guard: wipe-identity */
    if (identity_verify(wipe->fd, wipe->identity, error) < 0)
        return;
    if (!wipe->is_directory && wipe->spec.method == WIPE_COMMAND)
        (void)unclaim(wipe, error);
}

static void checked(void *data)
{
    Wipe *wipe = data;

    if (wipe->error || wipe->cancelled)
        wipe_conclude(wipe);
    else if (wipe->is_directory)
        wipe_run_directory(wipe);
    else if (wipe->spec.method == WIPE_COMMAND)
        wipe_run_command(wipe);
    else
        wipe_run_builtin(wipe);
}

Wipe *wipe_start(const WipeRequest *request, const WipeHandlers *handlers, void *data)
{
    static const WorkType checking = { check, checked };
    Wipe *wipe = g_new(Wipe, 1);

    *wipe = (Wipe){
        .path = g_strdup(request->path),
        .identity = identity_ref(request->identity),
        .spec = *request->spec,
        .checkpoint = json_copy(request->checkpoint),
        .root = json_copy(request->root),
        .handlers = *handlers,
        .data = data,
        .fd = -1,
        .started = g_get_real_time(),
        .began = g_get_monotonic_time(),
        .report = json_object_new_object(),
    };
    wipe->spec.command = g_strdupv(request->spec->command);
    /* It loads its libraries during the checks. It comes first so that it never has a copy of their
     * descriptors, and if it fails, it is tried again after them. */
    if (!wipe->identity->filesystem && wipe->spec.method != WIPE_COMMAND)
        (void)cleaner_start_eraser(wipe, NULL);
    work_start(&checking, wipe);
    return wipe;
}

void wipe_cancel(Wipe *wipe)
{
    g_atomic_int_set(&wipe->cancelled, 1);
    if (wipe->stop)
        wipe->stop(wipe->runner);
}
