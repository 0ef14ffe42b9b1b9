/* Deleting. ZFS cannot destroy a zvol that has snapshots, nor a snapshot that has clones, and a recursive
 * delete would take them along. So what is deleted is first marked, and is destroyed by whichever delete
 * finds that nothing rests on it any more. Nothing is ever forced or recursive. */
#include "provisioner/drivers/truenas/csi/destroy.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "provisioner/drivers/truenas/csi/snapshots.h"

static bool is_temporary(const ZfsSnapshot *snapshot)
{
    return !snapshot->ours &&
           (g_str_has_prefix(snapshot->name, FOR_VOLUME) || g_str_has_prefix(snapshot->name, FOR_SNAPSHOT));
}

/* Most releases count one zvol's snapshots quickly, but read all that they have to list them. */
static GPtrArray *snapshots_of(const Zvol *zvol, GError **error)
{
    int64_t count = zvol_count_snapshots(zvol, error);

    if (count < 0)
        return NULL;
    return count ? zfs_snapshots(zvol->client, zvol->dataset, error) : g_ptr_array_new();
}

/* Someone else's snapshot would keep the zvol for good, with nothing in Kubernetes to show for it. */
static int check_snapshots(const Zvol *zvol, const GPtrArray *snapshots, GError **error)
{
    for (guint i = 0; !zvol_is_deleted(zvol) && i < snapshots->len; i++) {
        const ZfsSnapshot *snapshot = snapshots->pdata[i];

        if (!snapshot->ours && !is_temporary(snapshot))
            return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                             "%s has snapshots that CSI did not make, such as %s: delete them on TrueNAS",
                             zvol->dataset, snapshot->name);
    }
    return 0;
}

/* Its own, and the one that democratic-csi keeps for as long as a clone lasts. */
static int drop_temporary(const Zvol *zvol, const GPtrArray *snapshots, GError **error)
{
    const char *origin = json_text(zvol->row, "origin", "rawvalue") ?: "";
    g_autofree char *own_origin = g_strconcat("@" FOR_VOLUME, zvol->name, NULL);

    for (guint i = 0; i < snapshots->len; i++) {
        const ZfsSnapshot *snapshot = snapshots->pdata[i];

        if (is_temporary(snapshot) && zfs_snapshot_drop(zvol->client, snapshot->id, error) < 0)
            return -1;
    }
    return g_str_has_suffix(origin, own_origin) ? zfs_snapshot_drop(zvol->client, origin, error) : 0;
}

/* Returns 1 if the dataset is gone, and 0 if something still rests on it. */
static int reap(const Zvol *zvol, GError **error)
{
    int64_t count = zvol_count_snapshots(zvol, error);

    if (count < 0)
        return -1;
    if (count > 0)
        return 0;
    return zvol_remove_dataset(zvol, error) < 0 ? -1 : 1;
}

static bool has_children(const NasInventory *inventory, const char *dataset)
{
    g_autofree char *below = g_strconcat(dataset, "/", NULL);

    json_each (zvol, inventory->zvols)
        if (g_str_has_prefix(json_text(zvol, "id") ?: "", below))
            return true;
    return false;
}

/* Returns how many it destroyed. One that TrueNAS will not let go of does not fail another's delete. */
static int sweep_below(TruenasClient *client, const char *parent, GError **error)
{
    g_autofree char *below = g_strconcat(parent, "/", NULL);
    g_auto(NasInventory) inventory = { 0 };
    int reaped = 0;

    if (nas_inventory_read_datasets(client, below, &inventory, error) < 0)
        return -1;
    json_each (item, inventory.zvols) {
        const char *dataset = json_text(item, "id") ?: "";
        g_autoptr(GError) cause = NULL;
        g_auto(Zvol) zvol = { 0 };

        if (zvol_find(client, &inventory, dataset, &zvol, error) < 0)
            return -1;
        bool empty_home =
            text_equal(zvol_get(&zvol, SNAPSHOT_HOME), dataset) && !has_children(&inventory, dataset);

        /* guard: nas-csi-sweep-only-deleted */
        if (!zvol_is_deleted(&zvol) && !empty_home)
            continue;
        reaped += reap(&zvol, &cause) > 0;
        if (cause && cause->code != TRUENAS_ERROR_IN_USE && cause->code != TRUENAS_ERROR_HAS_SNAPSHOTS)
            return pass_on(&cause, error);
        if (cause)
            log_debug("%s is deleted, but stays for now: %s", dataset, cause->message);
    }
    return reaped;
}

/* A zvol may have been marked before the config said to retain, or by a release that did not read that. */
static int sweep_volumes(TruenasClient *client, GError **error)
{
    /* guard: nas-csi-retain-marked */
    if (client->config->retain)
        return 0;
    return sweep_below(client, client->config->parent, error);
}

/* It looks at everything, since after a crash nothing tells what the last destroyed zvol rested on. */
static int sweep(TruenasClient *client, GError **error)
{
    for (const TruenasConfig *config = client->config;;) {
        int volumes = sweep_volumes(client, error);
        int copies =
            volumes >= 0 && config->snapshot_parent ? sweep_below(client, config->snapshot_parent, error) : 0;

        if (volumes < 0 || copies < 0)
            return -1;
        if (volumes + copies == 0)
            return 0;
    }
}

