#include "provisioner/drivers/pool/report.h"

#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/block/sysfs.h"

#include <sys/sysmacros.h>

/* No field is one for which LVM would ask the kernel about each volume. */
/* clang-format off */
const char *const report_arguments[] = {
    "fullreport", "--all", "--reportformat", "json", "--units", "b", "--nosuffix", "--binary",
    "--configreport", "vg", "-o",
    "vg_name,vg_uuid,vg_tags,vg_extent_size,vg_size,vg_free,vg_mda_free,vg_exported,vg_shared",
    "--configreport", "pv", "-o", "pv_name,pv_uuid,pv_missing,pv_major,pv_minor",
    "--configreport", "lv", "-o", "lv_name,lv_uuid,lv_size,lv_tags,lv_layout,pool_lv",
    "--configreport", "pvseg", "-o", "pv_uuid,lv_uuid,pvseg_start,pvseg_size",
    "--configreport", "seg", "-o", "segtype",
    NULL,
};
/* clang-format on */

/* Far above any disk, and low enough for sums not to overflow. */
#define MAX_BYTES (UINT64_C(1) << 54)

static void disk_free(void *data)
{
    GroupDisk *disk = data;

    g_free(disk->uuid);
    g_free(disk->node);
    g_free(disk->failing);
    g_free(disk);
}

static void volume_free(void *data)
{
    LogicalVolume *volume = data;

    g_free(volume->name);
    g_free(volume->uuid);
    g_strfreev(volume->tags);
    g_array_unref(volume->runs);
    g_free(volume);
}

static void group_free(void *data)
{
    Group *group = data;

    g_free(group->name);
    g_free(group->uuid);
    g_free(group->pool);
    g_ptr_array_unref(group->disks);
    g_ptr_array_unref(group->volumes);
    g_clear_pointer(&group->thin_pool, volume_free);
    g_free(group);
}

static uint64_t number_of(json_object *row, const char *key)
{
    uint64_t number = 0;

    (void)parse_number(json_text(row, key) ?: "", 0, MAX_BYTES, &number);
    return number;
}

static char *uuid_of(json_object *row, const char *key)
{
    GString *uuid = g_string_new(json_text(row, key));

    (void)g_string_replace(uuid, "-", "", 0);
    return g_string_free(uuid, FALSE);
}

LogicalVolume *group_add_volume(Group *group, const char *name, uint64_t size, bool thin, char **tags)
{
    LogicalVolume *volume = g_new(LogicalVolume, 1);

    *volume = (LogicalVolume){ g_strdup(name), NULL, size,
                               thin,           tags, g_array_new(FALSE, FALSE, sizeof(ExtentRun)) };
    g_ptr_array_add(group->volumes, volume);
    return volume;
}

static void read_disks(Group *group, json_object *rows, GHashTable *by_uuid)
{
    json_each (row, rows) {
        GroupDisk *disk = g_new(GroupDisk, 1);
        dev_t devno = makedev(number_of(row, "pv_major"), number_of(row, "pv_minor"));
        const char *node = json_text(row, "pv_name") ?: "";
        bool found = *node == '/';

        *disk = (GroupDisk){ g_strdup(json_text(row, "pv_uuid") ?: ""), found ? g_strdup(node) : NULL,
                             found ? devno : 0, !found || number_of(row, "pv_missing") };
        g_ptr_array_add(group->disks, disk);
        g_hash_table_insert(by_uuid, disk->uuid, disk);
    }
}

