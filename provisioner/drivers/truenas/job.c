#include "provisioner/drivers/truenas/job.h"

#include "lib/base/text.h"
#include "lib/base/units.h"

/* The server's own rule, so that a dry run meets it too. */
int zvol_check_space(const Zvol *zvol, GError **error)
{
    g_autoptr(json_object) parent = nas_parent_read(zvol->client, error);

    if (!parent)
        return -1;
    uint64_t room = dataset_number(parent, "available") + zvol->used;

    if (zvol->config->overcommit || (double)zvol->wanted_size <= (double)room * 0.8)
        return 0;
    g_autofree char *wanted = text_size(zvol->wanted_size), *free_space = text_size(room);

    return truenas_fail(error, TRUENAS_ERROR_POOL_FULL,
                        "the pool is too full for a volume of %s: TrueNAS allows 80%% of the %s available in "
                        "%s, unless zfs.overcommit is true",
                        wanted, free_space, zvol->config->parent);
}

static int check_group_id(json_object *rows, unsigned id, const char *what, const char *key, GError **error)
{
    if (id == 0 || row_with_number(rows, "id", id))
        return 0;
    g_autoptr(GString) known = g_string_new(NULL);

    for (size_t i = 0; i < MIN(json_length(rows), 20); i++)
        g_string_append_printf(known, "%s%" G_GUINT64_FORMAT, i ? ", " : "",
                               json_number(json_object_array_get_idx(rows, i), "id"));
    return truenas_fail(error, TRUENAS_ERROR_NO_GROUP,
                        "TrueNAS has no iSCSI %s with id %u (it has: %s): create it, or correct %s", what, id,
                        known->len ? known->str : "none", key);
}

/* CHAP groups are left to the server: reading them would fetch their secrets. */
static int check_groups(const Zvol *zvol, GError **error)
{
    g_autoptr(json_object) portals = nas_query(zvol->client, "iscsi.portal.query", NULL, error);
    g_autoptr(json_object) initiators =
        portals ? nas_query(zvol->client, "iscsi.initiator.query", NULL, error) : NULL;

    if (!initiators)
        return -1;
    for (size_t i = 0; i < zvol->config->group_count; i++) {
        const TruenasGroup *group = &zvol->config->groups[i];

        if (check_group_id(portals, group->portal, "portal", "targetGroupPortalGroup", error) < 0 ||
            check_group_id(initiators, group->initiator, "initiator group", "targetGroupInitiatorGroup",
                           error) < 0)
            return -1;
    }
    return 0;
}

int zvol_check_export(const Zvol *zvol, GError **error)
{
    const char *name = zvol->record.export_name;
    bool extent_taken = !zvol->extent && json_find(zvol->inventory->extents, name, "name");

    if (!zvol->recorded && truenas_check_name(zvol->config, zvol->name, error) < 0)
        return -1;
    if (zvol_check_exclusive(zvol, error) < 0)
        return -1;
    /* A new zvol under the old extent would pass for the old disk, by its NAA. */
    if (!zvol->exists && zvol->extent) {
        g_autoptr(json_object) parent = nas_parent_read(zvol->client, error);

        return !parent ? -1
                       : truenas_fail(error, TRUENAS_ERROR_DELETING,
                                      "%s is gone, but its extent is left: remove that with \"diskwarden "
                                      "truenas delete %s\"",
                                      zvol->dataset, zvol->name);
    }
    if (extent_taken || (!zvol->target && json_find(zvol->inventory->targets, name, "name")))
        return truenas_fail(error, TRUENAS_ERROR_NOT_OURS, "%s named %s exists, and does not belong to %s",
                            extent_taken ? "an extent" : "a target", name, zvol->dataset);
    return zvol->target ? 0 : check_groups(zvol, error);
}

