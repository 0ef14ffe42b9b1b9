#include "provisioner/drivers/proxmox/volumes.h"

#include "lib/base/text.h"
#include "provisioner/drivers/proxmox/class.h"
#include "provisioner/drivers/proxmox/notes.h"

#include <inttypes.h>

/* As the old driver rounds. */
static const SizeRules size_rules = {
    .unit = 512 * PROXMOX_MIB,
    .least = 512 * PROXMOX_MIB,
    .most = UINT64_C(1) << 50,
    .usual = 10240 * PROXMOX_MIB,
};

/* What it has read belongs to the call. */
typedef struct {
    const Proxmox *self;
    Call *call;
    const CreateRequest *request;
    json_object *class;
    const char *storage;
    ProxmoxClient *client;
    json_object *resources, *settings;
    GPtrArray *members; /* where the volume may be, best first; the names belong to the list of resources */
} ProxmoxPlacement;

static int read_class(ProxmoxPlacement *placement, GError **error)
{
    placement->class = call_keep(
        placement->call, proxmox_class_read(placement->request->parameters, false, error), json_release);
    if (!placement->class)
        return -1;
    placement->storage = json_text(placement->class, "storage");
    if (!placement->storage)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "the storage class needs the parameter storage");
    if (proxmox_class_flag(placement->class, "replicate"))
        return grpc_fail(
            error, GRPC_INVALID_ARGUMENT,
            "the parameter replicate is not supported: it needs the rights to make and migrate VMs");
    if (placement->request->source_volume || placement->request->source_snapshot)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT, "Proxmox lets no API token copy a volume");
    json_object_object_del(placement->class, "resizeSizeBytes");
    return 0;
}

static void add_members(ProxmoxPlacement *placement, const char *zone)
{
    g_autoptr(GPtrArray) having = proxmox_storage_members(placement->resources, placement->storage);

    for (guint i = 0; i < having->len; i++)
        if ((!zone || text_equal(having->pdata[i], zone)) &&
            !g_ptr_array_find(placement->members, having->pdata[i], NULL))
            g_ptr_array_add(placement->members, having->pdata[i]);
}

static int refuse_zones(const ProxmoxPlacement *placement, GError **error)
{
    json_object *topologies = placement->request->topologies;
    const char *region = placement->client->config->region;
    g_autoptr(GPtrArray) having = proxmox_storage_members(placement->resources, placement->storage);

    if (having->len == 0)
        return grpc_fail(error, GRPC_RESOURCE_EXHAUSTED,
                         "Proxmox cluster %s has no storage %s for VM disks that the token may see", region,
                         placement->storage);
    json_object *first = json_object_array_get_idx(topologies, 0);

    g_ptr_array_add(having, NULL);
    g_autofree char *members = g_strjoinv(", ", (char **)having->pdata);

    return grpc_fail(error, GRPC_RESOURCE_EXHAUSTED,
                     "the storage %s of Proxmox cluster %s is on %s, but the node's labels give the region "
                     "%.63s and the zone %.63s",
                     placement->storage, region, members, proxmox_region_of(first) ?: "(none)",
                     proxmox_zone_of(first) ?: "(none)");
}

/* Takes the first cluster that has the storage in an allowed zone. */
static int choose_cluster(ProxmoxPlacement *placement, GError **error)
{
    json_object *topologies = placement->request->topologies;
    const GPtrArray *clusters = placement->self->clusters;
    g_autoptr(GHashTable) tried = g_hash_table_new(NULL, NULL);

    for (size_t i = 0; i < (json_length(topologies) ?: clusters->len); i++) {
        ProxmoxClient *client =
            json_length(topologies)
                ? proxmox_client_for(placement->self, placement->call,
                                     proxmox_region_of(json_object_array_get_idx(topologies, i)))
                : proxmox_client(clusters->pdata[i], placement->call);

        if (!client || !g_hash_table_add(tried, client->cluster))
            continue;
        placement->client = client;
        placement->resources = call_keep(placement->call, proxmox_resources(client, error), json_release);
        if (!placement->resources)
            return -1;
        if (json_length(topologies) == 0)
            add_members(placement, NULL);
        json_each (topology, topologies)
            if (text_equal(proxmox_region_of(topology), client->config->region))
                add_members(placement, proxmox_zone_of(topology));
        if (placement->members->len > 0)
            return 0;
    }
    if (placement->client)
        (void)refuse_zones(placement, error);
    else
        (void)proxmox_refuse_region(placement->self, "the node's label " PROXMOX_REGION_KEY,
                                    proxmox_region_of(json_object_array_get_idx(topologies, 0)),
                                    GRPC_RESOURCE_EXHAUSTED, error);
    return -1;
}

