#include "provisioner/drivers/pool/status.h"

#include "lib/base/text.h"
#include "provisioner/drivers/pool/origin.h"
#include "provisioner/drivers/pool/pool.h"

#define STALL_USEC (2 * G_TIME_SPAN_MINUTE)
/* The cluster's objects follow a new volume after a moment. */
#define GRACE_SECONDS 5
#define MOST_NAMED_CLAIMS 20

const char *const pool_hold_reasons[] = { "unreadable",  "missing-disk",   "failing-disk",  "damaged",
                                          "full",        "no-pv",          "no-content",    "half-erased",
                                          "wipe-failed", "volume-missing", "later-release", NULL };

/* The cluster's objects of this node. A table is NULL if they are not known. */
typedef struct {
    const Pools *pools;
    GHashTable *pvs, *contents; /* by handle */
    GHashTable *awaited;        /* the names of the volumes and snapshots that are being made */
} Cluster;

G_GNUC_PRINTF(4, 5)
static json_object *add_hold(json_object *row, const char *reason, const char *remedy, const char *format,
                             ...)
{
    json_object *hold = json_append(json_list(row, "holds"));
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);

    va_end(arguments);
    json_set_text(hold, "reason", reason);
    json_set_text(hold, "message", message);
    json_set_text(hold, "remedy", remedy);
    return hold;
}

/* Takes over the array. The message names the first of them. */
static void name_claims(json_object *hold, json_object *claims)
{
    g_autoptr(GString) text = g_string_new(json_text(hold, "message"));
    size_t count = json_length(claims);

    g_string_append(text, count ? ". That affects the claims " : ". That affects no claim");
    for (size_t i = 0; i < MIN(count, MOST_NAMED_CLAIMS); i++)
        g_string_append_printf(text, "%s%s", i ? ", " : "",
                               json_as_text(json_object_array_get_idx(claims, i)));
    if (count > MOST_NAMED_CLAIMS)
        g_string_append_printf(text, " and %zu more", count - MOST_NAMED_CLAIMS);
    json_set_text(hold, "message", text->str);
    json_set(hold, "claims", claims);
}

/* Of the volumes on the disk or, with NULL, in the thin pool. */
static json_object *claims_on(const Group *group, const GroupDisk *disk)
{
    json_object *claims = json_object_new_array();

    for (guint i = 0; i < group->volumes->len; i++) {
        const LogicalVolume *volume = group->volumes->pdata[i];

        if (volume_is_kind(volume, KIND_VOLUME) &&
            (disk ? volume_lies_on(group, volume, disk) : volume->thin))
            json_append_text(claims, volume_tag(volume, "claim") ?: volume->name);
    }
    return claims;
}

static void hold_for_disk(json_object *row, const Group *group, const GroupDisk *disk)
{
    g_autofree char *remedy = NULL;

    if (disk->missing && disk->node) {
        remedy =
            g_strdup_printf("run `vgextend --restoremissing %s %s` on the host", group->name, disk->node);
        name_claims(add_hold(row, "missing-disk", remedy,
                             "%s is back, but LVM still counts it as missing from the volume group %s",
                             disk->node, group->name),
                    claims_on(group, disk));
    } else if (disk->missing) {
        remedy = g_strdup_printf(
            "put the disk back, and reboot the node if a pod was using it. If it is gone for good, "
            "`vgreduce --removemissing --force %s` on the host gives up the volumes of those claims",
            group->name);
        name_claims(add_hold(row, "missing-disk", remedy,
                             "the volume group %s lacks the disk with the UUID %s, so no volume is made, "
                             "grown or erased in it",
                             group->name, disk->uuid),
                    claims_on(group, disk));
    } else if (disk->failing) {
        remedy = g_strdup_printf("back those claims up. Then add a disk with `vgextend %s DISK`, and run "
                                 "`pvmove %s && vgreduce %s %s` on the host",
                                 group->name, disk->node, group->name, disk->node);
        name_claims(add_hold(row, "failing-disk", remedy,
                             "%s is failing (%s), so the volume group %s takes no claims", disk->node,
                             disk->failing, group->name),
                    claims_on(group, disk));
    }
}

