/* What becomes of an attempt at a claim whose end is not known, and which will not be repeated as it was.
 *
 * A restore of etcd can bring back a claim as it was in mid-create, though its volume has been in use since.
 * So a whole volume is never discarded: it gets a PV, whose policy then says what becomes of it. */
#pragma once

#include "provisioner/control/order.h"
#include "provisioner/control/plan.h"
#include "provisioner/control/task.h"

/* `step` is CLAIM_MOVE or CLAIM_SETTLE, and `pv` is what has the name of the claim's volume. Returns 1 if
 * each volume of the claim has a PV now, and 0 if there is none and nothing of one. */
int settle_attempt(Task *task, const ClaimFacts *facts, ClaimStep step, json_object *pv);
