/* The classes' directories: their entries are listed, and their state directories locked and loaded. Each
 * directory has calls of its own, with a deadline, so one that hangs keeps no other waiting. */
#pragma once

#include "provisioner/local/steps.h"

typedef struct Discovery Discovery;

/* At start: locks the state directories and loads their records. A directory that does not exist yet, or does
 * not answer at once, is left to the scans. */
int discovery_start(Provisioner *provisioner, GError **error);
void discovery_scan(Provisioner *provisioner);
/* Takes NULL. Calls that are stuck free what they use themselves. */
void discovery_free(Discovery *discovery);

/* What is wrong with any directory, or NULL. */
const char *discovery_problem(const Provisioner *provisioner);
/* Sets the delay if a directory is what is wrong with the volume, and says whether it did. */
bool discovery_delay(const Volume *volume, Delay *delay);