static void hold_for_group(json_object *row, const Group *group)
{
    GroupCondition condition = group_condition(group);
    const char *text = group_condition_text(condition);
    g_autofree char *remedy = NULL;

    for (guint i = 0; i < group->disks->len; i++)
        hold_for_disk(row, group, group->disks->pdata[i]);
    if (condition == GROUP_FOREIGN) {
        remedy = g_strdup_printf("if it is this node's alone, run `vgimport %s` on the host", group->name);
        (void)add_hold(row, "unreadable", remedy, "the volume group %s %s", group->name, text);
    } else if (condition == GROUP_THIN_DAMAGED) {
        remedy = g_strdup_printf("stop the pods of those claims and the agent, and run `lvchange -an %s && "
                                 "lvconvert --repair %s/" THIN_POOL_NAME "` on the host",
                                 group->name, group->name);
        name_claims(add_hold(row, "damaged", remedy, "the volume group %s %s", group->name, text),
                    claims_on(group, NULL));
    } else if (condition >= GROUP_THIN_DATA_FULL) {
        const char *more =
            condition == GROUP_TOO_MANY_VOLUMES ? "delete claims or snapshots"
            : group->pool ? "add a blank disk that the pool's selectors match, or delete claims or snapshots"
                          : "give the group more space with `vgextend`, or delete claims or snapshots";

        (void)add_hold(row, "full", more, "the volume group %s %s, so it takes no claims", group->name, text);
    }
}

static void hold_for_volume(json_object *row, const Cluster *cluster, const LogicalVolume *volume,
                            const char *handle)
{
    const Scrub *scrub = g_hash_table_lookup(cluster->pools->scrubs, handle);
    bool snapshot = volume_is_kind(volume, KIND_VOLUME_SNAPSHOT);
    GHashTable *owners = snapshot ? cluster->contents : cluster->pvs;
    gint64 age =
        g_get_real_time() / G_USEC_PER_SEC - g_ascii_strtoll(volume_tag(volume, "made") ?: "0", NULL, 10);
    bool is_new = (age >= 0 && age < GRACE_SECONDS) || g_hash_table_contains(cluster->awaited, volume->name);
    bool unowned = owners && !g_hash_table_contains(owners, handle) && !is_new;
    json_object *pv = cluster->pvs ? g_hash_table_lookup(cluster->pvs, handle) : NULL;
    bool goes = text_equal(json_text(pv, "status", "phase"), "Released") &&
                text_equal(json_text(pv, "spec", "persistentVolumeReclaimPolicy"), "Delete");
    g_autofree char *wipe = g_strdup_printf("`diskwarden release %s --wipe` erases it", volume->name),
                    *remedy = NULL;

    if (!volume_tag_is(volume, "version", TAGS_VERSION)) {
        (void)add_hold(row, "later-release", "upgrade the agent", "a later release of diskwarden made it");
    } else if (scrub &&
               (scrub->alive ? g_get_monotonic_time() - scrub->alive > STALL_USEC : scrub->problem != NULL)) {
        (void)add_hold(row, "wipe-failed", "remove that cause; the agent tries again by itself",
                       "it cannot be %s: %s", scrub->erases ? "erased" : "zeroed",
                       scrub->alive ? "its disk has not answered for two minutes" : scrub->problem);
    } else if ((scrub && scrub->erases) || volume_tag(volume, "order") ||
               volume_is_kind(volume, KIND_GROWTH)) {
        return;
    } else if (volume_is_half_erased(volume) && owners && !goes && (unowned || !snapshot)) {
        remedy = unowned ? g_strdup(wipe)
                         : g_strdup_printf("delete its claim, if it has one, and run `kubectl patch pv %s -p "
                                           "'{\"spec\":{\"persistentVolumeReclaimPolicy\":\"Delete\"}}'`",
                                           json_text(pv, "metadata", "name"));
        (void)add_hold(
            row, "half-erased", remedy,
            "its erasure had begun when its PV was changed or deleted, so its data is gone in part");
    } else if (unowned && snapshot) {
        remedy = g_strdup_printf(
            "make a VolumeSnapshotContent with the snapshotHandle %s to use it again; %s", handle, wipe);
        (void)add_hold(row, "no-content", remedy,
                       "no VolumeSnapshotContent names this snapshot of the claim %s",
                       volume_tag(volume, "claim") ?: "?");
    } else if (unowned) {
        remedy = g_strdup_printf("`diskwarden recover` makes its PV again; %s", wipe);
        (void)add_hold(row, "no-pv", remedy,
                       "it has no PV on this node, and may hold the data of the claim %s",
                       volume_tag(volume, "claim") ?: "?");
    }
}

