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

/* Waits for a few seconds, and then fails with ABORTED while the job goes on. */
static int zfs_copy(TruenasClient *client, const char *snapshot, const char *dataset, bool encrypted,
                    GError **error)
{
    gint64 began = g_get_monotonic_time();
    g_autoptr(json_object) id = NULL;

    if (nas_call(client, COPY_METHOD, list_of(copy_task(snapshot, dataset, encrypted)), &id, error) < 0)
        return -1;
    if (json_as_number(id) == 0)
        return truenas_fail(error, TRUENAS_ERROR_BAD_REPLY, "the reply to " COPY_METHOD " names no job");
    for (gint64 pause = LONGEST_PAUSE / 32; g_get_monotonic_time() - began < COPY_PATIENCE;
         pause = MIN(pause * 2, LONGEST_PAUSE)) {
        json_object *filter = filter_with("id", "=", json_object_get(id));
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
    g_clear_pointer(&source->mark, g_free);
}

/* A helper snapshot is named for the request, not the handle. Under idTemplate another claim can have the
 * same handle, and must take neither this one's helper nor, by the snapshot that it brings along, its copy.
 */
static char *snapshot_for(const TruenasConfig *config, const CreateRequest *request)
{
    g_autofree char *name = name_in_zfs(request->name);
    g_auto(SnapshotId) id = { 0 };

    if (request->source_volume)
        return name_is_plain(request->source_volume)
                   ? g_strconcat(config->parent, "/", request->source_volume, "@" FOR_VOLUME, name, NULL)
                   : NULL;
    if (!snapshot_id_parse(request->source_snapshot, &id) || (id.detached && !config->snapshot_parent))
        return NULL;
    if (id.detached)
        return g_strconcat(config->snapshot_parent, "/", request->source_snapshot, "@" FOR_VOLUME, name,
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
        .snapshot = snapshot_for(client->config, request),
        .mark = name_hashed(SOURCE_OF, request->name),
        .temporary = request->source_volume || !strchr(request->source_snapshot, '@'),
        .copy = copy,
    };
    if (!source->snapshot)
        return grpc_fail(error, GRPC_NOT_FOUND, "the source's handle names nothing on TrueNAS");
    return 0;
}

ZvolSource source_plan_detached(TruenasClient *client, const SnapshotId *id)
{
    const TruenasConfig *config = client->config;

    return (ZvolSource){
        .client = client,
        .dataset = g_strjoin("/", config->snapshot_parent, id->volume, id->name, NULL),
        .snapshot = g_strconcat(config->parent, "/", id->volume, "@" FOR_SNAPSHOT, id->name, NULL),
        .temporary = true,
        .copy = true,
    };
}

bool source_recall(const Zvol *zvol, const char *name, ZvolSource *source)
{
    g_autofree char *mark = name_hashed(SOURCE_OF, name);
    const char *text = zvol_get(zvol, mark) ?: "";
    g_autoptr(json_object) plan = json_parse(text, strlen(text), NULL);
    const char *snapshot = json_text(plan, "snapshot") ?: "", *handle = json_text(plan, "handle") ?: "";
    g_autofree char *own = g_strconcat(zvol->dataset, "@", NULL);

    if (!g_str_has_prefix(snapshot, own) || !name_is_plain(handle))
        return false;
    g_autofree char *in_zfs = name_in_zfs(name), *helper = g_strconcat(own, FOR_VOLUME, in_zfs, NULL);
    bool temporary = text_equal(snapshot, helper);

    if (!temporary && !name_is_plain(snapshot + strlen(own)))
        return false;
    *source = (ZvolSource){
        .client = zvol->client,
        .dataset = g_strconcat(zvol->config->parent, "/", handle, NULL),
        .snapshot = g_strdup(snapshot),
        .mark = g_steal_pointer(&mark),
        .temporary = temporary,
        .copy = json_flag(plan, "copy"),
    };
    return true;
}

static int set_mark(const ZvolSource *source, bool present, GError **error)
{
    if (!source->mark)
        return 0;
    g_autofree char *dataset = g_strndup(source->snapshot, strcspn(source->snapshot, "@"));
    g_autofree char *handle = g_path_get_basename(source->dataset);
    g_autoptr(json_object) plan = map_of({ "handle", handle }, { "snapshot", source->snapshot });
    g_auto(Zvol) zvol = { 0 };

    json_set_flag(plan, "copy", source->copy);
    if (zvol_read(source->client, dataset, &zvol, error) < 0)
        return -1;
    return zvol_set_one(&zvol, source->mark, present ? json_format(plan) : NULL, error);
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
    g_autoptr(ZfsSnapshot) snapshot = NULL;

    if (zfs_snapshot_read(client, source->snapshot, &snapshot, error) < 0)
        return -1;
    source->usable &= snapshot && snapshot->ours && !snapshot->deleted;
    if (snapshot && snapshot->size)
        source->size = snapshot->size;
    return 0;
}

/* One that lost its export keeps its origin, and holds data. */
static bool is_fresh_clone(const ZvolSource *source, const Zvol *zvol)
{
    const char *origin = json_text(zvol->row, "origin", "rawvalue");
    /* democratic-csi names its helper for the handle. */
    g_autofree char *theirs = g_strdup_printf("%.*s@" FOR_VOLUME "%s", (int)strcspn(source->snapshot, "@"),
                                              source->snapshot, zvol->name);

    return !zvol_get(zvol, SHARE_CONTEXT) &&
           (text_equal(origin, source->snapshot) || (source->temporary && text_equal(origin, theirs)));
}

int source_may_have_made(const ZvolSource *source, const Zvol *zvol, GError **error)
{
    if (!source->copy)
        return is_fresh_clone(source, zvol);
    if (*(json_text(zvol->row, "origin", "rawvalue") ?: ""))
        return 0;
    g_autofree char *copied = zfs_copied_snapshot(source->snapshot, source->dataset);
    g_autoptr(GPtrArray) names = zfs_snapshot_names(source->client, source->dataset, error);

    if (!names)
        return -1;
    return names->len == 0 || g_ptr_array_find_with_equal_func(names, copied, g_str_equal, NULL);
}

int source_check_made(const ZvolSource *source, const Zvol *zvol, GError **error)
{
    g_autofree char *copied = zfs_copied_snapshot(source->snapshot, source->dataset);
    int made = is_fresh_clone(source, zvol);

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

/* Returns 1 or 0. */
static int parent_is_encrypted(const ZvolSource *source, GError **error)
{
    g_autofree char *parent = g_path_get_dirname(source->dataset);
    g_autoptr(json_object) rows = dataset_query(source->client, parent, error);

    return rows ? json_flag(json_find(rows, parent, "id"), "encrypted") : -1;
}

int source_make(const ZvolSource *source, Call *call, GError **error)
{
    TruenasClient *client = source->client;
    int encrypted = source->copy ? parent_is_encrypted(source, error) : 0;

    if (encrypted < 0 || (source->copy && zfs_copy_check_idle(client, source->dataset, error) < 0) ||
        call_check(call, error) < 0 || set_mark(source, true, error) < 0 ||
        (source->temporary && zfs_snapshot_take(client, source->snapshot, NULL, error) < 0))
        return -1;
    /* guard: nas-csi-not-late */
    if (call_check(call, error) < 0) {
        (void)source_release(source, NULL);
        return -1;
    }
    if (source->copy)
        return zfs_copy(client, source->snapshot, source->dataset, encrypted, error);
    json_object *data = map_of({ "snapshot", source->snapshot }, { "dataset_dst", source->dataset });

    return nas_call(client, SNAPSHOT_METHOD(client, "clone"), list_of(data), NULL, error);
}

int source_tidy_copy(const ZvolSource *source, const Zvol *zvol, GError **error)
{
    g_autofree char *copied = zfs_copied_snapshot(source->snapshot, source->dataset);

    return source->copy && !zvol_is_live(zvol) ? zfs_snapshot_drop(source->client, copied, error) : 0;
}

int source_release(const ZvolSource *source, GError **error)
{
    if (source->temporary && zfs_snapshot_drop(source->client, source->snapshot, error) < 0)
        return -1;
    return set_mark(source, false, error);
}
