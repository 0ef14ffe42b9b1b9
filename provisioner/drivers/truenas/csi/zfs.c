#include "provisioner/drivers/truenas/csi/zfs.h"

#include "lib/base/text.h"
#include "lib/base/units.h"

#include <string.h>

#define COPY_METHOD "replication.run_onetime"
#define COPY_PATIENCE (5 * G_TIME_SPAN_SECOND) /* The sidecars give a call 10 s. */
#define LONGEST_PAUSE (500 * G_TIME_SPAN_MILLISECOND)

static void snapshot_free(void *data)
{
    g_free(((ZfsSnapshot *)data)->id);
    g_free(data);
}

/* From 26, only this method gives user properties. */
static json_object *query_resources(TruenasClient *client, const char *path, GError **error)
{
    bool below = g_str_has_suffix(path, "/");
    g_autofree char *name = g_strndup(path, strlen(path) - below);
    g_autoptr(GError) cause = NULL;
    json_object *query = json_object_new_object();

    json_append_text(json_list(query, "paths"), name);
    json_set_flag(query, "recursive", below);
    json_append_text(json_list(query, "properties"), "creation");
    json_append_text(json_list(query, "properties"), "volsize");
    json_set_flag(query, "get_user_properties", true);
    json_object *rows = nas_query(client, "zfs.resource.snapshot.query", list_of(query), &cause);

    if (g_error_matches(cause, TRUENAS_ERROR, TRUENAS_ERROR_NOT_FOUND))
        return json_object_new_array();
    return pass_on(&cause, error) < 0 ? NULL : rows;
}

/* That method also has another name for a property's value. */
static uint64_t snapshot_number(json_object *row, const char *property)
{
    json_object *value = json_at(row, "properties", property);
    uint64_t number = 0;

    (void)parse_number(json_text(value, "rawvalue") ?: json_text(value, "raw") ?: "", 0, G_MAXINT64, &number);
    return number;
}

/* A snapshot also shows its zvol's properties, so those of ours name the snapshot. */
static ZfsSnapshot *snapshot_new(json_object *row)
{
    g_autoptr(json_object) properties =
        properties_flatten(json_at(row, "user_properties") ?: json_at(row, "properties"));
    ZfsSnapshot *snapshot = g_new0(ZfsSnapshot, 1);

    snapshot->id = g_strdup(json_text(row, "name"));
    snapshot->name = strchr(snapshot->id, '@') + 1;
    g_autofree char *mark = name_hashed(DELETED_SNAPSHOT, snapshot->name);

    snapshot->size = snapshot_number(row, "volsize");
    snapshot->created = (int64_t)snapshot_number(row, "creation");
    snapshot->ours = text_equal(json_text(properties, MANAGED), "true") &&
                     name_stands_for(snapshot->name, json_text(properties, SNAPSHOT_NAME));
    snapshot->deleted =
        json_text(properties, mark) || text_equal(json_text(properties, "defer_destroy"), "on");
    return snapshot;
}

GPtrArray *zfs_snapshots(TruenasClient *client, const char *path, GError **error)
{
    bool one = strchr(path, '@');
    g_autofree char *prefix = g_strconcat(path, one || g_str_has_suffix(path, "/") ? "" : "@", NULL);
    g_autoptr(json_object) rows =
        client->release >= RELEASE(26, 0)
            ? query_resources(client, path, error)
            : nas_query(client, SNAPSHOT_METHOD(client, "query"),
                        list_of(list_of(one ? filter_on("id", "=", path) : filter_on("name", "^", prefix))),
                        error);
    g_autoptr(GPtrArray) snapshots = rows ? g_ptr_array_new_with_free_func(snapshot_free) : NULL;

    json_each (row, rows) {
        const char *name = json_text(row, "name") ?: "";

        if (!strchr(name, '@')) {
            truenas_fail(error, TRUENAS_ERROR_BAD_REPLY, "TrueNAS lists a snapshot of %s with no name", path);
            return NULL;
        }
        if (g_str_has_prefix(name, prefix))
            g_ptr_array_add(snapshots, snapshot_new(row));
    }
    return g_steal_pointer(&snapshots);
}

int zfs_snapshot_exists(TruenasClient *client, const char *id, GError **error)
{
    g_autoptr(GPtrArray) found = zfs_snapshots(client, id, error);

    return found ? found->len > 0 : -1;
}

/* Releases differ in how they say that there was nothing to do, so a refusal is followed by a look. */
static int change(TruenasClient *client, const char *method, json_object *params, const char *id, int exists,
                  GError **error)
{
    g_autoptr(GError) cause = NULL;

    if (nas_call(client, method, params, NULL, &cause) == 0 ||
        ((cause->code == TRUENAS_ERROR_FAILED || cause->code == TRUENAS_ERROR_NOT_FOUND) &&
         zfs_snapshot_exists(client, id, NULL) == exists))
        return 0;
    return pass_on(&cause, error);
}

