/* The life of the pools, on the main loop. */
#include "provisioner/drivers/pool/pool.h"

#include "lib/base/text.h"
#include "provisioner/drivers/pool/scrub.h"
#include "provisioner/drivers/pool/upkeep.h"

#define UPKEEP_WORKERS 64
#define CHORE_WORKERS 16
#define HANG_USEC G_TIME_SPAN_MINUTE
#define FIRST_RETRY_MS 2000
#define LONGEST_RETRY_MS 300000
/* udev reports on the disks after each of LVM's writes, so one look serves a burst. */
#define EVENT_DELAY_USEC (2 * G_TIME_SPAN_SECOND)

static Pools *of_process;

Pools *pools_of_process(void)
{
    return of_process;
}

Pool *pools_find(const Pools *pools, const char *name)
{
    for (guint i = 0; i < pools->all->len; i++)
        if (text_equal(((Pool *)pools->all->pdata[i])->name, name))
            return pools->all->pdata[i];
    return NULL;
}

Pool *pools_find_group(const Pools *pools, const char *uuid, Group **ret_group)
{
    for (guint i = 0; i < pools->all->len; i++) {
        Pool *pool = pools->all->pdata[i];

        *ret_group = settings_pool(pools->settings, pool->name) ? groups_find(pool->groups, uuid) : NULL;
        if (*ret_group)
            return pool;
    }
    *ret_group = NULL;
    return NULL;
}

bool pool_hangs(const Pool *pool)
{
    return pool->entered && g_get_monotonic_time() - pool->entered > HANG_USEC;
}

/* NULL if no pool has the volume. */
static KubeQueue *queue_for(Pools *pools, const char *text)
{
    Group *group = NULL;
    VolumeHandle handle;
    POOLS_LOCKED(pools);
    const Pool *pool = handle_parse(text, &handle) ? pools_find_group(pools, handle.group, &group) : NULL;
    const LogicalVolume *volume = pool ? group_volume(group, handle.volume) : NULL;

    return !volume ? NULL : volume_tag(volume, "order") ? pool->erasures : pool->zeroings;
}

static gboolean on_news(void *data)
{
    Pools *pools = data;

    g_mutex_lock(&pools->mutex);
    g_autoptr(GPtrArray) due = pools->due;

    pools->due = g_ptr_array_new_with_free_func(g_free);
    pools->news = 0;
    g_mutex_unlock(&pools->mutex);
    for (guint i = 0; i < due->len; i++) {
        KubeQueue *queue = queue_for(pools, due->pdata[i]);

        if (queue)
            kube_queue_add(queue, due->pdata[i], 0);
    }
    if (call_check(pools->life, NULL) == 0)
        pools->options.changed(pools->options.data);
    return G_SOURCE_REMOVE;
}

void pools_announce(Pools *pools, const char *handle)
{
    if (handle)
        g_ptr_array_add(pools->due, g_strdup(handle));
    pools->news = pools->news ?: g_idle_add(on_news, pools);
}

typedef struct {
    Pools *pools;
    char *key;
    int result;
} PoolsTask;

static void *start_task(const char *key, void *data)
{
    Pools *pools = data;

    return call_check(pools->life, NULL) < 0
               ? NULL
               : g_memdup2(&(PoolsTask){ pools, g_strdup(key) }, sizeof(PoolsTask));
}

static void run_upkeep(void *data)
{
    PoolsTask *task = data;

    task->result = upkeep_run(task->pools, task->key);
}

static void run_chore(void *data)
{
    PoolsTask *task = data;

    task->result = scrub_chore(task->pools, task->key);
}

static bool finish_task(void *data)
{
    g_autofree PoolsTask *task = data;

    g_free(task->key);
    return task->result < 0;
}

static Pool *pool_new(Pools *pools, const char *name)
{
    static const KubeQueueType chores = { start_task,    run_chore,      finish_task,
                                          CHORE_WORKERS, FIRST_RETRY_MS, LONGEST_RETRY_MS };

    return g_memdup2(&(Pool){ g_strdup(name), .stale = true, .zeroings = kube_queue_new(&chores, pools),
                              .erasures = kube_queue_new(&chores, pools), .repair = true },
                     sizeof(Pool));
}

static void pool_free(void *data)
{
    Pool *pool = data;

    g_free(pool->name);
    g_clear_pointer(&pool->groups, g_ptr_array_unref);
    pool_devices_clear(&pool->devices);
    g_free(pool->problem);
    g_free(pool);
}

Pools *pools_new(const PoolsOptions *options, Settings *settings)
{
    static const KubeQueueType upkeep = { start_task,     run_upkeep,     finish_task,
                                          UPKEEP_WORKERS, FIRST_RETRY_MS, LONGEST_RETRY_MS };
    Pools *pools = g_new(Pools, 1);

    *pools =
        (Pools){ *options,
                 call_new(0),
                 .all = g_ptr_array_new_with_free_func(pool_free),
                 .scrubs = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)scrub_free),
                 .due = g_ptr_array_new_with_free_func(g_free),
                 .node_lock = -1 };
    g_mutex_init(&pools->mutex);
    pools->upkeep = kube_queue_new(&upkeep, pools);
    pools_configure(pools, settings);
    return of_process = pools;
}

