/* Serves VolumeSnapshotContents. The cluster's snapshot controller makes and binds them. */
#include "provisioner/control/parameters.h"
#include "provisioner/control/plan.h"
#include "provisioner/control/sweep.h"

#define UNREADY_POLL_USEC (5 * G_TIME_SPAN_SECOND)
#define SOURCE_VOLUME(content) json_text((content), "spec", "source", "volumeHandle")

/* An agent does not see the other nodes' contents, so it waits for the controller's word on them. */
static ContentStep decide(const ControlLoop *loop, json_object *content)
{
    ContentStep step = content_decide(loop->driver, content);

    return step == CONTENT_DESTROY && control_is_agent(loop->control) && !object_is_unshared(content)
               ? CONTENT_WAIT
               : step;
}

/* A failed turn sets and removes an annotation, which must not cut its own back-off short. */
static void notice(ControlLoop *loop, ObjectKind kind, json_object *before, json_object *after)
{
    ContentStep step = decide(loop, after);

    if (kind != KIND_CONTENT)
        return;
    /* An erasure may wait long for its turn. Meanwhile an admin may set Retain. */
    if (control_is_agent(loop->control) && decide(loop, before) == CONTENT_DESTROY && step != CONTENT_DESTROY)
        loop_interrupt(loop, kube_name(before));
    if (!after)
        loop_retry(loop, 0, false);
    else if (step != CONTENT_WAIT && (step != decide(loop, before) ||
                                      !json_object_equal(json_at(before, "spec"), json_at(after, "spec"))))
        loop_add_object(loop, after);
}

/* The snapshot controller writes to a new content too, so the result goes into a fresh copy. */
static void record(Task *task, json_object *earlier, const RemoteSnapshot *snapshot)
{
    GError *failure = task_take_error(task);
    json_object *content = task_get_subject(task, KIND_CONTENT);

    if (g_strcmp0(object_uid(content), object_uid(earlier)) == 0) {
        json_object *status = json_child(content, "status");

        json_unset(status, "error");
        json_set_flag(status, "readyToUse", snapshot && snapshot->ready);
        if (snapshot) {
            json_set_text(status, "snapshotHandle", snapshot->handle);
            json_set_number(status, "restoreSize", snapshot->size);
            json_set_number(status, "creationTime", (uint64_t)snapshot->created * 1000 * G_USEC_PER_SEC);
            task->again_usec = snapshot->ready ? 0 : UNREADY_POLL_USEC;
        } else if (failure) {
            status_set_error(status, "error", failure->message);
        }
        if (!failure || failure_is_final(failure))
            object_annotate(content, SNAPSHOT_BEING_CREATED, NULL);
        (void)task_save(task, content);
    }
    task_restore_error(task, failure);
}

static void create(Task *task, json_object *content, const char *name)
{
    const char *class_name = json_text(content, "spec", "volumeSnapshotClassName");
    json_object *class = task_get(task, KIND_SNAPSHOT_CLASS, NULL, class_name);
    g_autoptr(json_object) parameters = parameters_for_driver(class, NULL);
    const RemoteSnapshot *snapshot = NULL;

    task_warn_as(task, "SnapshotCreationFailed", "Failed to create snapshot");
    if (task->error)
        return;
    if (!json_text(content, "spec", "volumeSnapshotRef", "uid")) {
        (void)grpc_fail(&task->error, GRPC_UNAVAILABLE, "the content is not bound to a VolumeSnapshot yet");
    } else if (class_name && !class) {
        (void)grpc_fail(&task->error, GRPC_UNAVAILABLE, "there is no VolumeSnapshotClass %s", class_name);
    } else if (parameters_check_snapshot_class(class, &task->error) == 0) {
        object_set_finalizer(content, CONTENT_FINALIZER, true);
        object_annotate(content, SNAPSHOT_BEING_CREATED, "yes");
        if (task_save(task, content) < 0)
            return;
        snapshot = controller_snapshot(task->csi, task_begin(task, "CreateSnapshot"), name,
                                       SOURCE_VOLUME(content), parameters, &task->error);
        (void)task_end(task);
    }
    record(task, content, snapshot);
}

static void look_up(Task *task, json_object *content)
{
    const char *handle = json_text(content, "spec", "source", "snapshotHandle");
    g_autoptr(GPtrArray) found = task->csi->driver->volumes->list_snapshots(
        task->csi->server, task_begin(task, "ListSnapshots"), handle, NULL, &task->error);

    task_warn_as(task, "SnapshotContentCheckandUpdateFailed", "Failed to check the snapshot");
    if (task_end(task) == 0 && (found->len == 0 || !*handle))
        (void)grpc_fail(&task->error, GRPC_NOT_FOUND, "the server has no snapshot \"%s\"", handle);
    record(task, content, task->error ? NULL : found->pdata[0]);
}

static void remove_content(Task *task, json_object *content, ContentStep step, const char *name)
{
    static const char *const fields[] = { "snapshotHandle", "readyToUse", "restoreSize", "creationTime" };

    task_warn_as(task, "SnapshotDeleteError", "Failed to delete snapshot");
    const char *handle = json_text(content, "status", "snapshotHandle");
    json_object *rival = NULL;

    if (step == CONTENT_DESTROY)
        rival = content_rival(task->driver, content, task_find(task, KIND_CONTENT, handle));
    else if (step == CONTENT_DISCARD)
        rival = content_naming(name, task_find(task, KIND_CONTENT, NULL));
    if (rival)
        (void)content_refuse_for(content, rival, &task->error);
    if (task->error)
        return;
    if (step != CONTENT_RELEASE) {
        Call *call = task_begin(task, "DeleteSnapshot");

        if (step == CONTENT_DESTROY)
            (void)controller_delete_snapshot(task->csi, call, handle, &task->error);
        else
            (void)controller_discard_snapshot(task->csi, call, name, SOURCE_VOLUME(content), &task->error);
        if (task_end(task) < 0)
            return;
        if (SOURCE_VOLUME(content) && sweep_is_due(content))
            (void)sweep_snapshot(task, name, SOURCE_VOLUME(content));
        for (size_t i = 0; i < G_N_ELEMENTS(fields); i++)
            json_unset(json_at(content, "status"), fields[i]);
    }
    object_set_finalizer(content, CONTENT_FINALIZER, false);
    (void)task_save(task, content);
}

static void run(Task *task)
{
    json_object *content = task_get_subject(task, KIND_CONTENT);
    ContentStep step = task_owns(task, content) ? decide(task->loop, content) : CONTENT_WAIT;
    g_autofree char *name =
        g_strconcat("snapshot-", json_text(content, "spec", "volumeSnapshotRef", "uid"), NULL);

    /* It is saved with whatever the step writes. */
    if (object_annotation(content, SNAPSHOT_BEING_CREATED) && !json_text(content, "status", "snapshotHandle"))
        object_note_retry(content);
    if (step == CONTENT_CREATE) {
        create(task, content, name);
    } else if (step == CONTENT_LOOK_UP) {
        look_up(task, content);
    } else if (step == CONTENT_TIDY) {
        object_annotate(content, SNAPSHOT_BEING_CREATED, NULL);
        (void)task_save(task, content);
    } else if (step != CONTENT_WAIT) {
        remove_content(task, content, step, name);
    }
}

const ControlLoopType snapshot_loop = { ROLE_SNAPSHOTTER, notice, run, 4, 120 };
