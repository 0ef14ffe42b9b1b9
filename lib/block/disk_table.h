/* What the kernel's lists say about all block devices of the host, at one moment. Reading them takes a few
 * microseconds for each device, and opens none. Not thread-safe. */
#pragma once

#include "lib/block/loop_table.h"
#include "lib/block/mounts.h"

typedef struct {
    uint64_t instance;   /* new whenever a device is added under this number */
    uint64_t attachment; /* of the loop device that it is or is a partition of, or 0 */
    uint64_t condition;  /* a hash of what the driver calls its drive, such as "running" or "offline" */
    uint64_t kibibytes;
    uint64_t written, discarded; /* sectors */
} DiskState;

/* The same for one device, without any list. False if it cannot be read. */
bool disk_state_read(const BlockDevice *device, DiskState *ret_state);

typedef struct {
    uint64_t devno;
    uint64_t written, discarded;
} DiskCounters;

/* A set of DiskCounters, in which a uint64_t device number finds its own. Empty if the list cannot be read.
 */
GHashTable *disk_counters_read(void);

typedef struct DiskTable DiskTable;

/* These never fail. If a list cannot be read or is NULL, every device is missing, or is in use. */
DiskTable *disk_table_read(const LoopTable *loops);
/* Adds the counters of writes, and the users. Does nothing the second time. */
void disk_table_add_use(DiskTable *table, LoopTable *loops, const Mounts *mounts);
void disk_table_free(DiskTable *table);

/* False if there is no such device, or it has size 0. *ret_used is whether a mount, a loop device or a
 * stacked device is on it, on one of its partitions or on its disk. */
bool disk_table_get(DiskTable *table, dev_t devno, DiskState *ret_state, bool *ret_used);
