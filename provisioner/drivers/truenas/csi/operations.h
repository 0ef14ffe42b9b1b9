/* The operations of backend.h, each on a client whose turn the caller has taken. */
#pragma once

#include "provisioner/drivers/truenas/csi/zvol.h"

/* create.c */
RemoteVolume *nas_csi_create(TruenasClient *client, const CreateRequest *request, GError **error);

/* volumes.c */
RemoteVolume *nas_csi_get(TruenasClient *client, const char *handle, GError **error);
GPtrArray *nas_csi_list(TruenasClient *client, GError **error);
int nas_csi_expand(TruenasClient *client, const char *handle, SizeRange range, uint64_t *ret_size,
                   GError **error);
json_object *nas_csi_attach(TruenasClient *client, Call *call, const AttachRequest *request, GError **error);
int nas_csi_detach(TruenasClient *client, Call *call, const AttachRequest *request, GError **error);

/* snapshots.c */
RemoteSnapshot *nas_csi_snapshot(TruenasClient *client, const char *name, const char *volume,
                                 json_object *parameters, GError **error);
GPtrArray *nas_csi_list_snapshots(TruenasClient *client, const char *handle, const char *volume,
                                  GError **error);

/* destroy.c */
int nas_csi_destroy(TruenasClient *client, const char *handle, GError **error);
int nas_csi_destroy_snapshot(TruenasClient *client, const char *handle, GError **error);
