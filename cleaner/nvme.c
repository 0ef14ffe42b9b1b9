#include "cleaner/nvme.h"

#include "lib/block/sysfs.h"

#include <linux/nvme_ioctl.h>
#include <sys/ioctl.h>

#define OPCODE_IDENTIFY 0x06
#define OPCODE_FORMAT 0x80
#define IDENTIFY_NAMESPACE 0
#define IDENTIFY_CONTROLLER 1
#define IDENTIFY_ATTACHED_LIST 2
#define IDENTIFY_ALLOCATED_LIST 0x10
#define FORMAT_TIMEOUT_MS (60 * 60 * 1000)
#define ERASE_USER_DATA 1

/* Offsets into the Identify data, and their bits. */
#define CONTROLLER_OACS 256
#define OACS_FORMAT 0x02
#define OACS_MANAGES_NAMESPACES 0x08
#define CONTROLLER_NN 516
#define CONTROLLER_FNA 524
#define FNA_FORMATS_ALL 0x01
#define FNA_ERASES_ALL 0x02
#define NAMESPACE_FLBAS 26
#define NAMESPACE_DPS 29
#define NAMESPACE_DLFEAT 33
#define DLFEAT_READS_AS 0x07
#define DLFEAT_READS_AS_ZEROES 0x01
#define DLFEAT_WRITE_ZEROES_DEALLOCATES 0x08

/* Status code type and status code. */
#define STATUS_MASK 0x7ff
#define STATUS_INVALID_OPCODE 0x001
#define STATUS_INVALID_FIELD 0x002
#define STATUS_INVALID_FORMAT 0x10a

static uint32_t dword_at(const uint8_t *bytes)
{
    uint32_t dword;

    memcpy(&dword, bytes, sizeof(dword));
    return GUINT32_FROM_LE(dword);
}

int nvme_judge_controller(const uint8_t controller[NVME_IDENTIFY_BYTES], GError **error)
{
    if (!(controller[CONTROLLER_OACS] & OACS_FORMAT))
        return dw_fail(error, EOPNOTSUPP, "the controller has no Format command");
    if (dword_at(controller + CONTROLLER_NN) == 1)
        return 0;
    /* A list would miss a namespace that is made a moment later. */
    if (controller[CONTROLLER_FNA] & (FNA_FORMATS_ALL | FNA_ERASES_ALL))
        return dw_fail(error, EOPNOTSUPP, "the controller formats all its namespaces together");
    /* Only the longer list has the namespaces that are detached, or attached to another host. */
    return controller[CONTROLLER_OACS] & OACS_MANAGES_NAMESPACES ? IDENTIFY_ALLOCATED_LIST
                                                                 : IDENTIFY_ATTACHED_LIST;
}

/* The controller has promised to spare the others, but a neighbour's data is not staked on firmware. */
int nvme_judge_namespaces(const uint8_t list[NVME_IDENTIFY_BYTES], uint32_t id, GError **error)
{
    for (size_t at = 0; at < NVME_IDENTIFY_BYTES; at += sizeof(id))
        if (dword_at(list + at) != 0 && dword_at(list + at) != id)
            return dw_fail(error, EOPNOTSUPP, "the drive has another namespace");
    if (dword_at(list) != id)
        return dw_fail(error, EOPNOTSUPP, "the controller does not list the namespace");
    return 0;
}

uint32_t nvme_format_dword(const uint8_t namespace[NVME_IDENTIFY_BYTES])
{
    uint32_t flbas = namespace[NAMESPACE_FLBAS], dps = namespace[NAMESPACE_DPS];

    /* The block format's low bits and the metadata setting; protection; erase; the format's high bits. */
    return (flbas & 0x1f) | (dps & 0x0f) << 5 | ERASE_USER_DATA << 9 | (flbas >> 5 & 0x03) << 12;
}

void nvme_judge_deallocation(const uint8_t namespace[NVME_IDENTIFY_BYTES], DiskTraits *traits)
{
    uint8_t features = namespace[NAMESPACE_DLFEAT];

    traits->unmapped_zero = (features & DLFEAT_READS_AS) == DLFEAT_READS_AS_ZEROES;
    /* The same test as the kernel's, before it asks for deallocation. */
    traits->offload_unmaps &= traits->unmapped_zero && (features & DLFEAT_WRITE_ZEROES_DEALLOCATES);
}

static int send_command(int fd, struct nvme_admin_cmd *command, const char *name, GError **error)
{
    int status = ioctl(fd, NVME_IOCTL_ADMIN_CMD, command);
    int code = status & STATUS_MASK;

    if (status < 0)
        return dw_fail_errno(error, errno, "cannot send NVMe %s", name);
    if (status == 0)
        return 0;
    bool unsupported =
        code == STATUS_INVALID_OPCODE || code == STATUS_INVALID_FIELD || code == STATUS_INVALID_FORMAT;

    return dw_fail(error, unsupported ? EOPNOTSUPP : EIO, "the controller answers %s with status 0x%x", name,
                   (unsigned)code);
}

static int identify(int fd, uint32_t what, uint32_t id, uint8_t answer[NVME_IDENTIFY_BYTES], GError **error)
{
    struct nvme_admin_cmd command = { .opcode = OPCODE_IDENTIFY,
                                      .nsid = id,
                                      .addr = (uintptr_t)answer,
                                      .data_len = NVME_IDENTIFY_BYTES,
                                      .cdw10 = what };

    return send_command(fd, &command, "Identify", error);
}

void nvme_refine_traits(int fd, DiskTraits *traits)
{
    uint8_t namespace[NVME_IDENTIFY_BYTES] = { 0 };
    int id = traits->nvme && traits->discards ? ioctl(fd, NVME_IOCTL_ID) : 0;

    if (id > 0 && identify(fd, IDENTIFY_NAMESPACE, id, namespace, NULL) == 0)
        nvme_judge_deallocation(namespace, traits);
}

/* A partition, or a device-mapper device over a namespace, passes NVMe ioctls
 * on to the whole of it; neither has "nsid" in sysfs. */
int nvme_check_format(int fd, GError **error)
{
    uint8_t controller[NVME_IDENTIFY_BYTES] = { 0 }, list[NVME_IDENTIFY_BYTES] = { 0 };
    g_autoptr(BlockDevice) device = block_device_of_descriptor(fd, error);

    if (!device)
        return -1;
    int id = !device->partition && sysfs_has(device->dir, "nsid") ? ioctl(fd, NVME_IOCTL_ID) : 0;

    if (id <= 0)
        return dw_fail(error, EOPNOTSUPP, "the device is not a whole NVMe namespace");
    if (identify(fd, IDENTIFY_CONTROLLER, 0, controller, error) < 0)
        return -1;
    int which_list = nvme_judge_controller(controller, error);

    if (which_list < 0)
        return -1;
    if (which_list > 0 &&
        (identify(fd, which_list, 0, list, error) < 0 || nvme_judge_namespaces(list, id, error) < 0))
        return -1;
    return id;
}

int nvme_format(int fd, GError **error)
{
    uint8_t namespace[NVME_IDENTIFY_BYTES] = { 0 };
    int id = nvme_check_format(fd, error);

    if (id < 0 || identify(fd, IDENTIFY_NAMESPACE, id, namespace, error) < 0)
        return -1;
    struct nvme_admin_cmd command = { .opcode = OPCODE_FORMAT,
                                      .nsid = id,
                                      .cdw10 = nvme_format_dword(namespace),
                                      .timeout_ms = FORMAT_TIMEOUT_MS };

    return send_command(fd, &command, "Format", error);
}
