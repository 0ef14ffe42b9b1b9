/* The step that removes a tenant's leftovers (leftovers.h) before the wipe. It needs all the checks of a
 * wipe, for every volume that they lie on, and no slot. It is the agent's own work even where a Job wipes. */
#pragma once

#include "provisioner/local/volume.h"

/* Whether the other volumes that they lie on are to be wiped too. Otherwise sets the delay. */
bool dismantling_is_wanted(Volume *volume, Delay *delay);

/* For a volume that has passed the checks of a wipe. Begins the removal once the others have. */
void dismantling_begin(Volume *volume, Delay *delay);