static int check_storage(ProxmoxPlacement *placement, GError **error)
{
    placement->settings =
        call_keep(placement->call, proxmox_storage_settings(placement->client, placement->storage, error),
                  json_release);
    if (!placement->settings)
        return -1;
    const char *type = json_text(placement->settings, "type");

    if (proxmox_storage_kind(placement->settings) == PROXMOX_STORES_OTHER)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT,
                         "the storage %s is of the type %.30s, which is not supported", placement->storage,
                         type ?: "");
    return proxmox_check_new_space(placement->storage, placement->settings, placement->request->block, error);
}

static ProxmoxVolume *open_on(const ProxmoxPlacement *placement, const char *member, GError **error)
{
    bool files = proxmox_storage_kind(placement->settings) == PROXMOX_STORES_FILES;
    g_autofree char *disk =
        proxmox_disk_name(placement->self->config->owner, placement->request->name,
                          files ? json_text(placement->class, "storageFormat") ?: "raw" : NULL);
    g_autofree char *volid = g_strconcat(placement->storage, ":", disk, NULL);
    ProxmoxHandle *handle =
        proxmox_handle_of_volid(placement->client->config->region,
                                proxmox_number(placement->settings, "shared") ? NULL : member, volid);

    if (handle)
        return proxmox_volume_open(placement->client, handle, placement->resources, placement->settings,
                                   error);
    (void)grpc_fail(error, GRPC_INVALID_ARGUMENT, "the name of the member cannot be part of a volume id");
    return NULL;
}

/* The volume where an earlier call made it, which may have preferred another zone; or else the best place. */
static ProxmoxVolume *choose_member(const ProxmoxPlacement *placement, GError **error)
{
    g_autoptr(ProxmoxVolume) best = open_on(placement, placement->members->pdata[0], error);

    if (!best || proxmox_volume_require(best, NULL) == 0 || proxmox_volume_is_shared(best))
        return g_steal_pointer(&best);
    for (guint i = 1; i < placement->members->len; i++) {
        if (!proxmox_storage_works(placement->resources, placement->storage, placement->members->pdata[i]))
            continue;
        g_autoptr(ProxmoxVolume) other = open_on(placement, placement->members->pdata[i], error);

        /* guard: pve-made-elsewhere */
        if (!other || proxmox_volume_require(other, NULL) == 0)
            return g_steal_pointer(&other);
    }
    return g_steal_pointer(&best);
}

