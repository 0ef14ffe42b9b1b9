/* The identity of mounted directories. */
#include "lib/base/text.h"
#include "lib/block/identify.h"

#include <blkid.h>
#include <linux/btrfs.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#define UUID_SIZE 16

/* FS_IOC_GETFSUUID, from Linux 6.9. */
typedef struct {
    uint8_t length;
    uint8_t uuid[UUID_SIZE];
} GenericUuid;
#define GET_GENERIC_UUID _IOR(0x15, 0, GenericUuid)

/* XFS_IOC_FSGEOMETRY_V1, whose header comes only with xfsprogs. */
typedef struct {
    uint32_t sizes[8];
    uint64_t extents[4];
    uint8_t uuid[UUID_SIZE];
    uint32_t rest[7];
} XfsGeometry;
#define GET_XFS_GEOMETRY _IOR('X', 100, XfsGeometry)

G_DEFINE_AUTO_CLEANUP_FREE_FUNC(blkid_probe, blkid_free_probe, NULL)

/* As libblkid writes it, so that a kernel upgrade changes no identity. NULL if it is all zeroes. */
static char *format_uuid(const uint8_t *uuid)
{
    static const uint8_t none[UUID_SIZE];

    if (memcmp(uuid, none, UUID_SIZE) == 0)
        return NULL;
    GString *text = g_string_new(NULL);

    for (int i = 0; i < UUID_SIZE; i++)
        g_string_append_printf(text, "%s%02x", i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "", uuid[i]);
    return g_string_free(text, FALSE);
}

/* The device is mounted, so its superblock is in the page cache and this wakes no disk. */
static int uuid_from_superblock(const Mount *mount, const BlockDevice *device, char **ret_uuid,
                                GError **error)
{
    char *ext[] = { "ext2", "ext3", "ext4", NULL };
    char *own[] = { mount->type, NULL };
    dw_autoclose int fd = block_device_open(device, error);
    g_auto(blkid_probe) probe = blkid_new_probe();
    const char *uuid = NULL;

    if (fd < 0)
        return -1;
    if (!probe || blkid_probe_set_device(probe, fd, 0, 0) < 0 ||
        blkid_probe_set_superblocks_flags(probe, BLKID_SUBLKS_UUID) < 0 ||
        blkid_probe_filter_superblocks_type(probe, BLKID_FLTR_ONLYIN,
                                            g_str_has_prefix(mount->type, "ext") ? ext : own) < 0 ||
        blkid_do_safeprobe(probe) < 0)
        return dw_fail(error, EIO, "cannot read the filesystem UUID of %s", device->node);
    (void)blkid_probe_lookup_value(probe, "UUID", &uuid, NULL);
    *ret_uuid = g_strdup(uuid);
    return 0;
}

/* *ret_uuid is NULL for a filesystem without one. */
static int read_uuid(int fd, const Mount *mount, const BlockDevice *device, char **ret_uuid, GError **error)
{
    struct btrfs_ioctl_fs_info_args btrfs = { 0 };
    XfsGeometry xfs = { 0 };
    GenericUuid generic = { 0 };

    if (text_equal(mount->type, "btrfs")) {
        if (ioctl(fd, BTRFS_IOC_FS_INFO, &btrfs) < 0)
            return dw_fail_errno(error, errno, "cannot read the filesystem UUID of %s", mount->target);
        *ret_uuid = format_uuid(btrfs.fsid);
    } else if (text_equal(mount->type, "xfs")) {
        if (ioctl(fd, GET_XFS_GEOMETRY, &xfs) < 0)
            return dw_fail_errno(error, errno, "cannot read the filesystem UUID of %s", mount->target);
        *ret_uuid = format_uuid(xfs.uuid);
    } else if (g_str_has_prefix(mount->type, "ext") && ioctl(fd, GET_GENERIC_UUID, &generic) == 0) {
        *ret_uuid = format_uuid(generic.uuid);
    } else if (device) {
        return uuid_from_superblock(mount, device, ret_uuid, error);
    }
    return 0;
}

