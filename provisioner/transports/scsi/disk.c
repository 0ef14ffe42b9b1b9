#include "provisioner/transports/scsi/disk.h"

#include "lib/base/text.h"
#include "lib/block/scsi.h"
#include "lib/block/sysfs.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define LOOK_EVERY_USEC 100000

static char *describe(const ScsiDiskName *name)
{
    return name->wwid ? g_strconcat("the WWID ", name->wwid, NULL)
                      : g_strconcat("the serial number ", name->serial, NULL);
}

static bool attribute_fits(const BlockDevice *disk, const char *attribute, const char *wanted)
{
    g_autofree char *found = wanted ? sysfs_label(disk->dir, attribute) : NULL;

    return text_equal(found, wanted);
}

static bool has_name(const BlockDevice *disk, const ScsiDiskName *name)
{
    g_autofree char *serial = NULL;

    if (disk->partition || (!name->wwid && !name->serial))
        return false;
    if (name->serial)
        (void)scsi_serial(disk->dir, &serial, NULL);
    return text_equal(serial, name->serial) && attribute_fits(disk, "device/vendor", name->vendor) &&
           attribute_fits(disk, "device/model", name->model) &&
           attribute_fits(disk, "device/wwid", name->wwid);
}

int scsi_disk_find(const ScsiDiskName *name, dev_t *ret_device, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(GPtrArray) disks = block_devices_in(sysfs_root(), "block", &failure);
    g_autofree char *wanted = describe(name);
    const BlockDevice *found = NULL;

    if (!disks)
        return grpc_fail(error, GRPC_INTERNAL, "%s", failure->message);
    for (guint i = 0; i < disks->len; i++) {
        const BlockDevice *disk = disks->pdata[i];

        if (!has_name(disk, name))
            continue;
        /* guard: scsi-disk-ambiguous */
        if (found)
            return grpc_fail(error, GRPC_FAILED_PRECONDITION, "both %s and %s have %s", found->node,
                             disk->node, wanted);
        found = disk;
    }
    if (!found)
        return grpc_fail(error, GRPC_NOT_FOUND, "this node has no disk with %s", wanted);
    *ret_device = found->devno;
    return 0;
}

int scsi_disk_verify(const ScsiDiskName *name, dev_t device, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(BlockDevice) disk = block_device_new(device, &failure);
    g_autofree char *wanted = describe(name);

    if (!disk)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "%s", failure->message);
    /* guard: scsi-disk-name */
    if (!has_name(disk, name))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "%s is not the disk with %s", disk->node, wanted);
    dw_autoclose int fd = block_device_open(disk, &failure);

    if (fd < 0 || scsi_confirm(fd, disk->dir, disk->node, &failure) < 0)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "%s", failure->message);
    return 0;
}

int scsi_disk_wait(const ScsiDiskName *name, unsigned patience_ms, dev_t *ret_device, GError **error)
{
    gint64 deadline = g_get_monotonic_time() + (gint64)patience_ms * 1000;

    /* Any failure may pass: a new disk shows in sysfs before it opens, and beside the one that is leaving. */
    for (;; g_usleep(LOOK_EVERY_USEC)) {
        g_autoptr(GError) failure = NULL;
        dev_t device = 0;

        if (scsi_disk_find(name, &device, &failure) == 0 && scsi_disk_verify(name, device, &failure) == 0) {
            *ret_device = device;
            return 0;
        }
        if (g_get_monotonic_time() >= deadline)
            return grpc_fail(error, failure->code == GRPC_NOT_FOUND ? GRPC_UNAVAILABLE : failure->code, "%s",
                             failure->message);
    }
}

int scsi_disk_set(dev_t device, const char *attribute, const char *value, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(BlockDevice) disk = block_device_new(device, &failure);

    if (!disk)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "%s", failure->message);
    g_autofree char *path = g_strconcat(disk->dir, "/device/", attribute, NULL);
    dw_autoclose int fd = open(path, O_WRONLY | O_CLOEXEC);

    if (fd < 0 || write(fd, value, strlen(value)) < 0)
        return grpc_fail(error, GRPC_INTERNAL, "cannot write %s: %s", path, g_strerror(errno));
    return 0;
}
