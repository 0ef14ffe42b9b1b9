/* LUKS volumes, through the cryptsetup program. */
#pragma once

#include "provisioner/csi/node/task.h"

#define LUKS_SECRET_KEY "encryption-passphrase"

/* These two read sysfs alone. NULL unless the device is a LUKS mapping. */
char *luks_name(const BlockDevice *device);
/* The disk under a mapping, or 0 if that is gone. */
dev_t luks_disk(const BlockDevice *mapping);
/* The mapping on a disk, or NULL. */
BlockDevice *luks_mapping(dev_t disk);

/* If the secrets or the record say that the volume is encrypted, sets the task's mapping. A blank disk gets a
 * header, unless `forbidden` says why not. */
int luks_unlock(Task *task, const char *forbidden, GError **error);
/* Makes the task's mapping fill its disk. */
int luks_grow(const Task *task, GError **error);
/* Closes the mapping on the disk. With none there, closes the one of that name if its disk is gone. */
int luks_close(dev_t disk, const char *name, GError **error);
