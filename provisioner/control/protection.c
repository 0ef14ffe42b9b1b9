/* Removes the finalizers that keep one object for the sake of others, once those have gone: a claim or a
 * VolumeSnapshot that claims are made from, and a PV that is attached. */
#include "lib/base/text.h"
#include "provisioner/control/order.h"
#include "provisioner/control/task.h"
#include "provisioner/control/watches.h"

#define LONGEST_RETRY_SECONDS 30

static void notice_source(ControlLoop *loop, ObjectKind own, ObjectKind kind, json_object *before,
                          json_object *after)
{
    if (kind == own && object_has_finalizer(after, source_finalizer(own)))
        loop_add_object(loop, after);
    if (kind == KIND_CLAIM && claim_source_kind(before) == (int)own) {
        g_autofree char *key =
            g_strjoin("/", object_namespace(before), json_text(claim_source(before), "name"), NULL);

        if (kube_cache_contains(loop->control->watches[own].cache, key))
            loop_add(loop, key, 0);
    }
}

/* `driver` is that of the source's volume, or NULL if that has gone. Other drivers use the same finalizer. */
static void release_source(Task *task, ObjectKind kind, json_object *source, const char *driver)
{
    g_autofree char *index = source_index(kind, object_namespace(source), kube_name(source));

    if (!source || !text_equal(driver ?: task->driver, task->driver))
        return;
    json_object *claims = task_find(task, KIND_CLAIM, index);

    /* guard: source-kept-for-claims */
    if (json_length(claims) > 0)
        return;
    object_set_finalizer(source, source_finalizer(kind), false);
    (void)task_save(task, source);
}

static void notice_clone(ControlLoop *loop, ObjectKind kind, json_object *before, json_object *after)
{
    notice_source(loop, KIND_CLAIM, kind, before, after);
}

static void run_clone(Task *task)
{
    json_object *claim = task_get_subject(task, KIND_CLAIM);
    json_object *pv = task_get(task, KIND_PV, NULL, json_text(claim, "spec", "volumeName"));

    release_source(task, KIND_CLAIM, claim, json_text(pv, "spec", "csi", "driver"));
}

static void notice_restore(ControlLoop *loop, ObjectKind kind, json_object *before, json_object *after)
{
    notice_source(loop, KIND_SNAPSHOT, kind, before, after);
}

static void run_restore(Task *task)
{
    json_object *snapshot = task_get_subject(task, KIND_SNAPSHOT);
    json_object *content =
        task_get(task, KIND_CONTENT, NULL, json_text(snapshot, "status", "boundVolumeSnapshotContentName"));

    release_source(task, KIND_SNAPSHOT, snapshot, json_text(content, "spec", "driver"));
}

static void notice_attached(ControlLoop *loop, ObjectKind kind, json_object *before, json_object *after)
{
    const char *name = json_text(before, "spec", "source", "persistentVolumeName");
    g_autofree char *finalizer = attacher_finalizer(loop->driver);
    g_autoptr(json_object) pv = kind == KIND_PV ? json_object_get(after)
                                : kind == KIND_ATTACHMENT && name && !after
                                    ? kube_cache_get(loop->control->watches[KIND_PV].cache, name)
                                    : NULL;

    if (object_is_deleted(pv) && object_has_finalizer(pv, finalizer))
        loop_add_object(loop, pv);
}

static void run_attached(Task *task)
{
    json_object *pv = task_get_subject(task, KIND_PV);
    g_autofree char *finalizer = attacher_finalizer(task->driver);

    if (!object_is_deleted(pv) || json_length(task_find(task, KIND_ATTACHMENT, task->key)) > 0)
        return;
    object_set_finalizer(pv, finalizer, false);
    (void)task_save(task, pv);
}

const ControlLoopType clone_protection_loop = { ROLE_PROVISIONER, notice_clone, run_clone, 1,
                                                LONGEST_RETRY_SECONDS };
const ControlLoopType restore_protection_loop = { ROLE_PROVISIONER, notice_restore, run_restore, 1,
                                                  LONGEST_RETRY_SECONDS };
const ControlLoopType attach_protection_loop = { ROLE_ATTACHER, notice_attached, run_attached, 4,
                                                 LONGEST_RETRY_SECONDS };
