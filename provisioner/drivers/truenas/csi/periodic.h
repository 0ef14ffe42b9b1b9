/* The snapshots that the server's periodic tasks take. */
#pragma once

#include "provisioner/drivers/truenas/csi/volume.h"

/* A regular expression, for Python and PCRE, that matches their names from after the "@" to the end. */
char *periodic_pattern(TruenasClient *client, GError **error);

/* A task goes on taking snapshots of a deleted zvol, so they would never all expire. Once only such are left,
 * this destroys them, and returns 1. `names` are all that the zvol has. */
int periodic_drop_late(Zvol *zvol, const GPtrArray *names, GError **error);
