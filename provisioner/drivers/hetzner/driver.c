#include "provisioner/drivers/driver.h"
#include "provisioner/drivers/hetzner/names.h"

#define REGION "topology.kubernetes.io/region"

extern const VolumeOps hetzner_volume_ops;
extern const NodeOps hetzner_node_ops;

const Driver hetzner_driver = {
    .name = "hetzner",
    .csi_name = "csi.hetzner.cloud",
    .volumes = &hetzner_volume_ops,
    .node = &hetzner_node_ops,
    .signs = (const DiskSign[]){ { "a Hetzner Cloud volume", { .vendor = "HC", .model = "Volume*" }, true },
                                 { 0 } },
    .replaces = { .image = "/hcloud-csi-driver", .socket = "socket", .secret_key = "token" },
    .checks = { .topology_keys = { HETZNER_LOCATION_KEY, REGION },
                .node_labels = { { HETZNER_LOCATION_KEY, REGION } } },
};
