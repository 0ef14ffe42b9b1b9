#include "provisioner/local/store.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "provisioner/local/state_dirs.h"
#include "provisioner/local/store_private.h"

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
    g_clear_error(&dir->refusal);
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

void store_tell(const Store *store, const char *key)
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

RecordCopy *store_copy_in(StateDir *dir, const char *key)
{
    RecordCopy *copy = g_hash_table_lookup(dir->copies, key);

    if (!copy)
        g_hash_table_insert(dir->copies, g_strdup(key), copy = g_new0(RecordCopy, 1));
    return copy;
}

void store_retire(const Store *store, const char *key, const StateDir *except, const char *heir)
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
    RecordCopy *copy = store_copy_in(dir, loaded->key);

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
    store_tell(store, loaded->key);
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

StateDir *store_home_of(const Store *store, const Record *record)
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

    if (!old || old->lock != files->lock || old->refusal) {
        g_autoptr(GPtrArray) records = store_list(store);

        if (old && old->lock && old->lock != files->lock)
            log_warning("the state directory %s was removed or replaced; writing the records again", path);
        for (guint i = 0; old && i < records->len; i++)
            if (g_hash_table_contains(old->copies, ((Record *)records->pdata[i])->key))
                record_mark_unsaved(records->pdata[i]);
        take_lock(dir, files);
        g_clear_error(&dir->refusal);
        g_clear_handle_id(&dir->retry, g_source_remove);
        text_set(&dir->problem, NULL);
    }
    gsize count;
    g_autofree Record **loaded = (Record **)g_ptr_array_steal(files->records, &count);

    for (gsize i = 0; i < count; i++)
        merge(dir, loaded[i]);
}

void store_refuse(Store *store, const char *path, const GError *why)
{
    StateDir *old = find_dir(store, path), *dir = old ?: add_dir(store, path);

    dir->written |= !old;
    g_clear_error(&dir->refusal);
    dir->refusal = g_error_copy(why);
}

void store_write_again(Store *store, const char *path)
{
    const StateDir *dir = find_dir(store, path);
    g_autoptr(GPtrArray) records = store_list(store);
    bool takes_others = dir == best_dir(store);

    for (guint i = 0; dir && dir->written && i < records->len; i++) {
        Record *record = records->pdata[i];

        if (store_is_saved(record) && (takes_others || text_equal(record->dir, path)) &&
            store_home_of(store, record) == dir)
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
    store_tell(store, record->key);
    return record;
}

static void take_out(Store *store, Record *record, const char *heir)
{
    store_retire(store, record->key, NULL, heir);
    store->floor = MAX(store->floor, record->sequence);
    g_hash_table_add(store->removed, g_strdup(record->key));
    g_hash_table_steal(store->records, record->key);
    store_tell(store, record->key);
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
