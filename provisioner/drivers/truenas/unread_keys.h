/* The keys of democratic-csi that we know and do not obey. */
#pragma once

#include "provisioner/drivers/unread.h"

/* For the CSI controller, which takes that driver's place. */
extern const UnreadRule truenas_csi_rules[];
/* For LUN lists and `diskwarden truenas`, which may share their config with a democratic-csi that runs. */
extern const UnreadRule truenas_lun_rules[];
/* For the values of its Helm chart around driver.config. */
extern const UnreadRule truenas_chart_rules[];