static const char *state_of(json_object *row, const LogicalVolume *volume, const Scrub *scrub,
                            json_object *pv)
{
    const char *phase = json_text(pv, "status", "phase");

    if (json_at(row, "holds"))
        return "held";
    if (volume_is_half_erased(volume) || volume_tag(volume, "order") || (scrub && scrub->erases))
        return "wiping";
    if (volume_tag(volume, "state"))
        return "preparing";
    if (volume_is_kind(volume, KIND_VOLUME_SNAPSHOT))
        return "snapshot";
    if (text_equal(phase, "Released"))
        return text_equal(json_text(pv, "spec", "persistentVolumeReclaimPolicy"), "Delete") ? "released"
                                                                                            : "retained";
    return text_equal(phase, "Bound") ? "bound" : "unbound";
}

static void add_volume(json_object *row, const Cluster *cluster, const Group *group,
                       const LogicalVolume *volume)
{
    g_autofree char *handle = volume_handle(group, volume);
    const Scrub *scrub = g_hash_table_lookup(cluster->pools->scrubs, handle);
    json_object *pv = cluster->pvs ? g_hash_table_lookup(cluster->pvs, handle) : NULL;

    json_set_text(row, "name", volume->name);
    json_set_text(row, "handle", handle);
    json_set_number(row, "size", volume_capacity(volume));
    json_set_text(row, "pv", json_text(pv, "metadata", "name"));
    json_set_text(row, "claim", volume_tag(volume, "claim"));
    json_set_text(row, "class", volume_tag(volume, "class"));
    json_set_flag(row, "encrypted", volume_tag(volume, "secret"));
    hold_for_volume(row, cluster, volume, handle);
    json_set_text(row, "state", state_of(row, volume, scrub, pv));
    if (!scrub || !scrub->alive)
        return;
    json_set_number(json_child(row, "wipe"), "done", scrub->done);
    json_set_number(json_child(row, "wipe"), "total", scrub->total);
}

static void raise_to(json_object *row, const char *key, double share)
{
    if (!json_at(row, key) || share > json_object_get_double(json_at(row, key)))
        json_set(row, key, json_object_new_double(share));
}

static void add_group(json_object *row, const Cluster *cluster, const PoolConfig *config, const Group *group)
{
    json_object *entry = json_append(json_list(row, "groups"));
    uint64_t promised = json_number(row, "promised");

    json_set_text(entry, "name", group->name);
    for (guint i = 0; i < group->disks->len; i++)
        json_append_text(json_list(entry, "disks"),
                         ((const GroupDisk *)group->disks->pdata[i])->node ?: "missing");
    for (guint i = 0; i < group->volumes->len; i++) {
        promised += ((const LogicalVolume *)group->volumes->pdata[i])->size;
        add_volume(json_append(json_list(row, "volumes")), cluster, group, group->volumes->pdata[i]);
    }
    json_set_number(row, "promised", promised);
    json_set_number(row, "size", json_number(row, "size") + group->size);
    json_set_number(row, "room", MAX(json_number(row, "room"), group_offer(group, config)));
    if (group->usage.active) {
        raise_to(row, "dataRatio", thin_data_share(group));
        raise_to(row, "metadataRatio", group->usage.metadata);
    }
    hold_for_group(row, group);
}

static char *claim_of(json_object *pv)
{
    const char *name = json_text(pv, "spec", "claimRef", "name");

    return name ? g_strconcat(json_text(pv, "spec", "claimRef", "namespace") ?: "", "/", name, NULL)
                : g_strdup(json_text(pv, "metadata", "name"));
}

