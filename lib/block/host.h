/* A snapshot of the host's mounts, loop devices and disks, shared by a batch of probes. Each part is read
 * when first needed. Thread-safe. */
#pragma once

#include "lib/block/disk_table.h"

typedef struct Host Host;

Host *host_new(void);
Host *host_ref(Host *host);
void host_unref(Host *host);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Host, host_unref)

/* Names a directory of the agent's own, such as a state directory: a mount whose tree contains it is no
 * volume. The system's directories and an entry's own discovery directory need no call. Does no I/O; call it
 * before the snapshot is shared. */
void host_protect(Host *host, const char *path);

/* Its parts, for lib/block. What these return is borrowed from it. */
const Mounts *host_mounts(Host *host, GError **error);
LoopTable *host_loops(Host *host, GError **error);

/* As disk_table_get(). The counters and *ret_used are known only with `use`. */
bool host_disk(Host *host, dev_t devno, bool use, DiskState *ret_state, bool *ret_used);

/* The mount whose top is the open directory, with a table that lists it. Fails with EINVAL for a directory
 * that is no mount point, and ENOTSUP for a bind mount whose source has been deleted. */
const Mount *host_mount_of(Host *host, int fd, const Mounts **ret_mounts, GError **error);

typedef struct {
    const Mounts *mounts;
    const Mount *mount;
    uint64_t unique_id; /* as mount_unique_id() */
} OpenMount;

/* Opens the top of the mount at `path` for reading, and fails as host_mount_of() does. Where the kernel
 * allows, the descriptor is of a private copy of the mount, so that it keeps nobody from unmounting the
 * original. */
int host_open_mount(Host *host, const char *path, OpenMount *ret_opened, GError **error);
/* The same without the descriptor, and without touching the filesystem. */
int host_find_mount(Host *host, const char *path, OpenMount *ret_found, GError **error);

/* Fails with ENOTSUP if the mount's tree contains the system, the directory that it is mounted in, or a
 * directory given to host_protect(). */
int host_check_tree(Host *host, const Mounts *mounts, const Mount *mount, GError **error);
