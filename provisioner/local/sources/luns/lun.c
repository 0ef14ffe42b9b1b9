#include "provisioner/local/sources/luns/lun.h"

#include "lib/base/backoff.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "lib/iscsi/initiator.h"
#include "lib/iscsi/multipath.h"
#include "provisioner/local/sources/selectors/entries.h"
#include "provisioner/local/state_dirs.h"

#define CHECK_TIMEOUT_MS 10000
#define JOBS_PER_PORTAL 3
#define LATE_MS 150000 /* longer than any wait inside a step */
#define RETRY_FIRST_MS 2000
#define JOB_RETRY_MOST_MS 30000
#define ENSURE_RETRY_MOST_MS 60000

/* A failure goes into the job's `error`. */
typedef void (*LunStep)(LunJob *job);

/* The blocking steps in a LUN's life run on a worker thread, and touch only this. */
struct LunJob {
    Lun *lun; /* for the main loop alone */
    LunStep step;
    Settings *settings;  /* which owns the next two */
    const LunList *list; /* NULL, like the class, for a LUN that is only kept, or leaving */
    const VolumeClass *class;
    IscsiLun route;     /* where the LUN is sought; without an NAA, any will do */
    GPtrArray *portals; /* an IscsiPortal for each of the route's */
    LunAttachment *attachment;
    bool may_log_out; /* no PV is left */
    bool may_relink;  /* if not, removing the link is how an admin lets the LUN go */

    Entries *entries;    /* read when first needed */
    BlockDevice *device; /* that the link leads to */
    bool finished;       /* nothing of the attachment is left */
    GError *error;
};

void lun_free(Lun *lun)
{
    g_free(lun->name);
    attachment_free(lun->attachment);
    g_clear_pointer(&lun->export, lun_export_free);
    g_clear_error(&lun->refusal);
    g_clear_pointer(&lun->portals, g_ptr_array_unref);
    g_clear_error(&lun->problem);
    block_device_free(lun->device);
    g_free(lun->sessions);
    g_free(lun->reported);
    g_free(lun);
}

void lun_set_desired(Lun *lun, const DesiredLun *desired)
{
    const DesiredLun *old = lun->desired;

    lun->desired = desired;
    if (old && desired && old->spec == desired->spec && old->unsure == desired->unsure &&
        text_equal(old->flaw, desired->flaw))
        return;
    if (!old || !desired || !text_equal(old->list->backend, desired->list->backend)) {
        g_clear_pointer(&lun->export, lun_export_free);
        g_clear_error(&lun->refusal);
    }
    lun->due_at = lun->ensure_at = 0;
    lun->failures = 0;
}

bool lun_is_kept(const Lun *lun)
{
    return lun->retiring && lun->use >= ENTRY_USE_DATA;
}

LunServer *lun_server(const Lun *lun)
{
    for (guint i = 0; lun->desired && i < lun->set->servers->len; i++)
        if (text_equal(((LunServer *)lun->set->servers->pdata[i])->path, lun->desired->list->backend))
            return lun->set->servers->pdata[i];
    return NULL;
}

const Session *lun_session(const Lun *lun, const char *name)
{
    const char *address = NULL;

    for (guint i = 0; lun->portals && i < lun->portals->len; i++) {
        const IscsiPortal *portal = lun->portals->pdata[i];

        if (text_equal(portal->name, name))
            address = portal->facts.address;
    }
    return lun->attachment ? sessions_find(lun->set->sessions, lun->attachment->iscsi.target, name, address)
                           : NULL;
}

/* When to go on, on the monotonic clock: after a back-off if there were failures, or else at the resync. */
static gint64 next_time(const Lun *lun, unsigned failures, unsigned most_ms)
{
    return g_get_monotonic_time() +
           (failures ? backoff_ms(failures, RETRY_FIRST_MS, most_ms) * G_TIME_SPAN_MILLISECOND
                     : (gint64)lun->set->settings->resync_usec);
}

static void on_ensured(LunExport *export, GError *error, void *data)
{
    Lun *lun = data;
    bool superseded = lun->ensure_at == 0;

    lun->ensuring = false;
    g_clear_error(&lun->refusal);
    lun->refusal = error;
    lun->refusals = error ? lun->refusals + 1 : 0;
    if (superseded)
        g_clear_pointer(&export, lun_export_free);
    else
        lun->ensure_at = error || export ? next_time(lun, lun->refusals, ENSURE_RETRY_MOST_MS) : 0;
    if (!export)
        return;
    g_clear_pointer(&lun->export, lun_export_free);
    lun->export = export;
    lun->due_at = 0;
}

