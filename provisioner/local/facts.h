/* The third stage of a pass: reduces all that is known of a volume, and of those that share its disk, to the
 * planner's facts. */
#pragma once

#include "provisioner/local/inventory.h"

/* What else has a claim to the volume's bytes, for the words of a hold. */
typedef struct {
    char *neighbour;   /* the one that weighs most */
    char *twin;        /* the path of another device with the same identity */
    const char *taint; /* a static phrase: why it is not clean though it may look blank, or NULL */
    bool undecided;    /* no policy applies: it had a tenant, or an overlapping entry's class has another */
} OverlapState;

/* `owners` is from matching_update(). */
void facts_gather(Provisioner *provisioner, GHashTable *owners);
