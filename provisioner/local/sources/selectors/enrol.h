/* Disks that enrol themselves: a blank, unused disk that a class's deviceSelectors match is linked into
 * that class's discovery directory, and from there is a volume like any other. */
#pragma once

#include "provisioner/local/settings.h"

/* `known` holds the Identity of every volume that has an entry, a record or a PV. Such a disk is never
 * linked, nor opened: it may be a tenant's and still blank. */

/* Every disk of the host and what the settings would do with it. Changes nothing; blocks. Each element of
 * the array has: device, size, verdict ("link", "known" or "skip") and reason, and where they apply model,
 * vendor, serial, transport, rotational, identity, class and link. */
json_object *enrol_survey(const Settings *settings, GPtrArray *known, GError **error);

typedef struct Enroller Enroller;

/* `known` is called on the main loop before each pass, and returns a new array or NULL for "not yet". */
Enroller *enroller_new(GPtrArray *(*known)(void *data), void *data);
void enroller_free(Enroller *enroller);

/* Looks at the disks beside the main loop, and links and logs what it should. Cheap to call often: calls
 * are merged, nothing happens without selectors, and a refused disk is not read again until it changes. */
void enroller_run(Enroller *enroller, Settings *settings);
