/* The parts of a Host, for lib/block. What these return is borrowed from it. */
#pragma once

#include "lib/block/host.h"
#include "lib/block/loop.h"
#include "lib/block/mounts.h"

const Mounts *host_mounts(Host *host, GError **error);

/* Of Loop. */
const GPtrArray *host_loops(Host *host, GError **error);

bool host_swaps_on(Host *host, dev_t devno);

/* The mount whose top is the open directory, with a table that lists it. Fails with EINVAL for a directory
 * that is no mount point, and ENOTSUP for a bind mount whose source has been deleted. */
const Mount *host_mount_of(Host *host, int fd, const Mounts **ret_mounts, GError **error);

/* Fails with ENOTSUP if the mount's tree contains the system, the directory that it is mounted in, or a
 * directory given to host_protect(). */
int host_check_tree(Host *host, const Mounts *mounts, const Mount *mount, GError **error);
