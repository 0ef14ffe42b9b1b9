/* A scan gathers facts on a worker and judges them on the main loop. A disk is linked in three steps, each
 * begun by a scan of its own: its facts hold still for a while; it is read; and a scan that began after
 * the check finds the same facts. Reading and linking are a job for each disk, so a sick one stalls only
 * itself. */
#include "provisioner/local/sources/selectors/linker.h"

#include "lib/base/backoff.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "provisioner/local/sources/selectors/survey.h"
#include "provisioner/local/state_dirs.h"
#include "provisioner/local/volume.h"

/* Long enough for udev to go from a disk's first link to its last. */
#define SETTLE_MS 500
/* No event tells an ordinary pod that udev has finished, so a new disk is looked at often for this long. */
#define ARRIVAL_MS 20000
#define RETRY_FIRST_MS 2000
#define RETRY_MOST_MS 300000
#define DEADLINE_MS 30000

/* What is remembered of a disk that a selector asks for. Times are in monotonic milliseconds. */
typedef struct {
    uint64_t sequence;
    int64_t arrived;
    char *stamp;
    int64_t stamp_since;
    BlankCheck *check; /* taken under `stamp`; may be NULL */
    unsigned read_in;  /* the last scan that began before the check ended */
    unsigned failures;
    int64_t retry_at; /* for BLANK_CHECK_SKIPPED */
    unsigned seen_in;
    bool busy;    /* a job is under way */
    char *logged; /* the last reason given */
} DiskCandidate;

typedef struct {
    const VolumeClass *class;
    char *path;
    Identity *identity;
    bool made;
} LostLink;

/* Counted by reference, because work cannot be cancelled. */
struct DiskLinker {
    GPtrArray *(*known)(void *data);
    void *data;
    Settings *settings;     /* NULL while there is nothing to do */
    GHashTable *candidates; /* node -> DiskCandidate */
    GHashTable *seen;       /* the paths of the entries that have led to a disk */
    GPtrArray *lost;        /* LostLink, of these settings, for the next scan; may be NULL */
    unsigned scans;
    bool scanning;
    bool again;
    guint timer;
    char *logged;           /* the last failure of a whole scan */
    char *retarget_failure; /* only the worker of a scan touches it */
};

/* Counted by reference: the jobs that it starts borrow from it. */
typedef struct {
    DiskLinker *linker;
    Settings *settings;
    GPtrArray *known; /* NULL if it can only make lost links */
    GPtrArray *lost;
    int64_t began;
    GPtrArray *disks;
    Entries *entries;
    Host *host;
    GError *error;
} DiskScan;

typedef struct {
    DiskScan *scan;
    DiskCandidate *candidate;
    const HostDisk *disk;
    Verdict *verdict;  /* VERDICT_READ or VERDICT_LINK */
    BlankCheck *check; /* what it read, or why it made no link */
} DiskJob;

static void start_scan(DiskLinker *linker);

static int64_t now_ms(void)
{
    return g_get_monotonic_time() / 1000;
}

static void candidate_free(void *data)
{
    DiskCandidate *candidate = data;

    g_free(candidate->stamp);
    blank_check_free(candidate->check);
    g_free(candidate->logged);
    g_free(candidate);
}

static void disk_linker_clear(void *data)
{
    DiskLinker *linker = data;

    g_hash_table_unref(linker->candidates);
    g_hash_table_unref(linker->seen);
    g_clear_pointer(&linker->lost, g_ptr_array_unref);
    g_free(linker->logged);
    g_free(linker->retarget_failure);
}

static void scan_clear(void *data)
{
    DiskScan *scan = data;

    settings_unref(scan->settings);
    g_clear_pointer(&scan->known, g_ptr_array_unref);
    g_clear_pointer(&scan->lost, g_ptr_array_unref);
    g_clear_pointer(&scan->disks, g_ptr_array_unref);
    entries_free(scan->entries);
    host_unref(scan->host);
    g_clear_error(&scan->error);
    g_rc_box_release_full(scan->linker, disk_linker_clear);
}

