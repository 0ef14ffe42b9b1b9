#include "lib/base/text.h"
#include "provisioner/drivers/proxmox/class.h"
#include "provisioner/drivers/proxmox/identity.h"
#include "provisioner/drivers/proxmox/notes.h"
#include "provisioner/drivers/proxmox/proxmox.h"

typedef struct {
    ProxmoxVolume *volume;
    json_object *class;
    bool read_only;
    bool block;
} ProxmoxAttachment;

static int check_room_in(const ProxmoxGuest *guest, GError **error)
{
    if (!g_str_has_prefix(proxmox_guest_value(guest, "scsihw") ?: "lsi", "virtio-scsi"))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "the SCSI controller of VM %u must be virtio-scsi-single or virtio-scsi-pci",
                         guest->id);
    if (!proxmox_guest_free_slot(guest))
        return grpc_fail(error, GRPC_RESOURCE_EXHAUSTED, "scsi1 to scsi%d of VM %u are all taken",
                         PROXMOX_LAST_SLOT, guest->id);
    return 0;
}

static int edit_in(const ProxmoxGuest *guest, ProxmoxEdit *edit, void *data, GError **error)
{
    const ProxmoxAttachment *attachment = data;
    const char *volid = attachment->volume->handle->volid;
    ProxmoxDrive drive = proxmox_guest_drive(guest, volid);

    /* Another member's local storage may hold another disk of the same name. */
    /* guard: pve-other-member */
    if (!proxmox_volume_reaches(attachment->volume, guest->member))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "VM %u is on %s, from where %s on %s cannot be reached", guest->id, guest->member,
                         volid, attachment->volume->member);
    if (proxmox_check_drive(guest, drive, volid, error) < 0 ||
        (!drive.key && check_room_in(guest, error) < 0))
        return -1;
    if (!drive.key) {
        unsigned slot = proxmox_guest_free_slot(guest);
        g_autofree char *key = g_strdup_printf("scsi%u", slot);
        g_autofree char *value = proxmox_class_drive(attachment->class, volid, slot, attachment->read_only);

        *edit = proxmox_config_edit("attach", key, value);
    } else if (!drive.value || drive.leaving) {
        *edit = proxmox_config_edit("revert", "revert", drive.key);
    }
    if (edit->method && (proxmox_guest_check_lock(guest, error) < 0 ||
                         call_check(attachment->volume->client->call, error) < 0))
        return -1;
    return 0;
}

/* `strict` also fails while a guest cannot be read. */
static int check_alone(const ProxmoxVolume *volume, unsigned vmid, bool strict, GError **error)
{
    g_autoptr(GError) doubt = NULL;
    g_autoptr(GPtrArray) holders = proxmox_holders(volume, &doubt);

    for (guint i = 0; i < holders->len; i++) {
        const ProxmoxGuest *holder = holders->pdata[i];

        /* guard: pve-attached-elsewhere */
        if (holder->id != vmid)
            return grpc_fail(error, GRPC_FAILED_PRECONDITION, "%s is attached to VM %u (%s)",
                             volume->handle->volid, holder->id, holder->name ?: "unnamed");
    }
    /* guard: pve-attach-in-doubt */
    if (doubt && strict)
        return grpc_fail(error, GRPC_UNAVAILABLE, "%s", doubt->message);
    return 0;
}

static void undo(ProxmoxVolume *volume, unsigned vmid, ProxmoxEditor editor)
{
    proxmox_guest_free(proxmox_guest_edit(volume->client, volume->resources, vmid, editor,
                                          volume->handle->volid, &volume->unsure, NULL));
}

static ProxmoxGuest *plug(ProxmoxAttachment *attachment, unsigned vmid, bool announced, GError **error)
{
    ProxmoxVolume *volume = attachment->volume;

    if (proxmox_volume_require(volume, error) < 0 || check_alone(volume, vmid, true, error) < 0)
        return NULL;
    g_autoptr(ProxmoxGuest) guest = proxmox_guest_edit(volume->client, volume->resources, vmid, edit_in,
                                                       attachment, &volume->unsure, error);

    if (!guest) {
        undo(volume, vmid, proxmox_edit_pending_out);
        return NULL;
    }
    /* Two calls can both get here if there was no room for a note, or a detachment has removed it. At least
     * one sees the other, and has told no node yet. */
    /* guard: pve-unannounced */
    if (check_alone(volume, vmid, !announced, error) < 0) {
        undo(volume, vmid, proxmox_edit_out);
        return NULL;
    }
    return g_steal_pointer(&guest);
}

