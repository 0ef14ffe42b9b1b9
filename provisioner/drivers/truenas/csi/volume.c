#include "provisioner/drivers/truenas/csi/volume.h"

#include "lib/base/text.h"

#include <string.h>

#define LEAST_CLAIM_LIFE_S 600

json_object *properties_flatten(json_object *properties)
{
    json_object *map = json_object_new_object();

    if (json_object_is_type(properties, json_type_object)) {
        json_object_object_foreach (properties, key, value)
            json_set_text(map, key, json_as_text(value) ?: json_text(value, "rawvalue"));
    }
    return map;
}

static json_object *share_context(const Zvol *zvol)
{
    const char *text = zvol_get(zvol, SHARE_CONTEXT);

    return text ? json_parse(text, strlen(text), NULL) : NULL;
}

/* The config may have changed since, so a name is computed only for a volume that has none. */
static char *find_export_name(const Zvol *zvol)
{
    g_autoptr(json_object) context = share_context(zvol);
    g_autofree char *base = g_strconcat(zvol->inventory->basename ?: "", ":", NULL);
    g_autofree char *lower = g_ascii_strdown(zvol->name, -1);
    const char *iqn = json_text(context, "iqn");

    if (zvol_get(zvol, EXPORT_NAME))
        return g_strdup(zvol_get(zvol, EXPORT_NAME));
    if (iqn)
        return g_strdup(g_str_has_prefix(iqn, base) ? iqn + strlen(base) : iqn);
    if (zvol->inventory->new_export)
        return g_strdup(zvol->inventory->new_export);
    if (text_equal(lower, zvol->name) && truenas_check_name(zvol->config, zvol->name, NULL) == 0)
        return export_name_for(zvol->config, zvol->name);
    return name_hashed("csi-", zvol->dataset);
}

/* A filesystem depends on the block size that it was made with. */
static unsigned find_block_size(const Zvol *zvol)
{
    uint64_t served = json_number(zvol->extent, "blocksize");
    uint64_t recorded = g_ascii_strtoull(zvol_get(zvol, BLOCK_SIZE) ?: "", NULL, 10);

    if (is_block_size(served))
        return (unsigned)served;
    return is_block_size(recorded) ? (unsigned)recorded : zvol->config->block_size;
}

json_object *zvol_bare_target(const Zvol *zvol)
{
    json_object *named = json_find(zvol->inventory->targets, zvol->record.export_name, "name");
    bool mapped = row_with_number(zvol->inventory->mappings, "target", json_number(named, "id"));

    return mapped || *(json_text(named, "alias") ?: "") ? NULL : named;
}

int zvol_find(TruenasClient *client, const NasInventory *inventory, const char *dataset, Zvol *zvol,
              GError **error)
{
    zvol->properties = properties_flatten(nas_inventory_properties(inventory, dataset));
    if (zvol_locate(client, inventory, dataset, zvol, error) < 0)
        return -1;
    zvol->recorded = true;
    zvol->record =
        (ZvolRecord){ zvol_is_live(zvol) ? ZVOL_READY : ZVOL_INCOMPLETE, find_export_name(zvol), 0 };
    if (zvol->exists) {
        zvol_find_export(zvol);
        zvol->target = zvol->target ?: zvol_bare_target(zvol);
    } else /* It would serve a new zvol of that name to whoever had the old one. */
        zvol->other_extent = json_find(inventory->extents, zvol->disk, "path");
    zvol->record.block_size = find_block_size(zvol);
    return 0;
}

int zvol_read(TruenasClient *client, const char *dataset, Zvol *zvol, GError **error)
{
    zvol_clear(zvol);
    if (nas_inventory_read_dataset(client, dataset, false, &zvol->own_inventory, error) < 0)
        return -1;
    return zvol_find(client, &zvol->own_inventory, dataset, zvol, error);
}

