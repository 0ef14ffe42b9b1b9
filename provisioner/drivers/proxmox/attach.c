/* Finding the VM of a node, and plugging a volume in and out. */
#include "lib/base/text.h"
#include "provisioner/drivers/proxmox/class.h"
#include "provisioner/drivers/proxmox/notes.h"
#include "provisioner/drivers/proxmox/volumes.h"

#define PROVIDER_PREFIX "proxmox://"

/* The VM id that the node or its Node states, or 0. */
static unsigned stated_vmid(const AttachRequest *request)
{
    const char *own = strchr(request->node_id, '/'),
               *provider = json_text(request->node, "spec", "providerID");
    unsigned id = own ? proxmox_parse_vmid(own + 1) : 0;

    if (!id && provider && g_str_has_prefix(provider, PROVIDER_PREFIX))
        id = proxmox_parse_vmid(strrchr(provider, '/') + 1);
    return id
               ?: proxmox_parse_vmid(json_text(request->node, "metadata", "annotations",
                                               "proxmox.sinextra.dev/instance-id"));
}

typedef enum {
    UUID_UNKNOWN,
    UUID_SAME,
    UUID_DIFFERS
} UuidMatch;

static UuidMatch match_uuid(const ProxmoxGuest *guest, json_object *node)
{
    const char *reported = json_text(node, "status", "nodeInfo", "systemUUID");
    g_autofree char *configured = proxmox_option(proxmox_guest_value(guest, "smbios1"), "uuid");

    /* Without SMBIOS, the kubelet reports the machine id, which has no dashes. */
    if (!configured || !reported || !g_uuid_string_is_valid(reported))
        return UUID_UNKNOWN;
    return g_ascii_strcasecmp(configured, reported) == 0 ? UUID_SAME : UUID_DIFFERS;
}

static bool is_vm(json_object *entry)
{
    return proxmox_is_guest(entry) && text_equal(json_text(entry, "type"), "qemu") &&
           !proxmox_number(entry, "template");
}

/* The VM with the Node's UUID, or else the only one with its name. */
static ProxmoxGuest *search(ProxmoxClient *client, json_object *resources, const AttachRequest *request,
                            bool by_uuid_only, GError **error)
{
    g_autofree char *name = node_id_name(request->node_id);
    g_autoptr(ProxmoxGuest) namesake = NULL;
    g_autoptr(GError) failure = NULL;
    unsigned namesakes = 0;

    json_each (entry, resources) {
        const char *vm_name = json_text(entry, "name") ?: "";

        if (!is_vm(entry) || (!by_uuid_only && g_ascii_strncasecmp(vm_name, name, strlen(name)) != 0))
            continue;
        g_autoptr(ProxmoxGuest) guest = proxmox_guest_read(
            client, resources, (unsigned)proxmox_number(entry, "vmid"), failure ? NULL : &failure);
        UuidMatch match = guest ? match_uuid(guest, request->node) : UUID_UNKNOWN;

        if (match == UUID_SAME)
            return g_steal_pointer(&guest);
        if (match == UUID_UNKNOWN && !by_uuid_only && g_ascii_strcasecmp(vm_name, name) == 0 &&
            namesakes++ == 0)
            namesake = g_steal_pointer(&guest);
    }
    /* guard: pve-namesakes */
    if (namesakes > 1)
        g_clear_pointer(&namesake, proxmox_guest_free);
    if (!namesake && failure)
        g_propagate_error(error, g_steal_pointer(&failure));
    else if (!namesake)
        (void)grpc_fail(error, GRPC_NOT_FOUND,
                        "Proxmox cluster %s has %s VM for the node %s: give the Node a providerID or the "
                        "annotation proxmox.sinextra.dev/instance-id",
                        client->config->region, namesakes ? "more than one" : "no", name);
    return g_steal_pointer(&namesake);
}

ProxmoxGuest *proxmox_identify(ProxmoxClient *client, json_object *resources, const AttachRequest *request,
                               bool by_uuid_only, bool *ret_absent, GError **error)
{
    const char *region = proxmox_region_of(json_at(request->node, "metadata", "labels"));
    unsigned vmid = stated_vmid(request);

    *ret_absent = true;
    /* guard: pve-node-region */
    if (region && !text_equal(region, client->config->region)) {
        (void)grpc_fail(error, GRPC_NOT_FOUND, "the node %s is in the region %s, and the volume in %s",
                        request->node_id, region, client->config->region);
        return NULL;
    }
    if (!vmid) {
        *ret_absent = false;
        return search(client, resources, request, by_uuid_only, error);
    }
    g_autoptr(ProxmoxGuest) guest = proxmox_guest_read(
        client, is_vm(proxmox_find_guest(resources, vmid)) ? resources : NULL, vmid, error);

    /* A clone of a VM keeps its SMBIOS serial, and the id of a deleted VM is given out again. */
    /* guard: pve-node-uuid */
    if (guest && match_uuid(guest, request->node) == UUID_DIFFERS) {
        (void)grpc_fail(error, GRPC_NOT_FOUND,
                        "the node %s claims to be VM %u, which has another SMBIOS UUID", request->node_id,
                        vmid);
        return NULL;
    }
    return g_steal_pointer(&guest);
}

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
        return (!search && failure->code == GRPC_FAILED_PRECONDITION) || failure->code == GRPC_NOT_FOUND
                   ? 0
                   : pass_on(&failure, error);
    if (search && unplug_all(volume, unknown, error) < 0)
        return -1;
    return request->node_id ? proxmox_note_remove(volume, proxmox_attach_note(request->node_id), error)
                            : proxmox_notes_remove(volume, PROXMOX_NOTE_ATTACH, 0, UINT64_MAX, error);
}

typedef struct {
    ProxmoxVolume *volume;
    json_object *class;
    const AttachRequest *request;
} ProxmoxAttachment;

static int edit_new_drive(const ProxmoxGuest *guest, ProxmoxEdit *edit, const ProxmoxAttachment *attachment,
                          GError **error)
{
    unsigned slot = proxmox_guest_free_slot(guest);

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
    if (drive.key && (!drive.value || drive.leaving))
        *edit = config_edit("revert", "revert", drive.key);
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

static ProxmoxGuest *plug(ProxmoxAttachment *attachment, unsigned vmid, bool announced, GError **error)
{
    ProxmoxVolume *volume = attachment->volume;

    if (proxmox_volume_require(volume, error) < 0 || check_alone(volume, vmid, true, error) < 0)
        return NULL;
    g_autoptr(ProxmoxGuest) guest = proxmox_guest_edit(volume->client, volume->resources, vmid, edit_in,
                                                       attachment, &volume->unsure, error);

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
    ProxmoxAttachment attachment = { volume, class, request };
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
