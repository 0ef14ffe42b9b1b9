/* The names and contexts that come back to us from PVs, storage classes and storage servers. */
#include "provisioner/csi/grpc/controller.h"
#include "provisioner/drivers/hetzner/names.h"
#include "provisioner/drivers/proxmox/names.h"
#include "provisioner/drivers/truenas/csi/context.h"
#include "provisioner/drivers/truenas/csi/names.h"
#include "provisioner/drivers/truenas/marks.h"
#include "tests/fuzz/fuzz.h"

#define ALPHANUMERIC G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS

static bool made_of(const char *text, const char *characters)
{
    return *text && !text[strspn(text, characters)];
}

static void require_notes(const ProxmoxHandle *handle, uint32_t number)
{
    ProxmoxNote note = { number % 4, number }, read;
    g_autofree char *disk = proxmox_note_disk(handle, note);
    g_autofree char *volid = g_strconcat(handle->storage, ":", disk, NULL);

    require(proxmox_note_parse(handle, volid, &read) && read.kind == note.kind && read.number == number);
    require(!proxmox_handle_of_volid(handle->region, handle->zone, volid));
}

/* A handle, and on a second line a disk that may be a note about it. */
static bool fuzz_proxmox_handle(const char *text, size_t length)
{
    g_auto(GStrv) lines = fuzz_lines(text, 2);
    g_autoptr(ProxmoxHandle) handle = proxmox_handle_parse(lines[0]);
    ProxmoxNote note;

    if (!handle)
        return false;
    g_autofree char *again = proxmox_handle_format(handle), *serial = proxmox_serial(handle->volid);
    g_autoptr(ProxmoxHandle) found = proxmox_handle_of_volid(handle->region, handle->zone, handle->volid);

    require_text(again, lines[0]);
    require(found && found->owner == handle->owner && text_equal(found->disk, handle->disk));
    require(handle->owner >= 100 && handle->owner <= PROXMOX_MAX_VMID && proxmox_is_serial(serial));
    /* It goes into URLs, and into a drive's list of options. */
    require(made_of(handle->volid, ALPHANUMERIC "-_.:/") && !strstr(handle->volid, "/."));
    require_notes(handle, g_str_hash(text) >> length % 32);
    (void)proxmox_note_parse(handle, lines[1], &note);
    return true;
}

static bool fuzz_proxmox_properties(const char *text, size_t length G_GNUC_UNUSED)
{
    g_autofree char *volid = proxmox_drive_volid(text), *wwn = proxmox_option(text, "wwn");
    g_autofree char *host = proxmox_smbios_host(text);
    unsigned vmid = proxmox_smbios_vmid(text);

    require(!volid || (strstr(text, volid) && !strchr(volid, ',')));
    require(!host || !strchr(host, ';'));
    require(vmid == 0 || (vmid >= 100 && vmid <= PROXMOX_MAX_VMID));
    return vmid || (wwn && g_str_has_prefix(wwn, "0x") && proxmox_is_slot_wwn(wwn + 2));
}

static void require_proxmox_name(const char *name, const char *format)
{
    g_autofree char *disk = proxmox_disk_name(9999, name, format);
    g_autofree char *text = g_strconcat("region/zone/storage/", disk, NULL);
    g_autoptr(ProxmoxHandle) handle = proxmox_handle_parse(text);

    require(handle && handle->owner == 9999 && !proxmox_is_native_disk(disk));
}

/* Whatever name a volume is ordered under, each back end makes one of it that it can read back. */
static bool fuzz_new_name(const char *text, size_t length G_GNUC_UNUSED)
{
    g_autofree char *zfs = name_in_zfs(text), *snapshot = g_strconcat(zfs, "@", zfs, NULL);
    g_autofree char *hetzner = hetzner_volume_name(text), *again = hetzner_volume_name(hetzner);
    g_autoptr(GError) error = NULL;
    g_auto(SnapshotId) id = { 0 };

    require_proxmox_name(text, NULL);
    require_proxmox_name(text, "raw");
    require(name_stands_for(zfs, text) && snapshot_id_parse(snapshot, &id) && strlen(snapshot) <= 128);
    require_text(hetzner, again);
    return succeeded(csi_check_driver_name(text, &error) == 0, &error);
}

