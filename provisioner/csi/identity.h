/* The Identity service. The `self` of its methods is the CsiServiceOptions. */
#pragma once

#include "provisioner/csi/service.h"

extern const CsiMethod csi_identity_methods[];
