#include "provisioner/local/store.h"

#include "lib/base/backoff.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "provisioner/local/state_dirs.h"

/* A batch is small enough for a slow disk to meet the deadline, and a new change need not wait for one. */
#define BATCH_RECORDS 32
#define DIR_BATCHES 4

/* What a directory has of one key, or is to have. */
typedef struct {
    uint64_t sequence; /* the highest that may be in its file */
    uint64_t flushed;  /* the record's at the last store_flush() */
    bool busy;         /* a batch has it; so its writes land in their order, however late */
} RecordCopy;

typedef struct {
    Store *store;
    char *path;
    DirLock *lock;
    bool written;       /* records can be written here; not so for another name of an attached directory */
    bool lasting;       /* and outlast a reboot */
    GHashTable *copies; /* key -> RecordCopy */
    GHashTable *stale;  /* key whose files must go -> NULL, or the key under which its record goes on */
    GPtrArray *batches; /* Batch, under way */
    GPtrArray *next;    /* RecordWrite, during store_flush() */
    unsigned late;      /* batches */
    char *hang;         /* what to say then */
    char *problem;
    unsigned failures;
    guint retry;
} StateDir;

typedef struct {
    StateDir *dir; /* NULL once the store was freed */
    char *path;
    GPtrArray *writes;
    bool late;
} Batch;

struct Store {
    bool read_only;
    StoreChanged changed;
    void *data;
    GPtrArray *dirs;     /* StateDir; kept when a class goes, since its disks may come back under another */
    GHashTable *records; /* key -> Record */
    GHashTable *removed; /* keys, since the last store_flush() */
    uint64_t floor;      /* above every sequence of a record that was replaced */
};

