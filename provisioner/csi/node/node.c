#include "provisioner/csi/node/node.h"

#include "lib/base/text.h"
#include "provisioner/csi/node/plugin.h"
#include "provisioner/csi/node/task.h"

#define TICK_S 1

struct CsiNode {
    CsiNodeOptions options;
    GPtrArray *plugins; /* also those that are no longer wanted, until their calls have ended */
    guint ticker;
};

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
static bool waits_for_namesake(const CsiNode *node, const Plugin *plugin)
{
    for (guint i = 0; plugin->wanted && i < node->plugins->len; i++) {
        const Plugin *other = node->plugins->pdata[i];

        if (!other->wanted && text_equal(other->name, plugin->name))
            return true;
    }
    return false;
}

static void advance(CsiNode *node)
{
    for (guint i = 0; i < node->plugins->len; i++) {
        Plugin *plugin = node->plugins->pdata[i];

        if (!waits_for_namesake(node, plugin))
            plugin_advance(plugin);
        if (!plugin->wanted && !plugin->inquiry && plugin_is_idle(plugin))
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

static Plugin *find_or_add(CsiNode *node, const char *kubelet_dir, const CsiDriver *driver)
{
    for (guint i = 0; i < node->plugins->len; i++) {
        Plugin *plugin = node->plugins->pdata[i];

        if (text_equal(plugin->name, driver->name) && text_equal(plugin->kubelet_dir, kubelet_dir) &&
            plugin->self.driver == driver->driver)
            return plugin;
    }
    g_ptr_array_add(node->plugins, plugin_new(&node->options, kubelet_dir, driver));
    return node->plugins->pdata[node->plugins->len - 1];
}

static void want_none(CsiNode *node)
{
    for (guint i = 0; i < node->plugins->len; i++)
        ((Plugin *)node->plugins->pdata[i])->wanted = false;
}

void csi_node_configure(CsiNode *node, const Settings *settings)
{
    want_none(node);
    for (guint i = 0; i < settings->csi_drivers->len; i++) {
        Plugin *plugin = find_or_add(node, settings->kubelet_dir, settings->csi_drivers->pdata[i]);

        plugin->wanted = true;
        plugin->retry_at = 0;
    }
    advance(node);
    if (!node->ticker && node->plugins->len > 0)
        node->ticker = g_timeout_add_seconds(TICK_S, on_tick, node);
}

CsiNode *csi_node_new(const CsiNodeOptions *options, const Settings *settings)
{
    CsiNode *node = g_new(CsiNode, 1);

    *node = (CsiNode){ *options, g_ptr_array_new_with_free_func((GDestroyNotify)plugin_free) };
    csi_node_configure(node, settings);
    return node;
}

char *csi_node_unready(const CsiNode *node)
{
    for (guint i = 0; i < node->plugins->len; i++) {
        const Plugin *plugin = node->plugins->pdata[i];

        if (plugin->wanted && plugin->state != PLUGIN_REGISTERED && plugin->state != PLUGIN_ELSEWHERE)
            return g_strdup_printf("the CSI driver %s is not registered: %s", plugin->name,
                                   plugin->problem ?: "it is starting");
    }
    return NULL;
}

static json_object *add_row(json_object *listing, const char *name, const Driver *driver, NodeLedger *ledger)
{
    json_object *row = json_append(json_list(listing, "csiDrivers"));

    json_set_text(row, "name", name);
    json_set_text(row, "backend", driver->name);
    json_set(row, "volumes", node_ledger_describe(ledger));
    return row;
}

void csi_node_describe(const CsiNode *node, json_object *listing)
{
    static const char *const states[] = { "waiting", "unsuited", "offered", "registered" };

    for (guint i = 0; i < node->plugins->len; i++) {
        const Plugin *plugin = node->plugins->pdata[i];

        if (!plugin->wanted)
            continue;
        json_object *row = add_row(listing, plugin->name, plugin->self.driver, plugin->self.ledger);

        json_set_text(row, "state", states[plugin->state]);
        json_set_text(row, "problem", plugin->problem);
        json_set_text(row, "nodeId", plugin->self.info.id);
    }
}

void csi_node_describe_records(const Settings *settings, json_object *listing)
{
    for (guint i = 0; i < settings->csi_drivers->len; i++) {
        const CsiDriver *driver = settings->csi_drivers->pdata[i];
        g_autofree char *dir = plugin_records_dir(settings->kubelet_dir, driver->name);
        NodeLedger *ledger = node_ledger_new(dir);

        json_set_text(add_row(listing, driver->name, driver->driver, ledger), "state", "stopped");
        node_ledger_free(ledger);
    }
}

/* A record from before a reboot may name a device that is another by now. */
static bool has_recorded(const Plugin *plugin, const BlockDevice *disk)
{
    g_auto(GStrv) handles = node_ledger_find(plugin->self.ledger, disk->node);

    for (char **handle = handles; *handle; handle++) {
        g_auto(Task) task = { plugin->self.driver, plugin->self.ledger, { *handle } };

        task_load(&task);
        if (task_recorded_device(&task) == disk->devno)
            return true;
    }
    return false;
}

static bool looks_like_its_volume(const Driver *driver, const BlockDevice *disk)
{
    g_autofree char *vendor = sysfs_label(disk->dir, "device/vendor");
    g_autofree char *model = sysfs_label(disk->dir, "device/model");
    g_autofree char *wwid = sysfs_label(disk->dir, "device/wwid");
    const DiskSign *sign =
        disk_sign_find(driver->signs, &(DiskLabels){ .vendor = vendor, .model = model, .wwid = wwid });

    return sign && sign->exclusive;
}

char *csi_node_claim(const CsiNode *node, dev_t devno, bool by_looks)
{
    g_autoptr(BlockDevice) disk = node->plugins->len ? block_device_disk_of(devno) : NULL;

    for (guint i = 0; disk && i < node->plugins->len; i++) {
        const Plugin *plugin = node->plugins->pdata[i];

        if ((by_looks && looks_like_its_volume(plugin->self.driver, disk)) || has_recorded(plugin, disk))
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
