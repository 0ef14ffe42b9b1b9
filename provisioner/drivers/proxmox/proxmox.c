#include "provisioner/drivers/proxmox/proxmox.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "provisioner/drivers/proxmox/class.h"
#include "provisioner/drivers/proxmox/identity.h"

#define DEFAULT_CONFIG "/etc/proxmox/config.yaml"

/* As the old driver rounds. */
const SizeRules proxmox_size_rules = {
    .unit = 512 * PROXMOX_MIB,
    .least = 512 * PROXMOX_MIB,
    .most = UINT64_C(1) << 50,
    .usual = 10240 * PROXMOX_MIB,
};

static void *open_backend(const BackendOptions *options, GError **error)
{
    ProxmoxConfig *config = proxmox_config_read(options->source, options->config ?: DEFAULT_CONFIG, error);

    if (!config)
        return NULL;
    Proxmox *self = g_new0(Proxmox, 1);

    self->config = config;
    self->clusters = g_ptr_array_new_with_free_func((GDestroyNotify)proxmox_cluster_free);
    self->node_ids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    g_mutex_init(&self->lock);
    for (guint i = 0; i < config->clusters->len; i++)
        g_ptr_array_add(self->clusters, proxmox_cluster_new(config->clusters->pdata[i], options));
    for (guint i = 0; i < config->warnings->len; i++)
        log_warning("%s", (const char *)config->warnings->pdata[i]);
    return self;
}

static void cancel_backend(void *data)
{
    Proxmox *self = data;

    for (guint i = 0; i < self->clusters->len; i++)
        api_client_cancel(((ProxmoxCluster *)self->clusters->pdata[i])->api);
}

static void close_backend(void *data)
{
    Proxmox *self = data;

    g_ptr_array_unref(self->clusters);
    g_hash_table_unref(self->node_ids);
    g_mutex_clear(&self->lock);
    proxmox_config_free(self->config);
    g_free(self);
}

ProxmoxClient *proxmox_client_for(const Proxmox *self, Call *call, const char *region)
{
    for (guint i = 0; i < self->clusters->len; i++)
        if (text_equal(((ProxmoxCluster *)self->clusters->pdata[i])->config->region, region))
            return proxmox_client(self->clusters->pdata[i], call);
    return NULL;
}

ProxmoxVolume *proxmox_open_handle(const Proxmox *self, Call *call, const char *handle, GError **error)
{
    g_autoptr(ProxmoxHandle) parsed = proxmox_handle_parse(handle);
    ProxmoxClient *client = parsed ? proxmox_client_for(self, call, parsed->region) : NULL;

    if (client)
        return proxmox_volume_open(client, g_steal_pointer(&parsed), NULL, NULL, error);
    if (parsed)
        (void)grpc_fail(error, GRPC_NOT_FOUND, "the config has no cluster for the region %s", parsed->region);
    else
        (void)grpc_fail(error, GRPC_NOT_FOUND,
                        "the volume id does not have the form region/zone/storage/disk");
    return NULL;
}

void proxmox_learn_node_id(Proxmox *self, const char *region, unsigned vmid, const char *node_id)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&self->lock);

    (void)locker;
    g_hash_table_replace(self->node_ids, g_strdup_printf("%s/%u", region, vmid), g_strdup(node_id));
}

/* A wrong guess makes the attacher repeat one attachment, which teaches us the id. */
char *proxmox_node_id(Proxmox *self, const char *region, const ProxmoxGuest *guest)
{
    g_autofree char *key = g_strdup_printf("%s/%u", region, guest->id);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&self->lock);

    (void)locker;
    return g_strdup(g_hash_table_lookup(self->node_ids, key)) ?: proxmox_guess_node_id(guest);
}

const Backend proxmox_backend = {
    .topology = true,
    .needs_node = true,
    .open = open_backend,
    .cancel = cancel_backend,
    .close = close_backend,
    .check = proxmox_check,
    .reads_parameter = proxmox_class_reads,
    .create = proxmox_create,
    .destroy = proxmox_destroy,
    .get = proxmox_get_volume,
    .list = proxmox_list,
    .expand = proxmox_expand,
    .attach = proxmox_attach,
    .detach = proxmox_detach,
    .capacity = proxmox_capacity,
};
