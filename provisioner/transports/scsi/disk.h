/* The SCSI disk that a hypervisor plugged into this machine, known by what it says of itself. Nothing here
 * needs udev or its links. Errors are GRPC_ERROR. */
#pragma once

#include "lib/base/grpc_status.h"

#include <sys/types.h>

/* Each member that is set must equal the disk's, without the padding. Set `wwid` or `serial`. */
typedef struct {
    const char *vendor;
    const char *model;
    const char *wwid; /* as in sysfs: "naa.5056432d49443031" */
    const char *serial;
} ScsiDiskName;

/* Goes by sysfs alone. NOT_FOUND if there is none, and FAILED_PRECONDITION if there are two. */
int scsi_disk_find(const ScsiDiskName *name, dev_t *ret_device, GError **error);
/* Finds and verifies it, and tries again for that long. A disk that never comes is UNAVAILABLE. */
int scsi_disk_wait(const ScsiDiskName *name, unsigned patience_ms, dev_t *ret_device, GError **error);
/* Also asks the disk itself, since another may have taken its place unseen. FAILED_PRECONDITION if the device
 * is not that disk, or only a partition of it. */
int scsi_disk_verify(const ScsiDiskName *name, dev_t device, GError **error);

/* Writes an attribute of the SCSI device, such as "state" or "rescan". */
int scsi_disk_set(dev_t device, const char *attribute, const char *value, GError **error);
