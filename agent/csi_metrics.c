#include "agent/csi_metrics.h"

#include "lib/net/grpc_wire.h"

const double csi_duration_buckets[] = { 0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 0 };

static const Metric calls = {
    "diskwarden_csi_calls_total", METRIC_COUNTER, "CSI calls that have ended.", { "driver", "method", "code" }
};
static const Metric durations = { "diskwarden_csi_call_duration_seconds",
                                  METRIC_HISTOGRAM,
                                  "How long they took.",
                                  { "driver", "method" },
                                  csi_duration_buckets };

void csi_metrics_observe(const char *driver, const char *method, GrpcStatus status, double seconds,
                         void *data)
{
    registry_add(data, &calls, 1, driver, method, grpc_status_name(status));
    registry_add(data, &durations, seconds, driver, method);
}
