/* A request that makes a volume or a snapshot can take effect after its sender has given up or died, and so
 * after the thing was looked for and deleted. Such a name is swept: discarded again and again for some
 * minutes. Names hold the UID of a claim or a VolumeSnapshot, so none comes back once that has gone. The
 * names are in memory only; the finalizers cover everything but the late request. */
#pragma once

#include "provisioner/control/task.h"

GHashTable *sweep_table_new(void);

/* From a turn: an attempt to make this may still be under way. */
void sweep_doubt(Task *task, const char *name);
/* From a turn: it has been destroyed. Sweeps the name if it was doubted lately. `volume` is a snapshot's
 * source, and NULL for a volume. */
void sweep_destroyed(Task *task, const char *name, const char *volume);

/* From a turn: a volume has been made for a claim that no longer waits for it. */
void sweep_abandoned(Task *task, const char *name, json_object *parameters);

/* On the main loop, when a role is won. Does nothing for another loop than a sweep's. */
void sweep_resume(ControlLoop *loop);
