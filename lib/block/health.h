/* What the kernel and the drive say about a disk's condition. */
#pragma once

#include "lib/base/json.h"
#include "lib/block/sysfs.h"

typedef struct {
    bool read_only;
    bool has_io_errors;
    uint64_t io_errors;
    bool has_nvme; /* the next four come from the NVMe health log */
    unsigned wear_percent;
    unsigned spare_percent;
    unsigned critical_warning;
    uint64_t media_errors;
    const char *failing; /* a static phrase that says what is wrong with the disk, or NULL */
    bool broken;         /* and it is such that the disk takes no writes */
    unsigned warnings;   /* the bits of critical_warning that make it failing */
    unsigned accepted;   /* those of them with which an admin keeps it in service; the caller's to fill in */
} Health;

/* readOnly, and where known: ioErrors, wearPercent, sparePercent, criticalWarning, mediaErrors, failing and
 * accepted. */
json_object *health_to_json(const Health *health);

/* Whether it is failing, and an admin has accepted all that makes it so. */
bool health_is_accepted(const Health *health);
/* All that makes a failing disk so, in a new string. */
char *health_describe(const Health *health);

/* The kernel's view, from sysfs alone. */
void health_read(const BlockDevice *device, Health *ret_health);

/* Adds an NVMe drive's own report. May block. A drive that does not answer leaves `health` as it was. */
void health_ask_drive(const BlockDevice *device, Health *health);

#define NVME_HEALTH_LOG_SIZE 512
void health_add_nvme_log(Health *health, const uint8_t log[NVME_HEALTH_LOG_SIZE]);
