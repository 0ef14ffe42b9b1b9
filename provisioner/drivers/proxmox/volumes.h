/* The operations that change a volume, as provisioner/drivers/volume_ops.h describes them. */
#pragma once

#include "provisioner/drivers/proxmox/guest.h"

RemoteVolume *proxmox_create(void *self, Call *call, const CreateRequest *request, GError **error);
GPtrArray *proxmox_find(void *data, Call *call, const char *name, json_object *parameters, bool anywhere,
                        GError **error);
int proxmox_discard(void *data, Call *call, const char *name, json_object *parameters, bool whole,
                    GError **error);
int proxmox_destroy(void *self, Call *call, const char *handle, GError **error);
int proxmox_expand(void *self, Call *call, const char *handle, SizeRange size, bool block, uint64_t *ret_size,
                   GError **error);
json_object *proxmox_attach(void *data, Call *call, const AttachRequest *request, GError **error);
int proxmox_detach(void *self, Call *call, const AttachRequest *request, GError **error);

/* What proxmox_destroy() does. Without `whole`, it does nothing if the storage lists the disk. */
int proxmox_remove(Proxmox *self, Call *call, const char *handle, bool whole, GError **error);

/* Grows an attached volume to `size` or to what a note asks, and removes those notes. */
int proxmox_grow(ProxmoxVolume *volume, unsigned vmid, uint64_t size, GError **error);

/* The VM of the request's node. NOT_FOUND if there is none. *ret_absent then says that this is certain: the
 * node names a VM that is gone, or that is in another cluster. */
ProxmoxGuest *proxmox_identify(ProxmoxClient *client, json_object *resources, const AttachRequest *request,
                               bool by_uuid_only, bool *ret_absent, GError **error);
/* Whether the id alone, without its Node, leads to that VM. */
bool proxmox_id_names_vm(json_object *resources, const char *node_id, unsigned vmid, bool by_uuid_only);
