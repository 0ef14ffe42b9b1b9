/* A round brings the disks and then the entries up to date, and judges what has changed. A disk is linked in
 * three steps, each begun by a round of its own: its facts hold still for a while; it is read; and a round
 * that began after the check finds the same facts. Such a round trusts nothing that is cached about that disk
 * or the entries. Reading and linking are a job for each disk, so a sick one stalls only itself. */
#include "provisioner/local/sources/selectors/linker.h"

#include "lib/base/backoff.h"
#include "lib/base/knock.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "provisioner/local/sources/selectors/repairs.h"
#include "provisioner/local/sources/selectors/survey.h"

/* Long enough for udev to go from a disk's first link to its last. */
#define SETTLE_MS 500
/* No event tells an ordinary pod that udev has finished, so a new disk is looked at often for this long. */
#define ARRIVAL_MS 20000
#define RETRY_FIRST_MS 2000
#define RETRY_MOST_MS 300000
#define DEADLINE_MS 10000

/* What is remembered of a disk that a selector asks for. Times are in monotonic milliseconds. */
typedef struct {
    uint64_t sequence;
    int64_t arrived;
    char *stamp;
    int64_t stamp_since;
    BlankCheck *check; /* taken under `stamp`; may be NULL */
    unsigned read_in;  /* the last round that began before the check ended */
    unsigned failures;
    int64_t retry_at; /* for BLANK_CHECK_SKIPPED */
    bool active;      /* the next round looks at it anew */
    bool settling;    /* it is to be read once it holds still */
    bool known;       /* as a volume, when it was last judged */
    bool busy;        /* a job is under way */
    char *logged;     /* the last reason given */
} DiskCandidate;

typedef struct {
    unsigned number;
    Settings *settings; /* NULL between rounds */
    int64_t began;
    bool thorough;
    GPtrArray *known; /* at its start, if the last round had to wait for that */
    Host *host;       /* made when first needed */
} LinkerRound;

/* Counted by reference, because work cannot be cancelled. */
struct DiskLinker {
    const Provisioner *provisioner;
    PoolHooks pools;
    Settings *settings; /* NULL while there is nothing to do */
    DiskCache *disks;
    EntryCache *entries;
    LinkRepairs *repairs;
    GHashTable *candidates; /* name in /sys/block -> DiskCandidate */

    LinkerRound round;
    bool reviewed, again, periodic;
    unsigned waits; /* 0, or 1 more than the scans for which the provisioner has not known its volumes */
    guint timer;
    char *logged; /* the last failure of a whole round */

    /* What the last judgement went by. */
    bool configured;
    unsigned layout, listed_layout, entries_version;
    GPtrArray *known;
    GHashTable *known_ids; /* NULL until it is needed */
};

typedef struct {
    DiskLinker *linker;
    DiskCandidate *candidate;
    Settings *settings; /* owns the verdict's class */
    Verdict *verdict;   /* VERDICT_READ or VERDICT_LINK */
    Host *host;
    char *node, *target;
    dev_t devno;
    Identity *identity;
    BlankCheck *check; /* what it read, or why it made no link */
    bool linked;
} DiskJob;

static void start_round(DiskLinker *linker);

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

static void round_clear(LinkerRound *round)
{
    g_clear_pointer(&round->settings, settings_unref);
    g_clear_pointer(&round->known, g_ptr_array_unref);
    g_clear_pointer(&round->host, host_unref);
}

static void disk_linker_clear(void *data)
{
    DiskLinker *linker = data;

    g_hash_table_unref(linker->candidates);
    round_clear(&linker->round);
    g_free(linker->logged);
    g_clear_pointer(&linker->known, g_ptr_array_unref);
    g_clear_pointer(&linker->known_ids, g_hash_table_unref);
}

static void timer_expired(void *data)
{
    ((DiskLinker *)data)->timer = 0;
    start_round(data);
}

static void look_again_soon(DiskLinker *linker, DiskCandidate *candidate)
{
    candidate->active = true;
    if (!linker->timer)
        linker->timer = g_timeout_add_once(SETTLE_MS, timer_expired, linker);
}

