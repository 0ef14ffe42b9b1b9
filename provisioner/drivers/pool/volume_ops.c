/* A pool's VolumeOps, apart from those of create.h. Lists are answered from memory. */
#include "lib/base/text.h"
#include "provisioner/drivers/fs_kinds.h"
#include "provisioner/drivers/pool/create.h"
#include "provisioner/drivers/pool/origin.h"
#include "provisioner/drivers/pool/scrub.h"

static bool reads_parameter(void *self G_GNUC_UNUSED, const char *key, bool of_snapshot)
{
    return !of_snapshot && g_ascii_strcasecmp(key, POOL_PARAMETER) == 0;
}

/* Calls the function, in a turn at its pool, with each logical volume of that kind and, if given, that name.
 * With a `pool` it looks only there. */
typedef void (*VolumeVisitor)(const PoolTurn *turn, void *data);

static int each_volume(Pools *pools, Call *call, const char *pool, const char *kind, const char *name,
                       VolumeVisitor visit, void *data, GError **error)
{
    g_mutex_lock(&pools->mutex);
    g_autoptr(Settings) settings = settings_ref(pools->settings);

    g_mutex_unlock(&pools->mutex);
    for (guint i = 0; i < settings->pools->len; i++) {
        const PoolConfig *config = settings->pools->pdata[i];
        g_auto(PoolTurn) turn = { 0 };

        if (pool && !g_str_equal(pool, config->name))
            continue;
        if (turn_enter(&turn, pools, call, config->name, false, error) < 0)
            return -1;
        for (guint k = 0; k < turn.pool->groups->len; k++) {
            turn.group = turn.pool->groups->pdata[k];
            for (guint n = 0; n < turn.group->volumes->len; n++) {
                turn.volume = turn.group->volumes->pdata[n];
                if (volume_is_kind(turn.volume, kind) && (!name || g_str_equal(name, turn.volume->name)))
                    visit(&turn, data);
            }
        }
    }
    return 0;
}

static bool is_whole(const LogicalVolume *volume)
{
    return !volume_is_half_erased(volume) && !volume_tag(volume, "order") &&
           !volume_tag_is(volume, "state", STATE_PARTIAL);
}

static void add_volume(const PoolTurn *turn, void *list)
{
    if (is_whole(turn->volume))
        g_ptr_array_add(list, pool_remote_volume(turn->pools, turn->pool, turn->group, turn->volume));
}

static GPtrArray *list_named(void *self, Call *call, const char *pool, const char *name, GError **error)
{
    g_autoptr(GPtrArray) list = g_ptr_array_new_with_free_func((GDestroyNotify)remote_volume_free);

    return each_volume(self, call, pool, KIND_VOLUME, name, add_volume, list, error) < 0
               ? NULL
               : g_steal_pointer(&list);
}

static GPtrArray *list(void *self, Call *call, GError **error)
{
    return list_named(self, call, NULL, NULL, error);
}

static GPtrArray *find(void *self, Call *call, const char *given, json_object *parameters, bool anywhere,
                       GError **error)
{
    g_autofree char *name = volume_name_for(KIND_VOLUME, given),
                    *pool = anywhere ? NULL : pool_named_by(parameters);

    return list_named(self, call, pool, name, error);
}

static RemoteVolume *get(void *self, Call *call, const char *handle, GError **error)
{
    g_auto(PoolTurn) turn = { 0 };

    return turn_enter_volume(&turn, self, call, handle, KIND_VOLUME, error) < 0
               ? NULL
               : pool_remote_volume(self, turn.pool, turn.group, turn.volume);
}

static int erase_kind(void *self, Call *call, const char *text, const char *kind, GError **error)
{
    VolumeHandle handle;

    return handle_parse(text, &handle) && handle_is_of_kind(&handle, kind)
               ? scrub_erase(self, call, &handle, "released", error)
               : 0;
}

static int destroy(void *self, Call *call, const char *handle, GError **error)
{
    return erase_kind(self, call, handle, KIND_VOLUME, error);
}

static int destroy_snapshot(void *self, Call *call, const char *handle, GError **error)
{
    return erase_kind(self, call, handle, KIND_VOLUME_SNAPSHOT, error);
}

typedef struct {
    const char *source; /* that a snapshot must have, or NULL */
    bool whole;
    char *handle;
} Discard;

static void note_discard(const PoolTurn *turn, void *data)
{
    Discard *discard = data;

    if (!discard->whole && !volume_tag_is(turn->volume, "state", STATE_PARTIAL))
        return;
    if (!discard->handle && (!discard->source || volume_tag_is(turn->volume, "source", discard->source)))
        discard->handle = volume_handle(turn->group, turn->volume);
}

