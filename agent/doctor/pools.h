/* What pools need of the cluster. No check changes anything. */
#pragma once

#include "lib/base/checks.h"
#include "lib/kube/sync.h"
#include "provisioner/local/settings.h"

/* `settings` are those of a node with pools. With NULL the checks are about all nodes, and a cluster that has
 * neither the CSIDriver nor a class of it gets none. */
void doctor_pools(Checks *checks, KubeSync *sync, const Settings *settings);

/* The CSIStorageCapacities that the agents publish for their pools, from all namespaces. */
json_object *pool_capacities(KubeSync *sync, GError **error);
/* Returns how many nodes have the class's pool. *ret_most is the most room that one of them has. */
unsigned pool_class_room(json_object *capacities, const char *class, uint64_t *ret_most);
