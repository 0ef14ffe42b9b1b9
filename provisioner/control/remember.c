/* Has the driver keep each PV's claim and policy with its volume. */
#include "provisioner/control/plan.h"
#include "provisioner/control/task.h"

static void notice(ControlLoop *loop, ObjectKind kind, json_object *before G_GNUC_UNUSED, json_object *after)
{
    if (kind == KIND_PV && after)
        loop_add_object(loop, after);
}

static void run(Task *task)
{
    json_object *pv = task_get_subject(task, KIND_PV);

    /* Of two PVs, neither speaks for the volume. One that is about to be erased is not worth a write. */
    if (!pv_is_of(pv, task->driver) || !task_owns(task, pv) ||
        reclaim_decide(task->driver, pv) == RECLAIM_DESTROY ||
        json_length(task_find(task, KIND_PV, pv_handle(pv) ?: "")) != 1)
        return;
    g_autoptr(Call) call = call_new(0);

    call_nest(call, task->sync.call);
    task_warn_as(task, NULL, "cannot note the claim and the policy on the volume");
    (void)task->csi->driver->volumes->remember(task->csi->server, call, pv, &task->error);
}

const ControlLoopType remember_loop = { ROLE_PROVISIONER, notice, run, 2, 300 };
