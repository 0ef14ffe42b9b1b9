#include "provisioner/local/directories.h"

#include "lib/base/knock.h"
#include "lib/base/log.h"
#include "lib/base/work.h"
#include "lib/block/mount_point.h"
#include "lib/block/root.h"
#include "lib/block/usage.h"
#include "provisioner/local/context.h"

#include <fcntl.h>

/* A look through a large tree takes a while. */
#define DEADLINE_S 10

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
} DirectoryWork;

/* A tenant can change the root and leave no file, and its PV go unseen. */
static json_object *root_to_restore(const Volume *volume)
{
    json_object *first = volume->record ? volume->record->root : NULL;
    bool empty = volume->plan.action == ACTION_PUBLISH && !volume->probe->found;

    return empty && first && !json_object_equal(first, volume->probe->root) ? json_copy(first) : NULL;
}

static void begin_work(Volume *volume, const WorkType *type)
{
    DirectoryWork *work = g_new(DirectoryWork, 1);

    *work = (DirectoryWork){
        .volume = volume,
        .path = g_strdup(volume->mount_path),
        .host = host_ref(pass_host(volume->owner)),
        .epoch = volume->probing.epoch,
        .began = g_get_monotonic_time(),
        .quiet_usec = volume->class->pod_grace_usec / 2,
        .identity = identity_ref(volume_identity(volume)),
        .root = root_to_restore(volume),
    };
    volume->directory.working = true;
    work_start(type, work);
}

static void on_late(void *data)
{
    Volume *volume = ((DirectoryWork *)data)->volume;

    volume->directory.hang =
        "work in its directory, or under its mount, has not ended in " G_STRINGIFY(DEADLINE_S) " seconds";
    pass_request_for(volume);
}

static void end_work(DirectoryWork *work)
{
    work->volume->directory.hang = NULL;
    work->volume->directory.working = false;
    pass_request_for(work->volume);
    g_free(work->path);
    host_unref(work->host);
    identity_unref(work->identity);
    json_object_put(work->root);
    g_free(work->place);
    g_clear_error(&work->error);
    g_free(work);
}

MountPointState directory_mount_point(const Volume *volume)
{
    return volume->directory.epoch == volume->probing.epoch ? volume->directory.mount_point
                                                            : MOUNT_POINT_UNKNOWN;
}

static void check_mount_point(void *data)
{
    DirectoryWork *work = data;

    work->result = mount_point_has_files(work->host, work->path, &work->error);
}

/* A failure is left to the offer, which tries again and tells. */
static void on_mount_point_checked(void *data)
{
    DirectoryWork *work = data;
    Volume *volume = work->volume;

    volume->directory.mount_point = work->result > 0 ? MOUNT_POINT_HAS_FILES : MOUNT_POINT_CHECKED;
    volume->directory.epoch = work->epoch;
    if (work->result > 0 && !volume->directory.strays_told)
        volume_warn(volume, "VolumeStrayFiles",
                    "hides files that were written while its mount was missing; they will be moved aside "
                    "before it is next offered");
    volume->directory.strays_told = work->result > 0;
    end_work(work);
}

void directory_review(Volume *volume)
{
    static const WorkType type = { check_mount_point, on_mount_point_checked, on_late, DEADLINE_S * 1000,
                                   .bulk = true };

    if (!volume_is_directory(volume))
        volume->directory.mount_point = MOUNT_POINT_UNKNOWN;
    else if (directory_mount_point(volume) == MOUNT_POINT_UNKNOWN && !volume->directory.working &&
             volume->class && volume->facts.origin == ORIGIN_RECORDED && volume->plan.action == ACTION_KEEP)
        begin_work(volume, &type);
}

static void clear_mount_point(void *data)
{
    DirectoryWork *work = data;

    work->result = mount_point_clear(work->host, work->path, &work->place, &work->error);
    if (work->result < 0 || !work->root)
        return;
    (void)knock(work->path, KNOCK_WRITE, KNOCK_FOREVER);
    dw_autoclose int fd = open(work->path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

    if (identity_verify(fd, work->identity, &work->error) == 0)
        (void)root_restore(fd, work->root, &work->error);
}

static void on_mount_point_cleared(void *data)
{
    DirectoryWork *work = data;
    Volume *volume = work->volume;
    g_autofree char *dir = g_path_get_dirname(volume->path);

    if (work->place)
        volume_warn(volume, "VolumeStrayFiles",
                    "hid files that were written while its mount was missing; they are now in %s/%s", dir,
                    work->place);
    if (work->error && volume->step.action == ACTION_PUBLISH)
        step_fail(volume, work->result < 0 ? HOLD_STRAY_FILES : HOLD_WIPE_FAILED, work->error->message);
    if (!work->error) {
        volume->step.mount_point_cleared = work->began;
        volume->directory.mount_point = MOUNT_POINT_CHECKED;
        volume->directory.epoch = volume->probing.epoch;
        volume->directory.strays_told = false;
    }
    end_work(work);
}

bool directory_prepare(Volume *volume)
{
    static const WorkType type = { clear_mount_point, on_mount_point_cleared, on_late, DEADLINE_S * 1000 };

    /* guard: bare-mount-point */
    if (volume_is_directory(volume) && volume->step.mount_point_cleared < step_since(volume)) {
        if (!volume->directory.working)
            begin_work(volume, &type);
        return false;
    }
    return true;
}

static void check_activity(void *data)
{
    DirectoryWork *work = data;

    work->result = usage_check_activity(work->path, work->quiet_usec, &work->error);
}

static void on_activity_checked(void *data)
{
    DirectoryWork *work = data;
    Volume *volume = work->volume;

    /* guard: tenant-is-quiet */
    if (work->error && volume->step.vacated)
        step_fail(volume, HOLD_IN_USE, work->error->message);
    else
        volume->step.quiet = work->began;
    end_work(work);
}

/* A kubelet that is down stops no container, and one that has just come back may not have yet. */
static bool kubelet_has_had_time(Volume *volume, Delay *delay)
{
    gint64 since = cluster_node(volume->owner->cluster)->ready_since;

    /* guard: kubelet-is-up */
    if (since > g_get_real_time() - (gint64)volume->class->pod_grace_usec) {
        step_fail(volume, HOLD_IN_USE,
                  "its last pod may still run, since the Node is not Ready, or has only just become so");
        return step_is_due(volume, delay);
    }
    return true;
}

bool directory_outwait_tenant(Volume *volume, Delay *delay)
{
    static const WorkType type = { check_activity, on_activity_checked, on_late, DEADLINE_S * 1000 };
    VolumeStep *step = &volume->step;
    gint64 now = g_get_monotonic_time();

    if (!volume_is_directory(volume) || !volume->probing.blind)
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
    if (step->quiet < step->since && !volume->directory.working)
        begin_work(volume, &type);
    return step->quiet >= step->since;
}

bool directory_needs_no_record(const Volume *volume)
{
    const Record *record = volume->record;

    /* guard: unrecorded-wipe-of-a-release */
    if (!volume_is_directory(volume) || record->state != RECORD_RELEASED)
        return false;
    /* guard: unrecorded-wipe-when-full */
    if (!store_lacks_space(volume->owner->store, record))
        return false;
    return true;
}

bool directory_may_be_wiped(const Volume *volume, Delay *delay)
{
    return directory_needs_no_record(volume) || step_is_saved(volume, delay);
}
