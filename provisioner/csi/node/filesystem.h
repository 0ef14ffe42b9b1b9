/* The filesystem on a volume: recognising, making and growing it. All of these block. */
#pragma once

#include "provisioner/csi/node/operation.h"

/* The type to mount `found` as when `wanted` is asked for, or NULL if it will not do. Either may be NULL. */
const char *filesystem_choose(const char *wanted, const char *found);

/* Finds the type to mount operation_top() as. A blank one is formatted, unless `forbidden` says why not.
 * Returns 1 if it was. */
int filesystem_prepare(const VolumeOperation *op, const char *wanted, const char *forbidden, char **ret_type,
                       GError **error);

/* Makes the mounted filesystem fill operation_top(), if it does not. */
int filesystem_grow(const VolumeOperation *op, GError **error);
