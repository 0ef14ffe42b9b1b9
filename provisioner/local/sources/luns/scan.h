/* Looks for what has changed under the LUNs: the records of an earlier run, links and sessions. Each
 * directory has work of its own, so one that hangs stalls only its LUNs. Private to this directory. */
#pragma once

#include "provisioner/local/sources/luns/lun.h"

/* A table for `state_dirs` or `link_dirs`. */
GHashTable *lun_places_new(void);

/* Reads the state directories that have not been read. */
void luns_load(Luns *luns);
/* Looks at the sessions and links that may have changed, and at a few more in turn. */
void luns_scan(Luns *luns);
/* The sessions alone. */
void luns_scan_sessions(Luns *luns);
