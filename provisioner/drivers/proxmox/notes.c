#include "provisioner/drivers/proxmox/notes.h"

static bool is_written(const ProxmoxVolume *volume, ProxmoxNote wanted)
{
    ProxmoxNote note;

    json_each (item, volume->content)
        if (proxmox_note_parse(volume->handle, json_text(item, "volid"), &note) && note.kind == wanted.kind &&
            note.number == wanted.number)
            return true;
    return false;
}

bool proxmox_takes_notes(const ProxmoxVolume *volume)
{
    return !volume->damage && proxmox_storage_kind(volume->settings) != PROXMOX_STORES_OTHER;
}

int proxmox_note_write(ProxmoxVolume *volume, ProxmoxNote note, GError **error)
{
    if (volume->damage)
        return grpc_fail(error, GRPC_UNAVAILABLE,
                         "%s can grow only while it is attached, until a damaged image beside it is repaired "
                         "or deleted: %s",
                         volume->handle->volid, volume->damage);
    if (proxmox_storage_kind(volume->settings) == PROXMOX_STORES_OTHER)
        return grpc_fail(error, GRPC_UNAVAILABLE,
                         "on this type of storage, %s can grow only while it is attached",
                         volume->handle->volid);
    if (is_written(volume, note))
        return 0;
    /* A zeroing that was cut short leaves del-NAME behind, and then no disk of that name can be removed. */
    if (proxmox_storage_zeroes(volume->settings))
        note.salt = (uint32_t)g_random_int_range(1, G_MAXINT32);
    g_autofree char *disk = proxmox_note_disk(volume->handle, note);

    return proxmox_disk_make(volume, disk, PROXMOX_MIB, error);
}

int proxmox_notes_remove(ProxmoxVolume *volume, ProxmoxNoteKind kind, uint64_t least, uint64_t most,
                         GError **error)
{
    /* Each removal replaces the volume's. */
    g_autoptr(json_object) content = json_object_get(volume->content);
    ProxmoxNote note;

    json_each (item, content) {
        if (!proxmox_note_parse(volume->handle, json_text(item, "volid"), &note) || note.kind != kind ||
            note.number < least || note.number > most)
            continue;
        g_autofree char *disk = proxmox_note_disk(volume->handle, note);

        if (proxmox_disk_remove(volume, disk, error) < 0)
            return -1;
    }
    return 0;
}

int proxmox_note_remove(ProxmoxVolume *volume, ProxmoxNote note, GError **error)
{
    g_autofree char *disk = proxmox_note_disk(volume->handle, note);

    if (proxmox_volume_watch(volume, disk, error) < 0)
        return -1;
    return proxmox_notes_remove(volume, note.kind, note.number, note.number, error);
}

static char *find_rival(const ProxmoxVolume *volume, ProxmoxNote own)
{
    ProxmoxNote note;

    json_each (item, volume->content)
        if (proxmox_note_parse(volume->handle, json_text(item, "volid"), &note) &&
            (note.kind == PROXMOX_NOTE_ATTACH || note.kind == PROXMOX_NOTE_DELETE) &&
            (note.kind != own.kind || note.number != own.number))
            return proxmox_note_disk(volume->handle, note);
    return NULL;
}

int proxmox_announce(ProxmoxVolume *volume, ProxmoxNote note, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autofree char *rival = find_rival(volume, note);

    /* The attachment that left this note may yet land. Only a success or a detachment settles that. */
    volume->unsure |= note.kind == PROXMOX_NOTE_ATTACH && is_written(volume, note);
    bool written = !rival && proxmox_takes_notes(volume) && proxmox_note_write(volume, note, &failure) == 0;

    /* On a full storage, volumes must still be attached and deleted. */
    if (failure && failure->code != GRPC_RESOURCE_EXHAUSTED)
        return pass_on(&failure, error);
    if (!rival)
        rival = find_rival(volume, note);
    /* guard: pve-rival-note */
    if (rival) {
        proxmox_retract(volume, note);
        return grpc_fail(error, GRPC_ABORTED,
                         "another call is attaching or deleting %s; if none is, remove the disk %s:%s on %s",
                         volume->handle->volid, volume->handle->storage, rival, volume->member);
    }
    return written && !volume->damage;
}

void proxmox_retract(ProxmoxVolume *volume, ProxmoxNote note)
{
    /* guard: pve-unsure-note */
    if (volume->unsure)
        return;
    (void)proxmox_note_remove(volume, note, NULL);
}

unsigned proxmox_noted_vmid(const ProxmoxVolume *volume, const char *node_id)
{
    ProxmoxNote note;

    json_each (item, volume->content)
        if (proxmox_note_parse(volume->handle, json_text(item, "volid"), &note) &&
            note.kind == PROXMOX_NOTE_NODE && note.number == proxmox_attach_note(node_id).number)
            return note.vmid;
    return 0;
}

int proxmox_node_note_write(ProxmoxVolume *volume, const char *node_id, unsigned vmid, bool needed,
                            GError **error)
{
    ProxmoxNote note = { PROXMOX_NOTE_NODE, proxmox_attach_note(node_id).number, .vmid = vmid };
    g_autoptr(GError) failure = NULL;

    /* A note from before a detachment by hand could take the volume from the VM that has it now. */
    if (proxmox_noted_vmid(volume, node_id) != vmid &&
        proxmox_notes_remove(volume, PROXMOX_NOTE_NODE, 0, UINT64_MAX, error) < 0)
        return -1;
    if (needed && proxmox_takes_notes(volume) && proxmox_note_write(volume, note, &failure) < 0 &&
        failure->code != GRPC_RESOURCE_EXHAUSTED)
        return pass_on(&failure, error);
    return 0;
}

uint64_t proxmox_promised_size(const ProxmoxHandle *handle, json_object *content, uint64_t size)
{
    ProxmoxNote note;

    json_each (item, content)
        if (proxmox_note_parse(handle, json_text(item, "volid"), &note) && note.kind == PROXMOX_NOTE_GROW)
            size = MAX(size, note.number * PROXMOX_MIB);
    return size;
}
