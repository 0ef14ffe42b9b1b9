/* The controller's loops for a driver whose volumes are on the nodes. */
#include "provisioner/control/route.h"

#include "lib/base/text.h"
#include "provisioner/control/plan.h"
#include "provisioner/control/task.h"

#define LONGEST_RETRY_SECONDS 15
/* A node that has turned a claim down needs a moment to publish its room. */
#define REFUSAL_DELAY_USEC G_TIME_SPAN_SECOND

#define key_of(task) control_label((task)->loop->control)

static void notice_claim(ControlLoop *loop, ObjectKind kind, json_object *before, json_object *after)
{
    const Watch *watches = loop->control->watches;
    json_object *reference = json_at(after, "spec", "claimRef");
    bool refused = object_annotation(before, SELECTED_NODE) && !object_annotation(after, SELECTED_NODE);
    g_autofree char *key =
        kind == KIND_CLAIM && after ? kube_cache_key(after)
        : kind == KIND_PV && reference
            ? g_strjoin("/", json_text(reference, "namespace") ?: "", json_text(reference, "name"), NULL)
            : NULL;

    if (kind == KIND_CLAIM && key &&
        (claim_may_bind(after) || claim_is_marked(loop->driver, after) ||
         kube_cache_contains(watches[KIND_PV].cache, json_text(after, "spec", "volumeName") ?: "")))
        loop_add(loop, key, refused ? REFUSAL_DELAY_USEC : 0);
    else if (kind == KIND_PV && key && kube_cache_contains(watches[KIND_CLAIM].cache, key))
        loop_add(loop, key, 0);
    else if ((kind == KIND_CLASS && after) || ((kind == KIND_NODE || kind == KIND_CSI_NODE) && !after))
        loop_replay(loop, KIND_CLAIM);
    else if (kind == KIND_CONTENT || kind == KIND_NODE || kind == KIND_CSI_NODE)
        loop_retry(loop, 0, true);
}

/* NULL if no Node has that value. */
static const char *node_with(Task *task, const char *value)
{
    json_object *nodes = value ? task_find(task, KIND_NODE, value) : NULL;

    return json_length(nodes) > 0 ? kube_name(json_object_array_get_idx(nodes, 0)) : NULL;
}

/* The scheduler does not know that a copy can only be made beside its source. */
static const char *node_of_source(Task *task, json_object *claim)
{
    int kind = claim_source_kind(claim);
    const char *name = json_text(claim_source(claim), "name");
    json_object *source = task_get(task, kind, object_namespace(claim), name);
    json_object *backing = kind == KIND_CLAIM
                               ? task_get(task, KIND_PV, NULL, json_text(source, "spec", "volumeName"))
                               : task_get(task, KIND_CONTENT, NULL,
                                          json_text(source, "status", "boundVolumeSnapshotContentName"));
    const char *node = node_with(task, object_label(backing, key_of(task)));

    if (!node && !task->error)
        (void)grpc_fail(&task->error, GRPC_FAILED_PRECONDITION, "the %s %s, which it is to be made from, %s",
                        object_kinds[kind].name, name,
                        !source    ? "does not exist"
                        : !backing ? "is not ready"
                                   : "is in no pool of any node");
    return node;
}

/* A Node keeps its label, and the room that was published for it, when its agent has gone. */
static json_object *served_nodes(Task *task)
{
    g_autoptr(GHashTable) registered = g_hash_table_new(g_str_hash, g_str_equal);
    json_object *nodes = json_object_new_array();

    json_each (csi_node, task_find(task, KIND_CSI_NODE, NULL))
        g_hash_table_add(registered, (char *)kube_name(csi_node));
    json_each (node, task_find(task, KIND_NODE, NULL))
        if (g_hash_table_contains(registered, kube_name(node)))
            (void)json_object_array_add(nodes, json_object_get(node));
    return nodes;
}

static const char *node_with_room(Task *task, json_object *claim, json_object *class)
{
    g_autofree char *labels = g_strconcat(CAPACITY_DRIVER_LABEL "=", task->driver, NULL);
    json_object *capacities = task_list(task, KIND_CAPACITY, NULL, labels);
    g_autoptr(json_object) nodes = served_nodes(task);
    uint64_t most = 0;
    const char *node =
        route_choose_node(key_of(task), claim, class, capacities, nodes, g_random_double(), &most);
    g_autofree char *room = text_size(most),
                    *size = text_size(storage_bytes(json_at(claim, "spec", "resources", "requests")));

    if (node || task->error)
        return node;
    if (json_find(capacities, kube_name(class), "storageClassName"))
        (void)grpc_fail(&task->error, GRPC_RESOURCE_EXHAUSTED,
                        "no node has room for %s; the most that one has is %s", size, room);
    else
        (void)grpc_fail(&task->error, GRPC_RESOURCE_EXHAUSTED,
                        "no node has the pool that the class names in its parameter \"pool\"");
    return NULL;
}