int zvol_make(Zvol *zvol, json_object *properties, const char *comment, GError **error)
{
    const TruenasConfig *config = zvol->config;
    bool core = nas_is_core(zvol->client);
    json_object *data = json_object_new_object();
    g_autofree char *size = format_quantity(zvol->wanted_size);
    g_autofree char *block_size = config->zvol_block_size < 1024
                                      ? g_strdup("512")
                                      : g_strdup_printf("%uK", config->zvol_block_size >> 10);

    json_set_text(data, "name", zvol->dataset);
    json_set_text(data, "type", "VOLUME");
    json_set_number(data, "volsize", zvol->wanted_size);
    json_set_text(data, "volblocksize", block_size);
    json_set_flag(data, "sparse", !config->reserve);
    json_set_flag(data, "force_size", config->overcommit);
    json_set_text(data, "compression", config->compression);
    json_set_text(data, "deduplication", config->dedup);
    if (core)
        json_set_text(data, "comments", comment);
    else
        json_set(data, "user_properties", json_object_get(properties));
    if (zvol_change(zvol, "pool.dataset.create", list_of(data), NULL, error, "create zvol %s of %s",
                    zvol->dataset, size) < 0)
        return -1;
    zvol->exists = zvol->made_zvol = true;
    zvol->recorded = !core;
    zvol->size = zvol->wanted_size;
    return 0;
}

int zvol_grow(Zvol *zvol, GError **error)
{
    json_object *data = json_object_new_object();
    g_autofree char *from = format_quantity(zvol->size), *to = format_quantity(zvol->wanted_size);

    json_set_number(data, "volsize", zvol->wanted_size);
    json_set_flag(data, "force_size", zvol->config->overcommit);
    if (zvol_change(zvol, "pool.dataset.update", list_of(json_object_new_string(zvol->dataset), data), NULL,
                    error, "grow zvol %s from %s to %s", zvol->dataset, from, to) < 0)
        return -1;
    zvol->size = zvol->wanted_size;
    return 0;
}

/* The new row joins its table, which then owns it. A dry run leaves *ret_row alone. */
static int add_row(Zvol *zvol, const char *method, const char *what, json_object *data, json_object *table,
                   json_object **ret_row, GError **error)
{
    g_autoptr(json_object) row = NULL;

    if (zvol_change(zvol, method, list_of(data), &row, error, "create %s %s", what,
                    zvol->record.export_name) < 0)
        return -1;
    if (is_dry(zvol->run))
        return 0;
    if (json_number(row, "id") == 0)
        return truenas_fail(error, TRUENAS_ERROR_BAD_REPLY, "the reply of %s to %s has no id",
                            zvol->config->address, method);
    *ret_row = row;
    (void)json_object_array_add(table, g_steal_pointer(&row));
    return 0;
}

static int make_extent(Zvol *zvol, GError **error)
{
    json_object *data = extent_settings(zvol->config);

    json_set_text(data, "name", zvol->record.export_name);
    json_set_text(data, "type", "DISK");
    json_set_text(data, "disk", zvol->disk);
    json_set_text(data, "comment", zvol->mark);
    /* A filesystem on the zvol depends on the block size that it had. */
    json_set_number(data, "blocksize", zvol->record.block_size);
    return add_row(zvol, "iscsi.extent.create", "extent", data, zvol->inventory->extents, &zvol->extent,
                   error);
}

static int make_target(Zvol *zvol, GError **error)
{
    json_object *data = json_object_new_object();

    json_set_text(data, "name", zvol->record.export_name);
    json_set_text(data, "alias", zvol->mark);
    json_set_text(data, "mode", "ISCSI");
    json_set(data, "groups", target_groups(zvol->config));
    return add_row(zvol, "iscsi.target.create", "target", data, zvol->inventory->targets, &zvol->target,
                   error);
}

/* The server picks the lowest free LUN, which on a target of its own is 0. */
static int make_mapping(Zvol *zvol, GError **error)
{
    json_object *data = json_object_new_object();

    json_set_number(data, "target", json_number(zvol->target, "id"));
    json_set_number(data, "extent", json_number(zvol->extent, "id"));
    if (add_row(zvol, "iscsi.targetextent.create", "the LUN of target", data, zvol->inventory->mappings,
                &zvol->mapping, error) < 0)
        return -1;
    zvol->made_mapping = true;
    return 0;
}

int zvol_make_export(Zvol *zvol, GError **error)
{
    if ((!zvol->extent && make_extent(zvol, error) < 0) || (!zvol->target && make_target(zvol, error) < 0))
        return -1;
    return zvol->mapping ? 0 : make_mapping(zvol, error);
}
