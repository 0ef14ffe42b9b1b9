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
    const char *failing; /* a static phrase that says why the disk must not be offered, or NULL */
} Health;

/* readOnly, and where known: ioErrors, wearPercent, sparePercent, criticalWarning, mediaErrors, failing. */
json_object *health_to_json(const Health *health);

/* The kernel's view, from sysfs alone. */
void health_read(const BlockDevice *device, Health *ret_health);

/* Adds an NVMe drive's own report. May block. A drive that does not answer leaves `health` as it was. */
void health_ask_drive(const BlockDevice *device, Health *health);

#define NVME_HEALTH_LOG_SIZE 512
void health_add_nvme_log(Health *health, const uint8_t log[NVME_HEALTH_LOG_SIZE]);
