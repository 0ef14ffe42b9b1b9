/* The operations of VolumeOps that take space from a pool. `self` is the Pools. */
#pragma once

#include "provisioner/drivers/pool/pool.h"
#include "provisioner/drivers/volume_ops.h"

RemoteVolume *pool_create(void *self, Call *call, const CreateRequest *request, GError **error);
int pool_expand(void *self, Call *call, const char *text, SizeRange range, bool block, uint64_t *ret_size,
                GError **error);
RemoteSnapshot *pool_snapshot(void *self, Call *call, const char *given, const char *source,
                              json_object *parameters, GError **error);

/* The class's pool, from its parameter in any letter case, as a new string; or NULL. */
char *pool_named_by(json_object *parameters);
/* The node's segment. */
json_object *pool_topology(const char *node_name);
RemoteVolume *pool_remote_volume(const Pools *pools, const Pool *pool, const Group *group,
                                 const LogicalVolume *volume);
RemoteSnapshot *pool_remote_snapshot(const Group *group, const LogicalVolume *snapshot);
