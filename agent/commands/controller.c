/* The CSI controller's process: its back end, metrics and signals, and either its control loops or its
 * socket. */
#include "provisioner/csi/grpc/controller.h"
#include "agent/commands/commands.h"
#include "agent/csi_metrics.h"
#include "agent/options.h"
#include "lib/config/reloader.h"
#include "provisioner/control/control.h"

#include <malloc.h>

#define CONFIG_CHECK_USEC (2 * G_TIME_SPAN_SECOND)
#define TRIM_SECONDS 2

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
    DriverOptions driver_options;
    CsiController csi;
    void *next_server; /* opened from a newer config, and not yet in use */
    Reloader *reloader;
    Control *control; /* without an endpoint */
    CsiMethod *methods;
    CsiService *service; /* with one */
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
    const ControllerDaemon *controller = data;

    if (controller->control)
        return control_unready(controller->control);
    return csi_service_is_reachable(controller->service) ? NULL : g_strdup("the CSI socket is gone");
}

static bool is_idle(void *data)
{
    const ControllerDaemon *controller = data;

    return controller->control ? control_is_idle(controller->control)
                               : csi_service_is_idle(controller->service);
}

static void add_gauges(Registry *gauges, void *data)
{
    const ControllerDaemon *controller = data;

    if (controller->control)
        control_add_gauges(controller->control, gauges);
}

static void *open_server(ControllerDaemon *controller, ConfigSource *source, GError **error)
{
    controller->driver_options.source = source;
    return controller->csi.driver->volumes->open(&controller->driver_options, error);
}

static void close_server(const ControllerDaemon *controller, void **server)
{
    if (*server)
        controller->csi.driver->volumes->close(g_steal_pointer(server));
}

/* A back end has its calls take turns at a VM or a server, so two must never be at work together. */
static void change_over_if_idle(void *data)
{
    ControllerDaemon *controller = data;

    if (!controller->next_server || !is_idle(controller))
        return;
    close_server(controller, &controller->csi.server);
    controller->csi.server = g_steal_pointer(&controller->next_server);
    g_atomic_int_set(&controller->csi.outdated, false);
    log_info("reloaded the configuration");
    if (controller->control)
        control_resume(controller->control);
}

static void reopen(ConfigSource *source, const GError *unread G_GNUC_UNUSED, void *data)
{
    ControllerDaemon *controller = data;
    g_autoptr(GError) error = NULL;

    if (!controller->csi.server)
        return;
    g_atomic_int_set(&controller->csi.outdated, true);
    close_server(controller, &controller->next_server);
    controller->next_server = open_server(controller, source, &error);
    if (!controller->next_server)
        log_error("keeping the configuration as it was: %s; deletes wait until that is corrected",
                  error->message);
    if (controller->control)
        (controller->next_server ? control_pause : control_resume)(controller->control);
    /* A call that arrived in this turn of the loop is to see the new config. */
    change_over_if_idle(controller);
}

static void reload(void *data)
{
    reloader_force(((ControllerDaemon *)data)->reloader);
}

static gboolean trim_heap(void *data G_GNUC_UNUSED)
{
    (void)malloc_trim(0);
    return G_SOURCE_CONTINUE;
}

static int open_backend(void *data, GError **error)
{
    ControllerDaemon *controller = data;
    const ControllerOptions *options = &controller->options;
    const Driver *driver = controller->csi.driver = options->driver;
    const VolumeOps *ops = driver->volumes;
    g_autoptr(ConfigSource) source = config_source_new();

    controller->driver_options = (DriverOptions){ options->backend_config, count_request, controller };
    controller->csi.server = ops->open ? open_server(controller, source, error) : NULL;
    if (ops->open && !controller->csi.server)
        return -1;
    controller->reloader = reloader_new(
        &(ReloaderOptions){ .load = reopen, .data = controller, .period_usec = CONFIG_CHECK_USEC }, source);
    if (options->endpoint &&
        (!ops->needs_node || (!options->kubeconfig && !g_getenv("KUBERNETES_SERVICE_HOST"))))
        return 0;
    controller->csi.kube.client = kube_client_new(options->kubeconfig, error);
    return controller->csi.kube.client ? 0 : -1;
}

static int serve_cluster(ControllerDaemon *controller)
{
    const ControllerOptions *options = &controller->options;
    const char *namespace = options->namespace ?: kube_client_home(controller->csi.kube.client) ?: "default";

    controller->control = control_new(&(ControlOptions){
        &controller->csi, options->csi_name, namespace, !options->no_snapshots, options->timeout_usec,
        options->period_usec, csi_metrics_observe, controller->daemon.counters });
    log_info("%s serves %s from %s, with its Leases in the namespace %s", PACKAGE_STRING, options->csi_name,
             options->driver->name, namespace);
    return 0;
}

static int serve_socket(ControllerDaemon *controller, GError **error)
{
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
    log_info("%s serves %s from %s at %s", PACKAGE_STRING, options->csi_name, options->driver->name,
             options->endpoint);
    return 0;
}

static int start(void *data, GError **error)
{
    ControllerDaemon *controller = data;

    g_timeout_add_seconds(TRIM_SECONDS, trim_heap, NULL);
    return controller->options.endpoint ? serve_socket(controller, error) : serve_cluster(controller);
}

/* Every operation is safe to cut short, and the other replica repeats it. */
static void stop(void *data)
{
    ControllerDaemon *controller = data;

    if (controller->control)
        control_stop(controller->control);
    else
        csi_service_stop(controller->service);
    if (controller->csi.server)
        controller->csi.driver->volumes->cancel(controller->csi.server);
    controller->csi.kube.interrupted = true;
}

static void clear(void *data)
{
    ControllerDaemon *controller = data;

    g_clear_pointer(&controller->reloader, reloader_free);
    control_free(controller->control);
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
        .gauges = add_gauges,
        .reload = reload,
        .turn = change_over_if_idle,
    };
    ControllerDaemon controller = { 0 };
    g_autoptr(GError) error = NULL;

    if (controller_options_parse(argc, argv, &controller.options, &error) < 0)
        return command_usage(error);
    return daemon_run(&controller.daemon, &type, &controller.options.daemon, &controller);
}
