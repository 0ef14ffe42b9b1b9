/* A pool's volumes for the node service. A volume is active only while it is staged, so that the host does
 * not act on what its tenant has written. */
#include "provisioner/drivers/node_ops.h"
#include "lib/base/text.h"
#include "provisioner/drivers/pool/create.h"
#include "provisioner/drivers/pool/upkeep.h"

/* Well within the kubelet's two minutes for a call. */
#define ZEROING_PATIENCE_USEC (90 * G_TIME_SPAN_SECOND)
#define PAUSE_USEC (50 * G_TIME_SPAN_MILLISECOND)

static int describe(const char *node_name, json_object *node G_GNUC_UNUSED, NodeInfo *ret_info,
                    GError **error G_GNUC_UNUSED)
{
    *ret_info = (NodeInfo){ g_strdup(node_name), pool_topology(node_name) };
    return 0;
}

/* Returns 1 while the volume is new. The error is for a wait that ends now. */
static int is_being_zeroed(Pools *pools, const char *text, bool last, GError **error)
{
    Group *group = NULL;
    VolumeHandle handle;
    POOLS_LOCKED(pools);
    const LogicalVolume *volume = handle_parse(text, &handle) && pools_find_group(pools, handle.group, &group)
                                      ? group_volume(group, handle.volume)
                                      : NULL;
    const Scrub *scrub = g_hash_table_lookup(pools->scrubs, text);

    if (!volume || !volume_tag_is(volume, "state", STATE_NEW))
        return 0;
    if (scrub && scrub->problem && !scrub->alive)
        return grpc_fail(error, GRPC_UNAVAILABLE, "the new volume cannot be zeroed: %s", scrub->problem);
    if (last)
        return grpc_fail(error, GRPC_UNAVAILABLE, "the new volume is still being zeroed (%.0f%% so far)",
                         scrub && scrub->total ? 100 * (double)scrub->done / (double)scrub->total : 0);
    return 1;
}

static int await_zeroes(Pools *pools, const NodeVolume *volume, GError **error)
{
    gint64 until = g_get_monotonic_time() + ZEROING_PATIENCE_USEC;
    int result;

    while ((result = is_being_zeroed(pools, volume->handle, g_get_monotonic_time() >= until, error)) > 0) {
        if (pools_check(pools, volume->call, error) < 0)
            return -1;
        g_usleep(PAUSE_USEC);
    }
    return result;
}

/* A volume whose erasure could not begin has been kept after all. */
static void forget_failure(Pools *pools, const char *handle)
{
    POOLS_LOCKED(pools);
    const Scrub *scrub = g_hash_table_lookup(pools->scrubs, handle);

    if (scrub && scrub->problem && !scrub->devno)
        g_hash_table_remove(pools->scrubs, handle);
}

static int connect_volume(const NodeVolume *volume, dev_t *ret_device, GError **error)
{
    Pools *pools = pools_of_process();
    g_auto(PoolTurn) turn = { 0 };

    if (turn_enter_volume(&turn, pools, volume->call, volume->handle, KIND_VOLUME, error) < 0)
        return -1;
    /* guard: pool-waits-for-zeroes */
    if (volume_tag_is(turn.volume, "state", STATE_NEW)) {
        turn_leave(&turn);
        if (await_zeroes(pools, volume, error) < 0 ||
            turn_enter_volume(&turn, pools, volume->call, volume->handle, KIND_VOLUME, error) < 0)
            return -1;
    }
    /* guard: pool-waits-for-zeroes */
    if (volume_tag(turn.volume, "state"))
        return grpc_fail(error, GRPC_UNAVAILABLE, "the volume is not ready yet");
    /* guard: pool-secret-has-passphrase */
    if (volume_tag(turn.volume, "secret") && !json_text(volume->secrets, LUKS_SECRET_KEY))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                         "the volume is encrypted, and its Secret %s has no key " LUKS_SECRET_KEY,
                         volume_tag(turn.volume, "secret"));
    if (turn_activate(&turn, ret_device, error) < 0)
        return -1;
    forget_failure(pools, volume->handle);
    turn_read_usage(&turn);
    return turn.volume->thin && !turn.group->usage.zeroes ? upkeep_thin_pool(&turn, 0, error) : 0;
}

static int verify(const NodeVolume *volume, dev_t device, GError **error)
{
    VolumeHandle handle;

    if (!handle_parse(volume->handle, &handle) || !device_is_volume(device, &handle))
        return grpc_fail(error, GRPC_FAILED_PRECONDITION, "the device is not the volume %.200s",
                         volume->handle);
    return 0;
}

static int disconnect_volume(const NodeVolume *volume, dev_t device G_GNUC_UNUSED, GError **error)
{
    Pools *pools = pools_of_process();
    g_auto(PoolTurn) turn = { 0 };

    /* A volume whose disks have gone must not keep its pod from ending. */
    if (turn_enter_volume(&turn, pools, volume->call, volume->handle, KIND_VOLUME, NULL) < 0)
        return 0;
    g_mutex_lock(&pools->mutex);
    const Scrub *scrub = g_hash_table_lookup(pools->scrubs, volume->handle);
    bool with_cleaner = scrub && scrub->devno;

    g_mutex_unlock(&pools->mutex);
    if (with_cleaner || !volume_is_active(turn.group, turn.volume, NULL))
        return 0;
    return turn_run(&turn, lvm_command("lvchange", "--activate", "n"), turn.volume->name, error);
}

static char *mapper_name(const NodeVolume *volume, dev_t device G_GNUC_UNUSED)
{
    VolumeHandle handle;

    return handle_parse(volume->handle, &handle)
               ? g_strdup_printf("diskwarden_%.8s_%s", handle.group, handle.volume)
               : NULL;
}

const NodeOps pool_node_ops = {
    .stages = true,
    .for_any_node = true,
    .describe = describe,
    .connect = connect_volume,
    .verify = verify,
    .rescan = verify,
    .disconnect = disconnect_volume,
    .mapper_name = mapper_name,
    .luks_type = "luks2",
    .luks_discards = true,
    .luks_blocks = true,
};
