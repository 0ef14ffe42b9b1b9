/* What a smoke test must not leave behind: the volume that a CSI driver made for it, even in a Retain class,
 * and the objects of a run that was aborted. */
#pragma once

#include "lib/kube/sync.h"

/* Whether a CSI provisioner made this PV for this very claim of a smoke test. One that was there before and
 * merely got bound may hold somebody's data. No I/O. */
bool smoke_owns_volume(json_object *claim, json_object *pv);

/* Gives the claim's PV the reclaim policy Delete, if the test owns it. Returns false if there is no such PV,
 * or a request fails. */
bool smoke_reclaim(KubeSync *sync, json_object *claim);

/* The name that the claim's PV has, or would get from the stock provisioner. */
char *smoke_volume_name(json_object *claim);

/* A run is over if its claim's pulse stands still for this long while we watch, so the clocks of two machines
 * need not agree. */
#define SWEEP_SECONDS 10

typedef struct {
    const char *namespace;
    const char *own;     /* the name of this run */
    GHashTable *samples; /* by the claim's UID; NULL at first, and the caller frees it */
    bool done;
} Sweep;

/* Looks once, and appends the names of the runs that it removes to `removed`. Returns whether there is
 * more to do. */
bool sweep_step(Sweep *sweep, KubeSync *sync, json_object *removed);
