/* LUKS volumes, through the cryptsetup program. */
#pragma once

#include "provisioner/csi/node/operation.h"

/* If the secrets or the record say that the volume is encrypted, sets the operation's mapping. A blank disk
 * gets a header, unless `forbidden` says why not. */
int luks_unlock(VolumeOperation *op, const char *forbidden, GError **error);
/* Makes the operation's mapping fill its disk. */
int luks_grow(const VolumeOperation *op, GError **error);
/* Closes the mapping on the disk. With none there, closes the one of that name if its disk is gone. */
int luks_close(dev_t disk, const char *name, GError **error);