static int read_volume(TruenasClient *client, const char *handle, ZvolLookup lookup, Zvol *zvol,
                       GError **error)
{
    g_autofree char *dataset = g_strconcat(client->config->parent, "/", handle, NULL);

    zvol_clear(zvol);
    if (!name_is_plain(handle))
        return grpc_fail(error, GRPC_NOT_FOUND, "that is not the handle of a volume on TrueNAS");
    if (zvol_read_whole(client, dataset, lookup, zvol, error) < 0)
        return -1;
    return zvol->row ? 0 : zvol_check_parent(zvol, error);
}

int zvol_read_volume(TruenasClient *client, const char *handle, Zvol *zvol, GError **error)
{
    return zvol_read_planned(client, handle, NULL, zvol, error);
}

int zvol_read_planned(TruenasClient *client, const char *handle, const char *export_name, Zvol *zvol,
                      GError **error)
{
    return read_volume(client, handle, (ZvolLookup){ zvol_find, true, export_name }, zvol, error);
}

int zvol_read_doomed(TruenasClient *client, const char *handle, Zvol *zvol, GError **error)
{
    if (read_volume(client, handle, (ZvolLookup){ zvol_find }, zvol, error) < 0)
        return -1;
    /* democratic-csi's older volumes name their export only in the IQN. */
    return zvol->row && !zvol_get(zvol, EXPORT_NAME) ? zvol_read_volume(client, handle, zvol, error) : 0;
}

int zvol_read_live(TruenasClient *client, const char *handle, Zvol *zvol, GError **error)
{
    if (zvol_read_volume(client, handle, zvol, error) < 0)
        return -1;
    /* guard: nas-csi-live */
    if (!zvol_is_volume(zvol) || !zvol_is_live(zvol))
        return grpc_fail(error, GRPC_NOT_FOUND, "TrueNAS has no CSI volume %s", zvol->dataset);
    return 0;
}

void changes_remove(json_object *changes, const char *property)
{
    (void)json_object_object_add(changes, property, NULL);
}

void changes_set_number(json_object *changes, const char *property, uint64_t number)
{
    g_autofree char *text = g_strdup_printf("%" G_GUINT64_FORMAT, number);

    json_set_text(changes, property, text);
}

int zvol_set_one(Zvol *zvol, const char *property, const char *value, GError **error)
{
    json_object *changes = json_object_new_object();

    changes_remove(changes, property);
    json_set_text(changes, property, value);
    return zvol_set(zvol, changes, error);
}

json_object *changes_add_volume(json_object *changes, const Zvol *zvol, const char *name)
{
    if (!name_stands_for(zvol->name, name))
        json_set_text(changes, HANDLE, zvol->name);
    json_set_text(changes, MANAGED, "true");
    json_set_text(changes, VOLUME_NAME, name);
    return changes;
}

json_object *changes_add_snapshot(json_object *changes, const char *name, const char *volume)
{
    json_set_text(changes, SNAPSHOT_SOURCE, volume);
    json_set_text(changes, MANAGED, "true");
    json_set_text(changes, SNAPSHOT_NAME, name);
    return changes;
}

void changes_add_deleted(json_object *changes, const Zvol *zvol)
{
    if (zvol_is_deleted(zvol))
        return;
    changes_set_number(changes, DELETED_AT, g_get_real_time() / G_USEC_PER_SEC);
    json_set_text(changes, DELETED, zvol->dataset);
}

char *zvol_first_comment(const Zvol *zvol, const char *name)
{
    g_autofree char *both = g_strconcat(zvol->dataset, "@", name, NULL);

    return name_hashed("diskwarden-csi1-", name_stands_for(zvol->name, name) ? zvol->dataset : both);
}

static bool is_managed(const Zvol *zvol)
{
    return text_equal(json_text(zvol->row, "type"), "VOLUME") &&
           text_equal(zvol_get(zvol, MANAGED), "true") && !zvol_get(zvol, RECORD_PROPERTY);
}

