/* Signs that a process still works in a directory, for an agent that cannot see the pods' mounts. */
#pragma once

#include "lib/base/error.h"

/* Fails with EBUSY if a file in the tree is open, or if anything in it changed in the last `quiet_usec`.
 * Blocks while it walks the tree. */
int activity_check(const char *path, uint64_t quiet_usec, GError **error);
