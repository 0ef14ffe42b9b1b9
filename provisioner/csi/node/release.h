/* Unpublishing and unstaging, which need no record: what is mounted says which device it was. */
#pragma once

#include "provisioner/csi/node/operation.h"

int operation_unpublish(VolumeOperation *op, const char *path, GError **error);
int operation_unstage(VolumeOperation *op, const char *path, GError **error);
/* Undoes a stage or publish that failed: the kubelet takes most errors to mean that nothing is left.
 * Returns -1 if the volume stays connected although it should not. */
int operation_undo(VolumeOperation *op, const char *path, bool is_new, const GError *cause);
