#include "provisioner/drivers/truenas/change.h"

#include "lib/base/text.h"
#include "lib/base/units.h"

/* nas_call() for a change, which a dry run leaves out. */
static int change(const Zvol *zvol, const char *method, json_object *params, json_object **ret_result,
                  GError **error)
{
    if (!zvol->run.dry_run)
        return nas_call(zvol->client, method, params, ret_result, error);
    json_object_put(params);
    return 0;
}

/* Tells the user of a change that was made, or would have been. Returns 0. */
G_GNUC_PRINTF(2, 3)
static int note_step(const Zvol *zvol, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    if (zvol->run.steps)
        g_ptr_array_add(zvol->run.steps, g_strdup_vprintf(format, args));
    va_end(args);
    return 0;
}

json_object *properties_as_list(json_object *map)
{
    json_object *list = json_object_new_array();

    json_object_object_foreach (map, key, value) {
        json_object *item = json_append(list);

        json_set_text(item, "key", key);
        if (value)
            json_set(item, "value", json_object_get(value));
        else
            json_set_flag(item, "remove", true);
    }
    return list;
}

static int set_on_core(const Zvol *zvol, const char *property, const char *value, GError **error)
{
    json_object *pair = map_of({ "name", property }, { "value", value });

    if (zvol_get(zvol, property))
        return change(zvol, value ? "pool.dataset.userprop.update" : "pool.dataset.userprop.delete",
                      list_of(json_object_new_string(zvol->dataset), pair), NULL, error);
    json_object *data = map_of({ "id", zvol->dataset });

    json_set(data, "property", pair);
    return change(zvol, "pool.dataset.userprop.create", list_of(data), NULL, error);
}

int zvol_update(const Zvol *zvol, json_object *data, GError **error)
{
    return change(zvol, "pool.dataset.update", list_of(json_object_new_string(zvol->dataset), data), NULL,
                  error);
}

int zvol_set(Zvol *zvol, json_object *changes, GError **error)
{
    return zvol_set_and_get(zvol, changes, NULL, error);
}

int zvol_set_and_get(Zvol *zvol, json_object *changes, json_object **ret_row, GError **error)
{
    g_autoptr(json_object) owned = changes;
    bool core = nas_is_core(zvol->client), due = false;

    json_object_object_foreach (owned, key, value) {
        if (text_equal(zvol_get(zvol, key), json_as_text(value)))
            continue;
        if (core && set_on_core(zvol, key, json_as_text(value), error) < 0)
            return -1;
        (void)json_object_object_add(zvol->properties, key, json_object_get(value));
        due = !core;
    }
    if (!due)
        return 0;
    json_object *data = json_object_new_object();

    json_set(data, "user_properties_update", properties_as_list(owned));
    return change(zvol, "pool.dataset.update", list_of(json_object_new_string(zvol->dataset), data), ret_row,
                  error);
}

json_object *zvol_record_property(const Zvol *zvol, ZvolState state)
{
    ZvolRecord record = { state, zvol->record.export_name, zvol->record.block_size };
    g_autofree char *text = zvol_record_format(&record, zvol->dataset);

    return map_of({ RECORD_PROPERTY, text });
}

int zvol_change_record(Zvol *zvol, ZvolState state, GError **error)
{
    static const char *const words[] = { "ours", "ready", "being deleted" };

    if (zvol_set(zvol, zvol_record_property(zvol, state), error) < 0)
        return -1;
    zvol->recorded = true;
    zvol->record.state = state;
    return note_step(zvol, "mark zvol %s as %s", zvol->dataset, words[state]);
}

