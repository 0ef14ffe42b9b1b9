/* One volume's sessions and disks on this node. All of these block. */
#pragma once

#include "lib/iscsi/paths.h"
#include "provisioner/drivers/truenas/csi/context.h"

typedef struct {
    LunAddress address;
    GPtrArray *all_disks, *all_sessions;
    GPtrArray *disks;    /* those of them at the address */
    GPtrArray *sessions; /* and those with its target */
} NodePaths;

void node_paths_clear(NodePaths *paths);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(NodePaths, node_paths_clear)

/* Goes by the volume's context. For one that democratic-csi staged there is none, and it goes by the device
 * or else the handle; the address then has no target if that leads nowhere. Needs node_paths_clear() even if
 * it fails. */
int node_paths_find(const NodeVolume *volume, dev_t device, NodePaths *paths, GError **error);
/* Reads the kernel's side again. It is a PathsLook. */
const GPtrArray *node_paths_read(void *data, GError **error);

/* Fails with FAILED_PRECONDITION unless the device is one of the paths, or their map, and is the right LUN.
 */
int node_paths_verify(const NodePaths *paths, dev_t device, GError **error);
/* Flushes, removes the map, logs out and forgets the node records. Refuses a LUN that is in use. */
int node_paths_close(const NodePaths *paths, GError **error);
