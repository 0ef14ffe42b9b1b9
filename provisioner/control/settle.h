/* What becomes of an attempt at a claim whose end is not known, and which will not be repeated as it was.
 *
 * A restore of etcd can bring back a claim as it was in mid-create, though its volume has been in use since.
 * So a whole volume is never discarded: it gets a PV, whose policy then says what becomes of it. */
#pragma once

#include "provisioner/control/order.h"
#include "provisioner/control/plan.h"
#include "provisioner/control/task.h"

/* For CLAIM_MOVE. Returns 1 if the claim's PV is made, and 0 if the server has no whole volume. */
int settle_move(Task *task, const ClaimFacts *facts);
/* For CLAIM_SETTLE. `pv` is what has the name of the claim's volume. */
int settle_abandoned(Task *task, const ClaimFacts *facts, json_object *pv);
