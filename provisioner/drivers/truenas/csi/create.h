/* Making volumes and snapshots, as provisioner/drivers/volume_ops.h describes, on a connected client. */
#pragma once

#include "provisioner/drivers/truenas/csi/volume.h"

RemoteVolume *nas_csi_create(TruenasClient *client, Call *call, const CreateRequest *request, GError **error);
RemoteSnapshot *nas_csi_snapshot(TruenasClient *client, Call *call, const char *name, const char *volume,
                                 json_object *parameters, GError **error);
