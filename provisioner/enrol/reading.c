#include "provisioner/enrol/reading.h"

#include "lib/block/content.h"
#include "lib/block/probe.h"
#include "lib/block/usage.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define END_BYTES (1 << 20)
#define CHUNK_BYTES (64 << 10) /* also the largest logical block */

/* Fails with ENOTEMPTY unless the range is all zeroes, or all ones as erased flash may be. */
static int check_erased(int fd, off_t start, off_t end, const char *which, GError **error)
{
    unsigned char *chunk = g_aligned_alloc(1, CHUNK_BYTES, CHUNK_BYTES);
    unsigned char fill = 0;
    int result = 0;

    for (off_t at = start; at < end && result == 0; at += CHUNK_BYTES) {
        ssize_t length = MIN(CHUNK_BYTES, end - at);
        ssize_t got = pread(fd, chunk, length, at);

        if (got != length) {
            result = dw_fail(error, got < 0 ? errno : EIO, "cannot read its %s MiB", which);
            break;
        }
        if (at == start && chunk[0] == 0xff)
            fill = 0xff;
        if (chunk[0] != fill || memcmp(chunk, chunk + 1, length - 1) != 0)
            result = dw_refuse(error, ENOTEMPTY, "its %s MiB holds data of an unknown kind", which);
    }
    g_aligned_free(chunk);
    return result;
}

static int check_blank(int fd, GError **error)
{
    g_autofree char *signature = NULL;

    if (content_signature(fd, &signature, error) < 0)
        return -1;
    if (signature)
        return dw_refuse(error, ENOTEMPTY, "it holds %s", signature);

    /* Plain dm-crypt, a database on the raw device and a table that wipefs erased have no signature. */
    off_t size = lseek(fd, 0, SEEK_END);

    if (size < 0 || fcntl(fd, F_SETFL, O_DIRECT) < 0)
        return dw_fail(error, errno, "cannot prepare to read it");
    if (check_erased(fd, 0, MIN(size, END_BYTES), "first", error) < 0)
        return -1;
    return check_erased(fd, MAX(size - END_BYTES, 0), size, "last", error);
}

static ReadingKind examine(Host *host, const char *node, const Identity *identity, GError **error)
{
    g_autoptr(Probe) probe = probe_entry(host, node, PROBE_HEALTH);

    if (probe->kind != PROBE_DEVICE) {
        dw_refuse(error, ENODEV, "%s", probe->problem ? probe->problem : "it is not a block device");
        return READING_UNREAD;
    }
    if (probe->health.failing) {
        dw_refuse(error, EIO, "it is failing: %s", probe->health.failing);
        return READING_UNREAD;
    }
    dw_autoclose int fd = usage_claim_device(host, node, O_RDONLY, error);

    if (fd < 0 || identity_verify(fd, identity, error) < 0)
        return READING_UNREAD;
    return check_blank(fd, error) < 0 ? READING_REFUSED : READING_BLANK;
}

Reading *reading_take(Host *host, const char *node, const Identity *identity)
{
    g_autoptr(GError) error = NULL;
    Reading *reading = g_new0(Reading, 1);

    reading->kind = examine(host, node, identity, &error);
    if (error)
        reading->reason = g_strdup(error->message);
    return reading;
}

void reading_free(Reading *reading)
{
    if (!reading)
        return;
    g_free(reading->reason);
    g_free(reading);
}
