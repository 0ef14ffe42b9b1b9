/* Devices that are not this node's to take, however blank they are. */
#pragma once

#include "provisioner/local/sources/selectors/disk.h"

/* What the device is, such as "a Linode volume", or NULL for a disk of the node's own. */
const char *foreign_kind(const Disk *disk);
