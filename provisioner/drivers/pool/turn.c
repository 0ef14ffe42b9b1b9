/* Turns at a pool, and the commands that change one of its volumes. */
#include "provisioner/drivers/pool/pool.h"

#include "lib/base/text.h"
#include "provisioner/local/state_dirs.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>

#define TURN_PATIENCE_USEC (2 * G_TIME_SPAN_MINUTE)
#define START_PATIENCE_USEC (20 * G_TIME_SPAN_SECOND)
#define PAUSE_MS 100
/* A waiter loses its place in the queue at each look at its call. */
#define LOCK_LOOK_MS 5000

int pools_check(Pools *pools, Call *call, GError **error)
{
    if (call_check(pools->life, NULL) < 0)
        return grpc_fail(error, GRPC_UNAVAILABLE, "the agent is stopping");
    return call_check(call, error);
}

Lock *pools_lock(Pools *pools, Call *call, const char *key, unsigned holders, gint64 patience_usec,
                 GError **error)
{
    gint64 began = g_get_monotonic_time();

    while (pools_check(pools, call, error) == 0) {
        g_autoptr(Lock) lock = lock_acquire(&pools->locks, call, key, holders, LOCK_LOOK_MS, NULL);

        if (lock)
            return pools_check(pools, call, error) == 0 ? g_steal_pointer(&lock) : NULL;
        if (patience_usec && g_get_monotonic_time() - began >= patience_usec) {
            (void)grpc_fail(error, GRPC_UNAVAILABLE, "the %s is busy, or one of its disks does not answer",
                            key);
            break;
        }
    }
    return NULL;
}

void turn_leave(PoolTurn *turn)
{
    if (turn->lock) {
        POOLS_LOCKED(turn->pools);

        turn->pool->entered = 0;
        turn->pool->left = g_get_monotonic_time();
    }
    lock_release(turn->lock);
    settings_unref(turn->settings);
    *turn = (PoolTurn){ 0 };
}

static void reselect(PoolTurn *turn)
{
    turn->group = groups_find(turn->pool->groups, turn->selected.group);
    turn->volume = group_volume(turn->group, turn->selected.volume);
}

void turn_select(PoolTurn *turn, const Group *group, const char *volume)
{
    VolumeHandle selected = { 0 };

    (void)g_strlcpy(selected.group, group ? group->uuid : "", sizeof(selected.group));
    (void)g_strlcpy(selected.volume, volume ?: "", sizeof(selected.volume));
    turn->selected = selected;
    reselect(turn);
}

/* Two agents on a node would each take their own memory of a volume for the truth. */
static int lock_node(const PoolTurn *turn, GError **error)
{
    Pools *pools = turn->pools;
    g_autofree char *dir = g_build_filename(turn->settings->kubelet_dir, "plugins", POOL_DRIVER, NULL);

    if (g_atomic_int_get(&pools->node_lock) >= 0)
        return 0;
    if (access(turn->settings->kubelet_dir, F_OK) < 0 || g_mkdir_with_parents(dir, 0750) < 0)
        return dw_fail_errno(error, errno, "cannot use the kubelet's directory %s (kubeletDir)",
                             turn->settings->kubelet_dir);
    dw_autoclose int fd = open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    POOLS_LOCKED(pools);

    if (pools->node_lock >= 0)
        return 0;
    if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0)
        return errno == EWOULDBLOCK ? dw_fail(error, EBUSY, "another agent serves this node's pools")
                                    : dw_fail_errno(error, errno, "cannot lock %s", dir);
    g_atomic_int_set(&pools->node_lock, g_steal_fd(&fd));
    return 0;
}

PoolDevices turn_find_devices(const PoolTurn *turn, const char *also)
{
    g_autoptr(GString) known = g_string_new(also);
    const GPtrArray *groups = turn->pool->groups;

    for (guint i = 0; groups && i < groups->len; i++) {
        const GPtrArray *disks = ((const Group *)groups->pdata[i])->disks;

        for (guint k = 0; k < disks->len; k++)
            g_string_append_printf(known, ",%s", ((const GroupDisk *)disks->pdata[k])->node ?: "");
    }
    g_mutex_lock(&turn->pools->mutex);
    g_autoptr(GPtrArray) tenanted = g_ptr_array_ref(turn->pools->tenanted);

    g_mutex_unlock(&turn->pools->mutex);
    return pool_devices_find(turn->config, tenanted, known->str);
}

