#include "provisioner/csi/node/records.h"

#include "lib/base/log.h"
#include "lib/base/record_dir.h"
#include "lib/base/text.h"

#include <string.h>

#define RECORD_VERSION 1
#define SUFFIX ".json"
#define MAX_RECORD_BYTES (1 << 20)
#define HUNG_USEC (10 * G_TIME_SPAN_SECOND)
#define HUNG "the device does not answer"

typedef struct {
    char *device;
    bool encrypted;
    char **paths;
    char *trouble;
    char *trouble_path;
    gint64 checking_since;
} VolumeSummary;

struct NodeRecords {
    char *dir;
    GMutex mutex;     /* never held over I/O */
    GTree *summaries; /* handle -> VolumeSummary */
};

static void summary_free(void *data)
{
    VolumeSummary *summary = data;

    g_free(summary->device);
    g_strfreev(summary->paths);
    g_free(summary->trouble);
    g_free(summary->trouble_path);
    g_free(summary);
}

static int compare_handles(const void *a, const void *b, void *unused G_GNUC_UNUSED)
{
    return strcmp(a, b);
}

static void summarise(NodeRecords *records, json_object *record)
{
    g_autoptr(GMutexLocker) held = g_mutex_locker_new(&records->mutex);
    g_autoptr(GStrvBuilder) paths = g_strv_builder_new();
    VolumeSummary *summary = g_tree_lookup(records->summaries, json_text(record, "handle"));
    const char *device = json_text(record, "device", "node");

    if (!summary) {
        summary = g_new0(VolumeSummary, 1);
        g_tree_insert(records->summaries, g_strdup(json_text(record, "handle")), summary);
    }
    json_object_object_foreach (json_at(record, "paths"), path, use)
        if (use)
            g_strv_builder_add(paths, path);
    g_strfreev(summary->paths);
    summary->paths = g_strv_builder_end(paths);
    summary->encrypted = json_text(record, "mapper") != NULL;
    if (text_set(&summary->device, device) ||
        (summary->trouble && !json_at(record, "paths", summary->trouble_path)))
        g_clear_pointer(&summary->trouble, g_free);
}

static json_object *read_record(const NodeRecords *records, const char *path)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(json_object) record = record_dir_read(path, MAX_RECORD_BYTES, &error);
    g_autofree char *proper = node_records_path(records, json_text(record, "handle") ?: "", SUFFIX);

    if (record && json_number(record, "version") != RECORD_VERSION)
        dw_fail(&error, EBADMSG, "its version is not %d", RECORD_VERSION);
    else if (record && (!json_text(record, "handle") || !text_equal(path, proper) ||
                        !json_object_is_type(json_at(record, "paths"), json_type_object)))
        dw_fail(&error, EBADMSG, "it does not describe the volume that its name says");
    if (!error)
        return g_steal_pointer(&record);
    if (!g_error_matches(error, G_FILE_ERROR, G_FILE_ERROR_NOENT))
        log_warning("ignoring the record %s: %s", path, error->message);
    return NULL;
}

NodeRecords *node_records_new(const char *dir)
{
    g_auto(GStrv) names = record_dir_list(dir, SUFFIX, NULL);
    NodeRecords *records = g_new0(NodeRecords, 1);

    records->dir = g_strdup(dir);
    records->summaries = g_tree_new_full(compare_handles, NULL, g_free, summary_free);
    g_mutex_init(&records->mutex);
    for (char **name = names; name && *name; name++) {
        g_autofree char *path = g_strconcat(dir, "/", *name, SUFFIX, NULL);
        g_autoptr(json_object) record = read_record(records, path);

        if (record)
            summarise(records, record);
    }
    return records;
}

void node_records_free(NodeRecords *records)
{
    g_mutex_clear(&records->mutex);
    g_tree_unref(records->summaries);
    g_free(records->dir);
    g_free(records);
}

char *node_records_path(const NodeRecords *records, const char *handle, const char *suffix)
{
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, handle, -1);

    return g_strdup_printf("%s/%.32s%s", records->dir, hash, suffix);
}

json_object *node_records_load(const NodeRecords *records, const char *handle)
{
    g_autofree char *path = node_records_path(records, handle, SUFFIX);

    return read_record(records, path);
}

json_object *node_record_new(const char *handle)
{
    json_object *record = json_object_new_object();

    json_set_number(record, "version", RECORD_VERSION);
    json_set_text(record, "handle", handle);
    (void)json_child(record, "paths");
    return record;
}

/* Not synced: a power cut also ends the mounts, and a sync would wait for the node's busiest disk. */
int node_records_save(NodeRecords *records, json_object *record, GError **error)
{
    g_autofree char *path = node_records_path(records, json_text(record, "handle"), SUFFIX);

    if (record_dir_write(path, json_format(record), RECORD_DIR_PARENTS, error) < 0)
        return -1;
    summarise(records, record);
    return 0;
}

