/* Grows a volume on the server, and hands the rest to the kubelet through the claim's status. */
#include "lib/base/text.h"
#include "provisioner/control/plan.h"
#include "provisioner/control/task.h"

#define LONGEST_RETRY_SECONDS 120
#define RESIZING "Resizing"
/* An earlier driver may have left it on a claim, and the kubelet would skip its part. */
#define NO_NODE_EXPANSION "volume.kubernetes.io/node-expansion-not-required"

static void notice(ControlLoop *loop, ObjectKind kind, json_object *before, json_object *after)
{
    const Watch *watches = loop->control->watches;

    if (kind == KIND_CLAIM) {
        json_object *claim = claim_wants_growth(after) ? after : before;

        if (claim_wants_growth(claim) &&
            kube_cache_contains(watches[KIND_PV].cache, json_text(claim, "spec", "volumeName") ?: ""))
            loop_add_object(loop, claim);
    } else if (kind == KIND_PV && json_text(after, "spec", "claimRef", "name")) {
        g_autofree char *key = g_strjoin("/", json_text(after, "spec", "claimRef", "namespace") ?: "",
                                         json_text(after, "spec", "claimRef", "name"), NULL);
        g_autoptr(json_object) claim = kube_cache_get(watches[KIND_CLAIM].cache, key);

        if (claim_wants_growth(claim) || object_annotation(after, PRE_RESIZE_CAPACITY))
            loop_add(loop, key, 0);
    }
}

/* Without a message it removes the condition. One that stays keeps its time. */
static void set_condition(json_object *status, const char *type, const char *message)
{
    json_object *conditions = json_at(status, "conditions"), *condition = json_find(conditions, type, "type");
    g_autofree char *now = text_time(g_get_real_time());

    for (size_t i = 0; !message && i < json_length(conditions); i++)
        if (json_object_array_get_idx(conditions, i) == condition)
            (void)json_object_array_del_idx(conditions, i, 1);
    if (!message)
        return;
    if (!condition) {
        condition = json_append(json_list(status, "conditions"));
        json_set_text(condition, "type", type);
        json_set_text(condition, "status", "True");
        json_set_text(condition, "lastTransitionTime", now);
    }
    json_set_text(condition, "message", csi_optional(message));
}

static void set_state(json_object *status, const char *state)
{
    json_set_text(json_child(status, "allocatedResourceStatuses"), "storage", state);
}

static void record_failure(Task *task, json_object *claim)
{
    json_object *status = json_at(claim, "status");
    GError *failure = task_take_error(task);

    if (failure->code == GRPC_INVALID_ARGUMENT || failure->code == GRPC_NOT_FOUND ||
        failure->code == GRPC_OUT_OF_RANGE) {
        set_state(status, "ControllerResizeInfeasible");
        task->again_usec = LONGEST_RETRY_SECONDS * G_TIME_SPAN_SECOND;
    }
    if (failure_is_final(failure))
        set_condition(status, RESIZE_ERROR, failure->message);
    (void)task_save(task, claim);
    task_restore_error(task, failure);
}

/* Every volume needs the node's part: also for a raw device, its kernel has to read the size again. */
static void record_growth(Task *task, json_object *claim, uint64_t size)
{
    json_object *status = json_at(claim, "status");
    json_object *pv = task_get(task, KIND_PV, NULL, json_text(claim, "spec", "volumeName"));

    if (!reference_matches(json_at(pv, "spec", "claimRef"), claim))
        return;
    if (!object_annotation(pv, PRE_RESIZE_CAPACITY))
        object_annotate(pv, PRE_RESIZE_CAPACITY, json_text(pv, "spec", "capacity", "storage"));
    storage_set(json_at(pv, "spec", "capacity"), size);
    set_state(status, "NodeResizePending");
    object_annotate(claim, NO_NODE_EXPANSION, NULL);
    set_condition(status, RESIZE_NODE_PENDING,
                  "The volume has grown. Its filesystem follows on the node, once a pod uses it.");
    if (task_save(task, pv) == 0 && task_save(task, claim) == 0)
        task_event(task, "FileSystemResizeRequired", "Require file system resize of volume on node");
}

static void expand(Task *task, json_object *claim, json_object *pv, uint64_t target)
{
    json_object *status = json_at(claim, "status");
    VolumeCapability capability = pv_capability(pv);
    uint64_t size = 0;

    task_warn_as(task, "VolumeResizeFailed", "cannot grow the volume %s", kube_name(pv));
    set_state(status, RESIZE_IN_PROGRESS);
    storage_set(json_child(status, "allocatedResources"), target);
    set_condition(status, RESIZE_ERROR, NULL);
    set_condition(status, RESIZE_NODE_PENDING, NULL);
    set_condition(status, RESIZING, "");
    if (task_save(task, claim) < 0)
        return;
    task_event(task, RESIZING, "External resizer is resizing volume %s", kube_name(pv));
    (void)controller_expand(task->csi, task_begin(task, "ControllerExpandVolume"), pv_handle(pv),
                            &(SizeRange){ target }, &capability, &size, &task->error);
    if (task_end(task) < 0)
        record_failure(task, claim);
    else
        record_growth(task, claim, size);
}

static void run(Task *task)
{
    json_object *claim = task_get_subject(task, KIND_CLAIM);
    json_object *pv = task_get(task, KIND_PV, NULL, json_text(claim, "spec", "volumeName"));
    uint64_t target = 0;
    ResizeStep step = task_owns(task, pv) ? resize_decide(task->driver, claim, pv, &target) : RESIZE_WAIT;

    if (step == RESIZE_EXPAND) {
        expand(task, claim, pv, target);
    } else if (step == RESIZE_TIDY) {
        object_annotate(pv, PRE_RESIZE_CAPACITY, NULL);
        (void)task_save(task, pv);
    } else if (claim_wants_growth(claim) && storage_bytes(json_at(claim, "spec", "resources", "requests")) >
                                                storage_bytes(json_at(pv, "spec", "capacity"))) {
        /* A node that gives up on the earlier size changes nothing that the cache keeps. */
        task->again_usec = LONGEST_RETRY_SECONDS * G_TIME_SPAN_SECOND;
    }
}

const ControlLoopType resize_loop = { ROLE_RESIZER, notice, run, 4, LONGEST_RETRY_SECONDS };
