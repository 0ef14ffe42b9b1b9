/* What a node is told of a volume: democratic-csi's volume attributes, node-stage secrets and node options.
 * No I/O. */
#pragma once

#include "provisioner/drivers/node_ops.h"
#include "provisioner/transports/iscsi/iscsi.h"

/* In the publish context: what node_options_read() has made of the driver's config. */
#define NODE_OPTIONS_KEY "nodeOptions"

/* Start from { 0 }, and clear the LUN whether or not this succeeds. */
int lun_address_parse(const NodeVolume *volume, IscsiLun *lun, GError **error);

/* NodeOps' `tune`, `mount_flags` and `check_options`. */
int context_tune(const NodeVolume *volume, const char *fs_type, GPtrArray *mkfs, GPtrArray *mount,
                 GError **error);
int context_mount_flags(const NodeVolume *volume, GPtrArray *mount, GError **error);
int context_check_options(const NodeVolume *volume, const char *fs_type, CheckMode *mode, GPtrArray *options,
                          GError **error);

/* The secrets named node-db.KEY as lines of open-iscsi's node record. No error holds a value. */
char *node_record_lines(json_object *secrets, json_object *context, GError **error);
