#include "provisioner/drivers/proxmox/storage.h"

#include "lib/base/text.h"

#include <inttypes.h>

json_object *proxmox_resources(ProxmoxClient *client, GError **error)
{
    return proxmox_get(client, &(ProxmoxRequest){ "resources", NULL, PROXMOX_LIST("cluster", "resources") },
                       json_type_array, error);
}

static bool is_a(json_object *entry, const char *type)
{
    return text_equal(json_text(entry, "type"), type) && json_text(entry, "node");
}

bool proxmox_is_storage(json_object *entry, const char *id, const char *member)
{
    return is_a(entry, "storage") && json_text(entry, "storage") &&
           proxmox_list_has(json_text(entry, "content"), "images") &&
           (!id || text_equal(json_text(entry, "storage"), id)) &&
           (!member || text_equal(json_text(entry, "node"), member));
}

bool proxmox_is_guest(json_object *entry)
{
    return is_a(entry, "qemu") || is_a(entry, "lxc");
}

json_object *proxmox_find_guest(json_object *resources, unsigned vmid)
{
    json_each (entry, resources)
        if (proxmox_is_guest(entry) && proxmox_number(entry, "vmid") == vmid)
            return entry;
    return NULL;
}

bool proxmox_member_is_online(json_object *resources, const char *member)
{
    json_each (entry, resources)
        if (is_a(entry, "node") && text_equal(json_text(entry, "node"), member))
            return !text_equal(json_text(entry, "status"), "offline");
    return false;
}

json_object *proxmox_find_storage(json_object *resources, const char *id, const char *member)
{
    json_each (entry, resources)
        if (proxmox_is_storage(entry, id, member))
            return entry;
    return NULL;
}

bool proxmox_storage_works(json_object *resources, const char *id, const char *member)
{
    return text_equal(json_text(proxmox_find_storage(resources, id, member), "status"), "available") &&
           proxmox_member_is_online(resources, member);
}

static int compare_storages(const void *a, const void *b)
{
    json_object *first = *(json_object *const *)a, *second = *(json_object *const *)b;

    return text_equal(json_text(second, "status"), "available") -
                   text_equal(json_text(first, "status"), "available")
               ?: g_strcmp0(json_text(first, "node"), json_text(second, "node"));
}

GPtrArray *proxmox_storage_members(json_object *resources, const char *id)
{
    GPtrArray *members = g_ptr_array_new();

    json_each (item, resources)
        if (proxmox_is_storage(item, id, NULL))
            g_ptr_array_add(members, item);
    /* A fixed order has both replicas ask the same member, which no cache of NFS can then mislead. */
    g_ptr_array_sort(members, compare_storages);
    for (guint i = 0; i < members->len; i++)
        members->pdata[i] = (char *)json_text(members->pdata[i], "node");
    return members;
}

json_object *proxmox_storage_settings(ProxmoxClient *client, const char *id, GError **error)
{
    return proxmox_get(client, &(ProxmoxRequest){ "storage_config", NULL, PROXMOX_LIST("storage", id) },
                       json_type_object, error);
}

json_object *proxmox_storage_status(ProxmoxClient *client, const char *member, const char *id, GError **error)
{
    ProxmoxRequest request = { "storage_status", NULL,
                               PROXMOX_LIST("nodes", member, "storage", id, "status") };

    return proxmox_get(client, &request, json_type_object, error);
}

int64_t proxmox_storage_room(ProxmoxClient *client, const char *member, const char *id, GError **error)
{
    g_autoptr(json_object) status = proxmox_storage_status(client, member, id, error);

    if (!proxmox_number(status, "active"))
        return status ? 0 : -1;
    return (int64_t)proxmox_number(status, "avail");
}

json_object *proxmox_storage_content(ProxmoxClient *client, const char *member, const char *id,
                                     unsigned owner, GError **error)
{
    g_autofree char *vmid = g_strdup_printf("%u", owner);
    /* With content=images, the volumes would vanish when a container got their owner's id. */
    ProxmoxRequest request = { "list_disks", NULL, PROXMOX_LIST("nodes", member, "storage", id, "content"),
                               PROXMOX_LIST("vmid", vmid) };

    return proxmox_get(client, &request, json_type_array, error);
}

