#include "lib/base/work.h"

#define BASE_THREADS 4
#define STUCK_MS 200

typedef struct {
    const WorkType *type;
    void *data;
    GList link;
    guint64 serial;
    gint running; /* atomic */
    unsigned ticks;
    bool reported;
} Work;

static GThreadPool *pool;
static GQueue pending = G_QUEUE_INIT;
static guint ticker;
static guint64 started;

static gboolean finish(void *data)
{
    g_autofree Work *work = data;

    g_queue_unlink(&pending, &work->link);
    work->type->done(work->data);
    return G_SOURCE_REMOVE;
}

static void run(void *data, void *unused G_GNUC_UNUSED)
{
    Work *work = data;

    g_atomic_int_set(&work->running, 1);
    work->type->run(work->data);
    g_atomic_int_set(&work->running, 0);
    g_idle_add_full(G_PRIORITY_DEFAULT, finish, work, NULL);
}

static gboolean tick(void *unused G_GNUC_UNUSED)
{
    int stuck = 0;

    for (GList *link = pending.head; link; link = link->next) {
        Work *work = link->data;

        if (!g_atomic_int_get(&work->running) || work->ticks++ == 0)
            continue;
        stuck++;
        if (work->type->late && !work->reported && (work->ticks - 1) * STUCK_MS >= work->type->deadline_ms) {
            work->reported = true;
            work->type->late(work->data);
        }
    }
    (void)g_thread_pool_set_max_threads(pool, BASE_THREADS + stuck, NULL);
    if (pending.length > 0)
        return G_SOURCE_CONTINUE;
    ticker = 0;
    return G_SOURCE_REMOVE;
}

static int compare_turns(const void *first, const void *second, void *unused G_GNUC_UNUSED)
{
    const Work *a = first, *b = second;

    return (a->type->bulk - b->type->bulk) ?: (a->serial > b->serial) - (a->serial < b->serial);
}

void work_start(const WorkType *type, void *data)
{
    Work *work = g_new(Work, 1);

    *work = (Work){ .type = type, .data = data, .link.data = work, .serial = started++ };
    if (!pool) {
        pool = g_thread_pool_new(run, NULL, BASE_THREADS, FALSE, NULL);
        g_thread_pool_set_sort_function(pool, compare_turns, NULL);
    }
    if (!ticker)
        ticker = g_timeout_add(STUCK_MS, tick, NULL);
    g_queue_push_tail_link(&pending, &work->link);
    (void)g_thread_pool_push(pool, work, NULL);
}

unsigned work_pending(void)
{
    return pending.length;
}