static void state_dir_free(void *data)
{
    StateDir *dir = data;

    for (guint i = 0; i < dir->batches->len; i++)
        ((Batch *)dir->batches->pdata[i])->dir = NULL;
    g_ptr_array_unref(dir->batches);
    g_clear_handle_id(&dir->retry, g_source_remove);
    g_hash_table_unref(dir->copies);
    g_hash_table_unref(dir->stale);
    dir_lock_unref(dir->lock);
    g_free(dir->hang);
    g_free(dir->problem);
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
    g_ptr_array_unref(store->dirs);
    g_hash_table_unref(store->records);
    g_hash_table_unref(store->removed);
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

static RecordCopy *copy_in(StateDir *dir, const char *key)
{
    RecordCopy *copy = g_hash_table_lookup(dir->copies, key);

    if (!copy)
        g_hash_table_insert(dir->copies, g_strdup(key), copy = g_new0(RecordCopy, 1));
    return copy;
}

/* Has the key's files removed from every directory but `except`. */
static void retire(const Store *store, const char *key, const StateDir *except, const char *heir)
{
    for (guint i = 0; i < store->dirs->len; i++) {
        StateDir *dir = store->dirs->pdata[i];

        if (dir != except && dir->written && g_hash_table_contains(dir->copies, key))
            g_hash_table_insert(dir->stale, g_strdup(key), g_strdup(heir));
    }
}

/* Of two records for one disk the later one counts, and a damaged one might be the later. */
static void merge(StateDir *dir, Record *loaded)
{
    Store *store = dir->store;
    Record *known = g_hash_table_lookup(store->records, loaded->key);
    RecordCopy *copy = copy_in(dir, loaded->key);

    copy->sequence = MAX(copy->sequence, loaded->sequence);
    if (known)
        store->floor = MAX(store->floor, MAX(known->sequence, loaded->sequence));
    if (loaded->state == RECORD_DAMAGED)
        log_warning("a volume record is damaged, so its disk is held: %s", loaded->problem);
    if (known ? loaded->state != RECORD_DAMAGED &&
                    (known->state == RECORD_DAMAGED || known->sequence > loaded->sequence)
              : g_hash_table_contains(dir->stale, loaded->key)) {
        record_free(loaded);
        return;
    }
    loaded->dir = g_strdup(dir->path);
    g_hash_table_replace(store->records, loaded->key, loaded);
    tell(store, loaded->key);
}

/* The first directory that lasts, otherwise the first that at least outlasts this process; or NULL. */
static StateDir *best_dir(const Store *store)
{
    StateDir *best = NULL;

    for (guint i = 0; i < store->dirs->len; i++) {
        StateDir *dir = store->dirs->pdata[i];

        if (dir->lasting)
            return dir;
        if (dir->written && !best)
            best = dir;
    }
    return best;
}

/* The record's own directory unless another is better. NULL if none can be written. */
static StateDir *home_of(const Store *store, const Record *record)
{
    StateDir *own = find_dir(store, record->dir), *best = best_dir(store);

    return own && own->written && own->lasting == best->lasting ? own : best;
}

static StateDir *add_dir(Store *store, const char *path)
{
    StateDir *dir = g_new(StateDir, 1);

    *dir = (StateDir){
        .store = store,
        .path = g_strdup(path),
        .copies = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
        .stale = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
        .batches = g_ptr_array_new(),
        .hang = g_strdup_printf("%s has taken no write for %d seconds", path, DIRECTORY_DEADLINE_MS / 1000),
    };
    g_ptr_array_add(store->dirs, dir);
    return dir;
}

static void take_lock(StateDir *dir, const StateFiles *files)
{
    const Store *store = dir->store;

    dir_lock_unref(dir->lock);
    dir->lock = dir_lock_ref(files->lock);
    dir->written = dir->lock != NULL;
    for (guint i = 0; i < store->dirs->len; i++) {
        const StateDir *other = store->dirs->pdata[i];

        dir->written &= other == dir || other->lock != dir->lock || !other->written;
    }
    dir->lasting = dir->written && !files->flaw;
    if (files->flaw)
        log_warning("the state directory %s %s, so %s. " STATE_LOSS ". To prevent that, " STATE_REMEDY ".",
                    dir->path, files->flaw,
                    dir->lock ? "its records will not outlast a reboot" : "no records are kept there");
}

/* A directory that was replaced keeps its StateDir, so that a write which is under way is still waited for.
 */
void store_attach(Store *store, const char *path, StateFiles *files)
{
    StateDir *old = find_dir(store, path), *dir = old ?: add_dir(store, path);

    if (!old || old->lock != files->lock) {
        g_autoptr(GPtrArray) records = store_list(store);

        if (old)
            log_warning("the state directory %s was removed or replaced; writing the records again", path);
        for (guint i = 0; old && i < records->len; i++)
            if (g_hash_table_contains(old->copies, ((Record *)records->pdata[i])->key))
                record_mark_unsaved(records->pdata[i]);
        take_lock(dir, files);
        g_clear_handle_id(&dir->retry, g_source_remove);
        text_set(&dir->problem, NULL);
    }
    gsize count;
    g_autofree Record **loaded = (Record **)g_ptr_array_steal(files->records, &count);

    for (gsize i = 0; i < count; i++)
        merge(dir, loaded[i]);
}

void store_write_again(Store *store, const char *path)
{
    const StateDir *dir = find_dir(store, path);
    g_autoptr(GPtrArray) records = store_list(store);
    bool takes_others = dir == best_dir(store);

    for (guint i = 0; dir && dir->written && i < records->len; i++) {
        Record *record = records->pdata[i];

        if (store_is_saved(record) && (takes_others || text_equal(record->dir, path)) &&
            home_of(store, record) == dir)
            record_mark_unsaved(record);
    }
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
    g_hash_table_replace(store->records, record->key, record);
    tell(store, record->key);
    return record;
}

static void take_out(Store *store, Record *record, const char *heir)
{
    retire(store, record->key, NULL, heir);
    store->floor = MAX(store->floor, record->sequence);
    g_hash_table_add(store->removed, g_strdup(record->key));
    g_hash_table_steal(store->records, record->key);
    tell(store, record->key);
}

void store_remove(Store *store, Record *record)
{
    take_out(store, record, NULL);
    record_free(record);
}

void store_move(Store *store, Record *record, Identity *identity)
{
    char *key = record_key(identity, NULL);

    take_out(store, record, key);
    record_set_identity(record, identity);
    g_free(record->key);
    record->key = key;
    store_add(store, record);
}

static void record_write_free(void *data)
{
    RecordWrite *write = data;

    g_free(write->key);
    g_free(write->text);
    g_clear_error(&write->error);
    g_free(write);
}

/* With no record it is a removal. Does nothing if the key has to wait for its turn. */
static void add_write(StateDir *dir, const char *key, const Record *record)
{
    RecordCopy *copy = copy_in(dir, key);

    /* guard: writes-in-order */
    if (copy->busy)
        return;
    if (dir->batches->len >= DIR_BATCHES || (dir->next && dir->next->len >= BATCH_RECORDS))
        return;
    g_autoptr(json_object) object = record ? record_to_json(record) : NULL;
    RecordWrite *write = g_new(RecordWrite, 1);

    *write = (RecordWrite){
        .key = g_strdup(key),
        .text = record ? g_strdup(json_format_pretty(object)) : NULL,
        .forgotten = record && record_is_forgotten(record),
        .sequence = record ? record->sequence : 0,
    };
    copy->busy = true;
    copy->sequence = MAX(copy->sequence, write->sequence);
    dir->next = dir->next ?: g_ptr_array_new_with_free_func(record_write_free);
    g_ptr_array_add(dir->next, write);
}

static const char *problem_of(const StateDir *dir)
{
    return dir->late ? dir->hang : dir->problem;
}

static void flush_record(Store *store, Record *record)
{
    StateDir *home = home_of(store, record);

    if (!home) {
        record->saved = record->sequence;
        text_set(&record->problem, NULL);
        tell(store, record->key);
        return;
    }
    copy_in(home, record->key)->flushed = record->sequence;
    g_hash_table_remove(home->stale, record->key);
    if (home->late && text_set(&record->problem, home->hang))
        tell(store, record->key);
    /* A record that cannot be written keeps no other waiting. */
    if (!home->late && !(home->retry && record->problem))
        add_write(home, record->key, record);
}

/* A record that moves is always in one place at least, and the last copy of one that ends is its newest. */
static bool may_remove(StateDir *dir, const char *key, const char *heir)
{
    const Store *store = dir->store;
    const Record *record = store_get(store, key), *successor = heir ? store_get(store, heir) : NULL;

    if ((record && !store_is_saved(record)) || (successor && !store_is_saved(successor)))
        return false;
    for (guint i = 0; !record && i < store->dirs->len; i++) {
        StateDir *other = store->dirs->pdata[i];

        if (g_hash_table_contains(other->stale, key) &&
            copy_in(other, key)->sequence < copy_in(dir, key)->sequence)
            return false;
    }
    return true;
}

static void flush_removals(StateDir *dir)
{
    GHashTableIter iter;
    void *key, *heir;

    for (g_hash_table_iter_init(&iter, dir->stale); g_hash_table_iter_next(&iter, &key, &heir);) {
        const Record *record = store_get(dir->store, key);

        /* One that was loaded meanwhile may be this very file. */
        if (record && store_is_saved(record) &&
            (record->state == RECORD_DAMAGED || copy_in(dir, key)->sequence >= record->sequence))
            g_hash_table_iter_remove(&iter);
        else if (may_remove(dir, key, heir))
            add_write(dir, key, NULL);
    }
}

static void on_retry(void *data)
{
    StateDir *dir = data;

    dir->retry = 0;
    store_flush(dir->store);
    if (dir->batches->len == 0)
        text_set(&dir->problem, NULL);
}

static void write_batch(void *data)
{
    const Batch *batch = data;

    state_files_write(batch->path, batch->writes);
}

static void on_late(void *data)
{
    Batch *batch = data;
    StateDir *dir = batch->dir;

    if (!dir)
        return;
    batch->late = true;
    if (dir->late++ == 0)
        log_error("cannot save a volume record: %s", dir->hang);
    /* The next flush tells the records that wait. */
    for (guint i = 0; i < batch->writes->len; i++)
        tell(dir->store, ((RecordWrite *)batch->writes->pdata[i])->key);
}

static void take_result(StateDir *dir, const RecordWrite *write)
{
    Store *store = dir->store;
    Record *record = store_get(store, write->key);

    copy_in(dir, write->key)->busy = false;
    if (!write->text && !write->error) {
        g_hash_table_remove(dir->copies, write->key);
        g_hash_table_remove(dir->stale, write->key);
    } else if (write->text && record && record->state != RECORD_DAMAGED && home_of(store, record) == dir) {
        text_set(&record->problem, write->error ? write->error->message : NULL);
        if (!write->error) {
            record->saved = MAX(record->saved, write->sequence);
            retire(store, write->key, dir, NULL);
        }
    }
    tell(store, write->key);
}

static void take_results(StateDir *dir, const Batch *batch)
{
    const char *problem = NULL;

    g_ptr_array_remove(dir->batches, (void *)batch);
    dir->late -= batch->late;
    for (guint i = 0; i < batch->writes->len; i++) {
        const RecordWrite *write = batch->writes->pdata[i];

        if (write->error && (write->text || !problem))
            problem = write->error->message;
        take_result(dir, write);
    }
    if (!problem && dir->retry)
        return;
    if (text_set(&dir->problem, problem) && problem)
        log_error("cannot save a volume record: %s", problem);
    if (!problem)
        dir->failures = 0;
    else if (!dir->retry)
        dir->retry = g_timeout_add_once(backoff_ms(++dir->failures, 250, 10000), on_retry, dir);
}

static void on_written(void *data)
{
    g_autofree Batch *batch = data;

    if (batch->dir)
        take_results(batch->dir, batch);
    g_ptr_array_unref(batch->writes);
    g_free(batch->path);
}

void store_flush(Store *store)
{
    static const WorkType type = { write_batch, on_written, on_late, DIRECTORY_DEADLINE_MS,
                                   .expendable = true };
    GHashTableIter iter;
    Record *record;

    g_hash_table_remove_all(store->removed);
    if (store->read_only)
        return;
    for (g_hash_table_iter_init(&iter, store->records);
         g_hash_table_iter_next(&iter, NULL, (void **)&record);)
        if (!store_is_saved(record) && record->state != RECORD_DAMAGED)
            flush_record(store, record);
    for (guint i = 0; i < store->dirs->len; i++) {
        StateDir *dir = store->dirs->pdata[i];

        if (dir->batches->len == 0 && !dir->retry)
            flush_removals(dir);
        if (!dir->next)
            continue;
        Batch *batch = g_new(Batch, 1);

        *batch = (Batch){ dir, g_strdup(dir->path), g_steal_pointer(&dir->next) };
        g_ptr_array_add(dir->batches, batch);
        work_start(&type, batch);
    }
}

const char *store_problem(const Store *store)
{
    const char *problem = NULL;

    for (guint i = 0; !problem && i < store->dirs->len; i++)
        problem = problem_of(store->dirs->pdata[i]);
    return problem;
}

char **store_changes(const Store *store)
{
    GPtrArray *keys = g_ptr_array_new();
    GHashTableIter iter;
    Record *record;
    void *key;

    for (g_hash_table_iter_init(&iter, store->removed); g_hash_table_iter_next(&iter, &key, NULL);)
        g_ptr_array_add(keys, g_strdup(key));
    for (g_hash_table_iter_init(&iter, store->records);
         g_hash_table_iter_next(&iter, &key, (void **)&record);) {
        const StateDir *home = store_is_saved(record) ? NULL : home_of(store, record);
        const RecordCopy *copy = home ? g_hash_table_lookup(home->copies, key) : NULL;

        if (home && (!copy || copy->flushed != record->sequence))
            g_ptr_array_add(keys, g_strdup(key));
    }
    g_ptr_array_add(keys, NULL);
    return (char **)g_ptr_array_free(keys, FALSE);
}

bool store_is_settled(const Store *store, char *const *keys, const char **ret_problem)
{
    const char *problem = NULL;
    bool waiting = false;

    for (; *keys; keys++) {
        const Record *record = store_get(store, *keys);

        if (record && !store_is_saved(record)) {
            waiting = true;
            problem = problem ?: record->problem;
        }
        for (guint i = 0; !record && i < store->dirs->len; i++) {
            const StateDir *dir = store->dirs->pdata[i];

            if (g_hash_table_contains(dir->stale, *keys)) {
                waiting = true;
                problem = problem ?: problem_of(dir);
            }
        }
    }
    *ret_problem = problem;
    return problem || !waiting;
}
