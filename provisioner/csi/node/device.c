#include "provisioner/csi/node/device.h"

#include "lib/base/grpc_status.h"
#include "lib/base/text.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define ALIGNMENT 4096
#define CHUNK (UINT64_C(256) << 10)
/* The last place of a LUKS2 header is at 4 MiB, and RAID firmware keeps within 2 MiB of the end. */
#define HEAD_BYTES ((UINT64_C(4) << 20) + CHUNK)
#define TAIL_BYTES (UINT64_C(2) << 20)
#define SECTOR 4096

OpenDevice *open_device_new(dev_t devno, GError **error)
{
    g_autoptr(OpenDevice) opened = g_new(OpenDevice, 1);
    struct stat st;

    *opened = (OpenDevice){ -1, block_device_new(devno, error) };
    if (!opened->device)
        return NULL;
    const char *node = opened->device->node;

    opened->fd = open(node, O_RDONLY | O_DIRECT | O_CLOEXEC);
    if (opened->fd < 0 || fstat(opened->fd, &st) < 0) {
        dw_fail_errno(error, errno, "cannot open %s%s", node,
                      errno == ENOENT ? " (is the host's /dev mounted?)" : "");
        return NULL;
    }
    if (!S_ISBLK(st.st_mode) || st.st_rdev != devno) {
        dw_fail(error, ESTALE, "%s is not the device that the kernel calls so (is the host's /dev mounted?)",
                node);
        return NULL;
    }
    /* What the driver reads in sysfs must be about the device that is open. */
    g_autoptr(BlockDevice) same = block_device_of_descriptor(opened->fd, error);

    return same ? g_steal_pointer(&opened) : NULL;
}

void open_device_free(OpenDevice *opened)
{
    if (!opened)
        return;
    dw_close(&opened->fd);
    block_device_free(opened->device);
    g_free(opened);
}

bool open_device_is_read_only(const OpenDevice *opened)
{
    int read_only = 0;

    return ioctl(opened->fd, BLKROGET, &read_only) == 0 && read_only;
}

uint64_t open_device_size(const OpenDevice *opened)
{
    uint64_t size = 0;

    return ioctl(opened->fd, BLKGETSIZE64, &size) == 0 ? size : 0;
}

uint8_t *open_device_read(const OpenDevice *opened, uint64_t offset, size_t length, GError **error)
{
    g_autofree uint8_t *bytes = g_aligned_alloc(1, length, ALIGNMENT);
    ssize_t got = pread(opened->fd, bytes, length, (off_t)offset);

    if (got == (ssize_t)length)
        return g_steal_pointer(&bytes);
    dw_fail_errno(error, got < 0 ? errno : EIO, "cannot read %s at byte %" G_GUINT64_FORMAT,
                  opened->device->node, offset);
    return NULL;
}

static int read_range(const OpenDevice *opened, uint64_t from, uint64_t to, bool *zero, GError **error)
{
    for (; from < to; from += CHUNK) {
        size_t length = MIN(CHUNK, to - from);
        g_autofree uint8_t *bytes = open_device_read(opened, from, length, error);

        if (!bytes)
            return -1;
        if (bytes[0] || memcmp(bytes, bytes + 1, length - 1) != 0)
            *zero = false;
    }
    return 0;
}

/* libblkid takes a read that ends early, as one does before a bad sector, for "no signature". */
int open_device_read_ends(const OpenDevice *opened, GError **error)
{
    uint64_t size = open_device_size(opened) / SECTOR * SECTOR;
    bool zero = true;

    if (size == 0)
        return grpc_fail(error, GRPC_UNAVAILABLE, "%s has no size", opened->device->node);
    if (read_range(opened, 0, MIN(size, HEAD_BYTES), &zero, error) < 0 ||
        read_range(opened, size - MIN(size, TAIL_BYTES), size, &zero, error) < 0)
        return -1;
    return zero;
}

int open_device_identify(const OpenDevice *opened, Content *ret_content, GError **error)
{
    if (content_identify(opened->fd, ret_content, error) == 0)
        return 0;
    g_prefix_error(error, "%s: ", opened->device->node);
    return -1;
}

char *luks_name(const BlockDevice *device)
{
    g_autofree char *uuid = sysfs_label(device->dir, "dm/uuid");

    return uuid && g_str_has_prefix(uuid, "CRYPT-LUKS") ? sysfs_label(device->dir, "dm/name") : NULL;
}

dev_t luks_disk(const BlockDevice *mapping)
{
    g_autoptr(GPtrArray) disks = block_devices_in(mapping->dir, "slaves", NULL);

    return disks && disks->len == 1 ? ((BlockDevice *)disks->pdata[0])->devno : 0;
}

/* The first mapping in a directory of sysfs; with a name, that one. */
static BlockDevice *find_mapping(const char *dir, const char *below, const char *name)
{
    g_autoptr(GPtrArray) devices = block_devices_in(dir, below, NULL);

    for (guint i = 0; devices && i < devices->len; i++) {
        g_autofree char *found = luks_name(devices->pdata[i]);

        if (found && (!name || text_equal(found, name)))
            return g_ptr_array_steal_index(devices, i);
    }
    return NULL;
}

BlockDevice *luks_mapping(dev_t disk)
{
    g_autoptr(BlockDevice) device = disk ? block_device_new(disk, NULL) : NULL;

    return device ? find_mapping(device->dir, "holders", NULL) : NULL;
}

BlockDevice *luks_mapping_named(const char *name)
{
    return find_mapping(sysfs_root(), "block", name);
}
