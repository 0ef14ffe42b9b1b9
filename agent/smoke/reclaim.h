/* The volume that a CSI driver makes for a smoke test must not outlast it, even in a Retain class. */
#pragma once

#include "lib/kube/sync.h"

/* Whether a CSI provisioner made this PV for this very claim of a smoke test. One that was there before and
 * merely got bound may hold somebody's data. No I/O. */
bool smoke_owns_volume(json_object *claim, json_object *pv);

/* Gives the claim's PV the reclaim policy Delete, if the test owns it. Returns 1 if it does, 0 if there is no
 * such PV, or -1. */
int smoke_reclaim(KubeSync *sync, json_object *claim, GError **error);

/* The name that the claim's PV has, or would get from the stock provisioner. */
char *smoke_volume_name(json_object *claim);
