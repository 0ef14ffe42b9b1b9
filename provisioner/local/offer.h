/* The steps that create and delete PVs. */
#pragma once

#include "provisioner/local/volume.h"

/* For ACTION_WAIT. A device that is being read for an offer is usually clean, so the cluster is asked
 * meanwhile. */
void offer_anticipate(Volume *volume);
/* For ACTION_PUBLISH and ACTION_LOCK, and for ACTION_WITHDRAW. */
void offer_publish(Volume *volume, Delay *delay);
void offer_withdraw(Volume *volume, Delay *delay);

/* The volume's recorded PV has just turned up, through the watch or the answer, whichever was first. Reports
 * the offer while the look at the disk that led to it is still at hand. */
void offer_arrived(const Volume *volume);
