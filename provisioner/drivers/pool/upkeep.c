#include "provisioner/drivers/pool/upkeep.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "provisioner/drivers/pool/scrub.h"

#include <inttypes.h>

static int make_thin_pool(PoolTurn *turn, ThinLayout layout, GError **error)
{
    g_auto(GStrv) tags = tags_new(KIND_THIN_POOL);
    GPtrArray *command =
        lvm_command("lvcreate", "--type", "thin-pool", "--name", THIN_POOL_NAME, "--chunksize", "256k",
                    "--zero", "y", "--discards", "passdown", "--yes", turn->group->name);

    lvm_add_format(command, "--size=%" PRIu64 "b", layout.data);
    lvm_add_format(command, "--poolmetadatasize=%" PRIu64 "b", layout.metadata);
    (void)lvm_add_tags(command, "--addtag", tags, NULL, NULL);
    log_info("pool %s: making a thin pool in %s", turn->pool->name, turn->group->name);
    return turn_change(turn, command, NULL, error) < 0 ? -1 : turn_read(turn, NULL, error);
}

static int extend_thin_pool(PoolTurn *turn, const char *option, uint64_t size, GError **error)
{
    GPtrArray *command = lvm_command("lvextend");

    lvm_add_format(command, "%s=%" PRIu64 "b", option, size);
    return turn_change(turn, command, THIN_POOL_NAME, error) < 0 ? -1 : turn_read(turn, NULL, error);
}

/* One step towards the layout. Returns 1 if it took one. */
static int shape_thin_pool(PoolTurn *turn, uint64_t more, GError **error)
{
    const Group *group = turn->group;
    const LogicalVolume *pool = group->thin_pool;
    ThinLayout wanted = thin_wanted(group, more);
    int result = 0;

    /* LVM makes a plain volume first. It has never held a tenant's data. */
    if (pool && !pool->thin)
        result = turn_change(turn, lvm_command("lvremove", "--force"), THIN_POOL_NAME, error) < 0
                     ? -1
                     : turn_read(turn, NULL, error);
    else if (!pool && wanted.data)
        result = make_thin_pool(turn, wanted, error);
    else if (pool && !group->usage.active)
        result = turn_run(turn, lvm_command("lvchange", "--activate", "y"), THIN_POOL_NAME, error);
    else if (!pool || group_missing_disk(group) || group->usage.damaged)
        return 0;
    else if (!group->usage.zeroes)
        result = turn_change(turn, lvm_command("lvchange", "--zero", "y"), THIN_POOL_NAME, error);
    else if (wanted.metadata > group->thin_metadata)
        result = extend_thin_pool(turn, "--poolmetadatasize", wanted.metadata, error);
    else if (wanted.data > pool->size)
        result = extend_thin_pool(turn, "--size", wanted.data, error);
    else
        return 0;
    return result < 0 ? -1 : 1;
}

int upkeep_thin_pool(PoolTurn *turn, uint64_t more, GError **error)
{
    int result = 1;

    for (unsigned steps = 0; result > 0; steps++) {
        turn_read_usage(turn);
        result = steps < 8 ? shape_thin_pool(turn, more, error) : 0;
    }
    if (result == 0 && (more || turn->group->thin_pool) && !turn->group->usage.zeroes)
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "the thin pool of %s is not active, or does not zero its blocks", turn->group->name);
    return result;
}

/* LVM suspends a volume for a moment to change it. If it is killed then, the tenant's requests wait for ever.
 */
static int resume(PoolTurn *turn, const LogicalVolume *volume, GError **error)
{
    if (!volume || !volume_is_suspended(turn->group, volume))
        return 0;
    log_warning("pool %s: resuming %s, which was left suspended", turn->pool->name, volume->name);
    return turn_run(turn, lvm_command("lvchange", "--refresh"), volume->name, error);
}

static int resume_all(PoolTurn *turn, GError **error)
{
    if (resume(turn, turn->group->thin_pool, error) < 0)
        return -1;
    for (guint i = 0; i < turn->group->volumes->len; i++)
        if (resume(turn, turn->group->volumes->pdata[i], error) < 0)
            return -1;
    return 0;
}

static void follow_disks(PoolTurn *turn)
{
    for (guint i = 0; i < turn->group->disks->len; i++) {
        GroupDisk *disk = turn->group->disks->pdata[i];
        g_autofree char *problem = group_disk_problem(disk);
        POOLS_LOCKED(turn->pools);

        (void)text_set(&disk->failing, problem);
    }
}

static void call_for_chores(PoolTurn *turn)
{
    POOLS_LOCKED(turn->pools);

    for (guint i = 0; i < turn->group->volumes->len; i++) {
        const LogicalVolume *volume = turn->group->volumes->pdata[i];
        g_autofree char *handle = scrub_is_due(volume) ? volume_handle(turn->group, volume) : NULL;

        /* One that has failed keeps to its back-off. */
        if (handle && !g_hash_table_contains(turn->pools->scrubs, handle))
            pools_announce(turn->pools, handle);
    }
}

static int keep_group(PoolTurn *turn, bool repair, GError **error)
{
    const Group *group = turn->group;
    uint64_t room = group_room(group, turn->config, turn->config->thin);
    GroupCondition condition = group_condition(group);
    bool has_thin = group->thin_pool || (turn->config->thin && group->pool && !group->unselected);

    if (group->foreign)
        return 0;
    follow_disks(turn);
    call_for_chores(turn);
    if (repair && resume_all(turn, error) < 0)
        return -1;
    /* A pool that is no longer thin leaves the free space to its thick volumes. */
    if (has_thin && turn->config->thin && !group_missing_disk(group) && upkeep_thin_pool(turn, 0, error) < 0)
        return -1;
    turn_read_usage(turn);
    POOLS_LOCKED(turn->pools);

    if (room != group_room(turn->group, turn->config, turn->config->thin) ||
        condition != group_condition(turn->group))
        pools_announce(turn->pools, NULL);
    return 0;
}

static int keep_pool(PoolTurn *turn, GError **error)
{
    Pool *pool = turn->pool;
    g_auto(PoolDevices) devices = turn_find_devices(turn, NULL);
    bool repair = g_atomic_int_exchange(&pool->repair, false);
    int result = 0;

    if ((g_atomic_int_get(&pool->suspect) || !text_equal(devices.stamp, pool->devices.stamp)) &&
        turn_read(turn, NULL, error) < 0) {
        g_atomic_int_or((unsigned *)&pool->repair, repair);
        return -1;
    }
    for (guint i = 0; i < pool->groups->len; i++) {
        turn_select(turn, pool->groups->pdata[i], NULL);
        result |= keep_group(turn, repair, result < 0 ? NULL : error);
    }
    return result;
}

int upkeep_run(Pools *pools, const char *name)
{
    g_auto(PoolTurn) turn = { 0 };
    g_autoptr(GError) error = NULL;

    if (turn_enter(&turn, pools, pools->life, name, false, &error) == 0)
        (void)keep_pool(&turn, &error);
    if (!turn.lock)
        return g_error_matches(error, GRPC_ERROR, GRPC_NOT_FOUND) ? 0 : -1;
    POOLS_LOCKED(pools);

    if (text_set(&turn.pool->problem, error ? error->message : NULL)) {
        log_write(error ? LOG_LEVEL_ERROR : LOG_LEVEL_INFO, NULL, "pool %s: %s", name,
                  error ? error->message : "it works again");
        pools_announce(pools, NULL);
    }
    return error ? -1 : 0;
}