json_object *proxmox_content_about(const ProxmoxHandle *handle, json_object *content)
{
    json_object *entries = json_object_new_array();
    ProxmoxNote note;

    json_each (item, content)
        if (text_equal(json_text(item, "volid"), handle->volid) ||
            proxmox_note_parse(handle, json_text(item, "volid"), &note))
            json_object_array_add(entries, json_object_get(item));
    return entries;
}

ProxmoxStorageKind proxmox_storage_kind(json_object *settings)
{
    const char *type = json_text(settings, "plugintype") ?: json_text(settings, "type");

    if (proxmox_list_has("dir,nfs,btrfs,glusterfs", type))
        return PROXMOX_STORES_FILES;
    return proxmox_list_has("lvm,lvmthin,zfspool,zfs,rbd", type) ? PROXMOX_STORES_BLOCKS
                                                                 : PROXMOX_STORES_OTHER;
}

bool proxmox_storage_zeroes(json_object *settings)
{
    return proxmox_number(settings, "saferemove");
}

int proxmox_check_new_space(const char *id, json_object *settings, bool block, GError **error)
{
    /* A filesystem shows no block that it has not written, but a raw device does. */
    /* guard: pve-thick-lvm */
    if (block && text_equal(json_text(settings, "type"), "lvm") && !proxmox_storage_zeroes(settings))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "new space of a Block volume on the LVM storage %s would show the data of deleted "
                         "disks: run `pvesm set %s --saferemove 1`, and zero its free space",
                         id, id);
    return 0;
}

bool proxmox_volume_is_shared(const ProxmoxVolume *volume)
{
    return proxmox_number(volume->settings, "shared");
}

static int choose_member(ProxmoxVolume *volume, GError **error)
{
    const ProxmoxHandle *handle = volume->handle;
    g_autoptr(GPtrArray) members = proxmox_storage_members(volume->resources, handle->storage);

    if (members->len > 0 && !volume->settings &&
        !(volume->settings = proxmox_storage_settings(volume->client, handle->storage, error)))
        return -1;
    if (members->len > 0 && proxmox_volume_is_shared(volume))
        volume->member = g_strdup(members->pdata[0]);
    else if (members->len > 0 && !handle->zone)
        return grpc_fail(
            error, GRPC_FAILED_PRECONDITION,
            "%s has no zone though its storage is not shared: replicated volumes are not supported",
            handle->volid);
    else if (g_ptr_array_find_with_equal_func(members, handle->zone, g_str_equal, NULL))
        volume->member = g_strdup(handle->zone);
    else
        return grpc_fail(error, GRPC_NOT_FOUND, "Proxmox cluster %s shows no storage %s for VM disks on %s",
                         handle->region, handle->storage, handle->zone ?: "any member");
    return 0;
}

ProxmoxVolume *proxmox_volume_open(ProxmoxClient *client, ProxmoxHandle *handle, json_object *resources,
                                   json_object *settings, GError **error)
{
    g_autoptr(ProxmoxVolume) volume = g_new0(ProxmoxVolume, 1);

    *volume = (ProxmoxVolume){
        .client = client,
        .handle = handle,
        .resources = json_object_get(resources) ?: proxmox_resources(client, error),
        .settings = json_object_get(settings),
        .watched = g_ptr_array_new_with_free_func(g_free),
    };
    g_ptr_array_add(volume->watched, g_strdup(handle->disk));
    if (!volume->resources || choose_member(volume, error) < 0 || proxmox_volume_refresh(volume, error) < 0)
        return NULL;
    return g_steal_pointer(&volume);
}

ProxmoxVolume *proxmox_open_handle(const Proxmox *self, Call *call, const char *handle, GError **error)
{
    g_autoptr(ProxmoxHandle) parsed = proxmox_handle_parse(handle);
    ProxmoxClient *client = parsed ? proxmox_client_for(self, call, parsed->region) : NULL;

    if (client)
        return proxmox_volume_open(client, g_steal_pointer(&parsed), NULL, NULL, error);
    if (parsed)
        (void)proxmox_refuse_region(self, "the volume id", parsed->region, GRPC_NOT_FOUND, error);
    else
        (void)grpc_fail(error, GRPC_NOT_FOUND,
                        "the volume id does not have the form region/zone/storage/disk");
    return NULL;
}

