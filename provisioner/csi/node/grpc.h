/* The calls of csi.v1.Node. */
#pragma once

#include "provisioner/csi/grpc/service.h"

/* Their `self` is a NodeService. */
extern const CsiMethod node_methods[];
