/* The Controller's methods. */
#pragma once

#include "provisioner/csi/controller.h"

/* CSI's limit, for names and handles alike. */
#define CSI_MAX_NAME 128

CsiHandler csi_create_volume, csi_delete_volume, csi_attach_volume, csi_detach_volume, csi_expand_volume;
CsiHandler csi_validate_volume, csi_get_volume, csi_list_volumes, csi_get_capacity;
CsiHandler csi_create_snapshot, csi_delete_snapshot, csi_list_snapshots;

/* The name that a caller gives a new volume or snapshot. */
int csi_check_name(const char *name, GError **error);

/* Points into `volume`. */
Csi__V1__Volume *csi_describe_volume(CsiCall *call, const RemoteVolume *volume);

static inline const char *csi_optional(const char *text)
{
    return *text ? text : NULL;
}

/* For a delete: the newer config may say to retain. */
int csi_check_config_current(const CsiController *controller, GError **error);
