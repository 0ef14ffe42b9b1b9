/* The process between the agent and an external command. */
#pragma once

#include "lib/base/error.h"

#define DEVICE_VARIABLE "LOCAL_PV_BLKDEVICE"

/* Returns only when the command and all its descendants are gone. They are killed when the command itself
 * ends, on SIGTERM, and when `parent` or the caller dies. Returns an exit status as a shell would.
 *
 * While the processes with `tag` write to the page cache, it prints a NUL byte now and then. */
int supervise(int parent, uint64_t tag, char **argv);
