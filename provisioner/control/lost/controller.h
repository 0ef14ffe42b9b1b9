/* Follows the Nodes, and removes the local PVs and claims of those that have been gone for long enough.
 *
 * Replicas leave the removals to the one that holds their Lease. That only saves requests: one that has no
 * namespace, or cannot use the Lease, works on its own. */
#pragma once

#include <glib.h>

typedef struct {
    char **classes;
    gint64 after_usec;
    const char *kubeconfig; /* NULL for the pod's service account */
    const char *listen;
} NodeCleanupOptions;

/* Runs as a daemon, and returns the exit status. */
int node_cleanup_run(const NodeCleanupOptions *options);
