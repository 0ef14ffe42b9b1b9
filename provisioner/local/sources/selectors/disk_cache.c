#include "provisioner/local/sources/selectors/disk_cache.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "lib/block/sysfs.h"
#include "provisioner/local/sources/selectors/verdict.h"

#include <dirent.h>
#include <glob.h>
#include <string.h>

#define DEADLINE_MS 5000
#define DISKS_IN_TURN 2
/* When the kernel has sent an event of any kind, which may not have reached us. */
#define DISKS_IN_TURN_AFTER_EVENTS 8

/* Counted by reference, because work cannot be cancelled. */
struct DiskCache {
    void (*refreshed)(void *data); /* NULL once it is freed */
    void *data;
    GHashTable *table;
    GHashTable *links;   /* from host_disk_links_read() */
    GHashTable *touched; /* a set of dev_t */
    char *links_stamp;
    char *listed_events; /* the kernel's count of events when the disks were last listed, */
    char *turn_events;   /* and at the last periodic refresh */
    unsigned awaited;    /* reads */
    uint64_t reads;
    unsigned layout, twins_layout;
    GError *error;
};

/* Finds out which disks are to be read. The worker gets the old stamp and count, and leaves the new. */
typedef struct {
    DiskCache *cache;
    DiskRefresh depth;
    GHashTable *touched;
    char *links_stamp, *events;
    bool must_list;

    GPtrArray *names;    /* of the disks that were touched */
    GHashTable *listing; /* name -> inode; NULL if there was no need */
    GHashTable *links;   /* likewise */
    GError *error;
} DiskSurvey;

typedef struct {
    DiskCache *cache;
    CachedDisk *cached; /* stays in the table while it is busy; the worker reads only its name */
    bool late;
    HostDisk *disk;
    bool foreign;
    GError *error;
} DiskRead;

static void cached_free(void *data)
{
    CachedDisk *cached = data;

    g_free(cached->name);
    host_disk_free(cached->disk);
    g_clear_error(&cached->error);
    g_free(cached);
}

static void cache_clear(void *data)
{
    DiskCache *cache = data;

    g_hash_table_unref(cache->table);
    g_clear_pointer(&cache->links, g_hash_table_unref);
    g_hash_table_unref(cache->touched);
    g_free(cache->links_stamp);
    g_free(cache->listed_events);
    g_free(cache->turn_events);
    g_clear_error(&cache->error);
}

static GHashTable *devno_set_new(void)
{
    return g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
}

/* A loop device, for one, comes and goes without any bearing on the others. */
static bool is_in_layout(const HostDisk *disk, bool foreign)
{
    return disk && (!foreign || disk->serial || disk->wwid || disk->nsid);
}

static bool has_same_names(const HostDisk *a, const HostDisk *b)
{
    return a && b && a->devno == b->devno && a->sequence == b->sequence && a->has_node == b->has_node &&
           a->nsid == b->nsid && text_equal(a->model, b->model) && text_equal(a->serial, b->serial) &&
           text_equal(a->wwid, b->wwid) &&
           text_equal(a->identity ? a->identity->id : NULL, b->identity ? b->identity->id : NULL);
}

static void end_wait(DiskCache *cache)
{
    if (--cache->awaited > 0 || !cache->refreshed)
        return;
    if (cache->twins_layout != cache->layout) {
        g_autoptr(GPtrArray) disks = disk_cache_disks(cache);

        host_disks_find_twins(disks);
        cache->twins_layout = cache->layout;
    }
    cache->refreshed(cache->data);
}

static void read_run(void *data)
{
    DiskRead *read = data;

    read->disk = host_disk_read(read->cached->name, &read->error);
    read->foreign = read->disk && foreign_kind(read->disk);
}

static void read_late(void *data)
{
    DiskRead *read = data;

    log_warning("not enrolling /dev/%s yet: it has not answered for %d s", read->cached->name,
                DEADLINE_MS / 1000);
    read->late = true;
    end_wait(read->cache);
}

static void take_read(DiskCache *cache, CachedDisk *cached, const DiskRead *read)
{
    g_autoptr(HostDisk) old = cached->disk;
    HostDisk *disk = read->disk;

    if (has_same_names(old, disk)) {
        disk->same_wwid = old->same_wwid;
        disk->same_label = old->same_label;
        disk->wwid_shared = old->wwid_shared;
        disk->has_siblings = old->has_siblings;
    } else {
        cache->layout += is_in_layout(old, cached->foreign) || is_in_layout(disk, read->foreign);
    }
    if (disk)
        (void)host_disk_take_links(disk, cache->links);
    cached->disk = disk;
    cached->foreign = read->foreign;
    cached->fresh = cached->changed = true;
    cached->error = read->error;
    cached->due |= read->error != NULL;
}

