/* A pool's volumes go through the cleaner twice: a thick one is zeroed before anyone sees it, and any one is
 * erased before LVM gets its space back. A tag on the volume says that either is owed, so a crash changes
 * nothing. These block for as long as the cleaner takes. The end of the call stops it. */
#pragma once

#include "provisioner/drivers/pool/pool.h"

void scrub_free(Scrub *scrub);

/* Whoever zeroes, grows or erases a volume holds this, and takes it before any turn. */
Lock *scrub_lock(Pools *pools, Call *call, const VolumeHandle *handle, GError **error);

/* Under that lock. Does nothing unless the volume is there and STATE_NEW. */
int scrub_zero(Pools *pools, Call *call, const VolumeHandle *handle, GError **error);
/* Under that lock: removes the extents that the volume was about to get, if there are any. */
int scrub_drop_growth(Pools *pools, Call *call, const VolumeHandle *handle, GError **error);

/* Erases the volume, keeps a receipt with that trigger, and removes the volume. One that is gone from its
 * group is no error. It takes the lock. */
int scrub_erase(Pools *pools, Call *call, const VolumeHandle *handle, const char *trigger, GError **error);

/* Whether the volume's tags call for work that nobody asks for: its zeroing, an order, or the removal of a
 * KIND_GROWTH. scrub_chore() does that, and logs a failure. */
bool scrub_is_due(const LogicalVolume *volume);
int scrub_chore(Pools *pools, const char *text);