static void job_run(void *data)
{
    DiskJob *job = data;
    const PoolHooks *pools = &job->linker->pools;
    g_autoptr(GError) error = NULL;
    int64_t began = now_ms();

    if (job->verdict->kind == VERDICT_READ) {
        job->check = blank_check_run(job->host, job->node, job->identity);
        return;
    }
    if (job->verdict->pool) {
        job->linked =
            pools->join(job->verdict->pool->name, job->node, job->identity, pools->data, &error) == 0;
    } else {
        (void)knock(job->verdict->class->mount_dir, KNOCK_WRITE, KNOCK_FOREVER);
        /* After such a wait, the disk is checked again. */
        if (now_ms() - began >= DEADLINE_MS)
            return;
        job->linked = entries_link(job->verdict->link, job->target, job->devno, &error) == 0;
    }
    if (error)
        job->check =
            g_memdup2(&(BlankCheck){ BLANK_CHECK_SKIPPED, g_strdup(error->message) }, sizeof(BlankCheck));
}

static void job_late(void *data)
{
    const DiskJob *job = data;

    log_warning("not enrolling %s yet: %s has not answered for %d s", job->node,
                job->verdict->kind == VERDICT_LINK ? job->verdict->class->mount_dir : "it",
                DEADLINE_MS / 1000);
}

static void job_done(void *data)
{
    g_autofree DiskJob *job = data;
    DiskCandidate *candidate = job->candidate;
    const Verdict *verdict = job->verdict;

    candidate->read_in = job->linker->round.number;
    if (job->check) {
        blank_check_free(candidate->check);
        candidate->check = job->check;
        if (job->check->kind == BLANK_CHECK_SKIPPED)
            candidate->retry_at = now_ms() + backoff_ms(++candidate->failures, RETRY_FIRST_MS, RETRY_MOST_MS);
    }
    if (verdict->kind == VERDICT_LINK && job->check) {
        text_set(&candidate->logged, job->check->reason);
        log_warning("enrolling %s failed: %s", job->node, job->check->reason);
    } else if (job->linked) {
        g_autoptr(json_object) fields = json_object_new_object();

        json_set_text(fields, "class", verdict->class ? verdict->class->name : NULL);
        json_set_text(fields, "identity", job->identity->id);
        if (verdict->pool)
            log_write(LOG_LEVEL_INFO, fields, "enrolled %s in the pool %s", job->node, verdict->pool->name);
        else
            log_write(LOG_LEVEL_INFO, fields, "enrolled %s: %s -> %s", job->node, verdict->link, job->target);
        candidate->stamp_since = now_ms();
    }
    candidate->busy = false;
    candidate->active = true;
    start_round(job->linker);
    verdict_free(job->verdict);
    settings_unref(job->settings);
    host_unref(job->host);
    g_free(job->node);
    g_free(job->target);
    identity_unref(job->identity);
    g_rc_box_release_full(job->linker, disk_linker_clear);
}

/* Takes over the verdict. */
static void start_job(DiskLinker *linker, DiskCandidate *candidate, const HostDisk *disk, Verdict *verdict)
{
    static const WorkType type = { job_run, job_done, job_late, DEADLINE_MS, .expendable = true };
    /* It uses the pools, and its commands are not to be cut short. */
    static const WorkType joining = { job_run, job_done, .waits = true };
    LinkerRound *round = &linker->round;

    round->host = round->host ?: host_new();
    DiskJob job = { g_rc_box_acquire(linker),      candidate,
                    settings_ref(round->settings), verdict,
                    host_ref(round->host),         g_strdup(disk->node),
                    g_strdup(verdict->target),     disk->devno,
                    identity_ref(disk->identity) };

    candidate->busy = true;
    work_start(verdict->pool && verdict->kind == VERDICT_LINK ? &joining : &type,
               g_memdup2(&job, sizeof(job)));
}