/* The PVs of this node and pool whose volumes are not there. */
static void hold_for_pvs(json_object *row, const Cluster *cluster, json_object *pvs, const char *pool)
{
    g_autoptr(json_object) diskless = json_object_new_array(), gone = json_object_new_array();

    json_each (pv, pvs) {
        VolumeHandle handle = { 0 };
        Group *group = NULL;

        if (!text_equal(json_text(pv, "spec", "csi", "volumeAttributes", POOL_PARAMETER), pool))
            continue;
        g_autofree char *claim = claim_of(pv);

        (void)handle_parse(json_text(pv, "spec", "csi", "volumeHandle"), &handle);
        if (!pools_find_group(cluster->pools, handle.group, &group))
            json_append_text(diskless, claim);
        else if (!group_volume(group, handle.volume) &&
                 !text_equal(json_text(pv, "status", "phase"), "Released"))
            json_append_text(gone, claim);
    }
    if (json_length(diskless) > 0)
        name_claims(add_hold(row, "missing-disk",
                             "put the disks back, and the pool into the config. If they are in another node "
                             "now, run `diskwarden recover` there. If they "
                             "are gone for good, give those PVs the reclaim policy Retain, and delete the "
                             "claims and the PVs",
                             "some PVs of this node name a volume group that none of its pools has"),
                    g_steal_pointer(&diskless));
    if (json_length(gone) > 0)
        name_claims(add_hold(row, "volume-missing", "restore those claims from a backup, or delete them",
                             "someone has removed or renamed the logical volumes of some PVs"),
                    g_steal_pointer(&gone));
}

static void add_pool(json_object *row, const Cluster *cluster, const Pool *pool, json_object *pvs)
{
    const PoolConfig *config = settings_pool(cluster->pools->settings, pool->name);

    json_set_text(row, "name", pool->name);
    json_set_flag(row, "thin", config && config->thin);
    (void)json_list(row, "volumes");
    if (config && (pool->problem || pool_hangs(pool)))
        (void)add_hold(row, "unreadable",
                       "remove that cause; the agent tries again by itself, and at once after a reload", "%s",
                       pool_hangs(pool) ? "lvm, or one of the pool's disks, has not answered for a minute"
                                        : pool->problem);
    for (guint i = 0; config && pool->groups && i < pool->groups->len; i++)
        add_group(row, cluster, config, pool->groups->pdata[i]);
    if (pool->groups || !config)
        hold_for_pvs(row, cluster, pvs, pool->name);
    if (json_find(json_at(row, "holds"), "unreadable", "reason"))
        json_set_number(row, "room", 0);
    json_set_text(row, "state",
                  json_at(row, "holds")    ? "held"
                  : !pool->groups          ? "pending"
                  : json_at(row, "groups") ? "ready"
                                           : "absent");
    json_set_text(row, "note", pool->devices.note);
    for (guint i = 0; config && pool->groups && i < pool->groups->len; i++) {
        const Group *group = pool->groups->pdata[i];
        g_autofree char *note = g_strdup_printf(
            "the volume group %s gets no new volumes, because no selector matches any of its disks",
            group->name);

        json_set_text(row, "note", group->unselected ? note : NULL);
    }
}

static GHashTable *index_by(json_object *objects, const char *const *keys, const char *const *other_keys)
{
    GHashTable *table = objects ? g_hash_table_new(g_str_hash, g_str_equal) : NULL;

    json_each (object, objects)
        g_hash_table_insert(table, (char *)(json_as_text(json_walk(object, keys)) ?: json_as_text(json_walk(object, other_keys)) ?: ""), object);
    return table;
}

static void await_volume(GHashTable *awaited, const char *kind, const char *prefix, const char *uid)
{
    g_autofree char *name = g_strconcat(prefix, uid, NULL);

    g_hash_table_add(awaited, volume_name_for(kind, name));
}

#define KEYS(...) ((const char *const[]){ __VA_ARGS__, NULL })

