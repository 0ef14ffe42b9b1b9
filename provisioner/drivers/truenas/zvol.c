#include "provisioner/drivers/truenas/zvol.h"

#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/iscsi/check.h"
#include "lib/iscsi/names.h"

#include <string.h>

#define NAA_DIGITS 32
#define MAX_READS 5

static bool is_marked(const Zvol *zvol, json_object *row, const char *key)
{
    return !zvol->mark || text_equal(json_text(row, key), zvol->mark);
}

static void find_extents(Zvol *zvol)
{
    json_object *extents = zvol->inventory->extents;
    json_object *named = json_find(extents, zvol->record.export_name, "name");

    if (zvol->recorded && text_equal(json_text(named, "path"), zvol->disk))
        zvol->extent = named;
    json_each (row, extents)
        if (text_equal(json_text(row, "path"), zvol->disk) && is_marked(zvol, row, "comment") &&
            !is_marked(zvol, zvol->extent, "comment"))
            zvol->extent = row;
    json_each (row, extents)
        if (text_equal(json_text(row, "path"), zvol->disk) && row != zvol->extent)
            zvol->other_extent = row;
}

static json_object *find_mapping(const Zvol *zvol, json_object *target)
{
    json_each (row, target && zvol->extent ? zvol->inventory->mappings : NULL)
        if (json_number(row, "target") == json_number(target, "id") &&
            json_number(row, "extent") == json_number(zvol->extent, "id"))
            return row;
    return NULL;
}

void zvol_find_export(Zvol *zvol)
{
    json_object *named = json_find(zvol->inventory->targets, zvol->record.export_name, "name");

    find_extents(zvol);
    zvol->target = json_find(zvol->inventory->targets, zvol->mark, "alias");
    if (!zvol->target && find_mapping(zvol, named))
        zvol->target = named;
    zvol->mapping = find_mapping(zvol, zvol->target);
}

static int read_record(Zvol *zvol, GError **error)
{
    bool is_zvol = text_equal(json_text(zvol->row, "type"), "VOLUME");
    const char *text =
        json_text(nas_inventory_properties(zvol->inventory, zvol->dataset), RECORD_PROPERTY, "rawvalue");

    zvol->properties = map_of({ RECORD_PROPERTY, is_zvol ? text : NULL });
    if (is_zvol && text) {
        zvol->recorded = true;
        return zvol_record_parse(text, zvol->dataset, &zvol->record, error);
    }
    /* CORE cannot create a zvol with a property, so until its next step the comment stands in. */
    bool half_made = is_zvol && is_marked(zvol, json_at(zvol->row, "comments"), "rawvalue") &&
                     !json_find(zvol->inventory->extents, zvol->disk, "path");

    /* guard: nas-zvol-is-ours */
    if (zvol->row && !half_made)
        return truenas_fail(error, TRUENAS_ERROR_NOT_OURS,
                            "%s is not ours: it lacks the property " RECORD_PROPERTY, zvol->dataset);
    zvol->record =
        (ZvolRecord){ ZVOL_INCOMPLETE, export_name_for(zvol->config, zvol->name), zvol->config->block_size };
    return 0;
}

int zvol_locate(TruenasClient *client, const NasInventory *inventory, const char *dataset, Zvol *zvol,
                GError **error)
{
    json_object *row = zvol->row = json_find(inventory->zvols, dataset, "id");

    zvol->client = client;
    zvol->config = client->config;
    zvol->inventory = inventory;
    zvol->dataset = g_strdup(dataset);
    zvol->name = g_path_get_basename(dataset);
    zvol->disk = g_strconcat("zvol/", dataset, NULL);
    if (!nas_is_core(client))
        g_strdelimit(zvol->disk, " ", '+');
    zvol->exists = row != NULL;
    zvol->size = dataset_number(row, "volsize");
    zvol->used = dataset_number(row, "used");
    zvol->zvol_block_size = row ? dataset_number(row, "volblocksize") : client->config->zvol_block_size;
    if (text_equal(json_text(row, "type"), "VOLUME") && (zvol->size == 0 || zvol->zvol_block_size == 0))
        return truenas_fail(error, TRUENAS_ERROR_BAD_REPLY, "TrueNAS gives no size for %s", dataset);
    return 0;
}

