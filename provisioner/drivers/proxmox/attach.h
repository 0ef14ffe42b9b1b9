/* Finding the VM of a node, and plugging a volume in and out, as provisioner/drivers/backend.h describes. */
#pragma once

#include "provisioner/drivers/backend.h"

json_object *proxmox_attach(void *data, Call *call, const AttachRequest *request, GError **error);
int proxmox_detach(void *self, Call *call, const AttachRequest *request, GError **error);
