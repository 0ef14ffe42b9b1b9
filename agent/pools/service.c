#include "agent/pools/service.h"

#include "agent/csi_metrics.h"
#include "agent/metrics.h"
#include "lib/base/text.h"
#include "provisioner/csi/grpc/controller.h"
#include "provisioner/drivers/pool/status.h"
#include "provisioner/local/pv.h"

/* An operation lasts for as long as the cleaner takes. Each wait within it has a limit of its own. */
#define TIMEOUT_USEC (365 * G_TIME_SPAN_DAY)
/* The room is published when it changes. This only restores an object that someone has deleted. */
#define PERIOD_USEC (5 * G_TIME_SPAN_MINUTE)

static void on_changed(void *data)
{
    PoolService *service = data;

    if (service->control)
        control_room_changed(service->control);
}

static void on_erased(const char *class, json_object *receipt, void *data)
{
    metrics_count_erasure(((PoolService *)data)->counters, class, receipt);
}

static int serve_socket(PoolService *service, GError **error)
{
    service->methods = csi_controller_methods(service->csi.driver->volumes);
    service->socket = csi_service_new(
        &(CsiServiceOptions){ service->options->endpoint, POOL_DRIVER, true, &csi__v1__controller__descriptor,
                              service->methods, &service->csi, csi_metrics_observe, service->counters },
        error);
    return service->socket ? 0 : -1;
}

PoolService *pool_service_new(const RunOptions *options, KubeClient *client, Registry *counters,
                              Settings *settings, GError **error)
{
    PoolService *service = g_new(PoolService, 1);
    const char *node = options->node_name ?: g_get_host_name();

    *service =
        (PoolService){ pools_new(&(PoolsOptions){ node, options->state_dir, on_changed, on_erased, service },
                                 settings),
                       client,
                       node,
                       options,
                       counters,
                       pv_label_value(node) };
    service->csi = (CsiController){ driver_find("pool"), service->pools, { client } };
    if (options->endpoint && serve_socket(service, error) < 0) {
        pool_service_free(service);
        return NULL;
    }
    pool_service_configure(service, settings);
    return service;
}

void pool_service_configure(PoolService *service, Settings *settings)
{
    service->has_pools |= settings->pools->len > 0;
    pools_configure(service->pools, settings);
    if (service->control || settings->pools->len == 0 || !service->client || service->socket)
        return;
    const char *namespace = text_from_env("MY_NAMESPACE") ?: kube_client_home(service->client) ?: "default";

    service->control = control_new(
        &(ControlOptions){ &service->csi, POOL_DRIVER, namespace, true, TIMEOUT_USEC, PERIOD_USEC,
                           csi_metrics_observe, service->counters, service->node_name, service->node_value });
}

void pool_service_scan(PoolService *service, const Provisioner *provisioner, bool periodic)
{
    if (!service || service->stopping || !service->has_pools)
        return;
    GPtrArray *tenanted = provisioner_tenanted(provisioner);

    if (tenanted)
        pools_exclude(service->pools, tenanted);
    if (periodic)
        pools_scan(service->pools);
}

char *pool_service_unready(const PoolService *service)
{
    return pools_unready(service->pools) ?: service->control ? control_unready(service->control) : NULL;
}

json_object *pool_service_describe(const PoolService *service)
{
    g_autoptr(json_object) cluster = service->control ? control_describe(service->control) : NULL;

    return pools_describe(service->pools, cluster);
}

void pool_service_stop(PoolService *service)
{
    service->stopping = true;
    pools_stop(service->pools);
    if (service->control)
        control_stop(service->control);
    if (service->socket)
        csi_service_stop(service->socket);
}

bool pool_service_is_idle(const PoolService *service)
{
    return (!service->control || control_is_idle(service->control)) &&
           (!service->socket || csi_service_is_idle(service->socket));
}

void pool_service_free(PoolService *service)
{
    if (!service)
        return;
    g_clear_pointer(&service->control, control_free);
    csi_service_free(service->socket);
    pools_free(service->pools);
    g_free(service->methods);
    g_free(service->node_value);
    g_free(service);
}
