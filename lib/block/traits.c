#include "lib/block/traits.h"

#include <string.h>
#include <sys/utsname.h>

static bool queue_has(const BlockDevice *device, const char *attribute)
{
    uint64_t number = 0;

    return sysfs_number(device->disk_dir, attribute, &number) && number > 0;
}

/* The NVMe driver asks a Write Zeroes command to deallocate only from Linux 6.2. */
static bool nvme_driver_unmaps(void)
{
    struct utsname system;

    return uname(&system) == 0 && strverscmp(system.release, "6.2") >= 0;
}

static bool offload_unmaps(const BlockDevice *device)
{
    if (sysfs_has(device->disk_dir, "nsid"))
        return nvme_driver_unmaps();
    g_autofree char *scsi_dir = g_build_filename(device->disk_dir, "device/scsi_disk", NULL);
    g_autoptr(GDir) scsi = g_dir_open(scsi_dir, 0, NULL);
    const char *address = scsi ? g_dir_read_name(scsi) : NULL;

    if (address) {
        g_autofree char *name = g_build_filename(address, "zeroing_mode", NULL);
        g_autofree char *mode = sysfs_label(scsi_dir, name);

        return mode && g_str_has_suffix(mode, "_unmap");
    }
    /* A map or an array passes the command on. Loop, virtio and network disks ask for unmapping. */
    g_autoptr(GPtrArray) below = block_devices_in(device->disk_dir, "slaves", NULL);

    for (guint i = 0; below && i < below->len; i++)
        if (!offload_unmaps(below->pdata[i]))
            return false;
    return below != NULL;
}

DiskTraits traits_read(const BlockDevice *device)
{
    DiskTraits traits = {
        .rotational = queue_has(device, "queue/rotational"),
        .nvme = sysfs_has(device->disk_dir, "nsid"),
        .partition = device->partition,
        .offloads = queue_has(device, "queue/write_zeroes_max_bytes"),
        .discards = queue_has(device, "queue/discard_max_bytes"),
    };

    traits.offload_unmaps = traits.offloads && traits.discards && offload_unmaps(device);
    return traits;
}