static gboolean timer_expired(void *data)
{
    DiskLinker *linker = data;

    linker->timer = 0;
    start_scan(linker);
    return G_SOURCE_REMOVE;
}

static void look_again_soon(DiskLinker *linker)
{
    if (!linker->timer)
        linker->timer = g_timeout_add(SETTLE_MS, timer_expired, linker);
}

static void job_run(void *data)
{
    DiskJob *job = data;
    g_autoptr(GError) error = NULL;

    if (job->verdict->kind == VERDICT_READ)
        job->check = blank_check_run(job->scan->host, job->disk->node, job->disk->identity);
    else if (entries_link(job->verdict->link, job->verdict->target, job->disk->devno, &error) < 0)
        job->check =
            g_memdup2(&(BlankCheck){ BLANK_CHECK_SKIPPED, g_strdup(error->message) }, sizeof(BlankCheck));
}

static void job_late(void *data)
{
    const DiskJob *job = data;

    log_warning("not enrolling %s yet: %s has not answered for %d s", job->disk->node,
                job->verdict->kind == VERDICT_LINK ? "the discovery directory" : "it", DEADLINE_MS / 1000);
}

static void job_done(void *data)
{
    g_autofree DiskJob *job = data;
    DiskCandidate *candidate = job->candidate;
    const Verdict *verdict = job->verdict;

    if (job->check) {
        blank_check_free(candidate->check);
        candidate->check = job->check;
        candidate->read_in = job->scan->linker->scans;
        if (job->check->kind == BLANK_CHECK_SKIPPED)
            candidate->retry_at = now_ms() + backoff_ms(++candidate->failures, RETRY_FIRST_MS, RETRY_MOST_MS);
    }
    if (verdict->kind == VERDICT_LINK && job->check) {
        text_set(&candidate->logged, job->check->reason);
        log_warning("enrolling %s failed: %s", job->disk->node, job->check->reason);
    } else if (verdict->kind == VERDICT_LINK) {
        g_autoptr(json_object) fields = json_object_new_object();

        json_set_text(fields, "class", verdict->class->name);
        json_set_text(fields, "identity", job->disk->identity->id);
        log_write(LOG_LEVEL_INFO, fields, "enrolled %s: %s -> %s", job->disk->node, verdict->link,
                  verdict->target);
        /* A scan under way may not have seen the link. */
        candidate->stamp_since = now_ms();
    }
    candidate->busy = false;
    start_scan(job->scan->linker);
    verdict_free(job->verdict);
    g_rc_box_release_full(job->scan, scan_clear);
}

static DiskCandidate *candidate_for(DiskLinker *linker, const HostDisk *disk)
{
    DiskCandidate *candidate = g_hash_table_lookup(linker->candidates, disk->node);

    if (!candidate || (!candidate->busy && candidate->sequence != disk->sequence)) {
        candidate = g_new(DiskCandidate, 1);
        *candidate = (DiskCandidate){ .sequence = disk->sequence, .arrived = now_ms() };
        g_hash_table_insert(linker->candidates, g_strdup(disk->node), candidate);
    }
    candidate->seen_in = linker->scans;
    return candidate;
}

/* Drops a check that no longer counts. */
static void refresh(DiskCandidate *candidate, const HostDisk *disk)
{
    g_autofree char *stamp = host_disk_stamp(disk);

    if (text_set(&candidate->stamp, stamp)) {
        candidate->stamp_since = now_ms();
        candidate->failures = 0;
        g_clear_pointer(&candidate->check, blank_check_free);
    }
    if (candidate->check && candidate->check->kind == BLANK_CHECK_SKIPPED && now_ms() >= candidate->retry_at)
        g_clear_pointer(&candidate->check, blank_check_free);
}