void lun_ensure(Lun *lun)
{
    LunServer *server = lun_server(lun);
    gint64 now = g_get_monotonic_time();

    if (!server || lun->ensuring || lun->desired->flaw || lun->desired->unsure ||
        (now < lun->ensure_at && lun->ensured_at >= server->changed_at) ||
        !lun_server_ops()->ensure(server, lun->name, lun->desired->spec->size, on_ensured, lun))
        return;
    lun->ensuring = true;
    lun->ensured_at = now;
    lun->ensure_at = G_MAXINT64;
}

static void job_run(void *data)
{
    LunJob *job = data;

    job->step(job);
    g_clear_pointer(&job->device, block_device_free);
    if (job->attachment && !job->finished)
        job->device = attachment_device(job->attachment->path, job->attachment->iscsi.naa);
}

static void job_free(LunJob *job)
{
    settings_unref(job->settings);
    iscsi_lun_clear(&job->route);
    g_ptr_array_unref(job->portals);
    attachment_free(job->attachment);
    entries_free(job->entries);
    g_clear_error(&job->error);
    g_free(job);
}

static void step_unlink(LunJob *job)
{
    (void)attachment_unlink(job->attachment, NULL);
}

/* Asks the target at each portal. A portal's failure stays with that portal. */
static void step_check(LunJob *job)
{
    g_autofree char *initiator = initiator_name(&job->error);
    g_auto(Chap) chap = { 0 };
    const IscsiCredentials credentials = { initiator, job->route.target, &chap, CHECK_TIMEOUT_MS };

    if (!initiator || libiscsi_load(&job->error) < 0 ||
        chap_load(&job->list->chap, &job->list->mutual, &chap, &job->error) < 0)
        return;
    for (guint i = 0; i < job->portals->len; i++) {
        IscsiPortal *portal = job->portals->pdata[i];

        (void)lun_check(portal->name, &credentials, job->route.number, &portal->facts, &portal->error);
        portal->answered = !g_error_matches(portal->error, LUN_ERROR, LUN_ERROR_UNREACHABLE);
    }
}

static int save_logins(void *job, GError **error)
{
    return attachment_save(((const LunJob *)job)->attachment, error);
}

static bool may_link(const LunJob *job)
{
    return job->may_relink || g_file_test(job->attachment->path, G_FILE_TEST_IS_SYMLINK);
}

static int make_link(const char *target, void *job, GError **error)
{
    return may_link(job) ? attachment_link(((const LunJob *)job)->attachment, target, error) : 0;
}

/* Attaches the LUN through the portals that passed, and links it. */
static void step_attach(LunJob *job)
{
    IscsiAttachOptions options = { job->portals, .login_only = !may_link(job), .save = save_logins,
                                   .link = make_link, .data = job };

    if (job->list) {
        options.recovery_s = job->list->recovery_s;
        options.chap = job->list->chap;
        options.mutual = job->list->mutual;
    }
    (void)iscsi_attach(&job->attachment->iscsi, &options, NULL, &job->error);
    if (g_error_matches(job->error, LUN_ERROR, LUN_ERROR_DUPLICATE) ||
        g_error_matches(job->error, LUN_ERROR, LUN_ERROR_REPLACED))
        step_unlink(job);
}

static int check_no_entry(const ScsiDisk *disk, void *data, GError **error)
{
    LunJob *job = data;
    g_autoptr(BlockDevice) map = multipath_map_of(disk->device);
    GHashTableIter iter;
    void *devno, *entry;

    job->entries = job->entries ?: entries_read(job->settings);
    if (job->entries->problem)
        return lun_fail(error, LUN_ERROR_IN_USE, "%s", job->entries->problem);
    g_hash_table_iter_init(&iter, job->entries->by_devno);
    while (g_hash_table_iter_next(&iter, &devno, &entry)) {
        g_autoptr(BlockDevice) device = block_device_new(*(dev_t *)devno, NULL);

        if (device && (device->disk_devno == disk->device->devno || (map && device->devno == map->devno)))
            return lun_fail(error, LUN_ERROR_IN_USE, "the entry %s leads to %s, a disk of its session",
                            (const char *)entry, disk->device->node);
    }
    return 0;
}

