/* The series of CSI: of calls, which the agent and the controller both have, and of a node's drivers. */
#pragma once

#include "lib/daemon/registry.h"
#include "provisioner/csi/node/plugins.h"

/* From a cached answer to a copy that takes minutes. */
extern const double csi_duration_buckets[];

/* Its data is a Registry. */
CsiObserver csi_metrics_observe;

void csi_metrics_add_node(Registry *registry, const CsiNode *node);
