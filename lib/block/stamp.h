/* A stamp is what the kernel's tables said about an entry just before it was probed. While they say the same,
 * the probe need not be repeated.
 *
 * Some changes leave no trace in those tables, so every entry still needs a probe now and then:
 *
 * - A device that turns read-only or counts errors, and a drive's own health.
 * - A claim that has written nothing, by a program, as swap, or by a mount of another namespace.
 * - Writes that wait in the page cache.
 * - A device that keeps its number and size while its name or WWID changes, or its loop file is renamed.
 * - The files in a directory, the attributes of its root, and a filesystem that grows. */
#pragma once

#include "lib/block/host.h"

typedef enum {
    STAMP_NONE, /* is never current */
    STAMP_NO_VOLUME,
    STAMP_DEVICE,
    STAMP_DIRECTORY,
} StampKind;

typedef struct {
    uint64_t error;      /* from looking at the entry, */
    uint64_t link_error; /* and from following it */
    uint64_t filesystem, inode, link_changed;
    uint64_t plain_directory; /* one that is known to be no mount point */
} EntryState;

/* Plain data. The members are for lib/block alone. */
typedef struct {
    StampKind kind;
    bool use; /* it also vouches for there being no user and no write */
    EntryState entry;

    dev_t devno; /* of the device, or of the one under the directory, or 0 */
    DiskState disk;

    int mount_id;
    uint64_t unique_mount_id;
    uint64_t mounts; /* as mounts_digest() */
    char superblock_dir[48];
    uint64_t superblock;
} Stamp;

/* True only if nothing shows that the same probe of `path` would find something else. It opens no entry, and
 * waits for no volume's disk or filesystem. It may block on the directory that holds the entry, and as
 * loop_table_read() does. */
bool stamp_is_current(Host *host, const char *path, const Stamp *stamp);
/* A far cheaper part of that, for the one change in the tables that sends no event: a write to a free device.
 * `counters` are from disk_counters_read(). */
bool stamp_is_unwritten(GHashTable *counters, const Stamp *stamp);

/* For probe.c, in the order of a probe. The first starts a stamp; the next two return whether they could add
 * their part; the stamp counts once it has been given a kind. */
void stamp_begin(Stamp *stamp, const char *path, bool use);
bool stamp_add_device(Stamp *stamp, const BlockDevice *device);
bool stamp_add_mount(Stamp *stamp, const OpenMount *opened);
/* Whether the entry alone shows that there is no volume: it is missing, leads nowhere or is no mount point.
 */
bool stamp_shows_no_volume(const Stamp *stamp);