static int discard_named(void *self, Call *call, const char *pool, const char *kind, const char *given,
                         Discard discard, GError **error)
{
    g_autofree char *name = volume_name_for(kind, given);
    int result = each_volume(self, call, pool, kind, name, note_discard, &discard, error);
    g_autofree char *handle = discard.handle;

    return result < 0 ? -1 : erase_kind(self, call, handle, kind, error);
}

static int discard(void *self, Call *call, const char *name, json_object *parameters, bool whole,
                   GError **error)
{
    g_autofree char *pool = pool_named_by(parameters);

    return discard_named(self, call, pool, KIND_VOLUME, name, (Discard){ .whole = whole }, error);
}

static int discard_snapshot(void *self, Call *call, const char *name, const char *volume, GError **error)
{
    return discard_named(self, call, NULL, KIND_VOLUME_SNAPSHOT, name, (Discard){ volume, true }, error);
}

static void add_snapshot(const PoolTurn *turn, void *list)
{
    if (is_whole(turn->volume))
        g_ptr_array_add(list, pool_remote_snapshot(turn->group, turn->volume));
}

static GPtrArray *list_snapshots(void *self, Call *call, const char *handle, const char *volume,
                                 GError **error)
{
    g_autoptr(GPtrArray) all = g_ptr_array_new_with_free_func((GDestroyNotify)remote_snapshot_free);

    if (each_volume(self, call, NULL, KIND_VOLUME_SNAPSHOT, NULL, add_snapshot, all, error) < 0)
        return NULL;
    for (guint i = all->len; i-- > 0;) {
        const RemoteSnapshot *snapshot = all->pdata[i];

        if ((handle && !text_equal(handle, snapshot->handle)) ||
            (volume && !text_equal(volume, snapshot->volume)))
            g_ptr_array_remove_index(all, i);
    }
    return g_steal_pointer(&all);
}

/* What a claim of the class can ask for and get. Otherwise the scheduler would keep choosing a node that
 * refuses. */
static uint64_t usable_for(json_object *parameters, uint64_t room)
{
    const FsKind *kind =
        fs_kind_find(json_text(parameters, "csi.storage.k8s.io/fstype") ?: json_text(parameters, "fsType"));

    if (json_at(parameters, "csi.storage.k8s.io/node-stage-secret-name") ||
        json_at(parameters, "csi.storage.k8s.io/secret-name"))
        room -= MIN(room, LUKS_HEADER_BYTES);
    return kind && room < kind->least_size ? 0 : room;
}

/* It takes no turn, so that a pool that hangs does not keep the others from being published. */
static int capacity(void *self, Call *call G_GNUC_UNUSED, json_object *parameters, json_object *topology,
                    uint64_t *ret_bytes, GError **error)
{
    Pools *pools = self;
    g_autofree char *name = pool_named_by(parameters);
    g_autoptr(json_object) here = pool_topology(pools->options.node_name);
    POOLS_LOCKED(pools);
    const PoolConfig *config = settings_pool(pools->settings, name);
    const Pool *pool = config ? pools_find(pools, name) : NULL;

    *ret_bytes = 0;
    if (!name || (topology && !json_object_equal(topology, here)))
        return 0;
    if (!pool || (pool->groups && pool->groups->len == 0))
        return grpc_fail(error, GRPC_NOT_FOUND, "node %s has no pool %.100s", pools->options.node_name, name);
    for (guint i = 0; pool->groups && !pool->problem && !pool_hangs(pool) && i < pool->groups->len; i++)
        *ret_bytes = MAX(*ret_bytes, usable_for(parameters, group_offer(pool->groups->pdata[i], config)));
    return 0;
}

static int remember(void *self, Call *call, json_object *pv, GError **error)
{
    g_auto(PoolTurn) turn = { 0 };
    VolumeHandle handle;

    if (!handle_parse(json_text(pv, "spec", "csi", "volumeHandle"), &handle))
        return 0;
    if (turn_enter_at(&turn, self, call, &handle, false, error) < 0)
        return -1;
    return volume_is_kind(turn.volume, KIND_VOLUME)
               ? turn_retag(&turn, origin_note(g_strdupv(turn.volume->tags), pv), error)
               : 0;
}

const VolumeOps pool_volume_ops = {
    .topology = true,
    .clones = true,
    .reads_parameter = reads_parameter,
    .create = pool_create,
    .find = find,
    .discard = discard,
    .destroy = destroy,
    .get = get,
    .list = list,
    .expand = pool_expand,
    .capacity = capacity,
    .remember = remember,
    .snapshot = pool_snapshot,
    .destroy_snapshot = destroy_snapshot,
    .discard_snapshot = discard_snapshot,
    .list_snapshots = list_snapshots,
};
