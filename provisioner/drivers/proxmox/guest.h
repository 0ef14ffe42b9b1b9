/* The config of a VM or container, with its pending changes, and the search for those that have a volume. */
#pragma once

#include "provisioner/drivers/proxmox/storage.h"

typedef struct {
    unsigned id;
    char *member;
    char *name;            /* may be NULL */
    json_object *settings; /* an array of {key, value, pending, delete} */
    Call *call;            /* for which it was read */
} ProxmoxGuest;

/* Follows a guest that has migrated since the list of resources. NOT_FOUND if it is gone. */
ProxmoxGuest *proxmox_guest_read(ProxmoxClient *client, json_object *resources, unsigned vmid,
                                 GError **error);
void proxmox_guest_free(ProxmoxGuest *guest);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ProxmoxGuest, proxmox_guest_free)

/* The value in effect, or NULL. */
const char *proxmox_guest_value(const ProxmoxGuest *guest, const char *key);
/* Of the slots with nothing in them and nothing pending, the lowest that has failed least often; or 0. */
unsigned proxmox_guest_free_slot(ProxmoxCluster *cluster, const ProxmoxGuest *guest);
/* Such a slot may refuse the next disk too. After a failed unplug it takes one, and drops it when the guest
 * gets round to releasing the slot's controller. */
void proxmox_slot_failed(ProxmoxCluster *cluster, unsigned vmid, unsigned slot);
/* Whether changes to its disks take effect while it runs. */
bool proxmox_guest_hotplugs(const ProxmoxGuest *guest);

/* Where a guest has a volume. The texts are borrowed. */
typedef struct {
    const char *key;   /* "scsi3"; NULL if it has not */
    const char *value; /* NULL if the volume is only pending there */
    bool leaving;      /* its removal is pending */
    bool replaced;     /* another disk is pending in its place */
    bool by_csi;       /* plugged by us or the old driver */
} ProxmoxDrive;

ProxmoxDrive proxmox_guest_drive(const ProxmoxGuest *guest, const char *volid);
/* The volid of a setting, if a CSI driver plugged it, it is in effect and its removal is not pending. */
char *proxmox_csi_volid(json_object *setting);

/* The guests that have the volume, in effect or pending, among all that can reach it. If some cannot be read,
 * the array is returned all the same and *doubt is set to UNAVAILABLE. */
GPtrArray *proxmox_holders(const ProxmoxVolume *volume, GError **doubt);

/* What to do about a guest's config: nothing if `method` stays NULL. */
typedef struct {
    const char *operation, *method, *leaf;
    const char *fields[4]; /* one or two pairs, which belong to the guest or its call */
} ProxmoxEdit;

typedef int (*ProxmoxEditor)(const ProxmoxGuest *guest, ProxmoxEdit *edit, void *data, GError **error);

/* Reads the config, and sends what `editor` makes of it with its digest, until nothing is left to do. Returns
 * the last reading. */
ProxmoxGuest *proxmox_guest_edit(ProxmoxClient *client, json_object *resources, unsigned vmid,
                                 ProxmoxEditor editor, void *data, bool *unsure, GError **error);
/* UNAVAILABLE during a backup, migration or the like. */
int proxmox_guest_check_lock(const ProxmoxGuest *guest, GError **error);

/* The id that the VM's node most likely has. */
char *proxmox_guess_node_id(const ProxmoxGuest *guest);
