/* Starts the agent's parts, passes events between them, and stops them. */
#include "agent/agent.h"
#include "agent/commands/commands.h"
#include "agent/config/config.h"
#include "agent/csi_metrics.h"
#include "agent/daemon.h"
#include "provisioner/local/state_dirs.h"

#include <glib-unix.h>
#include <malloc.h>
#include <signal.h>

static void watch_directories(Agent *agent)
{
    g_autoptr(GPtrArray) dirs = g_ptr_array_new();

    for (guint i = 0; i < agent->settings->classes->len; i++)
        g_ptr_array_add(dirs, ((VolumeClass *)agent->settings->classes->pdata[i])->mount_dir);
    g_ptr_array_add(dirs, NULL);
    triggers_watch(agent->triggers, (const char *const *)dirs->pdata);
}

static void on_entry(const char *directory, const char *name, void *data)
{
    provisioner_entry_changed(((Agent *)data)->provisioner, directory, name);
}

static void on_device(dev_t devno, void *data)
{
    Agent *agent = data;

    agent->enrol_due = true;
    provisioner_device_changed(agent->provisioner, devno);
}

static void on_mounts(void *data)
{
    provisioner_mounts_changed(((Agent *)data)->provisioner);
}

static gboolean on_scan(void *data)
{
    Agent *agent = data;

    agent->enrol_due = true;
    watch_directories(agent);
    provisioner_scan(agent->provisioner);
    (void)malloc_trim(0);
    return G_SOURCE_CONTINUE;
}

static void on_reloaded(Settings *settings, void *data)
{
    Agent *agent = data;

    agent->config_refused = !settings;
    metrics_count_reload(agent, settings != NULL);
    if (!agent->stopping)
        notifier_reloaded(agent->notifier, settings != NULL);
    if (!settings || agent->stopping)
        return;
    settings_unref(agent->settings);
    agent->settings = settings_ref(settings);
    agent->enrol_due = true;
    watch_directories(agent);
    provisioner_configure(agent->provisioner, settings);
    luns_configure(agent->luns, settings);
    csi_node_configure(agent->csi, settings);
}

/* Disks enrol only once it is known which of them are volumes already. */
static void on_settled(void *data)
{
    Agent *agent = data;

    if (agent->enrol_due && !agent->stopping) {
        g_autoptr(GPtrArray) volumes = provisioner_volumes(agent->provisioner);

        relinker_run(agent->relinker, agent->settings, volumes);
        enroller_run(agent->enroller, agent->settings);
    }
    agent->enrol_due = false;
    luns_review(agent->luns);
}

static GPtrArray *known_identities(void *data)
{
    Agent *agent = data;
    GPtrArray *identities = agent->stopping ? NULL : provisioner_identities(agent->provisioner);

    agent->enrol_due |= !identities;
    return identities;
}

/* A server in a directory that was replaced is kept: an order may still wait for its answer. */
static void on_locked(const char *dir, void *data)
{
    Agent *agent = data;
    g_autoptr(GError) error = NULL;
    ControlServer *server = control_server_new(dir, requests_handle, agent, &error);

    if (server)
        g_ptr_array_add(agent->control_servers, server);
    else
        log_warning("`diskwarden list` and `release` cannot reach the agent: %s", error->message);
}

static char *why_reserved(dev_t devno, bool is_new, void *data)
{
    return csi_node_claim(((Agent *)data)->csi, devno, is_new);
}

char *agent_unready(const Agent *agent)
{
    return provisioner_unready(agent->provisioner) ?: csi_node_unready(agent->csi);
}

static char *why_unready(void *agent)
{
    return agent_unready(agent);
}

static gboolean on_hangup(void *data)
{
    notifier_reloading();
    config_reloader_force(((Agent *)data)->reloader);
    return G_SOURCE_CONTINUE;
}