RemoteVolume *proxmox_create(void *self, Call *call, const CreateRequest *request, GError **error)
{
    g_autoptr(GPtrArray) members = g_ptr_array_new();
    ProxmoxPlacement placement = { self, call, request, .members = members };
    uint64_t size;

    if (read_class(&placement, error) < 0 ||
        driver_choose_size(request->size, &size_rules, &size, error) < 0 ||
        choose_cluster(&placement, error) < 0 || check_storage(&placement, error) < 0)
        return NULL;
    g_autoptr(ProxmoxVolume) volume = choose_member(&placement, error);

    if (!volume)
        return NULL;
    bool existed = proxmox_volume_require(volume, NULL) == 0;

    if (proxmox_disk_make(volume, volume->handle->disk, size, error) < 0) {
        if (volume->unsure)
            (*error)->code = GRPC_UNAVAILABLE;
        return NULL;
    }
    uint64_t actual = proxmox_promised_size(volume->handle, volume->content, proxmox_volume_size(volume));

    /* A new disk that the storage has rounded past the limit is kept: a refusal would leak it. */
    if (actual < request->size.required || (existed && request->size.limit && actual > request->size.limit)) {
        (void)grpc_fail(error, existed ? GRPC_ALREADY_EXISTS : GRPC_UNAVAILABLE,
                        "%s exists with %" PRIu64 " bytes", volume->handle->volid, actual);
        return NULL;
    }
    RemoteVolume *result = proxmox_describe(volume->handle, actual, json_text(placement.settings, "nodes"));

    result->context = json_object_get(placement.class);
    return result;
}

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
        return pass_on(&doubt, error);
    if (!proxmox_volume_entry(volume, volume->handle->disk) &&
        g_str_has_suffix(volume->handle->disk, ".qcow2"))
        return proxmox_volume_remove_unlisted(volume, error);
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

int proxmox_remove(Proxmox *self, Call *call, const char *handle, bool whole, GError **error)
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
    /* guard: pve-discard-unfinished */
    if (!whole && proxmox_volume_entry(volume, parsed->disk))
        return 0;
    /* Until 8.3, Proxmox leaves a qcow2 image that it cannot read out of the list. */
    bool may_exist = proxmox_volume_entry(volume, parsed->disk) || g_str_has_suffix(parsed->disk, ".qcow2");

    if ((may_exist ? remove_volume(self, volume, error) : confirm_gone(volume, error)) < 0)
        return -1;
    for (ProxmoxNoteKind kind = PROXMOX_NOTE_ATTACH; kind <= PROXMOX_NOTE_NODE; kind++)
        if (proxmox_notes_remove(volume, kind, 0, UINT64_MAX, error) < 0)
            return -1;
    /* On a storage that cannot be listed, only its name finds this one. */
    return proxmox_note_remove(volume, (ProxmoxNote){ PROXMOX_NOTE_DELETE, 0 }, error);
}

int proxmox_destroy(void *self, Call *call, const char *handle, GError **error)
{
    return proxmox_remove(self, call, handle, true, error);
}

/* Proxmox resizes a disk only through a VM that has it. A detached volume gets a note instead. */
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
    char *size = call_keep(guest->call, g_strdup_printf("%" PRIu64, resize->size), g_free);

    *edit = (ProxmoxEdit){ "resize", "PUT", "resize", { "disk", drive.key, "size", size } };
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
    return proxmox_notes_remove(volume, PROXMOX_NOTE_GROW, 0, proxmox_volume_size(volume) / PROXMOX_MIB,
                                error);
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
    return pass_on(&doubt, error);
}

/* A promise that cannot be kept would block the next attachment. */
static int check_room(const ProxmoxVolume *volume, uint64_t size, GError **error)
{
    int64_t room = proxmox_storage_room(volume->client, volume->member, volume->handle->storage, error);

    if (room < 0 || size - proxmox_volume_size(volume) <= (uint64_t)room)
        return room < 0 ? -1 : 0;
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
    if (proxmox_notes_remove(volume, PROXMOX_NOTE_GROW, 0, note.number - 1, error) < 0)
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
    if (proxmox_volume_size(volume) < size.required) {
        if (driver_choose_size(size, &size_rules, &wanted, error) < 0 ||
            proxmox_check_new_space(volume->handle->storage, volume->settings, block, error) < 0)
            return -1;
        int r = grow_if_attached(volume, wanted, error);

        if (r < 0 || (r == 0 && promise(volume, wanted, error) < 0))
            return -1;
    }
    if (proxmox_notes_remove(volume, PROXMOX_NOTE_GROW, 0, proxmox_volume_size(volume) / PROXMOX_MIB, error) <
        0)
        return -1;
    *ret_size = proxmox_promised_size(volume->handle, volume->content, proxmox_volume_size(volume));
    return 0;
}
