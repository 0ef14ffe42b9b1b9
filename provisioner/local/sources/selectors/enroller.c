/* A pass gathers facts on a worker and judges them on the main loop. A disk is linked in three steps, each
 * begun by a pass of its own: its facts hold still for a while; it is read; and a pass that began after
 * the reading finds the same facts. Reading and linking are a job for each disk, so a sick one stalls only
 * itself. */
#include "provisioner/local/sources/selectors/enrol.h"

#include "lib/base/backoff.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "provisioner/local/sources/selectors/inventory.h"
#include "provisioner/local/sources/selectors/retarget.h"
#include "provisioner/local/sources/selectors/verdict.h"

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
    Reading *reading; /* taken under `stamp`; may be NULL */
    unsigned read_in; /* the last pass that began before the reading ended */
    unsigned failures;
    int64_t retry_at; /* for READING_UNREAD */
    unsigned seen_in;
    bool busy;    /* a job is under way */
    char *logged; /* the last reason given */
} Candidate;

/* Counted by reference, because work cannot be cancelled. */
struct Enroller {
    GPtrArray *(*known)(void *data);
    void *data;
    Settings *settings;     /* NULL while there is nothing to do */
    GHashTable *candidates; /* node -> Candidate */
    unsigned passes;
    bool passing;
    bool again;
    guint timer;
    char *logged; /* the last failure of a whole pass */
    char *logged_retarget;
};

typedef struct {
    Enroller *enroller;
    Settings *settings;
    GPtrArray *known;
    int64_t began;
    GPtrArray *disks;
    GPtrArray *retargets;
    Entries *entries;
    Host *host;
    GError *error;
} Pass;

typedef struct {
    Enroller *enroller;
    Candidate *candidate;
    char *node;
    Identity *identity;

    Host *host; /* a job that reads */
    Reading *reading;

    dev_t devno; /* a job that links */
    char *class;
    char *link;
    char *target;
    GError *error;
} Job;

static void start_pass(Enroller *enroller);

static int64_t now_ms(void)
{
    return g_get_monotonic_time() / 1000;
}

static void candidate_free(void *data)
{
    Candidate *candidate = data;

    g_free(candidate->stamp);
    reading_free(candidate->reading);
    g_free(candidate->logged);
    g_free(candidate);
}

static void enroller_clear(void *data)
{
    Enroller *enroller = data;

    g_hash_table_unref(enroller->candidates);
    g_free(enroller->logged);
    g_free(enroller->logged_retarget);
}

static gboolean timer_expired(void *data)
{
    Enroller *enroller = data;

    enroller->timer = 0;
    start_pass(enroller);
    return G_SOURCE_REMOVE;
}

static void look_again_soon(Enroller *enroller)
{
    if (!enroller->timer)
        enroller->timer = g_timeout_add(SETTLE_MS, timer_expired, enroller);
}

/* Takes over the reading. */
static void remember(Enroller *enroller, Candidate *candidate, Reading *reading)
{
    reading_free(candidate->reading);
    candidate->reading = reading;
    candidate->read_in = enroller->passes;
    if (reading->kind == READING_UNREAD)
        candidate->retry_at = now_ms() + backoff_ms(++candidate->failures, RETRY_FIRST_MS, RETRY_MOST_MS);
}

static Job *job_new(Enroller *enroller, Candidate *candidate, const Disk *disk)
{
    Job *job = g_new(Job, 1);

    *job = (Job){ g_rc_box_acquire(enroller), candidate, g_strdup(disk->node), identity_ref(disk->identity) };
    candidate->busy = true;
    return job;
}

static void job_finish(Job *job)
{
    job->candidate->busy = false;
    start_pass(job->enroller);
    g_rc_box_release_full(job->enroller, enroller_clear);
    g_free(job->node);
    identity_unref(job->identity);
    g_clear_pointer(&job->host, host_unref);
    g_free(job->class);
    g_free(job->link);
    g_free(job->target);
    g_clear_error(&job->error);
    g_free(job);
}

static void job_late(void *data)
{
    const Job *job = data;

    log_warning("not enrolling %s yet: %s has not answered for %d s", job->node,
                job->link ? "the discovery directory" : "it", DEADLINE_MS / 1000);
}

static void read_run(void *data)
{
    Job *job = data;

    job->reading = reading_take(job->host, job->node, job->identity);
}

static void read_done(void *data)
{
    Job *job = data;

    remember(job->enroller, job->candidate, job->reading);
    job_finish(job);
}

