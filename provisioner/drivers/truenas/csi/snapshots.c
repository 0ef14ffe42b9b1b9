#include "provisioner/drivers/truenas/csi/snapshots.h"

#include "lib/base/text.h"
#include "lib/base/units.h"

#include <string.h>

static void snapshot_free(void *data)
{
    g_free(((ZfsSnapshot *)data)->id);
    g_free(data);
}

/* From 26, only this method gives user properties. */
static json_object *query_resources(TruenasClient *client, const char *path, GError **error)
{
    bool below = g_str_has_suffix(path, "/");
    g_autofree char *name = g_strndup(path, strlen(path) - below);
    g_autoptr(GError) cause = NULL;
    json_object *query = json_object_new_object();

    json_append_text(json_list(query, "paths"), name);
    json_set_flag(query, "recursive", below);
    json_append_text(json_list(query, "properties"), "creation");
    json_append_text(json_list(query, "properties"), "volsize");
    json_set_flag(query, "get_user_properties", true);
    json_object *rows = nas_query(client, "zfs.resource.snapshot.query", list_of(query), &cause);

    if (g_error_matches(cause, TRUENAS_ERROR, TRUENAS_ERROR_NOT_FOUND))
        return json_object_new_array();
    return pass_on(&cause, error) < 0 ? NULL : rows;
}

/* That method also has another name for a property's value. */
static uint64_t snapshot_number(json_object *row, const char *property)
{
    json_object *value = json_at(row, "properties", property);
    uint64_t number = 0;

    (void)parse_number(json_text(value, "rawvalue") ?: json_text(value, "raw") ?: "", 0, G_MAXINT64, &number);
    return number;
}

/* A snapshot also shows its zvol's properties, so those of ours name the snapshot. */
static ZfsSnapshot *snapshot_new(json_object *row)
{
    g_autoptr(json_object) properties =
        properties_flatten(json_at(row, "user_properties") ?: json_at(row, "properties"));
    ZfsSnapshot *snapshot = g_new0(ZfsSnapshot, 1);

    snapshot->id = g_strdup(json_text(row, "name"));
    snapshot->name = strchr(snapshot->id, '@') + 1;
    g_autofree char *mark = name_hashed(DELETED_SNAPSHOT, snapshot->name);

    snapshot->size = snapshot_number(row, "volsize");
    snapshot->created = (int64_t)snapshot_number(row, "creation");
    snapshot->ours = text_equal(json_text(properties, MANAGED), "true") &&
                     name_stands_for(snapshot->name, json_text(properties, SNAPSHOT_NAME));
    snapshot->deleted =
        json_text(properties, mark) || text_equal(json_text(properties, "defer_destroy"), "on");
    return snapshot;
}

GPtrArray *zfs_snapshots(TruenasClient *client, const char *path, GError **error)
{
    bool one = strchr(path, '@');
    g_autofree char *prefix = g_strconcat(path, one || g_str_has_suffix(path, "/") ? "" : "@", NULL);
    g_autoptr(json_object) rows =
        client->release >= RELEASE(26, 0)
            ? query_resources(client, path, error)
            : nas_query(client, SNAPSHOT_METHOD(client, "query"),
                        list_of(list_of(one ? filter_on("id", "=", path) : filter_on("name", "^", prefix))),
                        error);
    g_autoptr(GPtrArray) snapshots = rows ? g_ptr_array_new_with_free_func(snapshot_free) : NULL;

    json_each (row, rows) {
        const char *name = json_text(row, "name") ?: "";

        if (!strchr(name, '@')) {
            truenas_fail(error, TRUENAS_ERROR_BAD_REPLY, "TrueNAS lists a snapshot of %s with no name", path);
            return NULL;
        }
        if (g_str_has_prefix(name, prefix))
            g_ptr_array_add(snapshots, snapshot_new(row));
    }
    return g_steal_pointer(&snapshots);
}

int zfs_snapshot_exists(TruenasClient *client, const char *id, GError **error)
{
    g_autoptr(GPtrArray) found = zfs_snapshots(client, id, error);

    return found ? found->len > 0 : -1;
}