/* A full pool may have no room even for the mark, and deleting is the cure for that. Nor can anyone attach.
 */
static int mark_deleted(Zvol *zvol, const GPtrArray *snapshots, GError **error)
{
    g_autoptr(GError) cause = NULL;

    if (holder_take(zvol, DELETER, &cause) == 0 ||
        (snapshots->len == 0 && g_error_matches(cause, TRUENAS_ERROR, TRUENAS_ERROR_POOL_FULL)))
        return 0;
    return pass_on(&cause, error);
}

static int destroy_volume(Zvol *zvol, GError **error)
{
    /* guard: nas-csi-volume-is-ours */
    if (!zvol_is_volume(zvol))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "%s is not a CSI volume, and is left alone",
                         zvol->dataset);
    /* guard: nas-csi-delete-unused */
    if (zvol_check_exclusive(zvol, error) < 0 || holder_check(zvol, DELETER, error) < 0 ||
        (zvol->target && zvol_check_no_logins(zvol, error) < 0))
        return -1;
    g_autoptr(GPtrArray) snapshots = snapshots_of(zvol, error);

    if (!snapshots || check_snapshots(zvol, snapshots, error) < 0 || mark_deleted(zvol, snapshots, error) < 0)
        return -1;
    /* The extent goes last: without it, a sweep takes the zvol. */
    if (drop_temporary(zvol, snapshots, error) < 0 || zvol_remove_export(zvol, error) < 0)
        return -1;
    return reap(zvol, error);
}

int nas_csi_destroy(TruenasClient *client, const char *handle, GError **error)
{
    g_auto(Zvol) zvol = { 0 };

    if (!name_is_plain(handle))
        return 0;
    /* Nothing is marked either, so no later config leads a sweep to it. */
    /* guard: nas-csi-retain */
    if (client->config->retain) {
        log_info("%s/%s and its export stay on TrueNAS, since deleteStrategy is retain",
                 client->config->parent, handle);
        return 0;
    }
    if (zvol_read_volume(client, handle, &zvol, error) < 0 || (zvol.row && destroy_volume(&zvol, error) < 0))
        return -1;
    return sweep(client, error);
}

static int not_ours(const char *name, GError **error)
{
    return grpc_fail(error, GRPC_FAILED_PRECONDITION, "%s is not a CSI snapshot, and is left alone", name);
}

static int destroy_attached(TruenasClient *client, const SnapshotId *id, GError **error)
{
    g_autofree char *dataset = g_strconcat(client->config->parent, "/", id->volume, NULL);
    g_autofree char *whole = g_strconcat(dataset, "@", id->name, NULL);
    g_autofree char *mark = name_hashed(DELETED_SNAPSHOT, id->name);
    g_autoptr(GPtrArray) found = zfs_snapshots(client, whole, error);
    g_auto(Zvol) zvol = { 0 };

    if (!found || found->len == 0)
        return found ? 0 : -1;
    /* guard: nas-csi-snapshot-is-ours */
    if (!((const ZfsSnapshot *)found->pdata[0])->ours)
        return not_ours(whole, error);
    int kept = zfs_snapshot_drop(client, whole, error) < 0 ? -1 : zfs_snapshot_exists(client, whole, error);

    if (kept <= 0)
        return kept;
    /* Release 26 does not show that a snapshot waits for its clones, and lets nobody mark one. */
    return zvol_read(client, dataset, &zvol, error) < 0 ? -1 : zvol_set_one(&zvol, mark, id->name, error);
}

static int destroy_detached(TruenasClient *client, const SnapshotId *id, GError **error)
{
    g_autofree char *home_name = g_strconcat(client->config->snapshot_parent, "/", id->volume, NULL);
    g_autofree char *dataset = g_strconcat(home_name, "/", id->name, NULL);
    g_auto(Zvol) zvol = { 0 };
    g_auto(Zvol) home = { 0 };

    if (zvol_read(client, dataset, &zvol, error) < 0)
        return -1;
    if (!zvol.row)
        return 0;
    /* guard: nas-csi-snapshot-is-ours */
    if (!zvol_is_detached_snapshot(&zvol))
        return not_ours(dataset, error);
    g_autoptr(GPtrArray) snapshots = snapshots_of(&zvol, error);

    /* democratic-csi does not mark the filesystem above: only the snapshot shows that it is ours. */
    if (!snapshots || check_snapshots(&zvol, snapshots, error) < 0 ||
        zvol_read(client, home_name, &home, error) < 0 ||
        zvol_set_one(&home, SNAPSHOT_HOME, home_name, error) < 0 ||
        zvol_set_one(&zvol, DELETED, dataset, error) < 0 || drop_temporary(&zvol, snapshots, error) < 0)
        return -1;
    return reap(&zvol, error);
}

int nas_csi_destroy_snapshot(TruenasClient *client, const char *handle, GError **error)
{
    g_auto(SnapshotId) id = { 0 };

    if (!snapshot_id_parse(handle, &id) || (id.detached && !client->config->snapshot_parent))
        return 0;
    /* The snapshots of a pool that is not imported are out of sight, not gone. */
    if (nas_parent_check(client, error) < 0 ||
        (id.detached ? destroy_detached : destroy_attached)(client, &id, error) < 0)
        return -1;
    return sweep(client, error);
}
