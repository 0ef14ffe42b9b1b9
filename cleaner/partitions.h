/* The partition devices that the kernel keeps for a disk, whatever its table says by now. These block. */
#pragma once

#include "cleaner/protocol.h"

typedef struct {
    int number;
    Extent extent;
} Partition;

/* An array of Partition; empty if the device is itself a partition. */
GArray *partitions_list(int fd, GError **error);

/* Removes them all. Fails with EBUSY if one stays open. */
int partitions_remove(int fd, GError **error);
