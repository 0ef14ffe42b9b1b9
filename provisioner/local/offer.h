#pragma once

#include "provisioner/local/volume.h"

/* The volume's recorded PV has just turned up, through the watch or the answer, whichever was first. Reports
 * the offer while the look at the disk that led to it is still at hand. */
void offer_arrived(const Volume *volume);
