/* From a pending claim to its volume and its PV. */
#include "provisioner/control/order.h"
#include "provisioner/control/parameters.h"
#include "provisioner/control/plan.h"
#include "provisioner/control/sweep.h"

#define LONGEST_RETRY_SECONDS 120
/* The snapshot controller needs a moment to pass a content's status on to its VolumeSnapshot. */
#define RELATED_DELAY_USEC (200 * G_TIME_SPAN_MILLISECOND)

static void notice(ControlLoop *loop, ObjectKind kind, json_object *before G_GNUC_UNUSED, json_object *after)
{
    if (kind == KIND_CLAIM && (claim_is_pending(loop->driver, after) || claim_is_marked(loop->driver, after)))
        loop_add_object(loop, after);
    else if (kind == KIND_CLASS && after)
        loop_replay(loop, KIND_CLAIM);
    else if (kind == KIND_CSI_NODE || (kind == KIND_CONTENT && !after))
        loop_retry(loop, RELATED_DELAY_USEC);
}

static void release(Task *task, json_object *claim)
{
    object_set_finalizer(claim, PROVISIONING, false);
    object_annotate(claim, PROVISIONING, NULL);
    (void)task_save(task, claim);
}

static void discard(Task *task, json_object *claim, json_object *class)
{
    g_autofree char *name = claim_volume_name(claim), *fingerprint = claim_fingerprint(claim, class);
    bool same_class = g_strcmp0(object_annotation(claim, PROVISIONING), fingerprint) == 0;
    g_autoptr(json_object) parameters = parameters_for_driver(same_class ? class : NULL, claim);

    task_warn_as(
        task, "ProvisioningCleanupFailed",
        "the claim keeps the finalizer " PROVISIONING " until the server is sure to have no volume %s", name);
    (void)controller_discard(task->csi, task_begin(task, "DeleteVolume"), name, parameters, &task->error);
    if (task_end(task) == 0)
        release(task, claim);
}

static void gather(Task *task, ClaimFacts *facts)
{
    const char *node = csi_optional(object_annotation(facts->claim, SELECTED_NODE));
    int kind = claim_source_kind(facts->claim);

    if (facts->has_topology) {
        facts->node = task_get(task, KIND_NODE, NULL, node);
        facts->csi_node = task_get(task, KIND_CSI_NODE, NULL, node);
        facts->segments = node ? NULL : task_segments(task);
    }
    if (kind < 0)
        return;
    facts->source =
        task_get(task, kind, object_namespace(facts->claim), json_text(claim_source(facts->claim), "name"));
    facts->source_backing =
        kind == KIND_CLAIM ? task_get(task, KIND_PV, NULL, json_text(facts->source, "spec", "volumeName"))
                           : task_get(task, KIND_CONTENT, NULL,
                                      json_text(facts->source, "status", "boundVolumeSnapshotContentName"));
}

/* The claim's mark is written with the version that was read, so a claim that has gone gets no volume. */
static int mark(Task *task, const ClaimFacts *facts)
{
    g_autofree char *fingerprint = claim_fingerprint(facts->claim, facts->class);

    if (facts->source) {
        object_set_finalizer(facts->source, source_finalizer(claim_source_kind(facts->claim)), true);
        (void)task_save(task, facts->source);
    }
    object_set_finalizer(facts->claim, PROVISIONING, true);
    object_annotate(facts->claim, PROVISIONING, fingerprint);
    return task_save(task, facts->claim);
}

/* `destroyed` is the count from before the volume was asked for. */
static int check_handle(Task *task, const VolumeOrder *order, int destroyed)
{
    const char *handle = pv_handle(order->pv);
    json_object *rival = claim_rival(order->request.name, task_find(task, KIND_PV, handle));

    if (rival)
        return grpc_fail(&task->error, GRPC_FAILED_PRECONDITION, "its volume %s belongs to PV %s", handle,
                         kube_name(rival));
    if (task->error || destroyed == g_atomic_int_get(&task->loop->control->destroyed))
        return task->error ? -1 : 0;
    /* A rival may have come to its end meanwhile, and the volume with it. */
    (void)controller_get(task->csi, task_begin(task, "ControllerGetVolume"), handle, &task->error);
    return task_end(task);
}

static void publish(Task *task, json_object *claim, VolumeOrder *order)
{
    json_object *now = task_get_subject(task, KIND_CLAIM);

    /* A claim that went meanwhile gets no PV, which under Retain would keep an empty volume for ever. */
    if (!claim_is_pending(task->driver, now) || g_strcmp0(object_uid(now), object_uid(claim)) != 0 ||
        task_create(task, KIND_PV, order->pv) < 0)
        return;
    task_event(task, "ProvisioningSucceeded", "Successfully provisioned volume %s", order->request.name);
    release(task, now);
}

static void create(Task *task, ClaimFacts *facts)
{
    g_auto(VolumeOrder) order = { 0 };

    gather(task, facts);
    if (task->error || volume_order_make(facts, &order, &task->error) < 0 || mark(task, facts) < 0)
        return;
    task_event(task, "Provisioning", "External provisioner is provisioning volume for claim \"%s\"",
               task->key);
    int destroyed = g_atomic_int_get(&task->loop->control->destroyed);
    const RemoteVolume *volume =
        controller_create(task->csi, task_begin(task, "CreateVolume"), order.request,
                          (const VolumeCapability *[]){ &order.capability, NULL }, &task->error);

    if (task_end(task) == 0 && volume_order_fulfil(&order, volume, &task->error) == 0 &&
        check_handle(task, &order, destroyed) == 0)
        publish(task, facts->claim, &order);
}

static void after_failure(Task *task, const ClaimFacts *facts)
{
    if (g_error_matches(task->error, GRPC_ERROR, GRPC_INVALID_ARGUMENT))
        task->again_usec = LONGEST_RETRY_SECONDS * G_TIME_SPAN_SECOND;
    if (!g_error_matches(task->error, GRPC_ERROR, GRPC_RESOURCE_EXHAUSTED) || !facts->has_topology)
        return;
    GError *cause = task_take_error(task);

    /* That has the scheduler choose again. */
    object_annotate(facts->claim, SELECTED_NODE, NULL);
    (void)task_save(task, facts->claim);
    task_restore_error(task, cause);
}

static void run(Task *task)
{
    ClaimFacts facts = { task->driver, task->csi->driver->volumes->topology,
                         task_get_subject(task, KIND_CLAIM) };

    if (!claim_is_pending(task->driver, facts.claim) && !claim_is_marked(task->driver, facts.claim))
        return;
    g_autofree char *name = claim_volume_name(facts.claim);
    json_object *pv = task_get(task, KIND_PV, NULL, name);

    facts.class = pv ? NULL : task_get(task, KIND_CLASS, NULL, claim_class_name(facts.claim));
    if (task->error)
        return;
    if (!pv && claim_is_marked(task->driver, facts.claim))
        sweep_doubt(task, name);
    switch (claim_decide(task->driver, facts.claim, facts.class, pv)) {
    case CLAIM_WAIT:
        break;
    case CLAIM_RELEASE:
        release(task, facts.claim);
        break;
    case CLAIM_DISCARD:
        discard(task, facts.claim, facts.class);
        break;
    case CLAIM_CREATE:
        task_warn_as(task, "ProvisioningFailed", "failed to provision volume with StorageClass \"%s\"",
                     claim_class_name(facts.claim) ?: "");
        create(task, &facts);
        after_failure(task, &facts);
        break;
    }
}

const ControlLoopType provision_loop = { ROLE_PROVISIONER, notice, run, 8, LONGEST_RETRY_SECONDS };
