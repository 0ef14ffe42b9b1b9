/* The table of the Proxmox driver's operations, and those that only read: lists and free space.
 * A list takes one request for each storage and each VM. */
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "provisioner/drivers/proxmox/check.h"
#include "provisioner/drivers/proxmox/class.h"
#include "provisioner/drivers/proxmox/notes.h"
#include "provisioner/drivers/proxmox/volumes.h"

static void add_node(RemoteVolume *volume, ProxmoxCluster *cluster, const ProxmoxGuest *guest)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&cluster->mutex);
    guint count = volume->nodes ? g_strv_length(volume->nodes) : 0;

    volume->nodes = g_renew(char *, volume->nodes, count + 2);
    /* A wrong guess makes the controller repeat one attachment, which teaches us the id. */
    volume->nodes[count] = g_strdup(g_hash_table_lookup(cluster->node_ids, GUINT_TO_POINTER(guest->id)))
                               ?: proxmox_guess_node_id(guest);
    volume->nodes[count + 1] = NULL;
    if (count > 0)
        text_set(&volume->trouble, "it is attached to more than one VM");
}

static RemoteVolume *proxmox_get_volume(void *self, Call *call, const char *handle, GError **error)
{
    g_autoptr(ProxmoxVolume) volume = proxmox_open_handle(self, call, handle, error);
    g_autoptr(GError) doubt = NULL;

    if (!volume || proxmox_volume_require(volume, error) < 0)
        return NULL;
    g_autoptr(GPtrArray) holders = proxmox_holders(volume, &doubt);
    uint64_t size = proxmox_promised_size(volume->handle, volume->content, proxmox_volume_size(volume));
    RemoteVolume *result = proxmox_describe(volume->handle, size, json_text(volume->settings, "nodes"));

    result->trouble = g_strdup(proxmox_entry_trouble(proxmox_volume_entry(volume, volume->handle->disk))
                                   ?: doubt ? doubt->message
                                            : NULL);
    for (guint i = 0; i < holders->len; i++)
        if (proxmox_guest_drive(holders->pdata[i], volume->handle->volid).value)
            add_node(result, volume->client->cluster, holders->pdata[i]);
    return result;
}

typedef struct {
    Proxmox *self;
    ProxmoxClient *client;
    json_object *resources;
    GPtrArray *volumes;
    GHashTable *by_handle; /* borrowed from `volumes` */
} ProxmoxVolumeScan;

static RemoteVolume *add_volume(const ProxmoxVolumeScan *scan, RemoteVolume *volume)
{
    g_ptr_array_add(scan->volumes, volume);
    g_hash_table_insert(scan->by_handle, volume->handle, volume);
    return volume;
}

static void add_disks(const ProxmoxVolumeScan *scan, const char *zone, const char *members,
                      json_object *content)
{
    g_autoptr(json_object) promises = json_object_new_array(), topologies = NULL;

    json_each (item, content)
        if (proxmox_may_be_note(json_text(item, "volid"), PROXMOX_NOTE_GROW))
            json_object_array_add(promises, json_object_get(item));
    json_each (disk, content) {
        g_autoptr(ProxmoxHandle) handle =
            proxmox_handle_of_volid(scan->client->config->region, zone, json_text(disk, "volid"));

        if (!handle)
            continue;
        uint64_t size = proxmox_promised_size(handle, promises, proxmox_entry_size(disk));
        RemoteVolume *volume = add_volume(scan, proxmox_describe(handle, size, members));

        volume->trouble = g_strdup(proxmox_entry_trouble(disk));
        /* They are the same for all, and would take ten times the memory of the rest. */
        topologies = topologies ?: json_object_get(volume->topologies);
        json_object_put(volume->topologies);
        volume->topologies = json_object_get(topologies);
    }
}

/* All that is known of a storage whose list has failed on an image. Its attached volumes show in their VMs.
 */
static json_object *content_of_damage(const char *storage, const GError *failure)
{
    json_object *content = json_object_new_array(), *entry = json_append(content);
    g_autofree char *disk = proxmox_damaged_disk(failure), *volid = g_strconcat(storage, ":", disk, NULL);

    log_warning(
        "the list lacks the detached volumes of the storage %s until an image is repaired or deleted: %s",
        storage, failure->message);
    json_set_text(entry, "volid", volid);
    json_set_text(entry, "trouble", failure->message);
    return content;
}

static int list_storage(const ProxmoxVolumeScan *scan, json_object *entry, GError **error)
{
    const char *id = json_text(entry, "storage"), *member = json_text(entry, "node");
    bool shared = proxmox_number(entry, "shared");
    g_autoptr(GPtrArray) members = proxmox_storage_members(scan->resources, id);

    if (!proxmox_storage_works(scan->resources, id, member) ||
        (shared && !text_equal(members->pdata[0], member)))
        return 0;
    g_autoptr(json_object) settings = shared ? proxmox_storage_settings(scan->client, id, error) : NULL;

    if (shared && !settings)
        return -1;
    g_autoptr(GError) failure = NULL;
    g_autoptr(json_object) content =
        proxmox_storage_content(scan->client, member, id, scan->self->config->owner, &failure);

    if (failure && !proxmox_image_is_damaged(failure))
        return pass_on(&failure, error);
    if (failure)
        content = content_of_damage(id, failure);
    add_disks(scan, shared ? NULL : member, json_text(settings, "nodes"), content);
    return 0;
}

