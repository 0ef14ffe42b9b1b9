/* How a block device is attached, as far as that decides who else can reach it. */
#pragma once

#include "lib/block/sysfs.h"

/* Whether other hosts may reach it too: a LUN on iSCSI, Fibre Channel or SCSI RDMA, a namespace of NVMe over
 * Fabrics, a multipath map of those, or a partition of any of them. */
int block_device_is_lun(const BlockDevice *device, bool *ret_lun, GError **error);

bool block_device_is_usb(const BlockDevice *device);
