/* An admin's orders for the volumes of pools. Each looks at all of the cluster's PVs, beside the main loop,
 * and then answers the call. */
#pragma once

#include "agent/control_socket.h"
#include "agent/pools/service.h"

/* The answer has `node`, and in `volumes` a row for each that lacked its PV: name, pv, claim, action and
 * note. */
void pool_orders_recover(PoolService *service, ControlCall *call, bool dry_run);
/* Returns false, and leaves the call alone, unless the name is that of a pool's volume, its handle or its PV.
 */
bool pool_orders_release(PoolService *service, ControlCall *call, const char *name, ReleaseOrder order);
