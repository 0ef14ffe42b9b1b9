/* ZFS's snapshots, clones and copies, the same on every release. Names are in full. */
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
int zfs_clone(TruenasClient *client, const char *snapshot, const char *dataset, GError **error);

/* A copy is a job on the server, which sends the snapshot and none of its properties. */
int zfs_copy_check_offered(const TruenasClient *client, GError **error);
/* Fails with ABORTED while a copy to that dataset runs. */
int zfs_copy_check_idle(TruenasClient *client, const char *dataset, GError **error);
/* Waits for a few seconds, and then fails with ABORTED while the job goes on. */
int zfs_copy(TruenasClient *client, const char *snapshot, const char *dataset, GError **error);
/* The snapshot that a finished copy has brought along. */
char *zfs_copied_snapshot(const char *snapshot, const char *dataset);