static void route_pending(Task *task, json_object *claim)
{
    json_object *class = task_get(task, KIND_CLASS, NULL, claim_class_name(claim));
    g_autofree char *selected = g_strdup(csi_optional(object_annotation(claim, SELECTED_NODE)));
    const char *name = selected;

    if (!text_equal(json_text(class, "provisioner"), task->driver) ||
        (claim_source(claim) && claim_source_kind(claim) < 0))
        return;
    task_warn_as(task, "ProvisioningFailed", "failed to provision volume with StorageClass \"%s\"",
                 kube_name(class));
    if (claim_source(claim))
        name = node_of_source(task, claim);
    else if (!name && claim_is_pending(task->driver, claim) &&
             !text_equal(json_text(class, "volumeBindingMode"), "WaitForFirstConsumer"))
        name = node_with_room(task, claim, class);
    const char *value = csi_node_entry(task_get(task, KIND_CSI_NODE, NULL, name), task->driver)
                            ? object_label(task_get(task, KIND_NODE, NULL, name), key_of(task))
                            : NULL;

    if (task->error || !name)
        return;
    /* Without its selected node, the claim goes back to the scheduler. */
    object_annotate(claim, SELECTED_NODE, value ? name : NULL);
    object_set_label(claim, key_of(task), value);
    if (task_save(task, claim) == 0 && !value)
        (void)grpc_fail(&task->error, GRPC_RESOURCE_EXHAUSTED,
                        "no agent has registered %s on the selected node %s", task->driver, name);
}

static void run_claim(Task *task)
{
    json_object *claim = task_get_subject(task, KIND_CLAIM);

    if (claim_is_marked(task->driver, claim)) {
        /* Only the node that may have made its volume can hand it on. If that has gone, the volume is held
         * there. */
        if (node_with(task, object_label(claim, key_of(task))) || task->error)
            return;
        object_set_finalizer(claim, PROVISIONING, false);
        object_annotate(claim, PROVISIONING, NULL);
        (void)task_save(task, claim);
    }
    if (claim && claim_may_bind(claim)) {
        route_pending(task, claim);
        return;
    }
    json_object *pv = claim_wants_growth(claim)
                          ? task_get(task, KIND_PV, NULL, json_text(claim, "spec", "volumeName"))
                          : NULL;

    if (pv_is_of(pv, task->driver)) {
        object_set_label(claim, key_of(task), route_of_volume(key_of(task), pv));
        (void)task_save(task, claim);
    }
}

static void add_all(ControlLoop *loop, ObjectKind kind, const char *handle)
{
    g_autoptr(json_object) twins = kube_cache_find(loop->control->watches[kind].cache, handle ?: "");

    json_each (twin, twins)
        loop_add_object(loop, twin);
}

/* Then the steps that touch no data are the controller's. */
static bool is_stranded(Task *task, json_object *object)
{
    return !node_with(task, object_label(object, key_of(task))) && !task->error;
}

/* A PV that an agent has made, and that is in service, needs no turn. */
static void notice_volume(ControlLoop *loop, ObjectKind kind, json_object *before, json_object *after)
{
    if (kind == KIND_NODE && !after)
        loop_replay(loop, KIND_PV);
    if (kind != KIND_PV)
        return;
    g_autoptr(json_object) twins =
        kube_cache_find(loop->control->watches[kind].cache, pv_handle(after ?: before) ?: "");

    json_each (pv, twins)
        if (!object_label(pv, control_label(loop->control)) || object_annotation(pv, UNSHARED) ||
            reclaim_decide(loop->driver, pv) == RECLAIM_DESTROY ||
            reclaim_decide(loop->driver, pv) == RECLAIM_UNPROTECT)
            loop_add_object(loop, pv);
}

