/* The checks that stand before every mkfs and luksFormat. */
#pragma once

#include "lib/block/content.h"
#include "provisioner/csi/node/task.h"

/* What libblkid finds on task_top(). */
int blank_probe(const Task *task, Content *ret_content, GError **error);

/* False also if they cannot be read. */
bool blank_ends_are_zero(const OpenDevice *opened);

/* Fails unless task_top() is unused, readable, still the volume, and still holds what `seen` says: nothing,
 * or a format of ours that was cut short. */
int blank_confirm(const Task *task, const Content *seen, GError **error);
