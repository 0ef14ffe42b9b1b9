#include "provisioner/control/settle.h"

#include "provisioner/control/found.h"
#include "provisioner/control/parameters.h"
#include "provisioner/control/sweep.h"

/* With a claim that has another class now, the server is asked by the claim's names alone. What is half made
 * stays for an attempt that `goes_on` with it, such as a long copy. */
static GPtrArray *find_or_discard(Task *task, const ClaimFacts *facts, json_object *parameters, bool goes_on)
{
    g_autofree char *name = claim_volume_name(facts->claim);
    bool anywhere = !claim_was_tried_with(facts->claim, facts->class);
    g_autoptr(json_object) names = parameters_for_driver(NULL, facts->claim);
    g_autoptr(GPtrArray) found = task_find_volumes(task, name, parameters, anywhere);

    if (!found || found->len > 0 || goes_on)
        return g_steal_pointer(&found);
    (void)controller_discard(task->csi, task_begin(task, "DeleteVolume"), name, anywhere ? names : parameters,
                             &task->error);
    return task_end(task) < 0 ? NULL : g_steal_pointer(&found);
}

int settle_move(Task *task, const ClaimFacts *facts)
{
    g_autofree char *name = claim_volume_name(facts->claim);
    g_autoptr(json_object) parameters = parameters_for_driver(facts->class, facts->claim);
    g_autoptr(GPtrArray) found =
        find_or_discard(task, facts, parameters,
                        claim_repeats_attempt(task->driver, facts->claim, facts->class, facts->places));

    if (!found || found->len == 0)
        return found ? 0 : -1;
    const RemoteVolume *volume = found->pdata[0];

    /* guard: settle-one-volume */
    if (found->len > 1)
        return grpc_fail(&task->error, GRPC_FAILED_PRECONDITION,
                         "the server has both %s and %s for it, and either may hold its data. Remove or "
                         "rename the one that it should not get",
                         volume->handle, ((RemoteVolume *)found->pdata[1])->handle);
    if (driver_check_parameters(task->csi->driver->volumes, task->csi->server, parameters, false,
                                &task->error) == 0)
        (void)claim_check_rivals(name, task_find(task, KIND_PV, volume->handle), &task->error);
    const char *policy = claim_found_policy(task->driver, facts->claim, facts->class, NULL);

    return found_publish(task, facts, NULL, volume, FOUND_TO_SERVE, policy) < 0 ? -1 : 1;
}

int settle_abandoned(Task *task, const ClaimFacts *facts, json_object *pv)
{
    json_object *claim = facts->claim,
                *class = claim_was_tried_with(claim, facts->class) ? facts->class : NULL;
    const char *policy = claim_found_policy(task->driver, claim, facts->class, pv);
    g_autoptr(json_object) parameters = parameters_for_driver(class, claim);
    g_autoptr(GPtrArray) found = find_or_discard(task, facts, parameters, false);
    g_autoptr(json_object) kept = json_object_new_array();

    /* The PV of the claim's own name goes last, since it says that all is done. */
    for (guint i = found ? found->len : 0; i-- > 0;) {
        const RemoteVolume *volume = found->pdata[i];
        bool own = i == 0 && !pv && claim_goes_unserved(claim);

        json_append_text(kept, volume->handle);
        (void)found_publish(task, facts, pv, volume, own ? FOUND_TO_RECLAIM : FOUND_TO_SET_ASIDE, policy);
    }
    /* Also after a failure, since someone may tire of waiting and remove the finalizer. */
    GError *cause = task_take_error(task);

    (void)sweep_claim(task, claim, class, policy, cause ? NULL : kept);
    task_restore_error(task, cause);
    return task->error ? -1 : 0;
}
