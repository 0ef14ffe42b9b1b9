/* What the provisioner knows of the cluster beside its PVs: its Node and the storage classes. */
#pragma once

#include "lib/kube/client.h"
#include "provisioner/local/pv.h"

typedef struct Cluster Cluster;

/* `progress` is called when anything that the functions below report may have changed. */
Cluster *cluster_new(KubeClient *client, const char *node_name, void (*progress)(void *data), void *data);
void cluster_free(Cluster *cluster);

/* Rises when the Node gets another UID or other labels, and when a storage class changes. */
unsigned cluster_changes(const Cluster *cluster);

const Node *cluster_node(const Cluster *cluster);
/* Whether the Node has been read at or after `since`. If not, starts a read: we have no right to watch it. */
bool cluster_confirm_node(Cluster *cluster, gint64 since);
/* Why the last read failed, or NULL. The code is as in KUBE_ERROR. */
const GError *cluster_node_error(const Cluster *cluster);

bool cluster_knows_classes(const Cluster *cluster);
const char *cluster_classes_problem(const Cluster *cluster);
/* Fails if there is no such StorageClass, or its reclaim policy is neither Delete nor Retain. The result
 * lasts until the next call. */
const StorageClass *cluster_storage_class(const Cluster *cluster, const char *name, GError **error);

/* Takes the taint with this key off the Node, once, trying until that is done or forbidden. */
void cluster_remove_taint(Cluster *cluster, const char *key);
