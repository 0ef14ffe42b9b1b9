/* The stored form of how far a wipe has come. */
#pragma once

#include "cleaner/protocol.h"

/* `started` is when the wipe's first try began, in microseconds since the epoch. */
json_object *checkpoint_to_json(const EraseRequest *request, const char *volume_id, ErasePosition position,
                                int64_t started);

/* If the checkpoint is sound and belongs to this volume, size and spec, sets the request's seed and start and
 * returns true. Whether the disk is still as it was left is for the child to find out. */
bool checkpoint_apply(json_object *checkpoint, const char *volume_id, EraseRequest *request,
                      int64_t *ret_started);

/* A wipe that is stopped notes the device's fingerprint while it still has the claim. The second tells
 * whether the kernel has counted no write since. Both read the device. */
void checkpoint_seal(json_object *checkpoint, int fd);
bool checkpoint_is_sealed(json_object *checkpoint, int fd);

/* The one change that its keeper may make: the volume that was known as `from` is `to` from now on. Another
 * volume's checkpoint, or NULL, is left. */
void checkpoint_rename(json_object *checkpoint, const char *from, const char *to);
