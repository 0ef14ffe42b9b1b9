/* The classes' directories: their entries are listed, and their state directories locked and loaded. */
#pragma once

#include "provisioner/local/inventory.h"

/* At start: locks the state directories and loads their records. A discovery directory that does not exist
 * yet is left to the scans. */
int discovery_start(Provisioner *provisioner, GError **error);
void discovery_scan(Provisioner *provisioner);
