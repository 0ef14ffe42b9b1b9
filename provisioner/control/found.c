#include "provisioner/control/found.h"

#include "lib/base/log.h"
#include "lib/base/text.h"

int found_publish(Task *task, const ClaimFacts *facts, json_object *namesake, const RemoteVolume *volume,
                  FoundUse use, const char *policy)
{
    bool named = use != FOUND_TO_SERVE && (text_equal(pv_handle(namesake), volume->handle) ||
                                           json_length(task_find(task, KIND_PV, volume->handle)) > 0);

    /* guard: found-no-second-pv */
    if (named)
        return 0;
    g_autoptr(json_object) pv =
        task->error ? NULL : found_volume_pv(facts, volume, use, policy, &task->error);

    if (task_create(task, KIND_PV, pv) < 0)
        return -1;
    log_info("the volume %s, which an earlier attempt made, has the PV %s", volume->handle, kube_name(pv));
    if (use == FOUND_TO_SERVE)
        task_event(task, "ProvisioningSucceeded", "Successfully provisioned volume %s", kube_name(pv));
    else if (!object_has_finalizer(pv, PV_FINALIZER))
        task_event(task, "VolumeRetained", "The volume %s, which was made for this claim, is kept by PV %s",
                   volume->handle, kube_name(pv));
    return 0;
}
