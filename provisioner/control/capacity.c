/* Tells the scheduler the room in each topology segment, for each class that binds late. The objects have the
 * stock provisioner's labels, so either program keeps up those of the other. */
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "provisioner/control/parameters.h"
#include "provisioner/control/task.h"

#define KEY "capacity"
#define DRIVER_LABEL "csi.storage.k8s.io/drivername"
#define MANAGER_LABEL "csi.storage.k8s.io/managed-by"
#define MANAGER "external-provisioner"
/* One turn serves a burst of changes. */
#define CLASS_DELAY_USEC (100 * G_TIME_SPAN_MILLISECOND)
#define VOLUME_DELAY_USEC (2 * G_TIME_SPAN_SECOND)

static void notice(ControlLoop *loop, ObjectKind kind, json_object *before, json_object *after)
{
    if (kind == KIND_CLASS || kind == KIND_CSI_NODE)
        loop_add(loop, KEY, CLASS_DELAY_USEC);
    else if (kind == KIND_NODE || (kind == KIND_PV && !json_object_equal(json_at(before, "spec", "capacity"),
                                                                         json_at(after, "spec", "capacity"))))
        loop_add(loop, KEY, VOLUME_DELAY_USEC);
}

static json_object *new_capacity(const Task *task, json_object *class, json_object *segment)
{
    json_object *object = object_new(KIND_CAPACITY), *metadata = json_child(object, "metadata");

    json_set_text(metadata, "generateName", "csisc-");
    json_set_text(metadata, "namespace", task->loop->control->options.namespace);
    json_set_text(json_child(metadata, "labels"), DRIVER_LABEL, task->driver);
    json_set_text(json_child(metadata, "labels"), MANAGER_LABEL, MANAGER);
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

/* With the CSIDriver as their owner they outlast the controller's pods, and go with the driver. */
static void describe(json_object *object, uint64_t bytes, json_object *csi_driver)
{
    g_autofree char *quantity = format_quantity(MIN(bytes, INT64_MAX));
    uint64_t known = 0;

    if (parse_quantity(json_text(object, "capacity") ?: "", &known, NULL) < 0 || known != bytes)
        json_set_text(object, "capacity", quantity);
    json_unset(object, "maximumVolumeSize");
    if (!csi_driver)
        return;
    json_object *metadata = json_at(object, "metadata"), *owner = object_new(KIND_CSI_DRIVER);

    json_set_text(owner, "name", kube_name(csi_driver));
    json_set_text(owner, "uid", object_uid(csi_driver));
    json_unset(metadata, "ownerReferences");
    (void)json_object_array_add(json_list(metadata, "ownerReferences"), owner);
}

/* If the server does not say, the last figure stays. */
static void refresh(Task *task, json_object *existing, json_object *class, json_object *segment,
                    json_object *csi_driver)
{
    g_autoptr(json_object) parameters = parameters_for_driver(class, NULL);
    json_object *object = take_match(existing, class, segment);
    g_autoptr(json_object) fresh = object ? NULL : new_capacity(task, class, segment);
    uint64_t bytes = 0;

    (void)controller_capacity(task->csi, task_begin(task, "GetCapacity"),
                              (const VolumeCapability *[]){ NULL }, parameters, segment, &bytes,
                              &task->error);
    if (task_end(task) < 0)
        return;
    describe(object ?: fresh, bytes, csi_driver);
    (void)(object ? task_save(task, object) : task_create(task, KIND_CAPACITY, fresh));
}

static void publish(Task *task, json_object *csi_driver)
{
    g_autofree char *labels = g_strdup_printf(DRIVER_LABEL "=%s," MANAGER_LABEL "=" MANAGER, task->driver);
    bool has_topology = task->csi->driver->volumes->topology;
    json_object *segments = has_topology ? task_segments(task) : NULL;
    json_object *classes = task_find(task, KIND_CLASS, NULL);
    json_object *existing = task_list(task, KIND_CAPACITY, task->loop->control->options.namespace, labels);
    GError *failure = NULL;

    if (task->error)
        return;
    json_each (class, classes) {
        if (!text_equal(json_text(class, "volumeBindingMode"), "WaitForFirstConsumer"))
            continue;
        /* One bad class or one server that is down does not keep the others from being published. */
        for (size_t i = 0; i < (has_topology ? json_length(segments) : 1); i++) {
            refresh(task, existing, class, has_topology ? json_object_array_get_idx(segments, i) : NULL,
                    csi_driver);
            g_prefix_error(&task->error, "StorageClass %s: ", kube_name(class));
            failure = failure ?: task_take_error(task);
            g_clear_error(&task->error);
        }
    }
    json_each (stale, existing)
        (void)task_delete(task, stale);
    task_restore_error(task, failure);
}

static void run(Task *task)
{
    json_object *csi_driver = task_get(task, KIND_CSI_DRIVER, NULL, task->driver);

    task_warn_as(task, NULL, "cannot publish the free space");
    /* The stock sidecars' roles do not let them read it. */
    (void)kube_error_ignore(&task->error, 403);
    if (csi_driver ? json_flag(csi_driver, "spec", "storageCapacity")
                   : task->csi->driver->checks.publishes_capacity)
        publish(task, csi_driver);
    if (task->error && task->error->domain == GRPC_ERROR)
        task->again_usec = task->loop->control->options.period_usec;
}

const ControlLoopType capacity_loop = { ROLE_PROVISIONER, notice, run, 1, 60, KEY };
