/* Deleting. The server's own delete of a zvol drops its export without asking who uses it, so the target
 * goes first, and nothing is ever forced or recursive. */
#include "provisioner/drivers/truenas/job.h"

#include "lib/base/text.h"

typedef struct {
    const char *noun, *query, *delete, *mark_key;
} RowKind;

int view_check_no_logins(TruenasClient *client, const View *view, GError **error)
{
    g_autofree char *iqn = view_iqn(view);
    g_autoptr(GPtrArray) sessions = nas_sessions_read(client, iqn, error);

    if (!sessions)
        return -1;
    if (sessions->len == 0)
        return 0;
    const TruenasSession *first = sessions->pdata[0];

    return truenas_fail(error, TRUENAS_ERROR_IN_USE, "%s is in use: %s is logged in from %s%s", view->dataset,
                        first->initiator, first->address, sessions->len > 1 ? ", among others" : "");
}

/* Each release is fast with a different filter. */
int view_count_snapshots(TruenasClient *client, const View *view, int64_t *ret_count, GError **error)
{
    const char *method = SNAPSHOT_METHOD(client, "query");
    g_autofree char *prefix = g_strconcat(view->dataset, "@", NULL);
    json_object *params = list_of(list_of(nas_is_core(client) ? filter_on("name", "^", prefix)
                                                              : filter_on("dataset", "=", view->dataset)));
    g_autoptr(json_object) count = NULL;

    json_set_flag(json_append(params), "count", true);
    if (nas_call(client, method, params, &count, error) < 0)
        return -1;
    /* A CORE with no snapshot at all answers with an empty list. */
    bool none = nas_is_core(client) && json_object_is_type(count, json_type_array) && json_length(count) == 0;

    if (!none && !json_object_is_type(count, json_type_int))
        return truenas_fail(error, TRUENAS_ERROR_BAD_REPLY, "the reply of %s to %s is not a count",
                            client->config->address, method);
    *ret_count = none ? 0 : json_object_get_int64(count);
    return 0;
}

/* A clone rests on a snapshot, so this covers clones. */
static int check_no_snapshots(TruenasClient *client, const View *view, GError **error)
{
    int64_t count = 0;

    if (view_count_snapshots(client, view, &count, error) < 0)
        return -1;
    if (count != 0)
        return truenas_fail(error, TRUENAS_ERROR_HAS_SNAPSHOTS,
                            "%s has snapshots (%" G_GINT64_FORMAT
                            "): delete them, and any clones of them, on TrueNAS first",
                            view->dataset, count);
    return 0;
}

/* Someone else may have been quicker. */
static int remove_part(TruenasClient *client, const TruenasRun *run, const char *method, json_object *id,
                       const char *what, const char *name, GError **error)
{
    g_autoptr(GError) cause = NULL;

    if (nas_change(client, run, method, list_of(id), NULL, &cause, "delete %s %s", what, name ? name : "?") ==
            0 ||
        cause->code == TRUENAS_ERROR_NOT_FOUND)
        return 0;
    g_propagate_error(error, g_steal_pointer(&cause));
    return -1;
}

/* Release 26 reports success even if ZFS refused. */
static int check_gone(TruenasClient *client, const View *view, GError **error)
{
    g_autoptr(json_object) rows = dataset_query(client, view->dataset, error);

    if (!rows)
        return -1;
    if (json_length(rows) > 0)
        return truenas_fail(error, TRUENAS_ERROR_IN_USE,
                            "%s is still there after its delete: something on TrueNAS has it open",
                            view->dataset);
    return 0;
}

/* CORE gives an id out again once its row is gone, so there the row is looked up once more. */
static int remove_row(TruenasClient *client, const TruenasRun *run, const RowKind *kind, json_object *row,
                      GError **error)
{
    if (!row)
        return 0;
    /* guard: nas-reused-id */
    if (nas_is_core(client)) {
        g_autoptr(json_object) rows = nas_query(client, kind->query, NULL, error);

        if (!rows)
            return -1;
        json_object *now = row_with_number(rows, "id", json_number(row, "id"));

        if (!text_equal(json_text(now, "name"), json_text(row, "name")) ||
            !text_equal(json_text(now, kind->mark_key), json_text(row, kind->mark_key)))
            return 0;
    }
    return remove_part(client, run, kind->delete, json_object_get(json_at(row, "id")), kind->noun,
                       json_text(row, "name"), error);
}

/* The server would drop an export that was made since our first look, in use or not. */
static int check_unexported(TruenasClient *client, const View *view, GError **error)
{
    g_autoptr(json_object) extents = nas_query(client, "iscsi.extent.query", NULL, error);

    if (!extents)
        return -1;
    /* guard: nas-still-unexported */
    if (row_with_text(extents, "path", view->disk))
        return truenas_fail(error, TRUENAS_ERROR_IN_USE, "%s was exported again during its delete",
                            view->dataset);
    return 0;
}

