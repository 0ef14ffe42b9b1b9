#include "lib/block/scsi.h"

#include "lib/block/sysfs.h"

#include <scsi/scsi.h>
#include <scsi/sg.h>
#include <sys/ioctl.h>

#define PAGE_SERIAL 0x80
#define PAGE_IDENTIFICATION 0x83
/* Pages and their designators both begin with four bytes that end in the length of the rest. */
#define HEADER 4
#define ASSOCIATION_MASK 0x30
#define INQUIRY_TIMEOUT_MS 30000

GBytes *scsi_unit_names(const uint8_t *page, size_t length)
{
    GByteArray *names = g_byte_array_new();

    if (length < HEADER)
        return g_byte_array_free_to_bytes(names);
    size_t end = MIN(length, HEADER + ((size_t)page[2] << 8 | page[3]));

    if (page[1] == PAGE_SERIAL)
        return g_byte_array_free_to_bytes(g_byte_array_append(names, page + HEADER, end - HEADER));
    for (size_t at = HEADER; at + HEADER <= end; at += HEADER + page[at + 3])
        if ((page[at + 1] & ASSOCIATION_MASK) == 0)
            g_byte_array_append(names, page + at, MIN(end - at, (size_t)HEADER + page[at + 3]));
    return g_byte_array_free_to_bytes(names);
}

int scsi_serial(const char *disk_dir, char **ret_serial, GError **error)
{
    g_autofree char *page = NULL;
    size_t length = 0;

    if (sysfs_read(disk_dir, "device/vpd_pg80", &page, &length, error) < 0)
        return -1;
    g_autoptr(GBytes) names = scsi_unit_names((const uint8_t *)page, length);
    const char *bytes = g_bytes_get_data(names, &length);
    g_autofree char *serial = length ? g_strndup(bytes, length) : NULL;

    *ret_serial = serial && *g_strstrip(serial) ? g_steal_pointer(&serial) : NULL;
    return 0;
}

static int confirm_page(int fd, const char *disk_dir, uint8_t number, const char *node, GError **error)
{
    g_autofree char *name = g_strdup_printf("device/vpd_pg%x", number);
    g_autofree char *copy = NULL;
    size_t length = 0;

    if (sysfs_read(disk_dir, name, &copy, &length, error) < 0)
        return -1;
    if (length < HEADER)
        return 0;
    /* Some bridges hang on a length that they do not expect, so ask for what the kernel got. */
    g_autofree uint8_t *answer = g_malloc0(length);
    uint8_t command[6] = { INQUIRY, 1, number, length >> 8, length & 0xff, 0 };
    sg_io_hdr_t request = {
        .interface_id = 'S',
        .dxfer_direction = SG_DXFER_FROM_DEV,
        .cmdp = command,
        .cmd_len = sizeof(command),
        .dxferp = answer,
        .dxfer_len = length,
        .timeout = INQUIRY_TIMEOUT_MS,
    };

    if (ioctl(fd, SG_IO, &request) < 0) {
        if (errno == ENOTTY)
            return 0;
        return dw_fail_errno(error, errno, "cannot ask %s for its identity", node);
    }
    if ((request.info & SG_INFO_OK_MASK) != SG_INFO_OK)
        return dw_fail(error, EIO, "%s does not answer when asked for its identity", node);
    g_autoptr(GBytes) before = scsi_unit_names((const uint8_t *)copy, length);
    g_autoptr(GBytes) now = scsi_unit_names(answer, length);

    if (!g_bytes_equal(before, now))
        return dw_fail(error, ESTALE, "%s is no longer the disk that the kernel scanned: rescan it", node);
    return 0;
}

int scsi_confirm(int fd, const char *disk_dir, const char *node, GError **error)
{
    if (confirm_page(fd, disk_dir, PAGE_IDENTIFICATION, node, error) < 0)
        return -1;
    return confirm_page(fd, disk_dir, PAGE_SERIAL, node, error);
}