bool zvol_was_begun_for(const Zvol *zvol, const char *name)
{
    g_autofree char *comment = zvol_first_comment(zvol, name);

    /* The second is how democratic-csi leaves one that has its name from a template. */
    return text_equal(json_text(zvol->row, "comments", "rawvalue"), comment) ||
           (is_managed(zvol) && text_equal(zvol_get(zvol, VOLUME_NAME), name) &&
            !zvol_get(zvol, SHARE_CONTEXT) && !zvol_get(zvol, FINISHED));
}

/* Properties can be inherited and copied, so they count only with something that ties them to this zvol: its
 * name or, where a template gave that, our mark of it or its export. */
bool zvol_is_volume(const Zvol *zvol)
{
    g_autoptr(json_object) context = share_context(zvol);

    if (!is_managed(zvol) || !zvol_get(zvol, VOLUME_NAME) ||
        (context && !text_equal(json_text(context, "node_attach_driver"), "iscsi")))
        return false;
    return name_stands_for(zvol->name, zvol_get(zvol, VOLUME_NAME)) ||
           text_equal(zvol_get(zvol, HANDLE), zvol->name) || (context && zvol->extent) ||
           zvol_is_deleted(zvol);
}

bool zvol_is_detached_snapshot(const Zvol *zvol)
{
    g_autofree char *home = g_path_get_dirname(zvol->dataset);
    g_autofree char *volume = g_path_get_basename(home);

    return is_managed(zvol) && name_stands_for(zvol->name, zvol_get(zvol, SNAPSHOT_NAME)) &&
           text_equal(zvol_get(zvol, SNAPSHOT_SOURCE), volume);
}

bool zvol_is_deleted(const Zvol *zvol)
{
    return text_equal(zvol_get(zvol, DELETED), zvol->dataset);
}

bool zvol_is_live(const Zvol *zvol)
{
    return text_equal(zvol_get(zvol, FINISHED), "true") && !zvol_is_deleted(zvol);
}

static bool is_hold(const char *property, json_object *value)
{
    return value && (g_str_has_prefix(property, HOLDER) || g_str_has_prefix(property, CLAIM));
}

/* The seconds after which a call is surely over, and its claim lapses. */
static int64_t claim_life(const TruenasConfig *config)
{
    return MAX(LEAST_CLAIM_LIFE_S, config->timeout_ms / 100);
}

bool zvol_was_deleted_lately(const Zvol *zvol)
{
    return g_ascii_strtoll(zvol_get(zvol, DELETED_AT) ?: "", NULL, 10) >
           g_get_real_time() / G_USEC_PER_SEC - claim_life(zvol->config);
}

/* A claim's name begins with its time. */
static bool is_lapsed(const Zvol *zvol, const char *claim)
{
    return g_ascii_strtoll(claim + strlen(CLAIM), NULL, 10) <
           g_get_real_time() / G_USEC_PER_SEC - claim_life(zvol->config);
}

/* One for each node, so that a detach that comes late cannot remove the next node's. */
static char *holder_property(const char *node_id)
{
    g_autofree char *name = node_id_name(node_id);

    return name_hashed(HOLDER, name);
}

static char **holder_ids(const Zvol *zvol)
{
    g_autoptr(GStrvBuilder) ids = g_strv_builder_new();

    json_object_object_foreach (zvol->properties, key, value)
        if (value && g_str_has_prefix(key, HOLDER))
            g_strv_builder_add(ids, json_as_text(value));
    return g_strv_builder_end(ids);
}

bool holder_is(const Zvol *zvol, const char *who)
{
    g_autofree char *property = holder_property(who);

    return text_equal(who, DELETER) ? zvol_is_deleted(zvol) : zvol_get(zvol, property) != NULL;
}

bool holder_ever(const Zvol *zvol)
{
    g_auto(GStrv) holders = holder_ids(zvol);

    return *holders || zvol_get(zvol, LAST_HOLDER);
}

bool holder_is_deleting(const Zvol *zvol)
{
    json_object_object_foreach (zvol->properties, key, value)
        if (g_str_has_prefix(key, CLAIM) && text_equal(json_as_text(value), DELETER) && !is_lapsed(zvol, key))
            return true;
    return false;
}

