#include "lib/kube/queue.h"

#include "lib/base/backoff.h"
#include "lib/base/work.h"

#define NEVER G_MAXINT64

/* A key that waits or runs. */
typedef struct {
    KubeQueue *queue;
    char *key;
    gint64 due;    /* of its next turn */
    guint64 order; /* among keys that are due together */
    unsigned retries;
    bool running;
    void *task;
} QueueItem;

struct KubeQueue {
    const KubeQueueType *type;
    void *data;
    GHashTable *items; /* by key */
    GTree *waiting;    /* the items that do not run, the next one first */
    guint64 added;
    unsigned running;
    guint timer;
    bool closing;
};

static void item_free(void *data)
{
    g_free(((QueueItem *)data)->key);
    g_free(data);
}

static int compare_turns(const void *first, const void *second)
{
    const QueueItem *a = first, *b = second;

    return (a->due > b->due) - (a->due < b->due) ?: (a->order > b->order) - (a->order < b->order);
}

static QueueItem *next_item(const KubeQueue *queue)
{
    GTreeNode *first = g_tree_node_first(queue->waiting);

    return first ? g_tree_node_key(first) : NULL;
}

static gboolean on_timer(void *data);

static void set_timer(KubeQueue *queue)
{
    const QueueItem *next = next_item(queue);

    g_clear_handle_id(&queue->timer, g_source_remove);
    if (!next || queue->closing || queue->running >= queue->type->workers)
        return;
    gint64 left_ms = (next->due - g_get_monotonic_time() + 999) / 1000;

    queue->timer = g_timeout_add((guint)CLAMP(left_ms, 0, G_MAXINT), on_timer, queue);
}

static void end_turn(QueueItem *item, bool retry)
{
    KubeQueue *queue = item->queue;
    const KubeQueueType *type = queue->type;

    item->retries = retry ? item->retries + 1 : 0;
    if (retry)
        kube_queue_add(queue, item->key,
                       backoff_ms(item->retries, type->first_retry_ms, type->longest_retry_ms) *
                           G_TIME_SPAN_MILLISECOND);
    item->running = false;
    queue->running--;
    if (item->due == NEVER)
        g_hash_table_remove(queue->items, item->key);
    else
        g_tree_insert(queue->waiting, item, NULL);
    set_timer(queue);
}

static void run_task(void *data)
{
    const QueueItem *item = data;

    item->queue->type->run(item->task);
}

static void on_task_done(void *data)
{
    QueueItem *item = data;

    end_turn(item, item->queue->type->finish(item->task));
}

/* One key at a time, so that a long queue does not hold up the main loop. */
static gboolean on_timer(void *data)
{
    static const WorkType work = { run_task, on_task_done, .waits = true };
    KubeQueue *queue = data;
    QueueItem *item = next_item(queue);

    queue->timer = 0;
    if (item->due <= g_get_monotonic_time()) {
        g_tree_remove(queue->waiting, item);
        item->due = NEVER;
        item->running = true;
        queue->running++;
        item->task = queue->type->start(item->key, queue->data);
        if (item->task)
            work_start(&work, item);
        else
            end_turn(item, false);
    }
    set_timer(queue);
    return G_SOURCE_REMOVE;
}

void kube_queue_add(KubeQueue *queue, const char *key, gint64 delay_usec)
{
    QueueItem *item = g_hash_table_lookup(queue->items, key);
    gint64 due = g_get_monotonic_time() + delay_usec;

    if (!item) {
        item = g_new(QueueItem, 1);
        *item = (QueueItem){ queue, g_strdup(key), NEVER };
        g_hash_table_insert(queue->items, item->key, item);
    }
    if (due >= item->due)
        return;
    g_tree_remove(queue->waiting, item);
    item->due = due;
    item->order = ++queue->added;
    if (!item->running)
        g_tree_insert(queue->waiting, item, NULL);
    set_timer(queue);
}

KubeQueue *kube_queue_new(const KubeQueueType *type, void *data)
{
    KubeQueue *queue = g_new(KubeQueue, 1);

    *queue = (KubeQueue){
        .type = type,
        .data = data,
        .items = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, item_free),
        .waiting = g_tree_new(compare_turns),
    };
    return queue;
}

void kube_queue_free(KubeQueue *queue)
{
    if (!queue)
        return;
    queue->closing = true;
    set_timer(queue);
    while (queue->running > 0)
        g_main_context_iteration(NULL, TRUE);
    g_tree_unref(queue->waiting);
    g_hash_table_unref(queue->items);
    g_free(queue);
}
