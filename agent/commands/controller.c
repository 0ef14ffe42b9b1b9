/* The CSI controller's process: its back end, socket, metrics and signals. */
#include "provisioner/csi/controller.h"
#include "agent/commands/commands.h"
#include "agent/csi_metrics.h"
#include "agent/daemon.h"
#include "agent/options.h"
#include "lib/daemon/httpd.h"

#include <glib-unix.h>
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
    BackendOptions backend_options;
    CsiController csi;
    void *next_server;  /* opened from a newer config, and not yet in use */
    struct stat config; /* as last opened */
    CsiMethod *methods;
    CsiService *service;
    GMutex mutex; /* for `counters`, since back ends count on any thread */
    Registry *counters;
    Httpd *httpd;
    bool stopping;
} Controller;

static void count_request(const char *operation, bool failed, double seconds, void *data)
{
    Controller *controller = data;
    const char *backend = controller->csi.driver->name;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&controller->mutex);

    registry_add(controller->counters, &requests, 1, backend, operation, failed ? "error" : "ok");
    registry_add(controller->counters, &durations, seconds, backend, operation);
}

static void count_call(const char *driver, const char *method, GrpcStatus status, double seconds, void *data)
{
    Controller *controller = data;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&controller->mutex);

    csi_metrics_observe(driver, method, status, seconds, controller->counters);
}

static void render(GString *out, void *data)
{
    Controller *controller = data;
    g_autoptr(Registry) present = registry_new();
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&controller->mutex);

    registry_add_process(present);
    registry_render(controller->counters, out);
    registry_render(present, out);
}

static char *why_unready(void *data)
{
    return csi_service_is_reachable(((Controller *)data)->service) ? NULL
                                                                   : g_strdup("the CSI socket is gone");
}

/* The kubelet updates a Secret's volume by putting a new file behind the same name. */
static bool config_changed(Controller *controller)
{
    const char *path = controller->options.backend_config;
    struct stat old = controller->config, now;

    if (!path || stat(path, &now) < 0 || !S_ISREG(now.st_mode))
        return false;
    controller->config = now;
    return now.st_ino != old.st_ino || now.st_size != old.st_size ||
           now.st_mtim.tv_sec != old.st_mtim.tv_sec || now.st_mtim.tv_nsec != old.st_mtim.tv_nsec;
}

static void close_server(const Controller *controller, void **server)
{
    if (*server)
        controller->csi.driver->volumes->close(g_steal_pointer(server));
}

static gboolean reopen(void *data)
{
    Controller *controller = data;
    g_autoptr(GError) error = NULL;

    g_atomic_int_set(&controller->csi.outdated, true);
    close_server(controller, &controller->next_server);
    controller->next_server = controller->csi.driver->volumes->open(&controller->backend_options, &error);
    if (!controller->next_server)
        log_error("keeping the configuration as it was: %s; deletes wait until that is corrected",
                  error->message);
    return G_SOURCE_CONTINUE;
}

/* A back end has its calls take turns at a VM or a server, so two must never be at work together. */
static void change_over_if_idle(Controller *controller)
{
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
        (void)reopen(data);
    (void)malloc_trim(0);
    return G_SOURCE_CONTINUE;
}

static int open_backend(Controller *controller, GError **error)
{
    const ControllerOptions *options = &controller->options;
    const Driver *driver = controller->csi.driver = options->driver;
    const Backend *backend = driver->volumes;

    controller->backend_options = (BackendOptions){ options->backend_config, count_request, controller };
    (void)config_changed(controller);
    controller->csi.server = backend->open(&controller->backend_options, error);
    if (!controller->csi.server)
        return -1;
    if (!backend->needs_node || (!options->daemon.kubeconfig && !g_getenv("KUBERNETES_SERVICE_HOST")))
        return 0;
    controller->csi.nodes = node_lookup_new(options->daemon.kubeconfig, error);
    return controller->csi.nodes ? 0 : -1;
}

static int start_listening(Controller *controller, GError **error)
{
    static const HttpdHandlers routes = { render, why_unready };
    const ControllerOptions *options = &controller->options;

    if (options->daemon.listen &&
        !(controller->httpd = httpd_new(options->daemon.listen, "/metrics", &routes, controller, error)))
        return -1;
    controller->methods = csi_controller_methods(controller->csi.driver->volumes);
    controller->service = csi_service_new(
        &(CsiServiceOptions){
            .socket = options->endpoint,
            .driver_name = controller->options.csi_name,
            .topology = controller->csi.driver->volumes->topology,
            .service = &csi__v1__controller__descriptor,
            .methods = controller->methods,
            .self = &controller->csi,
            .observe = count_call,
            .observer_data = controller,
        },
        error);
    return controller->service ? 0 : -1;
}

static bool is_idle(void *service)
{
    return csi_service_is_idle(service);
}

static void serve(Controller *controller)
{
    guint tick = g_timeout_add_seconds(TICK_SECONDS, on_tick, controller);

    log_info("%s serves %s from %s at %s", PACKAGE_STRING, controller->options.csi_name,
             controller->csi.driver->name, controller->options.endpoint);
    while (!controller->stopping) {
        change_over_if_idle(controller);
        g_main_context_iteration(NULL, TRUE);
    }
    g_source_remove(tick);
    /* Every call is safe to cut short, and the sidecars repeat it against the other replica. */
    csi_service_stop(controller->service);
    controller->csi.driver->volumes->cancel(controller->csi.server);
    if (controller->csi.nodes)
        node_lookup_cancel(controller->csi.nodes);
    daemon_drain(is_idle, controller->service, "a call that does not end");
}

static void controller_clear(Controller *controller)
{
    g_clear_pointer(&controller->httpd, httpd_free);
    csi_service_free(controller->service);
    g_free(controller->methods);
    g_clear_pointer(&controller->csi.nodes, node_lookup_free);
    close_server(controller, &controller->next_server);
    close_server(controller, &controller->csi.server);
    registry_free(controller->counters);
    g_mutex_clear(&controller->mutex);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Controller, controller_clear)

int command_controller(int argc, char **argv)
{
    g_auto(Controller) controller = { .counters = registry_new() };
    g_autoptr(GError) error = NULL;

    g_mutex_init(&controller.mutex);
    if (controller_options_parse(argc, argv, &controller.options, &error) < 0)
        return command_usage(error);
    daemon_prepare(&controller.options.daemon, &controller.stopping);
    g_unix_signal_add(SIGHUP, reopen, &controller);

    int status = open_backend(&controller, &error) < 0      ? EXIT_USAGE
                 : start_listening(&controller, &error) < 0 ? EXIT_FAILURE
                                                            : EXIT_SUCCESS;

    if (status == EXIT_SUCCESS)
        serve(&controller);
    else
        log_error("%s", error->message);
    return status;
}
