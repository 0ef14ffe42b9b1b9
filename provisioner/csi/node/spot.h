#pragma once

#include "provisioner/csi/node/mount.h"

#define spot_check_propagation mount_check_propagation
