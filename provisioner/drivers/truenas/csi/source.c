#include "provisioner/drivers/truenas/csi/source.h"

#include "lib/base/text.h"

#include <string.h>

#define COPY_METHOD "replication.run_onetime"
#define COPY_PATIENCE (5 * G_TIME_SPAN_SECOND) /* The sidecars give a call 10 s. */
#define LONGEST_PAUSE (500 * G_TIME_SPAN_MILLISECOND)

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

/* Fails with ABORTED while a copy to that dataset runs. */
static int zfs_copy_check_idle(TruenasClient *client, const char *dataset, GError **error)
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

/* Waits for a few seconds, and then fails with ABORTED while the job goes on. */
static int zfs_copy(TruenasClient *client, const char *snapshot, const char *dataset, GError **error)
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

/* The snapshot that a finished copy has brought along. */
static char *zfs_copied_snapshot(const char *snapshot, const char *dataset)
{
    return g_strconcat(dataset, strchr(snapshot, '@'), NULL);
}

void source_clear(ZvolSource *source)
{
    g_clear_pointer(&source->dataset, g_free);
    g_clear_pointer(&source->snapshot, g_free);
}

static char *snapshot_for(const TruenasConfig *config, const CreateRequest *request, const char *handle)
{
    g_auto(SnapshotId) id = { 0 };

    if (request->source_volume)
        return name_is_plain(request->source_volume)
                   ? g_strconcat(config->parent, "/", request->source_volume, "@" FOR_VOLUME, handle, NULL)
                   : NULL;
    if (!snapshot_id_parse(request->source_snapshot, &id) || (id.detached && !config->snapshot_parent))
        return NULL;
    if (id.detached)
        return g_strconcat(config->snapshot_parent, "/", request->source_snapshot, "@" FOR_VOLUME, handle,
                           NULL);
    return g_strconcat(config->parent, "/", request->source_snapshot, NULL);
}

int source_plan(TruenasClient *client, const CreateRequest *request, const char *handle, ZvolSource *source,
                GError **error)
{
    int copy = class_flag(
        client->config, request->parameters,
        request->source_volume ? "detachedVolumesFromVolumes" : "detachedVolumesFromSnapshots", error);

    if (copy < 0 || (copy && zfs_copy_check_offered(client, error) < 0))
        return -1;
    *source = (ZvolSource){
        .client = client,
        .dataset = g_strconcat(client->config->parent, "/", handle, NULL),
        .snapshot = snapshot_for(client->config, request, handle),
        .temporary = request->source_volume || !strchr(request->source_snapshot, '@'),
        .copy = copy,
    };
    if (!source->snapshot)
        return grpc_fail(error, GRPC_NOT_FOUND, "the source's handle names nothing on TrueNAS");
    return 0;
}

int source_read(ZvolSource *source, GError **error)
{
    TruenasClient *client = source->client;
    g_autofree char *dataset = g_strndup(source->snapshot, strcspn(source->snapshot, "@"));
    g_autofree char *home = g_path_get_dirname(dataset);
    bool volume = text_equal(home, client->config->parent);
    g_auto(Zvol) zvol = { 0 };

    if ((volume ? zvol_read_volume(client, dataset + strlen(home) + 1, &zvol, error)
                : zvol_read(client, dataset, &zvol, error)) < 0)
        return -1;
    source->usable = volume ? zvol_is_volume(&zvol) : zvol_is_detached_snapshot(&zvol);
    source->size = zvol.size;
    source->block_size = zvol.record.block_size;
    source->unit = zvol_size_unit(&zvol);
    if (source->temporary) {
        source->usable &= zvol_is_live(&zvol);
        return 0;
    }
    g_autoptr(GPtrArray) found = zfs_snapshots(client, source->snapshot, error);
    const ZfsSnapshot *snapshot = found && found->len ? found->pdata[0] : NULL;

    source->usable &= snapshot && snapshot->ours && !snapshot->deleted;
    if (snapshot && snapshot->size)
        source->size = snapshot->size;
    return found ? 0 : -1;
}

int source_check_made(const ZvolSource *source, const Zvol *zvol, GError **error)
{
    g_autofree char *copied = zfs_copied_snapshot(source->snapshot, source->dataset);
    int made = text_equal(json_text(zvol->row, "origin", "rawvalue"), source->snapshot);

    if (source->copy && (zfs_copy_check_idle(source->client, source->dataset, error) < 0 ||
                         (made = zfs_snapshot_exists(source->client, copied, error)) < 0))
        return -1;
    /* Not final for a copy, whose job another controller may have started just now. */
    /* guard: nas-csi-made-from-source */
    if (!made || zvol->extent || zvol->other_extent)
        return grpc_fail(error, source->copy ? GRPC_ABORTED : GRPC_ALREADY_EXISTS,
                         "%s exists, and was not made from %s%s", source->dataset, source->snapshot,
                         source->copy ? "; if a failed copy left it, delete it on TrueNAS" : "");
    return 0;
}

int source_make(const ZvolSource *source, GError **error)
{
    if ((source->copy && zfs_copy_check_idle(source->client, source->dataset, error) < 0) ||
        (source->temporary && zfs_snapshot_take(source->client, source->snapshot, NULL, error) < 0))
        return -1;
    if (source->copy)
        return zfs_copy(source->client, source->snapshot, source->dataset, error);
    json_object *data = map_of({ "snapshot", source->snapshot }, { "dataset_dst", source->dataset });

    return nas_call(source->client, SNAPSHOT_METHOD(source->client, "clone"), list_of(data), NULL, error);
}

int source_tidy(const ZvolSource *source, const Zvol *zvol, GError **error)
{
    g_autofree char *copied = zfs_copied_snapshot(source->snapshot, source->dataset);

    if (source->copy && !zvol_is_live(zvol) && zfs_snapshot_drop(source->client, copied, error) < 0)
        return -1;
    return source->temporary ? zfs_snapshot_drop(source->client, source->snapshot, error) : 0;
}
