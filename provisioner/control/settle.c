#include "provisioner/control/settle.h"

#include "provisioner/control/parameters.h"
#include "provisioner/control/sweep.h"

static int publish(Task *task, const ClaimFacts *facts, const RemoteVolume *volume, FoundUse use)
{
    g_autoptr(json_object) pv = task->error ? NULL : found_volume_pv(facts, volume, use, &task->error);

    if (pv && use != FOUND_TO_SET_ASIDE)
        sweep_doubt(pv);
    if (task_create(task, KIND_PV, pv) < 0)
        return -1;
    if (use == FOUND_TO_SERVE)
        task_event(task, "ProvisioningSucceeded", "Successfully provisioned volume %s", kube_name(pv));
    else if (!object_has_finalizer(pv, PV_FINALIZER))
        task_event(task, "VolumeRetained", "The volume %s, which was made for this claim, is kept by PV %s",
                   volume->handle, kube_name(pv));
    return 0;
}

static int serve(Task *task, const ClaimFacts *facts, const char *name, const GPtrArray *found)
{
    const RemoteVolume *volume = found->pdata[0];

    /* guard: settle-one-volume */
    if (found->len > 1)
        return grpc_fail(&task->error, GRPC_FAILED_PRECONDITION,
                         "the server has both %s and %s for it, and either may hold its data. Remove or "
                         "rename the one that it should not get",
                         volume->handle, ((RemoteVolume *)found->pdata[1])->handle);
    (void)claim_check_rivals(name, task_find(task, KIND_PV, volume->handle), &task->error);
    return publish(task, facts, volume, FOUND_TO_SERVE);
}

/* The PV of the claim's own name goes last, since it says that all is done. */
static int hand_over(Task *task, const ClaimFacts *facts, bool name_is_free, const GPtrArray *found)
{
    for (guint i = found->len; i-- > 0;) {
        const RemoteVolume *volume = found->pdata[i];
        bool own = i == 0 && name_is_free && object_is_deleted(facts->claim);

        /* guard: settle-no-second-pv */
        if (json_length(task_find(task, KIND_PV, volume->handle)) > 0)
            continue;
        if (publish(task, facts, volume, own ? FOUND_TO_RECLAIM : FOUND_TO_SET_ASIDE) < 0)
            return -1;
    }
    return 0;
}

int settle_attempt(Task *task, const ClaimFacts *facts, ClaimStep step, json_object *pv)
{
    json_object *claim = facts->claim;
    g_autofree char *name = claim_volume_name(claim);
    g_autoptr(json_object) parameters =
        parameters_for_driver(claim_was_tried_with(claim, facts->class) ? facts->class : NULL, claim);
    g_autoptr(GPtrArray) found = task_find_volumes(task, name, parameters);

    if (!found)
        return -1;
    /* guard: settle-keeps-whole-volume */
    if (found->len > 0)
        return (step == CLAIM_MOVE ? serve(task, facts, name, found) : hand_over(task, facts, !pv, found)) < 0
                   ? -1
                   : 1;
    (void)controller_discard(task->csi, task_begin(task, "DeleteVolume"), name, parameters, &task->error);
    (void)task_end(task);
    return sweep_volume(task, name, parameters, claim_may_bind(claim) ? claim : NULL);
}
