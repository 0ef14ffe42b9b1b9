#include "provisioner/drivers/pool/create.h"

#include "lib/base/text.h"
#include "provisioner/drivers/pool/origin.h"
#include "provisioner/drivers/pool/scrub.h"
#include "provisioner/drivers/pool/upkeep.h"
#include "provisioner/local/pv.h"

#include <inttypes.h>

#define USUAL_BYTES (UINT64_C(32) << 20)
#define MOST_BYTES (UINT64_C(1) << 52)

char *pool_named_by(json_object *parameters)
{
    if (!json_object_is_type(parameters, json_type_object))
        return NULL;
    json_object_object_foreach (parameters, key, value)
        if (g_ascii_strcasecmp(key, POOL_PARAMETER) == 0 && json_as_text(value))
            return g_strstrip(g_ascii_strdown(json_as_text(value), -1));
    return NULL;
}

json_object *pool_topology(const char *node_name)
{
    json_object *segment = json_object_new_object();
    g_autofree char *value = pv_label_value(node_name);

    json_set_text(segment, POOL_NODE_LABEL, value);
    return segment;
}

RemoteVolume *pool_remote_volume(const Pools *pools, const Pool *pool, const Group *group,
                                 const LogicalVolume *volume)
{
    RemoteVolume *remote = g_new(RemoteVolume, 1);

    *remote = (RemoteVolume){ volume_handle(group, volume), volume_capacity(volume), json_object_new_object(),
                              json_object_new_array() };
    json_set_text(remote->context, POOL_PARAMETER, pool->name);
    (void)json_object_array_add(remote->topologies, pool_topology(pools->options.node_name));
    for (guint i = 0; i < group->disks->len; i++) {
        const GroupDisk *disk = group->disks->pdata[i];

        if ((disk->missing || disk->failing) && volume_lies_on(group, volume, disk))
            (void)text_set(&remote->trouble,
                           disk->missing ? "one of its disks is missing" : "one of its disks is failing");
    }
    return remote;
}

RemoteSnapshot *pool_remote_snapshot(const Group *group, const LogicalVolume *snapshot)
{
    return g_memdup2(
        &(RemoteSnapshot){ volume_handle(group, snapshot), g_strdup(volume_tag(snapshot, "source") ?: ""),
                           volume_capacity(snapshot),
                           g_ascii_strtoll(volume_tag(snapshot, "made") ?: "0", NULL, 10), true },
        sizeof(RemoteSnapshot));
}

/* The size of the logical volume, which is no less than `least`. */
static int choose_size(const Group *group, SizeRange range, char **tags, uint64_t least, uint64_t *ret_size,
                       GError **error)
{
    uint64_t overhead = tags_overhead(tags);
    SizeRange whole = { range.required ? MIN(range.required, MOST_BYTES + 1) + overhead : least,
                        range.limit ? range.limit + overhead : 0 };

    return driver_choose_size(
        whole, &(SizeRules){ group->extent, MAX(least, overhead + 1), MOST_BYTES, USUAL_BYTES + overhead },
        ret_size, error);
}

static int refuse_for_room(const PoolTurn *turn, const Group *group, bool thin, uint64_t needed,
                           GError **error)
{
    const char *node = turn->pools->options.node_name;
    g_autofree char *room = group ? text_size(group_room(group, turn->config, thin)) : NULL,
                    *size = text_size(needed);

    if (!group)
        return grpc_fail(error, GRPC_RESOURCE_EXHAUSTED,
                         "the pool %s has no disks for new volumes on node %s", turn->pool->name, node);
    if (group_condition(group) != GROUP_OPEN)
        return grpc_fail(error, GRPC_RESOURCE_EXHAUSTED,
                         "the pool %s on node %s gives no more space, since its volume group %s",
                         turn->pool->name, node, group_condition_text(group_condition(group)));
    return grpc_fail(error, GRPC_RESOURCE_EXHAUSTED,
                     "the pool %s on node %s has room for %s, and %s are needed", turn->pool->name, node,
                     room, size);
}

