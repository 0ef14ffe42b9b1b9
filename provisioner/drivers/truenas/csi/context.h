/* What a node is told of a volume: democratic-csi's volume attributes and node-stage secrets. No I/O. */
#pragma once

#include "provisioner/drivers/node_ops.h"
#include "provisioner/transports/iscsi/iscsi.h"

/* Start from { 0 }, and clear the LUN whether or not this succeeds. */
int lun_address_parse(const NodeVolume *volume, IscsiLun *lun, GError **error);

/* The secrets named node-db.KEY as lines of open-iscsi's node record. No error holds a value. */
char *node_record_lines(json_object *secrets, json_object *context, GError **error);
