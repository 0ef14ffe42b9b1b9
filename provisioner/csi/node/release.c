#include "provisioner/csi/node/release.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/block/usage.h"
#include "provisioner/csi/node/luks.h"

#include <sys/stat.h>
#include <unistd.h>

/* The record learns the device first, so that a call that is repeated after a crash can still let it go. */
static int unmount(VolumeOperation *op, const char *path, GError **error)
{
    g_auto(MountInfo) info = { 0 };

    if (mount_info_read(path, &info, error) < 0)
        return -1;
    if (!info.mount)
        return 0;
    if (info.foreign)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "%s has a %s mount, which is no volume and stays",
                         path, info.mount->type);
    operation_adopt(op, &info);
    operation_save_or_warn(op);
    return mount_remove(path, error);
}

static void drop_path(VolumeOperation *op, const char *path)
{
    json_object_object_del(json_at(op->record, "paths"), path);
    if (op->recorded)
        operation_save_or_warn(op);
}

static bool is_staged(const VolumeOperation *op)
{
    json_object_object_foreach (json_at(op->record, "paths"), path, use)
        if (path && json_flag(use, "staging"))
            return true;
    return false;
}

/* A device that cannot even be opened has no user worth waiting for. */
static int check_unused(dev_t disk, GError **error)
{
    g_autoptr(BlockDevice) device = disk ? block_device_new(disk, NULL) : NULL;
    g_autoptr(Host) host = host_new();
    g_autoptr(GError) failure = NULL;

    if (device)
        (void)usage_check_device(host, device->node, &failure);
    /* guard: csi-disconnect-unused */
    if (failure && g_error_matches(failure, DW_ERROR, EBUSY))
        return grpc_fail(
            error, GRPC_FAILED_PRECONDITION,
            "the volume is still in use: %s; end that on the node, such as with vgchange -an or mdadm --stop",
            failure->message);
    return 0;
}

/* After a call that failed, the next one must still know that there was a filesystem. */
static int forget(VolumeOperation *op, bool failed, GError **error)
{
    if (!failed || !json_flag(op->record, "hadFilesystem"))
        return node_records_forget(op->records, op->volume.handle, error);
    json_object_object_del(op->record, "device");
    return operation_save(op, error);
}

/* Closes and disconnects the volume, unless another path of the record needs it. */
static int let_go(VolumeOperation *op, bool failed, GError **error)
{
    dev_t disk = operation_recorded_device(op);

    if (is_staged(op) || operation_other_target(op, NULL))
        return 0;
    g_autoptr(BlockDevice) mapping = luks_mapping(disk);
    g_autoptr(Mounts) mounts = mount_table_read(error);

    if (!mounts)
        return -1;
    /* It may be one that another driver made. */
    const Mount *mounted = mount_find_device(mounts, mapping ? mapping->devno : disk);

    if (mounted && op->driver->node->stages)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "the volume is still mounted at %s",
                         mounted->target);
    if (mounted)
        return 0;
    const char *mapper = json_text(op->record, "mapper");

    if ((mapper && luks_close(disk, mapper, error) < 0) || check_unused(disk, error) < 0)
        return -1;
    if (op->driver->node->disconnect && op->driver->node->disconnect(&op->volume, disk, error) < 0)
        return -1;
    return forget(op, failed, error);
}

static bool is_anothers(const VolumeOperation *op, const char *path)
{
    return !operation_path(op, path) && node_records_is_anothers(op->records, op->volume.handle, path);
}

int operation_unpublish(VolumeOperation *op, const char *path, GError **error)
{
    g_autoptr(GError) leftover = NULL;

    /* guard: csi-anothers-path */
    if (is_anothers(op, path))
        return 0;
    if (operation_remove_scratch(op, error) < 0 || unmount(op, path, error) < 0)
        return -1;
    /* This also ends the copies of the mount that containers with a private view of the host have kept. */
    (void)mount_point_remove(path, &leftover);
    drop_path(op, path);
    if (!op->driver->node->stages && let_go(op, false, error) < 0)
        return -1;
    if (!leftover)
        return 0;
    g_propagate_error(error, g_steal_pointer(&leftover));
    return -1;
}

static int unmount_old_block(VolumeOperation *op, const char *staging, GError **error)
{
    if (!op->driver->replaces.block_file)
        return 0;
    g_autofree char *file = g_build_filename(staging, op->driver->replaces.block_file, NULL);

    if (unmount(op, file, error) < 0)
        return -1;
    (void)mount_point_remove(file, NULL);
    return 0;
}

/* The directory is the kubelet's, but only its removal ends private copies of the mount. */
static void renew_directory(const char *path)
{
    struct stat st;

    if (lstat(path, &st) == 0 && rmdir(path) == 0)
        (void)mkdir(path, st.st_mode & ALLPERMS);
}

int operation_unstage(VolumeOperation *op, const char *path, GError **error)
{
    if (is_anothers(op, path))
        return 0;
    const char *target = operation_path(op, path) ? operation_other_target(op, path) : NULL;

    if (target)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "the volume is still published at %s", target);
    if (operation_remove_scratch(op, error) < 0 || unmount(op, path, error) < 0 ||
        unmount_old_block(op, path, error) < 0)
        return -1;
    renew_directory(path);
    drop_path(op, path);
    return let_go(op, false, error);
}

/* After these the kubelet calls again, or unstages. */
static bool is_uncertain(const GError *error)
{
    return g_error_matches(error, GRPC_ERROR, GRPC_UNAVAILABLE) ||
           g_error_matches(error, GRPC_ERROR, GRPC_ABORTED) ||
           g_error_matches(error, GRPC_ERROR, GRPC_DEADLINE_EXCEEDED);
}

int operation_undo(VolumeOperation *op, const char *path, bool is_new, const GError *cause)
{
    g_autoptr(GError) error = NULL;
    g_auto(MountInfo) info = { 0 };
    bool opened = op->disk != NULL;
    bool staging = json_flag(operation_path(op, path), "staging");

    operation_close(op);
    if (is_uncertain(cause) || mount_info_read(path, &info, NULL) < 0 || info.mount)
        return 0;
    if (!staging)
        (void)mount_point_remove(path, NULL);
    drop_path(op, path);
    /* If it was not reached, nothing shows whether what an earlier driver connected is in use. */
    if (op->connected && (staging || !op->driver->node->stages))
        (void)let_go(op, true, &error);
    else if (!opened && is_new)
        (void)forget(op, true, &error);
    if (error)
        log_warning("volume %s stays connected: %s", op->volume.handle, error->message);
    return error ? -1 : 0;
}