/* Under the mutex. One that has failed keeps to its back-off, unless `all`. */
static void keep_up(Pools *pools, bool all)
{
    for (guint i = 0; pools->tenanted && i < pools->settings->pools->len; i++) {
        const Pool *pool = pools_find(pools, ((const PoolConfig *)pools->settings->pools->pdata[i])->name);

        if (pool_hangs(pool))
            pools_announce(pools, NULL);
        if (all || !pool->problem)
            kube_queue_add(pools->upkeep, pool->name, 0);
    }
}

void pools_configure(Pools *pools, Settings *settings)
{
    POOLS_LOCKED(pools);
    g_autoptr(Settings) previous = pools->settings;

    pools->settings = settings_ref(settings);
    for (guint i = 0; i < settings->pools->len; i++) {
        const char *name = ((const PoolConfig *)settings->pools->pdata[i])->name;

        if (!pools_find(pools, name))
            g_ptr_array_add(pools->all, pool_new(pools, name));
        g_atomic_int_set(&pools_find(pools, name)->suspect, true);
    }
    keep_up(pools, true);
    pools_announce(pools, NULL);
}

void pools_exclude(Pools *pools, GPtrArray *tenanted)
{
    POOLS_LOCKED(pools);
    g_autoptr(GPtrArray) previous = pools->tenanted;

    pools->tenanted = tenanted;
    if (!previous)
        keep_up(pools, false);
}

void pools_scan(Pools *pools)
{
    POOLS_LOCKED(pools);

    keep_up(pools, false);
}

/* Under the mutex. With 0, whether it has any disk. */
static bool pool_has_disk(const Pool *pool, dev_t devno)
{
    for (guint i = 0; pool->groups && i < pool->groups->len; i++)
        if (!devno || group_disk(pool->groups->pdata[i], devno))
            return true;
    return false;
}

bool pools_have_disk(Pools *pools, dev_t devno)
{
    POOLS_LOCKED(pools);

    for (guint i = 0; i < pools->all->len; i++) {
        const Pool *pool = pools->all->pdata[i];

        if (settings_pool(pools->settings, pool->name) && pool_has_disk(pool, devno))
            return true;
    }
    return false;
}

void pools_device_changed(Pools *pools, dev_t devno)
{
    POOLS_LOCKED(pools);

    for (guint i = 0; pools->tenanted && i < pools->settings->pools->len; i++) {
        Pool *pool = pools_find(pools, ((const PoolConfig *)pools->settings->pools->pdata[i])->name);

        if (pool_has_disk(pool, devno))
            g_atomic_int_set(&pool->suspect, true);
        /* A command that fails causes events too, and they must not cut its back-off short. */
        if (!pool->problem || (!pool->entered && g_get_monotonic_time() - pool->left > EVENT_DELAY_USEC))
            kube_queue_add(pools->upkeep, pool->name, EVENT_DELAY_USEC);
    }
}

void pools_stop(Pools *pools)
{
    call_cancel(pools->life);
}

void pools_free(Pools *pools)
{
    if (!pools)
        return;
    g_clear_pointer(&pools->upkeep, kube_queue_free);
    for (guint i = 0; i < pools->all->len; i++) {
        g_clear_pointer(&((Pool *)pools->all->pdata[i])->zeroings, kube_queue_free);
        g_clear_pointer(&((Pool *)pools->all->pdata[i])->erasures, kube_queue_free);
    }
    of_process = NULL;
    g_clear_handle_id(&pools->news, g_source_remove);
    g_ptr_array_unref(pools->due);
    g_hash_table_unref(pools->scrubs);
    g_ptr_array_unref(pools->all);
    g_clear_pointer(&pools->tenanted, g_ptr_array_unref);
    settings_unref(pools->settings);
    dw_close(&pools->node_lock);
    g_mutex_clear(&pools->mutex);
    call_free(pools->life);
    g_free(pools);
}

char *pools_unready(Pools *pools)
{
    POOLS_LOCKED(pools);

    for (guint i = 0; i < pools->settings->pools->len; i++) {
        const Pool *pool = pools_find(pools, ((const PoolConfig *)pools->settings->pools->pdata[i])->name);

        if (!pool->groups)
            return g_strdup_printf("the pool %s has not been read: %s", pool->name,
                                   pool->problem
                                       ?: pools->tenanted ? "LVM has not answered yet"
                                                          : "it is not known yet which disks are PVs");
    }
    return NULL;
}

char *pools_claim(Pools *pools, const Probe *probe)
{
    g_autofree char *mapper = NULL;
    bool is_member = text_equal(probe->signature, "LVM2_member");
    g_autoptr(GPtrArray) members =
        pools->settings->pools->len > 0 ? devices_of_lvm_near(probe->devno, is_member, &mapper) : NULL;
    POOLS_LOCKED(pools);

    for (guint i = 0; members && members->len > 0 && i < pools->settings->pools->len; i++) {
        const Pool *pool = pools_find(pools, ((const PoolConfig *)pools->settings->pools->pdata[i])->name);

        for (guint k = 0; k < members->len; k++)
            /* guard: pool-holds-unread-members */
            if (!pool->groups || !pool_devices_saw(&pool->devices, members->pdata[k]))
                return g_strdup_printf("it may belong to the pool %s, which has not read it yet", pool->name);
        for (guint k = 0; k < pool->groups->len; k++)
            if (group_needs_device(pool->groups->pdata[k], members, mapper))
                return g_strdup_printf("it belongs to the pool %s", pool->name);
    }
    return NULL;
}
