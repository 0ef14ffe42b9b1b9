/* What only a mounted directory needs: nothing claims it as a device is claimed, a pod can outlive its claim,
 * and the directory under the mount can be given to a pod in its place. */
#include "provisioner/local/pass.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/work.h"
#include "lib/block/activity.h"
#include "lib/block/mount_point.h"
#include "lib/block/root.h"

#include <fcntl.h>

typedef struct {
    Volume *volume;
    char *path;
    Host *host;
    unsigned epoch;
    gint64 began;
    uint64_t quiet_usec;
    Identity *identity;
    json_object *root; /* to restore, or NULL */
    int result;
    char *place;
    GError *error;
} Task;

/* A tenant can change the root and leave no file, and its PV go unseen. */
static json_object *root_to_restore(const Volume *volume)
{
    json_object *first = volume->record ? volume->record->root : NULL;
    bool empty = volume->plan.action == ACTION_PUBLISH && !volume->probe->found;

    return empty && first && !json_object_equal(first, volume->probe->root) ? json_copy(first) : NULL;
}

static void task_start(Volume *volume, const WorkType *type)
{
    Task *task = g_new(Task, 1);

    *task = (Task){
        .volume = volume,
        .path = g_strdup(volume->mount_path),
        .host = host_ref(probing_host(volume->owner)),
        .epoch = volume->epoch,
        .began = g_get_monotonic_time(),
        .quiet_usec = volume->class->pod_grace_usec / 2,
        .identity = identity_ref(volume_identity(volume)),
        .root = root_to_restore(volume),
    };
    volume->working = true;
    work_start(type, task);
}

static void task_end(Task *task)
{
    task->volume->working = false;
    pass_request(task->volume->owner);
    g_free(task->path);
    host_unref(task->host);
    identity_unref(task->identity);
    json_object_put(task->root);
    g_free(task->place);
    g_clear_error(&task->error);
    g_free(task);
}

static void look_beneath(void *data)
{
    Task *task = data;

    task->result = mount_point_has_files(task->host, task->path, &task->error);
}

/* A failure is left to the offer, which tries again and tells. */
static void looked_beneath(void *data)
{
    Task *task = data;
    Volume *volume = task->volume;

    if (task->epoch == volume->epoch)
        volume->beneath = task->result > 0 ? BENEATH_FILES : BENEATH_SEEN;
    if (task->result > 0 && !volume->strays_told)
        step_warn(volume, "VolumeStrayFiles",
                  "hides files that were written while its mount was missing; they will be moved aside "
                  "before it is next offered");
    volume->strays_told = task->result > 0;
    task_end(task);
}

void directory_review(Volume *volume)
{
    static const WorkType type = { look_beneath, looked_beneath, .bulk = true };

    if (!volume_is_directory(volume))
        volume->beneath = BENEATH_UNKNOWN;
    else if (volume->beneath == BENEATH_UNKNOWN && !volume->working && volume->class &&
             volume->facts.tie == TIE_RECORDED && volume->plan.action == ACTION_KEEP)
        task_start(volume, &type);
}

static void clear_beneath(void *data)
{
    Task *task = data;

    task->result = mount_point_clear(task->host, task->path, &task->place, &task->error);
    if (task->result < 0 || !task->root)
        return;
    dw_autoclose int fd = open(task->path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

    if (identity_verify(fd, task->identity, &task->error) == 0)
        (void)root_restore(fd, task->root, &task->error);
}

static void cleared_beneath(void *data)
{
    Task *task = data;
    Volume *volume = task->volume;
    g_autofree char *dir = g_path_get_dirname(volume->path);
    g_autofree char *warning =
        g_strdup_printf("hid files that were written while its mount was missing; they are now in %s/%s", dir,
                        task->place ?: "");

    if (task->place)
        step_warn(volume, "VolumeStrayFiles", warning);
    if (task->error && volume->step.action == ACTION_PUBLISH)
        volume_fail_step(volume, task->result < 0 ? HOLD_STRAY_FILES : HOLD_WIPE_FAILED,
                         task->error->message);
    if (!task->error) {
        volume->step.beneath_cleared = task->began;
        volume->beneath = BENEATH_SEEN;
        volume->strays_told = false;
    }
    task_end(task);
}

bool step_prepare_directory(Volume *volume)
{
    static const WorkType type = { clear_beneath, cleared_beneath };

    /* guard: bare-mount-point */
    if (volume_is_directory(volume) && volume->step.beneath_cleared < step_since(volume)) {
        if (!volume->working)
            task_start(volume, &type);
        return false;
    }
    return true;
}

static void check_activity(void *data)
{
    Task *task = data;

    task->result = activity_check(task->path, task->quiet_usec, &task->error);
}

static void checked_activity(void *data)
{
    Task *task = data;
    Volume *volume = task->volume;

    /* guard: tenant-is-quiet */
    if (task->error && volume->step.vacated)
        volume_fail_step(volume, HOLD_IN_USE, task->error->message);
    else
        volume->step.quiet = task->began;
    task_end(task);
}

/* A kubelet that is down stops no container, and one that has just come back may not have yet. */
static bool kubelet_has_had_time(Volume *volume, Delay *delay)
{
    gint64 since = cluster_node(volume->owner->cluster)->ready_since;

    /* guard: kubelet-is-up */
    if (since > g_get_real_time() - (gint64)volume->class->pod_grace_usec) {
        volume_fail_step(
            volume, HOLD_IN_USE,
            "its last pod may still run, since the Node is not Ready, or has only just become so");
        return step_is_due(volume, delay);
    }
    return true;
}

bool step_outwait_tenant(Volume *volume, Delay *delay)
{
    static const WorkType type = { check_activity, checked_activity };
    Step *step = &volume->step;
    gint64 now = g_get_monotonic_time();

    if (!volume_is_directory(volume) || !volume->blind)
        return true;
    gint64 grace = (gint64)volume->class->pod_grace_usec;

    if (!step->vacated) {
        step->vacated = now;
        log_info("%s: the agent cannot see the pods' mounts, so it waits %" G_GINT64_FORMAT
                 " seconds for the last pod to end",
                 volume->path, grace / G_USEC_PER_SEC);
    }
    /* guard: tenant-has-gone */
    if (now < step->vacated + grace) {
        step->since = 0;
        step->retry_at = step->vacated + grace;
        pass_request_at(volume->owner, step->retry_at);
        return false;
    }
    if (!step_confirm_node(volume, delay) || !kubelet_has_had_time(volume, delay))
        return false;
    if (step->quiet < step->since && !volume->working)
        task_start(volume, &type);
    return step->quiet >= step->since;
}
