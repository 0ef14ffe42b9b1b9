#include "provisioner/drivers/proxmox/names.h"

#include "lib/base/text.h"
#include "lib/base/units.h"
#include "provisioner/drivers/volume_ops.h"

#define ALPHANUMERIC G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS
#define HEX G_CSET_DIGITS "abcdef"
#define NOTE_PREFIX "dw1-" /* with the version of the format */
#define SERIAL_PREFIX "dw"
#define TAG_LENGTH 18                  /* a serial has 20 characters at most */
#define SLOT_WWN_PREFIX "5056432d4944" /* "PVC-ID" */
#define MAX_PLAIN_NAME 56
#define MAX_HANDLE 512

static const char *const note_words[] = { "attach-", "delete-", "grow-", "node-" };

static bool made_of(const char *text, const char *characters)
{
    return text[strspn(text, characters)] == '\0';
}

bool proxmox_is_name(const char *text)
{
    return text && g_ascii_isalnum(*text) && strlen(text) <= 63 && made_of(text, ALPHANUMERIC "-_.");
}

unsigned proxmox_parse_vmid(const char *text)
{
    guint64 id = 0;

    if (text && *text != '0')
        (void)parse_number(text, 100, PROXMOX_MAX_VMID, &id);
    return (unsigned)id;
}

static const char *file_of(const char *disk)
{
    const char *slash = strchr(disk, '/');

    return slash ? slash + 1 : disk;
}

/* What follows "vm-ID-", or the whole file name if it does not begin so. */
static const char *label_of(const char *disk)
{
    const char *file = file_of(disk);
    const char *dash = g_str_has_prefix(file, "vm-") ? strchr(file + strlen("vm-"), '-') : NULL;

    return dash ? dash + 1 : file;
}

static unsigned owner_of(const char *disk)
{
    const char *file = file_of(disk), *label = label_of(disk);

    if (!g_ascii_isalnum(*file) || !*label || !made_of(file, ALPHANUMERIC "-_.") || label == disk)
        return 0;
    const char *start = file != disk ? disk : disk + strlen("vm-"), *end = file != disk ? file : label;
    g_autofree char *number = g_strndup(start, (size_t)(end - start) - 1);

    return proxmox_parse_vmid(number);
}

ProxmoxHandle *proxmox_handle_parse(const char *text)
{
    g_auto(GStrv) parts = text && strlen(text) <= MAX_HANDLE ? g_strsplit(text, "/", 4) : NULL;

    if (!parts || g_strv_length(parts) != 4 || !proxmox_is_name(parts[0]) ||
        (*parts[1] && !proxmox_is_name(parts[1])) || !proxmox_is_name(parts[2]) || !owner_of(parts[3]) ||
        g_str_has_prefix(label_of(parts[3]), NOTE_PREFIX))
        return NULL;
    ProxmoxHandle handle = {
        .region = g_strdup(parts[0]),
        .zone = *parts[1] ? g_strdup(parts[1]) : NULL,
        .storage = g_strdup(parts[2]),
        .disk = g_strdup(parts[3]),
        .volid = g_strconcat(parts[2], ":", parts[3], NULL),
        .owner = owner_of(parts[3]),
    };

    return g_memdup2(&handle, sizeof(handle));
}

ProxmoxHandle *proxmox_handle_of_volid(const char *region, const char *zone, const char *volid)
{
    g_auto(GStrv) parts = g_strsplit(volid ?: "", ":", 2);

    if (g_strv_length(parts) != 2 || !proxmox_is_name(parts[0]) || (zone && !proxmox_is_name(zone)))
        return NULL;
    g_autofree char *text = g_strjoin("/", region, zone ?: "", parts[0], parts[1], NULL);

    return proxmox_handle_parse(text);
}

char *proxmox_handle_format(const ProxmoxHandle *handle)
{
    return g_strjoin("/", handle->region, handle->zone ?: "", handle->storage, handle->disk, NULL);
}

void proxmox_handle_free(ProxmoxHandle *handle)
{
    if (!handle)
        return;
    g_free(handle->region);
    g_free(handle->zone);
    g_free(handle->storage);
    g_free(handle->disk);
    g_free(handle->volid);
    g_free(handle);
}

static char *format_disk(unsigned owner, const char *label, const char *format)
{
    return format ? g_strdup_printf("%u/vm-%u-%s.%s", owner, owner, label, format)
                  : g_strdup_printf("vm-%u-%s", owner, label);
}

bool proxmox_is_native_disk(const char *disk)
{
    static const char *const prefixes[] = { "disk-", "cloudinit", "state-", "fleece-", "base-", "subvol-" };

    for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++)
        if (g_str_has_prefix(label_of(disk), prefixes[i]))
            return true;
    return false;
}

char *proxmox_disk_name(unsigned owner, const char *name, const char *format)
{
    g_autofree char *plain = format_disk(owner, name, NULL), *hash = short_hash(name, 32);
    g_autofree char *hashed = g_strconcat("dwh-", hash, NULL);
    size_t length = strlen(name);
    bool fits = length > 0 && length <= MAX_PLAIN_NAME && made_of(name, ALPHANUMERIC "-") &&
                name[length - 1] != '-' && !proxmox_is_native_disk(plain) &&
                !g_str_has_prefix(name, NOTE_PREFIX) && !g_str_has_prefix(name, "dwh-");

    return format_disk(owner, fits ? name : hashed, format);
}