int holder_check(const Zvol *zvol, const char *who, GError **error)
{
    const char *dataset = zvol->dataset, *claim = NULL;

    if (holder_is(zvol, who))
        return 0;
    if (zvol_is_deleted(zvol))
        return grpc_fail(error, GRPC_NOT_FOUND, "%s has been deleted", dataset);
    json_object_object_foreach (zvol->properties, key, value) {
        if (!is_hold(key, value) || node_ids_match(json_as_text(value), who))
            continue;
        /* guard: nas-csi-one-holder */
        if (g_str_has_prefix(key, HOLDER))
            return grpc_fail(error, GRPC_FAILED_PRECONDITION,
                             "%s is attached to the node %s, says its property %s", dataset,
                             json_as_text(value), key);
        claim = is_lapsed(zvol, key) ? claim : key;
    }
    if (claim)
        return grpc_fail(error, GRPC_ABORTED, "another call, for %s, is at work on %s, says its property %s",
                         zvol_get(zvol, claim), dataset, claim);
    return 0;
}

/* With the claims that earlier calls for the same holder left, and the lapsed ones. */
static int confirm(Zvol *zvol, const char *who, unsigned block_size, GError **error)
{
    g_autofree char *property = holder_property(who);
    json_object *changes = json_object_new_object();

    if (text_equal(who, DELETER)) {
        /* Its snapshots outlive the extent that knows this. */
        changes_set_number(changes, BLOCK_SIZE, block_size);
        changes_add_deleted(changes, zvol);
    } else
        json_set_text(changes, property, who);
    json_object_object_foreach (zvol->properties, key, value)
        if (g_str_has_prefix(key, CLAIM) &&
            (node_ids_match(json_as_text(value), who) || is_lapsed(zvol, key)))
            changes_remove(changes, key);
    return zvol_set(zvol, changes, error);
}

static int check_same_owner(const Zvol *before, const Zvol *now, GError **error)
{
    if (!now->row || text_equal(zvol_get(before, TAKEN_BY), zvol_get(now, TAKEN_BY)))
        return 0;
    return grpc_fail(error, GRPC_ABORTED, "%s has just gone to a new claim", now->dataset);
}

/* Gives the zvol as it is once the claim is there. SCALE reads it anew for its reply, which saves a request.
 */
static int write_claim(Zvol *zvol, const char *claim, const char *who, Zvol *now, GError **error)
{
    g_autoptr(json_object) row = NULL;

    if (zvol_set_and_get(zvol, map_of({ claim, who }), &row, error) < 0)
        return -1;
    if (!json_at(row, "user_properties", claim))
        return zvol_read(zvol->client, zvol->dataset, now, error);
    now->own_inventory.zvols = list_of(g_steal_pointer(&row));
    return zvol_find(zvol->client, &now->own_inventory, zvol->dataset, now, error);
}

int holder_take(Zvol *zvol, const char *who, GError **error)
{
    g_autofree char *nonce = g_uuid_string_random();
    g_autofree char *claim =
        g_strdup_printf(CLAIM "%" G_GINT64_FORMAT ".%s", g_get_real_time() / G_USEC_PER_SEC, nonce);
    g_auto(Zvol) now = { 0 };

    if (holder_is(zvol, who))
        return confirm(zvol, who, zvol->record.block_size, error);
    if (write_claim(zvol, claim, who, &now, error) < 0)
        return -1;
    /* guard: nas-csi-claim */
    if (holder_check(&now, who, error) < 0 || check_same_owner(zvol, &now, error) < 0) {
        (void)zvol_set_one(&now, claim, NULL, NULL);
        return -1;
    }
    if (!zvol_get(&now, claim) && !holder_is(&now, who))
        return grpc_fail(error, GRPC_ABORTED, "another call has withdrawn the claim on %s", zvol->dataset);
    return confirm(&now, who, zvol->record.block_size, error);
}

