/* Follows the Nodes, and removes the local PVs and claims of those that have been gone for long enough. */
#pragma once

#include "provisioner/control/lost/removal.h"

typedef struct {
    const char *const *classes;
    gint64 after_usec;
    /* Told of each step that was taken or refused. */
    void (*stepped)(RemovalStep step, const char *pv_phase, bool failed, void *data);
    void *data;
} LostOptions;

typedef struct Lost Lost;

/* Borrows `sync` and the classes. */
Lost *lost_new(KubeSync *sync, const LostOptions *options);
void lost_free(Lost *lost);

/* Works until `sync` is interrupted. */
void lost_run(Lost *lost);

/* NULL when ready, otherwise a new string that says why not. */
char *lost_unready(const Lost *lost);
/* How many PVs have no node. */
unsigned lost_count(const Lost *lost);
