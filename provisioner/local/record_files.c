#include "provisioner/local/record_files.h"

#include "lib/base/text.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_RECORD_BYTES (1 << 20)

static Record *read_record(const char *path, const char *key, GError **error)
{
    g_autofree char *text = NULL;
    gsize length;
    struct stat st;

    if (stat(path, &st) == 0 && (!S_ISREG(st.st_mode) || st.st_size > MAX_RECORD_BYTES)) {
        dw_fail(error, EFBIG, "it is not a regular file of at most 1 MiB");
        return NULL;
    }
    if (!g_file_get_contents(path, &text, &length, error))
        return NULL;
    g_autoptr(json_object) object = json_parse(text, length, error);
    g_autoptr(Record) record = object ? record_from_json(object, error) : NULL;

    if (record && !text_equal(record->key, key)) {
        dw_fail(error, EBADMSG, "it describes another disk than its name says");
        return NULL;
    }
    return g_steal_pointer(&record);
}

static Record *load_record(const char *records_dir, const char *name)
{
    g_autofree char *path = g_build_filename(records_dir, name, NULL);
    g_autofree char *key = g_strndup(name, strrchr(name, '.') - name);
    g_autoptr(GError) error = NULL;
    Record *record = read_record(path, key, &error);

    if (record)
        return record;
    record = g_new0(Record, 1);
    record->key = g_steal_pointer(&key);
    record->state = RECORD_DAMAGED;
    record->problem = g_strdup_printf("%s: %s", path, error->message);
    return record;
}

GPtrArray *record_files_load(const char *dir, GError **error)
{
    g_autofree char *records_dir = g_build_filename(dir, RECORDS_DIR, NULL);
    g_autoptr(GError) failure = NULL;
    g_autoptr(GDir) listing = g_dir_open(records_dir, 0, &failure);

    if (failure && !g_error_matches(failure, G_FILE_ERROR, G_FILE_ERROR_NOENT)) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return NULL;
    }
    GPtrArray *records = g_ptr_array_new();

    for (const char *name; listing && (name = g_dir_read_name(listing));)
        if (g_str_has_suffix(name, RECORD_SUFFIX) || g_str_has_suffix(name, FORGOTTEN_SUFFIX))
            g_ptr_array_add(records, load_record(records_dir, name));
    return records;
}

void record_write_free(void *data)
{
    RecordWrite *write = data;

    g_free(write->dir);
    g_free(write->key);
    g_free(write->text);
    g_clear_error(&write->error);
    g_free(write);
}

static char *path_of(const RecordWrite *write, const char *suffix)
{
    return g_strconcat(write->dir, "/" RECORDS_DIR "/", write->key, suffix, NULL);
}

int record_files_sync(const char *path, GError **error)
{
    dw_autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);

    return fd < 0 || fsync(fd) < 0 ? dw_fail_errno(error, errno, "cannot sync %s", path) : 0;
}

static int make_records_dir(const char *dir, GError **error)
{
    g_autofree char *path = g_build_filename(dir, RECORDS_DIR, NULL);
    g_autofree char *parent = g_path_get_dirname(dir);

    if (mkdir(path, 0700) < 0)
        return errno == EEXIST ? 0 : dw_fail_errno(error, errno, "cannot make %s", path);
    return record_files_sync(dir, error) < 0 ? -1 : record_files_sync(parent, error);
}

static int write_draft(RecordWrite *write)
{
    g_autofree char *draft = path_of(write, ".new");

    if (make_records_dir(write->dir, &write->error) < 0)
        return -1;
    (void)unlink(draft);
    return g_file_set_contents_full(draft, write->text, -1, G_FILE_SET_CONTENTS_NONE, 0600, &write->error)
               ? 0
               : -1;
}

static int commit_draft(RecordWrite *write)
{
    g_autofree char *draft = path_of(write, ".new");
    g_autofree char *path = path_of(write, write->forgotten ? FORGOTTEN_SUFFIX : RECORD_SUFFIX);
    g_autofree char *other = path_of(write, write->forgotten ? RECORD_SUFFIX : FORGOTTEN_SUFFIX);

    if (record_files_sync(draft, &write->error) < 0)
        return -1;
    if (rename(draft, path) < 0)
        return dw_fail_errno(&write->error, errno, "cannot replace %s", path);
    /* Should both survive a crash, the higher sequence counts. */
    (void)unlink(other);
    return 0;
}

static int sync_directory(RecordWrite *write, GHashTable *synced)
{
    g_autofree char *path = g_build_filename(write->dir, RECORDS_DIR, NULL);

    if (!g_hash_table_contains(synced, write->dir) && record_files_sync(path, &write->error) < 0)
        return -1;
    g_hash_table_add(synced, write->dir);
    return 0;
}

static void remove_file(RecordWrite *write)
{
    g_autofree char *path = path_of(write, RECORD_SUFFIX);
    g_autofree char *forgotten = path_of(write, FORGOTTEN_SUFFIX);
    g_autofree char *dir = g_path_get_dirname(path);

    (void)unlink(forgotten);
    if (unlink(path) == 0)
        (void)record_files_sync(dir, &write->error);
    else if (errno != ENOENT)
        dw_fail_errno(&write->error, errno, "cannot remove %s", path);
}

/* Each stage runs over the whole batch, so that the filesystem can commit the files together. */
void record_files_write(GPtrArray *writes)
{
    g_autoptr(GHashTable) synced = g_hash_table_new(g_str_hash, g_str_equal);
    RecordWrite **all = (RecordWrite **)writes->pdata;
    bool failed = false;

    for (guint i = 0; i < writes->len; i++)
        if (all[i]->text)
            failed |= write_draft(all[i]) < 0;
    for (guint i = 0; i < writes->len; i++)
        if (all[i]->text && !all[i]->error)
            failed |= commit_draft(all[i]) < 0;
    for (guint i = 0; i < writes->len; i++)
        if (all[i]->text && !all[i]->error)
            failed |= sync_directory(all[i], synced) < 0;
    for (guint i = 0; i < writes->len; i++) {
        if (!all[i]->text && failed)
            dw_fail(&all[i]->error, EAGAIN, "a record in %s waits for another to be written", all[i]->dir);
        else if (!all[i]->text)
            remove_file(all[i]);
    }
}
