#include "provisioner/csi/node/mount.h"

#include "lib/base/text.h"
#include "provisioner/csi/node/device.h"

#include <fcntl.h>
#include <libmount.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

/* statvfs() has the same bits for these. */
#define OF_ONE_MOUNT (MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC | MS_NOATIME | MS_NODIRATIME)
/* A scrape, or a child of ours that has not reached exec, holds a mount for a moment. */
#define BUSY_TRIES 20
#define BUSY_PAUSE_USEC 25000

static bool is_btrfs(const Mount *mount)
{
    return text_equal(mount->type, "btrfs");
}

/* btrfs has a device number of its own. */
static dev_t device_of(const Mount *mount)
{
    struct stat st;

    if (is_btrfs(mount))
        return stat(mount->source, &st) == 0 && S_ISBLK(st.st_mode) ? st.st_rdev : 0;
    return major(mount->devno) ? mount->devno : 0;
}

static int find_devices(MountInfo *info, int fd, GError **error)
{
    g_autoptr(GError) failure = NULL;
    dev_t top = device_of(info->mount);
    struct stat st;

    if (!top && !is_btrfs(info->mount)) {
        info->block = fstat(fd, &st) == 0 && S_ISBLK(st.st_mode);
        info->foreign = !info->block;
        /* The node of a disk that has left keeps its number, which may mean another disk by now. */
        top = info->block && st.st_nlink > 0 ? st.st_rdev : 0;
    }
    g_autoptr(BlockDevice) device = top ? block_device_new(top, &failure) : NULL;

    if (failure && failure->code != ENXIO) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return -1;
    }
    if (!device)
        return 0;
    info->top = top;
    info->mapper = luks_name(device);
    info->disk = info->mapper ? luks_disk(device) : top;
    return 0;
}

/* By mount id: the table's paths have their links resolved, and stat() fails on a filesystem that is down. */
int mount_info_read(const char *path, MountInfo *ret_info, GError **error)
{
    g_autofree char *parent = g_path_get_dirname(path);

    *ret_info = (MountInfo){ g_strdup(path) };
    dw_autoclose int fd = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);

    if (fd < 0)
        return errno == ENOENT || errno == ENOTDIR ? 0
                                                   : dw_fail_errno(error, errno, "cannot inspect %s", path);
    int id = mount_id_of(fd, error);
    int parent_id = id < 0 ? -1 : mount_id_at(parent, error);

    if (parent_id < 0 || id == parent_id)
        return parent_id < 0 ? -1 : 0;
    ret_info->mounts = mounts_read(OWN_MOUNTINFO, error);
    if (!ret_info->mounts)
        return -1;
    ret_info->mount = mounts_get(ret_info->mounts, id);
    if (!ret_info->mount)
        return grpc_fail(error, GRPC_UNAVAILABLE, "the mount at %s changed while it was examined", path);
    return find_devices(ret_info, fd, error);
}

void mount_info_clear(MountInfo *info)
{
    g_free(info->path);
    mounts_free(info->mounts);
    g_free(info->mapper);
    *info = (MountInfo){ 0 };
}

const char *mount_info_problem(const MountInfo *info)
{
    struct stat st;

    if (info->block)
        return NULL;
    if (info->mount->filesystem_read_only && !info->mount->read_only)
        return "the filesystem has become read-only, as it does after an error";
    /* xfs fails the first once it has shut down, and ext4 the second. */
    if ((stat(info->path, &st) < 0 || getxattr(info->path, "user.diskwarden", NULL, 0) < 0) && errno == EIO)
        return "the filesystem has shut down, as it does after an error";
    return NULL;
}

/* Without udev, a mapping has a second node under /dev/mapper. */
static bool binds_node(const Mount *mount, dev_t device)
{
    if (!g_str_has_suffix(mount->type, "tmpfs") || text_equal(mount->root, "/"))
        return false;
    g_autofree char *node = g_strconcat("/dev", mount->root, NULL);
    struct stat st;

    return stat(node, &st) == 0 && S_ISBLK(st.st_mode) && st.st_rdev == device && st.st_dev == mount->devno;
}

int mount_info_find(dev_t device, MountInfo *ret_info, GError **error)
{
    Mounts *mounts = mounts_read(OWN_MOUNTINFO, error);
    const Mount *found = NULL;

    for (guint i = 0; mounts && device && i < mounts->all->len && (!found || found->read_only); i++) {
        const Mount *mount = mounts->all->pdata[i];

        if (device_of(mount) == device || binds_node(mount, device))
            found = mount;
    }
    *ret_info = (MountInfo){ .mounts = mounts, .mount = found };
    return mounts ? 0 : -1;
}

static bool has_group(const Mounts *mounts, int group)
{
    for (guint i = 0; mounts && i < mounts->all->len; i++)
        if (((const Mount *)mounts->all->pdata[i])->peers == group)
            return true;
    return false;
}

/* A sandbox of systemd's makes our mounts slaves of process 1's, and then shares them among themselves. */
static bool only_receives(const Mount *mount)
{
    g_autoptr(Mounts) first = mount->master ? mounts_read("/proc/1/mountinfo", NULL) : NULL;

    return has_group(first, mount->master) && !has_group(first, mount->peers);
}

