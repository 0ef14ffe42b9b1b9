/* Growth, usage and condition of a volume that is mounted, by us or by the driver that we replace. */
#include "provisioner/csi/node/volumes.h"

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
static int locate(const VolumeOperation *op, const char *path, MountInfo *ret_info, GError **error)
{
    if (!g_path_is_absolute(path))
        return not_here(path, error);
    if (mount_info_read(path, ret_info, error) < 0)
        return -1;
    json_object *use = operation_path(op, path);

    /* A staged Block volume has no mount. */
    if (json_flag(use, "staging") && json_flag(use, "block")) {
        g_autoptr(BlockDevice) mapping = NULL;

        ret_info->block = true;
        ret_info->disk = operation_recorded_device(op);
        mapping = json_text(op->record, "mapper") ? luks_mapping(ret_info->disk) : NULL;
        ret_info->top = mapping ? mapping->devno : ret_info->disk;
    }
    if (use)
        return 0;
    if (!ret_info->mount || ret_info->foreign ||
        node_records_is_anothers(op->records, op->volume.handle, path))
        return not_here(path, error);
    g_autoptr(GError) failure = NULL;

    if (ret_info->disk && op->driver->node->verify(&op->volume, ret_info->disk, &failure) < 0)
        return grpc_fail(error, GRPC_NOT_FOUND, "the volume is not at %s: %s", path, failure->message);
    return 0;
}

static int await_size(const VolumeOperation *op, uint64_t required, GError **error)
{
    gint64 deadline = g_get_monotonic_time() + GROWTH_USEC;

    for (;;) {
        if (op->driver->node->rescan(&op->volume, op->disk->device->devno, error) < 0)
            return -1;
        uint64_t size = open_device_size(op->disk);

        if (size >= required)
            return 0;
        if (g_get_monotonic_time() >= deadline)
            return grpc_fail(error, GRPC_UNAVAILABLE,
                             "%s still has %" G_GUINT64_FORMAT " bytes, not %" G_GUINT64_FORMAT,
                             op->disk->device->node, size, required);
        g_usleep(RESCAN_PAUSE_USEC);
    }
}

int volume_expand(VolumeOperation *op, const char *path, uint64_t required, uint64_t *ret_size,
                  GError **error)
{
    g_auto(MountInfo) info = { 0 };

    if (locate(op, path, &info, error) < 0)
        return -1;
    if (!info.disk)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "the volume is not mounted at %s, or its device is gone", path);
    if (operation_open(op, info.disk, error) < 0 || await_size(op, required, error) < 0)
        return -1;
    if (info.top != info.disk) {
        op->mapping = open_device_new(info.top, error);
        if (!op->mapping || luks_grow(op, error) < 0)
            return -1;
    }
    if (!info.block && filesystem_grow(op, error) < 0)
        return -1;
    *ret_size = open_device_size(op->disk);
    return 0;
}

static char *diagnose(const VolumeOperation *op, const MountInfo *info)
{
    if (info->foreign || (!info->mount && !info->block))
        return g_strdup("the volume is not mounted");
    g_autoptr(BlockDevice) disk = info->disk ? block_device_new(info->disk, NULL) : NULL;

    if (!disk || disk->size == 0)
        return g_strdup("the device is gone");
    g_autofree char *state = sysfs_label(disk->dir, "device/state");
    g_autoptr(GError) error = NULL;

    if (state && !text_equal(state, "running") && !text_equal(state, "live"))
        return g_strdup_printf("%s is in the state %s", disk->node, state);
    if (op->driver->node->verify(&op->volume, info->disk, &error) < 0)
        return g_strdup(error->message);
    return g_strdup(mount_info_problem(info));
}

static void count(const MountInfo *info, VolumeStats *stats)
{
    g_autoptr(BlockDevice) device = info->block && info->top ? block_device_new(info->top, NULL) : NULL;
    struct statvfs st;

    if (device)
        stats->bytes.total = device->size;
    if (info->block || !info->top || statvfs(info->path, &st) < 0)
        return;
    stats->bytes = (VolumeUsage){ st.f_blocks * st.f_frsize, (st.f_blocks - st.f_bfree) * st.f_frsize,
                                  st.f_bavail * st.f_frsize };
    stats->inodes = (VolumeUsage){ st.f_files, st.f_files - st.f_ffree, st.f_ffree };
}

/* So that `list` and the metrics count what another driver mounted. If the volume is busy, next time. */
static void adopt(const VolumeOperation *reader, const char *path)
{
    g_auto(VolumeOperation) op = { reader->driver, reader->records, { reader->volume.handle } };
    g_auto(MountInfo) info = { 0 };

    if (operation_begin(&op, NULL) < 0 || mount_info_read(path, &info, NULL) < 0 || !info.mount)
        return;
    operation_adopt(&op, &info);
    json_set_flag(json_child(json_at(op.record, "paths"), path), "block", info.block);
    operation_save_or_warn(&op);
}

int volume_measure(VolumeOperation *op, const char *path, VolumeStats *ret_stats, GError **error)
{
    const char *handle = op->volume.handle;
    const char *hung = node_records_begin_check(op->records, handle);
    g_auto(MountInfo) info = { 0 };

    /* The kubelet asks every minute, and each call would leave another thread behind. */
    *ret_stats = (VolumeStats){ .trouble = g_strdup(hung) };
    if (hung)
        return 0;
    operation_load(op);
    int result = locate(op, path, &info, error);

    if (result == 0) {
        if (!operation_path(op, path))
            adopt(op, path);
        ret_stats->trouble = diagnose(op, &info);
        count(&info, ret_stats);
    }
    node_records_end_check(op->records, handle, path, ret_stats->trouble);
    return result;
}
