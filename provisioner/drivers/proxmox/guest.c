#include "provisioner/drivers/proxmox/guest.h"

#include "lib/base/text.h"

#define TURN_PATIENCE_MS 120000
#define MAX_EDITS 4

const char *proxmox_guest_value(const ProxmoxGuest *guest, const char *key)
{
    return json_text(json_find(guest->settings, key, "key"), "value");
}

static ProxmoxGuest *read_entry(ProxmoxClient *client, json_object *entry, unsigned vmid, GError **error)
{
    if (!entry) {
        (void)grpc_fail(error, GRPC_NOT_FOUND, "Proxmox cluster %s has no VM %u", client->config->region,
                        vmid);
        return NULL;
    }
    g_autofree char *id = g_strdup_printf("%u", vmid);
    /* Unlike /config, this shows both what is in effect and what is pending. */
    ProxmoxRequest request = { "vm_config", NULL,
                               PROXMOX_LIST("nodes", json_text(entry, "node"), json_text(entry, "type"), id,
                                            "pending") };
    g_autoptr(ProxmoxGuest) guest = g_new(ProxmoxGuest, 1);

    *guest = (ProxmoxGuest){ vmid, g_strdup(json_text(entry, "node")), g_strdup(json_text(entry, "name")),
                             proxmox_get(client, &request, json_type_array, error), client->call };
    if (proxmox_guest_value(guest, "digest"))
        return g_steal_pointer(&guest);
    if (guest->settings)
        (void)grpc_fail(error, GRPC_UNAVAILABLE, "the config of VM %u came without a digest", vmid);
    return NULL;
}

ProxmoxGuest *proxmox_guest_read(ProxmoxClient *client, json_object *resources, unsigned vmid, GError **error)
{
    g_autoptr(GError) failure = NULL;
    ProxmoxGuest *guest = read_entry(client, proxmox_find_guest(resources, vmid), vmid, &failure);

    if (guest || !strstr(failure->message, "does not exist")) {
        (void)pass_on(&failure, error);
        return guest;
    }
    g_autoptr(json_object) later = proxmox_resources(client, error);

    return later ? read_entry(client, proxmox_find_guest(later, vmid), vmid, error) : NULL;
}

void proxmox_guest_free(ProxmoxGuest *guest)
{
    if (!guest)
        return;
    g_free(guest->member);
    g_free(guest->name);
    json_object_put(guest->settings);
    g_free(guest);
}

unsigned proxmox_guest_free_slot(ProxmoxCluster *cluster, const ProxmoxGuest *guest)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&cluster->mutex);
    const unsigned *failures = g_hash_table_lookup(cluster->slot_failures, GUINT_TO_POINTER(guest->id));
    unsigned best = 0;

    for (unsigned slot = 1; slot <= PROXMOX_LAST_SLOT; slot++) {
        g_autofree char *key = g_strdup_printf("scsi%u", slot);

        /* guard: pve-slot-taken */
        if (json_find(guest->settings, key, "key"))
            continue;
        if (!best || (failures && failures[slot] < failures[best]))
            best = slot;
    }
    return best;
}

void proxmox_slot_failed(ProxmoxCluster *cluster, unsigned vmid, unsigned slot)
{
    if (slot == 0 || slot > PROXMOX_LAST_SLOT)
        return;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&cluster->mutex);
    unsigned *failures = g_hash_table_lookup(cluster->slot_failures, GUINT_TO_POINTER(vmid));

    if (!failures) {
        failures = g_new0(unsigned, PROXMOX_LAST_SLOT + 1);
        g_hash_table_insert(cluster->slot_failures, GUINT_TO_POINTER(vmid), failures);
    }
    failures[slot]++;
}

bool proxmox_guest_hotplugs(const ProxmoxGuest *guest)
{
    const char *option = proxmox_guest_value(guest, "hotplug");

    return !option || text_equal(option, "1") || proxmox_list_has(option, "disk");
}

/* An unusedN entry is no drive: nothing has that disk open. */
static bool is_drive(const char *key)
{
    g_autofree char *bus = key ? g_strndup(key, strcspn(key, G_CSET_DIGITS)) : NULL;

    return proxmox_list_has("scsi,virtio,sata,ide,efidisk,tpmstate,vmstate,mp,rootfs", bus);
}

static bool holds(const char *drive, const char *volid)
{
    g_autofree char *found = proxmox_drive_volid(drive);

    return text_equal(found, volid);
}

static bool is_by_csi(const char *key, const char *drive)
{
    g_autofree char *wwn = proxmox_option(drive, "wwn"), *lower = g_ascii_strdown(wwn ?: "", -1);

    return key && g_str_has_prefix(key, "scsi") && g_str_has_prefix(lower, "0x") &&
           proxmox_is_slot_wwn(lower + 2);
}

ProxmoxDrive proxmox_guest_drive(const ProxmoxGuest *guest, const char *volid)
{
    ProxmoxDrive drive = { 0 };

    for (size_t i = 0; i < json_length(guest->settings) && !drive.value; i++) {
        json_object *setting = json_object_array_get_idx(guest->settings, i);
        const char *key = json_text(setting, "key"), *value = json_text(setting, "value");
        const char *pending = json_text(setting, "pending");

        if (!is_drive(key))
            continue;
        if (holds(value, volid))
            drive = (ProxmoxDrive){ key, value, proxmox_number(setting, "delete") > 0,
                                    pending && !holds(pending, volid), is_by_csi(key, value) };
        else if (holds(pending, volid))
            drive = (ProxmoxDrive){ .key = key, .by_csi = is_by_csi(key, pending) };
    }
    return drive;
}

