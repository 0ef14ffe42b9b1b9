/* Destroying the datasets that are marked as deleted, once no snapshot of theirs is left. Each that goes may
 * free the one that it rested on, which then goes too. */
#pragma once

#include "provisioner/drivers/truenas/csi/volume.h"

/* For a zvol that the caller has just deleted and unshared. It is no error if snapshots keep it. */
int reap_now(Zvol *zvol, GError **error);
/* For any dataset. Returns 1 if it is deleted and has to stay, and else 0. */
int reap_dataset(TruenasClient *client, const char *dataset, GError **error);
/* Looks for such datasets. It stops after a few that have to stay, and takes others the next time. */
int reap_some(TruenasClient *client, GError **error);

/* How many levels it lies below `parent`, which may be NULL; 0 if it is elsewhere. */
unsigned dataset_depth(const char *parent, const char *dataset);