static DiskCandidate *candidate_for(DiskLinker *linker, const CachedDisk *cached)
{
    DiskCandidate *candidate = g_hash_table_lookup(linker->candidates, cached->name);

    if (!candidate || (!candidate->busy && candidate->sequence != cached->disk->sequence)) {
        candidate = g_new(DiskCandidate, 1);
        *candidate = (DiskCandidate){ .sequence = cached->disk->sequence, .arrived = now_ms() };
        g_hash_table_insert(linker->candidates, g_strdup(cached->name), candidate);
    }
    return candidate;
}

static bool is_retry_due(const DiskCandidate *candidate)
{
    return candidate->check && candidate->check->kind == BLANK_CHECK_SKIPPED &&
           now_ms() >= candidate->retry_at;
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
    if (is_retry_due(candidate))
        g_clear_pointer(&candidate->check, blank_check_free);
}

static void advance(DiskLinker *linker, const VerdictContext *context, const CachedDisk *cached)
{
    const LinkerRound *round = &linker->round;
    const HostDisk *disk = cached->disk;
    DiskCandidate *candidate = candidate_for(linker, cached);

    if (candidate->busy || candidate->read_in == round->number)
        return;
    if (linker->pools.has && linker->pools.has(disk->devno, linker->pools.data)) {
        candidate->active = candidate->settling = false;
        g_clear_pointer(&candidate->check, blank_check_free);
        return;
    }
    refresh(candidate, disk);
    g_autoptr(Verdict) verdict = verdict_decide(context, disk, candidate->check);
    bool current = cached->fresh && round->thorough;
    bool settled = round->began - candidate->stamp_since >= SETTLE_MS;
    bool arriving = !cached->foreign && round->began - candidate->arrived < ARRIVAL_MS;
    bool due = verdict->kind == VERDICT_LINK || (verdict->kind == VERDICT_READ && settled);

    candidate->active = false;
    candidate->settling = verdict->kind == VERDICT_READ;
    candidate->known = verdict->kind == VERDICT_KNOWN;
    /* "Blank" goes stale, so it is used now or not at all. */
    if (candidate->check && (candidate->check->kind == BLANK_CHECK_PASSED || verdict->kind == VERDICT_LINK))
        g_clear_pointer(&candidate->check, blank_check_free);
    if (candidate->known)
        return;
    if (due && current) {
        start_job(linker, candidate, disk, g_steal_pointer(&verdict));
        return;
    }
    if (due || (arriving && (verdict->kind == VERDICT_READ || !host_disk_links_ready(disk) || !settled)))
        look_again_soon(linker, candidate);

    /* A new disk lacks its links for a moment, which is not worth a line. */
    if (verdict->kind == VERDICT_SKIP && (!arriving || host_disk_links_ready(disk)) &&
        text_set(&candidate->logged, verdict->reason))
        log_info("not enrolling %s: %s", disk->node, verdict->reason);
}

static bool is_open(const CachedDisk *cached)
{
    return cached && cached->disk && cached->wanted && !cached->has_entry;
}

static gboolean is_gone(void *name, void *value, void *table)
{
    return !((const DiskCandidate *)value)->busy && !is_open(g_hash_table_lookup(table, name));
}

static bool is_same_list(const GPtrArray *a, const GPtrArray *b)
{
    if (!a || a->len != b->len)
        return false;
    for (guint i = 0; i < a->len; i++) {
        const Identity *one = a->pdata[i], *other = b->pdata[i];

        if (one != other && !(text_equal(one->id, other->id) && text_equal(one->disk, other->disk) &&
                              text_equal(one->alias, other->alias)))
            return false;
    }
    return true;
}

/* NULL while the provisioner cannot tell. */
static GHashTable *find_known_ids(DiskLinker *linker)
{
    g_autoptr(GPtrArray) known =
        provisioner_identities(linker->provisioner) ?: g_steal_pointer(&linker->round.known);

    if (!known)
        return NULL;
    if (linker->known_ids && is_same_list(linker->known, known))
        return linker->known_ids;
    g_autoptr(GPtrArray) disks = disk_cache_disks(linker->disks);

    g_clear_pointer(&linker->known, g_ptr_array_unref);
    g_clear_pointer(&linker->known_ids, g_hash_table_unref);
    linker->known = g_steal_pointer(&known);
    return linker->known_ids = known_ids(linker->known, disks);
}

