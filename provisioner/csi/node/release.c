/* Unpublishing and unstaging, which need no record: what is mounted says which device it was. */
#include "provisioner/csi/node/volume.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/block/usage.h"
#include "provisioner/csi/node/luks.h"
#include "provisioner/csi/node/mounting.h"

#include <sys/stat.h>
#include <unistd.h>

/* Where democratic-csi binds a staged Block volume. */
#define OLD_BLOCK_FILE "block_device"

char *volume_scratch(const Task *task)
{
    return node_ledger_path(task->ledger, task->volume.handle, ".mount");
}

int volume_remove_scratch(const Task *task, GError **error)
{
    g_autofree char *scratch = volume_scratch(task);

    return mount_remove(scratch, error) < 0 ? -1 : mount_point_remove(scratch, error);
}

/* The record learns the device first, so that a call that is repeated after a crash can still let it go. */
static int unmount(Task *task, const char *path, GError **error)
{
    g_auto(Spot) spot = { 0 };

    if (spot_look(path, &spot, error) < 0)
        return -1;
    if (!spot.mount)
        return 0;
    if (spot.foreign)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "%s has a %s mount, which is no volume and stays",
                         path, spot.mount->type);
    task_adopt(task, &spot);
    task_save_or_warn(task);
    return mount_remove(path, error);
}

static void drop_path(Task *task, const char *path)
{
    json_object_object_del(json_at(task->record, "paths"), path);
    if (task->recorded)
        task_save_or_warn(task);
}

static bool is_staged(const Task *task)
{
    json_object_object_foreach (json_at(task->record, "paths"), path, use)
        if (path && json_flag(use, "staging"))
            return true;
    return false;
}

/* Sets *ret_path to a mount of the volume, which may be one that another driver made, or to NULL. */
static int find_mount(dev_t disk, char **ret_path, GError **error)
{
    g_autoptr(BlockDevice) mapping = luks_mapping(disk);
    g_autoptr(Mounts) mounts = spot_table(error);

    if (!mounts)
        return -1;
    const Mount *mount = spot_find(mounts, mapping ? mapping->devno : disk);

    *ret_path = mount ? g_strdup(mount->target) : NULL;
    return 0;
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
static int forget(Task *task, bool failed, GError **error)
{
    if (!failed || !json_flag(task->record, "hadFilesystem"))
        return node_ledger_forget(task->ledger, task->volume.handle, error);
    json_object_object_del(task->record, "device");
    return task_save(task, error);
}

/* Closes and disconnects the volume, unless another path of the record needs it. */
static int let_go(Task *task, bool failed, GError **error)
{
    g_autofree char *mounted = NULL;
    dev_t disk = task_recorded_device(task);

    if (is_staged(task) || task_other_target(task, NULL))
        return 0;
    if (find_mount(disk, &mounted, error) < 0)
        return -1;
    if (mounted && task->driver->node->stages)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "the volume is still mounted at %s", mounted);
    if (mounted)
        return 0;
    const char *mapper = json_text(task->record, "mapper");

    if ((mapper && luks_close(disk, mapper, error) < 0) || check_unused(disk, error) < 0)
        return -1;
    if (task->driver->node->disconnect && task->driver->node->disconnect(&task->volume, disk, error) < 0)
        return -1;
    return forget(task, failed, error);
}

static bool is_anothers(const Task *task, const char *path)
{
    return !task_use(task, path) && node_ledger_is_anothers(task->ledger, task->volume.handle, path);
}

int volume_unpublish(Task *task, const char *path, GError **error)
{
    g_autoptr(GError) leftover = NULL;

    /* guard: csi-anothers-path */
    if (is_anothers(task, path))
        return 0;
    if (volume_remove_scratch(task, error) < 0 || unmount(task, path, error) < 0)
        return -1;
    /* This also ends the copies of the mount that containers with a private view of the host have kept. */
    (void)mount_point_remove(path, &leftover);
    drop_path(task, path);
    if (!task->driver->node->stages && let_go(task, false, error) < 0)
        return -1;
    if (!leftover)
        return 0;
    g_propagate_error(error, g_steal_pointer(&leftover));
    return -1;
}

static int unmount_old_block(Task *task, const char *staging, GError **error)
{
    g_autofree char *file = g_build_filename(staging, OLD_BLOCK_FILE, NULL);

    if (unmount(task, file, error) < 0)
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

int volume_unstage(Task *task, const char *path, GError **error)
{
    if (is_anothers(task, path))
        return 0;
    const char *target = task_use(task, path) ? task_other_target(task, path) : NULL;

    if (target)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "the volume is still published at %s", target);
    if (volume_remove_scratch(task, error) < 0 || unmount(task, path, error) < 0 ||
        unmount_old_block(task, path, error) < 0)
        return -1;
    renew_directory(path);
    drop_path(task, path);
    return let_go(task, false, error);
}

/* After these the kubelet calls again, or unstages. */
static bool is_uncertain(const GError *error)
{
    return g_error_matches(error, GRPC_ERROR, GRPC_UNAVAILABLE) ||
           g_error_matches(error, GRPC_ERROR, GRPC_ABORTED) ||
           g_error_matches(error, GRPC_ERROR, GRPC_DEADLINE_EXCEEDED);
}

int volume_undo(Task *task, const char *path, bool is_new, const GError *cause)
{
    g_autoptr(GError) error = NULL;
    g_auto(Spot) spot = { 0 };
    bool opened = task->disk != NULL;
    bool staging = json_flag(task_use(task, path), "staging");

    task_close(task);
    if (is_uncertain(cause) || spot_look(path, &spot, NULL) < 0 || spot.mount)
        return 0;
    if (!staging)
        (void)mount_point_remove(path, NULL);
    drop_path(task, path);
    /* If it was not reached, nothing shows whether what an earlier driver connected is in use. */
    if (task->connected && (staging || !task->driver->node->stages))
        (void)let_go(task, true, &error);
    else if (!opened && is_new)
        (void)forget(task, true, &error);
    if (error)
        log_warning("volume %s stays connected: %s", task->volume.handle, error->message);
    return error ? -1 : 0;
}
