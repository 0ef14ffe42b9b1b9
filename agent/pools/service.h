/* The agent's pools, and the control loops or the socket through which claims reach them. Without a pool in
 * the config it does nothing. Main loop only. */
#pragma once

#include "agent/options.h"
#include "provisioner/control/control.h"
#include "provisioner/csi/grpc/service.h"
#include "provisioner/drivers/pool/pools.h"
#include "provisioner/local/provisioner.h"

typedef struct {
    Pools *pools;
    KubeClient *client; /* NULL when standalone */
    const char *node_name;

    /* Private. */
    const RunOptions *options;
    Registry *counters;
    char *node_value;
    CsiController csi;
    Control *control; /* from when the config first has a pool */
    CsiMethod *methods;
    CsiService *socket; /* in place of that, with --endpoint */
    bool has_pools, stopping;
} PoolService;

/* All is borrowed. It fails only for the socket. */
PoolService *pool_service_new(const RunOptions *options, KubeClient *client, Registry *counters,
                              Settings *settings, GError **error);
void pool_service_configure(PoolService *service, Settings *settings);
/* The provisioner says which disks are PVs. If `periodic`, the pools look at their disks too. */
void pool_service_scan(PoolService *service, const Provisioner *provisioner, bool periodic);

/* NULL when ready, otherwise a new sentence. */
char *pool_service_unready(const PoolService *service);
/* A new array, as pools_describe() gives it. */
json_object *pool_service_describe(const PoolService *service);

void pool_service_stop(PoolService *service);
bool pool_service_is_idle(const PoolService *service);
/* It must be idle, as must all work. Accepts NULL. */
void pool_service_free(PoolService *service);