/* Releases differ in how they say that there was nothing to do, so a refusal is followed by a look. */
static int change(TruenasClient *client, const char *method, json_object *params, const char *id, int exists,
                  GError **error)
{
    g_autoptr(GError) cause = NULL;

    if (nas_call(client, method, params, NULL, &cause) == 0 ||
        ((cause->code == TRUENAS_ERROR_FAILED || cause->code == TRUENAS_ERROR_NOT_FOUND) &&
         zfs_snapshot_exists(client, id, NULL) == exists))
        return 0;
    return pass_on(&cause, error);
}

int zfs_snapshot_take(TruenasClient *client, const char *id, json_object *properties, GError **error)
{
    g_auto(GStrv) parts = g_strsplit(id, "@", 2);
    json_object *data = map_of({ "dataset", parts[0] }, { "name", parts[1] });

    json_set(data, "properties", properties);
    return change(client, SNAPSHOT_METHOD(client, "create"), list_of(data), id, 1, error);
}

int zfs_snapshot_drop(TruenasClient *client, const char *id, GError **error)
{
    json_object *params = list_of(json_object_new_string(id));

    json_set_flag(json_append(params), "defer", true);
    return change(client, SNAPSHOT_METHOD(client, "delete"), params, id, 0, error);
}

static void add_snapshot(GPtrArray *snapshots, const char *handle, uint64_t size, int64_t created)
{
    g_auto(SnapshotId) id = { 0 };

    if (!snapshot_id_parse(handle, &id))
        return;
    RemoteSnapshot *snapshot = g_new(RemoteSnapshot, 1);

    *snapshot = (RemoteSnapshot){ g_strdup(handle), g_strdup(id.volume), size, created, true };
    g_ptr_array_add(snapshots, snapshot);
}

/* `path` is below the parent, and as zfs_snapshots() takes it. */
static int list_attached(TruenasClient *client, const char *path, GPtrArray *snapshots, GError **error)
{
    g_autofree char *whole = g_strconcat(client->config->parent, "/", path, NULL);
    g_autoptr(GPtrArray) found = zfs_snapshots(client, whole, error);

    for (guint i = 0; found && i < found->len; i++) {
        const ZfsSnapshot *snapshot = found->pdata[i];

        if (snapshot->ours && !snapshot->deleted)
            add_snapshot(snapshots, snapshot->id + strlen(client->config->parent) + 1, snapshot->size,
                         snapshot->created);
    }
    return found ? 0 : -1;
}

static int list_detached(TruenasClient *client, const char *path, GPtrArray *snapshots, GError **error)
{
    const char *parent = client->config->snapshot_parent;

    if (!parent)
        return 0;
    g_autofree char *whole = g_strconcat(parent, "/", path, NULL);
    g_auto(NasInventory) inventory = { 0 };

    if (nas_inventory_read_datasets(client, whole, &inventory, error) < 0)
        return -1;
    json_each (item, inventory.zvols) {
        const char *dataset = json_text(item, "id") ?: "";
        g_auto(Zvol) zvol = { 0 };

        if (zvol_find(client, &inventory, dataset, &zvol, error) < 0)
            return -1;
        if (g_str_has_prefix(dataset, whole) && zvol_is_detached_snapshot(&zvol) && zvol_is_live(&zvol))
            add_snapshot(snapshots, dataset + strlen(parent) + 1, zvol.size,
                         (int64_t)dataset_number(zvol.row, "creation"));
    }
    return 0;
}

GPtrArray *nas_csi_list_snapshots(TruenasClient *client, const char *handle, const char *volume,
                                  GError **error)
{
    g_autoptr(GPtrArray) snapshots = g_ptr_array_new_with_free_func((GDestroyNotify)remote_snapshot_free);
    g_autofree char *below = volume ? g_strconcat(volume, "/", NULL) : g_strdup("");
    g_auto(SnapshotId) id = { 0 };

    if ((volume && !name_is_plain(volume)) ||
        (handle && (!snapshot_id_parse(handle, &id) || (volume && !text_equal(volume, id.volume)))))
        return g_steal_pointer(&snapshots);
    if (!id.detached && list_attached(client, handle ?: volume ?: "", snapshots, error) < 0)
        return NULL;
    if ((!handle || id.detached) && list_detached(client, handle ?: below, snapshots, error) < 0)
        return NULL;
    return g_steal_pointer(&snapshots);
}