/* The server's own rule, so that a dry run meets it too. */
int zvol_check_space(const Zvol *zvol, GError **error)
{
    json_object *parent = nas_inventory_parent(zvol->client, zvol->inventory, error);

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
int nas_groups_check(TruenasClient *client, GError **error)
{
    g_autoptr(json_object) portals = nas_query(client, "iscsi.portal.query", NULL, error);
    g_autoptr(json_object) initiators =
        portals ? nas_query(client, "iscsi.initiator.query", NULL, error) : NULL;

    if (!initiators)
        return -1;
    json_each (group, client->config->groups) {
        unsigned portal = json_number(group, "portal"), initiator = json_number(group, "initiator");

        if (check_group_id(portals, portal, "portal", "targetGroupPortalGroup", error) < 0 ||
            check_group_id(initiators, initiator, "initiator group", "targetGroupInitiatorGroup", error) < 0)
            return -1;
    }
    client->groups_exist = true;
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
    if (!zvol->exists && zvol->extent && zvol_check_parent(zvol, error) < 0)
        return -1;
    if (!zvol->exists && zvol->extent)
        return truenas_fail(
            error, TRUENAS_ERROR_DELETING,
            "%s is gone, but its extent is left: remove that with \"diskwarden truenas delete %s\"",
            zvol->dataset, zvol->name);
    if (extent_taken || (!zvol->target && json_find(zvol->inventory->targets, name, "name")))
        return truenas_fail(error, TRUENAS_ERROR_NOT_OURS, "%s named %s exists, and does not belong to %s",
                            extent_taken ? "an extent" : "a target", name, zvol->dataset);
    /* The server checks them again, so CSI, which makes volumes by the hundred, looks only after a refusal.
     */
    return zvol->target || (!zvol->mark && zvol->client->groups_exist)
               ? 0
               : nas_groups_check(zvol->client, error);
}

int zvol_make(Zvol *zvol, json_object *properties, const char *comment, GError **error)
{
    g_autoptr(json_object) owned = properties;
    const TruenasConfig *config = zvol->config;
    bool core = nas_is_core(zvol->client);
    json_object *data = map_of({ "name", zvol->dataset }, { "type", "VOLUME" });
    g_autofree char *size = format_quantity(zvol->wanted_size);
    g_autofree char *block_size = config->zvol_block_size < 1024
                                      ? g_strdup("512")
                                      : g_strdup_printf("%uK", config->zvol_block_size >> 10);

    json_set_number(data, "volsize", zvol->wanted_size);
    json_set_text(data, "volblocksize", block_size);
    json_set_flag(data, "sparse", !config->reserve);
    json_set_flag(data, "force_size", config->overcommit);
    json_set_text(data, "compression", config->compression);
    json_set_text(data, "deduplication", config->dedup);
    if (core)
        json_set_text(data, "comments", comment);
    else
        json_set(data, "user_properties", properties_as_list(owned));
    if (change(zvol, "pool.dataset.create", list_of(data), NULL, error) < 0)
        return -1;
    zvol->exists = zvol->made_zvol = true;
    zvol->recorded = !core;
    zvol->size = zvol->wanted_size;
    return note_step(zvol, "create zvol %s of %s", zvol->dataset, size);
}

int zvol_grow(Zvol *zvol, GError **error)
{
    json_object *data = json_object_new_object();
    g_autofree char *from = format_quantity(zvol->size), *to = format_quantity(zvol->wanted_size);

    json_set_number(data, "volsize", zvol->wanted_size);
    json_set_flag(data, "force_size", zvol->config->overcommit);
    if (zvol_update(zvol, data, error) < 0)
        return -1;
    zvol->size = zvol->wanted_size;
    return note_step(zvol, "grow zvol %s from %s to %s", zvol->dataset, from, to);
}

/* The new row joins its table, which then owns it. A dry run leaves *ret_row alone. */
static int add_row(Zvol *zvol, const char *method, const char *what, json_object *data, json_object *table,
                   json_object **ret_row, GError **error)
{
    g_autoptr(json_object) row = NULL;

    if (change(zvol, method, list_of(data), &row, error) < 0)
        return -1;
    (void)note_step(zvol, "create %s %s", what, zvol->record.export_name);
    if (zvol->run.dry_run)
        return 0;
    if (json_number(row, "id") == 0)
        return truenas_fail(error, TRUENAS_ERROR_BAD_REPLY, "the reply of %s to %s has no id",
                            zvol->config->address, method);
    *ret_row = row;
    (void)json_object_array_add(table, g_steal_pointer(&row));
    return 0;
}

int zvol_make_export(Zvol *zvol, GError **error)
{
    const NasInventory *tables = zvol->inventory;
    json_object *data;

    if (!zvol->extent) {
        data = json_copy(zvol->config->extent);
        json_set_text(data, "name", zvol->record.export_name);
        json_set_text(data, "type", "DISK");
        json_set_text(data, "disk", zvol->disk);
        json_set_text(data, "comment", zvol->mark ?: zvol->wanted_comment);
        /* A filesystem on the zvol depends on the block size that it had. */
        json_set_number(data, "blocksize", zvol->record.block_size);
        if (add_row(zvol, "iscsi.extent.create", "extent", data, tables->extents, &zvol->extent, error) < 0)
            return -1;
    }
    if (!zvol->target) {
        data = map_of({ "name", zvol->record.export_name }, { "alias", zvol->mark }, { "mode", "ISCSI" });
        json_set(data, "groups", json_copy(zvol->config->groups));
        if (add_row(zvol, "iscsi.target.create", "target", data, tables->targets, &zvol->target, error) < 0) {
            zvol->client->groups_exist = false;
            return -1;
        }
    }
    if (zvol->mapping)
        return 0;
    /* The server picks the lowest free LUN, which on a target of its own is 0. */
    data = json_object_new_object();
    json_set_number(data, "target", json_number(zvol->target, "id"));
    json_set_number(data, "extent", json_number(zvol->extent, "id"));
    if (add_row(zvol, "iscsi.targetextent.create", "the LUN of target", data, tables->mappings,
                &zvol->mapping, error) < 0)
        return -1;
    zvol->made_mapping = true;
    return 0;
}

/* Deleting. The server's own delete of a zvol drops its export without asking who uses it, so the target
 * goes first, and nothing is ever forced or recursive. */

typedef struct {
    const char *noun, *query, *delete, *mark_key;
} IscsiTable;

static GPtrArray *read_logins(const Zvol *zvol, GError **error)
{
    g_autofree char *iqn = zvol_iqn(zvol);

    return nas_sessions_read(zvol->client, iqn, error);
}

int zvol_check_no_logins(Zvol *zvol, GError **error)
{
    g_autoptr(GPtrArray) sessions = read_logins(zvol, error);

    /* Without the base name, they may be those of a target whose name only ends like ours. */
    if (sessions && sessions->len > 0 && !zvol->inventory->basename) {
        g_clear_pointer(&sessions, g_ptr_array_unref);
        if (nas_inventory_read_basename(zvol->client, &zvol->own_inventory, error) == 0)
            sessions = read_logins(zvol, error);
    }
    if (!sessions)
        return -1;
    if (sessions->len == 0)
        return 0;
    const TruenasSession *first = sessions->pdata[0];

    return truenas_fail(error, TRUENAS_ERROR_IN_USE, "%s is in use: %s is logged in from %s%s", zvol->dataset,
                        first->initiator, first->address, sessions->len > 1 ? ", among others" : "");
}

/* Each release is fast with a different filter. */
int64_t zvol_count_snapshots(const Zvol *zvol, GError **error)
{
    const char *method = SNAPSHOT_METHOD(zvol->client, "query");
    g_autofree char *prefix = g_strconcat(zvol->dataset, "@", NULL);
    json_object *params =
        list_of(list_of(nas_is_core(zvol->client) ? filter_on("name", "^", prefix)
                                                  : filter_on("dataset", "=", zvol->dataset)));
    g_autoptr(json_object) count = NULL;

    json_set_flag(json_append(params), "count", true);
    if (nas_call(zvol->client, method, params, &count, error) < 0)
        return -1;
    /* A CORE with no snapshot at all answers with an empty list. */
    if (nas_is_core(zvol->client) && json_object_is_type(count, json_type_array) && json_length(count) == 0)
        return 0;
    if (!json_object_is_type(count, json_type_int) || json_object_get_int64(count) < 0)
        return truenas_fail(error, TRUENAS_ERROR_BAD_REPLY, "the reply of %s to %s is not a count",
                            zvol->config->address, method);
    return json_object_get_int64(count);
}

/* Someone else may have been quicker. */
static int remove_part(const Zvol *zvol, const char *method, json_object *id, const char *what,
                       const char *name, GError **error)
{
    g_autoptr(GError) cause = NULL;

    if (change(zvol, method, list_of(id), NULL, &cause) == 0)
        return note_step(zvol, "delete %s %s", what, name ?: "?");
    return cause->code == TRUENAS_ERROR_NOT_FOUND ? 0 : pass_on(&cause, error);
}

int zvol_check_gone(const Zvol *zvol, GError **error)
{
    if (!zvol->exists || zvol->run.dry_run || zvol->client->release < RELEASE(26, 0))
        return 0;
    g_autoptr(json_object) rows = dataset_query(zvol->client, zvol->dataset, error);

    if (!rows)
        return -1;
    if (json_find(rows, zvol->dataset, "id"))
        return truenas_fail(error, TRUENAS_ERROR_IN_USE,
                            "%s is still there after its delete: something on TrueNAS has it open",
                            zvol->dataset);
    return 0;
}

/* CORE gives an id out again once its row is gone, so there the row is looked up once more. */
static int remove_row(const Zvol *zvol, const IscsiTable *kind, json_object *row, GError **error)
{
    if (!row)
        return 0;
    /* guard: nas-reused-id */
    if (nas_is_core(zvol->client)) {
        g_autoptr(json_object) rows = table_query(
            zvol->client, kind->query, filter_with("id", "=", json_object_get(json_at(row, "id"))), error);

        if (!rows)
            return -1;
        json_object *now = row_with_number(rows, "id", json_number(row, "id"));

        if (!text_equal(json_text(now, "name"), json_text(row, "name")) ||
            !text_equal(json_text(now, kind->mark_key), json_text(row, kind->mark_key)))
            return 0;
    }
    return remove_part(zvol, kind->delete, json_object_get(json_at(row, "id")), kind->noun,
                       json_text(row, "name"), error);
}

/* The server would drop an export that was made since our first look, in use or not. */
int zvol_check_unexported(const Zvol *zvol, GError **error)
{
    g_autoptr(json_object) extents =
        table_query(zvol->client, "iscsi.extent.query", filter_on("path", "=", zvol->disk), error);

    if (!extents)
        return -1;
    /* guard: nas-still-unexported */
    if (json_find(extents, zvol->disk, "path"))
        return truenas_fail(error, TRUENAS_ERROR_IN_USE, "%s was exported again during its delete",
                            zvol->dataset);
    return 0;
}

/* SCALE before 25.04 deletes an initiator group along with the last target that names it, and the config's
 * id would then name nothing. So the target gives up its groups first. Its LUN goes before that, because
 * only a delete is refused while someone is logged in. */
static int spare_initiator_groups(const Zvol *zvol, GError **error)
{
    json_object *groups = json_at(zvol->target, "groups");
    const char *name = json_text(zvol->target, "name") ?: "?";
    g_autoptr(GError) cause = NULL;
    bool named = false;

    json_each (group, groups)
        named |= json_number(group, "initiator") != 0;
    if (!named || nas_is_core(zvol->client) || zvol->client->release >= RELEASE(25, 4))
        return 0;
    if (zvol->mapping &&
        remove_part(zvol, "iscsi.targetextent.delete", json_object_get(json_at(zvol->mapping, "id")),
                    "the LUN of target", name, error) < 0)
        return -1;
    json_object *params = list_of(json_object_get(json_at(zvol->target, "id")));

    json_set(json_append(params), "groups", json_object_new_array());
    if (change(zvol, "iscsi.target.update", params, NULL, &cause) == 0)
        return note_step(zvol, "take target %s out of its groups", name);
    return cause->code == TRUENAS_ERROR_NOT_FOUND ? 0 : pass_on(&cause, error);
}

int zvol_remove_export(const Zvol *zvol, GError **error)
{
    static const IscsiTable target = { "target", "iscsi.target.query", "iscsi.target.delete", "alias" };
    static const IscsiTable extent = { "extent", "iscsi.extent.query", "iscsi.extent.delete", "comment" };

    if (spare_initiator_groups(zvol, error) < 0 || remove_row(zvol, &target, zvol->target, error) < 0)
        return -1;
    return remove_row(zvol, &extent, zvol->extent, error);
}

int zvol_remove_dataset(const Zvol *zvol, GError **error)
{
    if (!zvol->exists)
        return 0;
    if (!zvol->run.dry_run && zvol_check_unexported(zvol, error) < 0)
        return -1;
    g_autoptr(GError) cause = NULL;

    if (remove_part(zvol, "pool.dataset.delete", json_object_new_string(zvol->dataset), "zvol", zvol->dataset,
                    &cause) == 0)
        return 0;
    /* Of two deletes at once, both pass the server's checks, and the slower fails in ZFS with no code. */
    g_autoptr(json_object) rows = g_error_matches(cause, TRUENAS_ERROR, TRUENAS_ERROR_FAILED)
                                      ? dataset_query(zvol->client, zvol->dataset, NULL)
                                      : NULL;

    if (rows && !json_find(rows, zvol->dataset, "id") && nas_parent_check(zvol->client, NULL) == 0)
        return 0;
    return pass_on(&cause, error);
}
