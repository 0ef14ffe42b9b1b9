#include "lib/iscsi/reserved.h"

#include <glib.h>

static GMutex lock;
static GHashTable *targets; /* by owner */

void target_reserve(const char *owner, const char *target)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&lock);

    if (!targets)
        targets = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    if (target)
        (void)g_hash_table_insert(targets, g_strdup(owner), g_strdup(target));
    else
        (void)g_hash_table_remove(targets, owner);
}

static gboolean has_target(void *owner G_GNUC_UNUSED, void *target, void *wanted)
{
    return g_ascii_strcasecmp(target, wanted) == 0;
}

bool target_is_reserved(const char *target)
{
    g_autoptr(GMutexLocker) locker G_GNUC_UNUSED = g_mutex_locker_new(&lock);

    return targets && g_hash_table_find(targets, has_target, (void *)target);
}
