/* The running agent: the parts that `diskwarden run` wires together. */
#pragma once

#include "agent/options.h"
#include "agent/pools/service.h"
#include "agent/triggers.h"
#include "lib/config/reloader.h"
#include "provisioner/csi/node/plugins.h"
#include "provisioner/local/provisioner.h"
#include "provisioner/local/sources/luns/luns.h"
#include "provisioner/local/sources/selectors/linker.h"

typedef struct {
    RunOptions options;
    Daemon daemon;
    Settings *settings;
    Reloader *reloader;
    ConfigSource *config; /* that of the settings */
    bool config_refused;  /* the config on disk is not the one in use */
    KubeClient *client;   /* NULL when standalone */
    Provisioner *provisioner;
    DiskLinker *linker;
    Luns *luns;
    PoolService *pools;
    CsiNode *csi;
    Triggers *triggers;
    guint scan_timer;
    GPtrArray *control_servers;
} Agent;

/* NULL when ready, otherwise a new string that says why not. */
static inline char *agent_unready(const Agent *agent)
{
    return provisioner_unready(agent->provisioner) ?: pool_service_unready(agent->pools) ?: csi_node_unready(agent->csi);
}
