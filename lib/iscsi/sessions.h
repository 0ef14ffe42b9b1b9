/* The kernel's iSCSI sessions and SCSI disks, from sysfs. Nothing here opens a device. */
#pragma once

#include "lib/block/sysfs.h"
#include "lib/iscsi/names.h"

typedef struct {
    unsigned id; /* from 1, and not used twice in one boot unless the modules are reloaded */
    char *target;
    char *portal; /* as it was given for the login; NULL while the session is being made */
    bool up;      /* logged in, rather than waiting for the target to come back */
} Session;

/* An array of Session, which is empty if the kernel has no iSCSI module loaded. */
GPtrArray *sessions_read(GError **error);

/* Cheaper than reading them again: whether the kernel has these sessions and no other, and whether `count` of
 * them, going round from the one at `first`, are up or down as before. */
bool sessions_are_all(const GPtrArray *sessions);
bool sessions_have_states(const GPtrArray *sessions, unsigned first, unsigned count);

/* The session with that target at a portal under either of its spellings; `address` may be NULL. */
const Session *sessions_find(const GPtrArray *sessions, const char *target, const char *portal,
                             const char *address);
const Session *sessions_by_id(const GPtrArray *sessions, unsigned id);

typedef struct {
    BlockDevice *device;
    char naa[NAA_SIZE]; /* as the kernel last read it; empty if it has none */
    unsigned session;   /* 0 if it is not reached by iSCSI */
    int number;         /* of the LUN */
} ScsiDisk;

/* An array of ScsiDisk. */
GPtrArray *scsi_disks_read(GError **error);
