#include "provisioner/transports/iscsi/target_lock.h"

#include "lib/base/locks.h"
#include "lib/iscsi/cause.h"

#include <string.h>

#define PATIENCE_MS 120000
#define SHORT_PATIENCE_MS 5000

struct TargetLock {
    char *target;
    bool everywhere;
    Call *call;       /* keeps the locks */
    GHashTable *held; /* the keys of those at portals */
};

static Locks targets, logins;

static int take(TargetLock *lock, Locks *table, const char *key, unsigned holders, unsigned patience_ms,
                GError **error)
{
    Lock *taken = lock_acquire(table, lock->call, key, holders, patience_ms, NULL);

    if (!call_keep(lock->call, taken, (GDestroyNotify)lock_release))
        return lun_fail(error, LUN_ERROR_TIMEOUT, "an earlier change to %s has not ended within %u s", key,
                        patience_ms / 1000);
    return 0;
}

static int take_portal(TargetLock *lock, const char *portal, unsigned patience_ms, GError **error)
{
    g_autofree char *key = g_strconcat(lock->target, " at ", portal, NULL);

    if (lock->everywhere || g_hash_table_contains(lock->held, key))
        return 0;
    if (take(lock, &targets, key, LOCK_EXCLUSIVE, patience_ms, error) < 0)
        return -1;
    g_hash_table_add(lock->held, g_steal_pointer(&key));
    return 0;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

TargetLock *target_lock(const char *target, GPtrArray *portals, GError **error)
{
    g_autoptr(TargetLock) lock = g_new(TargetLock, 1);

    *lock = (TargetLock){ g_ascii_strdown(target, -1), !portals, call_new(0),
                          g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL) };
    if (take(lock, &targets, lock->target, portals ? LOCK_SHARED : LOCK_EXCLUSIVE, PATIENCE_MS, error) < 0)
        return NULL;
    if (portals)
        g_ptr_array_sort(portals, compare_names);
    for (guint i = 0; portals && i < portals->len; i++)
        if (take_portal(lock, portals->pdata[i], PATIENCE_MS, error) < 0)
            return NULL;
    return g_steal_pointer(&lock);
}

void target_lock_await_turn(TargetLock *lock)
{
    (void)take(lock, &logins, lock->target, LOCK_EXCLUSIVE, SHORT_PATIENCE_MS, NULL);
}

int target_lock_extend(TargetLock *lock, const char *portal, GError **error)
{
    return take_portal(lock, portal, SHORT_PATIENCE_MS, error);
}

void target_unlock(TargetLock *lock)
{
    if (!lock)
        return;
    call_free(lock->call);
    g_hash_table_unref(lock->held);
    g_free(lock->target);
    g_free(lock);
}
