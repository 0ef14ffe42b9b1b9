/* What the controller keeps of the cluster: only its driver's objects, of claims and VolumeSnapshots only
 * those with work to do, and only the fields whose change gives work. Main loop only.
 *
 * The index of a PV or a content is its handle, an attachment's is its PV's name, a Node's is the value of
 * its label for pools, and a pending claim's is source_index(). */
#pragma once

#include "provisioner/control/loop.h"

void watches_start(Control *control);
void watches_free(Control *control);

/* Of the claims that are to be made from this claim or VolumeSnapshot. */
char *source_index(ObjectKind kind, const char *namespace, const char *name);

/* These give a new array, and fail while a cache does not follow the server. A NULL index finds all. A kind
 * that is not followed has no objects. */
json_object *watch_find(const Control *control, ObjectKind kind, const char *index, GError **error);
json_object *watch_segments(Control *control, GError **error);