/* `owners` leads from the UUID of each logical volume to the one of ours whose bytes it holds. */
static void read_volumes(Group *group, json_object *rows, GHashTable *owners)
{
    json_each (row, rows) {
        g_auto(GStrv) tags = tags_parse(json_text(row, "lv_tags"));
        const char *name = json_text(row, "lv_name") ?: "";
        bool in_our_pool = text_equal(json_text(row, "pool_lv"), THIN_POOL_NAME);

        if (!g_environ_getenv(tags, "version")) {
            group->thin_strangers += in_our_pool ? number_of(row, "lv_size") : 0;
            continue;
        }
        LogicalVolume *volume = group_add_volume(group, name, number_of(row, "lv_size"),
                                                 g_str_has_prefix(json_text(row, "lv_layout") ?: "", "thin"),
                                                 g_steal_pointer(&tags));

        volume->uuid = uuid_of(row, "lv_uuid");
        g_hash_table_insert(owners, (char *)(json_text(row, "lv_uuid") ?: "?"), volume);
        if (!group->thin_pool && g_str_equal(name, THIN_POOL_NAME) && volume_is_kind(volume, KIND_THIN_POOL))
            group->thin_pool = g_ptr_array_steal_index(group->volumes, group->volumes->len - 1);
    }
    json_each (row, group->thin_pool ? rows : NULL) {
        const char *name = json_text(row, "lv_name") ?: "";

        if (g_str_has_prefix(name, "[" THIN_POOL_NAME "_t"))
            g_hash_table_insert(owners, (char *)(json_text(row, "lv_uuid") ?: "?"), group->thin_pool);
        if (g_str_equal(name, "[" THIN_POOL_NAME "_tmeta]"))
            group->thin_metadata = number_of(row, "lv_size");
    }
}

static Group *read_group(json_object *report, json_object *row)
{
    g_autoptr(GHashTable) disks = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) owners = g_hash_table_new(g_str_hash, g_str_equal);
    g_auto(GStrv) tags = tags_parse(json_text(row, "vg_tags"));
    Group *group = g_new(Group, 1);

    *group = (Group){ g_strdup(json_text(row, "vg_name")),
                      uuid_of(row, "vg_uuid"),
                      g_strdup(g_environ_getenv(tags, "pool")),
                      number_of(row, "vg_exported") || number_of(row, "vg_shared"),
                      number_of(row, "vg_extent_size"),
                      number_of(row, "vg_size"),
                      number_of(row, "vg_free"),
                      number_of(row, "vg_mda_free"),
                      g_ptr_array_new_with_free_func(disk_free),
                      g_ptr_array_new_with_free_func(volume_free) };
    read_disks(group, json_at(report, "pv"), disks);
    read_volumes(group, json_at(report, "lv"), owners);
    json_each (segment, json_at(report, "pvseg")) {
        LogicalVolume *owner = g_hash_table_lookup(owners, json_text(segment, "lv_uuid") ?: "");
        ExtentRun run = { g_hash_table_lookup(disks, json_text(segment, "pv_uuid") ?: ""),
                          number_of(segment, "pvseg_start"), number_of(segment, "pvseg_size") };

        if (owner && run.disk)
            g_array_append_val(owner->runs, run);
    }
    return group;
}

GPtrArray *report_parse(const char *text, size_t length, GError **error)
{
    g_autoptr(json_object) document = json_parse(text, length, NULL);
    g_autoptr(GPtrArray) groups = g_ptr_array_new_with_free_func(group_free);

    if (!json_object_is_type(json_at(document, "report"), json_type_array)) {
        dw_fail(error, EBADMSG, "lvm gave no report in JSON");
        return NULL;
    }
    json_each (report, json_at(document, "report")) {
        json_object *row =
            json_length(json_at(report, "vg")) ? json_object_array_get_idx(json_at(report, "vg"), 0) : NULL;

        /* Disks that are in no group are reported as one without a name. */
        if (!*(json_text(row, "vg_name") ?: ""))
            continue;
        Group *group = read_group(report, row);

        g_ptr_array_add(groups, group);
        /* To take a report that lacks its volumes for an empty group would pass them off as deleted. */
        if (!group->extent || strlen(group->uuid) != sizeof(((VolumeHandle *)NULL)->group) - 1 ||
            !group->disks->len || !group->size || group->free > group->size ||
            (!json_length(json_at(report, "lv")) && group->free != group->size)) {
            dw_fail(error, EBADMSG, "lvm's report of the volume group %s is incomplete", group->name);
            return NULL;
        }
    }
    return g_steal_pointer(&groups);
}

