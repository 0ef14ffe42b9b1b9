#include "lib/base/call.h"

struct Call {
    gint64 deadline;
    const gint64 *until; /* atomic; may be NULL */
    Call *parent;
    GSList *kept;
    int (*confirm)(void *data, GError **error);
    void *confirm_data;
    int cancelled, committed; /* atomic */
    GMutex mutex;             /* of the flags that are awaited */
    GCond changed;
};

typedef struct {
    void *pointer;
    GDestroyNotify release;
} Kept;

static _Thread_local Call *fence;

Call *call_new(gint64 deadline)
{
    Call *call = g_new0(Call, 1);

    call->deadline = deadline ?: G_MAXINT64;
    g_mutex_init(&call->mutex);
    g_cond_init(&call->changed);
    return call;
}

void call_free(Call *call)
{
    if (!call)
        return;
    for (GSList *link = call->kept; link; link = link->next) {
        Kept *kept = link->data;

        kept->release(kept->pointer);
    }
    g_slist_free_full(call->kept, g_free);
    g_cond_clear(&call->changed);
    g_mutex_clear(&call->mutex);
    g_free(call);
}

void call_on_confirm(Call *call, int (*confirm)(void *data, GError **error), void *data)
{
    call->confirm = confirm;
    call->confirm_data = data;
}

int call_confirm(Call *call, GError **error)
{
    return call->confirm ? call->confirm(call->confirm_data, error) : 0;
}

void call_cancel(Call *call)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&call->mutex);

    g_atomic_int_set(&call->cancelled, true);
    g_cond_broadcast(&call->changed);
}

void call_nest(Call *call, Call *parent)
{
    call->parent = parent;
}

void call_end_at(Call *call, const gint64 *until)
{
    call->until = until;
}

void call_fence_thread(Call *call)
{
    fence = call;
}

bool call_thread_is_fenced_off(void)
{
    return fence && call_check(fence, NULL) < 0;
}

int call_check(Call *call, GError **error)
{
    gint64 until = call->until ? __atomic_load_n(call->until, __ATOMIC_RELAXED) : G_MAXINT64;

    /* guard: csi-abandoned */
    if (g_atomic_int_get(&call->cancelled))
        return grpc_fail(error, GRPC_CANCELLED, "the caller has stopped waiting");
    if (g_get_monotonic_time() >= MIN(call->deadline, until))
        return grpc_fail(error, GRPC_DEADLINE_EXCEEDED, "the time for the call has run out");
    return call->parent ? call_check(call->parent, error) : 0;
}

int call_commit(Call *call, GError **error)
{
    if (!g_atomic_int_get(&call->committed) && call_check(call, error) < 0)
        return -1;
    g_atomic_int_set(&call->committed, true);
    return 0;
}

void *call_keep(Call *call, void *pointer, GDestroyNotify release)
{
    if (pointer)
        call->kept = g_slist_prepend(call->kept, g_memdup2(&(Kept){ pointer, release }, sizeof(Kept)));
    return pointer;
}

int call_wait(Call *call, const bool *flag, unsigned ms, GError **error)
{
    gint64 until = g_get_monotonic_time() + ms * G_TIME_SPAN_MILLISECOND;
    bool committed = g_atomic_int_get(&call->committed);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&call->mutex);

    while (committed || call_check(call, error) == 0) {
        if (flag && *flag)
            return 1;
        if (g_get_monotonic_time() >= until)
            return 0;
        (void)g_cond_wait_until(&call->changed, &call->mutex, committed ? until : MIN(until, call->deadline));
    }
    return -1;
}

void call_signal(Call *call, bool *flag)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&call->mutex);

    *flag = true;
    g_cond_broadcast(&call->changed);
}
