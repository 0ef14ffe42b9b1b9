#include "lib/base/text.h"
#include "provisioner/drivers/proxmox/class.h"
#include "provisioner/drivers/proxmox/notes.h"
#include "provisioner/drivers/proxmox/proxmox.h"

#include <inttypes.h>

typedef struct {
    const Proxmox *self;
    const CreateRequest *request;
    json_object *class;
    const char *storage;
    ProxmoxClient *client;
    json_object *resources, *settings;
    GPtrArray *members; /* where the volume may be, best first; the names belong to the list of resources */
} ProxmoxPlacement;

static void placement_clear(ProxmoxPlacement *placement)
{
    json_object_put(placement->class);
    json_object_put(placement->resources);
    json_object_put(placement->settings);
    g_ptr_array_unref(placement->members);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ProxmoxPlacement, placement_clear)

static int read_class(ProxmoxPlacement *placement, GError **error)
{
    placement->class = proxmox_class_read(placement->request->parameters, false, error);
    if (!placement->class)
        return -1;
    placement->storage = json_text(placement->class, "storage");
    if (!placement->storage)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "the storage class needs the parameter storage");
    if (proxmox_class_flag(placement->class, "replicate"))
        return grpc_fail(
            error, GRPC_INVALID_ARGUMENT,
            "the parameter replicate is not supported: it needs the rights to make and migrate VMs");
    if (placement->request->source_volume || placement->request->source_snapshot)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "Proxmox lets no API token copy a volume");
    json_object_object_del(placement->class, "resizeSizeBytes");
    return 0;
}

static void add_members(ProxmoxPlacement *placement, const GPtrArray *having, const char *zone)
{
    for (guint i = 0; i < having->len; i++)
        if ((!zone || text_equal(having->pdata[i], zone)) &&
            !g_ptr_array_find(placement->members, having->pdata[i], NULL))
            g_ptr_array_add(placement->members, having->pdata[i]);
}

static int try_cluster(ProxmoxPlacement *placement, ProxmoxClient *client, GError **error)
{
    json_object *topologies = placement->request->topologies;

    json_object_put(placement->resources);
    placement->client = client;
    placement->resources = proxmox_resources(client, error);
    g_autoptr(GPtrArray) having = proxmox_storage_members(placement->resources, placement->storage);

    if (json_length(topologies) == 0)
        add_members(placement, having, NULL);
    json_each (topology, topologies)
        if (text_equal(proxmox_region_of(topology), client->config->region))
            add_members(placement, having, proxmox_zone_of(topology));
    return placement->resources ? 0 : -1;
}

/* Takes the first cluster that has the storage in an allowed zone. */
static int choose_cluster(ProxmoxPlacement *placement, Call *call, GError **error)
{
    json_object *topologies = placement->request->topologies;
    const GPtrArray *clusters = placement->self->clusters;
    g_autoptr(GHashTable) tried = g_hash_table_new(NULL, NULL);

    for (size_t i = 0; i < (json_length(topologies) ?: clusters->len); i++) {
        ProxmoxClient *client =
            json_length(topologies)
                ? proxmox_client_for(placement->self, call,
                                     proxmox_region_of(json_object_array_get_idx(topologies, i)))
                : proxmox_client(clusters->pdata[i], call);

        if (client && g_hash_table_add(tried, client->cluster) && try_cluster(placement, client, error) < 0)
            return -1;
        if (placement->client && placement->members->len > 0)
            return 0;
    }
    if (!placement->client)
        return grpc_fail(error, GRPC_RESOURCE_EXHAUSTED,
                         "the config has no cluster for the nodes' label " PROXMOX_REGION_KEY);
    return grpc_fail(error, GRPC_RESOURCE_EXHAUSTED,
                     "no allowed zone has a storage %s for VM disks that the token may see",
                     placement->storage);
}

static int check_storage(ProxmoxPlacement *placement, GError **error)
{
    placement->settings = proxmox_storage_settings(placement->client, placement->storage, error);
    if (!placement->settings)
        return -1;
    const char *type = json_text(placement->settings, "type");

    if (proxmox_storage_kind(placement->settings) == PROXMOX_STORES_OTHER)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT,
                         "the storage %s is of the type %.30s, which is not supported", placement->storage,
                         type ?: "");
    return proxmox_check_new_space(placement->storage, placement->settings, placement->request->block, error);
}

static ProxmoxVolume *open_on(const ProxmoxPlacement *placement, const char *member, GError **error)
{
    bool files = proxmox_storage_kind(placement->settings) == PROXMOX_STORES_FILES;
    g_autofree char *disk =
        proxmox_disk_name(placement->self->config->owner, placement->request->name,
                          files ? json_text(placement->class, "storageFormat") ?: "raw" : NULL);
    g_autofree char *volid = g_strconcat(placement->storage, ":", disk, NULL);
    ProxmoxHandle *handle =
        proxmox_handle_of_volid(placement->client->config->region,
                                proxmox_number(placement->settings, "shared") ? NULL : member, volid);

    if (handle)
        return proxmox_volume_open(placement->client, handle, placement->resources, placement->settings,
                                   error);
    (void)grpc_fail(error, GRPC_INVALID_ARGUMENT, "the name of the member cannot be part of a volume id");
    return NULL;
}

/* The volume where an earlier call made it, which may have preferred another zone; or else the best place. */
static ProxmoxVolume *choose_member(const ProxmoxPlacement *placement, GError **error)
{
    g_autoptr(ProxmoxVolume) best = open_on(placement, placement->members->pdata[0], error);

    if (!best || proxmox_volume_require(best, NULL) == 0 || proxmox_volume_is_shared(best))
        return g_steal_pointer(&best);
    for (guint i = 1; i < placement->members->len; i++) {
        if (!proxmox_storage_works(placement->resources, placement->storage, placement->members->pdata[i]))
            continue;
        g_autoptr(ProxmoxVolume) other = open_on(placement, placement->members->pdata[i], error);

        /* guard: pve-made-elsewhere */
        if (!other || proxmox_volume_require(other, NULL) == 0)
            return g_steal_pointer(&other);
    }
    return g_steal_pointer(&best);
}

RemoteVolume *proxmox_create(void *self, Call *call, const CreateRequest *request, GError **error)
{
    g_auto(ProxmoxPlacement) placement = { .self = self, .request = request, .members = g_ptr_array_new() };
    uint64_t size;

    if (read_class(&placement, error) < 0 ||
        backend_choose_size(request->size, &proxmox_size_rules, &size, error) < 0 ||
        choose_cluster(&placement, call, error) < 0 || check_storage(&placement, error) < 0)
        return NULL;
    g_autoptr(ProxmoxVolume) volume = choose_member(&placement, error);

    if (!volume)
        return NULL;
    bool existed = proxmox_volume_require(volume, NULL) == 0;

    if (proxmox_disk_make(volume, volume->handle->disk, size, error) < 0)
        return NULL;
    uint64_t actual = proxmox_promised_size(volume->handle, volume->content, proxmox_volume_size(volume));

    /* A new disk that the storage has rounded past the limit is kept: a refusal would leak it. */
    if (actual < request->size.required || (existed && request->size.limit && actual > request->size.limit)) {
        (void)grpc_fail(error, GRPC_ALREADY_EXISTS, "%s exists with %" PRIu64 " bytes", volume->handle->volid,
                        actual);
        return NULL;
    }
    RemoteVolume *result = proxmox_describe(volume->handle, actual, json_text(placement.settings, "nodes"));

    result->context = json_object_get(placement.class);
    return result;
}
