#include "provisioner/local/store.h"

#include "lib/base/backoff.h"
#include "lib/base/log.h"
#include "lib/base/record_dir.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "provisioner/local/state_dirs.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#define MAX_RECORD_BYTES (1 << 20)

typedef struct {
    char *path;
    int lock;     /* -1 if the directory is read-only, or is another name of an attached one */
    bool written; /* records can be written here */
    bool lasting; /* and outlast a reboot */
    struct stat st;
} StateDir;

typedef struct {
    char *dir; /* RECORDS_DIR of a state directory */
    char *key;
    char *path;
    char *other; /* the same with the other suffix */
    char *text;  /* NULL removes both */
    uint64_t sequence;
    GError *error;
} RecordWrite;

struct Store {
    bool read_only;
    StoreChanged changed;
    void *data;
    GPtrArray *dirs;     /* StateDir; kept when a class goes, since its disks may come back under another */
    GHashTable *records; /* key -> Record */
    GHashTable *removed; /* keys whose files must go */
    uint64_t floor;      /* above every sequence of a record that was replaced */
    GPtrArray *writing;  /* RecordWrite, while a batch is out */
    char *problem;
    unsigned failures;
    guint retry;
};

static void state_dir_free(void *data)
{
    StateDir *dir = data;

    dw_close(&dir->lock);
    g_free(dir->path);
    g_free(dir);
}

Store *store_new(bool read_only, StoreChanged changed, void *data)
{
    Store *store = g_new(Store, 1);

    *store = (Store){
        .read_only = read_only,
        .changed = changed,
        .data = data,
        .dirs = g_ptr_array_new_with_free_func(state_dir_free),
        .records = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)record_free),
        .removed = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    return store;
}

void store_free(Store *store)
{
    if (!store)
        return;
    g_clear_handle_id(&store->retry, g_source_remove);
    g_ptr_array_unref(store->dirs);
    g_hash_table_unref(store->records);
    g_hash_table_unref(store->removed);
    g_free(store->problem);
    g_free(store);
}

static void tell(const Store *store, const char *key)
{
    if (store->changed)
        store->changed(key, store->data);
}

static StateDir *find_dir(const Store *store, const char *path)
{
    for (guint i = 0; i < store->dirs->len; i++)
        if (text_equal(((StateDir *)store->dirs->pdata[i])->path, path))
            return store->dirs->pdata[i];
    return NULL;
}

static bool same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static int take_lock(const Store *store, StateDir *dir, GError **error)
{
    if (mkdir(dir->path, 0700) < 0 && errno != EEXIST)
        return dw_fail_errno(error, errno, "cannot make the state directory %s", dir->path);
    /* The directory itself is locked: there is no file to lose, and its inode cannot be used again. */
    dw_autoclose int fd = open(dir->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0 || fstat(fd, &dir->st) < 0 || access(dir->path, W_OK) < 0)
        return dw_fail_errno(error, errno, "cannot use the state directory %s", dir->path);
    for (guint i = 0; i < store->dirs->len; i++) {
        const StateDir *other = store->dirs->pdata[i];

        if (other->lock >= 0 && same_file(&other->st, &dir->st))
            return 0;
    }
    if (flock(fd, LOCK_EX | LOCK_NB) < 0)
        return errno == EWOULDBLOCK
                   ? dw_fail(error, EBUSY, "another agent is running: it has locked %s", dir->path)
                   : dw_fail_errno(error, errno, "cannot lock %s", dir->path);
    dir->lock = g_steal_fd(&fd);
    return 0;
}

static int open_dir(const Store *store, StateDir *dir, GError **error)
{
    g_autoptr(GError) failure = NULL;

    if (take_lock(store, dir, &failure) < 0 && failure->code != EROFS) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return -1;
    }
    const char *flaw = state_dir_flaw(dir->path);

    dir->written = dir->lock >= 0;
    dir->lasting = dir->written && !flaw;
    if (flaw)
        log_warning("the state directory %s %s, so %s. " STATE_LOSS ". To prevent that, " STATE_REMEDY ".",
                    dir->path, flaw,
                    failure ? "no records are kept there" : "its records will not outlast a reboot");
    return 0;
}

