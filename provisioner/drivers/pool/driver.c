#include "provisioner/drivers/driver.h"
#include "provisioner/drivers/pool/names.h"

extern const VolumeOps pool_volume_ops;
extern const NodeOps pool_node_ops;

const Driver pool_driver = {
    .name = "pool",
    .csi_name = POOL_DRIVER,
    .volumes = &pool_volume_ops,
    .node_label = POOL_NODE_LABEL,
    .node = &pool_node_ops,
    .checks = { .topology_keys = { POOL_NODE_LABEL },
                .parameter = POOL_PARAMETER,
                .publishes_capacity = true },
};