static GPtrArray *read_groups(const PoolTurn *turn, const char *devices, GError **error)
{
    const PoolConfig *config = turn->config;
    g_autofree char *prefix = group_name_prefix(config->name);
    g_autoptr(GPtrArray) groups = lock_node(turn, error) < 0 ? NULL : lvm_report(devices, error);

    for (guint i = groups ? groups->len : 0; i-- > 0;) {
        Group *group = groups->pdata[i];

        if (config->volume_group
                ? !text_equal(group->name, config->volume_group)
                : !text_equal(group->pool, config->name) || !g_str_has_prefix(group->name, prefix)) {
            g_ptr_array_remove_index(groups, i);
            continue;
        }
        group->unselected = !config->volume_group && !group_is_selected(group, config);
        group->usage = group_read_usage(group);
        for (guint k = 0; k < group->disks->len; k++)
            ((GroupDisk *)group->disks->pdata[k])->failing = group_disk_problem(group->disks->pdata[k]);
    }
    if (groups && config->volume_group && groups->len > 1) {
        dw_fail(error, EEXIST,
                "%u volume groups are called %s; give one another name with `vgrename UUID NAME`",
                groups->len, config->volume_group);
        return NULL;
    }
    return g_steal_pointer(&groups);
}

int turn_read(PoolTurn *turn, const char *also, GError **error)
{
    Pool *pool = turn->pool;
    g_auto(PoolDevices) devices = turn_find_devices(turn, also);
    g_autoptr(GError) failure = NULL;

    g_atomic_int_set(&pool->suspect, false);
    GPtrArray *groups = read_groups(turn, devices.list, &failure);
    POOLS_LOCKED(turn->pools);

    pool->stale = !groups;
    if (!groups)
        return grpc_fail(error, GRPC_UNAVAILABLE, "%s", failure->message);
    g_clear_pointer(&pool->groups, g_ptr_array_unref);
    pool->groups = groups;
    pool_devices_clear(&pool->devices);
    pool->devices = devices;
    devices = (PoolDevices){ 0 };
    pools_announce(turn->pools, NULL);
    reselect(turn);
    if (*turn->selected.group && !turn->group)
        return grpc_fail(error, GRPC_UNAVAILABLE, "the disks of its volume group have left the pool %s",
                         pool->name);
    return 0;
}

void turn_read_usage(PoolTurn *turn)
{
    ThinUsage usage = group_read_usage(turn->group);
    POOLS_LOCKED(turn->pools);

    turn->group->usage = usage;
}

/* Returns once `ready` is true under the mutex, or the agent has had its time to start. */
static int await_start(Pools *pools, Call *call, bool (*ready)(const Pools *, const void *), const void *data,
                       GError **error)
{
    for (gint64 until = g_get_monotonic_time() + START_PATIENCE_USEC;;
         (void)call_wait(call, NULL, PAUSE_MS, NULL)) {
        if (pools_check(pools, call, error) < 0)
            return -1;
        POOLS_LOCKED(pools);

        if (ready(pools, data))
            return 0;
        if (g_get_monotonic_time() >= until)
            return grpc_fail(error, GRPC_UNAVAILABLE,
                             "this node's pools have not been read; `diskwarden list` says why");
    }
}

static bool may_read(const Pools *pools, const void *unused G_GNUC_UNUSED)
{
    return pools->tenanted;
}

