/* What keeps a pool fit for use. It runs lvm only if something has changed or is amiss. These block. */
#pragma once

#include "provisioner/drivers/pool/pool.h"

/* Follows the pool's disks, mends what a crash has left, and has the volumes' chores done. A failure becomes
 * the pool's problem. */
int upkeep_run(Pools *pools, const char *name);

/* Makes, grows and activates the selected group's thin pool, so that it can promise `more` bytes. It fails
 * unless the kernel then zeroes each block that it hands out. */
int upkeep_thin_pool(PoolTurn *turn, uint64_t more, GError **error);
