/* With idTemplate, a claim that is made again leads to the volume that its forerunner left. Another claim may
 * lead there too, by chance or on purpose, and must not get it. */
#pragma once

#include "provisioner/drivers/truenas/csi/naming.h"
#include "provisioner/drivers/truenas/csi/volume.h"

/* The handle that a create of that name is to use. Snapshots may keep a deleted volume for weeks, so the next
 * one of the same id is ID:2, and so on. */
char *reuse_find_handle(TruenasClient *client, const char *name, json_object *parameters, GError **error);

/* Whether the volume was made under that CSI name, and no other has had it. */
bool zvol_is_only_for(const Zvol *zvol, const char *name);

/* For a volume of which that is not true. */
int reuse_check(const Zvol *zvol, const CreateRequest *request, const VolumeTexts *texts, GError **error);
/* After that check. It refuses a volume that is in use. `pvc` is NAMESPACE/NAME. */
int reuse_take(Zvol *zvol, const char *name, const char *pvc, GError **error);
