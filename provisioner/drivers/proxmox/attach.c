/* Plugging a volume in and out. */
#include "lib/base/text.h"
#include "provisioner/drivers/proxmox/class.h"
#include "provisioner/drivers/proxmox/notes.h"
#include "provisioner/drivers/proxmox/volumes.h"

#define MAX_SLOT_TRIES 3

static ProxmoxEdit config_edit(const char *operation, const char *key, const char *value)
{
    return (ProxmoxEdit){ operation, "POST", "config", { key, value } };
}

/* Refuses a drive that is not ours to change. */
static int check_drive(const ProxmoxGuest *guest, ProxmoxDrive drive, const char *volid, GError **error)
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

/* Drops only a pending attachment, which would take effect at the VM's next start. */
static int edit_pending_out(const ProxmoxGuest *guest, ProxmoxEdit *edit, void *volid,
                            GError **error G_GNUC_UNUSED)
{
    ProxmoxDrive drive = proxmox_guest_drive(guest, volid);

    if (drive.by_csi && !drive.value)
        *edit = config_edit("revert", "revert", drive.key);
    return 0;
}

static int edit_out(const ProxmoxGuest *guest, ProxmoxEdit *edit, void *volid, GError **error)
{
    ProxmoxDrive drive = proxmox_guest_drive(guest, volid);

    if (check_drive(guest, drive, volid, error) < 0)
        return -1;
    if (!drive.value)
        return edit_pending_out(guest, edit, volid, error);
    *edit = config_edit("detach", "delete", drive.key);
    return 0;
}

static int edit_out_if_awaited(const ProxmoxGuest *guest, ProxmoxEdit *edit, void *volid, GError **error)
{
    return call_check(guest->call, error) < 0 ? -1 : edit_out(guest, edit, volid, error);
}

static int unplug(ProxmoxClient *client, json_object *resources, unsigned vmid, char *volid, GError **error)
{
    g_autoptr(GError) failure = NULL;
    bool unsure = false;
    g_autoptr(ProxmoxGuest) guest =
        proxmox_guest_edit(client, resources, vmid, edit_out_if_awaited, volid, &unsure, &failure);

    return guest || failure->code == GRPC_NOT_FOUND ? 0 : pass_on(&failure, error);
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
    return pass_on(&doubt, error);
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
    if (failure->code != GRPC_NOT_FOUND)
        return pass_on(&failure, error);
    if (!absent)
        *ret_unknown = g_steal_pointer(&failure);
    return 0;
}

/* Removes the notes about a node, or with NULL about all. */
static int forget_node(ProxmoxVolume *volume, const char *node_id, GError **error)
{
    ProxmoxNote note = node_id ? proxmox_attach_note(node_id) : (ProxmoxNote){ 0 };

    if (proxmox_notes_remove(volume, PROXMOX_NOTE_NODE, note.number, node_id ? note.number : UINT64_MAX,
                             error) < 0)
        return -1;
    return node_id ? proxmox_note_remove(volume, note, error)
                   : proxmox_notes_remove(volume, PROXMOX_NOTE_ATTACH, 0, UINT64_MAX, error);
}

int proxmox_detach(void *self, Call *call, const AttachRequest *request, GError **error)
{
    g_autoptr(ProxmoxHandle) handle = proxmox_handle_parse(request->handle);
    g_autoptr(GError) failure = NULL, unknown = NULL;

    if (!handle)
        return 0;
    ProxmoxClient *client = proxmox_client_for(self, call, handle->region);

    if (!client)
        return proxmox_refuse_region(self, "the volume id", handle->region, GRPC_FAILED_PRECONDITION, error);
    g_autoptr(json_object) resources = proxmox_resources(client, error);

    if (!resources || (request->node_id &&
                       unplug_node(self, client, resources, request, handle->volid, &unknown, error) < 0))
        return -1;
    g_autoptr(ProxmoxVolume) volume =
        proxmox_volume_open(client, g_steal_pointer(&handle), resources, NULL, &failure);
    bool search = unknown || !request->node_id;

    /* A replicated volume of the old driver has no notes. */
    if (!volume)
        return (!search && failure->code == GRPC_FAILED_PRECONDITION) || failure->code == GRPC_NOT_FOUND
                   ? 0
                   : pass_on(&failure, error);
    unsigned noted = request->node_id ? proxmox_noted_vmid(volume, request->node_id) : 0;

    if (noted ? unplug(client, resources, noted, volume->handle->volid, error) < 0
              : search && unplug_all(volume, unknown, error) < 0)
        return -1;
    return forget_node(volume, request->node_id, error);
}

typedef struct {
    ProxmoxVolume *volume;
    json_object *class;
    const AttachRequest *request;
    bool by_uuid_only;
} ProxmoxAttachment;

