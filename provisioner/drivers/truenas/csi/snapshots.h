/* ZFS's snapshots, the same on every release, and those that CSI shows. ZFS's names are in full. */
#pragma once

#include "provisioner/drivers/truenas/csi/volume.h"

typedef struct {
    char *id;         /* DATASET@NAME */
    const char *name; /* in `id` */
    uint64_t size;    /* of the zvol when it was taken */
    int64_t created;
    bool ours;    /* a CSI snapshot */
    bool deleted; /* and kept only by its clones */
} ZfsSnapshot;

void zfs_snapshot_free(ZfsSnapshot *snapshot);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ZfsSnapshot, zfs_snapshot_free)

/* The full names of a dataset's snapshots. The server gives names quickly, and properties only one by one. */
GPtrArray *zfs_snapshot_names(TruenasClient *client, const char *dataset, GError **error);
/* One that does not exist is NULL, and no error. */
int zfs_snapshot_read(TruenasClient *client, const char *id, ZfsSnapshot **ret_snapshot, GError **error);
/* Returns 1 or 0. */
int zfs_snapshot_exists(TruenasClient *client, const char *id, GError **error);

/* `properties` is a map or NULL, and is taken over. One that exists is no error. */
int zfs_snapshot_take(TruenasClient *client, const char *id, json_object *properties, GError **error);
/* One with clones stays until the last of them goes. One that is gone is no error. */
int zfs_snapshot_drop(TruenasClient *client, const char *id, GError **error);
/* The same, but one that has clones or a hold is refused with IN_USE. */
int zfs_snapshot_destroy(TruenasClient *client, const char *id, GError **error);

/* Of ZFS's kind and detached, as provisioner/drivers/volume_ops.h describes. */
GPtrArray *nas_csi_list_snapshots(TruenasClient *client, const char *handle, const char *volume,
                                  GError **error);
/* Those of any volume that ZFS calls so. The server goes through the names of all below the parent. */
GPtrArray *nas_csi_snapshots_named(TruenasClient *client, const char *name, GError **error);
