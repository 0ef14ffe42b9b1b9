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

/* An array of ZfsSnapshot: the one that `path` names, those of that dataset or, if it ends with "/", those of
 * all datasets below. */
GPtrArray *zfs_snapshots(TruenasClient *client, const char *path, GError **error);
/* Returns 1 or 0. */
int zfs_snapshot_exists(TruenasClient *client, const char *id, GError **error);

/* `properties` is a map or NULL, and is taken over. One that exists is no error. */
int zfs_snapshot_take(TruenasClient *client, const char *id, json_object *properties, GError **error);
/* One with clones stays until the last of them goes. One that is gone is no error. */
int zfs_snapshot_drop(TruenasClient *client, const char *id, GError **error);

/* Of ZFS's kind and detached, as provisioner/drivers/volume_ops.h describes. */
GPtrArray *nas_csi_list_snapshots(TruenasClient *client, const char *handle, const char *volume,
                                  GError **error);
