/* One pass over the volumes of a scope (scope.h): inventory.h, matching.h, facts.h and planner.h, then one
 * step of each volume's plan (offer.h, cleaning.h) and its hold. */
#pragma once

#include "provisioner/local/inventory.h"

/* The API server forgets an Event after an hour. */
#define HOLD_REMINDER (30 * G_TIME_SPAN_MINUTE)

typedef struct {
    ProbeFlags needs; /* how closely the plan needs the disk looked at */
    gint64 lingering; /* 0, or since when only a deleted PV has been in the way */
    gint64 hold_told;
} PassState;

void pass_run(Provisioner *provisioner);

/* NULL when ready, otherwise a new string that says why not. */
char *provisioner_unready(const Provisioner *provisioner);