char *proxmox_csi_volid(json_object *setting)
{
    const char *value = json_text(setting, "value");

    return is_by_csi(json_text(setting, "key"), value) && !proxmox_number(setting, "delete")
               ? proxmox_drive_volid(value)
               : NULL;
}

GPtrArray *proxmox_holders(const ProxmoxVolume *volume, GError **doubt)
{
    GPtrArray *holders = g_ptr_array_new_with_free_func((GDestroyNotify)proxmox_guest_free);
    g_autoptr(GError) first = NULL;
    g_autoptr(json_object) resources = proxmox_resources(volume->client, &first);
    g_autoptr(GHashTable) silent = g_hash_table_new(g_str_hash, g_str_equal);

    json_each (entry, resources) {
        const char *member = json_text(entry, "node");
        g_autoptr(GError) failure = NULL;

        if (!proxmox_is_guest(entry) || !proxmox_volume_reaches(volume, member) ||
            g_hash_table_contains(silent, member))
            continue;
        g_autoptr(ProxmoxGuest) guest =
            proxmox_guest_read(volume->client, resources, (unsigned)proxmox_number(entry, "vmid"), &failure);

        if (guest && proxmox_guest_drive(guest, volume->handle->volid).key)
            g_ptr_array_add(holders, g_steal_pointer(&guest));
        if (!failure || failure->code == GRPC_NOT_FOUND)
            continue;
        g_hash_table_add(silent, (char *)member);
        if (!first)
            first = g_steal_pointer(&failure);
    }
    if (first)
        (void)grpc_fail(doubt, GRPC_UNAVAILABLE, "cannot tell whether a VM has %s: %s", volume->handle->volid,
                        first->message);
    return holders;
}

int proxmox_guest_check_lock(const ProxmoxGuest *guest, GError **error)
{
    const char *lock = proxmox_guest_value(guest, "lock");

    return lock ? grpc_fail(error, GRPC_UNAVAILABLE, "VM %u is locked (%.30s)", guest->id, lock) : 0;
}

static int send_edit(ProxmoxClient *client, const ProxmoxGuest *guest, const ProxmoxEdit *edit, bool *unsure,
                     GError **error)
{
    g_autofree char *id = g_strdup_printf("%u", guest->id);
    ProxmoxRequest request = { edit->operation, edit->method,
                               PROXMOX_LIST("nodes", guest->member, "qemu", id, edit->leaf),
                               PROXMOX_LIST("digest", proxmox_guest_value(guest, "digest"), edit->fields[0],
                                            edit->fields[1], edit->fields[2], edit->fields[3]) };

    return proxmox_guest_check_lock(guest, error) < 0 ? -1 : proxmox_change(client, &request, unsure, error);
}

ProxmoxGuest *proxmox_guest_edit(ProxmoxClient *client, json_object *resources, unsigned vmid,
                                 ProxmoxEditor editor, void *data, bool *unsure, GError **error)
{
    g_autofree char *object = g_strdup_printf("VM %u", vmid);
    /* Side by side, our own edits would only spoil each other's digests. */
    g_autoptr(Lock) turn =
        lock_acquire(&client->cluster->locks, client->call, object, LOCK_EXCLUSIVE, TURN_PATIENCE_MS, error);

    for (unsigned edits = 0, races = 0; turn;) {
        g_autoptr(ProxmoxGuest) guest = proxmox_guest_read(client, resources, vmid, error);
        ProxmoxEdit edit = { 0 };
        g_autoptr(GError) failure = NULL;

        if (!guest || editor(guest, &edit, data, error) < 0)
            break;
        if (!edit.method)
            return g_steal_pointer(&guest);
        if (edits == MAX_EDITS) {
            (void)grpc_fail(error, GRPC_UNAVAILABLE,
                            "the change to VM %u stays pending: its option hotplug must include disk", vmid);
            break;
        }
        if (send_edit(client, guest, &edit, unsure, &failure) == 0) {
            edits++;
        } else if (!proxmox_try_again(client, races++, &failure)) {
            proxmox_slot_failed(client->cluster, vmid, proxmox_refused_slot(failure));
            g_propagate_error(error, g_steal_pointer(&failure));
            break;
        }
    }
    return NULL;
}

char *proxmox_guess_node_id(const ProxmoxGuest *guest)
{
    const char *smbios = proxmox_guest_value(guest, "smbios1");
    g_autofree char *serial = proxmox_option(smbios, "serial"), *encoded = proxmox_option(smbios, "base64");

    if (serial && strlen(serial) > 1 && text_equal(encoded, "1")) {
        gsize length;

        g_base64_decode_inplace(serial, &length);
        serial[length] = '\0';
    }
    g_autofree char *host = proxmox_smbios_host(serial);
    g_autofree char *name = g_ascii_strdown(proxmox_is_name(host) ? host : guest->name ?: "vm", -1);

    return proxmox_smbios_vmid(serial) ? g_strdup_printf("%s/%u", name, guest->id) : g_steal_pointer(&name);
}
