#pragma once

#include "provisioner/drivers/hetzner/client.h"

extern const VolumeOps hetzner_volume_ops;

/* Where a volume goes if its claim has no topology. */
char *hetzner_home_location(Hetzner *hetzner, Call *call, GError **error);
