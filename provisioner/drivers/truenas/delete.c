/* Deleting. The server's own delete of a zvol drops its export without asking who uses it, so the target
 * goes first, and nothing is ever forced or recursive. */
#include "provisioner/drivers/truenas/job.h"

#include "lib/base/text.h"

typedef struct {
    const char *noun, *query, *delete, *mark_key;
} RowKind;

int zvol_check_no_logins(const Zvol *zvol, GError **error)
{
    g_autofree char *iqn = zvol_iqn(zvol);
    g_autoptr(GPtrArray) sessions = nas_sessions_read(zvol->client, iqn, error);

    if (!sessions)
        return -1;
    if (sessions->len == 0)
        return 0;
    const TruenasSession *first = sessions->pdata[0];

    return truenas_fail(error, TRUENAS_ERROR_IN_USE, "%s is in use: %s is logged in from %s%s", zvol->dataset,
                        first->initiator, first->address, sessions->len > 1 ? ", among others" : "");
}

/* Each release is fast with a different filter. */
int zvol_count_snapshots(const Zvol *zvol, int64_t *ret_count, GError **error)
{
    const char *method = SNAPSHOT_METHOD(zvol->client, "query");
    g_autofree char *prefix = g_strconcat(zvol->dataset, "@", NULL);
    json_object *params =
        list_of(list_of(nas_is_core(zvol->client) ? filter_on("name", "^", prefix)
                                                  : filter_on("dataset", "=", zvol->dataset)));
    g_autoptr(json_object) count = NULL;

    json_set_flag(json_append(params), "count", true);
    if (nas_call(zvol->client, method, params, &count, error) < 0)
        return -1;
    /* A CORE with no snapshot at all answers with an empty list. */
    bool none =
        nas_is_core(zvol->client) && json_object_is_type(count, json_type_array) && json_length(count) == 0;

    if (!none && !json_object_is_type(count, json_type_int))
        return truenas_fail(error, TRUENAS_ERROR_BAD_REPLY, "the reply of %s to %s is not a count",
                            zvol->config->address, method);
    *ret_count = none ? 0 : json_object_get_int64(count);
    return 0;
}

/* A clone rests on a snapshot, so this covers clones. */
static int check_no_snapshots(const Zvol *zvol, GError **error)
{
    int64_t count = 0;

    if (zvol_count_snapshots(zvol, &count, error) < 0)
        return -1;
    if (count != 0)
        return truenas_fail(error, TRUENAS_ERROR_HAS_SNAPSHOTS,
                            "%s has snapshots (%" G_GINT64_FORMAT
                            "): delete them, and any clones of them, on TrueNAS first",
                            zvol->dataset, count);
    return 0;
}

/* Someone else may have been quicker. */
static int remove_part(const Zvol *zvol, const char *method, json_object *id, const char *what,
                       const char *name, GError **error)
{
    g_autoptr(GError) cause = NULL;

    if (zvol_change(zvol, method, list_of(id), NULL, &cause, "delete %s %s", what, name ? name : "?") == 0 ||
        cause->code == TRUENAS_ERROR_NOT_FOUND)
        return 0;
    g_propagate_error(error, g_steal_pointer(&cause));
    return -1;
}

/* Release 26 reports success even if ZFS refused. */
static int check_gone(const Zvol *zvol, GError **error)
{
    g_autoptr(json_object) rows = dataset_query(zvol->client, zvol->dataset, error);

    if (!rows)
        return -1;
    if (json_length(rows) > 0)
        return truenas_fail(error, TRUENAS_ERROR_IN_USE,
                            "%s is still there after its delete: something on TrueNAS has it open",
                            zvol->dataset);
    return 0;
}

/* CORE gives an id out again once its row is gone, so there the row is looked up once more. */
static int remove_row(const Zvol *zvol, const RowKind *kind, json_object *row, GError **error)
{
    if (!row)
        return 0;
    /* guard: nas-reused-id */
    if (nas_is_core(zvol->client)) {
        g_autoptr(json_object) rows = nas_query(zvol->client, kind->query, NULL, error);

        if (!rows)
            return -1;
        json_object *now = row_with_number(rows, "id", json_number(row, "id"));

        if (!text_equal(json_text(now, "name"), json_text(row, "name")) ||
            !text_equal(json_text(now, kind->mark_key), json_text(row, kind->mark_key)))
            return 0;
    }
    return remove_part(zvol, kind->delete, json_object_get(json_at(row, "id")), kind->noun,
                       json_text(row, "name"), error);
}

/* The server would drop an export that was made since our first look, in use or not. */
static int check_unexported(const Zvol *zvol, GError **error)
{
    g_autoptr(json_object) extents = nas_query(zvol->client, "iscsi.extent.query", NULL, error);

    if (!extents)
        return -1;
    /* guard: nas-still-unexported */
    if (json_find(extents, zvol->disk, "path"))
        return truenas_fail(error, TRUENAS_ERROR_IN_USE, "%s was exported again during its delete",
                            zvol->dataset);
    return 0;
}