json_object *pools_describe(Pools *pools, json_object *objects)
{
    g_autoptr(GHashTable) pvs =
        index_by(json_at(objects, "pvs"), KEYS("spec", "csi", "volumeHandle"), KEYS("metadata", "name"));
    g_autoptr(GHashTable) contents = index_by(json_at(objects, "contents"), KEYS("status", "snapshotHandle"),
                                              KEYS("spec", "source", "snapshotHandle"));
    g_autoptr(GHashTable) awaited = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    const Cluster cluster = { pools, pvs, contents, awaited };
    json_object *rows = json_object_new_array();

    json_each (claim, json_at(objects, "claims"))
        if (!json_text(claim, "spec", "volumeName"))
            await_volume(awaited, KIND_VOLUME, "pvc-", json_text(claim, "metadata", "uid"));
    json_each (content, json_at(objects, "contents"))
        await_volume(awaited, KIND_VOLUME_SNAPSHOT, "snapshot-",
                     json_text(content, "spec", "volumeSnapshotRef", "uid"));
    POOLS_LOCKED(pools);

    for (guint i = 0; i < pools->settings->pools->len; i++)
        add_pool(json_append(rows), &cluster,
                 pools_find(pools, ((const PoolConfig *)pools->settings->pools->pdata[i])->name),
                 json_at(objects, "pvs"));
    /* A pool that has left the config shows for as long as it has lost PVs. */
    json_each (pv, json_at(objects, "pvs")) {
        const char *name = json_text(pv, "spec", "csi", "volumeAttributes", POOL_PARAMETER);
        g_autoptr(json_object) row = name && !json_find(rows, name, "name") ? json_object_new_object() : NULL;

        if (row)
            add_pool(row, &cluster, &(Pool){ (char *)name }, json_at(objects, "pvs"));
        if (json_at(row, "holds"))
            (void)json_object_array_add(rows, g_steal_pointer(&row));
    }
    return rows;
}

static void add_item(json_object *item, const Pool *pool, const Group *group, const LogicalVolume *volume)
{
    g_autofree char *handle = volume_handle(group, volume);
    VolumeHandle parsed;

    json_set_text(item, "name", volume->name);
    json_set_text(item, "handle", handle);
    json_set_flag(item, "snapshot", volume_is_kind(volume, KIND_VOLUME_SNAPSHOT));
    json_set_number(item, "made", g_ascii_strtoull(volume_tag(volume, "made") ?: "0", NULL, 10));
    json_set_flag(item, "released", volume_tag(volume, "released"));
    json_set_text(item, "pv", volume_tag(volume, "pv"));
    json_set(item, "spec", origin_spec(group, volume, pool->name));
    if (volume_is_half_erased(volume) || volume_tag(volume, "order"))
        json_set_text(item, "unfit", "its erasure has begun");
    else if (volume_tag_is(volume, "state", STATE_PARTIAL))
        json_set_text(item, "unfit", "it is a copy that was never finished");
    else if (!handle_parse(handle, &parsed) || !handle_is_of_kind(&parsed, volume_tag(volume, "kind")))
        json_set_text(item, "unfit", "it has been renamed");
    else if (!volume_tag(volume, "pv"))
        json_set_text(item, "unfit", "its tags name no PV");
}

json_object *pools_inventory(Pools *pools, GError **error)
{
    g_autofree char *unready = pools_unready(pools);

    if (unready) {
        dw_fail(error, EAGAIN, "%s", unready);
        return NULL;
    }
    json_object *items = json_object_new_array();
    POOLS_LOCKED(pools);

    for (guint i = 0; i < pools->all->len; i++) {
        const Pool *pool = pools->all->pdata[i];

        for (guint k = 0; settings_pool(pools->settings, pool->name) && pool->groups && k < pool->groups->len;
             k++) {
            const Group *group = pool->groups->pdata[k];

            for (guint n = 0; n < group->volumes->len; n++)
                if (volume_is_kind(group->volumes->pdata[n], KIND_VOLUME) ||
                    volume_is_kind(group->volumes->pdata[n], KIND_VOLUME_SNAPSHOT))
                    add_item(json_append(items), pool, group, group->volumes->pdata[n]);
        }
    }
    return items;
}