static bool fuzz_hetzner_id(const char *text, size_t length G_GNUC_UNUSED)
{
    uint64_t id = hetzner_parse_id(text);
    g_autofree char *plain = hetzner_format_id(id);

    require(id <= HETZNER_MAX_ID && hetzner_parse_id(plain) == id);
    if (id)
        require_text(text + (*text == '+') + strspn(text + (*text == '+'), "0"), plain);
    return id;
}

static bool fuzz_hetzner_class(const char *text, size_t length)
{
    g_autoptr(json_object) parameters = json_parse(text, length, NULL);
    g_autoptr(GPtrArray) words = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GError) error = NULL;
    g_autoptr(json_object) labels = hetzner_volume_labels(NULL, parameters, &error);

    if (!succeeded(labels, &error))
        return false;
    json_object_object_foreach (labels, key, value) {
        const char *label = json_as_text(value);

        require(made_of(key, ALPHANUMERIC "-_./") && strlen(label) <= 63);
        require(!*label || made_of(label, ALPHANUMERIC "-_."));
    }
    const char *options = hetzner_parameter(parameters, HETZNER_FORMAT_OPTIONS);

    return succeeded(hetzner_split_options(options, words, &error) == 0, &error);
}

static bool fuzz_truenas_name(const char *text, size_t length G_GNUC_UNUSED)
{
    static const TruenasConfig config = { .parent = "tank/k8s", .name_prefix = "", .name_suffix = "-a" };
    g_autoptr(GError) error = NULL;
    g_auto(SnapshotId) id = { 0 };

    if (snapshot_id_parse(text, &id)) {
        g_autofree char *again = g_strconcat(id.volume, id.detached ? "/" : "@", id.name, NULL);

        require_text(again, text);
        require(!strpbrk(id.volume, "/@%") && !strpbrk(id.name, "/@%") && *id.volume != '.' &&
                *id.name != '.');
    }
    if (!succeeded(truenas_check_name(&config, text, &error) == 0, &error))
        return id.name;
    g_autofree char *export = export_name_for(&config, text);
    g_autofree char *mark = zvol_record_format(&(ZvolRecord){ ZVOL_READY, export, 512 }, text);
    ZvolRecord record;

    require(target_name_valid(export) && zvol_record_parse(mark, text, &record, NULL) == 0);
    g_free(record.export_name);
    return true;
}

static bool fuzz_truenas_mark(const char *text, size_t length G_GNUC_UNUSED)
{
    g_autoptr(GError) error = NULL;
    ZvolRecord record, again;

    if (!succeeded(zvol_record_parse(text, "tank/a", &record, &error) == 0, &error))
        return false;
    g_autofree char *stored = zvol_record_format(&record, "tank/a");

    require(zvol_record_parse(text, "tank/b", &again, NULL) < 0);
    require(zvol_record_parse(stored, "tank/a", &again, NULL) == 0);
    require(again.state == record.state && again.block_size == record.block_size);
    require_text(again.export_name, record.export_name);
    g_free(record.export_name);
    g_free(again.export_name);
    return true;
}

/* A portal has one spelling, which is safe in a glob pattern and as an argument. */
static void require_portal(const char *portal)
{
    g_autofree char *host = portal_host(portal), *joined = portal_join(host, portal_port(portal));
    g_autofree char *again = portal_parse(portal, NULL);

    require_text(again, portal);
    require_text(joined, portal);
    require(made_of(host, G_CSET_a_2_z G_CSET_DIGITS "-._:") && *host != '-' && *host != '.');
}

static bool fuzz_iscsi_name(const char *text, size_t length G_GNUC_UNUSED)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *portal = portal_parse(text, &error);
    char naa[NAA_SIZE], again[NAA_SIZE];
    bool is_naa = naa_parse(text, naa);

    if (succeeded(portal, &error))
        require_portal(portal);
    if (is_naa)
        require(naa_parse(naa, again) && text_equal(naa, again));
    if (!succeeded(iqn_check(text, &error) == 0, &error))
        return portal || is_naa;
    require(target_name_valid(text) && made_of(text, ALPHANUMERIC "-._:"));
    return true;
}