/* Makes sure that the selected group can give that much more. */
static int reserve(PoolTurn *turn, bool thin, uint64_t more, GError **error)
{
    turn_read_usage(turn);
    /* Someone else may have freed space in a group that is not ours alone. */
    if (more > group_room(turn->group, turn->config, thin) && !turn->group->pool &&
        turn_read(turn, NULL, error) < 0)
        return -1;
    if (more > group_room(turn->group, turn->config, thin))
        return refuse_for_room(turn, turn->group, thin, more, error);
    return thin ? upkeep_thin_pool(turn, more, error) : 0;
}

/* As turn_create(). If lvm fails, only its next report tells whether the volume was made. */
static int make(PoolTurn *turn, const char *name, uint64_t size, bool thin, const char *source, char **tags,
                GError **error)
{
    g_autoptr(GError) failure = NULL;

    if (turn_create(turn, name, size, thin, source, tags, &failure) == 0)
        return 0;
    turn_select(turn, turn->group, name);
    if (turn_read(turn, NULL, error) < 0)
        return -1;
    if (turn->volume)
        return grpc_fail(error, GRPC_UNAVAILABLE, "%s", failure->message);
    if (size > group_room(turn->group, turn->config, thin))
        return refuse_for_room(turn, turn->group, thin, size, error);
    return grpc_fail(error, GRPC_INTERNAL, "%s", failure->message);
}

/* With `runs`, a thick volume gets those very extents. */
static int extend(PoolTurn *turn, uint64_t size, char **runs, GError **error)
{
    GPtrArray *command = lvm_command("lvextend");

    lvm_add_format(command, "--size=%" PRIu64 "b", size);
    lvm_add_format(command, "%s/%s", turn->group->name, turn->volume->name);
    if (runs)
        lvm_add_words(lvm_add(command, "--alloc", "anywhere"), (const char *const *)runs);
    return turn_change(turn, command, NULL, error) < 0 ? -1 : turn_read(turn, NULL, error);
}

static int check_selected(const PoolTurn *turn, GError **error)
{
    return turn->volume ? 0
                        : grpc_fail(error, GRPC_ABORTED, "%s was removed meanwhile", turn->selected.volume);
}

/* The kernel never again writes in place to a block that a copy has shared, so an erasure must know of it. */
static int mark_copied(PoolTurn *turn, GError **error)
{
    return check_selected(turn, error) < 0 ? -1 : turn_set_tag(turn, "copied", "yes", error);
}

/* A copy is made at the size of its source, and then grown. */
static int finish_copy(PoolTurn *turn, uint64_t size, GError **error)
{
    if (size > turn->volume->size && (reserve(turn, true, size - turn->volume->size, error) < 0 ||
                                      check_selected(turn, error) < 0 || extend(turn, size, NULL, error) < 0))
        return -1;
    return check_selected(turn, error) < 0 ? -1 : turn_set_tag(turn, "state", NULL, error);
}

static int complete_existing(PoolTurn *turn, const CreateRequest *request, const char *source, GError **error)
{
    const LogicalVolume *volume = turn->volume;
    bool partial = volume_tag_is(volume, "state", STATE_PARTIAL);
    uint64_t size = 0, capacity = volume_capacity(volume);

    if (volume_is_half_erased(volume) || volume_tag(volume, "order"))
        return grpc_fail(error, GRPC_ABORTED, "an earlier volume of this name is being erased");
    if (!volume_is_kind(volume, KIND_VOLUME) || !volume_tag_is(volume, "source", source) ||
        (!partial && (capacity < request->size.required || capacity > (request->size.limit ?: UINT64_MAX))))
        return grpc_fail(error, GRPC_ALREADY_EXISTS, "%s exists with another size or source", volume->name);
    if (!partial)
        return 0;
    return choose_size(turn->group, request->size, volume->tags, volume->size, &size, error) < 0
               ? -1
               : finish_copy(turn, size, error);
}

