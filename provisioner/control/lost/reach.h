/* Which nodes a local PV belongs to or can be used from. No I/O. In doubt, a node reaches it. */
#pragma once

#include "lib/base/json.h"

/* The borrowed node names and hostnames that a local PV is tied to. Empty if its affinity names none: such
 * a PV has no node that could be lost. `ret_open` tells whether a term could match yet other nodes. */
GPtrArray *reach_homes(json_object *pv, bool *ret_open);

/* Whether the node is one of the PV's homes, by name or by hostname label, or matches a term. */
bool reach_from(json_object *pv, const char *node, json_object *labels);
