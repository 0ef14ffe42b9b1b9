/* The partition maps, LVM volumes and md arrays that a tenant leaves active on a Block volume
 * (lib/block/stack.h), and that would keep it on this node. */
#pragma once

#include "provisioner/csi/node/operation.h"

/* Removes them from the volume's disk, or from the LUKS mapping on that, and erases nothing. They may also
 * lie on other volumes of the driver that the kubelet has asked to release. */
int operation_remove_leftovers(const VolumeOperation *op, dev_t disk, const BlockDevice *mapping,
                               GError **error);

/* Any thread may be reading the settings that this replaces. NULL drops them. */
void node_service_set_settings(NodeService *service, Settings *settings);