static void run_volume(Task *task)
{
    json_object *pv = task_get_subject(task, KIND_PV);

    if (!pv_is_of(pv, task->driver))
        return;
    bool due = reclaim_decide(task->driver, pv) == RECLAIM_DESTROY;
    g_autofree char *obstacle =
        due ? reclaim_obstacle(task->driver, pv, NULL, NULL, task_find(task, KIND_PV, pv_handle(pv) ?: ""))
            : NULL;

    object_set_label(pv, key_of(task), route_of_volume(key_of(task), pv));
    object_annotate(pv, UNSHARED, due && !obstacle ? object_uid(pv) : NULL);
    bool stranded = is_stranded(task, pv);

    if (stranded && reclaim_decide(task->driver, pv) == RECLAIM_UNPROTECT)
        object_set_finalizer(pv, PV_FINALIZER, false);
    task_warn_as(task, "VolumeFailedDelete", "the volume is not deleted");
    if (task_save(task, pv) == 0 && (obstacle || (due && stranded)))
        (void)grpc_fail(&task->error, GRPC_FAILED_PRECONDITION, "%s",
                        obstacle
                            ?: "its node is not in the cluster. If its disks are gone for good, set the "
                               "PV's policy to Retain, and delete the PV");
}

static void notice_content(ControlLoop *loop, ObjectKind kind, json_object *before, json_object *after)
{
    const char *key = control_label(loop->control);

    if (kind == KIND_CONTENT && after)
        loop_add_object(loop, after);
    if (kind == KIND_CONTENT)
        add_all(loop, kind, content_handle(after ?: before));
    /* The disks have moved, and the snapshots on them too. */
    else if ((kind == KIND_PV && object_annotation(after, RECOVERED) &&
              !text_equal(object_label(before, key), object_label(after, key))) ||
             (kind == KIND_NODE && !after))
        loop_replay(loop, KIND_CONTENT);
}

/* The label of a PV on the same storage. Its source, if that still has a PV, is the quickest to find. */
static const char *route_of_content(Task *task, json_object *content)
{
    const char *source = json_text(content, "spec", "source", "volumeHandle"),
               *handle = source ?: content_handle(content);
    json_object *pvs = source ? task_find(task, KIND_PV, source) : NULL;
    const char *present = object_label(content, key_of(task));
    bool exact = json_length(pvs) > 0;
    const char *found = NULL;

    /* Nodes that were cloned from one image have storage of the same name, so only a move changes the label.
     */
    json_each (pv, exact ? pvs : task_find(task, KIND_PV, NULL)) {
        const char *value = object_label(pv, key_of(task));

        if (!value || !route_handles_are_akin(handle, pv_handle(pv)))
            continue;
        if (text_equal(value, present))
            return present;
        if (exact || !present || object_annotation(pv, RECOVERED))
            found = value;
    }
    return found ?: present;
}

static void run_content(Task *task)
{
    json_object *content = task_get_subject(task, KIND_CONTENT);

    if (!text_equal(json_text(content, "spec", "driver"), task->driver))
        return;
    bool due = content_decide(task->driver, content) == CONTENT_DESTROY;
    json_object *rival =
        due ? content_rival(task->driver, content, task_find(task, KIND_CONTENT, content_handle(content)))
            : NULL;
    g_autofree char *value = g_strdup(route_of_content(task, content));

    object_set_label(content, key_of(task), value);
    object_annotate(content, UNSHARED, due && !rival ? object_uid(content) : NULL);
    bool stranded = is_stranded(task, content);

    if (stranded && content_decide(task->driver, content) == CONTENT_RELEASE) {
        object_set_finalizer(content, CONTENT_FINALIZER, false);
        (void)task_save(task, content);
        return;
    }
    task_warn_as(task, due ? "SnapshotDeleteError" : "SnapshotContentCheckandUpdateFailed",
                 "the snapshot is not served");
    if (task_save(task, content) < 0)
        return;
    if (rival)
        (void)content_refuse_for(content, rival, &task->error);
    else if (!value)
        (void)grpc_fail(
            &task->error, GRPC_FAILED_PRECONDITION,
            "no PV shows which node has it. To say so: kubectl label volumesnapshotcontent %s %s=NODE",
            task->key, key_of(task));
    else if (due && stranded)
        (void)grpc_fail(&task->error, GRPC_FAILED_PRECONDITION,
                        "its node is not in the cluster. If its disks are gone for good, set the content's "
                        "deletionPolicy to Retain");
}

const ControlLoopType claim_route_loop = { ROLE_PROVISIONER, notice_claim, run_claim, 16,
                                           LONGEST_RETRY_SECONDS };
const ControlLoopType volume_route_loop = { ROLE_PROVISIONER, notice_volume, run_volume, 8, 120 };
const ControlLoopType content_route_loop = { ROLE_PROVISIONER, notice_content, run_content, 4, 120 };
