#include "lib/block/blank.h"

#include "lib/block/content.h"
#include "lib/block/sysfs.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define END_BYTES (UINT64_C(1) << 20)
#define BUFFER_BYTES (UINT64_C(256) << 10)
/* No device has larger sectors, so offsets that are multiples of this suit direct I/O. */
#define ALIGNMENT (UINT64_C(64) << 10)
#define SAMPLE_BYTES UINT64_C(4096)
/* A multiple of a fingerprint's, so that the samples include those. */
#define STRETCHES 68

typedef struct {
    int fd;
    uint64_t size; /* in whole sectors */
    uint64_t sector;
    uint8_t *buffer;
    int fill; /* the device's first byte; -1 before that is read */
} Reader;

/* 1 if the range is erased, 0 if not, or -1. */
static int is_erased(Reader *reader, uint64_t offset, uint64_t length, GError **error)
{
    for (uint64_t end = MIN(offset + length, reader->size); offset < end;) {
        ssize_t got = pread(reader->fd, reader->buffer, MIN(end - offset, BUFFER_BYTES), (off_t)offset);

        if (got <= 0)
            return dw_fail_errno(error, got < 0 ? errno : EIO, "cannot read it at byte %" PRIu64, offset);
        if (reader->fill < 0)
            reader->fill = reader->buffer[0] == 0xff ? 0xff : 0;
        if (reader->buffer[0] != reader->fill || memcmp(reader->buffer, reader->buffer + 1, got - 1) != 0)
            return 0;
        offset += (uint64_t)got;
    }
    return 1;
}

/* Plain dm-crypt, a database on the raw device and a table that wipefs erased have no signature. */
static int find_data(Reader *reader, char **ret_found, GError **error)
{
    const char *place = "its first MiB";
    int erased = is_erased(reader, 0, END_BYTES, error);

    if (erased > 0) {
        place = "its last MiB";
        erased = is_erased(reader, reader->size - MIN(reader->size, END_BYTES), END_BYTES, error);
    }
    for (unsigned i = 1; erased > 0 && i < STRETCHES; i++) {
        uint64_t offset = reader->size / STRETCHES * i + reader->size % STRETCHES * i / STRETCHES;

        place = "a sample between its ends";
        erased = is_erased(reader, offset - offset % ALIGNMENT, MAX(SAMPLE_BYTES, reader->sector), error);
    }
    if (erased < 0)
        return -1;
    *ret_found = erased ? NULL : g_strconcat(place, " holds data of an unknown kind", NULL);
    return 0;
}

static int read_device(int fd, char **ret_found, GError **error)
{
    g_autofree char *link = descriptor_link(fd);
    dw_autoclose int direct = open(link, O_RDONLY | O_DIRECT | O_CLOEXEC);
    uint64_t size = 0;
    int sector = 0;

    if (direct < 0 || ioctl(direct, BLKGETSIZE64, &size) < 0 || ioctl(direct, BLKSSZGET, &sector) < 0)
        return dw_fail_errno(error, errno, "cannot prepare to read it");
    Reader reader = { direct, size - size % sector, sector, g_aligned_alloc(1, BUFFER_BYTES, ALIGNMENT), -1 };
    int result = find_data(&reader, ret_found, error);

    g_aligned_free(reader.buffer);
    return result;
}

int blank_test(int fd, char **ret_found, char **ret_signature, GError **error)
{
    g_autofree char *signature = NULL;

    if (content_signature(fd, &signature, error) < 0)
        return -1;
    if (signature)
        *ret_found = g_strconcat("it holds ", signature, NULL);
    else if (read_device(fd, ret_found, error) < 0)
        return -1;
    if (ret_signature)
        *ret_signature = g_steal_pointer(&signature);
    return 0;
}
