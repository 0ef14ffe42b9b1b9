/* Finding what a create has made, by its name alone. The topology is not known, so every member that has the
 * storage is asked, at one request each. */
#include "lib/base/text.h"
#include "provisioner/drivers/proxmox/class.h"
#include "provisioner/drivers/proxmox/volumes.h"

typedef struct {
    Proxmox *self;
    const char *name;
    const char *storage; /* NULL is any */
    ProxmoxClient *client;
    json_object *resources;
} ProxmoxDiscard;

/* `format` is NULL on block storage, and `content` on one that cannot be listed. */
static int discard_disk(const ProxmoxDiscard *discard, json_object *entry, json_object *content,
                        const char *format, GError **error)
{
    g_autofree char *disk = proxmox_disk_name(discard->self->config->owner, discard->name, format);
    g_autofree char *volid = g_strconcat(json_text(entry, "storage"), ":", disk, NULL);
    g_autoptr(ProxmoxHandle) handle =
        proxmox_handle_of_volid(discard->client->config->region,
                                proxmox_number(entry, "shared") ? NULL : json_text(entry, "node"), volid);
    g_autoptr(json_object) traces = handle ? proxmox_content_about(handle, content) : NULL;

    if (!handle || (content && json_length(traces) == 0))
        return 0;
    g_autofree char *text = proxmox_handle_format(handle);

    return proxmox_destroy(discard->self, discard->client->call, text, error);
}

/* The resources also show a storage as unknown while its member's statistics are late. */
static bool is_active(const ProxmoxDiscard *discard, const char *id, const char *member)
{
    if (proxmox_storage_works(discard->resources, id, member))
        return true;
    g_autoptr(json_object) status = proxmox_member_is_online(discard->resources, member)
                                        ? proxmox_storage_status(discard->client, member, id, NULL)
                                        : NULL;

    return proxmox_number(status, "active");
}

static int discard_on(const ProxmoxDiscard *discard, json_object *entry, GError **error)
{
    const char *id = json_text(entry, "storage"), *member = json_text(entry, "node");
    g_autoptr(GPtrArray) members = proxmox_storage_members(discard->resources, id);
    ProxmoxStorageKind kind = proxmox_storage_kind(entry);

    if (kind == PROXMOX_STORES_OTHER ||
        (proxmox_number(entry, "shared") && !text_equal(members->pdata[0], member)))
        return 0;
    /* guard: pve-discard-unseen */
    if (!is_active(discard, id, member))
        return grpc_fail(error, GRPC_UNAVAILABLE,
                         "the storage %s cannot be read on %s, so a disk for %s may be left there; if %s "
                         "should not have that storage, name those that do: pvesm set %s --nodes MEMBERS",
                         id, member, discard->name, member, id);
    g_autoptr(GError) failure = NULL;
    g_autoptr(json_object) content =
        proxmox_storage_content(discard->client, member, id, discard->self->config->owner, &failure);

    if (failure && !proxmox_image_is_damaged(failure))
        return pass_on(&failure, error);
    if (kind == PROXMOX_STORES_BLOCKS)
        return discard_disk(discard, entry, content, NULL, error);
    return discard_disk(discard, entry, content, "raw", error) < 0
               ? -1
               : discard_disk(discard, entry, content, "qcow2", error);
}

/* A storage that is not among the resources may have been disabled since the create. */
static int check_absent(const ProxmoxDiscard *discard, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(json_object) settings = proxmox_storage_settings(discard->client, discard->storage, &failure);

    if (proxmox_number(settings, "disable"))
        return grpc_fail(error, GRPC_UNAVAILABLE,
                         "the storage %s is disabled, so a disk for %s may be left there", discard->storage,
                         discard->name);
    /* A create reads these settings too, and makes nothing without them. */
    if (failure && (failure->code == GRPC_PERMISSION_DENIED || strstr(failure->message, "does not exist")))
        return 0;
    return pass_on(&failure, error);
}

/* Goes on after a failure, so that a member that is down keeps no disk on another. */
static void discard_in_cluster(ProxmoxDiscard discard, GError **first)
{
    g_autoptr(json_object) resources = proxmox_resources(discard.client, *first ? NULL : first);

    discard.resources = resources;
    if (resources && discard.storage && !proxmox_find_storage(resources, discard.storage, NULL))
        (void)check_absent(&discard, *first ? NULL : first);
    json_each (entry, resources) {
        g_autoptr(GError) failure = NULL;

        if (proxmox_is_storage(entry, discard.storage, NULL) && discard_on(&discard, entry, &failure) < 0 &&
            !*first)
            *first = g_steal_pointer(&failure);
    }
}

int proxmox_discard(void *data, Call *call, const char *name, json_object *parameters, GError **error)
{
    Proxmox *self = data;
    g_autoptr(json_object) class = proxmox_class_read(parameters, true, NULL);
    g_autoptr(GError) first = NULL;

    for (guint i = 0; i < self->clusters->len; i++)
        discard_in_cluster((ProxmoxDiscard){ self, name, json_text(class, "storage"),
                                             proxmox_client(self->clusters->pdata[i], call), NULL },
                           &first);
    return pass_on(&first, error);
}
