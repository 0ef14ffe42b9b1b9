/* Which VM a Kubernetes node is, and the reverse. */
#pragma once

#include "provisioner/drivers/proxmox/guest.h"

/* NOT_FOUND if there is none. *ret_absent then says that this is certain: the node names a VM that is gone,
 * or that is in another cluster. */
ProxmoxGuest *proxmox_identify(ProxmoxClient *client, json_object *resources, const AttachRequest *request,
                               bool by_uuid_only, bool *ret_absent, GError **error);

/* The id that the VM's node most likely has. */
char *proxmox_guess_node_id(const ProxmoxGuest *guest);
