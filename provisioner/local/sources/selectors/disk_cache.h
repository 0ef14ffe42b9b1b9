/* The host's disks as they were last read, so that an event for one disk reads only that one. Each read is
 * work of its own, since a virtio disk is asked for its serial and may not answer. Main loop only. */
#pragma once

#include "provisioner/local/sources/selectors/host_disk.h"

typedef struct {
    char *name;     /* in /sys/block */
    HostDisk *disk; /* NULL until it is read, or if it is no disk. The next refresh may replace it */
    bool foreign;   /* no selector can take it */
    bool fresh;     /* the last refresh has read it */

    /* The user's, but a refresh sets `changed`. One that `has_entry` is not read in turn. */
    bool changed, wanted, has_entry;

    uint64_t inode; /* of that name, which tells a disk from its successor */
    uint64_t turn;  /* when it was last read */
    bool due, busy;
    GError *error;
} CachedDisk;

typedef enum {
    DISK_REFRESH_EVENTS,   /* the disks that were touched, and the links */
    DISK_REFRESH_THOROUGH, /* also those that have come or gone */
    DISK_REFRESH_PERIODIC, /* also a few in turn, in case an event was missed */
} DiskRefresh;

typedef struct DiskCache DiskCache;

/* `refreshed` is called when each read has ended or is late. */
DiskCache *disk_cache_new(void (*refreshed)(void *data), void *data);
/* That is not called afterwards. */
void disk_cache_free(DiskCache *cache);

/* Has the next refresh read that disk, or the disk of that partition; with 0, all. */
void disk_cache_touch(DiskCache *cache, dev_t devno);
/* One at a time. */
void disk_cache_refresh(DiskCache *cache, DiskRefresh depth);

/* The rest is for after a refresh. Name -> CachedDisk. */
GHashTable *disk_cache_table(const DiskCache *cache);
/* A new array of the borrowed HostDisk. */
GPtrArray *disk_cache_disks(const DiskCache *cache);
/* Differs once a disk that may be another's twin or have a stable link has come, gone or changed its names.
 */
unsigned disk_cache_layout(const DiskCache *cache);
/* Why a disk may be missing, or NULL. */
const char *disk_cache_problem(const DiskCache *cache);
