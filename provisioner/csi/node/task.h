/* One call's work on one volume: its record, and the device that has been shown to be it. */
#pragma once

#include "lib/block/sysfs.h"
#include "provisioner/csi/node/ledger.h"
#include "provisioner/csi/node/spot.h"
#include "provisioner/drivers/driver.h"

/* While it is open, its name and number cannot pass to another device. */
typedef struct {
    int fd;
    BlockDevice *device;
} OpenDevice;

/* Its node is known to be in our /dev, for the programs that need a path. */
OpenDevice *open_device_new(dev_t devno, GError **error);
void open_device_free(OpenDevice *opened);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(OpenDevice, open_device_free)
bool open_device_is_read_only(const OpenDevice *opened);
/* In bytes, as it is now; 0 if it is gone. */
uint64_t open_device_size(const OpenDevice *opened);
/* Past the cache. The offset and the length are multiples of the sector size. Free the result with free(). */
uint8_t *open_device_read(const OpenDevice *opened, uint64_t offset, size_t length, GError **error);

/* Runs mkfs, cryptsetup or their like to its end, even if the call is given up. It dies with us, since it
 * could otherwise finish under the next agent's feet. The error quotes what it printed. */
int program_run(const char *const *argv, const char *input, GError **error);

typedef struct {
    const Driver *driver;
    NodeLedger *ledger;
    NodeVolume volume;
    json_object *record;
    bool recorded; /* it is on disk */
    bool locked;
    bool connected;      /* by this call or an earlier one, even if the device then failed */
    OpenDevice *disk;    /* verified; NULL until then */
    OpenDevice *mapping; /* the LUKS mapping on it, or NULL */
} Task;

/* Fill in the first three members first. Contexts that are NULL are taken from the record. */
void task_load(Task *task);
/* The same under the volume's lock. */
int task_begin(Task *task, GError **error);
void task_clear(Task *task);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Task, task_clear)

int task_save(Task *task, GError **error);
/* For when a full disk must not keep a pod from ending. */
void task_save_or_warn(Task *task);

/* Sets `disk` to the device, if the driver finds that it is the volume. */
int task_open(Task *task, dev_t devno, GError **error);
/* Opens `likely` if that is the volume, and otherwise has the driver connect it. Saves the record. */
int task_connect(Task *task, dev_t likely, GError **error);
void task_close(Task *task);
/* What holds the filesystem: the mapping or the disk. */
const OpenDevice *task_top(const Task *task);

/* The device in the record, or 0 if it has left since. */
dev_t task_recorded_device(const Task *task);
/* Enters a mount, which may be another driver's, into the record. A device that is recorded stays. */
void task_adopt(Task *task, const Spot *spot);
/* The record's entry for a path, or NULL. */
json_object *task_use(const Task *task, const char *path);
/* A recorded path other than `except` that is mounted for a pod, or NULL. */
const char *task_other_target(const Task *task, const char *except);
