#include "provisioner/control/loop.h"

#include "provisioner/control/task.h"

#define FIRST_RETRY_MS 1000
#define CONFLICT_RETRY_USEC (50 * G_TIME_SPAN_MILLISECOND)

static bool may_work(const ControlLoop *loop)
{
    return !loop->control->stopping && loop->control->leads[loop->type->role];
}

static void *start_turn(const char *key, void *data)
{
    ControlLoop *loop = data;
    Task *task = may_work(loop) ? task_new(loop, key) : NULL;

    if (task)
        g_hash_table_insert(loop->running, task->key, task);
    return task;
}

static void run_turn(void *data)
{
    Task *task = data;

    call_fence_thread(task->sync.call);
    task->loop->type->run(task);
    call_fence_thread(NULL);
}

static bool finish_turn(void *data)
{
    Task *task = data;
    ControlLoop *loop = task->loop;
    /* Someone else wrote first, or has taken over. Neither is news for the user. */
    bool overtaken = task->error && (kube_error_is(task->error, 409) || kube_sync_over(&task->sync));
    bool failed = task->error && !overtaken;

    if (failed) {
        task_report(task);
        g_hash_table_add(loop->failing, g_strdup(task->key));
    } else if (!overtaken) {
        g_hash_table_remove(loop->failing, task->key);
    }
    if (overtaken || task->again_usec)
        loop_add(loop, task->key, overtaken ? CONFLICT_RETRY_USEC : task->again_usec);
    if (loop->type->periodic_key)
        loop_add(loop, loop->type->periodic_key, loop->control->options.period_usec);
    bool back_off = task->error && !task->again_usec && may_work(loop);

    g_hash_table_remove(loop->running, task->key);
    task_free(task);
    return back_off;
}

ControlLoop *control_loop_new(Control *control, const ControlLoopType *type)
{
    ControlLoop *loop = g_new(ControlLoop, 1);

    *loop = (ControlLoop){
        type,
        control,
        control->options.driver_name,
        { start_turn, run_turn, finish_turn, type->workers, FIRST_RETRY_MS,
          type->longest_retry_seconds * 1000 },
        .running = g_hash_table_new(g_str_hash, g_str_equal),
        .failing = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    loop->queue = kube_queue_new(&loop->queue_type, loop);
    return loop;
}

void control_loop_free(ControlLoop *loop)
{
    kube_queue_free(loop->queue);
    g_hash_table_unref(loop->running);
    g_hash_table_unref(loop->failing);
    g_free(loop);
}

ControlLoop *control_loop_find(const Control *control, const ControlLoopType *type)
{
    for (guint i = 0; i < control->loops->len; i++)
        if (((ControlLoop *)control->loops->pdata[i])->type == type)
            return control->loops->pdata[i];
    return NULL;
}

void loop_add(ControlLoop *loop, const char *key, gint64 delay_usec)
{
    if (key && may_work(loop))
        kube_queue_add(loop->queue, key, delay_usec);
}

void loop_add_object(ControlLoop *loop, json_object *object)
{
    g_autofree char *key = kube_cache_key(object);

    loop_add(loop, key, 0);
}

void loop_retry(ControlLoop *loop, gint64 delay_usec)
{
    GHashTableIter each;
    void *key = NULL;

    for (g_hash_table_iter_init(&each, loop->failing); g_hash_table_iter_next(&each, &key, NULL);)
        loop_add(loop, key, delay_usec);
}

typedef struct {
    ControlLoop *loop;
    ObjectKind kind;
} Replay;

static void show(json_object *object, void *data)
{
    const Replay *replay = data;

    replay->loop->type->notice(replay->loop, replay->kind, NULL, object);
}

void loop_replay(ControlLoop *loop, ObjectKind kind)
{
    const KubeCache *cache = loop->control->watches[kind].cache;

    if (cache && loop->type->notice)
        kube_cache_each(cache, show, &(Replay){ loop, kind });
}

void loop_interrupt(ControlLoop *loop, const char *key)
{
    GHashTableIter each;
    void *task = NULL;

    for (g_hash_table_iter_init(&each, loop->running); g_hash_table_iter_next(&each, NULL, &task);)
        if (!key || g_str_equal(key, ((Task *)task)->key))
            call_cancel(((Task *)task)->sync.call);
}
