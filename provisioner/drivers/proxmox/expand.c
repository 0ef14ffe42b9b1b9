/* Proxmox resizes a disk only through a VM that has it. A detached volume gets a note instead. */
#include "lib/base/text.h"
#include "provisioner/drivers/proxmox/notes.h"
#include "provisioner/drivers/proxmox/proxmox.h"

#include <inttypes.h>

typedef struct {
    ProxmoxVolume *volume;
    uint64_t size;
} ProxmoxResize;

static int edit_size(const ProxmoxGuest *guest, ProxmoxEdit *edit, void *data, GError **error)
{
    const ProxmoxResize *resize = data;
    const char *volid = resize->volume->handle->volid;
    ProxmoxDrive drive = proxmox_guest_drive(guest, volid);

    if (proxmox_volume_refresh(resize->volume, error) < 0)
        return -1;
    if (proxmox_volume_size(resize->volume) >= resize->size)
        return 0;
    if (!drive.value)
        return grpc_fail(error, GRPC_ABORTED, "%s has just left VM %u", volid, guest->id);
    if (!drive.by_csi)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "%s is %s of VM %u, which no CSI driver attached",
                         volid, drive.key, guest->id);
    *edit = (ProxmoxEdit){ "resize",
                           "PUT",
                           "resize",
                           { g_strdup("disk"), g_strdup(drive.key), g_strdup("size"),
                             g_strdup_printf("%" PRIu64, resize->size) } };
    return 0;
}

int proxmox_grow(ProxmoxVolume *volume, unsigned vmid, uint64_t size, GError **error)
{
    ProxmoxResize resize = { volume, proxmox_promised_size(volume->handle, volume->content, size) };

    if (proxmox_volume_size(volume) < resize.size) {
        g_autoptr(ProxmoxGuest) guest = proxmox_guest_edit(volume->client, volume->resources, vmid, edit_size,
                                                           &resize, &volume->unsure, error);

        if (!guest)
            return -1;
    }
    return proxmox_notes_remove(volume, PROXMOX_NOTE_GROW, proxmox_volume_size(volume) / PROXMOX_MIB, error);
}

/* 0 if no VM has the volume. */
static int grow_if_attached(ProxmoxVolume *volume, uint64_t size, GError **error)
{
    g_autoptr(GError) doubt = NULL;
    g_autoptr(GPtrArray) holders = proxmox_holders(volume, &doubt);

    for (guint i = 0; i < holders->len; i++) {
        const ProxmoxGuest *guest = holders->pdata[i];

        if (proxmox_guest_drive(guest, volume->handle->volid).value)
            return proxmox_grow(volume, guest->id, size, error) < 0 ? -1 : 1;
    }
    return doubt ? grpc_fail(error, GRPC_UNAVAILABLE, "%s", doubt->message) : 0;
}

/* A promise that cannot be kept would block the next attachment. */
static int check_room(const ProxmoxVolume *volume, uint64_t size, GError **error)
{
    uint64_t room;

    if (proxmox_storage_room(volume->client, volume->member, volume->handle->storage, &room, error) < 0)
        return -1;
    if (size - proxmox_volume_size(volume) <= room)
        return 0;
    g_autofree char *text = text_size(room);

    return grpc_fail(error, GRPC_RESOURCE_EXHAUSTED, "the storage %s has only %s free",
                     volume->handle->storage, text);
}

static int promise(ProxmoxVolume *volume, uint64_t size, GError **error)
{
    ProxmoxNote note = { PROXMOX_NOTE_GROW, (uint32_t)(size / PROXMOX_MIB) };

    if (proxmox_promised_size(volume->handle, volume->content, 0) < size &&
        (check_room(volume, size, error) < 0 || proxmox_note_write(volume, note, error) < 0))
        return -1;
    if (proxmox_notes_remove(volume, PROXMOX_NOTE_GROW, note.number - 1, error) < 0)
        return -1;
    /* An attachment since the first look may have missed the note. */
    return grow_if_attached(volume, size, error);
}

int proxmox_expand(void *self, Call *call, const char *handle, SizeRange size, bool block, uint64_t *ret_size,
                   GError **error)
{
    g_autoptr(ProxmoxVolume) volume = proxmox_open_handle(self, call, handle, error);
    uint64_t wanted;

    size.required = MAX(size.required, 1);
    if (!volume || proxmox_volume_require(volume, error) < 0)
        return -1;
    wanted = proxmox_volume_size(volume);
    if (wanted < size.required) {
        if (backend_choose_size(size, &proxmox_size_rules, &wanted, error) < 0 ||
            proxmox_check_new_space(volume->handle->storage, volume->settings, block, error) < 0)
            return -1;
        int r = grow_if_attached(volume, wanted, error);

        if (r < 0 || (r == 0 && promise(volume, wanted, error) < 0))
            return -1;
    }
    if (proxmox_notes_remove(volume, PROXMOX_NOTE_GROW, proxmox_volume_size(volume) / PROXMOX_MIB, error) < 0)
        return -1;
    *ret_size = proxmox_promised_size(volume->handle, volume->content, proxmox_volume_size(volume));
    return 0;
}