static void start_reading(const Pass *pass, Candidate *candidate, const Disk *disk)
{
    static const WorkType type = { read_run, read_done, job_late, DEADLINE_MS };
    Job *job = job_new(pass->enroller, candidate, disk);

    job->host = host_ref(pass->host);
    work_start(&type, job);
}

static void link_run(void *data)
{
    Job *job = data;

    (void)entries_link(job->link, job->target, job->devno, &job->error);
}

static void link_done(void *data)
{
    Job *job = data;

    if (job->error) {
        Reading *failure = g_new(Reading, 1);

        *failure = (Reading){ READING_UNREAD, g_strdup(job->error->message) };
        remember(job->enroller, job->candidate, failure);
        text_set(&job->candidate->logged, failure->reason);
        log_warning("enrolling %s failed: %s", job->node, failure->reason);
    } else {
        g_autoptr(json_object) fields = json_object_new_object();

        json_set_text(fields, "class", job->class);
        json_set_text(fields, "identity", job->identity->id);
        log_write(LOG_LEVEL_INFO, fields, "enrolled %s: %s -> %s", job->node, job->link, job->target);
        /* A pass under way may not have seen the link. */
        job->candidate->stamp_since = now_ms();
    }
    job_finish(job);
}

static void start_linking(const Pass *pass, Candidate *candidate, const Disk *disk, const Verdict *verdict)
{
    static const WorkType type = { link_run, link_done, job_late, DEADLINE_MS };
    Job *job = job_new(pass->enroller, candidate, disk);

    job->devno = disk->devno;
    job->class = g_strdup(verdict->class->name);
    job->link = g_strdup(verdict->link);
    job->target = g_strdup(verdict->target);
    work_start(&type, job);
}

static Candidate *candidate_for(Enroller *enroller, const Disk *disk)
{
    Candidate *candidate = g_hash_table_lookup(enroller->candidates, disk->node);

    if (!candidate || (!candidate->busy && candidate->sequence != disk->sequence)) {
        candidate = g_new(Candidate, 1);
        *candidate = (Candidate){ .sequence = disk->sequence, .arrived = now_ms() };
        g_hash_table_insert(enroller->candidates, g_strdup(disk->node), candidate);
    }
    candidate->seen_in = enroller->passes;
    return candidate;
}

/* Drops a reading that no longer counts. */
static void refresh(Candidate *candidate, const Disk *disk)
{
    g_autofree char *stamp = disk_stamp(disk);

    if (text_set(&candidate->stamp, stamp)) {
        candidate->stamp_since = now_ms();
        candidate->failures = 0;
        g_clear_pointer(&candidate->reading, reading_free);
    }
    if (candidate->reading && candidate->reading->kind == READING_UNREAD && now_ms() >= candidate->retry_at)
        g_clear_pointer(&candidate->reading, reading_free);
}

static void advance(const Pass *pass, const Scene *scene, Candidate *candidate, const Disk *disk)
{
    refresh(candidate, disk);
    g_autoptr(Verdict) verdict = verdict_decide(scene, disk, candidate->reading);
    bool settled = pass->began - candidate->stamp_since >= SETTLE_MS;
    bool arriving = pass->began - candidate->arrived < ARRIVAL_MS;

    /* "Blank" goes stale, so it is used now or not at all. */
    if (candidate->reading && candidate->reading->kind == READING_BLANK)
        g_clear_pointer(&candidate->reading, reading_free);

    if (verdict->kind == VERDICT_LINK)
        start_linking(pass, candidate, disk, verdict);
    else if (verdict->kind == VERDICT_READ && settled)
        start_reading(pass, candidate, disk);
    else if (arriving && (verdict->kind == VERDICT_READ || !disk_links_ready(disk) || !settled))
        look_again_soon(pass->enroller);

    /* A new disk lacks its links for a moment, which is not worth a line. */
    if (verdict->kind == VERDICT_SKIP && (!arriving || disk_links_ready(disk)) &&
        text_set(&candidate->logged, verdict->reason))
        log_info("not enrolling %s: %s", disk->node, verdict->reason);
}

static gboolean is_gone(void *node G_GNUC_UNUSED, void *value, void *data)
{
    const Candidate *candidate = value;
    const Enroller *enroller = data;

    return !candidate->busy && candidate->seen_in != enroller->passes;
}

