/* Block devices as sysfs shows them. Nothing here needs udev. */
#pragma once

#include "lib/base/error.h"

#include <sys/types.h>

/* sysfs counts in these whatever the device's own sector size. */
#define SYSFS_SECTOR 512

typedef struct {
    dev_t devno;
    char *dir;     /* its directory in sysfs, with links resolved */
    char *node;    /* "/dev/sdb1"; in a container it may not exist */
    uint64_t size; /* bytes */
    bool partition;
    uint64_t start;   /* bytes from the start of its disk */
    dev_t disk_devno; /* the whole disk: the device itself unless it is a partition */
    char *disk_dir;
} BlockDevice;

/* "/sys", unless a unit test has swapped it before starting any thread. */
const char *sysfs_root(void);
void sysfs_set_root(const char *root);

/* These fail with ENXIO if the kernel has no such device. */
BlockDevice *block_device_new(dev_t devno, GError **error);
BlockDevice *block_device_at(const char *dir, GError **error);
/* Also fails with ENXIO if the descriptor has outlived its disk and the number now means another. */
BlockDevice *block_device_of_descriptor(int fd, GError **error);
/* The device itself or, for a partition, its disk. NULL on any failure. */
BlockDevice *block_device_disk_of(dev_t devno);
void block_device_free(BlockDevice *device);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(BlockDevice, block_device_free)

/* The devices listed in a sysfs directory such as "block" or a disk's "holders"; a missing one is empty. */
GPtrArray *block_devices_in(const char *dir, const char *name, GError **error);
/* The whole disks that are `wanted`. That function is given each one's link in sysfs, before anything is
 * read. */
typedef bool (*DiskFilter)(const char *dir, const void *data);
GPtrArray *block_disks_where(DiskFilter wanted, const void *data, GError **error);
/* The partitions of a whole disk. */
GPtrArray *block_device_partitions(const BlockDevice *device, GError **error);

/* Opens the device read-only and without a claim, even where /dev has no node for it. */
int block_device_open(const BlockDevice *device, GError **error);
/* For a container, whose own /dev lacks the devices that came after its start. `type` is S_IFBLK or S_IFCHR.
 * Returns a read-only descriptor, or -1 with errno. */
int device_open_without_node(mode_t type, dev_t devno);

/* An attribute's bytes, followed by a NUL. *ret_value is NULL if the device has no such attribute. */
int sysfs_read(const char *dir, const char *name, char **ret_value, size_t *ret_length, GError **error);
/* The same without surrounding white space; an empty value is NULL too. */
int sysfs_text(const char *dir, const char *name, char **ret_text, GError **error);
/* For what is only shown to people: NULL on any failure. */
char *sysfs_label(const char *dir, const char *name);
/* Decimal, or hexadecimal after 0x. False on any failure. */
bool sysfs_number(const char *dir, const char *name, uint64_t *ret_number);
/* One that every device has: "N", or "N:M" as a device number. Fails with ENXIO if the device has gone. */
int sysfs_required(const char *dir, const char *name, uint64_t *ret_number, GError **error);
bool sysfs_has(const char *dir, const char *name);

/* A path that opens the descriptor's file anew, whatever has become of its name. */
char *descriptor_link(int fd);
/* The name that it has now, with links resolved. */
char *descriptor_path(int fd, GError **error);

/* Differs after every boot, and is the same in every container. */
char *sysfs_boot_id(GError **error);

/* Whether other hosts may reach it too: a LUN on iSCSI, Fibre Channel or SCSI RDMA, a namespace of NVMe over
 * Fabrics, a multipath map of those, or a partition of any of them. */
int block_device_is_lun(const BlockDevice *device, bool *ret_lun, GError **error);
bool block_device_is_usb(const BlockDevice *device);

/* Whether two ranges share a byte; a length of 0 runs to the end. */
static inline bool ranges_overlap(uint64_t start_a, uint64_t length_a, uint64_t start_b, uint64_t length_b)
{
    if (start_a <= start_b)
        return length_a == 0 || start_b - start_a < length_a;
    return length_b == 0 || start_a - start_b < length_b;
}