void proxmox_volume_free(ProxmoxVolume *volume)
{
    if (!volume)
        return;
    proxmox_handle_free(volume->handle);
    json_object_put(volume->resources);
    json_object_put(volume->settings);
    json_object_put(volume->content);
    g_free(volume->damage);
    g_ptr_array_unref(volume->watched);
    g_free(volume->member);
    g_free(volume);
}

/* Adds the disk's entry to `content`, if it exists. */
static int probe_disk(const ProxmoxVolume *volume, const char *disk, json_object *content, GError **error)
{
    g_autofree char *volid = g_strconcat(volume->handle->storage, ":", disk, NULL);
    ProxmoxRequest request = { "disk_info", NULL,
                               PROXMOX_LIST("nodes", volume->member, "storage", volume->handle->storage,
                                            "content", volid) };
    g_autoptr(GError) failure = NULL;
    g_autoptr(json_object) info = proxmox_get(volume->client, &request, json_type_object, &failure);

    if (failure && !proxmox_image_is_damaged(failure))
        return strstr(failure->message, "failed - no format") ? 0 : pass_on(&failure, error);
    json_object *entry = json_append(content);

    json_set_text(entry, "volid", volid);
    json_set_number(entry, "size", proxmox_entry_size(info));
    json_set_text(entry, "trouble", failure ? failure->message : NULL);
    return 0;
}

int proxmox_volume_refresh(ProxmoxVolume *volume, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(json_object) all = proxmox_storage_content(
        volume->client, volume->member, volume->handle->storage, volume->handle->owner, &failure);

    if (failure && !proxmox_image_is_damaged(failure))
        return pass_on(&failure, error);
    g_autoptr(json_object) content = proxmox_content_about(volume->handle, all);

    for (guint i = 0; failure && i < volume->watched->len; i++)
        if (probe_disk(volume, volume->watched->pdata[i], content, error) < 0)
            return -1;
    text_set(&volume->damage, failure ? failure->message : NULL);
    json_object_put(volume->content);
    volume->content = g_steal_pointer(&content);
    return 0;
}

int proxmox_volume_watch(ProxmoxVolume *volume, const char *disk, GError **error)
{
    if (g_ptr_array_find_with_equal_func(volume->watched, disk, g_str_equal, NULL))
        return 0;
    g_ptr_array_add(volume->watched, g_strdup(disk));
    return volume->damage ? probe_disk(volume, disk, volume->content, error) : 0;
}

bool proxmox_volume_reaches(const ProxmoxVolume *volume, const char *member)
{
    const char *allowed = json_text(volume->settings, "nodes");

    if (!proxmox_volume_is_shared(volume))
        return text_equal(member, volume->member);
    return !allowed || !*allowed || proxmox_list_has(allowed, member);
}

json_object *proxmox_volume_entry(const ProxmoxVolume *volume, const char *disk)
{
    g_autofree char *volid = g_strconcat(volume->handle->storage, ":", disk, NULL);

    return json_find(volume->content, volid, "volid");
}

uint64_t proxmox_entry_size(json_object *entry)
{
    return proxmox_number(entry, "size") ?: proxmox_number(entry, "approximate-size");
}

const char *proxmox_entry_trouble(json_object *entry)
{
    return text_equal(json_text(entry, "format"), "invalid") ? "the image is not in the format of its name"
                                                             : json_text(entry, "trouble");
}

uint64_t proxmox_volume_size(const ProxmoxVolume *volume)
{
    return proxmox_entry_size(proxmox_volume_entry(volume, volume->handle->disk));
}

int proxmox_volume_require(const ProxmoxVolume *volume, GError **error)
{
    if (proxmox_volume_entry(volume, volume->handle->disk))
        return 0;
    return grpc_fail(error, GRPC_NOT_FOUND, "%s does not exist on %s", volume->handle->volid, volume->member);
}

