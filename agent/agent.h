/* The running agent: the parts that `diskwarden run` wires together. */
#pragma once

#include "agent/config/reload.h"
#include "agent/control_socket.h"
#include "agent/options.h"
#include "agent/triggers.h"
#include "provisioner/csi/node/node.h"
#include "provisioner/local/provisioner.h"
#include "provisioner/local/sources/luns/luns.h"
#include "provisioner/local/sources/selectors/linker.h"

typedef struct {
    RunOptions options;
    Daemon daemon;
    Settings *settings;
    ConfigReloader *reloader;
    bool config_refused; /* the config on disk is not the one in use */
    KubeClient *client;  /* NULL when standalone */
    Provisioner *provisioner;
    DiskLinker *linker;
    bool linking_due;
    Luns *luns;
    CsiNode *csi;
    Triggers *triggers;
    guint scan_timer;
    GPtrArray *control_servers;
} Agent;

/* NULL when ready, otherwise a new string that says why not. */
static inline char *agent_unready(const Agent *agent)
{
    return provisioner_unready(agent->provisioner) ?: csi_node_unready(agent->csi);
}

/* metrics.c. Each `void *` is an Agent. */
void metrics_init(Agent *agent);
void metrics_count_request(const char *verb, const char *resource, int status, double seconds, void *agent);
void metrics_count_offer(const Volume *volume, double seconds, void *agent);
void metrics_count_wipe(const WipeOutcome *outcome, void *agent);
void metrics_count_reload(Agent *agent, bool accepted);
void metrics_add_gauges(Registry *gauges, void *data);
/* The line that `systemctl status` shows. */
void metrics_summarize(GString *line, void *data);

/* requests.c: what `list` and `release` ask of the agent */
void requests_handle(ControlCall *call, json_object *request, void *agent);
/* The document of `list --json`, without the host's disks. */
json_object *requests_listing(const Provisioner *provisioner, const char *node_name);
