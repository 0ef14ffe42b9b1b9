/* Has the driver keep each PV's claim and policy with its volume. */
#include "provisioner/control/task.h"

static void notice(ControlLoop *loop, ObjectKind kind, json_object *before, json_object *after)
{
    g_autoptr(json_object) twins = kind == KIND_PV ? kube_cache_find(loop->control->watches[kind].cache,
                                                                     pv_handle(after ?: before) ?: "")
                                                   : NULL;

    json_each (pv, twins)
        loop_add_object(loop, pv);
}

static void run(Task *task)
{
    json_object *pv = task_get_subject(task, KIND_PV);

    /* Of two PVs, neither speaks for the volume. */
    if (!pv_is_of(pv, task->driver) || !task_owns(task, pv) ||
        json_length(task_find(task, KIND_PV, pv_handle(pv) ?: "")) != 1)
        return;
    g_autoptr(Call) call = call_new(0);

    call_nest(call, task->sync.call);
    task_warn_as(task, NULL, "cannot note the claim and the policy on the volume");
    (void)task->csi->driver->volumes->remember(task->csi->server, call, pv, &task->error);
}

const ControlLoopType remember_loop = { ROLE_PROVISIONER, notice, run, 2, 300 };
