/* Checking and repairing a volume's filesystem. All of these block. */
#pragma once

#include "provisioner/csi/node/operation.h"

/* For before operation_top() is mounted for writing. Makes the repairs that need no judgement, or runs the
 * check that the driver asks for, however long that takes. A device that is in use is left alone. */
int filesystem_check(VolumeOperation *op, const char *type, GError **error);

/* If an error of mount_device() speaks of damage, makes it one like that of a failed check: it gives the
 * command for a repair by hand, and its status keeps the device connected for that. Returns -1. */
int filesystem_explain_damage(VolumeOperation *op, const char *type, GError **error);

/* Whether the filesystem that is mounted from the device has noted errors that no check has cleared. Only
 * ext2, ext3 and ext4 go on working with such a note. */
bool filesystem_has_errors(const char *type, dev_t device);
/* What to do about those, as the end of a sentence. */
#define ERRORS_REMEDY                                                                                        \
    "delete every pod that uses the volume, and e2fsck repairs it before the next one starts (unless the "   \
    "driver's config turns that off)"
