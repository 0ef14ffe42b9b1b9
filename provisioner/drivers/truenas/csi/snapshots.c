#include "provisioner/drivers/truenas/csi/snapshots.h"

#include "lib/base/text.h"
#include "lib/base/units.h"
#include "provisioner/drivers/truenas/csi/periodic.h"

#include <string.h>

/* Beyond so many, one request that loads all snapshots is taken to be quicker than a request for each. */
#define MOST_READ_SINGLY 100

void zfs_snapshot_free(ZfsSnapshot *snapshot)
{
    if (snapshot)
        g_free(snapshot->id);
    g_free(snapshot);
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

/* A path names one snapshot, those of a dataset or, if it ends with "/", those of all datasets below. */
static char *path_prefix(const char *path)
{
    return g_strconcat(path, strchr(path, '@') || g_str_has_suffix(path, "/") ? "" : "@", NULL);
}

static int check_named(json_object *rows, const char *path, GError **error)
{
    json_each (row, rows)
        if (!strchr(json_text(row, "name") ?: "", '@'))
            return truenas_fail(error, TRUENAS_ERROR_BAD_REPLY, "TrueNAS lists a snapshot of %s with no name",
                                path);
    return rows ? 0 : -1;
}

/* Before 26 the server loads every snapshot of every pool for this, unless the path names one. */
static json_object *query_whole(TruenasClient *client, const char *path, GError **error)
{
    if (client->release >= RELEASE(26, 0))
        return query_resources(client, path, error);
    g_autofree char *prefix = path_prefix(path);
    json_object *filters = strchr(path, '@') ? list_of(filter_on("id", "=", path))
                                             : list_of(filter_on("name", "^", prefix),
                                                       filter_on("properties", "rin", SNAPSHOT_NAME));

    return nas_query(client, SNAPSHOT_METHOD(client, "query"), list_of(filters), error);
}

/* `pattern`, which may be NULL, is what Python and PCRE are to find right after the "@". */
static GPtrArray *read_names(TruenasClient *client, const char *path, const char *pattern, GError **error)
{
    bool below = g_str_has_suffix(path, "/");
    g_autofree char *prefix = path_prefix(path), *dataset = g_strndup(path, strlen(path) - below);
    g_autofree char *whole = g_strconcat("^[^@]*@", pattern, NULL);
    /* SCALE takes any dataset for a `pool`, and then walks only what is below it. */
    json_object *filters = list_of(nas_is_core(client) ? filter_on("name", "^", prefix)
                                                       : filter_on(below ? "pool" : "dataset", "=", dataset));

    if (pattern)
        (void)json_object_array_add(filters, filter_on("name", "~", whole));
    g_autoptr(json_object) rows =
        nas_query(client, SNAPSHOT_METHOD(client, "query"), list_of(filters, select_only("name")), error);

    if (check_named(rows, path, error) < 0)
        return NULL;
    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);

    json_each (row, rows)
        if (g_str_has_prefix(json_text(row, "name"), prefix))
            g_ptr_array_add(names, g_strdup(json_text(row, "name")));
    return names;
}

GPtrArray *zfs_snapshot_names(TruenasClient *client, const char *dataset, GError **error)
{
    return read_names(client, dataset, NULL, error);
}

int zfs_snapshot_read(TruenasClient *client, const char *id, ZfsSnapshot **ret_snapshot, GError **error)
{
    g_autoptr(json_object) rows = query_whole(client, id, error);
    json_object *row = json_find(rows, id, "name");

    if (check_named(rows, id, error) < 0)
        return -1;
    *ret_snapshot = row ? snapshot_new(row) : NULL;
    return 0;
}

