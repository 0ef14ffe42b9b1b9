/* The parts of proxmox_backend. Each function is described in backend.h. */
#pragma once

#include "provisioner/drivers/proxmox/guest.h"

typedef struct {
    ProxmoxConfig *config;
    GPtrArray *clusters; /* ProxmoxClusters */
    GMutex lock;
    GHashTable *node_ids; /* from "region/vmid", as attachments have shown them */
} Proxmox;

extern const SizeRules proxmox_size_rules;

/* NULL for a region that the config does not have. */
ProxmoxClient *proxmox_client_for(const Proxmox *self, Call *call, const char *region);
/* NOT_FOUND for a handle that names no volume, or whose cluster or storage is unknown. */
ProxmoxVolume *proxmox_open_handle(const Proxmox *self, Call *call, const char *handle, GError **error);

void proxmox_learn_node_id(Proxmox *self, const char *region, unsigned vmid, const char *node_id);
char *proxmox_node_id(Proxmox *self, const char *region, const ProxmoxGuest *guest);
/* With handle, size and topologies. `members` limits shared storage, as its setting `nodes` does. */
RemoteVolume *proxmox_describe(const ProxmoxHandle *handle, uint64_t size, const char *members);
/* Grows an attached volume to `size` or to what a note asks, and removes those notes. */
int proxmox_grow(ProxmoxVolume *volume, unsigned vmid, uint64_t size, GError **error);

ProxmoxEdit proxmox_config_edit(const char *operation, const char *key, const char *value);
/* Refuses a drive that is not ours to change. */
int proxmox_check_drive(const ProxmoxGuest *guest, ProxmoxDrive drive, const char *volid, GError **error);
/* Editors. The first drops only a pending attachment, which would take effect at the VM's next start. */
int proxmox_edit_pending_out(const ProxmoxGuest *guest, ProxmoxEdit *edit, void *volid, GError **error);
int proxmox_edit_out(const ProxmoxGuest *guest, ProxmoxEdit *edit, void *volid, GError **error);

RemoteVolume *proxmox_create(void *self, Call *call, const CreateRequest *request, GError **error);
int proxmox_destroy(void *self, Call *call, const char *handle, GError **error);
RemoteVolume *proxmox_get_volume(void *self, Call *call, const char *handle, GError **error);
GPtrArray *proxmox_list(void *data, Call *call, GError **error);
int proxmox_expand(void *self, Call *call, const char *handle, SizeRange size, bool block, uint64_t *ret_size,
                   GError **error);
json_object *proxmox_attach(void *data, Call *call, const AttachRequest *request, GError **error);
int proxmox_detach(void *self, Call *call, const AttachRequest *request, GError **error);
int proxmox_capacity(void *data, Call *call, json_object *parameters, json_object *topology,
                     uint64_t *ret_bytes, GError **error);
char *proxmox_check(void *data, Call *call, GError **error);
