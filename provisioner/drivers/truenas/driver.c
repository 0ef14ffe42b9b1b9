#include "provisioner/drivers/driver.h"
#include "provisioner/drivers/truenas/command.h"

extern const VolumeOps truenas_volume_ops;
extern const NodeOps truenas_node_ops;
extern const LunServerOps truenas_lun_server;

/* LUN lists attach such disks too. */
static const DiskSign signs[] = {
    { "a TrueNAS LUN", { .vendor = "TrueNAS" } },
    { "a TrueNAS LUN", { .vendor = "FreeNAS" } },
    { 0 },
};

const Driver truenas_driver = {
    .name = "truenas",
    .csi_name = "org.democratic-csi.iscsi",
    .volumes = &truenas_volume_ops,
    .node = &truenas_node_ops,
    .command = truenas_command,
    .command_summary = "Create, list, resize and delete volumes on TrueNAS",
    .lun_server = &truenas_lun_server,
    .signs = signs,
    .replaces.block_file = "block_device",
    .replaces.secret_key = "driver-config-file.yaml",
    .checks.needs_iscsid = true,
};