static void advance(DiskScan *scan, const VerdictContext *context, DiskCandidate *candidate,
                    const HostDisk *disk)
{
    static const WorkType type = { job_run, job_done, job_late, DEADLINE_MS };

    refresh(candidate, disk);
    g_autoptr(Verdict) verdict = verdict_decide(context, disk, candidate->check);
    bool settled = scan->began - candidate->stamp_since >= SETTLE_MS;
    bool arriving = scan->began - candidate->arrived < ARRIVAL_MS;

    /* "Blank" goes stale, so it is used now or not at all. */
    if (candidate->check && candidate->check->kind == BLANK_CHECK_PASSED)
        g_clear_pointer(&candidate->check, blank_check_free);

    if (verdict->kind == VERDICT_LINK || (verdict->kind == VERDICT_READ && settled)) {
        DiskJob job = { g_rc_box_acquire(scan), candidate, disk, g_steal_pointer(&verdict) };

        candidate->busy = true;
        work_start(&type, g_memdup2(&job, sizeof(job)));
        return;
    }
    if (arriving && (verdict->kind == VERDICT_READ || !host_disk_links_ready(disk) || !settled))
        look_again_soon(scan->linker);

    /* A new disk lacks its links for a moment, which is not worth a line. */
    if (verdict->kind == VERDICT_SKIP && (!arriving || host_disk_links_ready(disk)) &&
        text_set(&candidate->logged, verdict->reason))
        log_info("not enrolling %s: %s", disk->node, verdict->reason);
}

static gboolean is_gone(void *node G_GNUC_UNUSED, void *value, void *data)
{
    const DiskCandidate *candidate = value;
    const DiskLinker *linker = data;

    return !candidate->busy && candidate->seen_in != linker->scans;
}

static void take_disks(DiskScan *scan)
{
    DiskLinker *linker = scan->linker;
    g_autoptr(GHashTable) known = known_ids(scan->known, scan->disks);
    const VerdictContext context = { scan->settings, scan->entries, known };

    for (guint i = 0; i < scan->disks->len; i++) {
        const HostDisk *disk = scan->disks->pdata[i];
        g_autoptr(Verdict) verdict = verdict_decide(&context, disk, NULL);

        if (!verdict->wanted)
            continue;
        DiskCandidate *candidate = candidate_for(linker, disk);

        if (!candidate->busy && candidate->read_in != linker->scans)
            advance(scan, &context, candidate, disk);
    }
    g_hash_table_foreach_remove(linker->candidates, is_gone, linker);
}

static void relink(LostLink *lost, const GPtrArray *disks, Entries *entries)
{
    g_autoptr(GError) error = NULL;
    const HostDisk *disk = relink_choose(disks, lost->class, lost->identity);

    if (!disk || entries->problem || g_hash_table_contains(entries->paths, lost->path) ||
        g_hash_table_contains(entries->by_devno, &disk->devno) ||
        g_hash_table_contains(entries->unwritable, lost->class->mount_dir) ||
        !state_dir_flaw(lost->class->mount_dir))
        return;
    if (entries_link(lost->path, host_disk_stable_link(disk), disk->devno, &error) < 0) {
        log_warning("cannot link %s again: %s", disk->node, error->message);
        return;
    }
    lost->made = true;
    entries_add(entries, lost->path, disk->devno);
    log_info("linked %s again: %s -> %s", disk->node, lost->path, host_disk_stable_link(disk));
}

static void scan_run(void *data)
{
    DiskScan *scan = data;

    scan->disks = host_disks_read(&scan->error);
    if (scan->disks && scan->known)
        entries_retarget(scan->settings, scan->disks, &scan->linker->retarget_failure);
    scan->entries = entries_read(scan->settings);
    for (guint i = 0; scan->disks && scan->lost && i < scan->lost->len; i++)
        relink(scan->lost->pdata[i], scan->disks, scan->entries);
}

