#include "provisioner/csi/node/ledger.h"

#include "lib/base/log.h"
#include "lib/base/text.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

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
} Row;

struct NodeLedger {
    char *dir;
    GMutex mutex; /* never held over I/O */
    GTree *rows;  /* handle -> Row */
    GHashTable *locked;
};

static void row_free(void *data)
{
    Row *row = data;

    g_free(row->device);
    g_strfreev(row->paths);
    g_free(row->trouble);
    g_free(row->trouble_path);
    g_free(row);
}

static int compare_handles(const void *a, const void *b, void *unused G_GNUC_UNUSED)
{
    return strcmp(a, b);
}

static void summarise(NodeLedger *ledger, json_object *record)
{
    g_autoptr(GMutexLocker) held = g_mutex_locker_new(&ledger->mutex);
    g_autoptr(GStrvBuilder) paths = g_strv_builder_new();
    Row *row = g_tree_lookup(ledger->rows, json_text(record, "handle"));
    const char *device = json_text(record, "device", "node");

    if (!row) {
        row = g_new0(Row, 1);
        g_tree_insert(ledger->rows, g_strdup(json_text(record, "handle")), row);
    }
    json_object_object_foreach (json_at(record, "paths"), path, use)
        if (use)
            g_strv_builder_add(paths, path);
    g_strfreev(row->paths);
    row->paths = g_strv_builder_end(paths);
    row->encrypted = json_text(record, "mapper") != NULL;
    if (text_set(&row->device, device) || (row->trouble && !json_at(record, "paths", row->trouble_path)))
        g_clear_pointer(&row->trouble, g_free);
}

static json_object *parse_file(const char *path, GError **error)
{
    g_autofree char *text = NULL;
    struct stat st;
    gsize length;

    if (stat(path, &st) < 0 && errno == ENOENT)
        return NULL;
    if (stat(path, &st) == 0 && (!S_ISREG(st.st_mode) || st.st_size > MAX_RECORD_BYTES)) {
        dw_fail(error, EFBIG, "it is not a regular file of at most 1 MiB");
        return NULL;
    }
    return g_file_get_contents(path, &text, &length, error) ? json_parse(text, length, error) : NULL;
}

static json_object *read_record(const NodeLedger *ledger, const char *path)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(json_object) record = parse_file(path, &error);
    g_autofree char *proper = node_ledger_path(ledger, json_text(record, "handle") ?: "", SUFFIX);

    if (record && json_number(record, "version") != RECORD_VERSION)
        dw_fail(&error, EBADMSG, "its version is not %d", RECORD_VERSION);
    else if (record && (!json_text(record, "handle") || !text_equal(path, proper) ||
                        !json_object_is_type(json_at(record, "paths"), json_type_object)))
        dw_fail(&error, EBADMSG, "it does not describe the volume that its name says");
    if (!error)
        return g_steal_pointer(&record);
    log_warning("ignoring the record %s: %s", path, error->message);
    return NULL;
}

NodeLedger *node_ledger_new(const char *dir)
{
    g_autoptr(GDir) listing = g_dir_open(dir, 0, NULL);
    NodeLedger *ledger = g_new0(NodeLedger, 1);

    ledger->dir = g_strdup(dir);
    ledger->rows = g_tree_new_full(compare_handles, NULL, g_free, row_free);
    ledger->locked = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_mutex_init(&ledger->mutex);
    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        g_autofree char *path = g_build_filename(dir, name, NULL);
        g_autoptr(json_object) record = g_str_has_suffix(name, SUFFIX) ? read_record(ledger, path) : NULL;

        if (record)
            summarise(ledger, record);
    }
    return ledger;
}

void node_ledger_free(NodeLedger *ledger)
{
    g_mutex_clear(&ledger->mutex);
    g_hash_table_unref(ledger->locked);
    g_tree_unref(ledger->rows);
    g_free(ledger->dir);
    g_free(ledger);
}

int node_ledger_lock(NodeLedger *ledger, const char *handle, GError **error)
{
    g_autoptr(GMutexLocker) held = g_mutex_locker_new(&ledger->mutex);

    if (!g_hash_table_add(ledger->locked, g_strdup(handle)))
        return grpc_fail(error, GRPC_ABORTED, "another call for this volume is under way");
    return 0;
}

void node_ledger_unlock(NodeLedger *ledger, const char *handle)
{
    g_autoptr(GMutexLocker) held = g_mutex_locker_new(&ledger->mutex);

    g_hash_table_remove(ledger->locked, handle);
}

char *node_ledger_path(const NodeLedger *ledger, const char *handle, const char *suffix)
{
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, handle, -1);

    return g_strdup_printf("%s/%.32s%s", ledger->dir, hash, suffix);
}

