/* What the CSI node service asks of a back end: who this node is, and which device a volume is.
 *
 * The functions block, run on worker threads, and have no credentials for a storage
 * API. Errors and maps are as in volume_ops.h. */
#pragma once

#include "lib/base/call.h"
#include "provisioner/drivers/volume_ops.h"

#include <sys/types.h>

#define LUKS_SECRET_KEY "encryption-passphrase"

typedef struct {
    char *id;
    json_object *topology; /* a map */
    unsigned max_volumes;  /* or 0 */
} NodeInfo;

/* The kubelet gives some calls a handle alone; they get the contexts that were saved when the volume was
 * connected. For one that the driver we replace connected, there are none. */
typedef struct {
    const char *handle;
    json_object *context;         /* the volume's */
    json_object *publish_context; /* the attachment's */
    json_object *secrets;         /* only when connecting */
    Call *call;                   /* that the work is for */
} NodeVolume;

/* How a filesystem is checked before it is mounted for writing. */
typedef enum {
    FS_CHECK_USUAL, /* as by `fsck -a`: ext2, ext3 and ext4 if they are marked as needing it */
    FS_CHECK_FULL,
    FS_CHECK_NONE,
} CheckMode;

typedef struct {
    bool stages; /* or else each pod's path is mounted from the device, as the driver that it replaces did */
    bool for_any_node; /* so one that `describe` finds unsuited only lacks something, which is worth an alert
                        */

    /* `node` is this node's Node, or NULL if it could not be read. FAILED_PRECONDITION says that the node is
     * not of this back end's kind, and leaves the agent ready. After any error it is asked again. */
    int (*describe)(const char *node_name, json_object *node, NodeInfo *ret_info, GError **error);
    /* Waits for the volume's device, which has passed `verify`. */
    int (*connect)(const NodeVolume *volume, dev_t *ret_device, GError **error);
    /* Whether the device is that volume, going by what the device says of itself. It is asked again while the
     * device is open, before anything is written. */
    int (*verify)(const NodeVolume *volume, dev_t device, GError **error);
    /* Has the kernel read the size again. */
    int (*rescan)(const NodeVolume *volume, dev_t device, GError **error);
    /* Nothing of ours uses the volume now. `device` is 0 if it is unknown. May be NULL. */
    int (*disconnect)(const NodeVolume *volume, dev_t device, GError **error);

    /* Adds what the volume's context asks for, as new strings: options of mkfs, which must pass
     * fs_options_parse(), and mount options that the class's override. May be NULL. */
    int (*tune)(const NodeVolume *volume, const char *fs_type, GPtrArray *mkfs, GPtrArray *mount,
                GError **error);
    /* Adds mount options that override the class's, as new strings. Returns 1 if some are from the secrets,
     * which a later call may lack. May be NULL. */
    int (*mount_flags)(const NodeVolume *volume, GPtrArray *mount, GError **error);
    /* Changes the mode if another is asked for, and adds options of the check as new strings. May be NULL. */
    int (*check_options)(const NodeVolume *volume, const char *fs_type, CheckMode *mode, GPtrArray *options,
                         GError **error);
    /* The name under /dev/mapper that the driver we replace gives an encrypted volume. NULL without LUKS. */
    char *(*mapper_name)(const NodeVolume *volume, dev_t device);
    const char *luks_type; /* "luks1" or "luks2", as that driver formats it */
    bool luks_first_line;  /* that driver ends the passphrase at a newline */
    bool luks_discards;    /* it lets discards through */
    bool luks_blocks;      /* it encrypts Block volumes too */
} NodeOps;
