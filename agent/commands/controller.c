/* The CSI controller's process: its back end, socket, metrics and signals. */
#include "provisioner/csi/controller.h"
#include "agent/commands/commands.h"
#include "agent/csi_metrics.h"
#include "agent/options.h"

#include <malloc.h>
#include <sys/stat.h>

#define TICK_SECONDS 2

static const Metric requests = { "diskwarden_backend_requests_total",
                                 METRIC_COUNTER,
                                 "Requests to the storage server.",
                                 { "backend", "operation", "result" } };
static const Metric durations = { "diskwarden_backend_request_duration_seconds",
                                  METRIC_HISTOGRAM,
                                  "How long they took.",
                                  { "backend", "operation" },
                                  csi_duration_buckets };

typedef struct {
    ControllerOptions options;
    Daemon daemon;
    BackendOptions backend_options;
    CsiController csi;
    void *next_server;  /* opened from a newer config, and not yet in use */
    struct stat config; /* as last opened */
    CsiMethod *methods;
    CsiService *service;
    guint tick;
} ControllerDaemon;

static void count_request(const char *operation, bool failed, double seconds, void *data)
{
    ControllerDaemon *controller = data;
    const char *backend = controller->csi.driver->name;

    registry_add(controller->daemon.counters, &requests, 1, backend, operation, failed ? "error" : "ok");
    registry_add(controller->daemon.counters, &durations, seconds, backend, operation);
}

static char *why_unready(void *data)
{
    return csi_service_is_reachable(((ControllerDaemon *)data)->service) ? NULL
                                                                         : g_strdup("the CSI socket is gone");
}

/* The kubelet updates a Secret's volume by putting a new file behind the same name. */
static bool config_changed(ControllerDaemon *controller)
{
    const char *path = controller->options.backend_config;
    struct stat old = controller->config, now;

    if (!path || stat(path, &now) < 0 || !S_ISREG(now.st_mode))
        return false;
    controller->config = now;
    return now.st_ino != old.st_ino || now.st_size != old.st_size ||
           now.st_mtim.tv_sec != old.st_mtim.tv_sec || now.st_mtim.tv_nsec != old.st_mtim.tv_nsec;
}

static void close_server(const ControllerDaemon *controller, void **server)
{
    if (*server)
        controller->csi.driver->volumes->close(g_steal_pointer(server));
}

static void reopen(void *data)
{
    ControllerDaemon *controller = data;
    g_autoptr(GError) error = NULL;

    g_atomic_int_set(&controller->csi.outdated, true);
    close_server(controller, &controller->next_server);
    controller->next_server = controller->csi.driver->volumes->open(&controller->backend_options, &error);
    if (!controller->next_server)
        log_error("keeping the configuration as it was: %s; deletes wait until that is corrected",
                  error->message);
}

/* A back end has its calls take turns at a VM or a server, so two must never be at work together. */
static void change_over_if_idle(void *data)
{
    ControllerDaemon *controller = data;

    if (!controller->next_server || !csi_service_is_idle(controller->service))
        return;
    close_server(controller, &controller->csi.server);
    controller->csi.server = g_steal_pointer(&controller->next_server);
    g_atomic_int_set(&controller->csi.outdated, false);
    log_info("reloaded the configuration");
}

static gboolean on_tick(void *data)
{
    if (config_changed(data))
        reopen(data);
    (void)malloc_trim(0);
    return G_SOURCE_CONTINUE;
}

static int open_backend(void *data, GError **error)
{
    ControllerDaemon *controller = data;
    const ControllerOptions *options = &controller->options;
    const Driver *driver = controller->csi.driver = options->driver;
    const Backend *backend = driver->volumes;

    controller->backend_options = (BackendOptions){ options->backend_config, count_request, controller };
    (void)config_changed(controller);
    controller->csi.server = backend->open(&controller->backend_options, error);
    if (!controller->csi.server)
        return -1;
    if (!backend->needs_node || (!options->kubeconfig && !g_getenv("KUBERNETES_SERVICE_HOST")))
        return 0;
    controller->csi.kube.client = kube_client_new(options->kubeconfig, error);
    return controller->csi.kube.client ? 0 : -1;
}

static int start(void *data, GError **error)
{
    ControllerDaemon *controller = data;
    const ControllerOptions *options = &controller->options;

    controller->methods = csi_controller_methods(controller->csi.driver->volumes);
    controller->service = csi_service_new(
        &(CsiServiceOptions){
            .socket = options->endpoint,
            .driver_name = options->csi_name,
            .topology = controller->csi.driver->volumes->topology,
            .service = &csi__v1__controller__descriptor,
            .methods = controller->methods,
            .self = &controller->csi,
            .observe = csi_metrics_observe,
            .observer_data = controller->daemon.counters,
        },
        error);
    if (!controller->service)
        return -1;
    controller->tick = g_timeout_add_seconds(TICK_SECONDS, on_tick, controller);
    log_info("%s serves %s from %s at %s", PACKAGE_STRING, options->csi_name, options->driver->name,
             options->endpoint);
    return 0;
}

/* Every call is safe to cut short, and the sidecars repeat it against the other replica. */
static void stop(void *data)
{
    ControllerDaemon *controller = data;

    g_source_remove(controller->tick);
    csi_service_stop(controller->service);
    controller->csi.driver->volumes->cancel(controller->csi.server);
    controller->csi.kube.interrupted = true;
}

static bool is_idle(void *data)
{
    return csi_service_is_idle(((ControllerDaemon *)data)->service);
}

static void clear(void *data)
{
    ControllerDaemon *controller = data;

    csi_service_free(controller->service);
    g_free(controller->methods);
    kube_sync_clear(&controller->csi.kube);
    close_server(controller, &controller->next_server);
    close_server(controller, &controller->csi.server);
}

int command_controller(int argc, char **argv)
{
    static const DaemonType type = {
        .configure = open_backend,
        .start = start,
        .unready = why_unready,
        .stop = stop,
        .is_idle = is_idle,
        .stuck = "a call that does not end",
        .clear = clear,
        .reload = reopen,
        .turn = change_over_if_idle,
    };
    ControllerDaemon controller = { 0 };
    g_autoptr(GError) error = NULL;

    if (controller_options_parse(argc, argv, &controller.options, &error) < 0)
        return command_usage(error);
    return daemon_run(&controller.daemon, &type, &controller.options.daemon, &controller);
}