/* SCALE before 25.04 deletes an initiator group along with the last target that names it, and the config's
 * id would then name nothing. So the target gives up its groups first. Its LUN goes before that, because
 * only a delete is refused while someone is logged in. */
static int spare_initiator_groups(const Zvol *zvol, GError **error)
{
    json_object *groups = json_at(zvol->target, "groups");
    const char *name = json_text(zvol->target, "name") ?: "?";
    g_autoptr(GError) cause = NULL;
    bool named = false;

    json_each (group, groups)
        named |= json_number(group, "initiator") != 0;
    if (!named || nas_is_core(zvol->client) || zvol->client->release >= RELEASE(25, 4))
        return 0;
    if (zvol->mapping &&
        remove_part(zvol, "iscsi.targetextent.delete", json_object_get(json_at(zvol->mapping, "id")),
                    "the LUN of target", name, error) < 0)
        return -1;
    json_object *params = list_of(json_object_get(json_at(zvol->target, "id")));

    json_set(json_append(params), "groups", json_object_new_array());
    if (zvol_change(zvol, "iscsi.target.update", params, NULL, &cause, "take target %s out of its groups",
                    name) == 0 ||
        cause->code == TRUENAS_ERROR_NOT_FOUND)
        return 0;
    g_propagate_error(error, g_steal_pointer(&cause));
    return -1;
}

int zvol_remove_export(const Zvol *zvol, GError **error)
{
    static const RowKind target = { "target", "iscsi.target.query", "iscsi.target.delete", "alias" };
    static const RowKind extent = { "extent", "iscsi.extent.query", "iscsi.extent.delete", "comment" };

    if (spare_initiator_groups(zvol, error) < 0 || remove_row(zvol, &target, zvol->target, error) < 0)
        return -1;
    return remove_row(zvol, &extent, zvol->extent, error);
}

int zvol_remove_dataset(const Zvol *zvol, GError **error)
{
    if (!zvol->exists)
        return 0;
    if ((!is_dry(zvol->run) && check_unexported(zvol, error) < 0) ||
        remove_part(zvol, "pool.dataset.delete", json_object_new_string(zvol->dataset), "zvol", zvol->dataset,
                    error) < 0)
        return -1;
    return is_dry(zvol->run) ? 0 : check_gone(zvol, error);
}

/* The mark keeps an agent from exporting the zvol again between our steps. */
static int mark_and_remove(Zvol *zvol, GError **error)
{
    ZvolState before = zvol->record.state;
    g_autoptr(GError) cause = NULL;

    if (zvol->recorded && before != ZVOL_DELETING)
        (void)zvol_change_record(zvol, ZVOL_DELETING, &cause);
    if (g_error_matches(cause, TRUENAS_ERROR, TRUENAS_ERROR_NOT_FOUND))
        return 0; /* Another delete has finished. */
    /* A full pool may have no room even for the mark, and deleting is the cure for that. */
    if (g_error_matches(cause, TRUENAS_ERROR, TRUENAS_ERROR_POOL_FULL))
        g_clear_error(&cause);
    if (!cause && zvol_remove_export(zvol, &cause) == 0 && zvol_remove_dataset(zvol, &cause) == 0)
        return 0;
    /* After a refusal the volume is to stay usable. After a lost connection, nobody can be told. */
    if (zvol->record.state != before && zvol->client->release != 0)
        (void)zvol_change_record(zvol, before, NULL);
    g_propagate_error(error, g_steal_pointer(&cause));
    return -1;
}

int truenas_delete(TruenasClient *client, const char *name, const TruenasRun *run, GError **error)
{
    if (check_zvol_name(client->config, name, error) < 0)
        return -1;
    g_autoptr(GMutexLocker) turn = nas_begin(client, error);
    g_auto(Zvol) zvol = { run };

    if (!turn || zvol_read_lun(client, name, &zvol, error) < 0)
        return -1;
    /* The zvols of a pool that is not imported are out of sight, not gone. */
    g_autoptr(json_object) parent = zvol.exists ? NULL : nas_parent_read(client, error);

    if (!zvol.exists && !parent)
        return -1;
    /* guard: nas-not-shared */
    if (zvol_check_exclusive(&zvol, error) < 0)
        return -1;
    /* guard: nas-no-logins */
    if (zvol.target && zvol_check_no_logins(&zvol, error) < 0)
        return -1;
    /* guard: nas-no-snapshots */
    if (zvol.exists && check_no_snapshots(&zvol, error) < 0)
        return -1;
    return mark_and_remove(&zvol, error);
}
