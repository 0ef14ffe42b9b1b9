/* Finding and removing what a create or a snapshot left, as provisioner/drivers/volume_ops.h describes, on a
 * connected client. */
#pragma once

#include "provisioner/drivers/truenas/csi/volume.h"

GPtrArray *nas_csi_find(TruenasClient *client, const char *name, GError **error);
int nas_csi_discard(TruenasClient *client, const char *name, json_object *parameters, bool whole,
                    GError **error);
int nas_csi_discard_snapshot(TruenasClient *client, const char *name, const char *volume, GError **error);
