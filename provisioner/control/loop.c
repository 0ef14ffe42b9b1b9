#include "provisioner/control/loop.h"

#include "lib/base/backoff.h"
#include "provisioner/control/task.h"

#define FIRST_RETRY_MS 1000
#define CONFLICT_RETRY_USEC (50 * G_TIME_SPAN_MILLISECOND)
#define PAUSE_USEC (200 * G_TIME_SPAN_MILLISECOND)

typedef struct {
    unsigned count; /* in a row */
    bool asked;     /* the last turn got as far as the server */
} Failure;

static bool may_work(const ControlLoop *loop)
{
    return !loop->control->stopping && loop->control->leads[loop->type->role];
}

static unsigned count_turns(const ControlLoop *loop, const char *group)
{
    GHashTableIter each;
    void *task = NULL;
    unsigned count = 0;

    for (g_hash_table_iter_init(&each, loop->running); g_hash_table_iter_next(&each, NULL, &task);)
        count += g_strcmp0(((Task *)task)->group, group) == 0;
    return count;
}

static void free_keys(void *keys)
{
    g_queue_free_full(keys, g_free);
}

static void park(ControlLoop *loop, const char *group, const char *key)
{
    if (!g_hash_table_contains(loop->parked, group))
        g_hash_table_insert(loop->parked, g_strdup(group), g_queue_new());
    GQueue *keys = g_hash_table_lookup(loop->parked, group);

    if (!g_queue_find_custom(keys, key, (GCompareFunc)strcmp))
        g_queue_push_tail(keys, g_strdup(key));
}

/* The first key may have gone or be running again, so the group's last turn lets all of them go. */
static void unpark(ControlLoop *loop, const char *group)
{
    GQueue *keys = group ? g_hash_table_lookup(loop->parked, group) : NULL;
    unsigned count = keys && count_turns(loop, group) == 0 ? keys->length : keys != NULL;

    for (; count > 0; count--) {
        g_autofree char *key = g_queue_pop_head(keys);

        loop_add(loop, key, 0);
    }
    if (keys && keys->length == 0)
        g_hash_table_remove(loop->parked, group);
}

static void *start_turn(const char *key, void *data)
{
    ControlLoop *loop = data;
    const Control *control = loop->control;
    const ControlLoopType *type = loop->type;
    g_autoptr(json_object) object =
        type->group ? kube_cache_get(control->watches[type->grouped].cache, key) : NULL;
    const char *group = object ? type->group(object) : NULL;
    unsigned most = type->role == ROLE_PROVISIONER ? control->options.csi->driver->most_per_class : 0;

    if (control->paused)
        loop_add(loop, key, PAUSE_USEC);
    if (control->paused || !may_work(loop))
        return NULL;
    if (group && count_turns(loop, group) >= (most ?: type->workers / 2)) {
        park(loop, group, key);
        return NULL;
    }
    Task *task = task_new(loop, key);

    task->group = g_strdup(group);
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

/* The back-off is counted here and not by the queue, which forgets it for a key that is parked. */
static gint64 note_failure(ControlLoop *loop, const Task *task)
{
    const Failure *earlier = g_hash_table_lookup(loop->failing, task->key);
    Failure failure = { earlier ? earlier->count + 1 : 1, task->method != NULL };

    g_hash_table_insert(loop->failing, g_strdup(task->key), g_memdup2(&failure, sizeof failure));
    return backoff_ms(failure.count, FIRST_RETRY_MS, loop->type->longest_retry_seconds * 1000) *
           G_TIME_SPAN_MILLISECOND;
}

static bool finish_turn(void *data)
{
    Task *task = data;
    ControlLoop *loop = task->loop;
    gint64 again = task->again_usec;

    if (!task->error) {
        g_hash_table_remove(loop->failing, task->key);
    } else if (kube_error_is(task->error, 409) || kube_sync_over(&task->sync)) {
        /* Someone else wrote first, or has taken over. Neither is news for the user. */
        again = CONFLICT_RETRY_USEC;
    } else {
        gint64 back_off = note_failure(loop, task);

        task_report(task);
        again = again ?: back_off;
    }
    if (again)
        loop_add(loop, task->key, again);
    loop_add(loop, loop->type->periodic_key, loop->control->options.period_usec);
    g_hash_table_remove(loop->running, task->key);
    unpark(loop, task->group);
    task_free(task);
    return false;
}

ControlLoop *control_loop_new(Control *control, const ControlLoopType *type)
{
    ControlLoop *loop = g_new(ControlLoop, 1);

    *loop = (ControlLoop){
        type,
        control,
        control->options.driver_name,
        { start_turn, run_turn, finish_turn, type->workers },
        .running = g_hash_table_new(g_str_hash, g_str_equal),
        .failing = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
        .parked = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_keys),
    };
    loop->queue = kube_queue_new(&loop->queue_type, loop);
    return loop;
}

void control_loop_free(ControlLoop *loop)
{
    kube_queue_free(loop->queue);
    g_hash_table_unref(loop->running);
    g_hash_table_unref(loop->failing);
    g_hash_table_unref(loop->parked);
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

void loop_retry(ControlLoop *loop, gint64 delay_usec, bool all)
{
    GHashTableIter each;
    void *key = NULL, *failure = NULL;

    for (g_hash_table_iter_init(&each, loop->failing); g_hash_table_iter_next(&each, &key, &failure);)
        if (all || !((Failure *)failure)->asked)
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
