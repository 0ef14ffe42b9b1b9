/* Which node serves an object, for a driver whose volumes are on the nodes. A field selector cannot find a
 * claim by its selected node, so the controller copies that into a label, and each agent watches its own.
 * `key` is the driver's `node_label`, which the kubelet also puts on each Node. These are the decisions, and
 * are pure. */
#pragma once

#include "provisioner/control/objects.h"

/* The one value of `key` that the PV's affinity asks for, or NULL. */
const char *route_of_volume(const char *key, json_object *pv);

/* Whether two handles are of the same storage, which is what comes before the slash. */
bool route_handles_are_akin(const char *handle, const char *other);

/* The name of a node for a claim that binds at once, or NULL if none has room. The chance of each is in
 * proportion to its room, so that a burst of claims spreads out before any figure is new. `dice` is from 0
 * to 1. *ret_most is the most room that any node has. `nodes` are those with an agent. */
const char *route_choose_node(const char *key, json_object *claim, json_object *class,
                              json_object *capacities, json_object *nodes, double dice, uint64_t *ret_most);
