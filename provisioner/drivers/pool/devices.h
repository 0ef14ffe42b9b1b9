/* The kernel's side of a pool: the devices that LVM may look at, and the state of a group's disks and
 * volumes. None of this runs lvm. All of it may block. */
#pragma once

#include "lib/block/mapper.h"
#include "lib/block/sysfs.h"
#include "provisioner/drivers/pool/report.h"
#include "provisioner/local/settings.h"

typedef struct {
    char *list;  /* for lvm.h */
    char *stamp; /* differs once one of them has come, gone or been replaced */
    char *note;  /* why some member of LVM is left out, or NULL */
} PoolDevices;

void pool_devices_clear(PoolDevices *devices);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PoolDevices, pool_devices_clear)

/* The members of LVM that udev knows, and those of the list `also`, as far as they can be the pool's. Nothing
 * that a tenant can write counts: no logical volume, no LUN or volume of a CSI driver, nothing with one of
 * the Identities `tenanted`, and nothing that lies on any of those. */
PoolDevices pool_devices_find(const PoolConfig *config, const GPtrArray *tenanted, const char *also);

/* The BlockDevices of the host's own members of LVM that are the device, or lie on it or under it.
 * *ret_mapper is the device's name in device-mapper, or NULL. */
GPtrArray *devices_of_lvm_near(dev_t devno, char **ret_mapper);

/* Whether the volume is active. `ret_device` may be NULL. */
bool volume_is_active(const Group *group, const LogicalVolume *volume, MapperDevice *ret_device);
/* Whether the device is that volume, going by sysfs. */
bool device_is_volume(dev_t devno, const VolumeHandle *handle);

/* Of its thin pool. All zeroes if that is not active. */
ThinUsage group_read_usage(const Group *group);
/* Whether one of the devices of the volume or of the thin pool is suspended. */
bool volume_is_suspended(const Group *group, const LogicalVolume *volume);
/* What is wrong with the disk or with those under it, as a new string, or NULL. */
char *group_disk_problem(const GroupDisk *disk);
