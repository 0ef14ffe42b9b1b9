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

/* clang-format off */
static const Metric
    registered = { "diskwarden_csi_registered", METRIC_GAUGE,
        "Whether the kubelet has accepted the driver. Absent on a node that is not of its kind.", { "driver" } },
    unsuited = { "diskwarden_csi_unsuited", METRIC_GAUGE,
        "Whether this node is not of the driver's kind, or lacks the iSCSI initiator that it needs.", { "driver" } },
    volume_count = { "diskwarden_csi_volumes", METRIC_GAUGE, "Volumes that are staged or published.", { "driver" } },
    abnormal = { "diskwarden_csi_abnormal_volumes", METRIC_GAUGE,
        "Volumes that were unhealthy when the kubelet last asked.", { "driver" } };
/* clang-format on */

void csi_metrics_observe(const char *driver, const char *method, GrpcStatus status, double seconds,
                         void *data)
{
    registry_add(data, &calls, 1, driver, method, grpc_status_name(status));
    registry_add(data, &durations, seconds, driver, method);
}

void csi_metrics_add_node(Registry *registry, const CsiNode *node)
{
    g_autoptr(GArray) drivers = csi_node_status(node);

    for (guint i = 0; i < drivers->len; i++) {
        const CsiDriverStatus *driver = &g_array_index(drivers, CsiDriverStatus, i);

        registry_add(registry, &unsuited, driver->state == PLUGIN_UNSUITED, driver->name);
        if (driver->expected)
            registry_add(registry, &registered, driver->state == PLUGIN_REGISTERED, driver->name);
        registry_add(registry, &volume_count, driver->volumes, driver->name);
        registry_add(registry, &abnormal, driver->abnormal, driver->name);
    }
}
