/* An entry that reaches its disk by a WWID leads elsewhere once another disk with that WWID is found first,
 * and the kubelet follows it before the agent runs. */
#pragma once

#include "provisioner/local/settings.h"
#include "provisioner/local/sources/selectors/disk.h"

typedef struct {
    char *link;
    char *target;
    GError *error;
} Retarget;

/* Points each such entry that a selector made at the name made from its disk's serial. The entry keeps its
 * own name, and is never missing. Returns a Retarget for each one tried. May block. */
GPtrArray *retarget_entries(const Settings *settings, const GPtrArray *disks);
