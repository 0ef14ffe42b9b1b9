/* Tells the scheduler the room in each topology segment, for each class that binds late. The objects have the
 * stock provisioner's labels, so either program keeps up those of the other. An agent tells its own node's
 * room, and for every class, since the controller chooses a node by it for those that bind at once. */
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "provisioner/control/parameters.h"
#include "provisioner/control/task.h"

#define KEY "capacity"
#define MANAGER_LABEL "csi.storage.k8s.io/managed-by"
#define MANAGER "external-provisioner"
/* One turn serves a burst of changes. */
#define CLASS_DELAY_USEC (100 * G_TIME_SPAN_MILLISECOND)
#define VOLUME_DELAY_USEC (2 * G_TIME_SPAN_SECOND)

static void notice(ControlLoop *loop, ObjectKind kind, json_object *before, json_object *after)
{
    if (kind == KIND_CLASS || kind == KIND_CSI_NODE)
        loop_add(loop, KEY, CLASS_DELAY_USEC);
    else if (kind == KIND_NODE ||
             (kind == KIND_PV && !control_is_agent(loop->control) &&
              !json_object_equal(json_at(before, "spec", "capacity"), json_at(after, "spec", "capacity"))))
        loop_add(loop, KEY, VOLUME_DELAY_USEC);
}

static json_object *new_capacity(const Task *task, json_object *class, json_object *segment)
{
    const Control *control = task->loop->control;
    json_object *object = object_new(KIND_CAPACITY), *metadata = json_child(object, "metadata");

    json_set_text(metadata, "generateName", "csisc-");
    json_set_text(metadata, "namespace", control->options.namespace);
    json_set_text(json_child(metadata, "labels"), CAPACITY_DRIVER_LABEL, task->driver);
    json_set_text(json_child(metadata, "labels"), MANAGER_LABEL, MANAGER);
    if (control_is_agent(control))
        object_set_label(object, control_label(control), control->options.node_value);
    json_set_text(object, "storageClassName", kube_name(class));
    json_set(json_child(object, "nodeTopology"), "matchLabels", json_copy(segment));
    return object;
}

/* Removes it from the list, and returns it. The task keeps it. */
static json_object *take_match(json_object *existing, json_object *class, json_object *segment)
{
    for (size_t i = 0; i < json_length(existing); i++) {
        json_object *object = json_object_array_get_idx(existing, i);

        if (text_equal(json_text(object, "storageClassName"), kube_name(class)) &&
            json_object_equal(json_at(object, "nodeTopology", "matchLabels"), segment)) {
            (void)json_object_array_del_idx(existing, i, 1);
            return object;
        }
    }
    return NULL;
}

/* With the CSIDriver or the Node as their owner they outlast any pod, and go with the driver or the node. */
static void describe(json_object *object, uint64_t bytes, json_object *parent)
{
    g_autofree char *quantity = format_quantity(MIN(bytes, INT64_MAX));
    uint64_t known = 0;

    if (parse_quantity(json_text(object, "capacity") ?: "", &known, NULL) < 0 || known != bytes)
        json_set_text(object, "capacity", quantity);
    json_unset(object, "maximumVolumeSize");
    if (!parent)
        return;
    json_object *metadata = json_at(object, "metadata"), *owner = json_object_new_object();

    json_set_text(owner, "apiVersion", json_text(parent, "apiVersion"));
    json_set_text(owner, "kind", json_text(parent, "kind"));
    json_set_text(owner, "name", kube_name(parent));
    json_set_text(owner, "uid", object_uid(parent));
    json_unset(metadata, "ownerReferences");
    (void)json_object_array_add(json_list(metadata, "ownerReferences"), owner);
}

/* If the server does not say, the last figure stays. */
static void refresh(Task *task, json_object *existing, json_object *class, json_object *segment,
                    json_object *owner)
{
    bool in_agent = control_is_agent(task->loop->control);
    g_autoptr(json_object) parameters =
        in_agent ? json_copy(json_at(class, "parameters")) : parameters_for_driver(class, NULL);
    json_object *object = take_match(existing, class, segment);
    g_autoptr(json_object) fresh = object ? NULL : new_capacity(task, class, segment);
    uint64_t bytes = 0;

    (void)controller_capacity(task->csi, task_begin(task, "GetCapacity"),
                              (const VolumeCapability *[]){ NULL }, parameters, segment, &bytes,
                              &task->error);
    bool absent = in_agent && g_error_matches(task->error, GRPC_ERROR, GRPC_NOT_FOUND);

    if (absent)
        g_clear_error(&task->error);
    if (task_end(task) < 0)
        return;
    if (absent) {
        if (object)
            (void)task_delete(task, object);
        return;
    }
    describe(object ?: fresh, bytes, owner);
    (void)(object ? task_save(task, object) : task_create(task, KIND_CAPACITY, fresh));
}

static void publish(Task *task, json_object *segments, json_object *owner)
{
    const Control *control = task->loop->control;
    bool in_agent = control_is_agent(control), has_topology = task->csi->driver->volumes->topology;
    g_autofree char *labels = g_strdup_printf(CAPACITY_DRIVER_LABEL "=%s,%s=%s", task->driver,
                                              in_agent ? control_label(control) : MANAGER_LABEL,
                                              in_agent ? control->options.node_value : MANAGER);
    json_object *classes = task_find(task, KIND_CLASS, NULL);
    json_object *existing = task_list(task, KIND_CAPACITY, control->options.namespace, labels);
    GError *failure = NULL;

    if (task->error)
        return;
    json_each (class, classes) {
        if (!in_agent && !text_equal(json_text(class, "volumeBindingMode"), "WaitForFirstConsumer"))
            continue;
        /* One bad class or one server that is down does not keep the others from being published. */
        for (size_t i = 0; i < (has_topology ? json_length(segments) : 1); i++) {
            refresh(task, existing, class, has_topology ? json_object_array_get_idx(segments, i) : NULL,
                    owner);
            g_prefix_error(&task->error, "StorageClass %s: ", kube_name(class));
            failure = failure ?: task_take_error(task);
            g_clear_error(&task->error);
        }
    }
    json_each (stale, existing)
        (void)task_delete(task, stale);
    task_restore_error(task, failure);
}

static void publish_for_node(Task *task)
{
    const Control *control = task->loop->control;
    g_autoptr(json_object) segments = json_object_new_array();
    json_object *node = task_get(task, KIND_NODE, NULL, control->options.node_name);

    json_set_text(json_append(segments), control_label(control), control->options.node_value);
    if (node)
        publish(task, segments, node);
}

static void publish_for_server(Task *task)
{
    json_object *csi_driver = task_get(task, KIND_CSI_DRIVER, NULL, task->driver);

    /* The stock sidecars' roles do not let them read it. */
    (void)kube_error_ignore(&task->error, 403);
    if (csi_driver ? json_flag(csi_driver, "spec", "storageCapacity")
                   : task->csi->driver->checks.publishes_capacity)
        publish(task, task->csi->driver->volumes->topology ? task_segments(task) : NULL, csi_driver);
}

static void run(Task *task)
{
    task_warn_as(task, NULL, "cannot publish the free space");
    (control_is_agent(task->loop->control) ? publish_for_node : publish_for_server)(task);
    if (task->error && task->error->domain == GRPC_ERROR && !control_is_agent(task->loop->control))
        task->again_usec = task->loop->control->options.period_usec;
}

const ControlLoopType capacity_loop = { ROLE_PROVISIONER, notice, run, 1, 60, KEY };