json_object *node_ledger_load(const NodeLedger *ledger, const char *handle)
{
    g_autofree char *path = node_ledger_path(ledger, handle, SUFFIX);

    return read_record(ledger, path);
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
int node_ledger_save(NodeLedger *ledger, json_object *record, GError **error)
{
    g_autofree char *path = node_ledger_path(ledger, json_text(record, "handle"), SUFFIX);
    g_autofree char *draft = node_ledger_path(ledger, json_text(record, "handle"), ".new");

    if (g_mkdir_with_parents(ledger->dir, 0700) < 0)
        return dw_fail_errno(error, errno, "cannot make %s", ledger->dir);
    if (!g_file_set_contents_full(draft, json_format(record), -1, G_FILE_SET_CONTENTS_NONE, 0600, error))
        return -1;
    if (rename(draft, path) < 0)
        return dw_fail_errno(error, errno, "cannot write %s", path);
    summarise(ledger, record);
    return 0;
}

int node_ledger_forget(NodeLedger *ledger, const char *handle, GError **error)
{
    g_autofree char *path = node_ledger_path(ledger, handle, SUFFIX);
    g_autofree char *draft = node_ledger_path(ledger, handle, ".new");

    (void)unlink(draft);
    if (unlink(path) < 0 && errno != ENOENT)
        return dw_fail_errno(error, errno, "cannot remove %s", path);
    g_autoptr(GMutexLocker) held = g_mutex_locker_new(&ledger->mutex);

    g_tree_remove(ledger->rows, handle);
    return 0;
}

bool node_ledger_is_anothers(NodeLedger *ledger, const char *handle, const char *path)
{
    g_autoptr(GMutexLocker) held = g_mutex_locker_new(&ledger->mutex);

    for (GTreeNode *node = g_tree_node_first(ledger->rows); node; node = g_tree_node_next(node)) {
        const Row *row = g_tree_node_value(node);

        if (!text_equal(g_tree_node_key(node), handle) &&
            g_strv_contains((const char *const *)row->paths, path))
            return true;
    }
    return false;
}

char **node_ledger_find(NodeLedger *ledger, const char *device)
{
    g_autoptr(GMutexLocker) held = g_mutex_locker_new(&ledger->mutex);
    g_autoptr(GStrvBuilder) handles = g_strv_builder_new();

    for (GTreeNode *node = g_tree_node_first(ledger->rows); node; node = g_tree_node_next(node))
        if (text_equal(((const Row *)g_tree_node_value(node))->device, device))
            g_strv_builder_add(handles, g_tree_node_key(node));
    return g_strv_builder_end(handles);
}

static bool hangs(const Row *row)
{
    return row->checking_since && g_get_monotonic_time() - row->checking_since > HUNG_USEC;
}

const char *node_ledger_begin_check(NodeLedger *ledger, const char *handle)
{
    g_autoptr(GMutexLocker) held = g_mutex_locker_new(&ledger->mutex);
    Row *row = g_tree_lookup(ledger->rows, handle);

    if (row && !row->checking_since)
        row->checking_since = g_get_monotonic_time();
    return row && hangs(row) ? HUNG : NULL;
}

void node_ledger_end_check(NodeLedger *ledger, const char *handle, const char *path, const char *trouble)
{
    g_autoptr(GMutexLocker) held = g_mutex_locker_new(&ledger->mutex);
    Row *row = g_tree_lookup(ledger->rows, handle);

    if (!row)
        return;
    row->checking_since = 0;
    /* That one pod's mount works says nothing of another's. */
    if (trouble || text_equal(path, row->trouble_path)) {
        (void)text_set(&row->trouble, trouble);
        (void)text_set(&row->trouble_path, path);
    }
}

static gboolean describe_row(void *handle, void *value, void *array)
{
    const Row *row = value;

    if (!row->device && !*row->paths)
        return FALSE;
    json_object *volume = json_append(array);

    json_set_text(volume, "handle", handle);
    json_set_text(volume, "device", row->device);
    json_set_flag(volume, "encrypted", row->encrypted);
    json_set_text(volume, "trouble", hangs(row) ? HUNG : row->trouble);

    json_object *paths = json_list(volume, "paths");

    for (char **path = row->paths; *path; path++)
        json_append_text(paths, *path);
    return FALSE;
}

json_object *node_ledger_describe(NodeLedger *ledger)
{
    g_autoptr(GMutexLocker) held = g_mutex_locker_new(&ledger->mutex);
    json_object *volumes = json_object_new_array();

    g_tree_foreach(ledger->rows, describe_row, volumes);
    return volumes;
}