/* Returns the exit status of a start that failed. */
static int start(Agent *agent, GError **error)
{
    static const HttpdHandlers routes = { metrics_render, why_unready };
    static const TriggerHandlers triggers = { on_entry, on_device, on_mounts };
    const RunOptions *options = &agent->options;

    agent->reloader = config_reloader_new(options->config ?: config_default_path(), options->config_sync_usec,
                                          on_reloaded, agent, &agent->settings, error);
    if (!agent->reloader)
        return EXIT_USAGE;
    if (!options->standalone) {
        agent->client = kube_client_new(options->daemon.kubeconfig, error);
        if (!agent->client)
            return EXIT_USAGE;
        kube_client_observe(agent->client, metrics_count_request, agent);
    }
    agent->httpd = httpd_new(options->daemon.listen, options->daemon.metrics_path, &routes, agent, error);
    if (!agent->httpd)
        return EXIT_FAILURE;
    agent->triggers = triggers_new(&triggers, agent);
    watch_directories(agent);
    agent->enroller = enroller_new(known_identities, agent);
    agent->relinker = relinker_new();
    if (!options->state_dir)
        state_home_take();
    agent->provisioner = provisioner_new(
        &(ProvisionerOptions){
            .client = agent->client,
            .node_name = options->node_name,
            .state_dir = options->state_dir,
            .job_namespace = options->job_namespace,
            .job_image = options->job_image,
            .locked = on_locked,
            .published = metrics_count_offer,
            .wiped = metrics_count_wipe,
            .reserved = why_reserved,
            .settled = on_settled,
            .data = agent,
        },
        agent->settings, error);
    if (!agent->provisioner)
        return EXIT_FAILURE;
    agent->luns =
        luns_new(&(LunsOptions){ agent->provisioner, agent->client, options->node_name, options->state_dir },
                 agent->settings);
    agent->csi = csi_node_new(
        &(CsiNodeOptions){ agent->client, options->node_name, csi_metrics_observe, agent->counters },
        agent->settings);
    return EXIT_SUCCESS;
}

static bool is_idle(void *data)
{
    Agent *agent = data;

    return provisioner_is_idle(agent->provisioner) && csi_node_is_idle(agent->csi);
}

static void serve(Agent *agent)
{
    guint scan = g_timeout_add(agent->options.discovery_usec / 1000, on_scan, agent);

    log_info("%s started%s%s, listening on %s", PACKAGE_STRING, agent->client ? " on node " : " standalone",
             agent->client ? agent->options.node_name : "", agent->options.daemon.listen);
    agent->notifier = notifier_new(agent->provisioner, why_unready, agent);
    while (!agent->stopping)
        g_main_context_iteration(NULL, TRUE);
    notifier_stopping();
    g_source_remove(scan);
    g_clear_pointer(&agent->triggers, triggers_free);
    luns_stop(agent->luns);
    csi_node_stop(agent->csi);
    provisioner_stop(agent->provisioner);
    daemon_drain(is_idle, agent, "a disk that does not answer");
}

static void agent_clear(Agent *agent)
{
    g_clear_pointer(&agent->notifier, notifier_free);
    g_clear_pointer(&agent->httpd, httpd_free);
    g_clear_pointer(&agent->triggers, triggers_free);
    g_clear_pointer(&agent->enroller, enroller_free);
    g_clear_pointer(&agent->relinker, relinker_free);
    g_clear_pointer(&agent->luns, luns_free);
    g_clear_pointer(&agent->csi, csi_node_free);
    g_ptr_array_unref(agent->control_servers);
    provisioner_free(agent->provisioner);
    g_clear_pointer(&agent->client, kube_client_free);
    g_clear_pointer(&agent->reloader, config_reloader_free);
    g_clear_pointer(&agent->settings, settings_unref);
    g_clear_pointer(&agent->counters, registry_free);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Agent, agent_clear)

int command_run(int argc, char **argv)
{
    g_auto(Agent) agent = {
        .control_servers = g_ptr_array_new_with_free_func((GDestroyNotify)control_server_free),
        .enrol_due = true,
    };
    g_autoptr(GError) error = NULL;

    if (run_options_parse(argc, argv, &agent.options, &error) < 0)
        return command_usage(error);
    daemon_prepare(&agent.options.daemon, &agent.stopping);
    g_unix_signal_add(SIGHUP, on_hangup, &agent);
    metrics_init(&agent);

    int status = start(&agent, &error);

    if (status == EXIT_SUCCESS)
        serve(&agent);
    else
        log_error("%s", error->message);
    return status;
}
