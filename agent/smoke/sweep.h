/* Removes what aborted smoke tests left in a namespace. A run is over if its claim's pulse stands still for
 * SWEEP_SECONDS while we watch, so the clocks of two machines need not agree. */
#pragma once

#include "lib/kube/sync.h"

#define SWEEP_SECONDS 10

typedef struct Sweep Sweep;

/* `own` is the name of this run. Both strings are borrowed. */
Sweep *sweep_new(const char *namespace, const char *own);
void sweep_free(Sweep *sweep);

/* Looks once, and appends the names of the runs that it removes to `removed`. Returns whether there is
 * more to do. */
bool sweep_step(Sweep *sweep, KubeSync *sync, json_object *removed);
