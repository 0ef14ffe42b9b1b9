#include "provisioner/drivers/proxmox/identity.h"
#include "provisioner/drivers/proxmox/notes.h"
#include "provisioner/drivers/proxmox/proxmox.h"

ProxmoxEdit proxmox_config_edit(const char *operation, const char *key, const char *value)
{
    return (ProxmoxEdit){ operation, "POST", "config", { g_strdup(key), g_strdup(value) } };
}

int proxmox_check_drive(const ProxmoxGuest *guest, ProxmoxDrive drive, const char *volid, GError **error)
{
    /* guard: pve-foreign-drive */
    if (drive.key && !drive.by_csi)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "%s is %s of VM %u, which no CSI driver attached: detach it in Proxmox", volid,
                         drive.key, guest->id);
    if (drive.replaced)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "another disk is pending as %s of VM %u: apply or revert that in Proxmox", drive.key,
                         guest->id);
    return 0;
}

int proxmox_edit_pending_out(const ProxmoxGuest *guest, ProxmoxEdit *edit, void *volid,
                             GError **error G_GNUC_UNUSED)
{
    ProxmoxDrive drive = proxmox_guest_drive(guest, volid);

    if (drive.by_csi && !drive.value)
        *edit = proxmox_config_edit("revert", "revert", drive.key);
    return 0;
}

int proxmox_edit_out(const ProxmoxGuest *guest, ProxmoxEdit *edit, void *volid, GError **error)
{
    ProxmoxDrive drive = proxmox_guest_drive(guest, volid);

    if (proxmox_check_drive(guest, drive, volid, error) < 0)
        return -1;
    if (!drive.value)
        return proxmox_edit_pending_out(guest, edit, volid, error);
    *edit = proxmox_config_edit("detach", "delete", drive.key);
    return 0;
}

/* Whether the error only says that there is nothing to do. If not, it is passed on. */
static bool is_gone(GError **failure, GError **error)
{
    if ((*failure)->code == GRPC_NOT_FOUND)
        return true;
    g_propagate_error(error, g_steal_pointer(failure));
    return false;
}

typedef struct {
    Call *call;
    char *volid;
} ProxmoxDetachment;

static int edit_out_if_awaited(const ProxmoxGuest *guest, ProxmoxEdit *edit, void *data, GError **error)
{
    const ProxmoxDetachment *detachment = data;

    return call_check(detachment->call, error) < 0 ? -1
                                                   : proxmox_edit_out(guest, edit, detachment->volid, error);
}

static int unplug(ProxmoxClient *client, json_object *resources, unsigned vmid, char *volid, GError **error)
{
    g_autoptr(GError) failure = NULL;
    bool unsure = false;
    g_autoptr(ProxmoxGuest) guest =
        proxmox_guest_edit(client, resources, vmid, edit_out_if_awaited,
                           &(ProxmoxDetachment){ client->call, volid }, &unsure, &failure);

    return guest || is_gone(&failure, error) ? 0 : -1;
}

/* For every node, or with `unknown` for one whose VM we cannot tell. */
static int unplug_all(const ProxmoxVolume *volume, const GError *unknown, GError **error)
{
    g_autoptr(GError) doubt = NULL;
    g_autoptr(GPtrArray) holders = proxmox_holders(volume, &doubt);

    for (guint i = 0; i < holders->len; i++) {
        unsigned vmid = ((ProxmoxGuest *)holders->pdata[i])->id;

        /* guard: pve-unknown-node */
        if (unknown)
            return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                             "%s is attached to VM %u, which may be another node: detach it in Proxmox (%s)",
                             volume->handle->volid, vmid, unknown->message);
        if (unplug(volume->client, volume->resources, vmid, volume->handle->volid, error) < 0)
            return -1;
    }
    return doubt ? grpc_fail(error, GRPC_UNAVAILABLE, "%s", doubt->message) : 0;
}

/* Needs only the VM, so it also works for a volume whose storage is gone or down. Sets *ret_unknown if the VM
 * may exist but cannot be told. */
static int unplug_node(const Proxmox *self, ProxmoxClient *client, json_object *resources,
                       const AttachRequest *request, char *volid, GError **ret_unknown, GError **error)
{
    g_autoptr(GError) failure = NULL;
    bool absent;
    g_autoptr(ProxmoxGuest) guest =
        proxmox_identify(client, resources, request, self->config->by_uuid_only, &absent, &failure);

    if (guest)
        return unplug(client, resources, guest->id, volid, error);
    if (!is_gone(&failure, error))
        return -1;
    if (!absent)
        *ret_unknown = g_steal_pointer(&failure);
    return 0;
}

int proxmox_detach(void *self, Call *call, const AttachRequest *request, GError **error)
{
    g_autoptr(ProxmoxHandle) handle = proxmox_handle_parse(request->handle);
    g_autoptr(GError) failure = NULL, unknown = NULL;

    if (!handle)
        return 0;
    ProxmoxClient *client = proxmox_client_for(self, call, handle->region);

    if (!client)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "the config has no cluster for the region %s",
                         handle->region);
    g_autoptr(json_object) resources = proxmox_resources(client, error);

    if (!resources || (request->node_id &&
                       unplug_node(self, client, resources, request, handle->volid, &unknown, error) < 0))
        return -1;
    g_autoptr(ProxmoxVolume) volume =
        proxmox_volume_open(client, g_steal_pointer(&handle), resources, NULL, &failure);
    bool search = unknown || !request->node_id;

    /* A replicated volume of the old driver has no notes. */
    if (!volume)
        return (!search && failure->code == GRPC_FAILED_PRECONDITION) || is_gone(&failure, error) ? 0 : -1;
    if (search && unplug_all(volume, unknown, error) < 0)
        return -1;
    return request->node_id ? proxmox_note_remove(volume, proxmox_attach_note(request->node_id), error)
                            : proxmox_notes_remove(volume, PROXMOX_NOTE_ATTACH, UINT64_MAX, error);
}
