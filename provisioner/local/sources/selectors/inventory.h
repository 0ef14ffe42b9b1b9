/* The host's whole disks, from sysfs, /dev/disk and, where there is one, udev's database. */
#pragma once

#include "provisioner/local/sources/selectors/disk.h"

/* An array of Disk in the order of their names. Opens no device, but may block. */
GPtrArray *inventory_read(GError **error);
