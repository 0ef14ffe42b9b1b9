/* Runs a LUN's steps on worker threads, and takes their results back to the main loop. */
#include "provisioner/local/sources/luns/lun.h"

#include "lib/base/text.h"
#include "lib/base/work.h"

#define JOBS_PER_PORTAL 3
#define LATE_MS 150000 /* longer than any wait inside a step */
#define RETRY_MOST_MS 30000

/* A job would only wait for its target's lock, and a dead portal should tie up only a few threads. */
static bool has_room(const GPtrArray *all, const LunRoute *route)
{
    unsigned there = 0;

    for (guint i = 0; i < all->len; i++) {
        const LunJob *job = ((const Lun *)all->pdata[i])->job;

        if (!job)
            continue;
        there += text_equal(((const IscsiPortal *)job->portals->pdata[0])->name, route->portals[0]);
        if (text_equal(job->target, route->target) || there == JOBS_PER_PORTAL)
            return false;
    }
    return true;
}

static void task_late(void *data)
{
    Lun *lun = ((LunJob *)data)->lun;

    g_clear_error(&lun->problem);
    lun_fail(&lun->problem, LUN_ERROR_TIMEOUT,
             "its device, its portal or the discovery directory has not answered for %d s", LATE_MS / 1000);
    lun_tell(lun);
}

static void task_done(void *data);

static void task_step(LunJob *job, LunStep step)
{
    static const WorkType type = { lun_job_run, task_done, task_late, LATE_MS };

    job->step = step;
    work_start(&type, job);
}

void lun_start_task(Lun *lun, const GPtrArray *all, const LunRoute *route, LunStep step)
{
    if (!has_room(all, route))
        return;
    lun->job = g_new(LunJob, 1);
    *lun->job = (LunJob){
        .lun = lun,
        .wish = step == lun_step_check ? wish_ref(lun->wish) : NULL,
        .settings = settings_ref(lun->owner->settings),
        .target = g_strdup(route->target),
        .number = lun->attachment ? lun->attachment->iscsi.number : route->number,
        .portals = iscsi_portals_new(route->portals),
        .attachment = attachment_copy(lun->attachment),
        .may_log_out = lun->tenancy == TENANCY_NONE,
        .may_relink = !lun->retiring || lun->tenancy == TENANCY_CLAIMED,
    };
    (void)g_strlcpy(lun->job->expected, route->naa, NAA_SIZE);
    lun->due_at = G_MAXINT64;
    task_step(lun->job, step);
}

static GError *problem_of(const Lun *lun, const LunJob *job)
{
    const GError *error = job->error;

    for (guint i = 0; !error && i < job->portals->len; i++)
        error = ((const IscsiPortal *)job->portals->pdata[i])->error;
    if (!error)
        return NULL;
    if (g_error_matches(error, LUN_ERROR, LUN_ERROR_NO_TARGET) && lun->volume && !lun->refusal)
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
        lun->due_at = lun->problem ? lun_after_failures(lun->failures, RETRY_MOST_MS)
                      : left       ? 0
                                   : lun_after_resync(lun);
    /* The server may know why, such as that its iSCSI service is off. */
    if (lun->problem && !lun->asking)
        lun->ask_at = MIN(lun->ask_at, lun->asked_at + LUN_ASK_AGAIN_MS * G_TIME_SPAN_MILLISECOND);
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
        lun->tenancy = TENANCY_UNKNOWN;
    }
}

static void task_done(void *data)
{
    LunJob *job = data;
    Lun *lun = job->lun;
    Luns *luns = lun->owner;
    /* A LUN that left the config during its check is not logged in to. */
    LunStep next = job->step == lun_step_check && !job->error && !luns->stopping && lun->wish
                       ? lun_judge(lun, job)
                       : NULL;

    if (next) {
        task_step(job, next);
        return;
    }
    take_results(lun, job);
    lun->job = NULL;
    lun->jobs++;
    luns->look_again = true;
    lun_job_free(job);
    luns_progress(luns);
}
