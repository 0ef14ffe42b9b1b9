/* A whole volume that was found by its claim's name gets a PV. Only that PV's policy can destroy it. */
#pragma once

#include "provisioner/control/order.h"
#include "provisioner/control/task.h"

/* Makes the PV, unless the volume has one and no claim waits for it. `namesake` is the PV of any driver that
 * has the name of the claim's volume, or NULL. */
int found_publish(Task *task, const ClaimFacts *facts, json_object *namesake, const RemoteVolume *volume,
                  FoundUse use, const char *policy);