static void read_done(void *data)
{
    g_autofree DiskRead *read = data;
    DiskCache *cache = read->cache;

    read->cached->busy = false;
    if (!read->late) {
        take_read(cache, read->cached, read);
        end_wait(cache);
    } else {
        /* Some of what it read is old. */
        host_disk_free(read->disk);
        g_clear_error(&read->error);
        read->cached->due = true;
    }
    g_rc_box_release_full(cache, cache_clear);
}

static void start_read(DiskCache *cache, CachedDisk *cached)
{
    static const WorkType type = { read_run,    read_done,    read_late,
                                   DEADLINE_MS, .bulk = true, .expendable = true };

    cached->due = false;
    cached->busy = true;
    cached->turn = ++cache->reads;
    g_clear_error(&cached->error);
    cache->awaited++;
    work_start(&type, g_memdup2(&(DiskRead){ g_rc_box_acquire(cache), cached }, sizeof(DiskRead)));
}

static GHashTable *list_disks(GError **error)
{
    DIR *stream = opendir("/sys/block");

    if (!stream) {
        dw_fail_errno(error, errno, "cannot list /sys/block");
        return NULL;
    }
    GHashTable *listing = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

    for (const struct dirent *entry; (entry = readdir(stream));)
        if (*entry->d_name != '.')
            g_hash_table_insert(listing, g_strdup(entry->d_name), GSIZE_TO_POINTER(entry->d_ino));
    (void)closedir(stream);
    return listing;
}

/* Where a link leads changes with its directory, or with the nodes in /dev. */
static bool restamp_links(char **stamp)
{
    g_autoptr(GString) stamps = g_string_new(NULL);
    glob_t found = { 0 };
    bool settled = true;

    (void)glob("/dev{,/disk/by-*}", GLOB_BRACE, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        g_autofree char *one = NULL;

        (void)entries_restamp(found.gl_pathv[i], &one);
        g_string_append(stamps, one ?: "");
        settled &= one != NULL;
    }
    globfree(&found);
    return text_set(stamp, settled ? stamps->str : NULL) || !settled;
}

static void survey_run(void *data)
{
    DiskSurvey *survey = data;
    g_autofree char *events = sysfs_label(sysfs_root(), "kernel/uevent_seqnum");
    bool announced = text_set(&survey->events, events) || !events;
    GHashTableIter iter;
    void *devno;

    g_hash_table_iter_init(&iter, survey->touched);
    while (g_hash_table_iter_next(&iter, &devno, NULL)) {
        g_autoptr(BlockDevice) device = block_device_new(*(dev_t *)devno, NULL);

        if (device)
            g_ptr_array_add(survey->names, g_path_get_basename(device->disk_dir));
        survey->must_list |= !device;
    }
    if (survey->must_list || (announced && survey->depth >= DISK_REFRESH_THOROUGH))
        survey->listing = list_disks(&survey->error);
    if (!survey->error && restamp_links(&survey->links_stamp))
        survey->links = host_disk_links_read(&survey->error);
}

static void survey_late(void *data G_GNUC_UNUSED)
{
    log_warning("not enrolling any disk yet: /sys or /dev has not answered for %d s", DEADLINE_MS / 1000);
}

static CachedDisk *cached_named(DiskCache *cache, const char *name)
{
    CachedDisk *cached = g_hash_table_lookup(cache->table, name);

    if (!cached) {
        cached = g_memdup2(&(CachedDisk){ g_strdup(name), .due = true }, sizeof(CachedDisk));
        g_hash_table_insert(cache->table, cached->name, cached);
    }
    return cached;
}

static void take_listing(DiskCache *cache, GHashTable *listing)
{
    GHashTableIter iter;
    void *name, *value;

    g_hash_table_iter_init(&iter, listing);
    while (g_hash_table_iter_next(&iter, &name, &value)) {
        CachedDisk *cached = cached_named(cache, name);

        cached->due |= cached->inode != GPOINTER_TO_SIZE(value);
        cached->inode = GPOINTER_TO_SIZE(value);
    }
    g_hash_table_iter_init(&iter, cache->table);
    while (g_hash_table_iter_next(&iter, &name, &value)) {
        const CachedDisk *cached = value;

        if (cached->busy || g_hash_table_contains(listing, name))
            continue;
        cache->layout += is_in_layout(cached->disk, cached->foreign);
        g_hash_table_iter_remove(&iter);
    }
}

/* Of the disks that a selector might come to take, the one that was read longest ago. */
static void take_turn(DiskCache *cache)
{
    CachedDisk *oldest = NULL;
    GHashTableIter iter;
    void *value;

    g_hash_table_iter_init(&iter, cache->table);
    while (g_hash_table_iter_next(&iter, NULL, &value)) {
        CachedDisk *cached = value;

        if (cached->disk && !cached->foreign && !cached->has_entry && !cached->due && !cached->busy &&
            (!oldest || cached->turn < oldest->turn))
            oldest = cached;
    }
    if (oldest)
        oldest->due = true;
}

