/* The identity of what is open, and whether it can mean no device but that one. */
#include "lib/base/text.h"
#include "lib/block/identify.h"
#include "lib/block/scsi.h"
#include "lib/block/virtio.h"

#include <sys/stat.h>

static bool may_share_file(const Loop *other, const void *data)
{
    const Loop *ours = data;

    return ours->backing ? other->backing == ours->backing : other->inode == ours->inode;
}

static int refuse_loop_twin(const BlockDevice *disk, GError **error)
{
    g_autoptr(Loop) ours = loop_new(disk, error);
    g_autoptr(LoopTable) table = ours ? loop_table_read(error) : NULL;
    g_autoptr(GPtrArray) loops = table ? loop_table_select(table, may_share_file, ours, error) : NULL;

    if (!loops)
        return -1;
    for (unsigned i = 0; i < loops->len; i++) {
        const Loop *other = loops->pdata[i];
        bool same_path = text_equal(other->path, ours->path);
        /* Files of two mount namespaces can share a path and an inode number, and with them an id. */
        bool same_id =
            !ours->backing && other->inode == ours->inode && other->offset == ours->offset && same_path;

        if (other->devno == ours->devno)
            continue;
        if (same_id || loops_overlap(ours, other))
            return dw_fail(error, ESTALE, "%s and %s are both attached to %s", ours->node, other->node,
                           ours->path);
        if (ours->backing ? other->unknown_device : !other->inode && same_path)
            return dw_fail(error, ESTALE, "cannot tell %s from %s, which does not answer", ours->node,
                           other->node);
    }
    return 0;
}

static bool may_be_twin(const char *dir, const void *ours)
{
    return !identity_needs_opening_at(dir) && identity_may_be_at(ours, dir);
}

static int refuse_twin(const BlockDevice *disk, GError **error)
{
    g_autoptr(Identity) ours = identity_of_device(disk, error);
    g_autoptr(GPtrArray) disks = ours ? block_disks_where(may_be_twin, ours, error) : NULL;

    if (!disks)
        return -1;
    for (unsigned i = 0; i < disks->len; i++) {
        const BlockDevice *other = disks->pdata[i];
        g_autoptr(GError) failure = NULL;

        if (other->devno == disk->devno || other->size == 0)
            continue;
        if (virtio_is_silent(other->dir))
            return dw_fail(error, ESTALE, "cannot tell %s from %s, which does not answer", disk->node,
                           other->node);
        g_autoptr(Identity) theirs = identity_of_device(other, &failure);

        if (!theirs && failure->code != ENXIO)
            return dw_fail(error, ESTALE, "cannot tell %s from %s: %s", disk->node, other->node,
                           failure->message);
        if (identity_equal(ours, theirs))
            return dw_fail(error, ESTALE, "%s and %s have the same identity, %s", disk->node, other->node,
                           ours->id);
    }
    return 0;
}

int identity_confirm_device(int fd, const BlockDevice *device, GError **error)
{
    g_autoptr(BlockDevice) disk = block_device_at(device->disk_dir, error);
    g_autoptr(BlockDevice) path = NULL;

    if (!disk)
        return -1;
    if (loop_is(disk))
        return refuse_loop_twin(disk, error);
    if (refuse_twin(disk, error) < 0 || identity_multipath_path(disk, &path, error) < 0)
        return -1;
    /* A partition passes no commands on without CAP_SYS_RAWIO. While it is open, its disk keeps its number.
     */
    dw_autoclose int whole = device->partition ? block_device_open(disk, NULL) : -1;

    return scsi_confirm(whole < 0 ? fd : whole, path ? path->dir : disk->dir, device->node, error);
}

/* This leaves out virtio disks, whose serial cannot be read while they hang. */
static bool may_have_wwid(const char *dir, const void *unused G_GNUC_UNUSED)
{
    return !identity_needs_opening_at(dir) &&
           (sysfs_has(dir, "wwid") || sysfs_has(dir, "device/wwid") || sysfs_has(dir, "dm"));
}

GPtrArray *identity_list_drives(GError **error)
{
    g_autoptr(GPtrArray) drives = g_ptr_array_new_with_free_func((GDestroyNotify)identity_unref);
    g_autoptr(GPtrArray) disks = block_disks_where(may_have_wwid, NULL, error);

    for (unsigned i = 0; disks && i < disks->len; i++) {
        const BlockDevice *disk = disks->pdata[i];
        g_autoptr(GError) failure = NULL;

        if (disk->size == 0)
            continue;
        Identity *drive = identity_of_device(disk, &failure);

        if (drive) {
            g_ptr_array_add(drives, drive);
        } else if (failure->code != ENXIO) {
            g_propagate_error(error, g_steal_pointer(&failure));
            return NULL;
        }
    }
    return disks ? g_steal_pointer(&drives) : NULL;
}

int identity_confirm_alias(const Identity *present, GError **error)
{
    g_autoptr(GPtrArray) drives = identity_list_drives(error);

    for (unsigned i = 0; drives && i < drives->len; i++) {
        const Identity *drive = drives->pdata[i];

        if (identity_alias_conflict(drive, present) != ALIAS_CONFLICT_NONE)
            return dw_fail(error, ESTALE, "%s could mean %s as well as %s", present->alias, drive->disk,
                           present->disk);
    }
    return drives ? 0 : -1;
}

/* *ret_device is set for a block device only. */
static Identity *identify(int fd, BlockDevice **ret_device, GError **error)
{
    struct stat st;

    if (fstat(fd, &st) == 0 && S_ISDIR(st.st_mode)) {
        g_autoptr(Host) host = host_new();
        g_autoptr(BlockDevice) below = NULL;
        const Mounts *mounts = NULL;
        const Mount *mount = host_mount_of(host, fd, &mounts, error);

        if (!mount || host_check_tree(host, mounts, mount, error) < 0)
            return NULL;
        return identity_of_mount(fd, mount, &below, error);
    }
    *ret_device = block_device_of_descriptor(fd, error);
    return *ret_device ? identity_of_device(*ret_device, error) : NULL;
}

int identity_verify(int fd, const Identity *expected, GError **error)
{
    g_autoptr(BlockDevice) device = NULL;
    g_autoptr(GError) failure = NULL;
    g_autoptr(Identity) found = identify(fd, &device, &failure);

    if (!expected)
        return dw_fail(error, ESTALE, "no identity was recorded for the volume");
    if (!found)
        return dw_fail(error, ESTALE, "cannot confirm that this is %s: %s", expected->id, failure->message);
    IdentityMatch match = identity_match(found, expected);

    if (match == IDENTITY_DIFFERENT)
        return dw_fail(error, ESTALE, "%s is %s, not %s", device ? device->node : "the mounted directory",
                       found->id, expected->id);
    /* guard: wipe-alias */
    if (match == IDENTITY_BY_ALIAS && identity_confirm_alias(found, error) < 0)
        return -1;
    return device ? identity_confirm_device(fd, device, error) : 0;
}