static bool is_wanted(const Settings *settings, const HostDisk *disk)
{
    SelectorOwner owner;

    for (guint i = 0; selector_owner_at(settings, i, &owner); i++) {
        g_autofree char *why = NULL;

        if (match_selectors(owner.selectors, disk, &why) != MATCH_NO)
            return true;
    }
    return false;
}

/* The disks that a selector asks for and that may have another verdict than before; borrowed. */
static GPtrArray *find_due(DiskLinker *linker, bool all)
{
    const Entries *entries = entry_cache_entries(linker->entries);
    GHashTable *table = disk_cache_table(linker->disks);
    GPtrArray *due = g_ptr_array_new();
    GHashTableIter iter;
    void *name, *value;

    g_hash_table_iter_init(&iter, linker->candidates);
    while (g_hash_table_iter_next(&iter, &name, &value)) {
        const DiskCandidate *candidate = value;
        CachedDisk *cached = candidate->known ? g_hash_table_lookup(table, name) : NULL;

        /* No event says that a record or a PV has gone. */
        if (cached && !cached->foreign)
            cached->changed = true;
    }
    g_hash_table_iter_init(&iter, table);
    while (g_hash_table_iter_next(&iter, NULL, &value)) {
        CachedDisk *cached = value;

        if (!cached->disk || !(cached->changed || all))
            continue;
        if (cached->changed || linker->configured)
            cached->wanted = is_wanted(linker->settings, cached->disk);
        cached->has_entry = g_hash_table_contains(entries->by_devno, &cached->disk->devno);
        cached->changed = is_open(cached);
        if (cached->changed && !cached->busy)
            g_ptr_array_add(due, cached);
    }
    return due;
}

static void judge(DiskLinker *linker)
{
    unsigned layout = disk_cache_layout(linker->disks), version = entry_cache_version(linker->entries);
    bool all = linker->configured || layout != linker->layout || version != linker->entries_version;
    g_autoptr(GPtrArray) due = find_due(linker, all);

    if (layout != linker->layout)
        g_clear_pointer(&linker->known_ids, g_hash_table_unref);
    linker->configured = false;
    linker->layout = layout;
    linker->entries_version = version;
    link_repairs_run(linker->repairs, linker->settings, linker->disks, linker->entries, all);
    if (all || due->len > 0)
        g_hash_table_foreach_remove(linker->candidates, is_gone, disk_cache_table(linker->disks));
    const VerdictContext context = { linker->settings, entry_cache_entries(linker->entries),
                                     due->len > 0 ? find_known_ids(linker) : NULL };

    linker->waits = due->len > 0 && !context.known ? MAX(linker->waits, 1) : 0;
    for (guint i = 0; context.known && i < due->len; i++) {
        ((CachedDisk *)due->pdata[i])->changed = false;
        advance(linker, &context, due->pdata[i]);
    }
}

static void on_entries(void *data)
{
    DiskLinker *linker = data;
    const char *problem = disk_cache_problem(linker->disks);

    if (text_set(&linker->logged, problem) && problem)
        log_warning("not enrolling any disk: %s", problem);
    /* After a reload, what the old selectors asked for no longer counts. */
    if (!problem && linker->round.settings == linker->settings)
        judge(linker);
    round_clear(&linker->round);
    if (linker->again)
        start_round(linker);
}

static void on_disks(void *data)
{
    DiskLinker *linker = data;
    bool moved = linker->listed_layout != disk_cache_layout(linker->disks);

    linker->listed_layout = disk_cache_layout(linker->disks);
    entry_cache_refresh(linker->entries, linker->round.settings, linker->round.thorough || moved);
}

