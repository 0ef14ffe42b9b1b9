#include "lib/block/read_batch.h"

#include <errno.h>
#include <glib.h>
#include <libaio.h>

/* Destroying a context takes the kernel far longer than the reads do, so idle ones are kept. */
static GMutex lock;
static GQueue idle;

static io_context_t take_context(void)
{
    g_mutex_lock(&lock);
    io_context_t context = g_queue_pop_head(&idle);

    g_mutex_unlock(&lock);
    return context || io_setup(DISK_QUEUE_DEPTH, &context) == 0 ? context : NULL;
}

/* Returns how many were read whole. A context that fails is destroyed, and replaced by NULL. */
static size_t read_together(io_context_t *context, struct iocb **requests, size_t count, size_t length)
{
    struct io_event events[DISK_QUEUE_DEPTH];
    size_t whole = 0;

    for (int pending = io_submit(*context, (long)count, requests); pending > 0;) {
        int got = io_getevents(*context, pending, pending, events, NULL);

        if (got < 0 && got != -EINTR) {
            /* This waits for the reads, which must not outlive the buffer. */
            (void)io_destroy(g_steal_pointer(context));
            return 0;
        }
        for (int i = 0; i < got; i++, pending--)
            whole += events[i].res == length;
    }
    return whole;
}

bool read_batch(int fd, const uint64_t *offsets, size_t count, size_t length, uint8_t *buffer)
{
    struct iocb requests[DISK_QUEUE_DEPTH], *list[DISK_QUEUE_DEPTH];
    io_context_t context = take_context();
    bool whole = context != NULL;

    for (size_t first = 0; whole && first < count; first += DISK_QUEUE_DEPTH) {
        size_t some = MIN(count - first, DISK_QUEUE_DEPTH);

        for (size_t i = 0; i < some; i++) {
            list[i] = &requests[i];
            io_prep_pread(list[i], fd, buffer + (first + i) * length, length, (long long)offsets[first + i]);
        }
        whole = read_together(&context, list, some, length) == some;
    }
    if (context) {
        g_mutex_lock(&lock);
        g_queue_push_head(&idle, context);
        g_mutex_unlock(&lock);
    }
    return whole;
}