static int change_disk(ProxmoxVolume *volume, const ProxmoxRequest *request, const char *disk, bool wanted,
                       GError **error)
{
    g_autoptr(GError) failure = NULL;

    if (proxmox_volume_watch(volume, disk, error) < 0)
        return -1;
    for (unsigned attempt = 0; !proxmox_volume_entry(volume, disk) == wanted; attempt++) {
        if (attempt > 0 && !failure)
            return grpc_fail(error, GRPC_UNAVAILABLE, "Proxmox reports success, but %s is %s", disk,
                             wanted ? "not listed" : "still listed");
        if (failure && !proxmox_try_again(volume->client, attempt, &failure))
            return pass_on(&failure, error);
        bool unsure = false;
        g_autoptr(GError) unlisted = NULL;

        (void)proxmox_change(volume->client, request, &unsure, &failure);
        if (proxmox_volume_refresh(volume, &unlisted) < 0) {
            volume->unsure = true;
            return grpc_fail(error, GRPC_UNAVAILABLE, "%s", unlisted->message);
        }
        volume->unsure |= unsure && !proxmox_volume_entry(volume, disk) == wanted;
    }
    return 0;
}

/* Ceph does not refuse a write to a full pool. It lets it wait, and Proxmox holds the storage's lock
 * meanwhile, which keeps out the deletes that would make room. */
static int check_ceph_not_full(const ProxmoxVolume *volume, GError **error)
{
    const char *storage = volume->handle->storage;

    if (!text_equal(json_text(volume->settings, "type"), "rbd"))
        return 0;
    g_autoptr(json_object) status = proxmox_storage_status(volume->client, volume->member, storage, error);

    if (proxmox_number(status, "active") && proxmox_number(status, "avail") == 0)
        return grpc_fail(error, GRPC_RESOURCE_EXHAUSTED, "the Ceph pool of the storage %s is full", storage);
    return status ? 0 : -1;
}

int proxmox_disk_make(ProxmoxVolume *volume, const char *disk, uint64_t size, GError **error)
{
    g_autofree char *owner = g_strdup_printf("%u", volume->handle->owner), *file = g_path_get_basename(disk);
    g_autofree char *mebibytes = g_strdup_printf("%" PRIu64 "M", size / PROXMOX_MIB);
    ProxmoxRequest request = { "create_disk", "POST",
                               PROXMOX_LIST("nodes", volume->member, "storage", volume->handle->storage,
                                            "content"),
                               PROXMOX_LIST("vmid", owner, "filename", file, "size", mebibytes, "format",
                                            g_str_has_suffix(disk, ".qcow2") ? "qcow2" : "raw"),
                               .if_awaited = text_equal(disk, volume->handle->disk) };

    if (!proxmox_volume_entry(volume, disk) && check_ceph_not_full(volume, error) < 0)
        return -1;
    return change_disk(volume, &request, disk, true, error);
}

int proxmox_disk_remove(ProxmoxVolume *volume, const char *disk, GError **error)
{
    g_autofree char *volid = g_strconcat(volume->handle->storage, ":", disk, NULL);
    ProxmoxRequest request = { "delete_disk", "DELETE",
                               PROXMOX_LIST("nodes", volume->member, "storage", volume->handle->storage,
                                            "content", volid) };

    return change_disk(volume, &request, disk, false, error);
}

int proxmox_volume_remove_unlisted(ProxmoxVolume *volume, GError **error)
{
    ProxmoxRequest request = { "delete_disk", "DELETE",
                               PROXMOX_LIST("nodes", volume->member, "storage", volume->handle->storage,
                                            "content", volume->handle->volid) };

    return proxmox_change(volume->client, &request, &volume->unsure, error);
}

RemoteVolume *proxmox_describe(const ProxmoxHandle *handle, uint64_t size, const char *members)
{
    RemoteVolume *volume = g_new0(RemoteVolume, 1);
    g_auto(GStrv) zones = g_strsplit(handle->zone ?: members ?: "", ",", -1);

    volume->handle = proxmox_handle_format(handle);
    volume->size = size;
    volume->topologies = json_object_new_array();
    for (char **zone = zones; *zone; zone++)
        json_object_array_add(volume->topologies, proxmox_topology(handle->region, *zone));
    if (!*zones)
        json_object_array_add(volume->topologies, proxmox_topology(handle->region, NULL));
    return volume;
}
