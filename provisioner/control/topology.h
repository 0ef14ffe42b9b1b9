/* Where a volume may be made. A segment is a map of the topology labels of one node. No I/O. */
#pragma once

#include "provisioner/control/objects.h"

/* A new segment, or NULL if the driver is not registered on the node or the node lacks one of its labels. */
json_object *topology_of_node(const char *driver, json_object *node, json_object *csi_node);

/* A new array of the segments, sorted and each once. */
json_object *topology_sort(json_object *segments);

/* The segments for a claim that has no selected node, as a new array: the class's allowedTopologies, or else
 * those of the nodes. They begin at one that depends on the claim's name, so that the claims of a StatefulSet
 * spread out and those of one pod stay together. */
json_object *topology_spread(json_object *claim, json_object *class, json_object *of_nodes, GError **error);

/* Whether the class's allowedTopologies let a volume be made for the node. */
bool topology_allows(json_object *class, json_object *node);

/* The nodeAffinity of a PV that those segments reach, or NULL for none. */
json_object *topology_affinity(json_object *segments);