/* A secret adds one line to open-iscsi's record, and no more. */
static bool read_secrets(json_object *secrets)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *lines = node_record_lines(secrets, secrets, &error);
    int count = 0;

    if (!succeeded(lines, &error))
        return false;
    for (const char *at = lines; *at; at++)
        count += *at == '\n' || *at == '\r';
    require(count <= json_object_object_length(secrets));
    return true;
}

/* One map serves as the volume's context, the secrets and the class's parameters. */
static bool fuzz_truenas_context(const char *text, size_t length)
{
    static const TruenasConfig config = { .driver = "freenas-api-iscsi" };
    g_autoptr(json_object) map = json_parse(text, length, NULL);
    g_autoptr(GError) error = NULL;
    g_auto(IscsiLun) address = { 0 };

    if (!json_object_is_type(map, json_type_object))
        return false;
    (void)succeeded(class_flag(&config, map, "detachedSnapshots", &error) >= 0, &error);
    if (!succeeded(lun_address_parse(&(NodeVolume){ "a", map }, &address, &error) == 0, &error))
        return false;
    require(target_name_valid(address.target) && address.number >= 0 && *address.portals);
    for (char **portal = address.portals; *portal; portal++)
        require_portal(*portal);
    return read_secrets(map);
}

static bool fuzz_node_ids(const char *text, size_t length G_GNUC_UNUSED)
{
    g_auto(GStrv) ids = fuzz_lines(text, 2);
    g_autofree char *first = node_id_name(ids[0]), *second = node_id_name(ids[1]);
    bool match = node_ids_match(ids[0], ids[1]);

    require(match == text_equal(first, second));
    require(!match || proxmox_attach_note(ids[0]).number == proxmox_attach_note(ids[1]).number);
    return match;
}

/* A token, then handles. The pages from that token on hold what one long page holds. */
static bool fuzz_paging(const char *text, size_t length)
{
    g_auto(GStrv) lines = fuzz_lines(text, 8);
    g_autoptr(GPtrArray) list = g_ptr_array_new();
    g_autoptr(GError) error = NULL;
    g_autoptr(GHashTable) known = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(Call) call = call_new(0);
    int32_t most = 1 + (int32_t)(length % 3);
    guint seen = 0;

    if (!succeeded(paging_check(most, lines[0], &error) == 0, &error))
        return false;
    for (char **handle = lines + 1; *handle; handle++)
        if (g_hash_table_add(known, *handle))
            g_ptr_array_add(list, handle);
    char *next;
    GPtrArray *all = paging_cut(call, list, 0, 0, lines[0], &next);

    require(!*next && (*lines[0] || all->len == list->len));
    while (true) {
        GPtrArray *page = paging_cut(call, list, 0, most, lines[0], &next);

        for (guint i = 0; i < page->len; i++)
            require(seen < all->len && page->pdata[i] == all->pdata[seen++]);
        if (!*next)
            break;
        require(paging_check(most, next, NULL) == 0 && text_set(&lines[0], next));
    }
    require(seen == all->len);
    return true;
}

const char fuzz_target[] = "handles";
const FuzzPart fuzz_parts[] = {
    { "proxmox-handle", fuzz_proxmox_handle },
    { "proxmox-properties", fuzz_proxmox_properties },
    { "new-name", fuzz_new_name },
    { "hetzner-id", fuzz_hetzner_id },
    { "hetzner-class", fuzz_hetzner_class },
    { "truenas-name", fuzz_truenas_name },
    { "truenas-mark", fuzz_truenas_mark },
    { "truenas-context", fuzz_truenas_context },
    { "iscsi-name", fuzz_iscsi_name },
    { "node-ids", fuzz_node_ids },
    { "paging", fuzz_paging },
    { 0 },
};