int zvol_find_lun(TruenasClient *client, const NasInventory *inventory, const char *dataset, Zvol *zvol,
                  GError **error)
{
    zvol->mark = mark_for(dataset);
    if (zvol_locate(client, inventory, dataset, zvol, error) < 0 || read_record(zvol, error) < 0)
        return -1;
    zvol_find_export(zvol);
    return 0;
}

/* A dataset's marks name its export. One whose marks cannot be read is looked for by its disk alone. */
static int read_exports(TruenasClient *client, ZvolFinder find, json_object *datasets,
                        NasInventory *inventory, GError **error)
{
    g_autoptr(json_object) disks = json_object_new_array(), names = json_object_new_array(),
                           aliases = json_object_new_array();

    json_each (row, datasets) {
        g_auto(Zvol) zvol = { 0 };

        (void)find(client, inventory, json_text(row, "id"), &zvol, NULL);
        json_append_text(disks, zvol.disk);
        if (zvol.record.export_name)
            json_append_text(names, zvol.record.export_name);
        if (zvol.mark)
            json_append_text(aliases, zvol.mark);
    }
    return nas_inventory_read_exports(client, &(ExportKeys){ disks, names, aliases }, inventory, error);
}

int zvol_read_page_exports(TruenasClient *client, ZvolFinder find, NasInventory *page, GError **error)
{
    if (nas_inventory_read_basename(client, page, error) < 0)
        return -1;
    return read_exports(client, find, page->zvols, page, error);
}

/* Someone else may be making the volume, so that a later request sees a part without what an earlier one
 * should have seen. Unless the volume is whole, it is therefore read until two reads find as many parts. */
int zvol_read_whole(TruenasClient *client, const char *dataset, ZvolLookup lookup, Zvol *zvol, GError **error)
{
    g_autoptr(json_object) wanted = list_of(map_of({ "id", dataset }));
    NasInventory *inventory = &zvol->own_inventory;

    for (size_t reads = 1, before = 0;; reads++) {
        g_autoptr(GError) cause = NULL;

        zvol_clear(zvol);
        inventory->new_export = lookup.new_export;
        if (nas_inventory_read_dataset(client, dataset, true, inventory, error) < 0 ||
            (lookup.basename && nas_inventory_read_basename(client, inventory, error) < 0) ||
            read_exports(client, lookup.find, wanted, inventory, error) < 0)
            return -1;
        size_t parts = json_length(inventory->targets) + json_length(inventory->extents) +
                       json_length(inventory->mappings);
        bool whole = lookup.find(client, inventory, dataset, zvol, &cause) == 0 && zvol->mapping &&
                     zvol->record.state == ZVOL_READY;

        if (whole || parts == before || reads == MAX_READS)
            return pass_on(&cause, error);
        before = parts;
    }
}

int zvol_read_lun(TruenasClient *client, const char *name, Zvol *zvol, GError **error)
{
    g_autofree char *dataset = g_strconcat(client->config->parent, "/", name, NULL);

    return zvol_read_whole(client, dataset, (ZvolLookup){ zvol_find_lun, true }, zvol, error);
}

void zvol_clear(Zvol *zvol)
{
    nas_inventory_clear(&zvol->own_inventory);
    g_free(zvol->name);
    g_free(zvol->dataset);
    g_free(zvol->mark);
    g_free(zvol->disk);
    g_free(zvol->record.export_name);
    json_object_put(zvol->properties);
    *zvol = (Zvol){ zvol->run, zvol->made_zvol, zvol->made_mapping };
}

