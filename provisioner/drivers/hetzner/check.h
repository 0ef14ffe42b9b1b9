/* What `doctor --backend` asks of Hetzner. */
#pragma once

#include "provisioner/drivers/volume_ops.h"

int hetzner_check(void *self, Call *call, const CheckRequest *request, GError **error);
