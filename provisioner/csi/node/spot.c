#include "provisioner/csi/node/spot.h"

#include "lib/base/text.h"
#include "provisioner/csi/node/luks.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

Mounts *spot_table(GError **error)
{
    return mounts_read("/proc/self/mountinfo", error);
}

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

static int mount_id_at(const char *path, GError **error)
{
    dw_autoclose int fd = open(path, O_PATH | O_CLOEXEC);

    return fd < 0 ? dw_fail_errno(error, errno, "cannot inspect %s", path) : mount_id_of(fd, error);
}

static int find_devices(Spot *spot, int fd, GError **error)
{
    g_autoptr(GError) failure = NULL;
    dev_t top = device_of(spot->mount);
    struct stat st;

    if (!top && !is_btrfs(spot->mount)) {
        spot->block = fstat(fd, &st) == 0 && S_ISBLK(st.st_mode);
        spot->foreign = !spot->block;
        /* The node of a disk that has left keeps its number, which may mean another disk by now. */
        top = spot->block && st.st_nlink > 0 ? st.st_rdev : 0;
    }
    g_autoptr(BlockDevice) device = top ? block_device_new(top, &failure) : NULL;

    if (failure && failure->code != ENXIO) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return -1;
    }
    if (!device)
        return 0;
    spot->top = top;
    spot->mapper = luks_name(device);
    spot->disk = spot->mapper ? luks_disk(device) : top;
    return 0;
}

/* By mount id: the table's paths have their links resolved, and stat() fails on a filesystem that is down. */
int spot_look(const char *path, Spot *ret_spot, GError **error)
{
    g_autofree char *parent = g_path_get_dirname(path);

    *ret_spot = (Spot){ g_strdup(path) };
    dw_autoclose int fd = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);

    if (fd < 0)
        return errno == ENOENT || errno == ENOTDIR ? 0
                                                   : dw_fail_errno(error, errno, "cannot inspect %s", path);
    int id = mount_id_of(fd, error);
    int parent_id = id < 0 ? -1 : mount_id_at(parent, error);

    if (parent_id < 0 || id == parent_id)
        return parent_id < 0 ? -1 : 0;
    ret_spot->mounts = spot_table(error);
    if (!ret_spot->mounts)
        return -1;
    ret_spot->mount = mounts_get(ret_spot->mounts, id);
    if (!ret_spot->mount)
        return grpc_fail(error, GRPC_UNAVAILABLE, "the mount at %s changed while it was examined", path);
    return find_devices(ret_spot, fd, error);
}

void spot_clear(Spot *spot)
{
    g_free(spot->path);
    mounts_free(spot->mounts);
    g_free(spot->mapper);
    *spot = (Spot){ 0 };
}

const char *spot_sickness(const Spot *spot)
{
    struct stat st;

    if (spot->block)
        return NULL;
    if (spot->mount->filesystem_read_only && !spot->mount->read_only)
        return "the filesystem has become read-only, as it does after an error";
    /* xfs fails the first once it has shut down, and ext4 the second. */
    if ((stat(spot->path, &st) < 0 || getxattr(spot->path, "user.diskwarden", NULL, 0) < 0) && errno == EIO)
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

const Mount *spot_find(const Mounts *mounts, dev_t device)
{
    const Mount *found = NULL;

    for (guint i = 0; device && i < mounts->all->len && (!found || found->read_only); i++) {
        const Mount *mount = mounts->all->pdata[i];

        if (device_of(mount) == device || binds_node(mount, device))
            found = mount;
    }
    return found;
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

int spot_check_propagation(const char *dir, GError **error)
{
    int id = mount_id_at(dir, error);
    g_autoptr(Mounts) mounts = id < 0 ? NULL : spot_table(error);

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
