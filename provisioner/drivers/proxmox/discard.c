/* Finding and removing what a create has made, by its name alone. The topology is not known, so every member
 * that has the storage is asked, at one request each. */
#include "lib/base/text.h"
#include "provisioner/drivers/proxmox/class.h"
#include "provisioner/drivers/proxmox/notes.h"
#include "provisioner/drivers/proxmox/volumes.h"

typedef struct {
    Proxmox *self;
    const char *name;
    GPtrArray *found; /* NULL to discard what is found */
    bool anywhere, whole;
    json_object *class;
    const char *storage; /* NULL is any */
    ProxmoxClient *client;
    json_object *resources;
} ProxmoxSearch;

static int add_found(const ProxmoxSearch *search, const char *handle, GError **error)
{
    g_autoptr(ProxmoxVolume) volume = proxmox_open_handle(search->self, search->client->call, handle, error);

    if (!volume || proxmox_volume_require(volume, NULL) < 0)
        return volume ? 0 : -1;
    uint64_t size = proxmox_promised_size(volume->handle, volume->content, proxmox_volume_size(volume));
    RemoteVolume *result = proxmox_describe(volume->handle, size, json_text(volume->settings, "nodes"));

    result->context = json_copy(search->class) ?: json_object_new_object();
    json_set_text(result->context, "storage", volume->handle->storage);
    json_unset(result->context, "resizeSizeBytes");
    g_ptr_array_add(search->found, result);
    return 0;
}

/* `format` is NULL on block storage, and `content` on one that cannot be listed. */
static int visit_disk(const ProxmoxSearch *search, json_object *entry, json_object *content,
                      const char *format, GError **error)
{
    g_autofree char *disk = proxmox_disk_name(search->self->config->owner, search->name, format);
    g_autofree char *volid = g_strconcat(json_text(entry, "storage"), ":", disk, NULL);
    g_autoptr(ProxmoxHandle) handle =
        proxmox_handle_of_volid(search->client->config->region,
                                proxmox_number(entry, "shared") ? NULL : json_text(entry, "node"), volid);
    g_autoptr(json_object) traces = handle ? proxmox_content_about(handle, content) : NULL;

    if (!handle || (content && json_length(traces) == 0))
        return 0;
    g_autofree char *text = proxmox_handle_format(handle);

    return search->found ? add_found(search, text, error)
                         : proxmox_remove(search->self, search->client->call, text, search->whole, error);
}

/* The resources also show a storage as unknown while its member's statistics are late. */
static bool is_active(const ProxmoxSearch *search, const char *id, const char *member)
{
    if (proxmox_storage_works(search->resources, id, member))
        return true;
    g_autoptr(json_object) status = proxmox_member_is_online(search->resources, member)
                                        ? proxmox_storage_status(search->client, member, id, NULL)
                                        : NULL;

    return proxmox_number(status, "active");
}

static int search_storage(const ProxmoxSearch *search, json_object *entry, GError **error)
{
    const char *id = json_text(entry, "storage"), *member = json_text(entry, "node");
    g_autoptr(GPtrArray) members = proxmox_storage_members(search->resources, id);
    ProxmoxStorageKind kind = proxmox_storage_kind(entry);

    if (kind == PROXMOX_STORES_OTHER ||
        (proxmox_number(entry, "shared") && !text_equal(members->pdata[0], member)))
        return 0;
    /* guard: pve-discard-unseen */
    if (!is_active(search, id, member))
        return grpc_fail(error, GRPC_UNAVAILABLE,
                         "the storage %s cannot be read on %s, so a disk for %s may be left there; if %s "
                         "should not have that storage, name those that do: pvesm set %s --nodes MEMBERS",
                         id, member, search->name, member, id);
    g_autoptr(GError) failure = NULL;
    g_autoptr(json_object) content =
        proxmox_storage_content(search->client, member, id, search->self->config->owner, &failure);

    if (failure && !proxmox_image_is_damaged(failure))
        return pass_on(&failure, error);
    if (kind == PROXMOX_STORES_BLOCKS)
        return visit_disk(search, entry, content, NULL, error);
    return visit_disk(search, entry, content, "raw", error) < 0
               ? -1
               : visit_disk(search, entry, content, "qcow2", error);
}

/* A storage that is not among the resources may have been disabled since the create. */
static int check_absent(const ProxmoxSearch *search, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(json_object) settings = proxmox_storage_settings(search->client, search->storage, &failure);

    if (proxmox_number(settings, "disable"))
        return grpc_fail(error, GRPC_UNAVAILABLE,
                         "the storage %s is disabled, so a disk for %s may be left there", search->storage,
                         search->name);
    /* A create reads these settings too, and makes nothing without them. */
    if (failure && (failure->code == GRPC_PERMISSION_DENIED || strstr(failure->message, "does not exist")))
        return 0;
    return pass_on(&failure, error);
}

/* Goes on after a failure, so that a member that is down keeps no disk on another. */
static void search_cluster(ProxmoxSearch search, GError **first)
{
    g_autoptr(json_object) resources = proxmox_resources(search.client, *first ? NULL : first);

    search.resources = resources;
    if (resources && search.storage && !proxmox_find_storage(resources, search.storage, NULL))
        (void)check_absent(&search, *first ? NULL : first);
    json_each (entry, resources) {
        g_autoptr(GError) failure = NULL;

        if (proxmox_is_storage(entry, search.storage, NULL) && search_storage(&search, entry, &failure) < 0 &&
            !*first)
            *first = g_steal_pointer(&failure);
    }
}

static int search_all(ProxmoxSearch search, Call *call, json_object *parameters, GError **error)
{
    g_autoptr(json_object) class = proxmox_class_read(parameters, true, NULL);
    g_autoptr(GError) first = NULL;

    search.class = class;
    search.storage = search.anywhere ? NULL : json_text(class, "storage");
    for (guint i = 0; i < search.self->clusters->len; i++) {
        search.client = proxmox_client(search.self->clusters->pdata[i], call);
        search_cluster(search, &first);
    }
    return pass_on(&first, error);
}

GPtrArray *proxmox_find(void *data, Call *call, const char *name, json_object *parameters, bool anywhere,
                        GError **error)
{
    g_autoptr(GPtrArray) found = g_ptr_array_new_with_free_func((GDestroyNotify)remote_volume_free);

    return search_all((ProxmoxSearch){ data, name, found, anywhere }, call, parameters, error) < 0
               ? NULL
               : g_steal_pointer(&found);
}

int proxmox_discard(void *data, Call *call, const char *name, json_object *parameters, bool whole,
                    GError **error)
{
    return search_all((ProxmoxSearch){ data, name, .whole = whole }, call, parameters, error);
}
