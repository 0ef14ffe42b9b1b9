/* What one CSI call knows of a cluster, a storage and a volume. Nothing is kept between calls. */
#pragma once

#include "provisioner/drivers/proxmox/client.h"
#include "provisioner/drivers/proxmox/names.h"

/* An array of the cluster's members, guests and storages (one entry for each member that has it). */
json_object *proxmox_resources(ProxmoxClient *client, GError **error);
/* Whether an entry is a storage for VM disks. A NULL `id` or `member` stands for any. */
bool proxmox_is_storage(json_object *entry, const char *id, const char *member);
json_object *proxmox_find_storage(json_object *resources, const char *id, const char *member);
bool proxmox_is_guest(json_object *entry);
json_object *proxmox_find_guest(json_object *resources, unsigned vmid);
bool proxmox_member_is_online(json_object *resources, const char *member);
/* False also on a member that is down, or that lacks the pool behind the storage. */
bool proxmox_storage_works(json_object *resources, const char *id, const char *member);
/* The members that have the storage, as borrowed names: first those on which it works. */
GPtrArray *proxmox_storage_members(json_object *resources, const char *id);

/* The storage's settings. Only a token that sees all of its volumes may read them. */
json_object *proxmox_storage_settings(ProxmoxClient *client, const char *id, GError **error);
json_object *proxmox_storage_status(ProxmoxClient *client, const char *member, const char *id,
                                    GError **error);
/* In bytes, or -1. */
int64_t proxmox_storage_room(ProxmoxClient *client, const char *member, const char *id, GError **error);
json_object *proxmox_storage_content(ProxmoxClient *client, const char *member, const char *id,
                                     unsigned owner, GError **error);
/* A new array with the entries of that volume and its notes. */
json_object *proxmox_content_about(const ProxmoxHandle *handle, json_object *content);

typedef enum {
    PROXMOX_STORES_OTHER, /* a type that may name a new disk as it likes */
    PROXMOX_STORES_FILES,
    PROXMOX_STORES_BLOCKS,
} ProxmoxStorageKind;

/* Also takes a storage's entry among the resources. */
ProxmoxStorageKind proxmox_storage_kind(json_object *settings);

/* Fails if space that the storage adds to a volume could show a pod the data of a deleted disk. */
int proxmox_check_new_space(const char *id, json_object *settings, bool block, GError **error);
/* Whether it zeroes a deleted disk, which it renames for that time. */
bool proxmox_storage_zeroes(json_object *settings);

typedef struct {
    ProxmoxClient *client;
    ProxmoxHandle *handle;
    json_object *resources, *settings;
    char *member;         /* through which the storage is reached */
    json_object *content; /* the entries of the volume and its notes */
    /* Why the storage cannot be listed, or NULL. `content` then has only the disks that were asked for by
     * name, which are `watched`. */
    char *damage;
    GPtrArray *watched;
    bool unsure; /* the server may still be working on a change that failed */
} ProxmoxVolume;

/* Takes over the handle. The volume need not exist, but its storage and zone must: NOT_FOUND otherwise. */
ProxmoxVolume *proxmox_volume_open(ProxmoxClient *client, ProxmoxHandle *handle, json_object *resources,
                                   json_object *settings, GError **error);
/* NOT_FOUND for a handle that names no volume, or whose cluster or storage is unknown. */
ProxmoxVolume *proxmox_open_handle(const Proxmox *self, Call *call, const char *handle, GError **error);
void proxmox_volume_free(ProxmoxVolume *volume);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ProxmoxVolume, proxmox_volume_free)

int proxmox_volume_refresh(ProxmoxVolume *volume, GError **error);
/* Has `content` show whether that disk exists, even on a storage that cannot be listed. */
int proxmox_volume_watch(ProxmoxVolume *volume, const char *disk, GError **error);
bool proxmox_volume_is_shared(const ProxmoxVolume *volume);
/* Whether a guest on that member can use the volume. */
bool proxmox_volume_reaches(const ProxmoxVolume *volume, const char *member);
uint64_t proxmox_entry_size(json_object *entry);
/* Why the disk of an entry cannot be used, or NULL. */
const char *proxmox_entry_trouble(json_object *entry);
/* That of a disk in `content`, or NULL. */
json_object *proxmox_volume_entry(const ProxmoxVolume *volume, const char *disk);
/* NOT_FOUND unless it exists. */
int proxmox_volume_require(const ProxmoxVolume *volume, GError **error);
/* As of the last refresh. */
uint64_t proxmox_volume_size(const ProxmoxVolume *volume);

/* These make and remove a disk beside the volume, or the volume itself. They go by what `content` then shows,
 * since a request may arrive twice and another replica may do the same. */
int proxmox_disk_make(ProxmoxVolume *volume, const char *disk, uint64_t size, GError **error);
int proxmox_disk_remove(ProxmoxVolume *volume, const char *disk, GError **error);
/* Asks for the removal of the volume, though `content` lacks it. */
int proxmox_volume_remove_unlisted(ProxmoxVolume *volume, GError **error);

/* With handle, size and topologies. `members` limits shared storage, as its setting `nodes` does. */
RemoteVolume *proxmox_describe(const ProxmoxHandle *handle, uint64_t size, const char *members);
