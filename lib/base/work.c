#include "lib/base/work.h"

#include <string.h>
#include <unistd.h>

#define BASE_THREADS 4
#define STUCK (200 * G_TIME_SPAN_MILLISECOND)
#define TICK (40 * G_TIME_SPAN_MILLISECOND)
#define NEVER G_MAXINT64

typedef enum {
    WORK_QUEUED,
    WORK_RUNNING,
    WORK_RETURNED,
} WorkStage;

typedef struct {
    const WorkType *type;
    void *data;
    GList link;
    guint64 serial;
    gint stage; /* atomic; the next two are set before it is WORK_RUNNING */
    gint64 began;
    pid_t thread;
    bool stuck, reported, delivered;
} Work;

static GThreadPool *pool, *unlimited_pool;
static GQueue pending = G_QUEUE_INIT;
static GSource *ticker;
static guint64 started;
static unsigned written_off;
static gint returned; /* atomic: some call has, since the last tick */

static void tick_soon(void)
{
    gint64 planned = g_source_get_ready_time(ticker), soon = g_get_monotonic_time() + TICK;

    if (planned < 0 || planned > soon)
        g_source_set_ready_time(ticker, soon);
}

static void deliver(Work *work)
{
    g_queue_unlink(&pending, &work->link);
    work->delivered = true;
    written_off -= work->reported && work->type->expendable;
    if (work->stuck)
        tick_soon();
    work->type->done(work->data);
}

static gboolean finish(void *data)
{
    g_autofree Work *work = data;

    if (!work->delivered)
        deliver(work);
    return G_SOURCE_REMOVE;
}

static void run(void *data, void *unused G_GNUC_UNUSED)
{
    Work *work = data;

    work->began = g_get_monotonic_time();
    work->thread = gettid();
    g_atomic_int_set(&work->stage, WORK_RUNNING);
    work->type->run(work->data);
    g_atomic_int_set(&returned, 1);
    g_atomic_int_set(&work->stage, WORK_RETURNED);
    g_idle_add_full(G_PRIORITY_DEFAULT, finish, work, NULL);
}

/* Then the others may only be waiting for a lock that it holds, and more threads would not help. */
static bool bulk_work_wants_cpu(void)
{
    for (GList *link = pending.head; link; link = link->next) {
        Work *work = link->data;

        if (!work->type->bulk || work->reported || g_atomic_int_get(&work->stage) != WORK_RUNNING)
            continue;
        g_autofree char *path = g_strdup_printf("/proc/self/task/%d/stat", (int)work->thread);
        g_autofree char *text = NULL;

        if (g_file_get_contents(path, &text, NULL, NULL) && strstr(text, ") R "))
            return true;
    }
    return false;
}

/* Returns when the call, which is running, needs the next look. */
static gint64 review(Work *work, gint64 now)
{
    gint64 deadline = work->began + work->type->deadline_ms * G_TIME_SPAN_MILLISECOND;
    bool timed = work->type->late || work->type->expendable;

    work->stuck = now >= work->began + STUCK;
    if (timed && !work->reported && now >= deadline) {
        work->reported = true;
        written_off += work->type->expendable;
        if (work->type->late)
            work->type->late(work->data);
    }
    return MIN(work->stuck ? NEVER : work->began + STUCK, timed && !work->reported ? deadline : NEVER);
}

static gboolean tick(GSource *source, GSourceFunc callback G_GNUC_UNUSED, void *data G_GNUC_UNUSED)
{
    gint64 now = g_get_monotonic_time(), next = NEVER;
    bool progress = g_atomic_int_and((guint *)&returned, 0);
    int queued = 0, running = 0, stuck = 0;

    for (GList *link = pending.head; link; link = link->next) {
        Work *work = link->data;
        WorkStage stage = g_atomic_int_get(&work->stage);
        gint64 due = stage == WORK_RUNNING ? review(work, now) : NEVER;

        next = MIN(next, due);
        queued += stage == WORK_QUEUED;
        running += stage == WORK_RUNNING;
        stuck += stage == WORK_RUNNING && work->stuck;
    }
    /* While every thread is blocked their number doubles, since what waits may hang as well. */
    bool jammed = queued > 0 && !progress && !bulk_work_wants_cpu();

    (void)g_thread_pool_set_max_threads(pool, MAX(BASE_THREADS + stuck, jammed ? 2 * running : 0), NULL);
    g_source_set_ready_time(source, queued > 0 ? now + TICK : next == NEVER ? -1 : MAX(next, now + TICK));
    return G_SOURCE_CONTINUE;
}

static int compare_turns(const void *first, const void *second, void *unused G_GNUC_UNUSED)
{
    const Work *a = first, *b = second;

    return (a->type->bulk - b->type->bulk) ?: (a->serial > b->serial) - (a->serial < b->serial);
}

void work_start(const WorkType *type, void *data)
{
    static GSourceFuncs ticker_funcs = { .dispatch = tick };
    Work *work = g_new(Work, 1);

    *work = (Work){ .type = type, .data = data, .link.data = work, .serial = started++ };
    if (!pool) {
        pool = g_thread_pool_new(run, NULL, BASE_THREADS, FALSE, NULL);
        unlimited_pool = g_thread_pool_new(run, NULL, -1, FALSE, NULL);
        g_thread_pool_set_sort_function(pool, compare_turns, NULL);
        ticker = g_source_new(&ticker_funcs, sizeof(GSource));
        g_source_attach(ticker, NULL);
    }
    tick_soon();
    g_queue_push_tail_link(&pending, &work->link);
    (void)g_thread_pool_push(type->waits ? unlimited_pool : pool, work, NULL);
}

unsigned work_pending(void)
{
    return pending.length - written_off;
}

bool work_finish(const WorkType *type, gint64 until)
{
    for (;; g_usleep(G_TIME_SPAN_MILLISECOND)) {
        gint64 now = g_get_monotonic_time();
        bool waiting = false;

        for (GList *link = pending.head; link;) {
            Work *work = link->data;
            bool ready = work->type == type && g_atomic_int_get(&work->stage) == WORK_RETURNED;

            waiting |= work->type == type && !ready;
            if (ready)
                deliver(work);
            link = ready ? pending.head : link->next;
        }
        if (!waiting || now >= until)
            return !waiting;
        gint64 due = g_source_get_ready_time(ticker);

        if (due >= 0 && due <= now)
            (void)tick(ticker, NULL, NULL);
    }
}
