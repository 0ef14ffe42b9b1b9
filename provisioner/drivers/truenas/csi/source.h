/* What a new zvol is cloned or copied from. Neither step can set properties, so until the next one the zvol
 * is known by the snapshot that it came from. */
#pragma once

#include "provisioner/drivers/truenas/csi/snapshots.h"

typedef struct {
    TruenasClient *client;
    char *dataset;  /* the new one */
    char *snapshot; /* in full */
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

/* Fills in the first members for the request's source, asking the server nothing. */
int source_plan(TruenasClient *client, const CreateRequest *request, const char *handle, ZvolSource *source,
                GError **error);
/* A source that is gone is not usable, and no error: the zvol may have been made from it before. */
int source_read(ZvolSource *source, GError **error);

/* Fails unless the zvol, which exists and has no marks, is what source_make() made. */
int source_check_made(const ZvolSource *source, const Zvol *zvol, GError **error);
int source_make(const ZvolSource *source, GError **error);
/* Removes the snapshots that only the making needed. The zvol has its marks by now. */
int source_tidy(const ZvolSource *source, const Zvol *zvol, GError **error);
