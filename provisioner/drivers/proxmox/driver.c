#include "provisioner/drivers/driver.h"
#include "provisioner/drivers/proxmox/names.h"

extern const VolumeOps proxmox_volume_ops;
extern const NodeOps proxmox_node_ops;

const Driver proxmox_driver = {
    .name = "proxmox",
    .csi_name = "csi.proxmox.sinextra.dev",
    .volumes = &proxmox_volume_ops,
    .most_per_class = 3,
    .node = &proxmox_node_ops,
    /* "PVC-ID" in ASCII, and then the slot. */
    .signs = (const DiskSign[]){ { "a Proxmox CSI volume", { .wwid = "naa.5056432d4944*" }, true }, { 0 } },
    .replaces.image = "/proxmox-csi-",
    .replaces.secret_key = "config.yaml",
    .checks.topology_keys = { PROXMOX_REGION_KEY, PROXMOX_ZONE_KEY },
    .checks.node_labels = { { PROXMOX_REGION_KEY, "topology.proxmox.sinextra.dev/region" },
                            { PROXMOX_ZONE_KEY, "topology.proxmox.sinextra.dev/node" } },
    .checks.parameter = "storage",
    .checks.unsupported = { "replicate" },
    .checks.publishes_capacity = true,
};
