#include "provisioner/csi/node/plugins.h"

#include "lib/base/backoff.h"
#include "lib/base/knock.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "provisioner/csi/node/grpc.h"
#include "provisioner/csi/node/leftovers.h"
#include "provisioner/csi/node/operation.h"
#include "provisioner/csi/registration.pb-c.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET_NAME "csi.sock"
#define FIRST_RETRY_MS 2000
#define LAST_RETRY_MS 60000
/* Each try reads the Node, and a node seldom changes its kind. */
#define LAST_RETRY_UNSUITED_MS 300000
#define DESCRIBE_DEADLINE_MS 30000
#define TICK_S 1

/* Finding out who this node is: the main loop reads the Node, and a thread asks the driver. */
typedef struct {
    bool running, on_thread;
    json_object *node;
    NodeInfo info;
    GError *error;
} NodeInfoQuery;

/* One driver name: its two sockets, and its standing with the kubelet. */
typedef struct {
    const CsiNodeOptions *options;
    char *name;
    NodeService self;
    bool wanted;
    PluginState state;
    char *problem;
    bool mounts_private; /* the problem is that the kubelet would not see our mounts */
    unsigned failures;
    gint64 retry_at;
    NodeInfoQuery query;
    CsiService *service, *registration;
    GPtrArray *retired; /* services whose last calls still run */
} NodePlugin;

struct CsiNode {
    CsiNodeOptions options;
    GPtrArray *plugins; /* also those that are no longer wanted, until their calls have ended */
    guint ticker;
};

static char *plugin_file(const NodePlugin *plugin, const char *name)
{
    return g_build_filename(plugin->self.kubelet_dir, "plugins", plugin->name, name, NULL);
}

char *csi_driver_registration(const char *kubelet_dir, const char *name)
{
    g_autofree char *file = g_strconcat(name, "-reg.sock", NULL);

    return g_build_filename(kubelet_dir, "plugins_registry", file, NULL);
}

static NodeRecords *open_records(const char *kubelet_dir, const char *name)
{
    g_autofree char *dir = g_build_filename(kubelet_dir, "plugins", name, "diskwarden", NULL);

    return node_records_new(dir);
}

static void info_clear(NodeInfo *info)
{
    g_free(info->id);
    json_object_put(info->topology);
}

static void query_clear(NodeInfoQuery *query)
{
    json_object_put(query->node);
    info_clear(&query->info);
    g_clear_error(&query->error);
    *query = (NodeInfoQuery){ 0 };
}

static bool is_expected(const NodePlugin *plugin)
{
    return plugin->state != PLUGIN_UNSUITED || plugin->self.driver->node->for_any_node;
}

static void wait_because(NodePlugin *plugin, PluginState state, const char *problem)
{
    plugin->state = state;
    plugin->mounts_private = false;
    if (text_set(&plugin->problem, problem))
        log_write(is_expected(plugin) ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO, NULL,
                  "the CSI driver %s is not registered: %s", plugin->name, problem);
}

static void back_off(NodePlugin *plugin, PluginState state, const char *problem)
{
    unsigned most = state == PLUGIN_UNSUITED ? LAST_RETRY_UNSUITED_MS : LAST_RETRY_MS;

    wait_because(plugin, state, problem);
    plugin->retry_at = g_get_monotonic_time() +
                       backoff_ms(++plugin->failures, FIRST_RETRY_MS, most) * G_TIME_SPAN_MILLISECOND;
}

static int get_info(void *self, Call *call, const void *request G_GNUC_UNUSED, void *data,
                    GError **error G_GNUC_UNUSED)
{
    static char type[] = "CSIPlugin", version[] = "1.0.0", *versions[] = { version };
    const NodePlugin *plugin = self;
    Pluginregistration__PluginInfo *reply = data;

    reply->type = type;
    reply->name = csi_text(call, plugin->name);
    reply->endpoint = call_keep(call, plugin_file(plugin, SOCKET_NAME), g_free);
    reply->supported_versions = versions;
    reply->n_supported_versions = G_N_ELEMENTS(versions);
    return 0;
}

