#include "cleaner/partitions.h"

#include "lib/block/sysfs.h"

#include <linux/blkpg.h>
#include <sys/ioctl.h>

#define REMOVE_TRIES 100
#define REMOVE_PAUSE_USEC 50000

GArray *partitions_list(int fd, GError **error)
{
    g_autoptr(BlockDevice) disk = block_device_of_descriptor(fd, error);
    g_autoptr(GPtrArray) devices = disk ? block_device_partitions(disk, error) : NULL;
    g_autoptr(GArray) partitions = g_array_new(FALSE, FALSE, sizeof(Partition));

    if (!devices)
        return NULL;
    for (unsigned i = 0; i < devices->len; i++) {
        const BlockDevice *device = devices->pdata[i];
        uint64_t number;

        if (!sysfs_number(device->dir, "partition", &number)) {
            dw_fail(error, EIO, "cannot read the number of the partition %s", device->node);
            return NULL;
        }
        Partition partition = { (int)number, { device->start, device->size } };

        g_array_append_val(partitions, partition);
    }
    return g_steal_pointer(&partitions);
}

/* One by one, because BLKRRPART refuses disks on which the kernel does not scan for partitions. */
int partitions_remove(int fd, GError **error)
{
    g_autoptr(GArray) partitions = partitions_list(fd, error);
    int tries = 0;

    if (!partitions)
        return -1;
    for (unsigned i = 0; i < partitions->len; i++) {
        struct blkpg_partition partition = { .pno = g_array_index(partitions, Partition, i).number };
        struct blkpg_ioctl_arg request = { .op = BLKPG_DEL_PARTITION,
                                           .datalen = sizeof(partition),
                                           .data = &partition };

        while (ioctl(fd, BLKPG, &request) < 0 && errno != ENXIO) {
            /* udev opens a partition for a moment after each event. */
            if (errno != EBUSY || ++tries == REMOVE_TRIES)
                return dw_fail_errno(error, errno, "cannot remove the device of partition %d", partition.pno);
            g_usleep(REMOVE_PAUSE_USEC);
        }
    }
    return 0;
}
