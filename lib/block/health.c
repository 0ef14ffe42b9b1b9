#include "lib/block/health.h"

#include "lib/base/text.h"

#include <linux/nvme_ioctl.h>
#include <string.h>
#include <sys/ioctl.h>

#define NVME_GET_LOG_PAGE 0x02
#define NVME_LOG_HEALTH 0x02
#define NVME_ALL_NAMESPACES 0xffffffff
/* Without this, reading the log acknowledges an event that another monitor is waiting for. */
#define NVME_RETAIN_EVENT (1U << 15)
#define NVME_WARNING_READ_ONLY 0x08

/* Offsets in the health log. */
enum {
    LOG_CRITICAL_WARNING = 0,
    LOG_SPARE = 3,
    LOG_WEAR = 5,
    LOG_MEDIA_ERRORS = 160
};

/* SCSI device and NVMe controller states. Those that pass by themselves, such as a reset, are left out. */
static const struct {
    const char *state;
    const char *phrase;
} failed_states[] = {
    { "offline", "the kernel has taken the disk offline" },
    { "transport-offline", "the connection to the disk is lost" },
    { "dead", "the NVMe controller is dead" },
};

/* Temperature (0x02) is left out: it passes, and says nothing about the data. */
static const struct {
    unsigned bits;
    const char *phrase;
} nvme_warnings[] = {
    { NVME_WARNING_READ_ONLY, "the drive has made itself read-only" },
    { 0x04, "the drive reports that it is no longer reliable" },
    { 0x01, "the drive is running out of spare blocks" },
    { 0x10, "the drive's power-loss protection has failed" },
    { 0xe0, "the drive reports a critical warning" },
};

void health_read(const BlockDevice *device, Health *ret_health)
{
    g_autofree char *state = sysfs_label(device->disk_dir, "device/state");
    uint64_t read_only = 0;
    Health health = { 0 };

    health.read_only = (sysfs_number(device->dir, "ro", &read_only) && read_only) ||
                       (device->partition && sysfs_number(device->disk_dir, "ro", &read_only) && read_only);
    health.has_io_errors = sysfs_number(device->disk_dir, "device/ioerr_cnt", &health.io_errors);
    for (size_t i = 0; i < G_N_ELEMENTS(failed_states); i++)
        if (text_equal(state, failed_states[i].state))
            health.failing = failed_states[i].phrase;
    health.broken = health.failing != NULL;
    *ret_health = health;
}

void health_add_nvme_log(Health *health, const uint8_t log[NVME_HEALTH_LOG_SIZE])
{
    uint64_t media_errors[2];

    memcpy(media_errors, log + LOG_MEDIA_ERRORS, sizeof(media_errors));
    health->has_nvme = true;
    health->critical_warning = log[LOG_CRITICAL_WARNING];
    health->spare_percent = log[LOG_SPARE];
    health->wear_percent = log[LOG_WEAR];
    health->media_errors = media_errors[1] ? UINT64_MAX : GUINT64_FROM_LE(media_errors[0]);
    for (size_t i = 0; i < G_N_ELEMENTS(nvme_warnings); i++) {
        health->warnings |= health->critical_warning & nvme_warnings[i].bits;
        if (health->warnings && !health->failing)
            health->failing = nvme_warnings[i].phrase;
    }
    health->broken |= (health->warnings & NVME_WARNING_READ_ONLY) != 0;
}

bool health_is_accepted(const Health *health)
{
    return health->failing && !health->broken && (health->warnings & ~health->accepted) == 0;
}

char *health_describe(const Health *health)
{
    GString *text = g_string_new(health->failing);

    for (size_t i = 0; i < G_N_ELEMENTS(nvme_warnings); i++)
        if ((health->warnings & nvme_warnings[i].bits) && nvme_warnings[i].phrase != health->failing)
            g_string_append_printf(text, ", and %s", nvme_warnings[i].phrase);
    return g_string_free(text, FALSE);
}

void health_ask_drive(const BlockDevice *device, Health *health)
{
    if (health->failing || !sysfs_has(device->disk_dir, "nsid"))
        return;
    g_autoptr(BlockDevice) disk = block_device_at(device->disk_dir, NULL);
    dw_autoclose int fd = disk ? block_device_open(disk, NULL) : -1;
    uint8_t log[NVME_HEALTH_LOG_SIZE] = { 0 };
    /* The timeout stays the kernel's: when one runs out, it resets the controller. */
    struct nvme_admin_cmd command = {
        .opcode = NVME_GET_LOG_PAGE,
        .nsid = NVME_ALL_NAMESPACES,
        .addr = (uintptr_t)log,
        .data_len = sizeof(log),
        .cdw10 = (sizeof(log) / 4 - 1) << 16 | NVME_RETAIN_EVENT | NVME_LOG_HEALTH,
    };
    int status = fd < 0 ? -1 : ioctl(fd, NVME_IOCTL_ADMIN_CMD, &command);

    /* Drives from before NVMe 1.3 may refuse that bit. */
    if (status > 0) {
        command.cdw10 &= ~NVME_RETAIN_EVENT;
        status = ioctl(fd, NVME_IOCTL_ADMIN_CMD, &command);
    }
    if (status == 0)
        health_add_nvme_log(health, log);
}

json_object *health_to_json(const Health *health)
{
    json_object *object = json_object_new_object();

    json_set_flag(object, "readOnly", health->read_only);
    if (health->has_io_errors)
        json_set_number(object, "ioErrors", health->io_errors);
    if (health->has_nvme) {
        json_set_number(object, "wearPercent", health->wear_percent);
        json_set_number(object, "sparePercent", health->spare_percent);
        json_set_number(object, "criticalWarning", health->critical_warning);
        json_set_number(object, "mediaErrors", health->media_errors);
    }
    json_set_text(object, "failing", health->failing);
    if (health_is_accepted(health))
        json_set_flag(object, "accepted", true);
    return object;
}
