#include "provisioner/csi/node/plugin.h"

#include "lib/base/backoff.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "provisioner/csi/node/spot.h"
#include "provisioner/csi/registration.pb-c.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define FIRST_RETRY_MS 2000
#define LAST_RETRY_MS 60000
/* Each try reads the Node, and a node seldom changes its kind. */
#define LAST_RETRY_ELSEWHERE_MS 300000

struct Inquiry {
    Plugin *plugin;
    bool on_thread;
    json_object *node;
    NodeInfo info;
    GError *error;
};

char *csi_driver_socket(const char *kubelet_dir, const char *name)
{
    return g_build_filename(kubelet_dir, "plugins", name, "csi.sock", NULL);
}

char *csi_driver_registration(const char *kubelet_dir, const char *name)
{
    g_autofree char *file = g_strconcat(name, "-reg.sock", NULL);

    return g_build_filename(kubelet_dir, "plugins_registry", file, NULL);
}

char *plugin_records_dir(const char *kubelet_dir, const char *name)
{
    return g_build_filename(kubelet_dir, "plugins", name, "diskwarden", NULL);
}

static void info_clear(NodeInfo *info)
{
    g_free(info->id);
    json_object_put(info->topology);
}

static void inquiry_free(Inquiry *inquiry)
{
    json_object_put(inquiry->node);
    info_clear(&inquiry->info);
    g_clear_error(&inquiry->error);
    g_free(inquiry);
}

static void wait_because(Plugin *plugin, PluginState state, const char *problem)
{
    plugin->state = state;
    if (text_set(&plugin->problem, problem))
        log_write(state == PLUGIN_ELSEWHERE ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING, NULL,
                  "the CSI driver %s is not registered: %s", plugin->name, problem);
}

static void back_off(Plugin *plugin, PluginState state, const char *problem)
{
    unsigned most = state == PLUGIN_ELSEWHERE ? LAST_RETRY_ELSEWHERE_MS : LAST_RETRY_MS;

    wait_because(plugin, state, problem);
    plugin->retry_at = g_get_monotonic_time() +
                       backoff_ms(++plugin->failures, FIRST_RETRY_MS, most) * G_TIME_SPAN_MILLISECOND;
}

static int get_info(void *self, CsiCall *call, const void *request G_GNUC_UNUSED, void *data,
                    GError **error G_GNUC_UNUSED)
{
    static char type[] = "CSIPlugin", version[] = "1.0.0", *versions[] = { version };
    const Plugin *plugin = self;
    Pluginregistration__PluginInfo *reply = data;

    reply->type = type;
    reply->name = csi_text(call, plugin->name);
    reply->endpoint = csi_keep(call, csi_driver_socket(plugin->kubelet_dir, plugin->name), g_free);
    reply->supported_versions = versions;
    reply->n_supported_versions = G_N_ELEMENTS(versions);
    return 0;
}

static int take_verdict(void *self, CsiCall *call G_GNUC_UNUSED, const void *data, void *reply G_GNUC_UNUSED,
                        GError **error G_GNUC_UNUSED)
{
    const Pluginregistration__RegistrationStatus *status = data;
    g_autofree char *refusal = g_strdup_printf("the kubelet refused it: %.1000s", status->error);
    Plugin *plugin = self;

    if (!status->plugin_registered) {
        back_off(plugin, PLUGIN_WAITING, refusal);
        return 0;
    }
    log_info("the CSI driver %s is registered, as node %s", plugin->name, plugin->self.info.id);
    g_clear_pointer(&plugin->problem, g_free);
    plugin->state = PLUGIN_REGISTERED;
    plugin->failures = 0;
    return 0;
}

static const CsiMethod registration_methods[] = {
    { "GetInfo", get_info, CSI_QUICK },
    { "NotifyRegistrationStatus", take_verdict, CSI_QUICK },
    { NULL },
};

static void retire(Plugin *plugin, CsiService **service)
{
    if (!*service)
        return;
    csi_service_stop(*service);
    g_ptr_array_add(plugin->retired, g_steal_pointer(service));
}

static void withdraw(Plugin *plugin)
{
    retire(plugin, &plugin->registration);
    retire(plugin, &plugin->service);
}

static bool answers(const char *path)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    dw_autoclose int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    (void)g_strlcpy(address.sun_path, path, sizeof(address.sun_path));
    return connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0 || errno == EAGAIN;
}

/* The kubelet knows drivers by name, so two of one name would undo each other's registration. */
static int check_vacant(const Plugin *plugin, GError **error)
{
    g_autofree char *registration = csi_driver_registration(plugin->kubelet_dir, plugin->name);
    g_autofree char *usual = csi_driver_socket(plugin->kubelet_dir, plugin->name);
    g_autofree char *hetzners =
        g_build_filename(plugin->kubelet_dir, "plugins", plugin->name, "socket", NULL);
    const char *taken = answers(usual)          ? usual
                        : answers(hetzners)     ? hetzners
                        : answers(registration) ? registration
                                                : NULL;

    /* guard: csi-old-driver */
    if (taken)
        return dw_fail(error, EADDRINUSE, "waiting for the driver that serves %s to leave this node", taken);
    return 0;
}

static int make_parent(const char *path, GError **error)
{
    g_autofree char *dir = g_path_get_dirname(path);

    return g_mkdir_with_parents(dir, 0750) < 0 ? dw_fail_errno(error, errno, "cannot make %s", dir) : 0;
}

