/* Making and deleting volumes and snapshots, as provisioner/drivers/backend.h describes, on a connected
 * client that no other thread uses. */
#pragma once

#include "provisioner/drivers/truenas/csi/volume.h"

RemoteVolume *nas_csi_create(TruenasClient *client, const CreateRequest *request, GError **error);
RemoteSnapshot *nas_csi_snapshot(TruenasClient *client, const char *name, const char *volume,
                                 json_object *parameters, GError **error);
GPtrArray *nas_csi_list_snapshots(TruenasClient *client, const char *handle, const char *volume,
                                  GError **error);
int nas_csi_destroy(TruenasClient *client, const char *handle, GError **error);
int nas_csi_destroy_snapshot(TruenasClient *client, const char *handle, GError **error);
