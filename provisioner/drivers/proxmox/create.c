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
    json_object *survey, *settings;
    GPtrArray *members; /* where the volume may be, best first; the names belong to the survey */
} Creation;

static void clear_creation(Creation *creation)
{
    json_object_put(creation->class);
    json_object_put(creation->survey);
    json_object_put(creation->settings);
    g_ptr_array_unref(creation->members);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Creation, clear_creation)

static int read_class(Creation *creation, GError **error)
{
    creation->class = proxmox_class_read(creation->request->parameters, false, error);
    if (!creation->class)
        return -1;
    creation->storage = json_text(creation->class, "storage");
    if (!creation->storage)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "the storage class needs the parameter storage");
    if (proxmox_class_flag(creation->class, "replicate"))
        return grpc_fail(
            error, GRPC_INVALID_ARGUMENT,
            "the parameter replicate is not supported: it needs the rights to make and migrate VMs");
    if (creation->request->source_volume || creation->request->source_snapshot)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "Proxmox lets no API token copy a volume");
    json_object_object_del(creation->class, "resizeSizeBytes");
    return 0;
}

static void add_members(Creation *creation, const GPtrArray *having, const char *zone)
{
    for (guint i = 0; i < having->len; i++)
        if ((!zone || text_equal(having->pdata[i], zone)) &&
            !g_ptr_array_find(creation->members, having->pdata[i], NULL))
            g_ptr_array_add(creation->members, having->pdata[i]);
}

static int try_cluster(Creation *creation, ProxmoxClient *client, GError **error)
{
    json_object *topologies = creation->request->topologies;

    json_object_put(creation->survey);
    creation->client = client;
    creation->survey = proxmox_survey(client, error);
    g_autoptr(GPtrArray) having = proxmox_storage_members(creation->survey, creation->storage);

    if (json_length(topologies) == 0)
        add_members(creation, having, NULL);
    json_each (topology, topologies)
        if (text_equal(proxmox_region_of(topology), client->config->region))
            add_members(creation, having, proxmox_zone_of(topology));
    return creation->survey ? 0 : -1;
}

/* Takes the first cluster that has the storage in an allowed zone. */
static int choose_cluster(Creation *creation, Call *call, GError **error)
{
    json_object *topologies = creation->request->topologies;
    const GPtrArray *clusters = creation->self->clusters;
    g_autoptr(GHashTable) tried = g_hash_table_new(NULL, NULL);

    for (size_t i = 0; i < (json_length(topologies) ?: clusters->len); i++) {
        ProxmoxClient *client =
            json_length(topologies)
                ? proxmox_client_for(creation->self, call,
                                     proxmox_region_of(json_object_array_get_idx(topologies, i)))
                : proxmox_client(clusters->pdata[i], call);

        if (client && g_hash_table_add(tried, client->cluster) && try_cluster(creation, client, error) < 0)
            return -1;
        if (creation->client && creation->members->len > 0)
            return 0;
    }
    if (!creation->client)
        return grpc_fail(error, GRPC_RESOURCE_EXHAUSTED,
                         "the config has no cluster for the nodes' label " PROXMOX_REGION_KEY);
    return grpc_fail(error, GRPC_RESOURCE_EXHAUSTED,
                     "no allowed zone has a storage %s for VM disks that the token may see",
                     creation->storage);
}

static int check_storage(Creation *creation, GError **error)
{
    creation->settings = proxmox_storage_settings(creation->client, creation->storage, error);
    if (!creation->settings)
        return -1;
    const char *type = json_text(creation->settings, "type");

    if (proxmox_storage_kind(creation->settings) == PROXMOX_STORES_OTHER)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT,
                         "the storage %s is of the type %.30s, which is not supported", creation->storage,
                         type ?: "");
    return proxmox_check_new_space(creation->storage, creation->settings, creation->request->block, error);
}

static ProxmoxVolume *open_on(const Creation *creation, const char *member, GError **error)
{
    bool files = proxmox_storage_kind(creation->settings) == PROXMOX_STORES_FILES;
    g_autofree char *disk =
        proxmox_disk_name(creation->self->config->owner, creation->request->name,
                          files ? json_text(creation->class, "storageFormat") ?: "raw" : NULL);
    g_autofree char *volid = g_strconcat(creation->storage, ":", disk, NULL);
    ProxmoxHandle *handle =
        proxmox_handle_of_volid(creation->client->config->region,
                                proxmox_number(creation->settings, "shared") ? NULL : member, volid);

    if (handle)
        return proxmox_volume_open(creation->client, handle, creation->survey, creation->settings, error);
    (void)grpc_fail(error, GRPC_INVALID_ARGUMENT, "the name of the member cannot be part of a volume id");
    return NULL;
}

/* The volume where an earlier call made it, which may have preferred another zone; or else the best place. */
static ProxmoxVolume *choose_place(const Creation *creation, GError **error)
{
    g_autoptr(ProxmoxVolume) best = open_on(creation, creation->members->pdata[0], error);

    if (!best || proxmox_volume_require(best, NULL) == 0 || proxmox_volume_is_shared(best))
        return g_steal_pointer(&best);
    for (guint i = 1; i < creation->members->len; i++) {
        if (!proxmox_storage_works(creation->survey, creation->storage, creation->members->pdata[i]))
            continue;
        g_autoptr(ProxmoxVolume) other = open_on(creation, creation->members->pdata[i], error);

        /* guard: pve-made-elsewhere */
        if (!other || proxmox_volume_require(other, NULL) == 0)
            return g_steal_pointer(&other);
    }
    return g_steal_pointer(&best);
}

RemoteVolume *proxmox_create(void *self, Call *call, const CreateRequest *request, GError **error)
{
    g_auto(Creation) creation = { .self = self, .request = request, .members = g_ptr_array_new() };
    uint64_t size;

    if (read_class(&creation, error) < 0 ||
        backend_choose_size(request->size, &proxmox_size_rules, &size, error) < 0 ||
        choose_cluster(&creation, call, error) < 0 || check_storage(&creation, error) < 0)
        return NULL;
    g_autoptr(ProxmoxVolume) volume = choose_place(&creation, error);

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
    RemoteVolume *result = proxmox_describe(volume->handle, actual, json_text(creation.settings, "nodes"));

    result->context = json_object_get(creation.class);
    return result;
}