char *proxmox_note_disk(const ProxmoxHandle *volume, ProxmoxNote note)
{
    g_autofree char *tag = short_hash(volume->volid, TAG_LENGTH);
    g_autofree char *salt = note.salt ? g_strdup_printf("-%u", note.salt) : NULL;
    g_autofree char *vm = note.kind == PROXMOX_NOTE_NODE ? g_strdup_printf("-vm%u", note.vmid) : NULL;
    g_autofree char *label = g_strdup_printf(NOTE_PREFIX "%s-%s%u%s%s", tag, note_words[note.kind],
                                             note.number, vm ?: "", salt ?: "");

    return format_disk(volume->owner, label, strchr(volume->disk, '/') ? "raw" : NULL);
}

bool proxmox_note_parse(const ProxmoxHandle *volume, const char *volid, ProxmoxNote *ret_note)
{
    for (size_t i = 0; volid && strstr(volid, NOTE_PREFIX) && i < G_N_ELEMENTS(note_words); i++) {
        const char *word = g_strrstr(volid, note_words[i]);

        if (!word)
            continue;
        char *end;
        ProxmoxNote note = { (ProxmoxNoteKind)i,
                             (uint32_t)g_ascii_strtoull(word + strlen(note_words[i]), &end, 10) };

        if (g_str_has_prefix(end, "-vm"))
            note.vmid = (uint32_t)g_ascii_strtoull(end + strlen("-vm"), &end, 10);
        note.salt = *end == '-' ? (uint32_t)g_ascii_strtoull(end + 1, NULL, 10) : 0;
        g_autofree char *disk = proxmox_note_disk(volume, note);
        g_autofree char *expected = g_strconcat(volume->storage, ":", disk, NULL);

        if (text_equal(volid, expected)) {
            *ret_note = note;
            return true;
        }
    }
    return false;
}

bool proxmox_may_be_note(const char *volid, ProxmoxNoteKind kind)
{
    return volid && strstr(volid, NOTE_PREFIX) && strstr(volid, note_words[kind]);
}

ProxmoxNote proxmox_attach_note(const char *node_id)
{
    /* Both forms of a node's id give the same note. */
    g_autofree char *name = node_id_name(node_id), *hash = short_hash(name, 8);

    return (ProxmoxNote){ PROXMOX_NOTE_ATTACH, (uint32_t)g_ascii_strtoull(hash, NULL, 16) };
}

char *proxmox_slot_wwn(unsigned slot)
{
    return g_strdup_printf(SLOT_WWN_PREFIX "3%u3%u", slot / 10, slot % 10);
}

bool proxmox_is_slot_wwn(const char *digits)
{
    return digits && g_str_has_prefix(digits, SLOT_WWN_PREFIX) && strlen(digits) == 16 &&
           made_of(digits, HEX);
}

char *proxmox_serial(const char *volid)
{
    g_autofree char *tag = short_hash(volid, TAG_LENGTH);

    return g_strconcat(SERIAL_PREFIX, tag, NULL);
}

bool proxmox_is_serial(const char *serial)
{
    return serial && g_str_has_prefix(serial, SERIAL_PREFIX) &&
           strlen(serial) == strlen(SERIAL_PREFIX) + TAG_LENGTH &&
           made_of(serial + strlen(SERIAL_PREFIX), HEX);
}

/* With a NULL key, the item that has none. */
static char *find_item(const char *text, const char *separator, const char *key)
{
    g_auto(GStrv) items = g_strsplit(text ?: "", separator, -1);

    for (char **item = items; *item; item++) {
        char *value = strchr(*item, '=');

        if (value)
            *value++ = '\0';
        if (value ? text_equal(*item, key) : !key && **item)
            return g_strstrip(g_strdup(value ?: *item));
    }
    return NULL;
}

char *proxmox_option(const char *properties, const char *key)
{
    return find_item(properties, ",", key);
}

char *proxmox_drive_volid(const char *drive)
{
    return proxmox_option(drive, NULL) ?: proxmox_option(drive, "file") ?: proxmox_option(drive, "volume");
}

unsigned proxmox_smbios_vmid(const char *serial)
{
    g_autofree char *lower = g_ascii_strdown(serial ?: "", -1), *id = find_item(lower, ";", "i");

    return proxmox_parse_vmid(id);
}

char *proxmox_smbios_host(const char *serial)
{
    g_autofree char *lower = g_ascii_strdown(serial ?: "", -1);

    return find_item(lower, ";", "h");
}

static const char *either_label(json_object *labels, const char *first, const char *second)
{
    const char *value = json_text(labels, first);

    if (!value || !*value)
        value = json_text(labels, second);
    return value && *value ? value : NULL;
}

const char *proxmox_region_of(json_object *labels)
{
    return either_label(labels, "topology.proxmox.sinextra.dev/region", PROXMOX_REGION_KEY);
}

const char *proxmox_zone_of(json_object *labels)
{
    return either_label(labels, "topology.proxmox.sinextra.dev/node", PROXMOX_ZONE_KEY);
}

json_object *proxmox_topology(const char *region, const char *zone)
{
    json_object *topology = json_object_new_object();

    json_set_text(topology, PROXMOX_REGION_KEY, region);
    json_set_text(topology, PROXMOX_ZONE_KEY, zone);
    return topology;
}
