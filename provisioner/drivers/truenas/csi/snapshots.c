/* Taking and listing snapshots, of ZFS's kind and detached. */
#include "provisioner/drivers/truenas/csi/operations.h"

#include "lib/base/text.h"
#include "provisioner/drivers/truenas/csi/source.h"

#include <string.h>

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

/* The two that make it ours come last. */
static json_object *add_marks(json_object *marks, const char *name, const char *volume)
{
    json_set_text(marks, SNAPSHOT_SOURCE, volume);
    json_set_text(marks, MANAGED, "true");
    json_set_text(marks, SNAPSHOT_NAME, name);
    return marks;
}

/* A zvol names its deleted snapshots for as long as clones keep them. */
static int forget_deleted(Zvol *zvol, const char *name, GError **error)
{
    json_object *changes = json_object_new_object();

    json_object_object_foreach (zvol->properties, key, value) {
        if (!g_str_has_prefix(key, DELETED_SNAPSHOT))
            continue;
        g_autofree char *id = g_strconcat(zvol->dataset, "@", json_as_text(value), NULL);
        int exists = zfs_snapshot_exists(zvol->client, id, error);

        if (exists > 0 && text_equal(json_as_text(value), name))
            exists = grpc_fail(error, GRPC_ALREADY_EXISTS, "%s is a deleted snapshot, which clones keep", id);
        if (exists < 0) {
            json_object_put(changes);
            return -1;
        }
        if (!exists)
            changes_remove(changes, key);
    }
    return zvol_set(zvol, changes, error);
}

static int take_attached(TruenasClient *client, const char *name, const SnapshotId *id, GError **error)
{
    g_auto(Zvol) zvol = { 0 };

    if (zvol_read_live(client, id->volume, &zvol, error) < 0 || forget_deleted(&zvol, id->name, error) < 0)
        return -1;
    g_autofree char *whole = g_strconcat(zvol.dataset, "@", id->name, NULL);
    json_object *marks = add_marks(json_object_new_object(), name, id->volume);

    json_set_text(marks, FINISHED, "true");
    return zfs_snapshot_take(client, whole, marks, error);
}

/* The filesystem that holds one volume's detached snapshots. */
static int make_home(TruenasClient *client, const char *snapshot, GError **error)
{
    g_autofree char *dataset = g_path_get_dirname(snapshot);
    g_auto(Zvol) home = { 0 };

    if (zvol_read(client, dataset, &home, error) < 0)
        return -1;
    if (home.row)
        return 0;
    g_autoptr(json_object) marks = map_of({ SNAPSHOT_HOME, dataset });
    json_object *data = map_of({ "name", dataset }, { "type", "FILESYSTEM" });

    json_set(data, "user_properties", properties_as_list(marks));
    json_set_flag(data, "create_ancestors", true);
    return nas_call(client, "pool.dataset.create", list_of(data), NULL, error);
}

static int copy_out(ZvolSource *source, Zvol *copy, const char *name, const char *volume, GError **error)
{
    if (source_read(source, error) < 0)
        return -1;
    if (!copy->row && !source->usable)
        return grpc_fail(error, GRPC_NOT_FOUND, "TrueNAS has no CSI volume %s", volume);
    if (!copy->row &&
        (make_home(source->client, source->dataset, error) < 0 || source_make(source, error) < 0 ||
         zvol_read(source->client, source->dataset, copy, error) < 0))
        return -1;
    if (source_check_made(source, copy, error) < 0)
        return -1;
    json_object *marks = json_object_new_object();

    changes_set_number(marks, BLOCK_SIZE, source->block_size);
    return zvol_set(copy, add_marks(marks, name, volume), error);
}

static int take_detached(TruenasClient *client, const char *name, const SnapshotId *id, GError **error)
{
    const TruenasConfig *config = client->config;

    if (!config->snapshot_parent)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT,
                         "detachedSnapshots needs zfs.detachedSnapshotsDatasetParentName in the config");
    g_auto(Zvol) copy = { 0 };
    g_auto(ZvolSource) source = {
        .client = client,
        .dataset = g_strjoin("/", config->snapshot_parent, id->volume, id->name, NULL),
        .snapshot = g_strconcat(config->parent, "/", id->volume, "@" FOR_SNAPSHOT, id->name, NULL),
        .temporary = true,
        .copy = true,
    };

    if (zfs_copy_check_offered(client, error) < 0 || zvol_read(client, source.dataset, &copy, error) < 0 ||
        (!zvol_is_detached_snapshot(&copy) && copy_out(&source, &copy, name, id->volume, error) < 0) ||
        source_tidy(&source, &copy, error) < 0)
        return -1;
    return zvol_set_one(&copy, FINISHED, "true", error);
}

RemoteSnapshot *nas_csi_snapshot(TruenasClient *client, const char *name, const char *volume,
                                 json_object *parameters, GError **error)
{
    int detached = class_flag(client->config, parameters, "detachedSnapshots", error);
    g_auto(SnapshotId) id = { g_strdup(volume), name_in_zfs(name), detached > 0 };
    g_autofree char *handle = g_strconcat(volume, id.detached ? "/" : "@", id.name, NULL);
    g_autoptr(GPtrArray) all = detached < 0 ? NULL : nas_csi_list_snapshots(client, NULL, NULL, error);

    if (!all)
        return NULL;
    /* A name belongs to one volume. */
    for (guint i = 0; i < all->len; i++) {
        const RemoteSnapshot *known = all->pdata[i];

        if (!text_equal(known->handle + strlen(known->volume) + 1, id.name))
            continue;
        if (!text_equal(known->volume, volume)) {
            (void)grpc_fail(error, GRPC_ALREADY_EXISTS, "the snapshot %s is of another volume",
                            known->handle);
            return NULL;
        }
        /* A copy goes through its steps again: a slower controller may have left a temporary snapshot. */
        if (id.detached && text_equal(known->handle, handle))
            break;
        return g_ptr_array_steal_index(all, i);
    }
    if (!name_is_plain(volume)) {
        (void)grpc_fail(error, GRPC_NOT_FOUND, "that is not the handle of a volume on TrueNAS");
        return NULL;
    }
    if ((id.detached ? take_detached : take_attached)(client, name, &id, error) < 0)
        return NULL;
    g_autoptr(GPtrArray) made = nas_csi_list_snapshots(client, handle, NULL, error);

    if (made && made->len == 0)
        (void)grpc_fail(error, GRPC_ALREADY_EXISTS, "%s exists, but is deleted or not a CSI snapshot",
                        handle);
    return made && made->len ? g_ptr_array_steal_index(made, 0) : NULL;
}
