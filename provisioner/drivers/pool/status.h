/* What `list`, `doctor` and the metrics show of the pools. It comes from memory, and never blocks. */
#pragma once

#include "provisioner/drivers/pool/pools.h"

/* The reasons of the holds of pools and of their volumes. They end with NULL. */
extern const char *const pool_hold_reasons[];

/* A new array, as docs/pools.md describes `pools` in `list --json`. `objects` is from control_describe(), or
 * NULL. */
json_object *pools_describe(Pools *pools, json_object *objects);

/* A new array with an item for each volume and snapshot: `name`, `handle`, `snapshot`, `made` and `released`,
 * and the `pv` and the `spec` of its PV or else `unfit`, which says why it can have none. Fails until each
 * pool has been read. */
json_object *pools_inventory(Pools *pools, GError **error);
