/* From a pending claim to its volume and its PV. */
#include "provisioner/control/order.h"
#include "provisioner/control/settle.h"
#include "provisioner/control/sweep.h"

#define LONGEST_RETRY_SECONDS 120
/* The snapshot controller needs a moment to pass a content's status on to its VolumeSnapshot. */
#define RELATED_DELAY_USEC (200 * G_TIME_SPAN_MILLISECOND)

/* A failed turn sets and removes the mark, which must not cut its own back-off short. */
static bool is_news(json_object *before, json_object *after)
{
    g_autoptr(json_object) changes = before ? json_difference(before, after) : NULL;

    return !before || json_at(changes, "spec") || json_at(changes, "status") ||
           g_strcmp0(object_uid(before), object_uid(after)) != 0 || object_is_deleted(after) ||
           g_strcmp0(object_annotation(before, SELECTED_NODE), object_annotation(after, SELECTED_NODE)) != 0;
}

static void notice(ControlLoop *loop, ObjectKind kind, json_object *before, json_object *after)
{
    bool pending = kind == KIND_CLAIM && claim_is_pending(loop->driver, after);

    if (pending ? is_news(before, after) || !claim_is_pending(loop->driver, before)
                : kind == KIND_CLAIM && claim_is_marked(loop->driver, after))
        loop_add_object(loop, after);
    else if (kind == KIND_CLASS && after)
        loop_replay(loop, KIND_CLAIM);
    else if (kind == KIND_CSI_NODE || (kind == KIND_CONTENT && json_flag(after, "status", "readyToUse")))
        loop_retry(loop, RELATED_DELAY_USEC, false);
}

/* `pv` is the claim's own, or NULL. */
static void release(Task *task, json_object *claim, json_object *pv)
{
    /* An attempt that went elsewhere may yet make a second volume. */
    if (object_annotation(pv, RETRIED) && claim_has_moved(claim))
        (void)sweep_pv(task, pv, false, claim_has_changed_class(claim));
    object_set_finalizer(claim, PROVISIONING, false);
    object_annotate(claim, PROVISIONING, NULL);
    (void)task_save(task, claim);
}

static void gather_places(Task *task, ClaimFacts *facts)
{
    const char *node = csi_optional(object_annotation(facts->claim, SELECTED_NODE));

    facts->node = task_get(task, KIND_NODE, NULL, node);
    facts->csi_node = task_get(task, KIND_CSI_NODE, NULL, node);
    facts->segments = node ? NULL : task_segments(task);
}

static void gather_source(Task *task, ClaimFacts *facts)
{
    int kind = claim_source_kind(facts->claim);

    facts->takes_source = kind == KIND_CLAIM
                              ? task->csi->driver->volumes->clones
                              : kind == KIND_SNAPSHOT && task->loop->control->options.snapshots;
    if (!facts->takes_source)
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
    g_autofree char *fingerprint = claim_fingerprint(task->driver, facts->claim, facts->class, facts->places);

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

    (void)claim_check_rivals(order->request.name, task_find(task, KIND_PV, handle), &task->error);
    if (task->error || destroyed == g_atomic_int_get(&task->loop->control->destroyed))
        return task->error ? -1 : 0;
    /* A rival may have come to its end meanwhile, and the volume with it. */
    (void)controller_get(task->csi, task_begin(task, "ControllerGetVolume"), handle, &task->error);
    return task_end(task);
}

static void publish(Task *task, json_object *claim, VolumeOrder *order)
{
    json_object *now = task_get_subject(task, KIND_CLAIM);

    if (g_strcmp0(object_uid(now), object_uid(claim)) != 0)
        now = NULL;
    const char *other = csi_optional(json_text(now, "spec", "volumeName"));

    /* The volume may be older than this attempt. The claim's next turn settles it. */
    /* guard: publish-not-for-bound-claim */
    if (other && !g_str_equal(other, order->request.name) && claim_is_marked(task->driver, now))
        return;
    /* A claim that has gone meanwhile gets its PV too, whose policy says what becomes of the volume. */
    if (claim_has_had_volume(now) || task_create(task, KIND_PV, order->pv) < 0)
        return;
    task_event(task, "ProvisioningSucceeded", "Successfully provisioned volume %s", order->request.name);
    if (claim_is_pending(task->driver, now))
        release(task, now, order->pv);
}

static int claim_had(void *data, const char *handle, GError **error)
{
    Task *task = data;
    json_object *twins = task_find(task, KIND_PV, handle);
    g_autoptr(GError) cause = task_take_error(task);
    bool had = false;

    if (cause)
        return grpc_fail(error, GRPC_UNAVAILABLE, "%s", cause->message);
    json_each (twin, twins) {
        json_object *reference = json_at(twin, "spec", "claimRef");
        g_autofree char *claim =
            g_strjoin("/", json_text(reference, "namespace") ?: "", json_text(reference, "name"), NULL);

        /* guard: create-not-anothers-volume */
        if (reference && !g_str_equal(claim, task->key))
            return grpc_fail(
                error, GRPC_ALREADY_EXISTS,
                "its volume would be %s, which PV %s keeps for the claim %s: give this claim another name",
                handle, kube_name(twin), claim);
        had |= reference != NULL;
    }
    return had;
}