int mount_check_propagation(const char *dir, GError **error)
{
    int id = mount_id_at(dir, error);
    g_autoptr(Mounts) mounts = id < 0 ? NULL : mounts_read(OWN_MOUNTINFO, error);

    if (!mounts)
        return -1;
    const Mount *mount = mounts_get(mounts, id);

    /* guard: csi-propagation */
    if (mount && (!mount->peers || only_receives(mount)))
        return dw_fail(error, EXDEV,
                       "the kubelet would not see mounts under %s, and pods would write to the node's own "
                       "disk: mount it with mountPropagation: Bidirectional, or under systemd install the "
                       "drop-in for CSI",
                       dir);
    return 0;
}

static int make_directory(const char *path, GError **error)
{
    return g_mkdir_with_parents(path, 0750) < 0 ? dw_fail_errno(error, errno, "cannot make %s", path) : 0;
}

/* Not libmount's own call, which would run helpers, keep a table, and fall back to read-only. */
int mount_device(const char *node, const char *path, const char *type, const MountOptions *options,
                 GError **error)
{
    /* Other drivers know an encrypted volume by a source under /dev/mapper, which this turns dm-N into. */
    g_autofree char *source = mnt_resolve_path(node, NULL);

    if (make_directory(path, error) < 0)
        return -1;
    if (mount(source ?: node, path, type, options->flags, *options->data ? options->data : NULL) == 0)
        return 0;
    if (errno == EINVAL)
        return grpc_fail(
            error, GRPC_INTERNAL,
            "cannot mount %s as %s: a mount option is wrong or the filesystem is damaged; see the "
            "kernel's log",
            node, type);
    if (errno == ENODEV)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "cannot mount %s: this node's kernel has no %s; load its module with `modprobe %s`",
                         node, type, type);
    if (errno == EEXIST && text_equal(type, "btrfs"))
        return grpc_fail(
            error, GRPC_FAILED_PRECONDITION,
            "cannot mount %s: a btrfs of the same UUID, such as the source of this clone, is "
            "mounted on this node, which Linux allows only from 6.7; run the pod on another node",
            node);
    if (errno == EBUSY)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "cannot mount %s: something else holds it, such as a pod that has it from before an "
                         "error",
                         node);
    return dw_fail_errno(error, errno, "cannot mount %s as %s", node, type);
}

static int bind(const char *source, const char *path, GError **error)
{
    if (mount(source, path, NULL, MS_BIND, NULL) < 0)
        return dw_fail_errno(error, errno, "cannot bind %s to %s", source, path);
    return 0;
}

int mount_bind(const char *source, const char *path, GError **error)
{
    return make_directory(path, error) < 0 ? -1 : bind(source, path, error);
}

int mount_bind_node(const char *node, const char *path, GError **error)
{
    g_autofree char *parent = g_path_get_dirname(path);

    if (make_directory(parent, error) < 0)
        return -1;
    if (mknod(path, S_IFREG | 0600, 0) < 0 && errno != EEXIST)
        return dw_fail_errno(error, errno, "cannot make %s", path);
    return bind(node, path, error);
}

bool mount_lacks(const char *path, unsigned long flags)
{
    struct statvfs st;

    /* ST_RDONLY may come from the filesystem, which can become writable again. */
    return flags & MS_RDONLY || statvfs(path, &st) < 0 || flags & OF_ONE_MOUNT & ~st.f_flag;
}

int mount_restrict(const char *path, unsigned long flags, GError **error)
{
    struct statvfs st;

    if (statvfs(path, &st) < 0 ||
        mount(NULL, path, NULL, MS_REMOUNT | MS_BIND | ((flags | st.f_flag) & OF_ONE_MOUNT), NULL) < 0)
        return dw_fail_errno(error, errno, "cannot set the flags of the mount at %s", path);
    return 0;
}

int mount_remove(const char *path, GError **error)
{
    for (int tries = 0; tries < BUSY_TRIES;) {
        if (umount2(path, UMOUNT_NOFOLLOW) == 0)
            continue;
        if (errno == EINVAL || errno == ENOENT || errno == ENOTDIR)
            return 0;
        if (errno != EBUSY)
            return dw_fail_errno(error, errno, "cannot unmount %s", path);
        tries++;
        g_usleep(BUSY_PAUSE_USEC);
    }
    return grpc_fail(error, GRPC_FAILED_PRECONDITION, "cannot unmount %s: a process or another mount uses it",
                     path);
}

int mount_point_remove(const char *path, GError **error)
{
    struct stat st;

    if (lstat(path, &st) < 0)
        return errno == ENOENT || errno == ENOTDIR ? 0
                                                   : dw_fail_errno(error, errno, "cannot inspect %s", path);
    bool directory = S_ISDIR(st.st_mode);

    /* guard: csi-keep-data */
    if (!directory && (!S_ISREG(st.st_mode) || st.st_size > 0))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "%s is neither a mount nor an empty file, so it stays; move it away", path);
    if ((directory ? rmdir(path) : unlink(path)) == 0)
        return 0;
    if (errno == ENOTEMPTY)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "%s holds files that are not on the volume, so it stays; move them away", path);
    return dw_fail_errno(error, errno, "cannot remove %s", path);
}
