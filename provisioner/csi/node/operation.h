/* One call's work on one volume: its record, and the device that has been shown to be it. */
#pragma once

#include "lib/base/locks.h"
#include "provisioner/csi/node/device.h"
#include "provisioner/csi/node/mount.h"
#include "provisioner/csi/node/records.h"
#include "provisioner/drivers/driver.h"
#include "provisioner/local/settings.h"

/* Runs mkfs, cryptsetup or their like to its end, even if the call is given up. It dies with us, since it
 * could otherwise finish under the next agent's feet. The error quotes what it printed. */
int program_run(const char *const *argv, const char *input, GError **error);
/* The same, but returns its exit status and the beginning of what it printed. */
int program_status(const char *const *argv, const char *input, char **ret_printed, GError **error);
/* What it prints for -V, or NULL. */
char *program_version(const char *program);

/* What the calls for one driver name share. */
typedef struct {
    const Driver *driver;
    NodeRecords *records;
    char *kubelet_dir;
    Locks locks;        /* by volume; they outlast a socket that is made anew */
    NodeInfo info;      /* main loop only */
    Settings *settings; /* leftovers.c's; may be NULL */
} NodeService;

typedef struct {
    const Driver *driver;
    NodeRecords *records;
    NodeVolume volume;
    json_object *record;
    bool recorded;       /* it is on disk */
    bool connected;      /* by this call or an earlier one, even if the device then failed */
    OpenDevice *disk;    /* verified; NULL until then */
    OpenDevice *mapping; /* the LUKS mapping on it, or NULL */
    const NodeService *service;
} VolumeOperation;

/* Reads the record, which has the contexts if the volume comes with neither. It takes no lock. */
VolumeOperation operation_load(const NodeService *service, NodeVolume volume);
void operation_clear(VolumeOperation *op);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(VolumeOperation, operation_clear)

int operation_save(VolumeOperation *op, GError **error);
/* For when a full disk must not keep a pod from ending. */
void operation_save_or_warn(VolumeOperation *op);

/* Sets `disk` to the device, if the driver finds that it is the volume. */
int operation_open(VolumeOperation *op, dev_t devno, GError **error);
/* Opens `likely` if that is the volume, and otherwise has the driver connect it. Saves the record. */
int operation_connect(VolumeOperation *op, dev_t likely, GError **error);
void operation_close(VolumeOperation *op);
/* What holds the filesystem: the mapping or the disk. */
const OpenDevice *operation_top(const VolumeOperation *op);

/* The device in the record, or 0 if it has left since. */
dev_t operation_recorded_device(const VolumeOperation *op);
/* Enters a mount, which may be another driver's, into the record. A device that is recorded stays. */
void operation_adopt(VolumeOperation *op, const MountInfo *info);
/* The record's entry for a path, or NULL. */
json_object *operation_path(const VolumeOperation *op, const char *path);
/* A recorded path other than `except` that is mounted for a pod, or NULL. */
const char *operation_other_target(const VolumeOperation *op, const char *except);

/* The check before every mkfs and luksFormat. Fails unless operation_top() is unused, readable, still the
 * volume, and still holds what `seen` says: nothing, or a format of ours that was cut short. */
int operation_confirm_blank(const VolumeOperation *op, const Content *seen, GError **error);

/* Where a mount is prepared before anyone sees it. */
char *operation_scratch(const VolumeOperation *op);
int operation_remove_scratch(const VolumeOperation *op, GError **error);
