/* Which of the server's objects make up a volume, and whether they are ours. */
#include "provisioner/drivers/truenas/view.h"

#include "lib/base/text.h"

static bool is_marked(const View *view, json_object *row, const char *key)
{
    return !view->mark || text_equal(json_text(row, key), view->mark);
}

static void find_extents(View *view)
{
    json_object *extents = view->inventory->extents;
    json_object *named = row_with_text(extents, "name", view->record.export_name);

    if (view->recorded && text_equal(json_text(named, "path"), view->disk))
        view->extent = named;
    json_each (row, extents)
        if (text_equal(json_text(row, "path"), view->disk) && is_marked(view, row, "comment") &&
            !is_marked(view, view->extent, "comment"))
            view->extent = row;
    json_each (row, extents)
        if (text_equal(json_text(row, "path"), view->disk) && row != view->extent)
            view->other_extent = row;
}

json_object *view_find_mapping(const View *view, json_object *target)
{
    json_object *mappings = view->inventory->mappings;

    for (size_t i = 0; target && view->extent && i < json_length(mappings); i++) {
        json_object *row = json_object_array_get_idx(mappings, i);

        if (json_number(row, "target") == json_number(target, "id") &&
            json_number(row, "extent") == json_number(view->extent, "id"))
            return row;
    }
    return NULL;
}

static void find_target(View *view)
{
    json_object *named = row_with_text(view->inventory->targets, "name", view->record.export_name);

    view->target = row_with_text(view->inventory->targets, "alias", view->mark);
    if (!view->target && view_find_mapping(view, named))
        view->target = named;
    view->mapping = view_find_mapping(view, view->target);
}

static int read_record(const TruenasClient *client, View *view, json_object *zvol, GError **error)
{
    bool is_zvol = text_equal(json_text(zvol, "type"), "VOLUME");
    const char *text =
        json_text(nas_inventory_properties(view->inventory, view->dataset), RECORD_PROPERTY, "rawvalue");

    if (is_zvol && text) {
        view->recorded = true;
        return zvol_record_parse(text, view->dataset, &view->record, error);
    }
    /* CORE cannot create a zvol with a property, so until its next step the comment stands in. */
    bool half_made = is_zvol && is_marked(view, json_at(zvol, "comments"), "rawvalue") &&
                     !row_with_text(view->inventory->extents, "path", view->disk);

    /* guard: nas-zvol-is-ours */
    if (zvol && !half_made)
        return truenas_fail(error, TRUENAS_ERROR_NOT_OURS,
                            "%s is not ours: it lacks the property " RECORD_PROPERTY, view->dataset);
    view->record = (ZvolRecord){ ZVOL_CREATING, export_name_for(client->config, view->name),
                                 client->config->extent.block_size };
    return 0;
}

int view_locate(const TruenasClient *client, const NasInventory *inventory, const char *dataset, View *view,
                GError **error)
{
    json_object *zvol = row_with_text(inventory->zvols, "id", dataset);

    view->inventory = inventory;
    view->dataset = g_strdup(dataset);
    view->name = g_path_get_basename(dataset);
    view->disk = g_strconcat("zvol/", dataset, NULL);
    if (!nas_is_core(client))
        g_strdelimit(view->disk, " ", '+');
    view->exists = zvol != NULL;
    view->size = dataset_number(zvol, "volsize");
    view->used = dataset_number(zvol, "used");
    view->zvol_block_size = zvol ? dataset_number(zvol, "volblocksize") : client->config->zvol_block_size;
    if (text_equal(json_text(zvol, "type"), "VOLUME") && (view->size == 0 || view->zvol_block_size == 0))
        return truenas_fail(error, TRUENAS_ERROR_BAD_REPLY, "TrueNAS gives no size for %s", dataset);
    return 0;
}

int view_find(const TruenasClient *client, const NasInventory *inventory, const char *name, View *view,
              GError **error)
{
    g_autofree char *dataset = g_strconcat(client->config->parent, "/", name, NULL);

    view->mark = mark_for(dataset);
    if (view_locate(client, inventory, dataset, view, error) < 0 ||
        read_record(client, view, row_with_text(inventory->zvols, "id", dataset), error) < 0)
        return -1;
    find_extents(view);
    find_target(view);
    return 0;
}

int view_read(TruenasClient *client, const char *name, NasInventory *inventory, View *view, GError **error)
{
    g_autofree char *dataset = g_strconcat(client->config->parent, "/", name, NULL);

    view_clear(view);
    nas_inventory_clear(inventory);
    if (nas_inventory_read(client, dataset, inventory, error) < 0)
        return -1;
    return view_find(client, inventory, name, view, error);
}

void view_clear(View *view)
{
    g_free(view->name);
    g_free(view->dataset);
    g_free(view->mark);
    g_free(view->disk);
    g_free(view->record.export_name);
    *view = (View){ 0 };
}

int view_check_exists(TruenasClient *client, const View *view, GError **error)
{
    if (view->exists)
        return 0;
    g_autoptr(json_object) parent = nas_parent_read(client, error);

    return parent ? truenas_fail(error, TRUENAS_ERROR_NOT_FOUND, "there is no volume %s", view->dataset) : -1;
}

static const char *name_of(json_object *row)
{
    return json_text(row, "name") ? json_text(row, "name") : "?";
}

int view_check_exclusive(const View *view, GError **error)
{
    json_object *mappings = view->inventory->mappings;

    if (view->other_extent)
        return truenas_fail(error, TRUENAS_ERROR_NOT_OURS, "the extent %s, which is not ours, uses %s",
                            name_of(view->other_extent), view->dataset);
    if (view->extent && !is_marked(view, view->extent, "comment"))
        return truenas_fail(error, TRUENAS_ERROR_NOT_OURS,
                            "the extent %s has lost our mark: its comment was \"%s\"", name_of(view->extent),
                            view->mark);
    if (view->target && !is_marked(view, view->target, "alias"))
        return truenas_fail(error, TRUENAS_ERROR_NOT_OURS,
                            "the target %s has lost our mark: its alias was \"%s\"", name_of(view->target),
                            view->mark);
    json_each (row, mappings) {
        bool our_target = view->target && json_number(row, "target") == json_number(view->target, "id");
        bool our_extent = view->extent && json_number(row, "extent") == json_number(view->extent, "id");

        if (our_target && !our_extent)
            return truenas_fail(error, TRUENAS_ERROR_NOT_OURS,
                                "the target %s serves an extent that is not ours", name_of(view->target));
        if (our_extent && !our_target)
            return truenas_fail(error, TRUENAS_ERROR_NOT_OURS,
                                "a target that is not ours serves the extent %s", name_of(view->extent));
    }
    return 0;
}

char *view_iqn(const View *view)
{
    const char *name = view->target ? name_of(view->target) : view->record.export_name;

    if (g_str_has_prefix(name, "iqn.") || g_str_has_prefix(name, "naa.") || g_str_has_prefix(name, "eui."))
        return g_strdup(name);
    return g_strconcat(view->inventory->basename, ":", name, NULL);
}