/* btrfs hides its devices behind an anonymous number. *ret_device stays NULL if it has several. */
static int btrfs_device(const char *uuid, BlockDevice **ret_device, GError **error)
{
    g_autofree char *name = g_strdup_printf("fs/btrfs/%s/devices", uuid);
    g_autoptr(GPtrArray) devices = block_devices_in(sysfs_root(), name, error);

    if (devices && devices->len == 1)
        *ret_device = g_ptr_array_steal_index(devices, 0);
    return devices ? 0 : -1;
}

static Identity *tree_of(const char *scheme, const char *name, const char *root, bool weak)
{
    g_autofree char *plain = g_strconcat(scheme, ":", name, NULL);
    char *filesystem = identity_escape(plain);
    char *tree = identity_escape(root);
    Identity *identity = identity_new(g_strconcat(filesystem, "#", tree, NULL));

    identity->filesystem = filesystem;
    identity->root = tree;
    identity->weak = weak;
    return identity;
}

/* tmpfs and its like are made anew at each boot, so only the mount point lasts. `filesystem` names this
 * boot's instance, which is what shows two mounts to be one tree. */
static Identity *tree_by_place(int fd, const Mount *mount, GError **error)
{
    g_autofree char *boot = sysfs_boot_id(error);
    struct statfs fs;

    if (!boot)
        return NULL;
    if (fstatfs(fd, &fs) < 0) {
        dw_fail_errno(error, errno, "cannot inspect %s", mount->target);
        return NULL;
    }
    g_autofree char *instance = g_strdup_printf("%s,%u,%08x%08x", boot, minor(mount->devno),
                                                (unsigned)fs.f_fsid.__val[0], (unsigned)fs.f_fsid.__val[1]);
    g_autoptr(Identity) place = tree_of(mount->type, mount->target, mount->root, true);
    Identity *identity = tree_of(mount->type, instance, mount->root, true);

    text_set(&identity->id, place->id);
    return identity;
}

static Identity *tree_without_device(int fd, const Mount *mount, GError **error)
{
    const char *export = strstr(mount->source, ":/");

    /* With the export's path in the root, nested exports of one server overlap. */
    if (export) {
        g_autofree char *server = g_strndup(mount->source, (size_t)(export - mount->source));
        g_autofree char *joined = g_build_filename(export + 1, mount->root, NULL);
        g_autofree char *root = g_canonicalize_filename(joined, "/");

        return tree_of(g_str_has_prefix(mount->type, "nfs") ? "nfs" : mount->type, server, root, true);
    }
    if (text_equal(mount->type, "zfs") || text_equal(mount->type, "virtiofs") ||
        g_str_has_prefix(mount->source, "//"))
        return tree_of(mount->type, mount->source, mount->root, true);
    return tree_by_place(fd, mount, error);
}

Identity *identity_of_mount(int fd, const Mount *mount, BlockDevice **ret_device, GError **error)
{
    g_autoptr(BlockDevice) device = NULL;
    g_autofree char *uuid = NULL;

    if (major(mount->devno) != 0 && !(device = block_device_new(mount->devno, error)))
        return NULL;
    if (read_uuid(fd, mount, device, &uuid, error) < 0 ||
        (uuid && !device && btrfs_device(uuid, &device, error) < 0))
        return NULL;
    g_autoptr(Identity) below = device ? identity_of_device(device, error) : NULL;

    if (device && !below)
        return NULL;
    Identity *identity = uuid    ? tree_of("fs", uuid, mount->root, false)
                         : below ? tree_of("fs-on", below->id, mount->root, true)
                                 : tree_without_device(fd, mount, error);

    if (!identity)
        return NULL;
    if (below) {
        identity->disk = g_strdup(below->disk);
        identity->alias = g_strdup(below->alias);
        identity->start = below->start;
        identity->length = below->length;
    }
    *ret_device = g_steal_pointer(&device);
    return identity;
}
