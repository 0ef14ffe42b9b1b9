/* What kind of disk a device is, as far as that decides how it is erased and how fast. */
#pragma once

#include "lib/block/sysfs.h"

typedef struct {
    bool rotational;
    bool nvme;
    bool partition;
    bool offloads;       /* it has a write-zeroes command */
    bool discards;       /* it is thin or flash */
    bool offload_unmaps; /* that command gives the blocks back, as a discard does */
    bool unmapped_zero;  /* it promises that such blocks read as zeroes. Only the drive can say so */
} DiskTraits;

/* Reads sysfs alone, so it neither wakes the disk nor waits for it. What cannot be read is false. */
DiskTraits traits_read(const BlockDevice *device);
