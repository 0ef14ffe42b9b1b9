#include "cleaner/direct_io.h"

#include "lib/block/read_batch.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libaio.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#define BUFFER_BYTES (4 * IO_PIECE_BYTES)
#define HUGE_PAGE_BYTES (2U << 20)

typedef struct {
    struct iocb request;
    Extent extent;
    uint8_t *buffer;
    bool complete;
    long result; /* bytes, or a negative errno value */
} IoSlot;

struct DirectIo {
    int fd;
    Patterns *patterns;
    io_context_t context; /* NULL if the host has none to give: then one request at a time */
    uint8_t *buffer;
    void (*answered)(void *data);
    void *data;
    IoSlot slots[DISK_QUEUE_DEPTH];
};

/* A ring of slots. They are retired in order, so that what is complete is always a prefix. */
typedef struct {
    DirectIo *io;
    const Transfer *transfer;
    bool writing;
    unsigned depth;
    uint64_t prepared, submitted, retired;
    size_t extent;   /* where the next request begins: in this extent, */
    uint64_t within; /* this far */
} IoQueue;

DirectIo *direct_io_new(int fd, Patterns *patterns)
{
    DirectIo *io = g_new0(DirectIo, 1);

    io->fd = fd;
    io->patterns = patterns;
    io->buffer = g_aligned_alloc(1, BUFFER_BYTES, HUGE_PAGE_BYTES);
    /* Huge pages are cheaper to pin, and make requests of a few segments instead of hundreds. */
    (void)madvise(io->buffer, BUFFER_BYTES, MADV_HUGEPAGE);
    /* A database on the same node may have taken all of fs.aio-max-nr. */
    if (io_setup(DISK_QUEUE_DEPTH, &io->context) < 0)
        io->context = NULL;
    return io;
}

void direct_io_free(DirectIo *io)
{
    if (!io)
        return;
    if (io->context)
        (void)io_destroy(io->context);
    g_aligned_free(io->buffer);
    g_free(io);
}

void direct_io_watch(DirectIo *io, void (*answered)(void *data), void *data)
{
    io->answered = answered;
    io->data = data;
}

static IoSlot *slot_of(const IoQueue *queue, uint64_t number)
{
    return &queue->io->slots[number % queue->depth];
}

static void prepare(IoQueue *queue)
{
    const Transfer *transfer = queue->transfer;
    const Extent *extent = &transfer->extents[queue->extent];
    IoSlot *slot = slot_of(queue, queue->prepared);
    DirectIo *io = queue->io;

    slot->extent.offset = extent->offset + queue->within;
    slot->extent.length = MIN(transfer->piece, extent->length - queue->within);
    slot->buffer = io->buffer + queue->prepared++ % queue->depth * transfer->piece;
    slot->complete = false;
    if (queue->writing && transfer->pattern.kind == PATTERN_ZERO)
        slot->buffer = io->buffer;
    else if (queue->writing)
        pattern_fill(io->patterns, transfer->pattern, slot->extent, slot->buffer);
    (queue->writing ? io_prep_pwrite : io_prep_pread)(&slot->request, io->fd, slot->buffer,
                                                      slot->extent.length, (off_t)slot->extent.offset);
    slot->request.data = slot;
    queue->within += slot->extent.length;
    if (queue->within == extent->length) {
        queue->extent++;
        queue->within = 0;
    }
}

static void run_now(const IoQueue *queue, IoSlot *slot)
{
    int fd = queue->io->fd;
    off_t offset = (off_t)slot->extent.offset;
    ssize_t result = queue->writing ? pwrite(fd, slot->buffer, slot->extent.length, offset)
                                    : pread(fd, slot->buffer, slot->extent.length, offset);

    slot->result = result < 0 ? -errno : result;
    slot->complete = true;
}

static void submit(IoQueue *queue)
{
    while (queue->submitted < queue->prepared) {
        struct iocb *requests[DISK_QUEUE_DEPTH];
        int count = 0;

        for (uint64_t number = queue->submitted; number < queue->prepared; number++)
            requests[count++] = &slot_of(queue, number)->request;
        int taken = queue->io->context ? io_submit(queue->io->context, count, requests) : 0;

        /* What the kernel will not queue, it either does at once or fails with the real cause. */
        if (taken > 0)
            queue->submitted += taken;
        else
            run_now(queue, slot_of(queue, queue->submitted++));
    }
}

