/* The series of CSI calls, which the agent and the controller both have. */
#pragma once

#include "agent/serve/registry.h"
#include "provisioner/csi/service.h"

/* From a cached answer to a copy that takes minutes. */
extern const double csi_duration_buckets[];

/* Its data is a Registry. */
CsiObserver csi_metrics_observe;
