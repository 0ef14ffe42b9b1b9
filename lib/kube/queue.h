/* Work by key, on worker threads. A key is never worked on twice at once. However often it is added while it
 * waits, it runs once; one that is added while it runs, runs again afterwards. Keys run in the order in which
 * they become due. Main loop only. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct KubeQueue KubeQueue;

/* `start` and `finish` may add keys. */
typedef struct {
    /* On the main loop: gathers what the work needs, as from caches. NULL if there is nothing to do. */
    void *(*start)(const char *key, void *data);
    /* On a worker thread. It may block, and use sync.h. */
    void (*run)(void *task);
    /* On the main loop: disposes of the task. Returns true to have the key run again after a back-off, which
     * doubles until a turn ends without one. */
    bool (*finish)(void *task);

    unsigned workers; /* how many keys may run at once */
    unsigned first_retry_ms;
    unsigned longest_retry_ms;
} KubeQueueType;

/* Borrows `type`. */
KubeQueue *kube_queue_new(const KubeQueueType *type, void *data);
/* Starts nothing more, and runs the main loop until what has started is finished, so interrupt that first.
 * Not from a callback of the loop. */
void kube_queue_free(KubeQueue *queue);

/* Has the key run after that delay, or sooner if it is due sooner already. That cuts a back-off short. */
void kube_queue_add(KubeQueue *queue, const char *key, gint64 delay_usec);