/* Of two records for one disk the later one counts, and a damaged one might be the later. */
static void merge(Store *store, const char *dir, Record *loaded)
{
    Record *known = g_hash_table_lookup(store->records, loaded->key);

    if (loaded->state == RECORD_DAMAGED)
        log_warning("a volume record is damaged, so its disk is held: %s", loaded->problem);
    if (known && loaded->state != RECORD_DAMAGED &&
        (known->state == RECORD_DAMAGED || known->sequence > loaded->sequence)) {
        record_free(loaded);
        return;
    }
    loaded->dir = g_strdup(dir);
    g_hash_table_replace(store->records, loaded->key, loaded);
    tell(store, loaded->key);
}

/* A file that cannot be used gives a record in the state RECORD_DAMAGED. */
static Record *read_record(const char *dir, const char *key, const char *suffix)
{
    g_autofree char *path = g_strconcat(dir, "/", key, suffix, NULL);
    g_autoptr(GError) error = NULL;
    g_autoptr(json_object) object = record_dir_read(path, MAX_RECORD_BYTES, &error);
    g_autoptr(Record) record = object ? record_from_json(object, &error) : NULL;

    if (record && text_equal(record->key, key))
        return g_steal_pointer(&record);
    Record *damaged = g_new(Record, 1);

    *damaged = (Record){ .key = g_strdup(key), .state = RECORD_DAMAGED };
    damaged->problem = g_strdup_printf(
        "%s: %s", path, error ? error->message : "it describes another disk than its name says");
    return damaged;
}

/* A failure leaves the records in memory as they were. */
static int load_records(Store *store, const char *state_dir, GError **error)
{
    g_autofree char *dir = g_build_filename(state_dir, RECORDS_DIR, NULL);
    g_auto(GStrv) keys = record_dir_list(dir, RECORD_SUFFIX, error);
    g_auto(GStrv) forgotten = keys ? record_dir_list(dir, FORGOTTEN_SUFFIX, error) : NULL;

    if (!forgotten)
        return -1;
    for (char **key = keys; *key; key++)
        merge(store, state_dir, read_record(dir, *key, RECORD_SUFFIX));
    for (char **key = forgotten; *key; key++)
        merge(store, state_dir, read_record(dir, *key, FORGOTTEN_SUFFIX));
    return 0;
}

static bool is_current(const StateDir *dir, const struct stat *current)
{
    return dir && (dir->lock < 0 || (current && same_file(&dir->st, current)));
}

int store_attach(Store *store, const char *path, const struct stat *current, GError **error)
{
    StateDir *old = find_dir(store, path);

    if (is_current(old, current))
        return 0;
    if (old) {
        g_autoptr(GPtrArray) records = store_list(store);

        log_warning("the state directory %s was removed or replaced; writing the records again", path);
        g_ptr_array_remove(store->dirs, old);
        for (guint i = 0; i < records->len; i++)
            record_mark_unsaved(records->pdata[i]);
    }
    StateDir *dir = g_new(StateDir, 1);

    *dir = (StateDir){ .path = g_strdup(path), .lock = -1 };
    if ((!store->read_only && open_dir(store, dir, error) < 0) || load_records(store, path, error) < 0) {
        state_dir_free(dir);
        return -1;
    }
    g_ptr_array_add(store->dirs, dir);
    return 1;
}

/* The first directory that lasts, otherwise the first that at least outlasts this process; or NULL. */
static const StateDir *best_dir(const Store *store)
{
    const StateDir *best = NULL;

    for (guint i = 0; i < store->dirs->len; i++) {
        const StateDir *dir = store->dirs->pdata[i];

        if (dir->lasting)
            return dir;
        if (dir->written && !best)
            best = dir;
    }
    return best;
}

/* The record's own directory unless another is better. NULL if none was ever meant to take it. */
static const char *home_of(const Store *store, const Record *record)
{
    const StateDir *own = find_dir(store, record->dir), *best = best_dir(store);

    if (!best)
        return own ? NULL : record->dir;
    return own && own->written && own->lasting == best->lasting ? own->path : best->path;
}

void store_write_again(Store *store, const char *path)
{
    const StateDir *dir = find_dir(store, path);
    g_autoptr(GPtrArray) records = store_list(store);
    bool takes_others = dir == best_dir(store);

    for (guint i = 0; dir && dir->written && i < records->len; i++) {
        Record *record = records->pdata[i];

        if (store_is_saved(record) && (takes_others || text_equal(record->dir, path)) &&
            text_equal(home_of(store, record), path))
            record_mark_unsaved(record);
    }
}

bool store_has_lock(const Store *store, const char *path)
{
    const StateDir *dir = find_dir(store, path);

    return dir && dir->lock >= 0;
}

