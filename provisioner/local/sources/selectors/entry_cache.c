#include "provisioner/local/sources/selectors/entry_cache.h"

#include "lib/base/text.h"
#include "lib/base/work.h"
#include "provisioner/local/state_dirs.h"

#define DEADLINE_MS 5000

typedef struct {
    char *path;
    char *stamp;
    Entries *complete; /* the last listing with no problem, */
    Entries *partial;  /* and a later one; either may be NULL */
    bool is_volatile;
    bool wanted; /* by the settings */
    bool busy, late;
} CachedDirectory;

/* Counted by reference, because work cannot be cancelled. */
struct EntryCache {
    void (*refreshed)(void *data); /* NULL once it is freed */
    void *data;
    GHashTable *directories; /* path -> CachedDirectory */
    unsigned awaited;        /* listings */
    unsigned version, merged_version;
    Entries *merged;
};

typedef struct {
    EntryCache *cache;
    CachedDirectory *directory; /* stays in the table; the worker reads only its path */
    char *stamp;
    Entries *entries; /* NULL if it has not changed */
    bool is_volatile;
} DirectoryListing;

static void directory_free(void *data)
{
    CachedDirectory *directory = data;

    g_free(directory->path);
    g_free(directory->stamp);
    entries_free(directory->complete);
    entries_free(directory->partial);
    g_free(directory);
}

static void cache_clear(void *data)
{
    EntryCache *cache = data;

    g_hash_table_unref(cache->directories);
    entries_free(cache->merged);
}

static void merge_directory(void *path, void *value, void *data)
{
    const CachedDirectory *directory = value;
    Entries *merged = data;

    if (!directory->wanted)
        return;
    char *trouble = directory->late
                        ? g_strdup_printf("%s has not answered for %d s", directory->path, DEADLINE_MS / 1000)
                    : directory->partial ? g_strdup(directory->partial->problem)
                                         : NULL;

    entries_merge(merged, directory->complete);
    entries_merge(merged, directory->partial);
    /* guard: selector-unlisted-directory */
    if (!directory->complete)
        (void)text_set(&merged->problem, trouble);
    if (trouble)
        g_hash_table_insert(merged->unwritable, g_strdup(path), trouble);
}

static void end_wait(EntryCache *cache)
{
    if (--cache->awaited > 0 || !cache->refreshed)
        return;
    if (cache->merged_version != cache->version) {
        entries_free(cache->merged);
        cache->merged = entries_new();
        g_hash_table_foreach(cache->directories, merge_directory, cache->merged);
        cache->merged_version = cache->version;
    }
    cache->refreshed(cache->data);
}

static void listing_run(void *data)
{
    DirectoryListing *listing = data;
    const char *path = listing->directory->path;

    if (!entries_restamp(path, &listing->stamp))
        return;
    listing->entries = entries_new();
    entries_read_directory(listing->entries, path);
    listing->is_volatile = state_dir_flaw(path) != NULL;
}

static void listing_late(void *data)
{
    DirectoryListing *listing = data;

    listing->directory->late = true;
    listing->cache->version++;
    end_wait(listing->cache);
}

static void take_listing(CachedDirectory *directory, DirectoryListing *listing)
{
    Entries **place = listing->entries->problem ? &directory->partial : &directory->complete;

    g_clear_pointer(&directory->partial, entries_free);
    entries_free(*place);
    *place = g_steal_pointer(&listing->entries);
    directory->is_volatile = listing->is_volatile;
    (void)text_set(&directory->stamp, directory->partial ? NULL : listing->stamp);
    listing->cache->version++;
}

static void listing_done(void *data)
{
    g_autofree DirectoryListing *listing = data;
    CachedDirectory *directory = listing->directory;
    EntryCache *cache = listing->cache;

    directory->busy = false;
    if (listing->entries)
        take_listing(directory, listing);
    /* Some of what a late one saw is old, so the directory takes no link until the next refresh lists it. */
    if (directory->late)
        (void)text_set(&directory->stamp, NULL);
    else
        end_wait(cache);
    g_free(listing->stamp);
    g_rc_box_release_full(cache, cache_clear);
}

static bool has_directory(const Settings *settings, const char *path)
{
    for (guint i = 0; i < settings->classes->len; i++)
        if (text_equal(((const VolumeClass *)settings->classes->pdata[i])->mount_dir, path))
            return true;
    return false;
}

void entry_cache_refresh(EntryCache *cache, const Settings *settings, bool anew)
{
    static const WorkType type = { listing_run, listing_done, listing_late, DEADLINE_MS, .expendable = true };
    GHashTableIter iter;
    void *value;

    for (guint i = 0; i < settings->classes->len; i++) {
        const char *path = ((const VolumeClass *)settings->classes->pdata[i])->mount_dir;

        if (g_hash_table_contains(cache->directories, path))
            continue;
        CachedDirectory *added = g_memdup2(&(CachedDirectory){ g_strdup(path) }, sizeof(CachedDirectory));

        g_hash_table_insert(cache->directories, added->path, added);
    }
    cache->awaited = 1;
    g_hash_table_iter_init(&iter, cache->directories);
    while (g_hash_table_iter_next(&iter, NULL, &value)) {
        CachedDirectory *directory = value;
        bool wanted = has_directory(settings, directory->path);

        cache->version += wanted != directory->wanted;
        directory->wanted = wanted;
        if (!wanted || directory->busy)
            continue;
        DirectoryListing listing = { g_rc_box_acquire(cache), directory,
                                     anew ? NULL : g_strdup(directory->stamp) };

        directory->busy = true;
        directory->late = false;
        cache->awaited++;
        work_start(&type, g_memdup2(&listing, sizeof(listing)));
    }
    end_wait(cache);
}

const Entries *entry_cache_entries(const EntryCache *cache)
{
    return cache->merged;
}

unsigned entry_cache_version(const EntryCache *cache)
{
    return cache->merged_version;
}

bool entry_cache_is_volatile(const EntryCache *cache, const char *directory)
{
    const CachedDirectory *cached = g_hash_table_lookup(cache->directories, directory);

    return cached && cached->is_volatile;
}

EntryCache *entry_cache_new(void (*refreshed)(void *data), void *data)
{
    EntryCache *cache = g_rc_box_new0(EntryCache);

    cache->refreshed = refreshed;
    cache->data = data;
    cache->directories = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, directory_free);
    cache->merged = entries_new();
    return cache;
}

void entry_cache_free(EntryCache *cache)
{
    cache->refreshed = NULL;
    g_rc_box_release_full(cache, cache_clear);
}