/* Removes the link; or, if that is gone and the job may, detaches and forgets the LUN. */
static void step_leave(LunJob *job)
{
    IscsiLun *lun = &job->attachment->iscsi;

    /* If the link was there, the provisioner must first see it go: it may just be making a PV of it. */
    if (iscsi_check_unused(lun, &job->error) < 0 || attachment_unlink(job->attachment, &job->error) != 0 ||
        !job->may_log_out)
        return;
    job->finished = iscsi_detach(lun, check_no_entry, job, &job->error) == 0 &&
                    attachment_remove(job->attachment, &job->error) == 0;
}

/* Fails the portals that lead to another LUN than `naa`, and returns the facts of one that is left. */
static const LunFacts *keep_portals_to(const LunJob *job, const char *naa)
{
    const LunFacts *facts = NULL;

    for (guint i = 0; i < job->portals->len; i++) {
        IscsiPortal *portal = job->portals->pdata[i];

        if (!portal->error && *naa && !text_equal(portal->facts.naa, naa))
            lun_fail(&portal->error, LUN_ERROR_WRONG_LUN, "LUN %d of %s at %s has the NAA %s, not %s",
                     portal->facts.number, job->route.target, portal->name, portal->facts.naa, naa);
        if (!portal->error && !facts) {
            facts = &portal->facts;
            naa = facts->naa;
        }
    }
    return facts;
}

/* The NAA of another LUN, if all the portals that showed one showed another. */
static const char *find_successor(const LunJob *job, const char *naa)
{
    const char *other = NULL;

    for (guint i = 0; i < job->portals->len; i++) {
        const IscsiPortal *portal = job->portals->pdata[i];

        if (!portal->error && text_equal(portal->facts.naa, naa))
            return NULL;
        other = portal->error ? other : portal->facts.naa;
    }
    return other;
}

static int check_not_taken(const Lun *lun, const char *naa, GError **error)
{
    for (guint i = 0; i < lun->set->all->len; i++) {
        const Lun *other = lun->set->all->pdata[i];

        if (other != lun && other->attachment && text_equal(other->attachment->iscsi.naa, naa))
            return lun_fail(error, LUN_ERROR_DUPLICATE, "it has the same NAA as the LUN %s, %s", other->name,
                            naa);
    }
    return 0;
}

static void update_attachment(LunJob *job, const LunFacts *facts)
{
    const char *entry = job->lun->desired->entry;
    LunAttachment *attachment = job->attachment;

    if (!attachment) {
        attachment = job->attachment = g_new0(LunAttachment, 1);
        attachment->iscsi = (IscsiLun){ g_strdup(job->lun->name), g_strdup(job->route.target),
                                        .number = facts->number, .multipath = job->portals->len > 1 };
        (void)g_strlcpy(attachment->iscsi.naa, facts->naa, NAA_SIZE);
        attachment->dir = state_dir_of(job->class, job->lun->set->options.state_dir);
        attachment->path = g_build_filename(job->class->mount_dir, entry, NULL);
    }
    /* These may change while the LUN stays linked. */
    (void)text_set(&attachment->class, job->class->name);
    g_free(attachment->host_path);
    attachment->host_path = g_build_filename(job->class->host_dir, entry, NULL);
    g_strfreev(attachment->iscsi.portals);
    attachment->iscsi.portals = g_strdupv(job->route.portals);
}

/* Decides from what the portals showed whether the kernel may attach the LUN. Returns the next step or NULL.
 */
static LunStep judge(Lun *lun, LunJob *job)
{
    const char *attached = job->attachment ? job->attachment->iscsi.naa : NULL;
    const char *successor = attached ? find_successor(job, attached) : NULL;

    if (successor) {
        (void)g_strlcpy(lun->successor, successor, sizeof(lun->successor));
        lun_fail(
            &job->error, LUN_ERROR_REPLACED, "%s now serves another LUN there: its NAA is %s, not %s; %s",
            job->route.target, successor, attached,
            lun->set->options.client ? "that one is linked once no PV or tenant's data is tied to the entry"
                                     : "to take that one, remove the LUN from the config and put it back");
        return step_unlink;
    }
    const LunFacts *facts = keep_portals_to(job, *job->route.naa || !attached ? job->route.naa : attached);

    if (!facts || (!attached && check_not_taken(lun, facts->naa, &job->error) < 0))
        return NULL;
    if (attached && !text_equal(facts->naa, attached)) {
        lun_fail(&job->error, LUN_ERROR_WRONG_LUN, "the portals of %s lead to different LUNs",
                 job->route.target);
        return NULL;
    }
    *lun->successor = '\0';
    lun->facts = *facts;
    update_attachment(job, facts);
    attachment_free(lun->attachment);
    lun->attachment = attachment_copy(job->attachment);
    return step_attach;
}

