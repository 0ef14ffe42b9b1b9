/* Brings an iSCSI LUN to this node as a block device and takes it away again, through the host's open-iscsi
 * and multipathd. It serves two kinds of user, and keeps them off each other's sessions:
 *
 * - A listed LUN, of lunLists, has a name. It shares its target with other listed LUNs and with whoever else
 *   logs in on the host, so it notes each login that it makes and undoes only those.
 * - A CSI volume has no name. All sessions and node records of its target count as its own, also those that
 *   another driver made, so it has nothing to remember.
 *
 * Whatever changes a target's sessions holds the lock of target_lock.h. Any thread may call these functions,
 * and those that can fail block. Errors are those of lib/iscsi/cause.h. */
#pragma once

#include "provisioner/transports/iscsi/logins.h"

/* Makes a listed LUN a user of its target until it is detached. iscsi_attach() does so too, so this is for
 * one that an earlier run attached. */
void iscsi_register(const IscsiLun *lun);

/* All borrowed. */
typedef struct {
    /* The LUN's. One that has an error is passed over, and one that fails gets its error. */
    GPtrArray *portals;

    /* For the node records. With a `recovery_s` of 0 they are used as they are, and since that is for a LUN
     * that had no lun_check(), its disks are asked whether they still are that LUN. */
    unsigned recovery_s;
    ChapAccount chap, mutual;
    const char *settings; /* as in NodeRecord */

    bool login_only; /* do not wait for the device */
    /* Makes a listed LUN's logins durable. */
    int (*save)(void *data, GError **error);
    /* Takes up udev's link to a listed LUN while the target is locked, so that a detach sees the result. */
    int (*link)(const char *path, void *data, GError **error);
    void *data;
} IscsiAttachOptions;

/* Logs in where there is no session, rescans, and waits for udev's link to the disk or its map. One portal
 * that works is enough. After DUPLICATE or REPLACED, such a link may lead to another LUN. A CSI volume is
 * verified and gets *ret_device, and is logged out again if that fails or nothing had been logged in; it is
 * IN_USE if a listed LUN has its target. */
int iscsi_attach(IscsiLun *lun, const IscsiAttachOptions *options, dev_t *ret_device, GError **error);

/* Fails with WRONG_LUN or REPLACED unless the device is one of the LUN's paths, or their map, and each path
 * says that it is that LUN. */
int iscsi_verify(const IscsiLun *lun, dev_t device, GError **error);
/* Verifies the device, and has the kernel read its size again. */
int iscsi_rescan(IscsiLun *lun, dev_t device, GError **error);

/* The LUN's map, or else its disk; 0 if it has none, or came with someone else's session. */
dev_t iscsi_find_own_device(const IscsiLun *lun);

/* Fails with IN_USE if the LUN's device is held or open. */
int iscsi_check_unused(const IscsiLun *lun, GError **error);

/* A listed LUN's own objection to the loss of a disk. */
typedef int (*IscsiDiskCheck)(const ScsiDisk *disk, void *data, GError **error);

/* Removes the map, logs out and forgets the node records, as far as those are the LUN's alone. Fails with
 * IN_USE rather than take a disk from its user. A CSI volume needs no `check`. */
int iscsi_detach(IscsiLun *lun, IscsiDiskCheck check, void *data, GError **error);