LogicalVolume *group_volume(const Group *group, const char *name)
{
    for (guint i = 0; group && i < group->volumes->len; i++)
        if (text_equal(((LogicalVolume *)group->volumes->pdata[i])->name, name))
            return group->volumes->pdata[i];
    return NULL;
}

Group *groups_find(const GPtrArray *groups, const char *uuid)
{
    for (guint i = 0; groups && i < groups->len; i++)
        if (text_equal(((Group *)groups->pdata[i])->uuid, uuid))
            return groups->pdata[i];
    return NULL;
}

const GroupDisk *group_disk(const Group *group, dev_t devno)
{
    for (guint i = 0; group && i < group->disks->len; i++)
        if (((const GroupDisk *)group->disks->pdata[i])->devno == devno)
            return group->disks->pdata[i];
    return NULL;
}

const GroupDisk *group_missing_disk(const Group *group)
{
    for (guint i = 0; i < group->disks->len; i++)
        if (((const GroupDisk *)group->disks->pdata[i])->missing)
            return group->disks->pdata[i];
    return NULL;
}

bool group_needs_device(const Group *group, const GPtrArray *members, const char *mapper)
{
    g_autofree char *its_group = mapper ? mapper_name_group(mapper) : NULL;
    g_autofree char *thin = mapper_name_for(group->name, THIN_POOL_NAME);
    bool needed = false;

    if (text_equal(its_group, group->name)) {
        for (guint i = 0; !needed && i < group->volumes->len; i++) {
            g_autofree char *name =
                mapper_name_for(group->name, ((LogicalVolume *)group->volumes->pdata[i])->name);

            needed = text_equal(name, mapper);
        }
        return needed || g_str_has_prefix(mapper, thin);
    }
    for (guint i = 0; !needed && i < members->len; i++)
        needed = group_disk(group, ((const BlockDevice *)members->pdata[i])->devno);
    return needed;
}

char *volume_handle(const Group *group, const LogicalVolume *volume)
{
    return g_strconcat(group->uuid, "/", volume->name, NULL);
}

bool volume_is_kind(const LogicalVolume *volume, const char *kind)
{
    return volume && volume_tag_is(volume, "version", TAGS_VERSION) && volume_tag_is(volume, "kind", kind);
}

bool volume_is_half_erased(const LogicalVolume *volume)
{
    return g_str_has_prefix(volume_tag(volume, "state") ?: "", STATE_ERASING);
}

uint64_t tags_overhead(char **tags)
{
    return g_environ_getenv(tags, "secret") ? LUKS_HEADER_BYTES : 0;
}

uint64_t volume_capacity(const LogicalVolume *volume)
{
    return volume->size - MIN(volume->size, tags_overhead(volume->tags));
}

bool volume_lies_on(const Group *group, const LogicalVolume *volume, const GroupDisk *disk)
{
    const GArray *runs = (volume->thin && group->thin_pool ? group->thin_pool : volume)->runs;

    for (guint i = 0; i < runs->len; i++)
        if (g_array_index(runs, ExtentRun, i).disk == disk)
            return true;
    return false;
}

/* "USED/ALL" as a share. A pool that does not say counts as full. */
static double share_of(const char *word)
{
    g_auto(GStrv) parts = g_strsplit(word, "/", 2);
    uint64_t used = 0, all = 0;

    return parts[0] && parts[1] && parse_number(parts[1], 1, MAX_BYTES, &all) &&
                   parse_number(parts[0], 0, all, &used)
               ? (double)used / (double)all
               : 1;
}

/* The status is "TRANSACTION METADATA DATA ROOT MODE ...", or a single word if the pool has failed. */
ThinUsage thin_usage_parse(const char *status, const char *parameters, uint64_t size)
{
    g_auto(GStrv) words = g_strsplit(status, " ", -1);
    bool whole = g_strv_length(words) > 4;

    return (ThinUsage){ true, *parameters && !strstr(parameters, "skip_block_zeroing"),
                        !whole || g_str_equal(words[4], "ro") || strstr(status, "needs_check"),
                        (uint64_t)((whole ? share_of(words[2]) : 1) * (double)size),
                        whole ? share_of(words[1]) : 1 };
}