static int edit_new_drive(const ProxmoxGuest *guest, ProxmoxEdit *edit, const ProxmoxAttachment *attachment,
                          GError **error)
{
    unsigned slot = proxmox_guest_free_slot(attachment->volume->client->cluster, guest);

    if (!g_str_has_prefix(proxmox_guest_value(guest, "scsihw") ?: "lsi", "virtio-scsi"))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "the SCSI controller of VM %u must be virtio-scsi-single or virtio-scsi-pci",
                         guest->id);
    if (!slot)
        return grpc_fail(error, GRPC_RESOURCE_EXHAUSTED, "scsi1 to scsi%d of VM %u are all taken",
                         PROXMOX_LAST_SLOT, guest->id);
    char *drive = proxmox_class_drive(attachment->class, attachment->volume->handle->volid, slot,
                                      attachment->request->read_only);

    *edit = config_edit("attach", call_keep(guest->call, g_strdup_printf("scsi%u", slot), g_free),
                        call_keep(guest->call, drive, g_free));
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
    if (check_drive(guest, drive, volid, error) < 0 ||
        (!drive.key && edit_new_drive(guest, edit, attachment, error) < 0))
        return -1;
    /* An unplug that fails has mostly taken the disk away already, and failed on its controller. */
    if (drive.leaving && proxmox_guest_hotplugs(guest)) {
        proxmox_slot_failed(attachment->volume->client->cluster, guest->id,
                            (unsigned)g_ascii_strtoull(drive.key + strlen("scsi"), NULL, 10));
        *edit = config_edit("detach", "delete", drive.key);
    } else if (drive.key && (!drive.value || drive.leaving)) {
        *edit = config_edit("revert", "revert", drive.key);
    }
    if (edit->method && (proxmox_guest_check_lock(guest, error) < 0 || call_check(guest->call, error) < 0))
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
        return pass_on(&doubt, error);
    return 0;
}

static void undo(ProxmoxVolume *volume, unsigned vmid, ProxmoxEditor editor)
{
    proxmox_guest_free(proxmox_guest_edit(volume->client, volume->resources, vmid, editor,
                                          volume->handle->volid, &volume->unsure, NULL));
}

/* Each try reverts what the last one left pending, and takes the slot that has failed least. */
static ProxmoxGuest *try_slots(ProxmoxAttachment *attachment, unsigned vmid, GError **error)
{
    ProxmoxVolume *volume = attachment->volume;

    for (unsigned tries = 1;; tries++) {
        g_autoptr(GError) failure = NULL;
        ProxmoxGuest *guest = proxmox_guest_edit(volume->client, volume->resources, vmid, edit_in, attachment,
                                                 &volume->unsure, &failure);

        if (guest || tries == MAX_SLOT_TRIES || !proxmox_refused_slot(failure)) {
            (void)pass_on(&failure, error);
            return guest;
        }
    }
}

static ProxmoxGuest *plug(ProxmoxAttachment *attachment, unsigned vmid, bool announced, GError **error)
{
    ProxmoxVolume *volume = attachment->volume;

    if (proxmox_volume_require(volume, error) < 0 || check_alone(volume, vmid, true, error) < 0)
        return NULL;
    g_autoptr(ProxmoxGuest) guest = try_slots(attachment, vmid, error);

    if (!guest) {
        undo(volume, vmid, edit_pending_out);
        return NULL;
    }
    /* Two calls can both get here if there was no room for a note, or a detachment has removed it. At least
     * one sees the other, and has told no node yet. */
    /* guard: pve-unannounced */
    if (check_alone(volume, vmid, !announced, error) < 0) {
        undo(volume, vmid, edit_out);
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

    if (edit_in(*guest, &edit, attachment, error) < 0)
        return -1;
    if (!edit.method)
        return check_alone(volume, (*guest)->id, false, error);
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
    return proxmox_check_new_space(volume->handle->storage, volume->settings, attachment->request->block,
                                   error);
}

/* Reads the notes afresh: one for growth may have come while we were plugging. */
static int finish(const ProxmoxAttachment *attachment, unsigned vmid, ProxmoxNote note, GError **error)
{
    ProxmoxVolume *volume = attachment->volume;
    const char *node_id = attachment->request->node_id;
    bool needs_node = !proxmox_id_names_vm(volume->resources, node_id, vmid, attachment->by_uuid_only);
    g_autoptr(GError) failure = NULL;

    if (proxmox_volume_refresh(volume, &failure) < 0 || proxmox_note_remove(volume, note, &failure) < 0 ||
        proxmox_volume_require(volume, &failure) < 0 ||
        proxmox_node_note_write(volume, node_id, vmid, needs_node, &failure) < 0 ||
        check_due_growth(attachment, &failure) < 0 ||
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
    ProxmoxAttachment attachment = { volume, class, request, self->config->by_uuid_only };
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
    ProxmoxCluster *cluster = volume->client->cluster;
    g_autofree char *read_only = proxmox_option(drive.value, "ro");

    g_mutex_lock(&cluster->mutex);
    g_hash_table_replace(cluster->node_ids, GUINT_TO_POINTER(guest->id), g_strdup(request->node_id));
    g_mutex_unlock(&cluster->mutex);
    if (text_equal(read_only, "1") == request->read_only)
        return publish_context(drive);
    (void)grpc_fail(error, GRPC_ALREADY_EXISTS, "%s is attached to VM %u %s", volume->handle->volid,
                    guest->id, request->read_only ? "for writing" : "read-only");
    return NULL;
}
