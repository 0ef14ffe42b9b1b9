/* Starts the agent's parts, passes events between them, and stops them. */
#include "agent/commands/commands.h"
#include "agent/config/config.h"
#include "agent/csi_metrics.h"
#include "agent/metrics.h"
#include "agent/requests.h"
#include "provisioner/local/state_dirs.h"

#include <malloc.h>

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

    provisioner_device_changed(agent->provisioner, devno);
    disk_linker_device_changed(agent->linker, devno);
    luns_device_changed(agent->luns, devno);
    pools_device_changed(agent->pools->pools, devno);
}

static void on_mounts(void *data)
{
    provisioner_mounts_changed(((Agent *)data)->provisioner);
}

static gboolean on_scan(void *data)
{
    Agent *agent = data;

    watch_directories(agent);
    pool_service_scan(agent->pools, agent->provisioner, true);
    provisioner_scan(agent->provisioner);
    disk_linker_scan(agent->linker);
    (void)malloc_trim(0);
    return G_SOURCE_CONTINUE;
}

static void on_reloaded(ConfigSource *source, const GError *unread, void *data)
{
    Agent *agent = data;
    g_autoptr(GError) error = NULL;
    g_autoptr(Settings) settings =
        source ? config_take(source, &agent->config, agent->settings, &error) : NULL;

    if (settings)
        log_info("reloaded the configuration from %s", source->path);
    else
        log_error("keeping the previous configuration: %s", (source ? error : unread)->message);
    agent->config_refused = !settings;
    metrics_count_reload(agent, settings != NULL);
    daemon_reloaded(&agent->daemon);
    if (!settings || agent->daemon.stopping)
        return;
    settings_unref(agent->settings);
    agent->settings = settings_ref(settings);
    watch_directories(agent);
    provisioner_configure(agent->provisioner, settings);
    pool_service_configure(agent->pools, settings);
    pool_service_scan(agent->pools, agent->provisioner, false);
    disk_linker_configure(agent->linker, settings);
    luns_configure(agent->luns, settings);
    csi_node_configure(agent->csi, settings);
}

static void on_settled(void *data)
{
    Agent *agent = data;

    pool_service_scan(agent->pools, agent->provisioner, false);
    disk_linker_review(agent->linker);
    luns_review(agent->luns);
}

/* A server in a directory that was replaced is kept: an order may still wait for its answer. */
static int on_locked(const char *dir, void *data, GError **error)
{
    Agent *agent = data;
    ControlServer *server = control_server_new(dir, requests_handle, agent, error);

    if (server)
        g_ptr_array_add(agent->control_servers, server);
    return server ? 0 : -1;
}

static char *why_reserved(const Volume *volume, void *data)
{
    Agent *agent = data;
    bool is_tenants = volume->pv || (volume->record && record_is_dirty(volume->record));
    char *why = csi_node_claim(agent->csi, volume->probe->devno, !volume->pv && !volume->record);

    return why || is_tenants ? why : pools_claim(agent->pools->pools, volume->probe);
}

static int join_pool(const char *pool, const char *node, const Identity *identity, void *pools,
                     GError **error)
{
    return pools_join(pools, pool, node, identity, error);
}

static bool is_in_pool(dev_t devno, void *pools)
{
    return pools_have_disk(pools, devno);
}

static char *why_unready(void *agent)
{
    return agent_unready(agent);
}

static void reload(void *data)
{
    reloader_force(((Agent *)data)->reloader);
}

static int configure(void *data, GError **error)
{
    Agent *agent = data;
    const RunOptions *options = &agent->options;

    metrics_init(agent);
    g_autoptr(ConfigSource) source = config_source_read(options->config ?: config_default_path(), error);

    if (!source || !(agent->settings = config_take(source, &agent->config, NULL, error)))
        return -1;
    agent->reloader = reloader_new(
        &(ReloaderOptions){ config_source_read, source->path, on_reloaded, agent, options->config_sync_usec },
        source);
    if (options->standalone)
        return 0;
    agent->client = kube_client_new(options->kubeconfig, error);
    if (!agent->client)
        return -1;
    kube_client_observe(agent->client, metrics_count_request, agent);
    return 0;
}

static int start(void *data, GError **error)
{
    static const TriggerHandlers triggers = { on_entry, on_device, on_mounts };
    Agent *agent = data;
    const RunOptions *options = &agent->options;

    agent->control_servers = g_ptr_array_new_with_free_func((GDestroyNotify)control_server_free);
    agent->triggers = triggers_new(&triggers, agent);
    watch_directories(agent);
    if (!options->state_dir)
        state_home_take();
    agent->pools = pool_service_new(options, agent->client, agent->daemon.counters, agent->settings, error);
    if (!agent->pools)
        return -1;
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
        return -1;
    agent->linker = disk_linker_new(
        agent->provisioner, &(PoolHooks){ join_pool, is_in_pool, agent->pools->pools }, agent->settings);
    agent->luns =
        luns_new(&(LunsOptions){ agent->provisioner, agent->client, options->node_name, options->state_dir },
                 agent->settings);
    agent->csi = csi_node_new(
        &(CsiNodeOptions){ agent->client, options->node_name, csi_metrics_observe, agent->daemon.counters },
        agent->settings);
    agent->scan_timer = g_timeout_add(options->discovery_usec / 1000, on_scan, agent);
    log_info("%s started%s%s, listening on %s", PACKAGE_STRING, agent->client ? " on node " : " standalone",
             agent->client ? options->node_name : "", options->daemon.listen);
    return 0;
}

static void stop(void *data)
{
    Agent *agent = data;

    g_source_remove(agent->scan_timer);
    g_clear_pointer(&agent->triggers, triggers_free);
    g_clear_pointer(&agent->linker, disk_linker_free);
    luns_stop(agent->luns);
    pool_service_stop(agent->pools);
    csi_node_stop(agent->csi);
    provisioner_stop(agent->provisioner);
}

static bool is_idle(void *data)
{
    Agent *agent = data;

    return provisioner_is_idle(agent->provisioner) && csi_node_is_idle(agent->csi) &&
           pool_service_is_idle(agent->pools);
}

static void clear(void *data)
{
    Agent *agent = data;

    g_clear_pointer(&agent->triggers, triggers_free);
    g_clear_pointer(&agent->linker, disk_linker_free);
    g_clear_pointer(&agent->pools, pool_service_free);
    g_clear_pointer(&agent->luns, luns_free);
    g_clear_pointer(&agent->csi, csi_node_free);
    g_clear_pointer(&agent->control_servers, g_ptr_array_unref);
    provisioner_free(agent->provisioner);
    g_clear_pointer(&agent->client, kube_client_free);
    g_clear_pointer(&agent->reloader, reloader_free);
    g_clear_pointer(&agent->config, config_source_unref);
    g_clear_pointer(&agent->settings, settings_unref);
}

int command_run(int argc, char **argv)
{
    static const DaemonType type = {
        .configure = configure,
        .start = start,
        .unready = why_unready,
        .stop = stop,
        .is_idle = is_idle,
        .stuck = "a disk that does not answer",
        .clear = clear,
        .gauges = metrics_add_gauges,
        .status = metrics_summarize,
        .reload = reload,
    };
    Agent agent = { 0 };
    g_autoptr(GError) error = NULL;

    if (run_options_parse(argc, argv, &agent.options, &error) < 0)
        return command_usage(error);
    return daemon_run(&agent.daemon, &type, &agent.options.daemon, &agent);
}