int holder_release(Zvol *zvol, const char *node_id, GError **error)
{
    g_auto(GStrv) holders = holder_ids(zvol);
    json_object *changes = json_object_new_object();

    for (char **id = holders; *id; id++)
        if (!node_id || node_ids_match(*id, node_id))
            json_set_text(changes, LAST_HOLDER, *id);
    json_object_object_foreach (zvol->properties, key, value)
        if (is_hold(key, value) && (node_id ? node_ids_match(json_as_text(value), node_id)
                                            : !text_equal(json_as_text(value), DELETER)))
            changes_remove(changes, key);
    return zvol_set(zvol, changes, error);
}

static json_object *new_share_context(const Zvol *zvol, GError **error)
{
    g_autoptr(TruenasVolume) volume = zvol_describe(zvol, error);

    if (!volume)
        return NULL;
    g_autofree char *others = g_strjoinv(",", volume->portals + 1);
    json_object *context = map_of({ "node_attach_driver", "iscsi" }, { "portal", volume->portals[0] },
                                  { "portals", others }, { "interface", "" }, { "iqn", volume->iqn });

    json_set_number(context, "lun", volume->lun);
    return context;
}

/* We never go by the ids, but democratic-csi deletes by them. */
int zvol_finish(Zvol *zvol, json_object *properties, GError **error)
{
    if (!zvol->mapping && (zvol_check_export(zvol, error) < 0 || zvol_make_export(zvol, error) < 0))
        return -1;
    g_autoptr(json_object) context = new_share_context(zvol, error);

    if (!context)
        return -1;
    json_object *changes = properties ? json_copy(properties) : json_object_new_object();

    /* One that democratic-csi named by a template then stays ours if its export is lost. */
    if (!name_stands_for(zvol->name, zvol_get(zvol, VOLUME_NAME)))
        json_set_text(changes, HANDLE, zvol->name);
    changes_set_number(changes, TARGET_ID, json_number(zvol->target, "id"));
    changes_set_number(changes, EXTENT_ID, json_number(zvol->extent, "id"));
    changes_set_number(changes, MAPPING_ID, json_number(zvol->mapping, "id"));
    json_set_text(changes, SHARE_CONTEXT, zvol_get(zvol, SHARE_CONTEXT) ?: json_format(context));
    json_set_text(changes, FINISHED, "true");
    return zvol_set(zvol, changes, error);
}

static const char *find_trouble(const Zvol *zvol)
{
    if (json_flag(zvol->extent, "locked"))
        return "its zvol is locked";
    if (!zvol->mapping)
        return "its target, its extent or the LUN between them is gone; the next attach makes them again";
    if (!json_flag(zvol->extent, "enabled"))
        return "its extent is disabled";
    return json_flag(zvol->extent, "ro") ? "its extent is read-only" : NULL;
}

RemoteVolume *zvol_as_remote(const Zvol *zvol, GError **error)
{
    g_autoptr(json_object) stored = share_context(zvol);

    if (!json_text(stored, "iqn")) {
        json_object_put(stored);
        if (!(stored = new_share_context(zvol, error)))
            return NULL;
    }
    RemoteVolume *volume = g_new(RemoteVolume, 1);

    *volume = (RemoteVolume){
        .handle = g_strdup(zvol->name),
        .size = zvol->size,
        .context = json_object_new_object(),
        /* The attacher attaches again what it does not find here, and that repairs the export. */
        .nodes = zvol->mapping ? holder_ids(zvol) : g_new0(char *, 1),
        .trouble = g_strdup(find_trouble(zvol)),
    };
    json_object_object_foreach (stored, key, value)
        json_set_text(volume->context, key, json_object_get_string(value));
    json_set_text(volume->context, "provisioner_driver", zvol_get(zvol, DRIVER));
    json_set_text(volume->context, "provisioner_driver_instance_id", zvol_get(zvol, INSTANCE));
    return volume;
}
