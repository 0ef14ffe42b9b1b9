/* Processes that have a block device open without claiming it, which only /proc shows. Blocks. */
#pragma once

#include "lib/block/sysfs.h"

/* Fails with EBUSY, naming the process, if another one has the disk or one of its partitions open.
 * multipathd, which keeps every disk open, does not count. */
int openers_check(const BlockDevice *disk, GError **error);
