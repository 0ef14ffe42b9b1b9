/* Handles, disk names, drive strings and labels, in the forms that proxmox-csi-plugin uses. No I/O. */
#pragma once

#include "lib/base/json.h"

#define PROXMOX_MAX_VMID 999999999
#define PROXMOX_LAST_SLOT 30 /* volumes take scsi1 to scsi30 */
#define PROXMOX_MIB (UINT64_C(1) << 20)
#define PROXMOX_REGION_KEY "topology.kubernetes.io/region"
#define PROXMOX_ZONE_KEY "topology.kubernetes.io/zone"
#define PROXMOX_PROVIDER_PREFIX "proxmox://"
#define PROXMOX_LINK_PREFIX "/dev/disk/by-id/wwn-0x"

/* "region/zone/storage/disk" */
typedef struct {
    char *region;
    char *zone; /* the cluster member, or NULL on shared storage */
    char *storage;
    char *disk;  /* "vm-9999-pvc-1" or "9999/vm-9999-pvc-1.raw" */
    char *volid; /* "storage:disk" */
    unsigned owner;
} ProxmoxHandle;

/* NULL for a text that can name no volume. */
ProxmoxHandle *proxmox_handle_parse(const char *text);
ProxmoxHandle *proxmox_handle_of_volid(const char *region, const char *zone, const char *volid);
char *proxmox_handle_format(const ProxmoxHandle *handle);
void proxmox_handle_free(ProxmoxHandle *handle);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ProxmoxHandle, proxmox_handle_free)

/* Whether the text can be a region, a cluster member or a storage. */
bool proxmox_is_name(const char *text);
/* 0 unless the text is a VM id and nothing else. */
unsigned proxmox_parse_vmid(const char *text);

/* The disk for a name from CreateVolume. `format` is NULL on block storage. */
char *proxmox_disk_name(unsigned owner, const char *name, const char *format);
/* Whether it is named as Proxmox names the disks that it makes for a VM. */
bool proxmox_is_native_disk(const char *disk);

/* A note is a tiny disk beside a volume, whose name says something about it: see notes.h. */
typedef enum {
    PROXMOX_NOTE_ATTACH, /* its number stands for a node */
    PROXMOX_NOTE_DELETE,
    PROXMOX_NOTE_GROW, /* its number is the wanted size in MiB */
    PROXMOX_NOTE_NODE, /* its number stands for a node, and it names that node's VM */
} ProxmoxNoteKind;

typedef struct {
    ProxmoxNoteKind kind;
    uint32_t number;
    uint32_t salt; /* or 0; it means nothing, and only makes the name a new one */
    uint32_t vmid; /* only in a note about a node */
} ProxmoxNote;

char *proxmox_note_disk(const ProxmoxHandle *volume, ProxmoxNote note);
/* Whether `volid` is a note about that volume. */
bool proxmox_note_parse(const ProxmoxHandle *volume, const char *volid, ProxmoxNote *ret_note);
/* Whether `volid` may be a note of that kind about any volume. */
bool proxmox_may_be_note(const char *volid, ProxmoxNoteKind kind);
ProxmoxNote proxmox_attach_note(const char *node_id);

/* A drive's WWN, in 16 hex digits, names its slot, as the old driver expects. Its serial names the volume. */
char *proxmox_slot_wwn(unsigned slot);
bool proxmox_is_slot_wwn(const char *digits);
char *proxmox_serial(const char *volid);
bool proxmox_is_serial(const char *serial);

/* An option of a property string such as "local:vm-9999-a,ssd=1", or NULL. */
char *proxmox_option(const char *properties, const char *key);
char *proxmox_drive_volid(const char *drive);

/* The VM id and host name in an SMBIOS serial such as "h=worker-1;i=101"; 0 and NULL if absent. */
unsigned proxmox_smbios_vmid(const char *serial);
char *proxmox_smbios_host(const char *serial);

/* From a Node's labels or a topology; NULL if absent. */
const char *proxmox_region_of(json_object *labels);
const char *proxmox_zone_of(json_object *labels);
/* `zone` may be NULL. */
json_object *proxmox_topology(const char *region, const char *zone);
