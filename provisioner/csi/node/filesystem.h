/* The filesystem on a volume: recognising, making and growing it. All of these block. */
#pragma once

#include "provisioner/csi/node/task.h"

/* The type to mount `found` as when `wanted` is asked for, or NULL if it will not do. Either may be NULL. */
const char *filesystem_choose(const char *wanted, const char *found);

/* Returns the type to mount task_top() as. A blank one is formatted, unless `forbidden` says why not. */
char *filesystem_prepare(const Task *task, const char *wanted, const char *forbidden, GError **error);

/* Makes the mounted filesystem fill task_top(), if it does not. */
int filesystem_grow(const Task *task, GError **error);