static const char *name_of(json_object *row)
{
    return json_text(row, "name") ?: "?";
}

int zvol_check_exclusive(const Zvol *zvol, GError **error)
{
    if (zvol->other_extent)
        return truenas_fail(error, TRUENAS_ERROR_NOT_OURS, "the extent %s, which is not ours, uses %s",
                            name_of(zvol->other_extent), zvol->dataset);
    if (zvol->extent && !is_marked(zvol, zvol->extent, "comment"))
        return truenas_fail(error, TRUENAS_ERROR_NOT_OURS,
                            "the extent %s has lost our mark: its comment was \"%s\"", name_of(zvol->extent),
                            zvol->mark);
    if (zvol->target && !is_marked(zvol, zvol->target, "alias"))
        return truenas_fail(error, TRUENAS_ERROR_NOT_OURS,
                            "the target %s has lost our mark: its alias was \"%s\"", name_of(zvol->target),
                            zvol->mark);
    json_each (row, zvol->inventory->mappings) {
        bool our_target = zvol->target && json_number(row, "target") == json_number(zvol->target, "id");
        bool our_extent = zvol->extent && json_number(row, "extent") == json_number(zvol->extent, "id");

        if (our_target && !our_extent)
            return truenas_fail(error, TRUENAS_ERROR_NOT_OURS,
                                "the target %s serves an extent that is not ours", name_of(zvol->target));
        if (our_extent && !our_target)
            return truenas_fail(error, TRUENAS_ERROR_NOT_OURS,
                                "a target that is not ours serves the extent %s", name_of(zvol->extent));
    }
    return 0;
}

char *zvol_iqn(const Zvol *zvol)
{
    const char *name = zvol->target ? name_of(zvol->target) : zvol->record.export_name;

    if (g_str_has_prefix(name, "iqn.") || g_str_has_prefix(name, "naa.") || g_str_has_prefix(name, "eui."))
        return g_strdup(name);
    return g_strconcat(zvol->inventory->basename ?: "", ":", name, NULL);
}

const char *truenas_state_name(ZvolState state)
{
    static const char *const names[] = { "incomplete", "ready", "deleting" };

    return names[state];
}

void truenas_volume_free(TruenasVolume *volume)
{
    if (!volume)
        return;
    g_free(volume->name);
    g_free(volume->dataset);
    g_free(volume->iqn);
    g_strfreev(volume->portals);
    g_free(volume->naa);
    g_free(volume->serial);
    g_strfreev(volume->drift);
    g_free(volume);
}

/* A sentence for each member of `wanted` that `row` has otherwise. */
static void compare(GPtrArray *drift, const char *what, json_object *row, json_object *wanted)
{
    json_object_object_foreach (wanted, key, value)
        if (!json_object_equal(json_at(row, key), value))
            g_ptr_array_add(drift, g_strdup_printf("%s has %s %s, not %s", what, key,
                                                   json_format(json_at(row, key)), json_format(value)));
}

static void compare_extent(GPtrArray *drift, const Zvol *zvol)
{
    g_autoptr(json_object) wanted = json_copy(zvol->config->extent);

    json_set_text(wanted, "name", zvol->record.export_name);
    json_set_flag(wanted, "ro", false);
    json_set_flag(wanted, "enabled", true);
    compare(drift, "the extent", zvol->extent, wanted);
    if (json_flag(zvol->extent, "locked"))
        g_ptr_array_add(drift, g_strdup("the zvol is locked"));
}