static void take_survey(DiskCache *cache, DiskSurvey *survey)
{
    GHashTableIter iter;
    void *value;

    for (guint i = 0; i < survey->names->len; i++)
        cached_named(cache, survey->names->pdata[i])->due = true;
    if (survey->listing) {
        take_listing(cache, survey->listing);
        (void)text_set(&cache->listed_events, survey->events);
    }
    if (survey->links) {
        g_clear_pointer(&cache->links, g_hash_table_unref);
        cache->links = g_hash_table_ref(survey->links);
        (void)text_set(&cache->links_stamp, survey->links_stamp);
    }
    if (survey->depth == DISK_REFRESH_PERIODIC) {
        bool announced = text_set(&cache->turn_events, survey->events);

        for (unsigned i = 0; i < (announced ? DISKS_IN_TURN_AFTER_EVENTS : DISKS_IN_TURN); i++)
            take_turn(cache);
    }
    g_hash_table_iter_init(&iter, cache->table);
    while (g_hash_table_iter_next(&iter, NULL, &value)) {
        CachedDisk *cached = value;

        cached->fresh = false;
        if (survey->links && cached->disk && host_disk_take_links(cached->disk, cache->links)) {
            cached->changed = true;
            cached->due |= !cached->foreign;
            cache->layout += is_in_layout(cached->disk, cached->foreign);
        }
        if (cached->due && !cached->busy)
            start_read(cache, cached);
    }
}

static void survey_done(void *data)
{
    g_autofree DiskSurvey *survey = data;
    DiskCache *cache = survey->cache;

    g_clear_error(&cache->error);
    cache->error = survey->error;
    if (cache->refreshed)
        take_survey(cache, survey);
    end_wait(cache);
    g_hash_table_unref(survey->touched);
    g_free(survey->links_stamp);
    g_free(survey->events);
    g_ptr_array_unref(survey->names);
    g_clear_pointer(&survey->listing, g_hash_table_unref);
    g_clear_pointer(&survey->links, g_hash_table_unref);
    g_rc_box_release_full(cache, cache_clear);
}

void disk_cache_refresh(DiskCache *cache, DiskRefresh depth)
{
    static const WorkType type = { survey_run, survey_done, survey_late, DEADLINE_MS, .expendable = true };
    const DiskSurvey survey = { g_rc_box_acquire(cache),
                                depth,
                                cache->touched,
                                g_strdup(cache->links_stamp),
                                g_strdup(cache->listed_events),
                                .must_list = cache->reads == 0 || cache->error,
                                g_ptr_array_new_with_free_func(g_free) };

    cache->touched = devno_set_new();
    cache->awaited = 1;
    work_start(&type, g_memdup2(&survey, sizeof(survey)));
}

void disk_cache_touch(DiskCache *cache, dev_t devno)
{
    GHashTableIter iter;
    void *cached;

    /* No device has the number 0, so that has the disks listed. */
    g_hash_table_add(cache->touched, g_memdup2(&devno, sizeof(devno)));
    g_hash_table_iter_init(&iter, cache->table);
    while (devno == 0 && g_hash_table_iter_next(&iter, NULL, &cached))
        ((CachedDisk *)cached)->due = true;
}

GHashTable *disk_cache_table(const DiskCache *cache)
{
    return cache->table;
}

GPtrArray *disk_cache_disks(const DiskCache *cache)
{
    GPtrArray *disks = g_ptr_array_sized_new(g_hash_table_size(cache->table));
    GHashTableIter iter;
    void *cached;

    g_hash_table_iter_init(&iter, cache->table);
    while (g_hash_table_iter_next(&iter, NULL, &cached))
        if (((CachedDisk *)cached)->disk)
            g_ptr_array_add(disks, ((CachedDisk *)cached)->disk);
    return disks;
}

unsigned disk_cache_layout(const DiskCache *cache)
{
    return cache->layout;
}

const char *disk_cache_problem(const DiskCache *cache)
{
    const GError *error = cache->error;
    GHashTableIter iter;
    void *cached;

    g_hash_table_iter_init(&iter, cache->table);
    while (!error && g_hash_table_iter_next(&iter, NULL, &cached))
        error = ((CachedDisk *)cached)->error;
    return error ? error->message : NULL;
}

DiskCache *disk_cache_new(void (*refreshed)(void *data), void *data)
{
    DiskCache *cache = g_rc_box_new0(DiskCache);

    cache->refreshed = refreshed;
    cache->data = data;
    cache->table = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, cached_free);
    cache->touched = devno_set_new();
    return cache;
}

void disk_cache_free(DiskCache *cache)
{
    cache->refreshed = NULL;
    g_rc_box_release_full(cache, cache_clear);
}
