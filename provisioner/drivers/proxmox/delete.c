#include "provisioner/drivers/proxmox/notes.h"
#include "provisioner/drivers/proxmox/proxmox.h"

/* The owner of a CSI volume is a VM id that is kept free, or taken by a placeholder. A hand-made PV may have
 * another, and then a name such as disk-0 may be that of a VM that the token cannot see. */
static bool belongs_to_vm(const Proxmox *self, const ProxmoxVolume *volume)
{
    bool native = proxmox_is_native_disk(volume->handle->disk);
    bool owner_exists = proxmox_find_guest(volume->resources, volume->handle->owner);

    return volume->handle->owner == self->config->owner ? native && owner_exists : native || owner_exists;
}

static int remove_if_unused(ProxmoxVolume *volume, GError **error)
{
    g_autoptr(GError) doubt = NULL;
    g_autoptr(GPtrArray) holders = proxmox_holders(volume, &doubt);

    /* guard: pve-delete-attached */
    if (holders->len > 0)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "%s is attached to VM %u", volume->handle->volid,
                         ((ProxmoxGuest *)holders->pdata[0])->id);
    /* guard: pve-delete-in-doubt */
    if (doubt)
        return grpc_fail(error, GRPC_UNAVAILABLE, "%s", doubt->message);
    return proxmox_disk_remove(volume, volume->handle->disk, error);
}

static int remove_volume(const Proxmox *self, ProxmoxVolume *volume, GError **error)
{
    ProxmoxNote note = { PROXMOX_NOTE_DELETE, 0 };

    /* guard: pve-own-disk */
    if (belongs_to_vm(self, volume))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "%s belongs to VM %u, so it is not deleted: remove it in Proxmox if it should go",
                         volume->handle->volid, volume->handle->owner);
    if (proxmox_announce(volume, note, error) < 0)
        return -1;
    if (remove_if_unused(volume, error) == 0)
        return 0;
    proxmox_retract(volume, note);
    return -1;
}

/* Thick LVM lists no disk, and no error, while its volume group is away. */
static int confirm_gone(const ProxmoxVolume *volume, GError **error)
{
    const char *storage = volume->handle->storage;
    g_autoptr(json_object) status = proxmox_storage_status(volume->client, volume->member, storage, error);

    if (!status)
        return -1;
    /* guard: pve-storage-away */
    if (!proxmox_number(status, "active"))
        return grpc_fail(error, GRPC_UNAVAILABLE, "the storage %s is not active on %s, so %s may still exist",
                         storage, volume->member, volume->handle->volid);
    return 0;
}

int proxmox_destroy(void *self, Call *call, const char *handle, GError **error)
{
    g_autoptr(ProxmoxHandle) parsed = proxmox_handle_parse(handle);
    g_autoptr(GError) failure = NULL;

    if (!parsed)
        return 0;
    g_autoptr(ProxmoxVolume) volume = proxmox_open_handle(self, call, handle, &failure);

    /* A volume whose cluster or storage we cannot find may well exist. */
    if (!volume)
        return grpc_fail(error, failure->code == GRPC_NOT_FOUND ? GRPC_FAILED_PRECONDITION : failure->code,
                         "%s", failure->message);
    bool listed = proxmox_volume_require(volume, NULL) == 0;

    if ((listed ? remove_volume(self, volume, error) : confirm_gone(volume, error)) < 0)
        return -1;
    for (ProxmoxNoteKind kind = PROXMOX_NOTE_ATTACH; kind <= PROXMOX_NOTE_GROW; kind++)
        if (proxmox_notes_remove(volume, kind, UINT64_MAX, error) < 0)
            return -1;
    return 0;
}