static void judge(const Pass *pass)
{
    Enroller *enroller = pass->enroller;
    g_autoptr(GHashTable) known = known_ids(pass->known);
    const Scene scene = { pass->settings, pass->entries, known };

    disks_add_known(pass->disks, pass->known, known);
    for (guint i = 0; i < pass->disks->len; i++) {
        const Disk *disk = pass->disks->pdata[i];
        g_autoptr(Verdict) verdict = verdict_decide(&scene, disk, NULL);

        if (!verdict->wanted)
            continue;
        Candidate *candidate = candidate_for(enroller, disk);

        if (!candidate->busy && candidate->read_in != enroller->passes)
            advance(pass, &scene, candidate, disk);
    }
    g_hash_table_foreach_remove(enroller->candidates, is_gone, enroller);
}

static void pass_run(void *data)
{
    Pass *pass = data;

    pass->disks = inventory_read(&pass->error);
    if (pass->disks)
        pass->retargets = retarget_entries(pass->settings, pass->disks);
    pass->entries = entries_read(pass->settings);
}

static void pass_late(void *data G_GNUC_UNUSED)
{
    log_warning("not enrolling any disk yet: sysfs or a discovery directory has not answered for %d s",
                DEADLINE_MS / 1000);
}

static void report_retargets(Enroller *enroller, const GPtrArray *retargets)
{
    const char *failure = NULL;

    for (guint i = 0; retargets && i < retargets->len; i++) {
        const Retarget *retarget = retargets->pdata[i];

        if (retarget->error)
            failure = retarget->error->message;
        else
            log_info("%s now leads to its disk by the serial: %s", retarget->link, retarget->target);
    }
    if (text_set(&enroller->logged_retarget, failure) && failure)
        log_warning("an entry still leads to its disk by a WWID, which another disk may share: %s", failure);
}

static void pass_done(void *data)
{
    g_autofree Pass *pass = data;
    Enroller *enroller = pass->enroller;

    if (text_set(&enroller->logged, pass->error ? pass->error->message : NULL) && pass->error)
        log_warning("not enrolling any disk: %s", pass->error->message);
    report_retargets(enroller, pass->retargets);
    /* After a reload, what the old selectors asked for no longer counts. */
    if (pass->disks && pass->settings == enroller->settings)
        judge(pass);
    enroller->passing = false;
    if (enroller->again)
        start_pass(enroller);

    settings_unref(pass->settings);
    g_ptr_array_unref(pass->known);
    g_clear_pointer(&pass->disks, g_ptr_array_unref);
    g_clear_pointer(&pass->retargets, g_ptr_array_unref);
    entries_free(pass->entries);
    host_unref(pass->host);
    g_clear_error(&pass->error);
    g_rc_box_release_full(enroller, enroller_clear);
}

static void start_pass(Enroller *enroller)
{
    static const WorkType type = { pass_run, pass_done, pass_late, DEADLINE_MS };

    enroller->again = enroller->passing;
    if (enroller->passing || !enroller->settings)
        return;
    GPtrArray *known = enroller->known(enroller->data);

    if (!known) {
        look_again_soon(enroller);
        return;
    }
    Pass *pass = g_new(Pass, 1);

    *pass = (Pass){ g_rc_box_acquire(enroller), settings_ref(enroller->settings), known, now_ms(),
                    .host = host_new() };
    enroller->passes++;
    enroller->passing = true;
    work_start(&type, pass);
}

static bool has_selectors(const Settings *settings)
{
    for (guint i = 0; i < settings->classes->len; i++) {
        if (((const VolumeClass *)settings->classes->pdata[i])->device_selectors->len > 0)
            return true;
    }
    return false;
}

void enroller_run(Enroller *enroller, Settings *settings)
{
    g_autoptr(Settings) previous = enroller->settings;

    enroller->settings = has_selectors(settings) ? settings_ref(settings) : NULL;
    start_pass(enroller);
}

Enroller *enroller_new(GPtrArray *(*known)(void *data), void *data)
{
    Enroller *enroller = g_rc_box_new0(Enroller);

    enroller->known = known;
    enroller->data = data;
    enroller->candidates = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, candidate_free);
    return enroller;
}

void enroller_free(Enroller *enroller)
{
    if (!enroller)
        return;
    g_clear_handle_id(&enroller->timer, g_source_remove);
    g_clear_pointer(&enroller->settings, settings_unref);
    g_rc_box_release_full(enroller, enroller_clear);
}
