/* The kernel's side of a pool: the devices that LVM may look at, and the state of a group's disks and
 * volumes. None of this runs lvm. All of it may block. */
#pragma once

#include "lib/block/mapper.h"
#include "lib/block/sysfs.h"
#include "provisioner/drivers/pool/report.h"
#include "provisioner/local/settings.h"

typedef struct {
    char *list;  /* for lvm.h */
    char *stamp; /* differs once a member of LVM has come, gone, been replaced or been left out */
    char *note;  /* why some member of LVM is left out, or NULL */
} PoolDevices;

void pool_devices_clear(PoolDevices *devices);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PoolDevices, pool_devices_clear)

/* The members of LVM that udev knows, and those of the list `also`, as far as they can be the pool's. Nothing
 * that a tenant can write counts: no logical volume, no LUN or volume of a CSI driver, nothing with one of
 * the Identities `tenanted`, and nothing that lies on any of those. */
PoolDevices pool_devices_find(const PoolConfig *config, const GPtrArray *tenanted, const char *also);

/* Whether that member of LVM, as it is now, was there to be seen when these were found. */
bool pool_devices_saw(const PoolDevices *devices, const BlockDevice *member);

/* The BlockDevices of the host's own members of LVM that are the device, or lie on it or under it. With
 * `is_member` it counts as one before udev says so.
 * *ret_mapper is the device's name in device-mapper, or NULL. */
GPtrArray *devices_of_lvm_near(dev_t devno, bool is_member, char **ret_mapper);

/* Whether the volume is active. `ret_device` may be NULL. */
bool volume_is_active(const Group *group, const LogicalVolume *volume, MapperDevice *ret_device);
/* Whether an active thick volume still lies on a disk that has left, and is back as another device. */
bool volume_is_astray(const Group *group, dev_t devno);
/* Whether the device is that volume, going by sysfs. */
bool device_is_volume(dev_t devno, const VolumeHandle *handle);

/* Whether the pool's selectors match one of its disks, or might. */
bool group_is_selected(const Group *group, const PoolConfig *config);
/* Of its thin pool. All zeroes if that is not active. */
ThinUsage group_read_usage(const Group *group);
/* Whether one of the devices of the volume or of the thin pool is suspended. */
bool volume_is_suspended(const Group *group, const LogicalVolume *volume);
/* What is wrong with the disk or with those under it, as a new string, or NULL. */
char *group_disk_problem(const GroupDisk *disk);
