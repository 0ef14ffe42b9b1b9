#pragma once

#include "provisioner/drivers/truenas/csi/volume.h"

/* RemoteVolumes. */
GPtrArray *nas_csi_list_volumes(TruenasClient *client, GError **error);