static IoSlot *retire(IoQueue *queue)
{
    IoSlot *oldest = slot_of(queue, queue->retired++);

    while (!oldest->complete) {
        struct io_event events[DISK_QUEUE_DEPTH];
        int count = io_getevents(queue->io->context, 1, DISK_QUEUE_DEPTH, events, NULL);

        /* With requests that we cannot wait for, only the end of the process makes the device safe. */
        if (count < 0 && count != -EINTR)
            abort();
        for (int i = 0; i < count; i++) {
            IoSlot *slot = events[i].data;

            slot->result = (long)events[i].res;
            slot->complete = true;
        }
    }
    return oldest;
}

static int examine(const IoQueue *queue, const IoSlot *slot, GError **error)
{
    const Transfer *transfer = queue->transfer;
    Extent extent = slot->extent;

    if (slot->result != (long)extent.length) {
        /* The kernel's EILSEQ is a failed integrity check, which must not pass for leftover data. */
        int errnum = slot->result < 0 && slot->result != -EILSEQ ? (int)-slot->result : EIO;

        return dw_fail_errno(error, errnum, "cannot %s at byte %" PRIu64, queue->writing ? "write" : "read",
                             extent.offset);
    }
    if (!queue->writing) {
        uint64_t same = pattern_match(queue->io->patterns, transfer->pattern, extent, slot->buffer);

        if (same < extent.length)
            return dw_fail(error, EILSEQ, "the block at byte %" PRIu64 " does not read back as %s",
                           extent.offset + same,
                           transfer->pattern.kind == PATTERN_ZERO ? "zeroes" : "it was written");
    }
    return transfer->advanced ? transfer->advanced(extent.offset + extent.length, transfer->data, error) : 0;
}

static int run(DirectIo *io, const Transfer *transfer, bool writing, GError **error)
{
    IoQueue queue = { io, transfer, writing, MIN(DISK_QUEUE_DEPTH, BUFFER_BYTES / transfer->piece) };
    int result = 0;

    g_assert(queue.depth > 0);
    while (result == 0 && (queue.extent < transfer->count || queue.retired < queue.prepared)) {
        bool room = queue.extent < transfer->count && queue.prepared - queue.retired < queue.depth;
        bool ready = queue.retired < queue.submitted && slot_of(&queue, queue.retired)->complete;

        /* Small requests go in batches; a large one goes before the next is filled. */
        if (room && !(ready && transfer->piece < IO_PIECE_BYTES)) {
            prepare(&queue);
            if (transfer->piece == IO_PIECE_BYTES)
                submit(&queue);
            continue;
        }
        submit(&queue);
        result = examine(&queue, retire(&queue), error);
        if (io->answered)
            io->answered(io->data);
    }
    while (queue.retired < queue.submitted)
        (void)retire(&queue);
    return result;
}

int direct_io_write(DirectIo *io, const Transfer *transfer, GError **error)
{
    if (transfer->pattern.kind == PATTERN_ZERO)
        memset(io->buffer, 0, transfer->piece);
    return run(io, transfer, true, error);
}

int direct_io_compare(DirectIo *io, const Transfer *transfer, GError **error)
{
    return run(io, transfer, false, error);
}

int direct_io_flush(DirectIo *io, GError **error)
{
    if (fdatasync(io->fd) < 0)
        return dw_fail_errno(error, errno == EILSEQ ? EIO : errno, "cannot flush the device's cache");
    return 0;
}

int direct_io_erase(int fd, ZeroMechanism mechanism, Extent extent)
{
    uint64_t range[2] = { extent.offset, extent.length };
    int result;

    /* On a block device this is not a discard: it promises zeroes, or fails. Unlike BLKZEROOUT it lets a
     * thin device give the space back. */
    if (mechanism == ZERO_BY_OFFLOAD)
        result = fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)range[0], (off_t)range[1]);
    else
        result = ioctl(fd, mechanism == ZERO_BY_DISCARD ? BLKDISCARD : BLKSECDISCARD, range);
    return result < 0 ? errno : 0;
}
