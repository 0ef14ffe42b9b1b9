/* A request that makes a volume or a snapshot can take effect after its sender has given up or died, and so
 * after the thing was looked for and deleted. Such a name is swept: looked for again and again for some
 * minutes. A snapshot that turns up is removed, and a volume gets a PV. Names hold the UID of a claim or a
 * VolumeSnapshot, so none comes back once that has gone. They are kept in a Lease, where the next leader
 * finds them. */
#pragma once

#include "provisioner/control/task.h"

/* Whether a PV or a content was retried so lately that its deletion needs a sweep. */
bool sweep_is_due(json_object *object);

/* A turn calls one of these before it lets go of the last object that names the thing. A whole volume that
 * turns up gets a Released PV with the `policy`, unless its handle is in the array `kept`. `class` is that of
 * all the claim's attempts, or NULL. */
int sweep_claim(Task *task, json_object *claim, json_object *class, const char *policy, json_object *kept);
/* The same by a claim's PV, whose own volume is kept unless it has been `destroyed`. With `anywhere`, the
 * PV's attributes do not say where another may be. */
int sweep_pv(Task *task, json_object *pv, bool destroyed, bool anywhere);
int sweep_snapshot(Task *task, const char *name, const char *volume);
bool sweep_has(Task *task, const char *name);
/* Another late request may make a new volume with the same handle. */
void sweep_note_destroyed(Task *task, const char *handle);