static GError *problem_of(const Lun *lun, const LunJob *job)
{
    const GError *error = job->error;

    for (guint i = 0; !error && i < job->portals->len; i++)
        error = ((const IscsiPortal *)job->portals->pdata[i])->error;
    if (!error)
        return NULL;
    if (g_error_matches(error, LUN_ERROR, LUN_ERROR_NO_TARGET) && lun->export && !lun->refusal)
        return g_error_new(
            LUN_ERROR, LUN_ERROR_NOT_ALLOWED,
            "initiator not allowed: TrueNAS has the target, so check its initiator and portal groups (%s)",
            error->message);
    return g_error_copy(error);
}

static void take_results(Lun *lun, LunJob *job)
{
    bool left = job->step == step_leave, superseded = lun->due_at == 0;

    g_clear_error(&lun->problem);
    lun->problem = problem_of(lun, job);
    lun->failures = lun->problem ? lun->failures + 1 : 0;
    lun->unlinked = (left && !job->error) || job->step == step_unlink;
    if (!superseded)
        lun->due_at = left && !lun->problem ? 0 : next_time(lun, lun->failures, JOB_RETRY_MOST_MS);
    /* The server may know why, such as that its iSCSI service is off. */
    if (lun->problem && !lun->ensuring)
        lun->ensure_at =
            MIN(lun->ensure_at, lun->ensured_at + ENSURE_RETRY_MOST_MS * G_TIME_SPAN_MILLISECOND);
    block_device_free(lun->device);
    lun->device = g_steal_pointer(&job->device);
    attachment_free(lun->attachment);
    lun->attachment = job->finished ? NULL : g_steal_pointer(&job->attachment);
    g_clear_pointer(&lun->portals, g_ptr_array_unref);
    lun->portals = job->finished ? NULL : g_ptr_array_ref(job->portals);
    if (job->finished) {
        *lun->successor = '\0';
        lun->facts = (LunFacts){ 0 };
        lun->retiring = lun->unlinked = false;
        lun->use = ENTRY_USE_UNKNOWN;
    }
}

static void job_late(void *data)
{
    Lun *lun = ((LunJob *)data)->lun;

    g_clear_error(&lun->problem);
    lun_fail(&lun->problem, LUN_ERROR_TIMEOUT,
             "its device, its portal or the discovery directory has not answered for %d s", LATE_MS / 1000);
    lun->set->progress(lun->set);
}

static void job_done(void *data);
static const WorkType job_type = { job_run, job_done, job_late, LATE_MS };

static void job_done(void *data)
{
    LunJob *job = data;
    Lun *lun = job->lun;
    /* A LUN that left the config during its check is not logged in to. */
    LunStep next = job->step == step_check && !job->error && !lun->set->stopping && lun->desired
                       ? judge(lun, job)
                       : NULL;

    if (next) {
        job->step = next;
        work_start(&job_type, job);
        return;
    }
    take_results(lun, job);
    g_clear_pointer(&lun->job, job_free);
    lun->jobs++;
    lun->set->scan_due = true;
    lun->set->progress(lun->set);
}

/* A dead portal should tie up only a few threads, and a second job for a target there would only wait for its
 * lock. At another portal, a target of that name may be another server's, which a check here must not delay.
 */
static bool has_room(const Luns *set, const IscsiLun *route)
{
    unsigned there = 0;

    for (guint i = 0; i < set->all->len; i++) {
        const LunJob *job = ((const Lun *)set->all->pdata[i])->job;

        if (job && text_equal(*job->route.portals, *route->portals) &&
            (text_equal(job->route.target, route->target) || ++there == JOBS_PER_PORTAL))
            return false;
    }
    return true;
}

static void start_job(Lun *lun, const IscsiLun *route, LunStep step)
{
    if (!has_room(lun->set, route))
        return;
    lun->job = g_new(LunJob, 1);
    *lun->job = (LunJob){
        .lun = lun,
        .step = step,
        .settings = settings_ref(lun->set->settings),
        .list = step == step_check ? lun->desired->list : NULL,
        .class = step == step_check ? lun->desired->class : NULL,
        .route = iscsi_lun_copy(route),
        .portals = iscsi_portals_new(route->portals),
        .attachment = attachment_copy(lun->attachment),
        .may_log_out = lun->use == ENTRY_USE_NONE,
        .may_relink = !lun->retiring || lun->use == ENTRY_USE_CLAIMED,
    };
    lun->due_at = G_MAXINT64;
    work_start(&job_type, lun->job);
}

