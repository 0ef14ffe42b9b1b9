/* Deleting volumes and snapshots, as provisioner/drivers/volume_ops.h describes, on a connected client. */
#pragma once

#include "provisioner/drivers/truenas/csi/volume.h"

int nas_csi_destroy(TruenasClient *client, const char *handle, GError **error);
int nas_csi_destroy_snapshot(TruenasClient *client, const char *handle, GError **error);

/* For a zvol that was read with its export, whatever deleteStrategy says. */
int zvol_destroy_volume(Zvol *zvol, GError **error);
