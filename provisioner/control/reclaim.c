/* Destroys the volume of a PV that is Released under the policy Delete. */
#include "provisioner/control/order.h"
#include "provisioner/control/plan.h"
#include "provisioner/control/sweep.h"

/* An agent does not see the other nodes' PVs, so it waits for the controller's word on them. */
static ReclaimStep decide(const ControlLoop *loop, json_object *pv)
{
    ReclaimStep step = reclaim_decide(loop->driver, pv);

    /* guard: reclaim-only-unshared */
    if (step == RECLAIM_DESTROY && control_is_agent(loop->control) && !object_is_unshared(pv))
        return RECLAIM_WAIT;
    return step;
}

static void add_if_due(ControlLoop *loop, json_object *pv)
{
    if (decide(loop, pv) != RECLAIM_WAIT)
        loop_add_object(loop, pv);
}

static void notice(ControlLoop *loop, ObjectKind kind, json_object *before, json_object *after)
{
    const KubeCache *pvs = loop->control->watches[KIND_PV].cache;
    const char *attached = json_text(before, "spec", "source", "persistentVolumeName");

    if (kind == KIND_ATTACHMENT && attached && !after) {
        g_autoptr(json_object) pv = kube_cache_get(pvs, attached);

        add_if_due(loop, pv);
    }
    if (kind != KIND_PV)
        return;
    if (!after && control_is_agent(loop->control))
        loop_interrupt(loop, kube_name(before));
    g_autoptr(json_object) twins = kube_cache_find(pvs, pv_handle(after ?: before) ?: "");

    /* A turn may wait long for the server. Meanwhile an admin may set Retain, or make another PV. */
    json_each (pv, twins) {
        g_autofree char *obstacle = reclaim_obstacle(loop->driver, pv, NULL, NULL, twins);

        /* guard: reclaim-interrupted */
        if (obstacle || decide(loop, pv) != RECLAIM_DESTROY)
            loop_interrupt(loop, kube_name(pv));
        add_if_due(loop, pv);
    }
}

static void refuse_for_obstacle(Task *task, json_object *pv)
{
    json_object *reference = json_at(pv, "spec", "claimRef");
    json_object *claim =
        task_get(task, KIND_CLAIM, json_text(reference, "namespace"), json_text(reference, "name"));
    json_object *twins = task_find(task, KIND_PV, pv_handle(pv) ?: "");
    json_object *attachments = task_find(task, KIND_ATTACHMENT, task->key);
    g_autofree char *obstacle = reclaim_obstacle(task->driver, pv, claim, attachments, twins);

    if (!task->error && obstacle)
        (void)grpc_fail(&task->error, GRPC_FAILED_PRECONDITION, "%s", obstacle);
}

typedef struct {
    Task *task;
    json_object *pv;
} Destruction;

/* No cache shows a claim that is restored while its volume waits to be erased. */
static int confirm(void *data, GError **error)
{
    const Destruction *destruction = data;
    Task *task = destruction->task;

    refuse_for_obstacle(task, destruction->pv);
    if (!task->error)
        return 0;
    g_propagate_error(error, g_steal_pointer(&task->error));
    return -1;
}

static void destroy(Task *task, json_object *pv)
{
    task_warn_as(task, "VolumeFailedDelete", "the volume is not deleted");
    refuse_for_obstacle(task, pv);
    if (task->error)
        return;
    Call *call = task_begin(task, "DeleteVolume");

    call_on_confirm(call, confirm, &(Destruction){ task, pv });
    (void)controller_delete(task->csi, call, pv_handle(pv), &task->error);
    if (task_end(task) < 0)
        return;
    g_atomic_int_inc(&task->loop->control->destroyed);
    if (sweep_is_due(pv) || pv_is_set_aside(pv))
        sweep_note_destroyed(task, pv_handle(pv));
    if (sweep_is_due(pv))
        (void)sweep_pv(task, pv, true, false);
    object_set_finalizer(pv, PV_FINALIZER, false);
    if (task_save(task, pv) == 0)
        (void)task_delete(task, pv);
}

static void run(Task *task)
{
    json_object *pv = task_get_subject(task, KIND_PV);
    ReclaimStep step = task_owns(task, pv) ? decide(task->loop, pv) : RECLAIM_WAIT;

    if (step == RECLAIM_DESTROY) {
        destroy(task, pv);
    } else if (step != RECLAIM_WAIT) {
        object_set_finalizer(pv, PV_FINALIZER, step == RECLAIM_PROTECT);
        (void)task_save(task, pv);
    }
}

static const char *class_of(json_object *pv)
{
    return json_text(pv, "spec", "storageClassName");
}

const ControlLoopType reclaim_loop = { ROLE_PROVISIONER, notice, run, 32, 120, NULL, class_of, KIND_PV };
