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
    return context || io_setup(READ_BATCH_MAX, &context) == 0 ? context : NULL;
}

bool read_batch(int fd, const uint64_t *offsets, size_t count, size_t length, uint8_t *buffer)
{
    struct iocb requests[READ_BATCH_MAX], *list[READ_BATCH_MAX];
    struct io_event events[READ_BATCH_MAX];
    io_context_t context = count <= READ_BATCH_MAX ? take_context() : NULL;
    size_t whole = 0;

    if (!context)
        return false;
    for (size_t i = 0; i < count; i++) {
        list[i] = &requests[i];
        io_prep_pread(list[i], fd, buffer + i * length, length, (long long)offsets[i]);
    }
    for (int pending = io_submit(context, (long)count, list); pending > 0;) {
        int got = io_getevents(context, pending, pending, events, NULL);

        if (got < 0 && got != -EINTR) {
            /* This waits for the reads, which must not outlive the buffer. */
            (void)io_destroy(context);
            return false;
        }
        for (int i = 0; i < got; i++, pending--)
            whole += events[i].res == length;
    }
    g_mutex_lock(&lock);
    g_queue_push_head(&idle, context);
    g_mutex_unlock(&lock);
    return whole == count;
}