int zfs_snapshot_exists(TruenasClient *client, const char *id, GError **error)
{
    g_autoptr(ZfsSnapshot) snapshot = NULL;

    return zfs_snapshot_read(client, id, &snapshot, error) < 0 ? -1 : snapshot != NULL;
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

int zfs_snapshot_destroy(TruenasClient *client, const char *id, GError **error)
{
    g_autoptr(GError) cause = NULL;

    if (change(client, SNAPSHOT_METHOD(client, "delete"), list_of(json_object_new_string(id)), id, 0,
               &cause) < 0 &&
        cause->code == TRUENAS_ERROR_FAILED)
        cause->code = TRUENAS_ERROR_IN_USE;
    return pass_on(&cause, error);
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

static void add_attached(TruenasClient *client, GPtrArray *snapshots, const ZfsSnapshot *snapshot)
{
    if (snapshot && snapshot->ours && !snapshot->deleted)
        add_snapshot(snapshots, snapshot->id + strlen(client->config->parent) + 1, snapshot->size,
                     snapshot->created);
}

static int list_one(TruenasClient *client, const char *id, GPtrArray *snapshots, GError **error)
{
    g_autoptr(ZfsSnapshot) snapshot = NULL;

    if (zfs_snapshot_read(client, id, &snapshot, error) < 0)
        return -1;
    add_attached(client, snapshots, snapshot);
    return 0;
}

/* `pattern` is as for read_names(). */
static int list_matching(TruenasClient *client, const char *path, const char *pattern, GPtrArray *snapshots,
                         GError **error)
{
    g_autoptr(GPtrArray) names = read_names(client, path, pattern, error);

    if (!names)
        return -1;
    if (names->len <= MOST_READ_SINGLY) {
        for (guint i = 0; i < names->len; i++)
            if (list_one(client, names->pdata[i], snapshots, error) < 0)
                return -1;
        return 0;
    }
    g_autofree char *prefix = path_prefix(path);
    g_autoptr(json_object) rows = query_whole(client, path, error);

    if (check_named(rows, path, error) < 0)
        return -1;
    json_each (row, rows) {
        g_autoptr(ZfsSnapshot) snapshot = snapshot_new(row);

        if (g_str_has_prefix(snapshot->id, prefix))
            add_attached(client, snapshots, snapshot);
    }
    return 0;
}

/* `path` is below the parent. */
static int list_attached(TruenasClient *client, const char *path, GPtrArray *snapshots, GError **error)
{
    g_autofree char *whole = g_strconcat(client->config->parent, "/", path, NULL);

    if (strchr(path, '@'))
        return list_one(client, whole, snapshots, error);
    g_autofree char *periodic = periodic_pattern(client, error);

    if (!periodic)
        return -1;
    g_autofree char *others = g_strconcat("(?!", periodic, ")", NULL);

    return list_matching(client, whole, others, snapshots, error);
}

static void add_detached(GPtrArray *snapshots, const Zvol *zvol)
{
    if (zvol_is_detached_snapshot(zvol) && zvol_is_live(zvol))
        add_snapshot(snapshots, zvol->dataset + strlen(zvol->config->snapshot_parent) + 1, zvol->size,
                     (int64_t)dataset_number(zvol->row, "creation"));
}

static int list_pages(NasPages *pages, GPtrArray *snapshots, GError **error)
{
    int more;

    while ((more = nas_pages_next(pages, error)) > 0)
        json_each (item, pages->page.zvols) {
            g_auto(Zvol) zvol = { 0 };

            if (zvol_find(pages->client, &pages->page, json_text(item, "id"), &zvol, error) < 0)
                return -1;
            add_detached(snapshots, &zvol);
        }
    return more;
}

/* The one with that handle, or else those of that volume, or else all. */
static int list_detached(TruenasClient *client, const char *handle, const char *volume, GPtrArray *snapshots,
                         GError **error)
{
    if (!client->config->snapshot_parent)
        return 0;
    g_autofree char *path = g_strjoin("/", client->config->snapshot_parent, handle ?: volume, NULL);
    g_auto(NasPages) pages = { client, path };
    g_auto(Zvol) zvol = { 0 };

    if (!handle)
        return list_pages(&pages, snapshots, error);
    if (zvol_read(client, path, &zvol, error) < 0)
        return -1;
    add_detached(snapshots, &zvol);
    return 0;
}

GPtrArray *nas_csi_list_snapshots(TruenasClient *client, const char *handle, const char *volume,
                                  GError **error)
{
    g_autoptr(GPtrArray) snapshots = g_ptr_array_new_with_free_func((GDestroyNotify)remote_snapshot_free);
    g_auto(SnapshotId) id = { 0 };

    if ((volume && !name_is_plain(volume)) ||
        (handle && (!snapshot_id_parse(handle, &id) || (volume && !text_equal(volume, id.volume)))))
        return g_steal_pointer(&snapshots);
    if (!id.detached && list_attached(client, handle ?: volume ?: "", snapshots, error) < 0)
        return NULL;
    if ((!handle || id.detached) && list_detached(client, handle, volume, snapshots, error) < 0)
        return NULL;
    return g_steal_pointer(&snapshots);
}

GPtrArray *nas_csi_snapshots_named(TruenasClient *client, const char *name, GError **error)
{
    g_autoptr(GPtrArray) snapshots = g_ptr_array_new_with_free_func((GDestroyNotify)remote_snapshot_free);
    g_autofree char *below = g_strconcat(client->config->parent, "/", NULL);
    g_autofree char *escaped = g_regex_escape_string(name, -1), *pattern = g_strconcat(escaped, "$", NULL);
    g_autofree char *end = g_strconcat("/", name, NULL);
    g_auto(NasPages) pages = { client, client->config->snapshot_parent, filter_on("id", "$", end) };

    if (list_matching(client, below, pattern, snapshots, error) < 0 ||
        (pages.parent && list_pages(&pages, snapshots, error) < 0))
        return NULL;
    return g_steal_pointer(&snapshots);
}
