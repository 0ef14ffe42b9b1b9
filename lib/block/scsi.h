/* SCSI's vital product data: the kernel's copy of it, and the disk's present answer. */
#pragma once

#include "lib/base/error.h"

/* The unit serial number from the copy in the disk's sysfs directory; *ret_serial is NULL if it has none. */
int scsi_serial(const char *disk_dir, char **ret_serial, GError **error);

/* What a page 0x80 or 0x83 says about the logical unit itself, without what describes the path to it. */
GBytes *scsi_unit_names(const uint8_t *page, size_t length);

/* The kernel reads those pages once, and a target can put another LUN in the same place afterwards. Fails
 * with ESTALE if the open device now answers otherwise. Does nothing where there is no copy to compare. */
int scsi_confirm(int fd, const char *disk_dir, const char *node, GError **error);
