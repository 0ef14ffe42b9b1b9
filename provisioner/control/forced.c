/* Has a claim's name swept if someone else has removed our finalizer from it. The claim may be gone by then,
 * so a key is the claim itself, as the cache had it, in JSON. */
#include "provisioner/control/plan.h"
#include "provisioner/control/sweep.h"

static void notice(ControlLoop *loop, ObjectKind kind, json_object *before, json_object *after)
{
    if (kind != KIND_CLAIM || !object_annotation(before, PROVISIONING) ||
        reference_matches(json_at(before, "metadata"), after))
        return;
    /* Most claims leave the cache because they have been served. */
    if (object_is_deleted(before) || !object_has_finalizer(before, PROVISIONING))
        loop_add(loop, json_format(before), 0);
}

static void run(Task *task)
{
    g_autoptr(json_object) last = json_parse(task->key, strlen(task->key), NULL);
    g_autofree char *name = claim_volume_name(last);
    json_object *claim = task_get(task, KIND_CLAIM, object_namespace(last), kube_name(last));
    json_object *pv = task_get(task, KIND_PV, NULL, name);
    json_object *class = task_get(task, KIND_CLASS, NULL, claim_class_name(last));

    if (reference_matches(json_at(last, "metadata"), claim)) {
        object_annotate(claim, PROVISIONING, object_annotation(last, PROVISIONING));
    } else {
        claim = last;
        json_set_text(json_at(claim, "metadata"), "deletionTimestamp", "gone");
    }
    /* guard: forced-only-unsettled */
    if (!claim_has_open_attempt(task->driver, claim, pv) || sweep_has(task, name))
        return;
    (void)sweep_claim(task, claim, claim_was_tried_with(claim, class) ? class : NULL,
                      claim_found_policy(task->driver, claim, class, pv), NULL);
}

const ControlLoopType forced_claim_loop = { ROLE_PROVISIONER, notice, run, 1, 120 };
