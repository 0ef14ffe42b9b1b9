#include "lib/base/locks.h"

struct Lock {
    Locks *locks;
    char *key;
    unsigned holders;
    Call *waiter; /* NULL once it is granted */
    bool granted;
};

static GMutex mutex; /* of every table */

/* Grants the key to as many of the oldest locks on it as each of those allows. */
static void grant(Locks *locks, const char *key)
{
    unsigned count = 0, allowed = LOCK_SHARED;

    for (GList *link = locks->queue.head; link; link = link->next) {
        Lock *lock = link->data;

        if (!g_str_equal(lock->key, key))
            continue;
        allowed = MIN(allowed, lock->holders);
        if (++count > allowed)
            return;
        if (lock->waiter)
            call_signal(g_steal_pointer(&lock->waiter), &lock->granted);
    }
}

/* With the mutex held. */
static Lock *enqueue(Locks *locks, Call *call, const char *key, unsigned holders)
{
    Lock *lock = g_memdup2(&(Lock){ locks, g_strdup(key), holders, call }, sizeof(Lock));

    g_queue_push_tail(&locks->queue, lock);
    grant(locks, key);
    return lock;
}

/* With the mutex held. */
static void dequeue(Lock *lock)
{
    g_queue_remove(&lock->locks->queue, lock);
    grant(lock->locks, lock->key);
    g_free(lock->key);
    g_free(lock);
}

int lock_for_call(Locks *locks, Call *call, const char *kind, const char *name, unsigned holders,
                  GError **error)
{
    g_autofree char *key = g_strconcat(kind, " ", name, NULL);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&mutex);
    Lock *lock = enqueue(locks, call, key, holders);

    /* guard: csi-one-call-per-volume */
    if (!lock->granted) {
        dequeue(lock);
        return grpc_fail(error, GRPC_ABORTED, "another call for %s is still running", key);
    }
    (void)call_keep(call, lock, (GDestroyNotify)lock_release);
    return 0;
}

Lock *lock_acquire(Locks *locks, Call *call, const char *key, unsigned holders, unsigned patience_ms,
                   GError **error)
{
    g_mutex_lock(&mutex);
    g_autoptr(Lock) lock = enqueue(locks, call, key, holders);

    g_mutex_unlock(&mutex);
    int granted = call_wait(call, &lock->granted, patience_ms, error);

    if (granted == 0)
        (void)grpc_fail(error, GRPC_UNAVAILABLE, "earlier changes to %s are still running", key);
    return granted > 0 ? g_steal_pointer(&lock) : NULL;
}

void lock_release(Lock *lock)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&mutex);

    if (lock)
        dequeue(lock);
}
