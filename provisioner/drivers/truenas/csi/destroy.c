/* ZFS cannot destroy a zvol that has snapshots, nor a snapshot that has clones, and a recursive delete would
 * take them along. So what is deleted is first marked, and reap.h destroys it once nothing rests on it any
 * more. Nothing is ever forced or recursive. */
#include "provisioner/drivers/truenas/csi/destroy.h"

#include "lib/base/log.h"
#include "provisioner/drivers/truenas/csi/reap.h"
#include "provisioner/drivers/truenas/csi/snapshots.h"

/* democratic-csi keeps the snapshot that a volume was cloned from for as long as the clone lasts. */
static int drop_own_origin(const Zvol *zvol, GError **error)
{
    const char *origin = json_text(zvol->row, "origin", "rawvalue") ?: "";
    g_autofree char *own = g_strconcat("@" FOR_VOLUME, zvol->name, NULL);

    return g_str_has_suffix(origin, own) ? zfs_snapshot_drop(zvol->client, origin, error) : 0;
}

/* Returns 1, or 0 if the pool is too full even for the mark. Deleting is the cure for that, and nobody can
 * attach either. */
static int mark_deleted(Zvol *zvol, GError **error)
{
    g_autoptr(GError) cause = NULL;

    if (holder_take(zvol, DELETER, &cause) == 0)
        return 1;
    if (g_error_matches(cause, TRUENAS_ERROR, TRUENAS_ERROR_POOL_FULL) &&
        zvol_count_snapshots(zvol, NULL) == 0)
        return 0;
    return pass_on(&cause, error);
}

int zvol_destroy_volume(Zvol *zvol, GError **error)
{
    /* guard: nas-csi-volume-is-ours */
    if (!zvol_is_volume(zvol))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "%s is not a CSI volume, and is left alone",
                         zvol->dataset);
    /* guard: nas-csi-delete-unused */
    if (zvol_check_exclusive(zvol, error) < 0 || holder_check(zvol, DELETER, error) < 0 ||
        (zvol->target && zvol_check_no_logins(zvol, error) < 0))
        return -1;
    int marked = mark_deleted(zvol, error);

    /* The extent goes last: without it, a sweep takes the zvol. */
    if (marked < 0 || drop_own_origin(zvol, error) < 0 || zvol_remove_export(zvol, error) < 0 ||
        reap_now(zvol, error) < 0)
        return -1;
    return marked ? 0 : zvol_check_gone(zvol, error);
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
    if (zvol_read_doomed(client, handle, &zvol, error) < 0)
        return -1;
    /* If an earlier call was cut short, nothing tells what the zvol rested on. */
    return zvol.row ? zvol_destroy_volume(&zvol, error) : reap_some(client, error);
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
    g_autoptr(ZfsSnapshot) snapshot = NULL;
    g_auto(Zvol) zvol = { 0 };

    if (zfs_snapshot_read(client, whole, &snapshot, error) < 0)
        return -1;
    if (!snapshot)
        return reap_some(client, error);
    /* guard: nas-csi-snapshot-is-ours */
    if (!snapshot->ours)
        return not_ours(whole, error);
    int kept = zfs_snapshot_drop(client, whole, error) < 0 ? -1 : zfs_snapshot_exists(client, whole, error);

    if (kept <= 0)
        return kept < 0 || reap_dataset(client, dataset, error) < 0 ? -1 : 0;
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
        return reap_some(client, error);
    /* guard: nas-csi-snapshot-is-ours */
    if (!zvol_is_detached_snapshot(&zvol))
        return not_ours(dataset, error);
    /* democratic-csi does not mark the filesystem above: only the snapshot shows that it is ours. */
    if (zvol_read(client, home_name, &home, error) < 0 ||
        zvol_set_one(&home, SNAPSHOT_HOME, home_name, error) < 0)
        return -1;
    json_object *changes = json_object_new_object();

    changes_add_deleted(changes, &zvol);
    return zvol_set(&zvol, changes, error) < 0 ? -1 : reap_now(&zvol, error);
}

int nas_csi_destroy_snapshot(TruenasClient *client, const char *handle, GError **error)
{
    g_auto(SnapshotId) id = { 0 };

    if (!snapshot_id_parse(handle, &id) || (id.detached && !client->config->snapshot_parent))
        return 0;
    /* The snapshots of a pool that is not imported are out of sight, not gone. */
    if (nas_parent_check(client, error) < 0)
        return -1;
    return (id.detached ? destroy_detached : destroy_attached)(client, &id, error);
}