int turn_enter(PoolTurn *turn, Pools *pools, Call *call, const char *name, bool fresh, GError **error)
{
    g_autofree char *key = g_strconcat("pool ", name, NULL);
    g_autoptr(Lock) lock = await_start(pools, call, may_read, NULL, error) < 0
                               ? NULL
                               : pools_lock(pools, call, key, LOCK_EXCLUSIVE, TURN_PATIENCE_USEC, error);

    if (!lock)
        return -1;
    g_mutex_lock(&pools->mutex);
    const PoolConfig *config = settings_pool(pools->settings, name);

    if (config) {
        *turn = (PoolTurn){ pools, pools_find(pools, name), g_steal_pointer(&lock),
                            settings_ref(pools->settings), config };
        turn->pool->entered = g_get_monotonic_time();
    }
    g_mutex_unlock(&pools->mutex);
    if (!config)
        return grpc_fail(error, GRPC_NOT_FOUND, "the config of node %s has no pool %.100s",
                         pools->options.node_name, name);
    return fresh || turn->pool->stale ? turn_read(turn, NULL, error) : 0;
}

static bool knows_group(const Pools *pools, const void *uuid)
{
    Group *group = NULL;
    bool all = true;

    for (guint i = 0; i < pools->all->len; i++) {
        const Pool *pool = pools->all->pdata[i];

        all &= pool->groups || !settings_pool(pools->settings, pool->name);
    }
    return all || pools_find_group(pools, uuid, &group);
}

int turn_enter_at(PoolTurn *turn, Pools *pools, Call *call, const VolumeHandle *handle, bool fresh,
                  GError **error)
{
    Group *group = NULL;

    if (await_start(pools, call, knows_group, handle->group, error) < 0)
        return -1;
    g_mutex_lock(&pools->mutex);
    const Pool *pool = pools_find_group(pools, handle->group, &group);

    g_mutex_unlock(&pools->mutex);
    if (pool && turn_enter(turn, pools, call, pool->name, fresh, error) < 0)
        return -1;
    turn->selected = *handle;
    if (pool)
        reselect(turn);
    /* guard: pool-absent-is-not-gone */
    if (!turn->group)
        return grpc_fail(error, GRPC_UNAVAILABLE, "no pool of node %s has the disks of the volume %s",
                         pools->options.node_name, handle->volume);
    return 0;
}

int turn_enter_volume(PoolTurn *turn, Pools *pools, Call *call, const char *text, const char *kind,
                      GError **error)
{
    VolumeHandle handle;
    bool named = handle_parse(text, &handle);

    if (named && turn_enter_at(turn, pools, call, &handle, false, error) < 0)
        return -1;
    if (!named || !volume_is_kind(turn->volume, kind))
        return grpc_fail(error, GRPC_NOT_FOUND, "node %s has no %s %.200s", pools->options.node_name,
                         g_str_equal(kind, KIND_VOLUME) ? "volume" : "snapshot", text);
    /* guard: pool-half-erased-is-unusable */
    if (volume_is_half_erased(turn->volume) || volume_tag(turn->volume, "order"))
        return grpc_fail(error, GRPC_NOT_FOUND, "%s has been erased, in whole or in part", handle.volume);
    return 0;
}

int turn_run(PoolTurn *turn, GPtrArray *command, const char *volume, GError **error)
{
    g_autoptr(GPtrArray) owned = command;

    g_assert(!volume || turn->group);
    if (volume)
        lvm_add_format(command, "%s/%s", turn->group->name, volume);
    if (lvm_run(turn->pool->devices.list, command, error) == 0)
        return 0;
    POOLS_LOCKED(turn->pools);

    turn->pool->stale = true;
    g_atomic_int_set(&turn->pool->repair, true);
    return -1;
}

int turn_change(PoolTurn *turn, GPtrArray *command, const char *volume, GError **error)
{
    g_autoptr(GPtrArray) owned = command;
    bool whole = !turn->group || (!turn->group->foreign && !group_missing_disk(turn->group));

    for (guint i = 0; whole && turn->group && i < turn->group->disks->len; i++) {
        g_autoptr(BlockDevice) disk =
            block_device_new(((const GroupDisk *)turn->group->disks->pdata[i])->devno, NULL);

        whole = disk;
    }
    if (!whole)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "the volume group %s %s, so it is not changed",
                         turn->group->name,
                         group_condition_text(turn->group->foreign ? GROUP_FOREIGN : GROUP_MISSING_DISK));
    return turn_run(turn, g_steal_pointer(&owned), volume, error);
}