int store_lock_only(Store *store, const char *path, const struct stat *current, GError **error)
{
    g_autoptr(GError) failure = NULL;
    StateDir *old = find_dir(store, path);

    if (is_current(old, current))
        return 0;
    g_ptr_array_remove(store->dirs, old);
    StateDir *dir = g_new(StateDir, 1);

    *dir = (StateDir){ .path = g_strdup(path), .lock = -1 };
    if (take_lock(store, dir, &failure) < 0 && failure->code != EROFS && failure->code != ENOSPC &&
        failure->code != EDQUOT) {
        g_propagate_error(error, g_steal_pointer(&failure));
        state_dir_free(dir);
        return -1;
    }
    g_ptr_array_add(store->dirs, dir);
    return 1;
}

GPtrArray *store_list(const Store *store)
{
    GPtrArray *records = g_ptr_array_sized_new(g_hash_table_size(store->records));
    GHashTableIter iter;
    void *record;

    for (g_hash_table_iter_init(&iter, store->records); g_hash_table_iter_next(&iter, NULL, &record);)
        g_ptr_array_add(records, record);
    return records;
}

Record *store_get(const Store *store, const char *key)
{
    return g_hash_table_lookup(store->records, key);
}

Record *store_find(const Store *store, const Identity *identity, const char *path)
{
    g_autofree char *key = record_key(identity, path);
    Record *record = g_hash_table_lookup(store->records, key);
    /* A damaged record cannot be filed anew, so it stays under the alias. */
    g_autoptr(Identity) formerly = record ? NULL : identity_under_alias(identity);
    Record *former = formerly ? store_find(store, formerly, NULL) : NULL;

    return former && former->state == RECORD_DAMAGED ? former : record;
}

static gboolean owns(void *key G_GNUC_UNUSED, void *record, void *pv)
{
    return record_owns(record, pv);
}

Record *store_find_owner(const Store *store, const Pv *pv)
{
    Record *likely = store_find(store, pv->identity, pv->path);

    return likely && record_owns(likely, pv) ? likely : g_hash_table_find(store->records, owns, (void *)pv);
}

Record *store_add(Store *store, Record *record)
{
    const Record *old = g_hash_table_lookup(store->records, record->key);

    /* A write of an earlier record with this key may be in flight, and must not count for this one. */
    record_supersede(record, MAX(store->floor, old ? old->sequence : 0));
    g_hash_table_remove(store->removed, record->key);
    g_hash_table_replace(store->records, record->key, record);
    tell(store, record->key);
    return record;
}

static void take_out(Store *store, Record *record)
{
    store->floor = MAX(store->floor, record->sequence);
    g_hash_table_add(store->removed, g_strdup(record->key));
    g_hash_table_steal(store->records, record->key);
    tell(store, record->key);
}

void store_remove(Store *store, Record *record)
{
    take_out(store, record);
    record_free(record);
}

void store_move(Store *store, Record *record, Identity *identity)
{
    take_out(store, record);
    record_set_identity(record, identity);
    g_free(record->key);
    record->key = record_key(identity, NULL);
    store_add(store, record);
}

static void record_write_free(void *data)
{
    RecordWrite *write = data;

    g_free(write->dir);
    g_free(write->key);
    g_free(write->path);
    g_free(write->other);
    g_free(write->text);
    g_clear_error(&write->error);
    g_free(write);
}

static void add_write(GPtrArray *writes, const char *dir, const char *key, const Record *record)
{
    g_autoptr(json_object) object = record ? record_to_json(record) : NULL;
    bool forgotten = record && record_is_forgotten(record);
    RecordWrite *write = g_new(RecordWrite, 1);

    *write = (RecordWrite){
        .dir = g_build_filename(dir, RECORDS_DIR, NULL),
        .key = g_strdup(key),
        .text = record ? g_strconcat(json_format_pretty(object), "\n", NULL) : NULL,
        .sequence = record ? record->sequence : 0,
    };
    write->path = g_strconcat(write->dir, "/", key, forgotten ? FORGOTTEN_SUFFIX : RECORD_SUFFIX, NULL);
    write->other = g_strconcat(write->dir, "/", key, forgotten ? RECORD_SUFFIX : FORGOTTEN_SUFFIX, NULL);
    g_ptr_array_add(writes, write);
}

