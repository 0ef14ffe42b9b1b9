/* Growth, usage and condition of a volume that is mounted, by us or by the driver that we replace. */
#include "provisioner/csi/node/volume.h"

#include "lib/base/text.h"
#include "provisioner/csi/node/filesystem.h"
#include "provisioner/csi/node/luks.h"

#include <sys/statvfs.h>

#define GROWTH_USEC (15 * G_TIME_SPAN_SECOND)
#define RESCAN_PAUSE_USEC (500 * G_TIME_SPAN_MILLISECOND)

static int not_here(const char *path, GError **error)
{
    return grpc_fail(error, GRPC_NOT_FOUND, "the volume is not at %s", path);
}

/* Finds what is at a path that the record has, or that holds a device that is or may have been the volume. */
static int locate(const Task *task, const char *path, Spot *ret_spot, GError **error)
{
    if (!g_path_is_absolute(path))
        return not_here(path, error);
    if (spot_look(path, ret_spot, error) < 0)
        return -1;
    json_object *use = task_use(task, path);

    /* A staged Block volume has no mount. */
    if (json_flag(use, "staging") && json_flag(use, "block")) {
        g_autoptr(BlockDevice) mapping = NULL;

        ret_spot->block = true;
        ret_spot->disk = task_recorded_device(task);
        mapping = json_text(task->record, "mapper") ? luks_mapping(ret_spot->disk) : NULL;
        ret_spot->top = mapping ? mapping->devno : ret_spot->disk;
    }
    if (use)
        return 0;
    if (!ret_spot->mount || ret_spot->foreign ||
        node_ledger_is_anothers(task->ledger, task->volume.handle, path))
        return not_here(path, error);
    g_autoptr(GError) failure = NULL;

    if (ret_spot->disk && task->driver->node->verify(&task->volume, ret_spot->disk, &failure) < 0)
        return grpc_fail(error, GRPC_NOT_FOUND, "the volume is not at %s: %s", path, failure->message);
    return 0;
}

static int await_size(const Task *task, uint64_t required, GError **error)
{
    gint64 deadline = g_get_monotonic_time() + GROWTH_USEC;

    for (;;) {
        if (task->driver->node->rescan(&task->volume, task->disk->device->devno, error) < 0)
            return -1;
        uint64_t size = open_device_size(task->disk);

        if (size >= required)
            return 0;
        if (g_get_monotonic_time() >= deadline)
            return grpc_fail(error, GRPC_UNAVAILABLE,
                             "%s still has %" G_GUINT64_FORMAT " bytes, not %" G_GUINT64_FORMAT,
                             task->disk->device->node, size, required);
        g_usleep(RESCAN_PAUSE_USEC);
    }
}

int volume_expand(Task *task, const char *path, uint64_t required, uint64_t *ret_size, GError **error)
{
    g_auto(Spot) spot = { 0 };

    if (locate(task, path, &spot, error) < 0)
        return -1;
    if (!spot.disk)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "the volume is not mounted at %s, or its device is gone", path);
    if (task_open(task, spot.disk, error) < 0 || await_size(task, required, error) < 0)
        return -1;
    if (spot.top != spot.disk) {
        task->mapping = open_device_new(spot.top, error);
        if (!task->mapping || luks_grow(task, error) < 0)
            return -1;
    }
    if (!spot.block && filesystem_grow(task, error) < 0)
        return -1;
    *ret_size = open_device_size(task->disk);
    return 0;
}

static char *diagnose(const Task *task, const Spot *spot)
{
    if (spot->foreign || (!spot->mount && !spot->block))
        return g_strdup("the volume is not mounted");
    g_autoptr(BlockDevice) disk = spot->disk ? block_device_new(spot->disk, NULL) : NULL;

    if (!disk || disk->size == 0)
        return g_strdup("the device is gone");
    g_autofree char *state = sysfs_label(disk->dir, "device/state");
    g_autoptr(GError) error = NULL;

    if (state && !text_equal(state, "running") && !text_equal(state, "live"))
        return g_strdup_printf("%s is in the state %s", disk->node, state);
    if (task->driver->node->verify(&task->volume, spot->disk, &error) < 0)
        return g_strdup(error->message);
    return g_strdup(spot_sickness(spot));
}

static void count(const Spot *spot, VolumeStats *stats)
{
    g_autoptr(BlockDevice) device = spot->block && spot->top ? block_device_new(spot->top, NULL) : NULL;
    struct statvfs st;

    if (device)
        stats->bytes.total = device->size;
    if (spot->block || !spot->top || statvfs(spot->path, &st) < 0)
        return;
    stats->bytes = (Amounts){ st.f_blocks * st.f_frsize, (st.f_blocks - st.f_bfree) * st.f_frsize,
                              st.f_bavail * st.f_frsize };
    stats->inodes = (Amounts){ st.f_files, st.f_files - st.f_ffree, st.f_ffree };
}

/* So that `list` and the metrics count what another driver mounted. If the volume is busy, next time. */
static void adopt(const Task *reader, const char *path)
{
    g_auto(Task) task = { reader->driver, reader->ledger, { reader->volume.handle } };
    g_auto(Spot) spot = { 0 };

    if (task_begin(&task, NULL) < 0 || spot_look(path, &spot, NULL) < 0 || !spot.mount)
        return;
    task_adopt(&task, &spot);
    json_set_flag(json_child(json_at(task.record, "paths"), path), "block", spot.block);
    task_save_or_warn(&task);
}

int volume_measure(Task *task, const char *path, VolumeStats *ret_stats, GError **error)
{
    const char *handle = task->volume.handle;
    const char *hung = node_ledger_begin_check(task->ledger, handle);
    g_auto(Spot) spot = { 0 };

    /* The kubelet asks every minute, and each call would leave another thread behind. */
    *ret_stats = (VolumeStats){ .trouble = g_strdup(hung) };
    if (hung)
        return 0;
    task_load(task);
    int result = locate(task, path, &spot, error);

    if (result == 0) {
        if (!task_use(task, path))
            adopt(task, path);
        ret_stats->trouble = diagnose(task, &spot);
        count(&spot, ret_stats);
    }
    node_ledger_end_check(task->ledger, handle, path, ret_stats->trouble);
    return result;
}