int turn_activate(PoolTurn *turn, dev_t *ret_device, GError **error)
{
    MapperDevice device;

    if (!volume_is_active(turn->group, turn->volume, NULL) &&
        turn_run(turn, lvm_command("lvchange", "--activate", "y", "--ignoreactivationskip"),
                 turn->volume->name, error) < 0)
        return -1;
    if (!volume_is_active(turn->group, turn->volume, &device))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "lvm did not activate %s/%s; see volume_list in the host's lvm.conf",
                         turn->group->name, turn->volume->name);
    *ret_device = device.devno;
    if (turn->volume->thin || group_missing_disk(turn->group) || !volume_is_astray(turn->group, device.devno))
        return 0;
    return turn_run(turn, lvm_command("lvchange", "--refresh"), turn->volume->name, error);
}

int turn_retag(PoolTurn *turn, char **tags, GError **error)
{
    g_auto(GStrv) owned = tags;
    g_autoptr(GPtrArray) command = lvm_command("lvchange");
    LogicalVolume *volume = turn->volume;

    if (lvm_add_tags(command, "--deltag", volume->tags, tags, error) < 0 ||
        lvm_add_tags(command, "--addtag", tags, volume->tags, error) < 0)
        return -1;
    if (command->len > 1 && turn_change(turn, g_steal_pointer(&command), volume->name, error) < 0)
        return -1;
    POOLS_LOCKED(turn->pools);

    owned = volume->tags;
    volume->tags = tags;
    return 0;
}

int turn_set_tag(PoolTurn *turn, const char *key, const char *value, GError **error)
{
    return turn_retag(turn, tags_set(g_strdupv(turn->volume->tags), key, value), error);
}

int turn_remove(PoolTurn *turn, GError **error)
{
    if (turn_change(turn, lvm_command("lvremove", "--force"), turn->volume->name, error) < 0)
        return -1;
    turn_read_usage(turn);
    POOLS_LOCKED(turn->pools);

    turn->group->free += turn->volume->thin ? 0 : turn->volume->size;
    g_ptr_array_remove(turn->group->volumes, g_steal_pointer(&turn->volume));
    pools_announce(turn->pools, NULL);
    return 0;
}

char **tags_new(const char *kind)
{
    g_autofree char *now = g_strdup_printf("%" PRId64, g_get_real_time() / G_USEC_PER_SEC);

    return tags_set(tags_set(tags_set(NULL, "version", TAGS_VERSION), "kind", kind), "made", now);
}

int turn_create(PoolTurn *turn, const char *name, uint64_t size, bool thin, const char *source, char **tags,
                GError **error)
{
    g_auto(GStrv) owned = tags;
    g_autoptr(GPtrArray) command =
        lvm_command("lvcreate", "--name", name, "--activate", "n", "--setactivationskip", "y");
    Group *group = turn->group;

    if (lvm_add_tags(command, "--addtag", tags, NULL, error) < 0)
        return -1;
    if (source)
        lvm_add(command, "--snapshot");
    else if (thin)
        lvm_add(command, "--type", "thin");
    else
        lvm_add(command, "--type", "linear", "--zero", "n", "--wipesignatures", "n");
    if (!source)
        lvm_add_format(command, "--%ssize=%" PRIu64 "b", thin ? "virtual" : "", size);
    if (!thin)
        lvm_add(command, group->name);
    if (turn_change(turn, g_steal_pointer(&command), thin ? source ?: THIN_POOL_NAME : NULL, error) < 0)
        return -1;
    POOLS_LOCKED(turn->pools);

    (void)group_add_volume(group, name, size, thin, g_steal_pointer(&owned));
    group->free -= thin ? 0 : MIN(size, group->free);
    pools_announce(turn->pools, NULL);
    turn_select(turn, group, name);
    return 0;
}
