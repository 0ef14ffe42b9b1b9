/* Which of the server's objects make up a volume, and whether they are ours. */
#include "provisioner/drivers/truenas/view.h"

#include "lib/base/text.h"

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

json_object *zvol_find_mapping(const Zvol *zvol, json_object *target)
{
    json_object *mappings = zvol->inventory->mappings;

    for (size_t i = 0; target && zvol->extent && i < json_length(mappings); i++) {
        json_object *row = json_object_array_get_idx(mappings, i);

        if (json_number(row, "target") == json_number(target, "id") &&
            json_number(row, "extent") == json_number(zvol->extent, "id"))
            return row;
    }
    return NULL;
}

static void find_target(Zvol *zvol)
{
    json_object *named = json_find(zvol->inventory->targets, zvol->record.export_name, "name");

    zvol->target = json_find(zvol->inventory->targets, zvol->mark, "alias");
    if (!zvol->target && zvol_find_mapping(zvol, named))
        zvol->target = named;
    zvol->mapping = zvol_find_mapping(zvol, zvol->target);
}

static int read_record(Zvol *zvol, GError **error)
{
    bool is_zvol = text_equal(json_text(zvol->row, "type"), "VOLUME");
    const char *text =
        json_text(nas_inventory_properties(zvol->inventory, zvol->dataset), RECORD_PROPERTY, "rawvalue");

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
    zvol->record = (ZvolRecord){ ZVOL_CREATING, export_name_for(zvol->config, zvol->name),
                                 zvol->config->extent.block_size };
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

int zvol_find_lun(TruenasClient *client, const NasInventory *inventory, const char *name, Zvol *zvol,
                  GError **error)
{
    g_autofree char *dataset = g_strconcat(client->config->parent, "/", name, NULL);

    zvol->mark = mark_for(dataset);
    if (zvol_locate(client, inventory, dataset, zvol, error) < 0 || read_record(zvol, error) < 0)
        return -1;
    find_extents(zvol);
    find_target(zvol);
    return 0;
}

int zvol_read_lun(TruenasClient *client, const char *name, Zvol *zvol, GError **error)
{
    g_autofree char *dataset = g_strconcat(client->config->parent, "/", name, NULL);

    zvol_clear(zvol);
    if (nas_inventory_read(client, dataset, &zvol->own_inventory, error) < 0)
        return -1;
    return zvol_find_lun(client, &zvol->own_inventory, name, zvol, error);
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

int zvol_check_exists(const Zvol *zvol, GError **error)
{
    if (zvol->exists)
        return 0;
    g_autoptr(json_object) parent = nas_parent_read(zvol->client, error);

    return parent ? truenas_fail(error, TRUENAS_ERROR_NOT_FOUND, "there is no volume %s", zvol->dataset) : -1;
}

static const char *name_of(json_object *row)
{
    return json_text(row, "name") ? json_text(row, "name") : "?";
}

int zvol_check_exclusive(const Zvol *zvol, GError **error)
{
    json_object *mappings = zvol->inventory->mappings;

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
    json_each (row, mappings) {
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
    return g_strconcat(zvol->inventory->basename, ":", name, NULL);
}