/* SCALE before 25.04 deletes an initiator group along with the last target that names it, and the config's
 * id would then name nothing. So the target gives up its groups first. Its LUN goes before that, because
 * only a delete is refused while someone is logged in. */
static int spare_initiator_groups(TruenasClient *client, const TruenasRun *run, const View *view,
                                  GError **error)
{
    json_object *groups = json_at(view->target, "groups");
    const char *name = json_text(view->target, "name") ?: "?";
    g_autoptr(GError) cause = NULL;
    bool named = false;

    json_each (group, groups)
        named |= json_number(group, "initiator") != 0;
    if (!named || nas_is_core(client) || client->release >= RELEASE(25, 4))
        return 0;
    if (view->mapping &&
        remove_part(client, run, "iscsi.targetextent.delete", json_object_get(json_at(view->mapping, "id")),
                    "the LUN of target", name, error) < 0)
        return -1;
    json_object *params = list_of(json_object_get(json_at(view->target, "id")));

    json_set(json_append(params), "groups", json_object_new_array());
    if (nas_change(client, run, "iscsi.target.update", params, NULL, &cause,
                   "take target %s out of its groups", name) == 0 ||
        cause->code == TRUENAS_ERROR_NOT_FOUND)
        return 0;
    g_propagate_error(error, g_steal_pointer(&cause));
    return -1;
}

int view_remove_export(TruenasClient *client, const TruenasRun *run, const View *view, GError **error)
{
    static const RowKind target = { "target", "iscsi.target.query", "iscsi.target.delete", "alias" };
    static const RowKind extent = { "extent", "iscsi.extent.query", "iscsi.extent.delete", "comment" };

    if (spare_initiator_groups(client, run, view, error) < 0 ||
        remove_row(client, run, &target, view->target, error) < 0)
        return -1;
    return remove_row(client, run, &extent, view->extent, error);
}

int view_remove_dataset(TruenasClient *client, const TruenasRun *run, const View *view, GError **error)
{
    if (!view->exists)
        return 0;
    if ((!is_dry(run) && check_unexported(client, view, error) < 0) ||
        remove_part(client, run, "pool.dataset.delete", json_object_new_string(view->dataset), "zvol",
                    view->dataset, error) < 0)
        return -1;
    return is_dry(run) ? 0 : check_gone(client, view, error);
}

/* The mark keeps an agent from exporting the zvol again between our steps. */
static int mark_and_remove(TruenasClient *client, const TruenasRun *run, View *view, GError **error)
{
    ZvolState before = view->record.state;
    g_autoptr(GError) cause = NULL;

    if (view->recorded && before != ZVOL_DELETING)
        (void)nas_change_record(client, run, view, ZVOL_DELETING, &cause);
    if (g_error_matches(cause, TRUENAS_ERROR, TRUENAS_ERROR_NOT_FOUND))
        return 0; /* Another delete has finished. */
    /* A full pool may have no room even for the mark, and deleting is the cure for that. */
    if (g_error_matches(cause, TRUENAS_ERROR, TRUENAS_ERROR_POOL_FULL))
        g_clear_error(&cause);
    if (!cause && view_remove_export(client, run, view, &cause) == 0 &&
        view_remove_dataset(client, run, view, &cause) == 0)
        return 0;
    /* After a refusal the volume is to stay usable. After a lost connection, nobody can be told. */
    if (view->record.state != before && client->release != 0)
        (void)nas_change_record(client, run, view, before, NULL);
    g_propagate_error(error, g_steal_pointer(&cause));
    return -1;
}

int truenas_delete(TruenasClient *client, const char *name, const TruenasRun *run, GError **error)
{
    if (check_zvol_name(client->config, name, error) < 0)
        return -1;
    g_autoptr(GMutexLocker) turn = nas_begin(client, error);
    g_auto(NasInventory) inventory = { 0 };
    g_auto(View) view = { 0 };

    if (!turn || view_read(client, name, &inventory, &view, error) < 0)
        return -1;
    /* The zvols of a pool that is not imported are out of sight, not gone. */
    g_autoptr(json_object) parent = view.exists ? NULL : nas_parent_read(client, error);

    if (!view.exists && !parent)
        return -1;
    /* guard: nas-not-shared */
    if (view_check_exclusive(&view, error) < 0)
        return -1;
    /* guard: nas-no-logins */
    if (view.target && view_check_no_logins(client, &view, error) < 0)
        return -1;
    /* guard: nas-no-snapshots */
    if (view.exists && check_no_snapshots(client, &view, error) < 0)
        return -1;
    return mark_and_remove(client, run, &view, error);
}