static void add_attachment(const ProxmoxVolumeScan *scan, const ProxmoxGuest *guest, const char *volid)
{
    g_autofree char *storage = g_strndup(volid, strcspn(volid, ":"));
    bool shared = proxmox_number(proxmox_find_storage(scan->resources, storage, NULL), "shared");
    g_autoptr(ProxmoxHandle) handle =
        proxmox_handle_of_volid(scan->client->config->region, shared ? NULL : guest->member, volid);

    if (!handle)
        return;
    g_autofree char *text = proxmox_handle_format(handle);
    /* That of a hand-made PV may have another owner, and so be known only from here. */
    RemoteVolume *volume =
        g_hash_table_lookup(scan->by_handle, text) ?: add_volume(scan, proxmox_describe(handle, 0, NULL));

    add_node(volume, scan->client->cluster, guest);
}

static int list_guest(const ProxmoxVolumeScan *scan, json_object *entry, GError **error)
{
    g_autoptr(GError) failure = NULL;

    if (!text_equal(json_text(entry, "type"), "qemu") ||
        !proxmox_member_is_online(scan->resources, json_text(entry, "node")))
        return 0;
    g_autoptr(ProxmoxGuest) guest =
        proxmox_guest_read(scan->client, scan->resources, (unsigned)proxmox_number(entry, "vmid"), &failure);

    if (!guest)
        return failure->code == GRPC_NOT_FOUND ? 0 : pass_on(&failure, error);
    json_each (setting, guest->settings) {
        g_autofree char *volid = proxmox_csi_volid(setting);

        if (volid)
            add_attachment(scan, guest, volid);
    }
    return 0;
}

/* What is on a member that is down is left out, so that the attachments on the others are still repaired. */
static int list_cluster(ProxmoxVolumeScan scan, GError **error)
{
    g_autoptr(json_object) resources = proxmox_resources(scan.client, error);

    scan.resources = resources;
    json_each (entry, resources)
        if (proxmox_is_storage(entry, NULL, NULL) && list_storage(&scan, entry, error) < 0)
            return -1;
    json_each (item, resources)
        if (list_guest(&scan, item, error) < 0)
            return -1;
    return resources ? 0 : -1;
}

static GPtrArray *proxmox_list(void *data, Call *call, GError **error)
{
    Proxmox *self = data;
    g_autoptr(GPtrArray) volumes = g_ptr_array_new_with_free_func((GDestroyNotify)remote_volume_free);
    g_autoptr(GHashTable) by_handle = g_hash_table_new(g_str_hash, g_str_equal);

    for (guint i = 0; i < self->clusters->len; i++)
        if (list_cluster((ProxmoxVolumeScan){ self, proxmox_client(self->clusters->pdata[i], call), NULL,
                                              volumes, by_handle },
                         error) < 0)
            return NULL;
    return g_steal_pointer(&volumes);
}

/* Raises *most to the room on the emptiest matching storage: a volume cannot span two. */
static int find_room(ProxmoxClient *client, const char *storage, const char *zone, uint64_t *most,
                     GError **error)
{
    g_autoptr(json_object) resources = proxmox_resources(client, error);

    json_each (entry, resources) {
        const char *id = json_text(entry, "storage"), *member = json_text(entry, "node");

        if (!proxmox_is_storage(entry, storage, zone) || !proxmox_storage_works(resources, id, member))
            continue;
        int64_t room = proxmox_storage_room(client, member, id, error);

        if (room < 0)
            return -1;
        *most = MAX(*most, (uint64_t)room);
    }
    return resources ? 0 : -1;
}

static int proxmox_capacity(void *data, Call *call, json_object *parameters, json_object *topology,
                            uint64_t *ret_bytes, GError **error)
{
    const Proxmox *self = data;
    g_autoptr(json_object) class = proxmox_class_read(parameters, true, error);
    const char *region = proxmox_region_of(topology);
    uint64_t most = 0;

    if (!class)
        return -1;
    for (guint i = 0; i < self->clusters->len; i++) {
        ProxmoxClient *client = proxmox_client(self->clusters->pdata[i], call);

        if ((!region || text_equal(region, client->config->region)) &&
            find_room(client, json_text(class, "storage"), proxmox_zone_of(topology), &most, error) < 0)
            return -1;
    }
    *ret_bytes = most;
    return 0;
}

const VolumeOps proxmox_volume_ops = {
    .topology = true,
    .needs_node = true,
    .open = proxmox_open,
    .cancel = proxmox_cancel,
    .close = proxmox_close,
    .check = proxmox_check,
    .reads_parameter = proxmox_class_reads,
    .create = proxmox_create,
    .find = proxmox_find,
    .discard = proxmox_discard,
    .destroy = proxmox_destroy,
    .get = proxmox_get_volume,
    .list = proxmox_list,
    .expand = proxmox_expand,
    .attach = proxmox_attach,
    .detach = proxmox_detach,
    .capacity = proxmox_capacity,
};