/* Returns whether the server has refused it, and so has made nothing. */
static bool create(Task *task, ClaimFacts *facts)
{
    g_auto(VolumeOrder) order = { 0 };

    gather_source(task, facts);
    if (task->error || volume_order_make(facts, &order, &task->error) < 0)
        return false;
    if (claim_is_marked(task->driver, facts->claim))
        object_note_retry(order.pv);
    if (mark(task, facts) < 0)
        return false;
    task_event(task, "Provisioning", "External provisioner is provisioning volume for claim \"%s\"",
               task->key);
    order.request.claim_had = claim_had;
    order.request.claim_data = task;
    order.request.pv = order.pv;
    int destroyed = g_atomic_int_get(&task->loop->control->destroyed);
    const RemoteVolume *volume =
        controller_create(task->csi, task_begin(task, "CreateVolume"), order.request,
                          (const VolumeCapability *[]){ &order.capability, NULL }, &task->error);

    if (task_end(task) < 0)
        return failure_is_final(task->error);
    if (volume_order_fulfil(&order, volume, &task->error) == 0 && check_handle(task, &order, destroyed) == 0)
        publish(task, facts->claim, &order);
    return false;
}

static void attempt(Task *task, ClaimFacts *facts)
{
    bool is_first = !claim_is_marked(task->driver, facts->claim), refused = create(task, facts);
    GError *cause = task_take_error(task);

    if (g_error_matches(cause, GRPC_ERROR, GRPC_INVALID_ARGUMENT))
        task->again_usec = LONGEST_RETRY_SECONDS * G_TIME_SPAN_SECOND;
    /* That has the scheduler choose again. A copy that is made on its source's node can go nowhere else. */
    if (g_error_matches(cause, GRPC_ERROR, GRPC_RESOURCE_EXHAUSTED) && facts->has_topology &&
        !(control_is_agent(task->loop->control) && facts->source))
        object_annotate(facts->claim, SELECTED_NODE, NULL);
    /* The mark stays only if this attempt or an earlier one may have made something. */
    if (refused && is_first)
        release(task, facts->claim, NULL);
    else if (cause && cause->domain == GRPC_ERROR)
        (void)task_save(task, facts->claim);
    task_restore_error(task, cause);
}

static void run(Task *task)
{
    ClaimFacts facts = { task->driver, task->csi->driver->volumes->topology,
                         .claim = task_get_subject(task, KIND_CLAIM) };
    const char *node = task->loop->control->options.node_name;

    if ((!claim_is_pending(task->driver, facts.claim) && !claim_is_marked(task->driver, facts.claim)) ||
        !task_owns(task, facts.claim))
        return;
    g_autofree char *name = claim_volume_name(facts.claim);
    json_object *pv = task_get(task, KIND_PV, NULL, name);

    facts.class =
        pv_is_of(pv, task->driver) ? NULL : task_get(task, KIND_CLASS, NULL, claim_class_name(facts.claim));
    bool elsewhere = node && g_strcmp0(object_annotation(facts.claim, SELECTED_NODE), node) != 0;

    if (facts.has_topology && !pv && !elsewhere && claim_is_pending(task->driver, facts.claim))
        gather_places(task, &facts);
    g_autofree char *places = elsewhere ? NULL : claim_places(&facts);

    facts.places = places;
    ClaimStep step = claim_decide(task->driver, facts.claim, facts.class, places, pv);

    if (elsewhere)
        step = claim_decide_elsewhere(task->driver, facts.claim, step);
    if (task->error || step == CLAIM_WAIT)
        return;
    if (step == CLAIM_SETTLE)
        task_warn_as(task, "ProvisioningCleanupFailed",
                     "the claim keeps the finalizer " PROVISIONING
                     " until it is known what the server has of "
                     "the volume %s",
                     name);
    else if (step != CLAIM_RELEASE)
        task_warn_as(task, "ProvisioningFailed", "failed to provision volume with StorageClass \"%s\"",
                     claim_class_name(facts.claim) ?: "");
    /* A claim that a move has served is released when it has been bound. */
    if (step == CLAIM_CREATE || (step == CLAIM_MOVE && settle_move(task, &facts) == 0))
        attempt(task, &facts);
    else if (step == CLAIM_RELEASE || (step == CLAIM_HAND_ON && settle_move(task, &facts) == 0) ||
             (step == CLAIM_SETTLE && settle_abandoned(task, &facts, pv) == 0))
        release(task, facts.claim, step == CLAIM_RELEASE ? pv : NULL);
}

const ControlLoopType provision_loop = { ROLE_PROVISIONER, notice,    run, 32, LONGEST_RETRY_SECONDS, NULL,
                                         claim_class_name, KIND_CLAIM };
