#include "provisioner/local/sources/luns/lun.h"

#include "lib/base/backoff.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "provisioner/local/state_dirs.h"

#include <string.h>

#define JOBS_PER_PORTAL 3
#define SLOW_JOB_USEC (3 * G_TIME_SPAN_SECOND / 2)
#define LATE_MS 150000 /* longer than any wait inside a step */
#define RETRY_FIRST_MS 2000
#define JOB_RETRY_MOST_MS 30000
#define ENSURE_RETRY_MOST_MS 60000

void lun_place_clear(LunPlace *place)
{
    g_free(place->path);
    g_free(place->stamp);
    g_clear_error(&place->problem);
}

/* Where the LUN of that name is, or belongs. */
static guint position_of(const Luns *luns, const char *name)
{
    guint low = 0;

    for (guint high = luns->all->len; low < high;) {
        guint middle = (low + high) / 2;

        if (strcmp(((const Lun *)luns->all->pdata[middle])->name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

Lun *lun_find(const Luns *luns, const char *name)
{
    guint at = position_of(luns, name);
    Lun *lun = at < luns->all->len ? luns->all->pdata[at] : NULL;

    return lun && text_equal(lun->name, name) ? lun : NULL;
}

Lun *lun_named(Luns *luns, const char *name)
{
    Lun *lun = lun_find(luns, name);

    if (!lun) {
        lun = g_memdup2(&(Lun){ luns, g_strdup(name) }, sizeof(Lun));
        g_ptr_array_insert(luns->all, (int)position_of(luns, name), lun);
    }
    return lun;
}

const LunPlace *lun_state_dir(const Lun *lun)
{
    g_autofree char *dir =
        lun->desired ? state_dir_of(lun->desired->class, lun->set->options.state_dir) : NULL;

    return dir ? g_hash_table_lookup(lun->set->state_dirs, dir) : NULL;
}

const LunPlace *lun_link_dir(const Lun *lun)
{
    g_autofree char *dir = lun->attachment ? g_path_get_dirname(lun->attachment->path) : NULL;

    return dir ? g_hash_table_lookup(lun->set->link_dirs, dir) : NULL;
}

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
        return lun_step_unlink;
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
    return lun_step_attach;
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
    bool left = job->step == lun_step_leave, superseded = lun->due_at == 0;

    g_clear_error(&lun->problem);
    lun->problem = problem_of(lun, job);
    lun->failures = lun->problem ? lun->failures + 1 : 0;
    lun->unlinked = (left && !job->error) || job->step == lun_step_unlink;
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

/* The job goes on, and its outcome takes the place of this. */
G_GNUC_PRINTF(2, 3) static void report_wait(Lun *lun, const char *format, ...)
{
    va_list arguments;

    g_clear_error(&lun->problem);
    va_start(arguments, format);
    lun->problem = g_error_new_valist(LUN_ERROR, LUN_ERROR_TIMEOUT, format, arguments);
    va_end(arguments);
    if (lun->job)
        lun->job->late = true;
}

static void job_late(void *data)
{
    LunJob *job = data;
    Lun *lun = job->lun;

    if (!g_atomic_pointer_get(&job->in_use))
        report_wait(lun, "its device or its portal has not answered for %d s", LATE_MS / 1000);
    lun->set->progress(lun->set);
}

/* A directory has far less time than a server. */
static void watch_job(Lun *lun)
{
    LunJob *job = lun->job;
    const char *path = g_atomic_pointer_get(&job->in_use);
    gint64 now = g_get_monotonic_time();

    if (path != job->seen_in_use) {
        job->seen_in_use = path;
        job->seen_since = now;
    }
    if (path && now - job->seen_since >= LUN_PLACE_DEADLINE_MS * G_TIME_SPAN_MILLISECOND)
        report_wait(lun, "%s has not answered for %d s", path, LUN_PLACE_DEADLINE_MS / 1000);
}

static void job_done(void *data);
static const WorkType job_type = { lun_job_run, job_done, job_late, LATE_MS };

static void job_done(void *data)
{
    LunJob *job = data;
    Lun *lun = job->lun;
    /* A LUN that left the config during its check is not logged in to. */
    LunStep next = job->step == lun_step_check && !job->error && !lun->set->stopping && lun->desired
                       ? judge(lun, job)
                       : NULL;

    if (next) {
        job->step = next;
        work_start(&job_type, job);
        return;
    }
    take_results(lun, job);
    g_clear_pointer(&lun->job, lun_job_free);
    lun->job_ended_at = g_get_monotonic_time();
    lun->changed = lun->link_due = lun->set->sessions_due = true;
    lun->set->progress(lun->set);
}

/* A second job for a target at a portal would only wait for its lock. At another portal, a target of that
 * name may be another server's. Jobs at a portal also start a few at a time, but neither a slow one nor the
 * retry of a LUN that fails keeps a sound LUN waiting. */
static bool has_room(Lun *lun, const IscsiLun *route)
{
    gint64 now = g_get_monotonic_time();
    unsigned there = 0;

    for (guint i = 0; i < lun->set->all->len; i++) {
        const Lun *other = lun->set->all->pdata[i];
        const LunJob *job = other->job;

        if (!job || !text_equal(*job->route.portals, *route->portals))
            continue;
        if (text_equal(job->route.target, route->target)) {
            if (job->late)
                report_wait(lun, "it waits for the LUN %s of the same target: %s", other->name,
                            other->problem->message);
            return false;
        }
        there += now - job->began < SLOW_JOB_USEC && (other->failures == 0 || lun->failures > 0);
    }
    return there < JOBS_PER_PORTAL;
}

static void start_job(Lun *lun, const IscsiLun *route, LunStep step)
{
    if (!has_room(lun, route))
        return;
    lun->job = g_new(LunJob, 1);
    *lun->job = (LunJob){
        .lun = lun,
        .began = g_get_monotonic_time(),
        .step = step,
        .settings = settings_ref(lun->set->settings),
        .list = step == lun_step_check ? lun->desired->list : NULL,
        .class = step == lun_step_check ? lun->desired->class : NULL,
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

    if (lun->job) {
        watch_job(lun);
        return;
    }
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
        start_job(lun, &route, lun_step_check);
        return;
    }
    if (!attached || (retiring && use == ENTRY_USE_UNKNOWN))
        return;
    if (retiring && (use == ENTRY_USE_NONE || (use == ENTRY_USE_OFFERED && !lun->unlinked)))
        start_job(lun, attached, lun_step_leave);
    /* With no usable settings, open-iscsi's own record still brings a tenant's LUN back after a reboot. */
    else if ((!retiring || lun_is_kept(lun)) && !*lun->successor)
        start_job(lun, attached, lun_step_attach);
}
