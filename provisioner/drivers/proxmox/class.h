/* The parameters of a storage class, which are also a volume's attributes. No I/O. */
#pragma once

#include "lib/base/json.h"

/* Checks them and returns them in the spelling that every version of the old driver reads, without the keys
 * that mean nothing. `stored` ones come from a PV and cannot be corrected, so there a flag that the old
 * driver took for false is false. INVALID_ARGUMENT otherwise. */
json_object *proxmox_class_read(json_object *parameters, bool stored, GError **error);

/* The back end's `reads_parameter`. */
bool proxmox_class_reads(void *self, const char *key, bool of_snapshot);

/* These take what proxmox_class_read() returned. */
bool proxmox_class_flag(json_object *class, const char *key);
char *proxmox_class_drive(json_object *class, const char *volid, unsigned slot, bool read_only);
void proxmox_class_tune(json_object *class, const char *fs_type, GPtrArray *mkfs, GPtrArray *mount);
