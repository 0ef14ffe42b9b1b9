/* Runs a LUN's steps on worker threads, and takes their results back to the main loop. */
#include "provisioner/local/sources/luns/lun.h"

#include "lib/base/text.h"
#include "lib/base/work.h"
#include "provisioner/local/sources/luns/link.h"

#define JOBS_PER_PORTAL 3
#define LATE_MS 150000 /* longer than any wait inside a step */
#define RETRY_MOST_MS 30000

typedef struct {
    LunJob job;
    Lun *lun;
    LunStep step;
    char expected[NAA_SIZE]; /* empty if any NAA will do */
} Task;

static const char *first_portal(const LunJob *job)
{
    return ((const LunPath *)job->paths->pdata[0])->portal;
}

/* A target's sessions are changed by one job at a time, and a dead portal ties up only a few threads. */
static bool has_room(const GPtrArray *all, const char *target, const char *portal)
{
    unsigned there = 0;

    for (guint i = 0; i < all->len; i++) {
        const LunJob *job = ((const Lun *)all->pdata[i])->job;

        if (!job || !text_equal(first_portal(job), portal))
            continue;
        if (text_equal(job->target, target) || ++there == JOBS_PER_PORTAL)
            return false;
    }
    return true;
}

static void task_run(void *data)
{
    Task *task = data;
    LunJob *job = &task->job;

    (void)task->step(job, job->error ? NULL : &job->error);
    g_clear_pointer(&job->device, block_device_free);
    job->device = job->attachment ? link_follow(job->attachment) : NULL;
}

static void task_late(void *data)
{
    Lun *lun = ((Task *)data)->lun;

    g_clear_error(&lun->problem);
    lun_fail(&lun->problem, LUN_ERROR_TIMEOUT,
             "its device, its portal or the discovery directory has not answered for %d s", LATE_MS / 1000);
    lun_tell(lun);
}

static void task_done(void *data);

static void task_step(Task *task, LunStep step)
{
    static const WorkType type = { task_run, task_done, task_late, LATE_MS };

    task->step = step;
    work_start(&type, task);
}

void lun_start_task(Lun *lun, const GPtrArray *all, const LunRoute *route, LunStep step)
{
    if (!has_room(all, route->target, route->portals[0]))
        return;
    Task *task = g_new0(Task, 1);

    task->lun = lun;
    task->job = (LunJob){
        .wish = step == lun_examine ? wish_ref(lun->wish) : NULL,
        .settings = settings_ref(lun->owner->settings),
        .target = g_strdup(route->target),
        .number = lun->attachment ? lun->attachment->number : route->number,
        .paths = lun_paths_new(route->portals),
        .attachment = attachment_copy(lun->attachment),
        .siblings = g_ptr_array_new_with_free_func((GDestroyNotify)attachment_free),
        .may_log_out = lun->tenancy == TENANCY_NONE,
        .may_relink = !lun->retiring || lun->tenancy == TENANCY_CLAIMED,
    };
    (void)g_strlcpy(task->expected, route->naa, sizeof(task->expected));
    for (guint i = 0; i < all->len; i++) {
        const Lun *other = all->pdata[i];

        if (other != lun && other->attachment && text_equal(other->attachment->target, route->target))
            g_ptr_array_add(task->job.siblings, attachment_copy(other->attachment));
    }
    lun->job = &task->job;
    lun->due_at = G_MAXINT64;
    task_step(task, step);
}

static GError *problem_of(const Lun *lun, const LunJob *job)
{
    const GError *error = job->error;

    for (guint i = 0; !error && i < job->paths->len; i++)
        error = ((const LunPath *)job->paths->pdata[i])->error;
    if (!error)
        return NULL;
    if (g_error_matches(error, LUN_ERROR, LUN_ERROR_NO_TARGET) && lun->volume && !lun->refusal)
        return g_error_new(
            LUN_ERROR, LUN_ERROR_NOT_ALLOWED,
            "initiator not allowed: TrueNAS has the target, so check its initiator and portal groups (%s)",
            error->message);
    return g_error_copy(error);
}

static void take_results(Lun *lun, Task *task)
{
    LunJob *job = &task->job;
    bool left = task->step == lun_leave, superseded = lun->due_at == 0;

    g_clear_error(&lun->problem);
    lun->problem = problem_of(lun, job);
    lun->failures = lun->problem ? lun->failures + 1 : 0;
    lun->unlinked = (left && !job->error) || task->step == lun_unlink;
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
    g_clear_pointer(&lun->paths, g_ptr_array_unref);
    lun->paths = job->finished ? NULL : g_ptr_array_ref(job->paths);
    if (job->finished) {
        *lun->successor = '\0';
        lun->facts = (LunFacts){ 0 };
        lun->retiring = lun->unlinked = false;
        lun->tenancy = TENANCY_UNKNOWN;
    }
}

static void task_done(void *data)
{
    Task *task = data;
    LunJob *job = &task->job;
    Lun *lun = task->lun;
    Luns *luns = lun->owner;
    /* A LUN that left the config during its check is not logged in to. */
    LunStep next = task->step == lun_examine && !job->error && !luns->stopping && lun->wish
                       ? lun_judge(lun, job, task->expected)
                       : NULL;

    if (next) {
        task_step(task, next);
        return;
    }
    take_results(lun, task);
    lun->job = NULL;
    lun->jobs++;
    luns->look_again = true;
    wish_unref(job->wish);
    settings_unref(job->settings);
    g_free(job->target);
    g_ptr_array_unref(job->paths);
    attachment_free(job->attachment);
    g_ptr_array_unref(job->siblings);
    g_clear_error(&job->error);
    g_free(task);
    luns_progress(luns);
}
