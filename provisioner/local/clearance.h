/* The agent's word to a cleaning Job that its wipe is still wanted. A Job's pod can start long after the
 * checks that led to it, and has no credentials to repeat them. So the agent holds a lock on the discovery
 * directory, which both mount, at a place that the wipe's token names. The lock ends with the agent. */
#pragma once

#include "lib/base/error.h"

/* Carries the token to the Job. */
#define CLEARANCE_VARIABLE "DISKWARDEN_WIPE_TOKEN"

typedef struct Clearance Clearance;

/* None of these three waits for the directory. `entry` is a path in it. The word is given as soon as the
 * directory is open, and taken back at once. */
Clearance *clearance_new(const char *entry, const char *token);
void clearance_set(Clearance *clearance, bool given);
void clearance_free(Clearance *clearance);

/* Blocks for a while, in case the agent is restarting. Fails with EPERM if there is no such lock. */
int clearance_await(const char *entry, const char *token, GError **error);
