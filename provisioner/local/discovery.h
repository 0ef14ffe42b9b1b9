/* The discovery directories: their state directories, the scans that find their entries, and the events that
 * are a reason to look again. */
#pragma once

#include "provisioner/local/inventory.h"

/* At start: locks the state directories and loads their records. A discovery directory that does not exist
 * yet is left to the scans. */
int discovery_attach(Provisioner *provisioner, GError **error);

/* Reasons to look again: at everything, at one entry (or all, if `name` is NULL), at a device, at mounts. */
void provisioner_scan(Provisioner *provisioner);
void provisioner_entry_changed(Provisioner *provisioner, const char *directory, const char *name);
void provisioner_device_changed(Provisioner *provisioner, dev_t devno);
void provisioner_mounts_changed(Provisioner *provisioner);
