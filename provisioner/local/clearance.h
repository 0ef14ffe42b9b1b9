/* The agent's word to a cleaning Job that its wipe is still wanted. A Job's pod can start long after the
 * checks that led to it, and has no credentials to repeat them. So the agent holds a lock on the discovery
 * directory, which both mount, at a place that the wipe's token names. The lock ends with the agent. */
#pragma once

#include "lib/base/error.h"

/* The variable that carries the token to the Job. */
#define CLEARANCE_VARIABLE "DISKWARDEN_WIPE_TOKEN"

/* Returns a descriptor that holds the lock, or -1. `entry` is a path in the discovery directory. */
int clearance_give(const char *entry, const char *token);

/* Blocks for a while, in case the agent is restarting. Fails with EPERM if there is no such lock. */
int clearance_await(const char *entry, const char *token, GError **error);