/* Where the config, or the server, says that the LUN is; all borrowed. Without an answer from the server the
 * last known route serves, so that a node boots while the API is down. */
static bool find_route(const Lun *lun, IscsiLun *route)
{
    const DesiredLun *desired = lun->desired;
    const IscsiLun *attached = lun->attachment ? &lun->attachment->iscsi : NULL;
    const char *naa = "";

    if (!desired || desired->flaw || desired->unsure)
        return false;
    if (!desired->list->backend) {
        *route = (IscsiLun){ NULL, desired->target, NULL, desired->spec->number };
        naa = desired->spec->naa;
    } else if (lun->export) {
        *route = (IscsiLun){ NULL, lun->export->target, lun->export->portals, lun->export->number };
        naa = lun->export->naa;
    } else if (attached) {
        *route = (IscsiLun){ NULL, attached->target, attached->portals, attached->number };
    } else {
        return false;
    }
    route->portals = desired->list->portals ?: route->portals;
    (void)g_strlcpy(route->naa, naa, NAA_SIZE);
    return true;
}

/* Whether the attachment can go on serving. Other portals do no harm, unless they change the device. */
static bool attachment_fits(const Lun *lun, const IscsiLun *route)
{
    const IscsiLun *attached = &lun->attachment->iscsi;
    g_autofree char *path = g_build_filename(lun->desired->class->mount_dir, lun->desired->entry, NULL);

    return text_equal(lun->attachment->path, path) && text_equal(attached->target, route->target) &&
           (route->number == LUN_ANY || route->number == attached->number) &&
           (attached->multipath || !route->portals[1]);
}

static EntryUse find_use(const Lun *lun)
{
    const Provisioner *provisioner = lun->set->options.provisioner;
    g_autoptr(GPtrArray) identities = provisioner_identities(provisioner);

    if (!identities)
        return ENTRY_USE_UNKNOWN;
    g_autoptr(GPtrArray) volumes = provisioner_volumes(provisioner);

    for (guint i = 0; i < volumes->len; i++) {
        const Volume *volume = volumes->pdata[i];

        if (text_equal(volume->path, lun->attachment->host_path))
            return !volume_may_hold_data(volume) ? ENTRY_USE_OFFERED
                   : volume->pv                  ? ENTRY_USE_CLAIMED
                                                 : ENTRY_USE_DATA;
    }
    return ENTRY_USE_NONE;
}

void lun_advance(Lun *lun)
{
    const IscsiLun *attached = lun->attachment ? &lun->attachment->iscsi : NULL;
    IscsiLun route;

    if (lun->job)
        return;
    bool routed = find_route(lun, &route);
    bool retiring = attached && (!lun->desired || (routed && !attachment_fits(lun, &route)));
    EntryUse use = attached && (retiring || *lun->successor) ? find_use(lun) : ENTRY_USE_UNKNOWN;

    retiring |= *lun->successor && lun->set->options.client && (use ?: lun->use) == ENTRY_USE_NONE;
    /* The use is unknown for a moment whenever an entry changes. */
    if (retiring != lun->retiring || (use != ENTRY_USE_UNKNOWN && use != lun->use)) {
        lun->due_at = 0;
        lun->use = use;
    }
    if (!retiring && !*lun->successor)
        lun->use = ENTRY_USE_UNKNOWN;
    lun->retiring = retiring;
    if (g_get_monotonic_time() < lun->due_at)
        return;
    if (routed && !retiring) {
        route.number = attached ? attached->number : route.number;
        start_job(lun, &route, step_check);
        return;
    }
    if (!attached || (retiring && use == ENTRY_USE_UNKNOWN))
        return;
    if (retiring && (use == ENTRY_USE_NONE || (use == ENTRY_USE_OFFERED && !lun->unlinked)))
        start_job(lun, attached, step_leave);
    /* With no usable settings, open-iscsi's own record still brings a tenant's LUN back after a reboot. */
    else if ((!retiring || lun_is_kept(lun)) && !*lun->successor)
        start_job(lun, attached, step_attach);
}