static char **tags_for(const CreateRequest *request, const char *source)
{
    g_autofree char *secret = origin_secret(request->pv);
    char **tags = tags_set(tags_set(tags_new(KIND_VOLUME), "source", source), "secret", secret);

    return request->pv ? origin_note(tags, request->pv) : tags;
}

/* Selects the source, which must be in this pool. */
static int find_source(PoolTurn *turn, const CreateRequest *request, GError **error)
{
    const char *source = request->source_volume ?: request->source_snapshot;
    VolumeHandle handle = { 0 };

    if (handle_parse(source, &handle))
        turn_select(turn, groups_find(turn->pool->groups, handle.group), handle.volume);
    if (*handle.group && !turn->group)
        return grpc_fail(error, GRPC_NOT_FOUND,
                         "its source is not in the pool %s of node %s; a copy needs a class of the same pool",
                         turn->pool->name, turn->pools->options.node_name);
    const LogicalVolume *volume = turn->volume;

    if (!volume_is_kind(volume, request->source_volume ? KIND_VOLUME : KIND_VOLUME_SNAPSHOT) ||
        volume_is_half_erased(volume) || volume_tag(volume, "order"))
        return grpc_fail(error, GRPC_NOT_FOUND, "its source, %.200s, is gone", source);
    if (!volume->thin)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT,
                         "only a volume of a pool with thin: true can be cloned");
    if (request->pv &&
        !volume_tag(volume, "secret") != !json_at(request->pv, "spec", "csi", "nodeStageSecretRef"))
        return grpc_fail(error, GRPC_INVALID_ARGUMENT,
                         "its source is %sencrypted, and its class must agree with that",
                         volume_tag(volume, "secret") ? "" : "not ");
    return 0;
}

static int create_copy(PoolTurn *turn, const CreateRequest *request, const char *name, const char *source,
                       GError **error)
{
    g_auto(GStrv) tags = tags_for(request, source);
    uint64_t size = 0;

    if (find_source(turn, request, error) < 0)
        return -1;
    uint64_t first = turn->volume->size;
    g_autofree char *origin = g_strdup(turn->volume->name);

    if (!g_environ_getenv(tags, "secret"))
        tags = tags_set(tags, "secret", volume_tag(turn->volume, "secret"));
    if (choose_size(turn->group, request->size, tags, first, &size, error) < 0 ||
        reserve(turn, true, size, error) < 0 || mark_copied(turn, error) < 0)
        return -1;
    tags = tags_set(tags, "state", size > first ? STATE_PARTIAL : NULL);
    if (make(turn, name, first, true, origin, g_steal_pointer(&tags), error) < 0)
        return -1;
    if (finish_copy(turn, size, error) == 0)
        return 0;
    (*error)->domain = GRPC_ERROR;
    (*error)->code = GRPC_UNAVAILABLE;
    return -1;
}

static int create_empty(PoolTurn *turn, const CreateRequest *request, const char *name, GError **error)
{
    g_auto(GStrv) tags = tags_for(request, NULL);
    bool thin = turn->config->thin;
    const Group *best = NULL;
    uint64_t size = 0;

    for (guint i = 0; i < turn->pool->groups->len; i++) {
        const Group *group = turn->pool->groups->pdata[i];

        /* guard: pool-new-only-on-selected */
        if (!group->unselected &&
            (!best || group_room(group, turn->config, thin) > group_room(best, turn->config, thin)))
            best = group;
    }
    if (!best)
        return refuse_for_room(turn, NULL, thin, 0, error);
    turn_select(turn, best, NULL);
    if (choose_size(best, request->size, tags, 0, &size, error) < 0 || reserve(turn, thin, size, error) < 0)
        return -1;
    /* guard: pool-new-is-marked */
    if (!thin)
        tags = tags_set(tags, "state", STATE_NEW);
    return make(turn, name, size, thin, NULL, g_steal_pointer(&tags), error);
}