static int take_verdict(void *self, Call *call G_GNUC_UNUSED, const void *data, void *reply G_GNUC_UNUSED,
                        GError **error G_GNUC_UNUSED)
{
    const Pluginregistration__RegistrationStatus *status = data;
    g_autofree char *refusal = g_strdup_printf("the kubelet refused it: %.1000s", status->error);
    NodePlugin *plugin = self;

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

static void retire(NodePlugin *plugin, CsiService **service)
{
    if (!*service)
        return;
    csi_service_stop(*service);
    g_ptr_array_add(plugin->retired, g_steal_pointer(service));
}

static void withdraw(NodePlugin *plugin)
{
    retire(plugin, &plugin->registration);
    retire(plugin, &plugin->service);
}

bool csi_socket_answers(const char *path)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    dw_autoclose int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    (void)g_strlcpy(address.sun_path, path, sizeof(address.sun_path));
    return connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0 || errno == EAGAIN;
}

/* The kubelet knows drivers by name, so two of one name would undo each other's registration. */
static int check_vacant(const NodePlugin *plugin, GError **error)
{
    g_autofree char *registration = csi_driver_registration(plugin->self.kubelet_dir, plugin->name);
    g_autofree char *endpoint = plugin_file(plugin, SOCKET_NAME);
    g_autofree char *taken = csi_socket_answers(endpoint) ? g_strdup(endpoint) : NULL;

    /* Any of the drivers that we replace can be given this name. */
    for (const Driver *const *driver = all_drivers; *driver && !taken; driver++) {
        g_autofree char *path =
            (*driver)->replaces.socket ? plugin_file(plugin, (*driver)->replaces.socket) : NULL;

        if (path && csi_socket_answers(path))
            taken = g_steal_pointer(&path);
    }
    if (!taken && csi_socket_answers(registration))
        taken = g_steal_pointer(&registration);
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

static int serve(NodePlugin *plugin, GError **error)
{
    g_autofree char *endpoint = plugin_file(plugin, SOCKET_NAME);
    g_autofree char *registration = csi_driver_registration(plugin->self.kubelet_dir, plugin->name);

    if (mount_check_propagation(plugin->self.kubelet_dir, error) < 0 || make_parent(endpoint, error) < 0 ||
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
    NodePlugin *plugin = data;
    NodeInfoQuery *query = &plugin->query;

    (void)plugin->self.driver->node->describe(plugin->options->node_name ?: g_get_host_name(), query->node,
                                              &query->info, &query->error);
    /* The main loop makes the sockets next. */
    if (!query->error && !knock(plugin->self.kubelet_dir, KNOCK_WRITE, KNOCK_BRIEF_MS))
        dw_fail(&query->error, ETIMEDOUT,
                "the kubelet's directory %s (kubeletDir) does not answer, or is frozen",
                plugin->self.kubelet_dir);
}

static void conclude(NodePlugin *plugin, NodeInfoQuery *query)
{
    if (query->error) {
        /* Without the Node, the driver cannot know. */
        bool unsuited = g_error_matches(query->error, GRPC_ERROR, GRPC_FAILED_PRECONDITION) &&
                        (query->node || !plugin->options->client);

        back_off(plugin, unsuited ? PLUGIN_UNSUITED : PLUGIN_WAITING, query->error->message);
        return;
    }
    info_clear(&plugin->self.info);
    plugin->self.info = query->info;
    query->info = (NodeInfo){ 0 };
    if (check_vacant(plugin, &query->error) == 0 && serve(plugin, &query->error) == 0) {
        plugin->state = PLUGIN_OFFERED;
        plugin->mounts_private = false;
        (void)text_set(&plugin->problem, "the kubelet has not called yet");
        return;
    }
    withdraw(plugin);
    back_off(plugin, PLUGIN_WAITING, query->error->message);
    plugin->mounts_private = g_error_matches(query->error, DW_ERROR, EXDEV);
}

static void on_described(void *data)
{
    NodePlugin *plugin = data;

    if (plugin->wanted)
        conclude(plugin, &plugin->query);
    query_clear(&plugin->query);
}

static void on_describe_late(void *data)
{
    wait_because(data, PLUGIN_WAITING, "finding out which node this is takes more than 30 seconds");
}

static void on_node(json_object *node, const GError *error G_GNUC_UNUSED, void *data)
{
    static const WorkType work = { describe, on_described, on_describe_late, DESCRIBE_DEADLINE_MS };
    NodePlugin *plugin = data;

    plugin->query.node = json_copy(node);
    plugin->query.on_thread = true;
    work_start(&work, plugin);
}

static void start_query(NodePlugin *plugin)
{
    const CsiNodeOptions *options = plugin->options;
    g_autoptr(GError) error = NULL;

    if (access(plugin->self.kubelet_dir, F_OK) < 0)
        dw_fail_errno(&error, errno, "cannot find the kubelet's directory %s (kubeletDir)",
                      plugin->self.kubelet_dir);
    if (error || check_vacant(plugin, &error) < 0) {
        wait_because(plugin, PLUGIN_WAITING, error->message);
        return;
    }
    plugin->query.running = true;
    if (options->client)
        kube_get(options->client, &(KubeTarget){ "/api/v1", "nodes", .name = options->node_name }, on_node,
                 plugin);
    else
        on_node(NULL, NULL, plugin);
}

/* Takes the next step towards being registered or, if it is not wanted, gone. */
static void plugin_advance(NodePlugin *plugin)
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
    if (plugin->state >= PLUGIN_OFFERED || plugin->query.running || g_get_monotonic_time() < plugin->retry_at)
        return;
    /* The kubelet looks again at a socket that is new. */
    withdraw(plugin);
    start_query(plugin);
}

/* No thread works for it. */
static bool plugin_is_idle(const NodePlugin *plugin)
{
    for (guint i = 0; i < plugin->retired->len; i++)
        if (!csi_service_is_idle(plugin->retired->pdata[i]))
            return false;
    return !plugin->service && !plugin->query.on_thread;
}

static void plugin_free(NodePlugin *plugin)
{
    query_clear(&plugin->query);
    g_ptr_array_unref(plugin->retired);
    node_service_set_settings(&plugin->self, NULL);
    node_records_free(plugin->self.records);
    info_clear(&plugin->self.info);
    g_free(plugin->problem);
    g_free(plugin->self.kubelet_dir);
    g_free(plugin->name);
    g_free(plugin);
}

static void csi_driver_free(void *driver)
{
    g_free(((CsiDriver *)driver)->name);
    g_free(driver);
}

CsiDriver *csi_driver_add(Settings *settings)
{
    CsiDriver *driver = g_new0(CsiDriver, 1);

    g_ptr_array_set_free_func(settings->csi_drivers, csi_driver_free);
    g_ptr_array_add(settings->csi_drivers, driver);
    return driver;
}

/* Two back ends under one name would share its records. */
static bool waits_for_namesake(const CsiNode *node, const NodePlugin *plugin)
{
    for (guint i = 0; plugin->wanted && i < node->plugins->len; i++) {
        const NodePlugin *other = node->plugins->pdata[i];

        if (!other->wanted && text_equal(other->name, plugin->name))
            return true;
    }
    return false;
}

static void advance(CsiNode *node)
{
    for (guint i = 0; i < node->plugins->len; i++) {
        NodePlugin *plugin = node->plugins->pdata[i];

        if (!waits_for_namesake(node, plugin))
            plugin_advance(plugin);
        if (!plugin->wanted && !plugin->query.running && plugin_is_idle(plugin))
            g_ptr_array_remove_index(node->plugins, i--);
    }
}

static gboolean on_tick(void *data)
{
    CsiNode *node = data;

    advance(node);
    if (node->plugins->len == 0)
        node->ticker = 0;
    return node->ticker != 0;
}

static NodePlugin *find_or_add(CsiNode *node, const char *kubelet_dir, const CsiDriver *driver)
{
    for (guint i = 0; i < node->plugins->len; i++) {
        NodePlugin *plugin = node->plugins->pdata[i];

        if (text_equal(plugin->name, driver->name) && text_equal(plugin->self.kubelet_dir, kubelet_dir) &&
            plugin->self.driver == driver->driver)
            return plugin;
    }
    NodePlugin *plugin = g_new(NodePlugin, 1);

    *plugin = (NodePlugin){
        .options = &node->options,
        .name = g_strdup(driver->name),
        .self = { driver->driver, open_records(kubelet_dir, driver->name), g_strdup(kubelet_dir) },
        .problem = g_strdup("it is starting"),
        .retired = g_ptr_array_new_with_free_func((GDestroyNotify)csi_service_free),
    };
    g_ptr_array_add(node->plugins, plugin);
    return plugin;
}

static void want_none(CsiNode *node)
{
    for (guint i = 0; i < node->plugins->len; i++)
        ((NodePlugin *)node->plugins->pdata[i])->wanted = false;
}

void csi_node_configure(CsiNode *node, Settings *settings)
{
    want_none(node);
    for (guint i = 0; i < settings->csi_drivers->len; i++) {
        NodePlugin *plugin = find_or_add(node, settings->kubelet_dir, settings->csi_drivers->pdata[i]);

        node_service_set_settings(&plugin->self, settings);
        plugin->wanted = true;
        plugin->retry_at = 0;
    }
    advance(node);
    if (!node->ticker && node->plugins->len > 0)
        node->ticker = g_timeout_add_seconds(TICK_S, on_tick, node);
}

CsiNode *csi_node_new(const CsiNodeOptions *options, Settings *settings)
{
    CsiNode *node = g_new(CsiNode, 1);

    *node = (CsiNode){ *options, g_ptr_array_new_with_free_func((GDestroyNotify)plugin_free) };
    csi_node_configure(node, settings);
    return node;
}

char *csi_node_unready(const CsiNode *node)
{
    for (guint i = 0; i < node->plugins->len; i++) {
        const NodePlugin *plugin = node->plugins->pdata[i];

        if (plugin->wanted && plugin->state != PLUGIN_REGISTERED && plugin->state != PLUGIN_UNSUITED)
            return g_strdup_printf("the CSI driver %s is not registered: %s", plugin->name,
                                   plugin->problem ?: "it is starting");
    }
    return NULL;
}

static json_object *add_row(json_object *listing, const char *name, const Driver *driver,
                            NodeRecords *records)
{
    json_object *row = json_append(json_list(listing, "csiDrivers"));

    json_set_text(row, "name", name);
    json_set_text(row, "backend", driver->name);
    json_set(row, "volumes", node_records_describe(records));
    return row;
}

void csi_node_describe(const CsiNode *node, json_object *listing)
{
    static const char *const states[] = { "waiting", "unsuited", "offered", "registered" };

    for (guint i = 0; i < node->plugins->len; i++) {
        const NodePlugin *plugin = node->plugins->pdata[i];

        if (!plugin->wanted)
            continue;
        json_object *row = add_row(listing, plugin->name, plugin->self.driver, plugin->self.records);

        json_set_text(row, "state", states[plugin->state]);
        json_set_text(row, "problem", plugin->problem);
        if (plugin->mounts_private)
            json_set_flag(row, "mountsPrivate", true);
        json_set_text(row, "nodeId", plugin->self.info.id);
    }
}

GArray *csi_node_status(const CsiNode *node)
{
    GArray *all = g_array_new(FALSE, FALSE, sizeof(CsiDriverStatus));

    for (guint i = 0; i < node->plugins->len; i++) {
        const NodePlugin *plugin = node->plugins->pdata[i];
        CsiDriverStatus status = { plugin->name, plugin->state, is_expected(plugin) };

        status.volumes = node_records_count(plugin->self.records, &status.abnormal);
        if (plugin->wanted)
            g_array_append_val(all, status);
    }
    return all;
}

void csi_node_describe_records(const Settings *settings, json_object *listing)
{
    for (guint i = 0; i < settings->csi_drivers->len; i++) {
        const CsiDriver *driver = settings->csi_drivers->pdata[i];
        NodeRecords *records = open_records(settings->kubelet_dir, driver->name);

        json_set_text(add_row(listing, driver->name, driver->driver, records), "state", "stopped");
        node_records_free(records);
    }
}

/* A record from before a reboot may name a device that is another by now. */
static bool has_recorded(const NodePlugin *plugin, const BlockDevice *disk)
{
    g_auto(GStrv) handles = node_records_find(plugin->self.records, disk->node);

    for (char **handle = handles; *handle; handle++) {
        g_auto(VolumeOperation) op = operation_load(&plugin->self, (NodeVolume){ *handle });

        if (operation_recorded_device(&op) == disk->devno)
            return true;
    }
    return false;
}

char *csi_node_claim(const CsiNode *node, dev_t devno, bool by_looks)
{
    g_autoptr(BlockDevice) disk = node->plugins->len ? block_device_disk_of(devno) : NULL;

    for (guint i = 0; disk && i < node->plugins->len; i++) {
        const NodePlugin *plugin = node->plugins->pdata[i];

        if ((by_looks && driver_attaches(plugin->self.driver, disk)) || has_recorded(plugin, disk))
            return g_strdup_printf("%s is left to the CSI driver %s", disk->node, plugin->name);
    }
    return NULL;
}

void csi_node_stop(CsiNode *node)
{
    want_none(node);
    advance(node);
}

bool csi_node_is_idle(const CsiNode *node)
{
    for (guint i = 0; i < node->plugins->len; i++)
        if (!plugin_is_idle(node->plugins->pdata[i]))
            return false;
    return true;
}

void csi_node_free(CsiNode *node)
{
    g_clear_handle_id(&node->ticker, g_source_remove);
    g_ptr_array_unref(node->plugins);
    g_free(node);
}
