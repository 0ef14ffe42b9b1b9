/* A request that makes a volume or a snapshot can take effect after its sender has given up or died, and so
 * after the thing was looked for and deleted. Such a name is swept: looked for again and again for some
 * minutes, and removed if it turns up. Names hold the UID of a claim or a VolumeSnapshot, so none comes back
 * once that has gone. They are kept in a Lease, where the next leader finds them. */
#pragma once

#include "provisioner/control/task.h"

/* Notes on a PV or a content that an earlier attempt to make it may still be under way. No I/O. */
void sweep_doubt(json_object *object);
bool sweep_is_doubted(json_object *object);

/* A turn calls one of these before it lets go of the last object that names the thing. The `parameters` are
 * those of the driver's `find`. With a `claim` that may yet get its volume, only a second one is removed. */
int sweep_volume(Task *task, const char *name, json_object *parameters, json_object *claim);
int sweep_snapshot(Task *task, const char *name, const char *volume);
