#include "provisioner/drivers/truenas/job.h"

#include "lib/base/text.h"
#include "lib/base/units.h"

void nas_job_clear(NasJob *job)
{
    view_clear(&job->view);
    nas_inventory_clear(&job->inventory);
}

/* The server's own rule, so that a dry run meets it too. */
int nas_job_check_space(const NasJob *job, GError **error)
{
    g_autoptr(json_object) parent = nas_parent_read(job->client, error);

    if (!parent)
        return -1;
    uint64_t room = dataset_number(parent, "available") + job->view.used;

    if (job->config->overcommit || (double)job->size <= (double)room * 0.8)
        return 0;
    g_autofree char *wanted = text_size(job->size), *free_space = text_size(room);

    return truenas_fail(error, TRUENAS_ERROR_POOL_FULL,
                        "the pool is too full for a volume of %s: TrueNAS allows 80%% of the %s available in "
                        "%s, unless zfs.overcommit is true",
                        wanted, free_space, job->config->parent);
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
static int check_groups(const NasJob *job, GError **error)
{
    g_autoptr(json_object) portals = nas_query(job->client, "iscsi.portal.query", NULL, error);
    g_autoptr(json_object) initiators =
        portals ? nas_query(job->client, "iscsi.initiator.query", NULL, error) : NULL;

    if (!initiators)
        return -1;
    for (size_t i = 0; i < job->config->group_count; i++) {
        const TruenasGroup *group = &job->config->groups[i];

        if (check_group_id(portals, group->portal, "portal", "targetGroupPortalGroup", error) < 0 ||
            check_group_id(initiators, group->initiator, "initiator group", "targetGroupInitiatorGroup",
                           error) < 0)
            return -1;
    }
    return 0;
}

int nas_job_check_export(const NasJob *job, GError **error)
{
    const View *view = &job->view;
    const char *name = view->record.export_name;
    bool extent_taken = !view->extent && row_with_text(job->inventory.extents, "name", name);

    if (!view->recorded && truenas_check_name(job->config, view->name, error) < 0)
        return -1;
    if (view_check_exclusive(view, error) < 0)
        return -1;
    /* A new zvol under the old extent would pass for the old disk, by its NAA. */
    if (!view->exists && view->extent) {
        g_autoptr(json_object) parent = nas_parent_read(job->client, error);

        return !parent ? -1
                       : truenas_fail(error, TRUENAS_ERROR_DELETING,
                                      "%s is gone, but its extent is left: remove that with \"diskwarden "
                                      "truenas delete %s\"",
                                      view->dataset, view->name);
    }
    if (extent_taken || (!view->target && row_with_text(job->inventory.targets, "name", name)))
        return truenas_fail(error, TRUENAS_ERROR_NOT_OURS, "%s named %s exists, and does not belong to %s",
                            extent_taken ? "an extent" : "a target", name, view->dataset);
    return view->target ? 0 : check_groups(job, error);
}

int nas_job_make_zvol(NasJob *job, json_object *properties, const char *comment, GError **error)
{
    const TruenasConfig *config = job->config;
    View *view = &job->view;
    bool core = nas_is_core(job->client);
    json_object *data = json_object_new_object();
    g_autofree char *size = format_quantity(job->size);
    g_autofree char *block_size = config->zvol_block_size < 1024
                                      ? g_strdup("512")
                                      : g_strdup_printf("%uK", config->zvol_block_size >> 10);

    json_set_text(data, "name", view->dataset);
    json_set_text(data, "type", "VOLUME");
    json_set_number(data, "volsize", job->size);
    json_set_text(data, "volblocksize", block_size);
    json_set_flag(data, "sparse", !config->reserve);
    json_set_flag(data, "force_size", config->overcommit);
    json_set_text(data, "compression", config->compression);
    json_set_text(data, "deduplication", config->dedup);
    if (core)
        json_set_text(data, "comments", comment);
    else
        json_set(data, "user_properties", json_object_get(properties));
    if (nas_change(job->client, job->run, "pool.dataset.create", list_of(data), NULL, error,
                   "create zvol %s of %s", view->dataset, size) < 0)
        return -1;
    view->exists = job->made_zvol = true;
    view->recorded = !core;
    view->size = job->size;
    return 0;
}

int nas_job_grow_zvol(NasJob *job, GError **error)
{
    json_object *data = json_object_new_object();
    g_autofree char *from = format_quantity(job->view.size), *to = format_quantity(job->size);

    json_set_number(data, "volsize", job->size);
    json_set_flag(data, "force_size", job->config->overcommit);
    if (nas_change(job->client, job->run, "pool.dataset.update",
                   list_of(json_object_new_string(job->view.dataset), data), NULL, error,
                   "grow zvol %s from %s to %s", job->view.dataset, from, to) < 0)
        return -1;
    job->view.size = job->size;
    return 0;
}

/* The new row joins its table, which then owns it. A dry run leaves *ret_row alone. */
static int add_row(NasJob *job, const char *method, const char *what, json_object *data, json_object *table,
                   json_object **ret_row, GError **error)
{
    g_autoptr(json_object) row = NULL;

    if (nas_change(job->client, job->run, method, list_of(data), &row, error, "create %s %s", what,
                   job->view.record.export_name) < 0)
        return -1;
    if (is_dry(job->run))
        return 0;
    if (json_number(row, "id") == 0)
        return truenas_fail(error, TRUENAS_ERROR_BAD_REPLY, "the reply of %s to %s has no id",
                            job->config->address, method);
    *ret_row = row;
    (void)json_object_array_add(table, g_steal_pointer(&row));
    return 0;
}

static int make_extent(NasJob *job, GError **error)
{
    View *view = &job->view;
    json_object *data = extent_settings(job->config);

    json_set_text(data, "name", view->record.export_name);
    json_set_text(data, "type", "DISK");
    json_set_text(data, "disk", view->disk);
    json_set_text(data, "comment", view->mark);
    /* A filesystem on the zvol depends on the block size that it had. */
    json_set_number(data, "blocksize", view->record.block_size);
    return add_row(job, "iscsi.extent.create", "extent", data, job->inventory.extents, &view->extent, error);
}

static int make_target(NasJob *job, GError **error)
{
    View *view = &job->view;
    json_object *data = json_object_new_object();

    json_set_text(data, "name", view->record.export_name);
    json_set_text(data, "alias", view->mark);
    json_set_text(data, "mode", "ISCSI");
    json_set(data, "groups", target_groups(job->config));
    return add_row(job, "iscsi.target.create", "target", data, job->inventory.targets, &view->target, error);
}

/* The server picks the lowest free LUN, which on a target of its own is 0. */
static int make_mapping(NasJob *job, GError **error)
{
    View *view = &job->view;
    json_object *data = json_object_new_object();

    json_set_number(data, "target", json_number(view->target, "id"));
    json_set_number(data, "extent", json_number(view->extent, "id"));
    if (add_row(job, "iscsi.targetextent.create", "the LUN of target", data, job->inventory.mappings,
                &view->mapping, error) < 0)
        return -1;
    job->made_mapping = true;
    return 0;
}

int nas_job_export(NasJob *job, GError **error)
{
    const View *view = &job->view;

    if ((!view->extent && make_extent(job, error) < 0) || (!view->target && make_target(job, error) < 0))
        return -1;
    return view->mapping ? 0 : make_mapping(job, error);
}
