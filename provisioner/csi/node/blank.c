#include "provisioner/csi/node/blank.h"

#include "lib/base/text.h"
#include "lib/block/usage.h"

#include <fcntl.h>
#include <string.h>

#define CHUNK (UINT64_C(256) << 10)
/* The last place of a LUKS2 header is at 4 MiB, and RAID firmware keeps within 2 MiB of the end. */
#define HEAD_BYTES ((UINT64_C(4) << 20) + CHUNK)
#define TAIL_BYTES (UINT64_C(2) << 20)
#define SECTOR 4096

int blank_probe(const Task *task, Content *ret_content, GError **error)
{
    if (content_identify(task_top(task)->fd, ret_content, error) == 0)
        return 0;
    g_prefix_error(error, "%s: ", task_top(task)->device->node);
    return -1;
}

static int read_range(const OpenDevice *opened, uint64_t from, uint64_t to, bool *zero, GError **error)
{
    for (; from < to; from += CHUNK) {
        size_t length = MIN(CHUNK, to - from);
        g_autofree uint8_t *bytes = open_device_read(opened, from, length, error);

        if (!bytes)
            return -1;
        if (bytes[0] || memcmp(bytes, bytes + 1, length - 1) != 0)
            *zero = false;
    }
    return 0;
}

/* libblkid takes a read that ends early, as one does before a bad sector, for "no signature". Returns 1 if
 * both ends are zero. */
static int read_ends(const OpenDevice *opened, GError **error)
{
    uint64_t size = open_device_size(opened) / SECTOR * SECTOR;
    bool zero = true;

    if (size == 0)
        return grpc_fail(error, GRPC_UNAVAILABLE, "%s has no size", opened->device->node);
    if (read_range(opened, 0, MIN(size, HEAD_BYTES), &zero, error) < 0 ||
        read_range(opened, size - MIN(size, TAIL_BYTES), size, &zero, error) < 0)
        return -1;
    return zero;
}

bool blank_ends_are_zero(const OpenDevice *opened)
{
    return read_ends(opened, NULL) == 1;
}

static int confirm(const Task *task, const Content *seen, GError **error)
{
    const OpenDevice *top = task_top(task);
    g_autoptr(Host) host = host_new();
    g_auto(Content) now = { 0 };
    g_autoptr(GError) busy = NULL;
    /* It ends with this function, since mkfs takes the claim itself. */
    dw_autoclose int claim = usage_claim_device(host, top->device->node, O_RDONLY, &busy);

    /* guard: csi-unused */
    if (claim < 0)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "%s", busy->message);
    /* guard: csi-readable */
    if (read_ends(top, error) < 0)
        return -1;
    /* An error that has passed since may have hidden a signature from the first look. */
    if (blank_probe(task, &now, error) < 0)
        return -1;
    if (!text_equal(now.signature, seen->signature) || !text_equal(now.uuid, seen->uuid))
        return grpc_fail(error, GRPC_UNAVAILABLE, "%s changed while it was examined", top->device->node);
    return task->driver->node->verify(&task->volume, task->disk->device->devno, error);
}

int blank_confirm(const Task *task, const Content *seen, GError **error)
{
    if (confirm(task, seen, error) == 0)
        return 0;
    g_prefix_error(error, "not formatting the volume: ");
    return -1;
}