static void add_removals(const Store *store, GPtrArray *writes, const char *key, const char *except)
{
    for (guint i = 0; i < store->dirs->len; i++) {
        const StateDir *dir = store->dirs->pdata[i];

        if (dir->written && !text_equal(dir->path, except))
            add_write(writes, dir->path, key, NULL);
    }
}

static void on_retry(void *data)
{
    Store *store = data;

    store->retry = 0;
    store_flush(store);
}

/* Each stage runs over the whole batch, so that the filesystem can commit the files together. Nothing is
 * removed unless every write succeeded, so a record that moves is always in one place at least. */
static void write_batch(void *data)
{
    const GPtrArray *writes = ((Store *)data)->writing;
    RecordWrite **all = (RecordWrite **)writes->pdata;
    g_autoptr(GHashTable) synced = g_hash_table_new(g_str_hash, g_str_equal);
    bool failed = false;

    for (guint i = 0; i < writes->len; i++)
        if (all[i]->text)
            (void)record_dir_draft(all[i]->path, all[i]->text, RECORD_DIR_DURABLE, &all[i]->error);
    /* Should both files survive a crash, the higher sequence counts. */
    for (guint i = 0; i < writes->len; i++)
        if (all[i]->text && !all[i]->error &&
            record_dir_commit(all[i]->path, RECORD_DIR_DURABLE, &all[i]->error) == 0)
            (void)unlink(all[i]->other);
    for (guint i = 0; i < writes->len; i++) {
        if (all[i]->text && !all[i]->error && !g_hash_table_contains(synced, all[i]->dir) &&
            record_dir_sync(all[i]->dir, &all[i]->error) == 0)
            g_hash_table_add(synced, all[i]->dir);
        failed |= all[i]->error != NULL;
    }
    for (guint i = 0; i < writes->len; i++) {
        if (!all[i]->text && failed) {
            dw_fail(&all[i]->error, EAGAIN, "a record in %s waits for another to be written", all[i]->dir);
        } else if (!all[i]->text) {
            (void)unlink(all[i]->other);
            (void)record_dir_remove(all[i]->path, RECORD_DIR_DURABLE, &all[i]->error);
        }
    }
}

static void on_written(void *data)
{
    Store *store = data;
    g_autoptr(GPtrArray) writes = g_steal_pointer(&store->writing);
    const char *problem = NULL;

    for (guint i = 0; i < writes->len; i++) {
        const RecordWrite *write = writes->pdata[i];
        Record *record = g_hash_table_lookup(store->records, write->key);

        if (write->error && (write->text || !problem))
            problem = write->error->message;
        if (write->text && record && record->state != RECORD_DAMAGED) {
            text_set(&record->problem, write->error ? write->error->message : NULL);
            record->saved = write->error ? record->saved : write->sequence;
        } else if (write->error && !record) {
            g_hash_table_add(store->removed, g_strdup(write->key));
        }
        tell(store, write->key);
    }
    if (text_set(&store->problem, problem) && problem)
        log_error("cannot save a volume record: %s", problem);
    store->failures = problem ? store->failures + 1 : 0;
    if (problem)
        store->retry = g_timeout_add_once(backoff_ms(store->failures, 250, 10000), on_retry, store);
}

void store_flush(Store *store)
{
    static const WorkType type = { .run = write_batch, .done = on_written };

    if (store->read_only || store->writing || store->retry)
        return;
    g_autoptr(GPtrArray) writes = g_ptr_array_new_with_free_func(record_write_free);
    GHashTableIter iter;
    Record *record;
    void *key;

    for (g_hash_table_iter_init(&iter, store->records);
         g_hash_table_iter_next(&iter, &key, (void **)&record);) {
        if (store_is_saved(record) || record->state == RECORD_DAMAGED)
            continue;
        const char *home = home_of(store, record);

        if (home) {
            add_write(writes, home, key, record);
            add_removals(store, writes, key, home);
        } else {
            record->saved = record->sequence;
            tell(store, key);
        }
    }
    for (g_hash_table_iter_init(&iter, store->removed); g_hash_table_iter_next(&iter, &key, NULL);)
        add_removals(store, writes, key, NULL);
    g_hash_table_remove_all(store->removed);
    if (writes->len > 0) {
        store->writing = g_steal_pointer(&writes);
        work_start(&type, store);
    }
}

bool store_is_idle(const Store *store, const char **ret_problem)
{
    *ret_problem = store->retry ? store->problem : NULL;
    return !store->writing;
}