static int check_request(const Pools *pools, const CreateRequest *request, const char *pool, GError **error)
{
    g_autoptr(json_object) here = pool_topology(pools->options.node_name);
    json_object *csi = json_at(request->pv, "spec", "csi");

    if (!pool)
        return grpc_fail(error, GRPC_INVALID_ARGUMENT,
                         "the class needs the parameter " POOL_PARAMETER
                         ", with the name of one of the agents' pools");
    if (json_at(csi, "nodePublishSecretRef") && !json_at(csi, "nodeStageSecretRef"))
        return grpc_fail(error, GRPC_INVALID_ARGUMENT,
                         "a node-publish secret would encrypt nothing; name it as the node-stage secret");
    if (json_length(request->topologies) > 0 &&
        !json_find(request->topologies, json_text(here, POOL_NODE_LABEL), POOL_NODE_LABEL))
        return grpc_fail(error, GRPC_RESOURCE_EXHAUSTED, "node %s is not among the places that are asked for",
                         pools->options.node_name);
    return 0;
}

/* Selects the logical volume of that name in any of the pool's groups, if there is one. */
static bool select_named(PoolTurn *turn, const char *name)
{
    for (guint i = 0; i < turn->pool->groups->len; i++) {
        turn_select(turn, turn->pool->groups->pdata[i], name);
        if (turn->volume)
            return true;
    }
    turn_select(turn, NULL, NULL);
    return false;
}

RemoteVolume *pool_create(void *self, Call *call, const CreateRequest *request, GError **error)
{
    g_auto(PoolTurn) turn = { 0 };
    g_autofree char *pool = pool_named_by(request->parameters),
                    *name = volume_name_for(KIND_VOLUME, request->name);
    const char *source = request->source_volume ?: request->source_snapshot;

    if (check_request(self, request, pool, error) < 0 ||
        turn_enter(&turn, self, call, pool, false, error) < 0) {
        /* Another node may have that pool. */
        if ((*error)->code == GRPC_NOT_FOUND)
            (*error)->code = GRPC_RESOURCE_EXHAUSTED;
        return NULL;
    }
    int result = select_named(&turn, name) ? complete_existing(&turn, request, source, error)
                 : source                  ? create_copy(&turn, request, name, source, error)
                                           : create_empty(&turn, request, name, error);

    if (result < 0)
        return NULL;
    RemoteVolume *volume = pool_remote_volume(self, turn.pool, turn.group, turn.volume);
    POOLS_LOCKED(turn.pools);

    if (scrub_is_due(turn.volume))
        pools_announce(turn.pools, volume->handle);
    return volume;
}

static char **list_runs(const LogicalVolume *volume)
{
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();

    for (guint i = 0; i < volume->runs->len; i++) {
        const ExtentRun *run = &g_array_index(volume->runs, ExtentRun, i);
        g_autofree char *word =
            g_strdup_printf("%s:%" PRIu64 "+%" PRIu64, run->disk->node ?: "", run->start, run->count);

        g_strv_builder_add(words, word);
    }
    return g_strv_builder_end(words);
}

/* A tenant sees new extents the moment that its volume has them. So they are zeroed as a volume of their own,
 * and then change hands within one turn. After a crash it all begins again. */