int zfs_snapshot_take(TruenasClient *client, const char *id, json_object *properties, GError **error)
{
    g_auto(GStrv) parts = g_strsplit(id, "@", 2);
    json_object *data = map_of({ "dataset", parts[0] }, { "name", parts[1] });

    json_set(data, "properties", properties);
    return change(client, SNAPSHOT_METHOD(client, "create"), list_of(data), id, 1, error);
}

int zfs_snapshot_drop(TruenasClient *client, const char *id, GError **error)
{
    json_object *params = list_of(json_object_new_string(id));

    json_set_flag(json_append(params), "defer", true);
    return change(client, SNAPSHOT_METHOD(client, "delete"), params, id, 0, error);
}

int zfs_clone(TruenasClient *client, const char *snapshot, const char *dataset, GError **error)
{
    return nas_call(client, SNAPSHOT_METHOD(client, "clone"),
                    list_of(map_of({ "snapshot", snapshot }, { "dataset_dst", dataset })), NULL, error);
}

int zfs_copy_check_offered(const TruenasClient *client, GError **error)
{
    if (nas_is_core(client))
        return grpc_fail(error, GRPC_INVALID_ARGUMENT,
                         "%s has no method " COPY_METHOD ", which copies a zvol: remove the class's "
                         "parameters that begin with \"detached\"",
                         client->release_name);
    return 0;
}

static int still_copying(const char *dataset, GError **error)
{
    return grpc_fail(error, GRPC_ABORTED, "TrueNAS is still copying to %s", dataset);
}

int zfs_copy_check_idle(TruenasClient *client, const char *dataset, GError **error)
{
    if (nas_is_core(client))
        return 0;
    g_autoptr(json_object) jobs = nas_query(
        client, "core.get_jobs",
        list_of(list_of(filter_on("method", "=", COPY_METHOD), filter_on("state", "=", "RUNNING"))), error);

    json_each (job, jobs)
        if (json_find(json_at(job, "arguments"), dataset, "target_dataset"))
            return still_copying(dataset, error);
    return jobs ? 0 : -1;
}

static json_object *copy_task(const char *snapshot, const char *dataset, bool encrypted)
{
    g_auto(GStrv) parts = g_strsplit(snapshot, "@", 2);
    g_autofree char *escaped = g_regex_escape_string(parts[1], -1);
    g_autofree char *pattern = g_strconcat("^", escaped, "$", NULL);
    json_object *task =
        map_of({ "direction", "PUSH" }, { "transport", "LOCAL" }, { "target_dataset", dataset },
               { "name_regex", pattern }, { "readonly", "IGNORE" }, { "retention_policy", "NONE" });

    json_append_text(json_list(task, "source_datasets"), parts[0]);
    json_set_flag(task, "recursive", false);
    json_set_flag(task, "properties", false);
    json_set_flag(task, "only_from_scratch", true); /* It never writes into a dataset that exists. */
    /* The job fails unless this agrees with the copy's parent. */
    json_set_flag(task, "encryption", encrypted);
    json_set_flag(task, "encryption_inherit", encrypted);
    return task;
}

int zfs_copy(TruenasClient *client, const char *snapshot, const char *dataset, GError **error)
{
    gint64 began = g_get_monotonic_time();
    g_autofree char *parent = g_path_get_dirname(dataset);
    g_autoptr(json_object) rows = dataset_query(client, parent, error), id = NULL;
    bool encrypted = json_flag(json_find(rows, parent, "id"), "encrypted");

    if (!rows ||
        nas_call(client, COPY_METHOD, list_of(copy_task(snapshot, dataset, encrypted)), &id, error) < 0)
        return -1;
    if (json_as_number(id) == 0)
        return truenas_fail(error, TRUENAS_ERROR_BAD_REPLY, "the reply to " COPY_METHOD " names no job");
    for (gint64 pause = LONGEST_PAUSE / 32; g_get_monotonic_time() - began < COPY_PATIENCE;
         pause = MIN(pause * 2, LONGEST_PAUSE)) {
        json_object *filter =
            list_of(json_object_new_string("id"), json_object_new_string("="), json_object_get(id));
        g_autoptr(json_object) jobs = nas_query(client, "core.get_jobs", list_of(list_of(filter)), error);
        json_object *job = row_with_number(jobs, "id", json_as_number(id));
        const char *state = json_text(job, "state"), *reason = json_text(job, "error") ?: "it was aborted";

        if (!jobs || text_equal(state, "SUCCESS"))
            return jobs ? 0 : -1;
        if (text_equal(state, "FAILED") || text_equal(state, "ABORTED"))
            return grpc_fail(error, GRPC_UNAVAILABLE, "TrueNAS could not copy %s to %s: %.*s", snapshot,
                             dataset, (int)MIN(strcspn(reason, "\r\n"), 300), reason);
        g_usleep(pause);
    }
    return still_copying(dataset, error);
}

char *zfs_copied_snapshot(const char *snapshot, const char *dataset)
{
    return g_strconcat(dataset, strchr(snapshot, '@'), NULL);
}