static int serve(Plugin *plugin, GError **error)
{
    g_autofree char *endpoint = csi_driver_socket(plugin->kubelet_dir, plugin->name);
    g_autofree char *registration = csi_driver_registration(plugin->kubelet_dir, plugin->name);

    if (spot_check_propagation(plugin->kubelet_dir, error) < 0 || make_parent(endpoint, error) < 0 ||
        make_parent(registration, error) < 0)
        return -1;
    plugin->service =
        csi_service_new(&(CsiServiceOptions){ endpoint, plugin->name, plugin->self.info.topology != NULL,
                                              &csi__v1__node__descriptor, node_methods, &plugin->self,
                                              plugin->options->observe, plugin->options->observer_data },
                        error);
    if (plugin->service)
        plugin->registration =
            csi_service_new(&(CsiServiceOptions){ registration, plugin->name, false,
                                                  &pluginregistration__registration__descriptor,
                                                  registration_methods, plugin },
                            error);
    return plugin->registration ? 0 : -1;
}

static void describe(void *data)
{
    Inquiry *inquiry = data;
    const Plugin *plugin = inquiry->plugin;

    (void)plugin->self.driver->node->describe(plugin->options->node_name ?: g_get_host_name(), inquiry->node,
                                              &inquiry->info, &inquiry->error);
}

static void conclude(Plugin *plugin, Inquiry *inquiry)
{
    if (inquiry->error) {
        /* Without the Node, the driver cannot know. */
        bool elsewhere = g_error_matches(inquiry->error, GRPC_ERROR, GRPC_FAILED_PRECONDITION) &&
                         (inquiry->node || !plugin->options->client);

        back_off(plugin, elsewhere ? PLUGIN_ELSEWHERE : PLUGIN_WAITING, inquiry->error->message);
        return;
    }
    info_clear(&plugin->self.info);
    plugin->self.info = inquiry->info;
    inquiry->info = (NodeInfo){ 0 };
    if (check_vacant(plugin, &inquiry->error) == 0 && serve(plugin, &inquiry->error) == 0) {
        plugin->state = PLUGIN_OFFERED;
        (void)text_set(&plugin->problem, "the kubelet has not called yet");
        return;
    }
    withdraw(plugin);
    back_off(plugin, PLUGIN_WAITING, inquiry->error->message);
}

static void on_described(void *data)
{
    Inquiry *inquiry = data;
    Plugin *plugin = inquiry->plugin;

    plugin->inquiry = NULL;
    if (plugin->wanted)
        conclude(plugin, inquiry);
    inquiry_free(inquiry);
}

static void on_node(json_object *node, const GError *error G_GNUC_UNUSED, void *data)
{
    static const WorkType work = { describe, on_described };
    Inquiry *inquiry = data;

    inquiry->node = node ? json_copy(node) : NULL;
    inquiry->on_thread = true;
    work_start(&work, inquiry);
}

static void inquire(Plugin *plugin)
{
    const CsiNodeOptions *options = plugin->options;
    g_autoptr(GError) error = NULL;

    if (access(plugin->kubelet_dir, F_OK) < 0)
        dw_fail_errno(&error, errno, "cannot find the kubelet's directory %s (kubeletDir)",
                      plugin->kubelet_dir);
    if (error || check_vacant(plugin, &error) < 0) {
        wait_because(plugin, PLUGIN_WAITING, error->message);
        return;
    }
    plugin->inquiry = g_new0(Inquiry, 1);
    plugin->inquiry->plugin = plugin;
    if (options->client)
        kube_get(options->client, &(KubeTarget){ "/api/v1", "nodes", .name = options->node_name }, on_node,
                 plugin->inquiry);
    else
        on_node(NULL, NULL, plugin->inquiry);
}

void plugin_advance(Plugin *plugin)
{
    for (guint i = plugin->retired->len; i-- > 0;)
        if (csi_service_is_idle(plugin->retired->pdata[i]))
            g_ptr_array_remove_index(plugin->retired, i);
    if (!plugin->wanted) {
        plugin->state = PLUGIN_WAITING;
        withdraw(plugin);
        return;
    }
    if (plugin->state >= PLUGIN_OFFERED &&
        !(csi_service_is_reachable(plugin->service) && csi_service_is_reachable(plugin->registration)))
        wait_because(plugin, PLUGIN_WAITING, "one of its sockets was removed or replaced");
    if (plugin->state >= PLUGIN_OFFERED || plugin->inquiry || g_get_monotonic_time() < plugin->retry_at)
        return;
    /* The kubelet looks again at a socket that is new. */
    withdraw(plugin);
    inquire(plugin);
}

Plugin *plugin_new(const CsiNodeOptions *options, const char *kubelet_dir, const CsiDriver *driver)
{
    g_autofree char *records = plugin_records_dir(kubelet_dir, driver->name);
    Plugin *plugin = g_new(Plugin, 1);

    *plugin = (Plugin){
        .options = options,
        .name = g_strdup(driver->name),
        .kubelet_dir = g_strdup(kubelet_dir),
        .self = { driver->driver, node_ledger_new(records) },
        .problem = g_strdup("it is starting"),
        .retired = g_ptr_array_new_with_free_func((GDestroyNotify)csi_service_free),
    };
    plugin->self.kubelet_dir = plugin->kubelet_dir;
    return plugin;
}

bool plugin_is_idle(const Plugin *plugin)
{
    for (guint i = 0; i < plugin->retired->len; i++)
        if (!csi_service_is_idle(plugin->retired->pdata[i]))
            return false;
    return !plugin->service && !(plugin->inquiry && plugin->inquiry->on_thread);
}

void plugin_free(Plugin *plugin)
{
    g_clear_pointer(&plugin->inquiry, inquiry_free);
    g_ptr_array_unref(plugin->retired);
    node_ledger_free(plugin->self.ledger);
    info_clear(&plugin->self.info);
    g_free(plugin->problem);
    g_free(plugin->kubelet_dir);
    g_free(plugin->name);
    g_free(plugin);
}