static int grow_thick(PoolTurn *turn, Call *call, uint64_t size, GError **error)
{
    Pools *pools = turn->pools;
    VolumeHandle handle = turn->selected;
    uint64_t before = turn->volume->size;
    g_autofree char *name = volume_name_as(KIND_GROWTH, handle.volume);

    if (make(turn, name, size - before, false, NULL, tags_set(tags_new(KIND_GROWTH), "state", STATE_NEW),
             error) < 0)
        return -1;
    VolumeHandle growth = turn->selected;

    turn_leave(turn);
    if (scrub_zero(pools, call, &growth, error) < 0 ||
        turn_enter_at(turn, pools, call, &growth, true, error) < 0 || check_selected(turn, error) < 0)
        return -1;
    if (volume_tag(turn->volume, "state"))
        return grpc_fail(error, GRPC_ABORTED, "the new extents of %s have not been zeroed", handle.volume);
    g_auto(GStrv) runs = list_runs(turn->volume);

    if (turn_remove(turn, error) < 0)
        return -1;
    turn_select(turn, turn->group, handle.volume);
    if (!turn->volume || turn->volume->size != before || !*runs)
        return grpc_fail(error, GRPC_ABORTED, "%s was changed meanwhile", handle.volume);
    return extend(turn, size, runs, error);
}

int pool_expand(void *self, Call *call, const char *text, SizeRange range, bool block G_GNUC_UNUSED,
                uint64_t *ret_size, GError **error)
{
    g_auto(PoolTurn) turn = { 0 };
    VolumeHandle handle;
    uint64_t size = 0;
    bool named = handle_parse(text, &handle) && handle_is_of_kind(&handle, KIND_VOLUME);
    g_autoptr(Lock) lock = named ? scrub_lock(self, call, &handle, error) : NULL;

    if (named && (!lock || scrub_zero(self, call, &handle, error) < 0 ||
                  scrub_drop_growth(self, call, &handle, error) < 0))
        return -1;
    if (turn_enter_volume(&turn, self, call, text, KIND_VOLUME, error) < 0 ||
        choose_size(turn.group, range, turn.volume->tags, turn.volume->size, &size, error) < 0)
        return -1;
    bool thin = turn.volume->thin;

    if (size > turn.volume->size &&
        (reserve(&turn, thin, size - turn.volume->size, error) < 0 || check_selected(&turn, error) < 0 ||
         (thin ? extend(&turn, size, NULL, error) : grow_thick(&turn, call, size, error)) < 0 ||
         check_selected(&turn, error) < 0))
        return -1;
    *ret_size = volume_capacity(turn.volume);
    return 0;
}

RemoteSnapshot *pool_snapshot(void *self, Call *call, const char *given, const char *source,
                              json_object *parameters G_GNUC_UNUSED, GError **error)
{
    g_auto(PoolTurn) turn = { 0 };
    g_autofree char *name = volume_name_for(KIND_VOLUME_SNAPSHOT, given);

    if (turn_enter_volume(&turn, self, call, source, KIND_VOLUME, error) < 0)
        return NULL;
    const Group *group = turn.group;
    const LogicalVolume *volume = turn.volume;
    VolumeHandle origin = turn.selected;

    if (select_named(&turn, name)) {
        if (volume_tag_is(turn.volume, "source", source) && !volume_is_half_erased(turn.volume))
            return pool_remote_snapshot(turn.group, turn.volume);
        (void)grpc_fail(error, GRPC_ALREADY_EXISTS, "%s is a snapshot of another volume, or is being erased",
                        name);
        return NULL;
    }
    if (!volume->thin) {
        (void)grpc_fail(error, GRPC_INVALID_ARGUMENT,
                        "only a volume of a pool with thin: true can have snapshots");
        return NULL;
    }
    g_auto(GStrv) tags = tags_set(tags_new(KIND_VOLUME_SNAPSHOT), "source", source);
    uint64_t size = volume->size;

    for (const char *const *key = (const char *const[]){ "claim", "class", "mode", "secret", NULL }; *key;
         key++)
        tags = tags_set(tags, *key, volume_tag(volume, *key));
    turn_select(&turn, group, origin.volume);
    if (reserve(&turn, true, size, error) < 0 || mark_copied(&turn, error) < 0 ||
        make(&turn, name, size, true, origin.volume, g_steal_pointer(&tags), error) < 0)
        return NULL;
    return pool_remote_snapshot(turn.group, turn.volume);
}
