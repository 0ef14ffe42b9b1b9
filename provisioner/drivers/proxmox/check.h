/* What `doctor --backend` asks of Proxmox. */
#pragma once

#include "provisioner/drivers/volume_ops.h"

int proxmox_check(void *data, Call *call, const CheckRequest *request, GError **error);