int node_records_forget(NodeRecords *records, const char *handle, GError **error)
{
    g_autofree char *path = node_records_path(records, handle, SUFFIX);

    if (record_dir_remove(path, 0, error) < 0)
        return -1;
    g_autoptr(GMutexLocker) held = g_mutex_locker_new(&records->mutex);

    g_tree_remove(records->summaries, handle);
    return 0;
}

bool node_records_is_anothers(NodeRecords *records, const char *handle, const char *path)
{
    g_autoptr(GMutexLocker) held = g_mutex_locker_new(&records->mutex);

    for (GTreeNode *node = g_tree_node_first(records->summaries); node; node = g_tree_node_next(node)) {
        const VolumeSummary *summary = g_tree_node_value(node);

        if (!text_equal(g_tree_node_key(node), handle) &&
            g_strv_contains((const char *const *)summary->paths, path))
            return true;
    }
    return false;
}

char **node_records_find(NodeRecords *records, const char *device)
{
    g_autoptr(GMutexLocker) held = g_mutex_locker_new(&records->mutex);
    g_autoptr(GStrvBuilder) handles = g_strv_builder_new();

    for (GTreeNode *node = g_tree_node_first(records->summaries); node; node = g_tree_node_next(node))
        if (text_equal(((const VolumeSummary *)g_tree_node_value(node))->device, device))
            g_strv_builder_add(handles, g_tree_node_key(node));
    return g_strv_builder_end(handles);
}

static bool hangs(const VolumeSummary *summary)
{
    return summary->checking_since && g_get_monotonic_time() - summary->checking_since > HUNG_USEC;
}

const char *node_records_begin_check(NodeRecords *records, const char *handle)
{
    g_autoptr(GMutexLocker) held = g_mutex_locker_new(&records->mutex);
    VolumeSummary *summary = g_tree_lookup(records->summaries, handle);

    if (summary && !summary->checking_since)
        summary->checking_since = g_get_monotonic_time();
    return summary && hangs(summary) ? HUNG : NULL;
}

void node_records_end_check(NodeRecords *records, const char *handle, const char *path, const char *trouble)
{
    g_autoptr(GMutexLocker) held = g_mutex_locker_new(&records->mutex);
    VolumeSummary *summary = g_tree_lookup(records->summaries, handle);

    if (!summary)
        return;
    summary->checking_since = 0;
    /* That one pod's mount works says nothing of another's. */
    if (trouble || text_equal(path, summary->trouble_path)) {
        (void)text_set(&summary->trouble, trouble);
        (void)text_set(&summary->trouble_path, path);
    }
}

void node_records_set_damage(NodeRecords *records, const char *handle, const char *damage)
{
    g_autoptr(GMutexLocker) held = g_mutex_locker_new(&records->mutex);
    VolumeSummary *summary = g_tree_lookup(records->summaries, handle);

    /* Such trouble is that of no path. */
    if (summary && (damage || !summary->trouble_path)) {
        (void)text_set(&summary->trouble, damage);
        (void)text_set(&summary->trouble_path, NULL);
    }
}

static bool is_listed(const VolumeSummary *summary)
{
    return summary->device || *summary->paths;
}

unsigned node_records_count(NodeRecords *records, unsigned *ret_abnormal)
{
    g_autoptr(GMutexLocker) held = g_mutex_locker_new(&records->mutex);
    unsigned count = 0;

    *ret_abnormal = 0;
    for (GTreeNode *node = g_tree_node_first(records->summaries); node; node = g_tree_node_next(node)) {
        const VolumeSummary *summary = g_tree_node_value(node);

        count += is_listed(summary);
        *ret_abnormal += is_listed(summary) && (hangs(summary) || summary->trouble);
    }
    return count;
}

json_object *node_records_describe(NodeRecords *records)
{
    g_autoptr(GMutexLocker) held = g_mutex_locker_new(&records->mutex);
    json_object *volumes = json_object_new_array();

    for (GTreeNode *node = g_tree_node_first(records->summaries); node; node = g_tree_node_next(node)) {
        const VolumeSummary *summary = g_tree_node_value(node);

        if (!is_listed(summary))
            continue;
        json_object *volume = json_append(volumes);

        json_set_text(volume, "handle", g_tree_node_key(node));
        json_set_text(volume, "device", summary->device);
        json_set_flag(volume, "encrypted", summary->encrypted);
        json_set_text(volume, "trouble", hangs(summary) ? HUNG : summary->trouble);
        json_object *paths = json_list(volume, "paths");

        for (char **path = summary->paths; *path; path++)
            json_append_text(paths, *path);
    }
    return volumes;
}