/* Replaces *guest by a reading in which the volume is in effect. */
static int ensure_plugged(ProxmoxAttachment *attachment, ProxmoxGuest **guest, ProxmoxNote note,
                          GError **error)
{
    ProxmoxVolume *volume = attachment->volume;
    ProxmoxEdit edit = { 0 };
    int r = edit_in(*guest, &edit, attachment, error);

    g_free(edit.fields[0]);
    g_free(edit.fields[1]);
    if (r < 0 || !edit.method)
        return r < 0 ? -1 : check_alone(volume, (*guest)->id, false, error);
    int announced = proxmox_announce(volume, note, error);

    if (announced < 0)
        return -1;
    ProxmoxGuest *after = plug(attachment, (*guest)->id, announced, error);

    if (!after) {
        proxmox_retract(volume, note);
        return -1;
    }
    proxmox_guest_free(*guest);
    *guest = after;
    return 0;
}

static json_object *publish_context(ProxmoxDrive drive)
{
    json_object *context = json_object_new_object();
    g_autofree char *wwn = proxmox_option(drive.value, "wwn"),
                    *serial = proxmox_option(drive.value, "serial");
    g_autofree char *digits = g_ascii_strdown(wwn + strlen("0x"), -1);
    g_autofree char *path = g_strconcat(PROXMOX_LINK_PREFIX, digits, NULL);

    json_set_text(context, "DevicePath", path);
    json_set_text(context, "lun", drive.key + strlen("scsi"));
    json_set_text(context, "serial", proxmox_is_serial(serial) ? serial : NULL);
    return context;
}

/* The growth may have been promised while the storage had other settings, or by another driver. */
static int check_due_growth(const ProxmoxAttachment *attachment, GError **error)
{
    const ProxmoxVolume *volume = attachment->volume;
    uint64_t size = proxmox_promised_size(volume->handle, volume->content,
                                          proxmox_number(attachment->class, "resizeSizeBytes"));

    if (size <= proxmox_volume_size(volume))
        return 0;
    return proxmox_check_new_space(volume->handle->storage, volume->settings, attachment->block, error);
}

/* Reads the notes afresh: one for growth may have come while we were plugging. */
static int finish(const ProxmoxAttachment *attachment, unsigned vmid, ProxmoxNote note, GError **error)
{
    ProxmoxVolume *volume = attachment->volume;
    g_autoptr(GError) failure = NULL;

    if (proxmox_volume_refresh(volume, &failure) < 0 || proxmox_note_remove(volume, note, &failure) < 0 ||
        proxmox_volume_require(volume, &failure) < 0 || check_due_growth(attachment, &failure) < 0 ||
        proxmox_grow(volume, vmid, proxmox_number(attachment->class, "resizeSizeBytes"), &failure) < 0)
        return grpc_fail(error, GRPC_UNAVAILABLE, "%s is attached, but not ready: %s", volume->handle->volid,
                         failure->message);
    return 0;
}

json_object *proxmox_attach(void *data, Call *call, const AttachRequest *request, GError **error)
{
    Proxmox *self = data;
    g_autoptr(json_object) class = proxmox_class_read(request->context, true, error);
    g_autoptr(ProxmoxVolume) volume = class ? proxmox_open_handle(self, call, request->handle, error) : NULL;
    ProxmoxAttachment attachment = { volume, class, request->read_only, request->block };
    ProxmoxNote note = proxmox_attach_note(request->node_id);
    bool absent;

    if (!volume || proxmox_volume_require(volume, error) < 0 || check_due_growth(&attachment, error) < 0)
        return NULL;
    if (self->config->always_back_up)
        json_set_text(class, "backup", "true");
    g_autoptr(ProxmoxGuest) guest = proxmox_identify(volume->client, volume->resources, request,
                                                     self->config->by_uuid_only, &absent, error);

    if (!guest || ensure_plugged(&attachment, &guest, note, error) < 0 ||
        finish(&attachment, guest->id, note, error) < 0)
        return NULL;
    ProxmoxDrive drive = proxmox_guest_drive(guest, volume->handle->volid);
    g_autofree char *read_only = proxmox_option(drive.value, "ro");

    proxmox_learn_node_id(self, volume->handle->region, guest->id, request->node_id);
    if (text_equal(read_only, "1") == request->read_only)
        return publish_context(drive);
    (void)grpc_fail(error, GRPC_ALREADY_EXISTS, "%s is attached to VM %u %s", volume->handle->volid,
                    guest->id, request->read_only ? "for writing" : "read-only");
    return NULL;
}
