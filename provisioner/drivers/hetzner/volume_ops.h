#pragma once

#include "provisioner/drivers/hetzner/create.h"

extern const VolumeOps hetzner_volume_ops;
