/* Follows the Nodes, and removes the local PVs and claims of those that have been gone for long enough. */
#pragma once

#include "provisioner/control/lost/removal.h"

typedef struct {
    const char *const *classes;
    gint64 after_usec;
    /* Replicas leave the removals to the one that holds their Lease in this namespace. That only saves
     * requests: with no namespace, or a Lease that cannot be used, each works on its own. */
    const char *lease_namespace;
    /* Told of each step that was taken or refused. */
    void (*stepped)(RemovalStep step, const char *pv_phase, bool failed, void *data);
    void *data;
} NodeCleanupOptions;

typedef struct NodeCleanup NodeCleanup;

/* Borrows the client and the classes. */
NodeCleanup *node_cleanup_new(KubeClient *client, const NodeCleanupOptions *options);
/* Begins nothing more. It is idle once a write that is under way has its answer. */
void node_cleanup_stop(NodeCleanup *cleanup);
bool node_cleanup_is_idle(const NodeCleanup *cleanup);
/* Once it is stopped and idle. It releases the Lease, so not from a callback of the main loop. */
void node_cleanup_free(NodeCleanup *cleanup);

/* NULL when ready, otherwise a new string that says why not. */
char *node_cleanup_unready(const NodeCleanup *cleanup);
/* How many PVs have no node. */
unsigned node_cleanup_count(const NodeCleanup *cleanup);
