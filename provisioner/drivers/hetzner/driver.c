#include "provisioner/drivers/driver.h"
#include "provisioner/drivers/hetzner/names.h"

#define REGION "topology.kubernetes.io/region"

extern const Backend hetzner_backend;
extern const NodeDriver hetzner_node_driver;

const Driver hetzner_driver = {
    .name = "hetzner",
    .csi_name = "csi.hetzner.cloud",
    .volumes = &hetzner_backend,
    .node = &hetzner_node_driver,
    .signs = (const DiskSign[]){ { "a Hetzner Cloud volume", { .vendor = "HC", .model = "Volume*" }, true },
                                 { 0 } },
    .replaces = { .image = "/hcloud-csi-driver", .socket = "socket" },
    .checks = { .topology_keys = { HETZNER_LOCATION_KEY, REGION },
                .node_labels = { { HETZNER_LOCATION_KEY, REGION } } },
};