static void compare_target(GPtrArray *drift, const Zvol *zvol)
{
    g_autoptr(json_object) wanted = map_of({ "name", zvol->record.export_name }, { "mode", "ISCSI" });
    g_autoptr(json_object) wanted_groups = json_copy(zvol->config->groups);
    json_object *groups = json_at(zvol->target, "groups");

    compare(drift, "the target", zvol->target, wanted);
    json_each (wanted_group, wanted_groups) {
        uint64_t portal = json_number(wanted_group, "portal");
        json_object *group = row_with_number(groups, "portal", portal);
        g_autofree char *what = g_strdup_printf("the target's group on portal %" G_GUINT64_FORMAT, portal);

        if (group)
            compare(drift, what, group, wanted_group);
        else
            g_ptr_array_add(drift, g_strconcat(what, " is missing", NULL));
    }
    json_each (item, groups) {
        uint64_t portal = json_number(item, "portal");

        if (!row_with_number(wanted_groups, "portal", portal))
            g_ptr_array_add(
                drift, g_strdup_printf("the target also has a group on portal %" G_GUINT64_FORMAT, portal));
    }
}

static char **find_drift(const Zvol *zvol)
{
    GPtrArray *drift = g_ptr_array_new();
    g_autoptr(GError) shared = NULL;

    if (zvol->extent)
        compare_extent(drift, zvol);
    if (zvol->target)
        compare_target(drift, zvol);
    if (zvol_check_exclusive(zvol, &shared) < 0)
        g_ptr_array_add(drift, g_strdup(shared->message));
    if (zvol->wanted_size && zvol->size > zvol->wanted_size) {
        g_autofree char *actual = format_quantity(zvol->size), *wanted = format_quantity(zvol->wanted_size);

        g_ptr_array_add(drift, g_strdup_printf("the zvol has size %s, not %s", actual, wanted));
    }
    g_ptr_array_add(drift, NULL);
    return (char **)g_ptr_array_free(drift, FALSE);
}

static TruenasAuth strictest_auth(const Zvol *zvol)
{
    json_object *groups = zvol->target ? json_at(zvol->target, "groups") : zvol->config->groups;
    TruenasAuth auth = TRUENAS_AUTH_CHAP_MUTUAL;

    while (auth > TRUENAS_AUTH_NONE && !json_find(groups, truenas_auth_name(auth), "authmethod"))
        auth--;
    return auth;
}

static char *plain_naa(const char *naa)
{
    if (!naa || !g_str_has_prefix(naa, "0x") || strlen(naa + 2) != NAA_DIGITS ||
        strspn(naa + 2, G_CSET_DIGITS "abcdefABCDEF") != NAA_DIGITS)
        return NULL;
    return g_ascii_strdown(naa + 2, -1);
}

TruenasVolume *zvol_describe(const Zvol *zvol, GError **error)
{
    g_autoptr(TruenasVolume) volume = g_new(TruenasVolume, 1);
    uint64_t lun = json_number(zvol->mapping, "lunid");

    *volume = (TruenasVolume){
        .name = g_strdup(zvol->name),
        .dataset = g_strdup(zvol->dataset),
        .state = zvol->record.state == ZVOL_READY && !zvol->mapping ? ZVOL_INCOMPLETE : zvol->record.state,
        .size = zvol->size,
        .used = zvol->used,
        .iqn = zvol_iqn(zvol),
        .portals = g_strdupv(zvol->config->portals),
        .lun = (unsigned)lun,
        .naa = plain_naa(json_text(zvol->extent, "naa")),
        .serial = g_strdup(json_text(zvol->extent, "serial")),
        .block_size =
            zvol->extent ? (unsigned)json_number(zvol->extent, "blocksize") : zvol->record.block_size,
        .auth = strictest_auth(zvol),
        .fresh = zvol->made_zvol && zvol->made_mapping && !zvol->run.dry_run,
        .drift = find_drift(zvol),
    };
    /* The IQN goes on to name files and to be an argument of iscsiadm. */
    if (target_name_valid(volume->iqn) && lun <= LUN_HIGHEST && is_block_size(volume->block_size) &&
        (volume->naa || !zvol->extent))
        return g_steal_pointer(&volume);
    truenas_fail(error, TRUENAS_ERROR_BAD_REPLY, "TrueNAS gives no valid IQN, LUN, NAA or block size for %s",
                 zvol->dataset);
    return NULL;
}