/* Has the disks read anew that are on their way to a link. Returns whether one may take a step. */
static bool touch_candidates(const DiskLinker *linker)
{
    GHashTableIter iter;
    void *name, *value;
    bool any = false;

    g_hash_table_iter_init(&iter, linker->candidates);
    while (g_hash_table_iter_next(&iter, &name, &value)) {
        const DiskCandidate *candidate = value;
        bool active = candidate->active || is_retry_due(candidate);

        if (candidate->busy || !(active || (candidate->settling && linker->periodic)))
            continue;
        CachedDisk *cached = g_hash_table_lookup(disk_cache_table(linker->disks), name);

        if (!cached || cached->busy)
            continue;
        cached->due = true;
        any |= active;
    }
    return any;
}

static void start_round(DiskLinker *linker)
{
    LinkerRound *round = &linker->round;

    linker->again = round->settings != NULL;
    if (linker->again || !linker->settings || !linker->reviewed)
        return;
    *round =
        (LinkerRound){ round->number + 1, settings_ref(linker->settings), now_ms(), touch_candidates(linker),
                       linker->waits ? provisioner_identities(linker->provisioner) : NULL };
    disk_cache_refresh(linker->disks, linker->periodic  ? DISK_REFRESH_PERIODIC
                                      : round->thorough ? DISK_REFRESH_THOROUGH
                                                        : DISK_REFRESH_EVENTS);
    linker->periodic = false;
}

void disk_linker_review(DiskLinker *linker)
{
    if (!linker || (linker->reviewed && !linker->waits))
        return;
    linker->reviewed = true;
    start_round(linker);
}

void disk_linker_device_changed(DiskLinker *linker, dev_t devno)
{
    if (!linker->settings)
        return;
    disk_cache_touch(linker->disks, devno);
    start_round(linker);
}

void disk_linker_scan(DiskLinker *linker)
{
    if (linker->waits && ++linker->waits == 3)
        log_warning("not enrolling any disk yet: it is not known which disks are volumes already, since some "
                    "entries, records or PVs have not been read; `diskwarden list` says why");
    linker->periodic = true;
    start_round(linker);
}

/* A class may come to take such a disk, and must not go by an old check. */
static void forget_noise(void *name G_GNUC_UNUSED, void *value, void *unused G_GNUC_UNUSED)
{
    DiskCandidate *candidate = value;

    if (candidate->check && candidate->check->noise)
        g_clear_pointer(&candidate->check, blank_check_free);
}

void disk_linker_configure(DiskLinker *linker, Settings *settings)
{
    g_autoptr(Settings) previous = linker->settings;
    SelectorOwner owner;

    linker->settings = NULL;
    for (guint i = 0; !linker->settings && selector_owner_at(settings, i, &owner); i++)
        if (owner.selectors->len > 0)
            linker->settings = settings_ref(settings);
    g_hash_table_foreach(linker->candidates, forget_noise, NULL);
    linker->configured = true;
    linker->waits = 0;
    /* The provisioner may have new directories to read. */
    linker->reviewed = false;
    disk_linker_device_changed(linker, 0);
}

DiskLinker *disk_linker_new(const Provisioner *provisioner, const PoolHooks *pools, Settings *settings)
{
    DiskLinker *linker = g_rc_box_new0(DiskLinker);

    linker->provisioner = provisioner;
    linker->pools = *pools;
    linker->disks = disk_cache_new(on_disks, linker);
    linker->entries = entry_cache_new(on_entries, linker);
    linker->repairs = link_repairs_new(provisioner);
    linker->candidates = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, candidate_free);
    disk_linker_configure(linker, settings);
    return linker;
}

void disk_linker_free(DiskLinker *linker)
{
    if (!linker)
        return;
    g_clear_handle_id(&linker->timer, g_source_remove);
    g_clear_pointer(&linker->settings, settings_unref);
    disk_cache_free(linker->disks);
    entry_cache_free(linker->entries);
    link_repairs_free(linker->repairs);
    g_rc_box_release_full(linker, disk_linker_clear);
}
