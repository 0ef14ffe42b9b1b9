/* What a new zvol is cloned or copied from. Neither step can set properties, so until the next one the zvol
 * is known by the snapshot that it came from, and a new volume also by a mark on its source. */
#pragma once

#include "provisioner/drivers/truenas/csi/snapshots.h"

typedef struct {
    TruenasClient *client;
    char *dataset;  /* the new one */
    char *snapshot; /* in full */
    char *mark;     /* the property that announces a new volume on its source, or NULL */
    bool temporary; /* the snapshot is taken for this alone */
    bool copy;      /* or else a clone */

    /* From source_read(). */
    bool usable;
    uint64_t size, unit;
    unsigned block_size;
} ZvolSource;

void source_clear(ZvolSource *source);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ZvolSource, source_clear)

/* A copy is a job on the server, which sends the snapshot and none of its properties. */
int zfs_copy_check_offered(const TruenasClient *client, GError **error);
/* Fails with ABORTED while a copy to that dataset runs. */
int zfs_copy_check_idle(TruenasClient *client, const char *dataset, GError **error);

/* Fills in the first members for the request's source, asking the server nothing. */
int source_plan(TruenasClient *client, const CreateRequest *request, const char *handle, ZvolSource *source,
                GError **error);
/* The same from the mark that a create of that name has left on the zvol. False if it has none. */
bool source_recall(const Zvol *zvol, const char *name, ZvolSource *source);
/* The same for a detached snapshot. The config must have a parent for those. */
ZvolSource source_plan_detached(TruenasClient *client, const SnapshotId *id);
/* A source that is gone is not usable, and no error: the zvol may have been made from it before. */
int source_read(ZvolSource *source, GError **error);

/* Fails unless the zvol, which exists and has no marks, is what source_make() made. */
int source_check_made(const ZvolSource *source, const Zvol *zvol, GError **error);
/* Returns 1 or 0. It also counts a copy that failed half way, which has no snapshot yet. */
int source_may_have_made(const ZvolSource *source, const Zvol *zvol, GError **error);
/* Makes nothing that lasts once the call has ended. */
int source_make(const ZvolSource *source, Call *call, GError **error);
/* Removes the snapshot that a copy has brought along, unless the zvol is finished. */
int source_tidy_copy(const ZvolSource *source, const Zvol *zvol, GError **error);
/* Removes from the source what only the making needed. The zvol has its marks by now, or is gone. */
int source_release(const ZvolSource *source, GError **error);
