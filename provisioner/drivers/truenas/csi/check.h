/* What `doctor --backend` asks of TrueNAS. */
#pragma once

#include "provisioner/drivers/truenas/csi/volume.h"

int nas_csi_check(TruenasClient *client, const CheckRequest *request, GError **error);