static void scan_late(void *data G_GNUC_UNUSED)
{
    log_warning("not enrolling any disk yet: sysfs or a discovery directory has not answered for %d s",
                DEADLINE_MS / 1000);
}

static void scan_done(void *data)
{
    DiskScan *scan = data;
    DiskLinker *linker = scan->linker;

    if (text_set(&linker->logged, scan->error ? scan->error->message : NULL) && scan->error)
        log_warning("not enrolling any disk: %s", scan->error->message);
    for (guint i = 0; scan->lost && i < scan->lost->len; i++) {
        const LostLink *lost = scan->lost->pdata[i];

        if (lost->made)
            g_hash_table_add(linker->seen, g_strdup(lost->path));
    }
    /* After a reload, what the old selectors asked for no longer counts. */
    if (scan->disks && scan->known && scan->settings == linker->settings)
        take_disks(scan);
    linker->scanning = false;
    if (linker->again)
        start_scan(linker);
    g_rc_box_release_full(scan, scan_clear);
}

static void start_scan(DiskLinker *linker)
{
    static const WorkType type = { scan_run, scan_done, scan_late, DEADLINE_MS };

    linker->again = linker->scanning;
    if (linker->scanning || !linker->settings)
        return;
    GPtrArray *known = linker->known(linker->data);

    if (!known)
        look_again_soon(linker);
    if (!known && !linker->lost)
        return;
    DiskScan *scan = g_rc_box_new(DiskScan);

    *scan = (DiskScan){ g_rc_box_acquire(linker),
                        settings_ref(linker->settings),
                        known,
                        g_steal_pointer(&linker->lost),
                        now_ms(),
                        .host = host_new() };
    linker->scans++;
    linker->scanning = true;
    work_start(&type, scan);
}

static void lost_link_free(void *data)
{
    LostLink *lost = data;

    g_free(lost->path);
    identity_unref(lost->identity);
    g_free(lost);
}

static void note_volume(DiskLinker *linker, const Volume *volume)
{
    Identity *recorded = volume->record ? volume->record->identity : NULL;

    if (!volume->class || volume->class->device_selectors->len == 0)
        return;
    if (volume_identity(volume)) {
        g_hash_table_add(linker->seen, g_strdup(volume->mount_path));
    } else if (recorded && !g_hash_table_contains(linker->seen, volume->mount_path)) {
        LostLink lost = { volume->class, g_strdup(volume->mount_path), identity_ref(recorded) };

        linker->lost = linker->lost ?: g_ptr_array_new_with_free_func(lost_link_free);
        g_ptr_array_add(linker->lost, g_memdup2(&lost, sizeof(lost)));
    }
}

void disk_linker_run(DiskLinker *linker, Settings *settings, const GPtrArray *volumes)
{
    g_autoptr(Settings) previous = linker->settings;

    linker->settings = NULL;
    for (guint i = 0; !linker->settings && i < settings->classes->len; i++)
        if (((const VolumeClass *)settings->classes->pdata[i])->device_selectors->len > 0)
            linker->settings = settings_ref(settings);
    g_clear_pointer(&linker->lost, g_ptr_array_unref);
    for (guint i = 0; i < volumes->len; i++)
        note_volume(linker, volumes->pdata[i]);
    start_scan(linker);
}

DiskLinker *disk_linker_new(GPtrArray *(*known)(void *data), void *data)
{
    DiskLinker *linker = g_rc_box_new0(DiskLinker);

    linker->known = known;
    linker->data = data;
    linker->candidates = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, candidate_free);
    linker->seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    return linker;
}

void disk_linker_free(DiskLinker *linker)
{
    if (!linker)
        return;
    g_clear_handle_id(&linker->timer, g_source_remove);
    g_clear_pointer(&linker->settings, settings_unref);
    g_rc_box_release_full(linker, disk_linker_clear);
}
