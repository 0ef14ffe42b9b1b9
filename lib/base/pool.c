#include "lib/base/pool.h"

#include "lib/base/locks.h"

struct Pool {
    GPtrArray *connections;
    Locks queue;   /* one key, with as many holders as there are connections */
    GMutex mutex;  /* of `loans` */
    Lock *loans[]; /* for each connection; NULL while it is free */
};

Pool *pool_new(GPtrArray *connections)
{
    Pool *pool = g_malloc0(sizeof(Pool) + connections->len * sizeof(Lock *));

    pool->connections = connections;
    g_mutex_init(&pool->mutex);
    return pool;
}

void pool_free(Pool *pool)
{
    g_ptr_array_unref(pool->connections);
    g_mutex_clear(&pool->mutex);
    g_free(pool);
}

void *pool_take(Pool *pool, Call *call, unsigned patience_ms, GError **error)
{
    unsigned count = pool->connections->len, index = 0;
    g_autoptr(Lock) loan = lock_acquire(&pool->queue, call, "", count, patience_ms, NULL);

    if (call_commit(call, error) < 0)
        return NULL;
    if (!loan) {
        (void)grpc_fail(error, GRPC_UNAVAILABLE, "all %u connections to the server stay busy", count);
        return NULL;
    }
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&pool->mutex);

    while (pool->loans[index])
        index++;
    pool->loans[index] = g_steal_pointer(&loan);
    return pool->connections->pdata[index];
}

void pool_return(Pool *pool, void *connection)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&pool->mutex);
    guint index;

    if (g_ptr_array_find(pool->connections, connection, &index))
        g_clear_pointer(&pool->loans[index], lock_release);
}

void pool_each(Pool *pool, void (*visit)(void *connection))
{
    for (guint i = 0; i < pool->connections->len; i++)
        visit(pool->connections->pdata[i]);
}
