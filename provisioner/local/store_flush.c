/* The half of store.h that writes what has changed, in batches beside the main loop, and tells how that went.
 */
#include "lib/base/backoff.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "provisioner/local/store_private.h"

/* A batch is small enough for a slow disk to meet the deadline, and a new change need not wait for one. */
#define BATCH_RECORDS 32
#define DIR_BATCHES 4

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
    RecordCopy *copy = store_copy_in(dir, key);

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
    StateDir *home = store_home_of(store, record);

    if (!home) {
        record->saved = record->sequence;
        text_set(&record->problem, NULL);
        store_tell(store, record->key);
        return;
    }
    store_copy_in(home, record->key)->flushed = record->sequence;
    g_hash_table_remove(home->stale, record->key);
    if (home->late && text_set(&record->problem, home->hang))
        store_tell(store, record->key);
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
            store_copy_in(other, key)->sequence < store_copy_in(dir, key)->sequence)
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
            (record->state == RECORD_DAMAGED || store_copy_in(dir, key)->sequence >= record->sequence))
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

    for (guint i = 0; batch->refusal && i < batch->writes->len; i++)
        ((RecordWrite *)batch->writes->pdata[i])->error = g_error_copy(batch->refusal);
    if (!batch->refusal)
        state_files_write(batch->path, batch->lock, batch->writes);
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
        store_tell(dir->store, ((RecordWrite *)batch->writes->pdata[i])->key);
}

static void take_result(StateDir *dir, const RecordWrite *write)
{
    Store *store = dir->store;
    Record *record = store_get(store, write->key);

    store_copy_in(dir, write->key)->busy = false;
    store_copy_in(dir, write->key)->no_space = means_full(write->error);
    if (!write->text && !write->error) {
        g_hash_table_remove(dir->copies, write->key);
        g_hash_table_remove(dir->stale, write->key);
    } else if (write->text && record && record->state != RECORD_DAMAGED &&
               store_home_of(store, record) == dir) {
        text_set(&record->problem, write->error ? write->error->message : NULL);
        if (!write->error) {
            record->saved = MAX(record->saved, write->sequence);
            store_retire(store, write->key, dir, NULL);
        }
    }
    store_tell(store, write->key);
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
    /* What did not fit must not wait for a pass, which is slow to come while many volumes have work. */
    if (batch->dir && batch->writes->len == BATCH_RECORDS)
        store_flush(batch->dir->store);
    g_ptr_array_unref(batch->writes);
    dir_lock_unref(batch->lock);
    g_clear_error(&batch->refusal);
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

        *batch = (Batch){ dir, g_strdup(dir->path), g_steal_pointer(&dir->next), dir_lock_ref(dir->lock),
                          dir->refusal ? g_error_copy(dir->refusal) : NULL };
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

bool store_lacks_space(const Store *store, const Record *record)
{
    const StateDir *home = record->problem ? store_home_of(store, record) : NULL;
    const RecordCopy *copy = home ? g_hash_table_lookup(home->copies, record->key) : NULL;

    return copy && copy->no_space;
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
        const StateDir *home = store_is_saved(record) ? NULL : store_home_of(store, record);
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
