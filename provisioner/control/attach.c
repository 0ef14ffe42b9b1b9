/* Serves VolumeAttachments, and attaches again what the server has lost. */
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "provisioner/control/plan.h"
#include "provisioner/control/task.h"

#define PV_NAME(attachment) json_text((attachment), "spec", "source", "persistentVolumeName")

static void notice(ControlLoop *loop, ObjectKind kind, json_object *before, json_object *after)
{
    if (kind == KIND_CSI_NODE && after)
        loop_retry(loop, 0, false);
    if (kind != KIND_ATTACHMENT)
        return;
    if (!after)
        g_hash_table_remove(loop->control->lost, kube_name(before));
    if (attachment_decide(loop->driver, after, false) != ATTACHMENT_WAIT)
        loop_add_object(loop, after);
}

static const char *registered_id(const char *driver, json_object *csi_node)
{
    return csi_optional(json_text(csi_node_entry(csi_node, driver), "nodeID"));
}

/* The finalizers and the node's id are stored first, so that a detach follows whatever happens next. */
static json_object *attach(Task *task, json_object *attachment, json_object *pv, const char *node_id)
{
    g_autofree char *finalizer = attacher_finalizer(task->driver);
    VolumeCapability capability = pv_capability(pv);
    json_object *context = NULL;

    if (object_is_deleted(pv) && !json_flag(attachment, "status", "attached"))
        (void)grpc_fail(&task->error, GRPC_FAILED_PRECONDITION, "PV %s is being deleted", kube_name(pv));
    else if (!node_id)
        (void)grpc_fail(&task->error, GRPC_FAILED_PRECONDITION,
                        "the driver has not registered on the node %s",
                        json_text(attachment, "spec", "nodeName"));
    if (task->error)
        return NULL;
    object_set_finalizer(pv, finalizer, true);
    object_set_finalizer(attachment, finalizer, true);
    if (!object_annotation(attachment, NODE_ID))
        object_annotate(attachment, NODE_ID, node_id);
    if (task_save(task, pv) < 0 || task_save(task, attachment) < 0)
        return NULL;
    (void)controller_attach(
        task->csi, task_begin(task, "ControllerPublishVolume"),
        (AttachRequest){ pv_handle(pv), node_id, .context = json_at(pv, "spec", "csi", "volumeAttributes") },
        &capability, &context, &task->error);
    (void)task_end(task);
    return context;
}

/* A node's id changes with its VM or its driver, so the volume may be attached under either of two. */
static void detach(Task *task, json_object *attachment, json_object *pv, const char *node_id)
{
    const char *noted = csi_optional(object_annotation(attachment, NODE_ID));
    const char *ids[] = { noted, text_equal(noted, node_id) ? NULL : node_id };

    if (!noted && !node_id)
        (void)grpc_fail(&task->error, GRPC_FAILED_PRECONDITION, "the id of the node %s is not known",
                        json_text(attachment, "spec", "nodeName"));
    for (size_t i = 0; i < G_N_ELEMENTS(ids) && !task->error; i++) {
        if (!ids[i])
            continue;
        (void)controller_detach(task->csi, task_begin(task, "ControllerUnpublishVolume"),
                                (AttachRequest){ pv_handle(pv), ids[i] }, &task->error);
        (void)task_end(task);
    }
}

/* Kubernetes shows the error in the status as an Event of the pod. */
static void record(Task *task, json_object *attachment, AttachmentStep step, const char *node_id,
                   json_object *context)
{
    g_autofree char *finalizer = attacher_finalizer(task->driver);
    json_object *status = json_child(attachment, "status");
    const char *error_key = step == ATTACHMENT_ATTACH ? "attachError" : "detachError";
    GError *failure = task_take_error(task);

    if (failure) {
        status_set_error(status, error_key, failure->message);
    } else {
        json_unset(status, error_key);
        json_unset(status, "attachmentMetadata");
        json_set_flag(status, "attached", step == ATTACHMENT_ATTACH);
        if (context && json_object_object_length(context) > 0)
            json_set(status, "attachmentMetadata", json_copy(context));
        if (step == ATTACHMENT_ATTACH)
            object_annotate(attachment, NODE_ID, node_id);
        object_set_finalizer(attachment, finalizer, step == ATTACHMENT_ATTACH);
    }
    (void)task_save(task, attachment);
    task_restore_error(task, failure);
}

typedef struct {
    Task *task;
    bool lost;
} LossQuery;

static void take_loss(void *data)
{
    LossQuery *query = data;

    query->lost = g_hash_table_remove(query->task->loop->control->lost, query->task->key);
}

static void run(Task *task)
{
    LossQuery query = { task };

    kube_sync_invoke(&task->sync, take_loss, &query);
    json_object *attachment = task_get_subject(task, KIND_ATTACHMENT), *context = NULL;
    AttachmentStep step = attachment_decide(task->driver, attachment, query.lost);

    if (step == ATTACHMENT_WAIT)
        return;
    json_object *pv = task_get(task, KIND_PV, NULL, PV_NAME(attachment));
    const char *node_id = registered_id(
        task->driver, task_get(task, KIND_CSI_NODE, NULL, json_text(attachment, "spec", "nodeName")));

    task_warn_as(task, NULL, "cannot %s PV %s", step == ATTACHMENT_ATTACH ? "attach" : "detach",
                 PV_NAME(attachment) ?: "");
    if (task->error)
        return;
    if (!pv_is_of(pv, task->driver))
        (void)grpc_fail(
            &task->error, GRPC_NOT_FOUND,
            "the driver has no PV %s, so the volume is not known: make the PV again, or detach the "
            "volume on the server and remove this VolumeAttachment's finalizer",
            PV_NAME(attachment) ?: "for it");
    else if (step == ATTACHMENT_ATTACH)
        context = attach(task, attachment, pv, node_id);
    else
        detach(task, attachment, pv, node_id);
    if (!task->error || task->error->domain == GRPC_ERROR)
        record(task, attachment, step, node_id, context);
}

static const char *node_of(json_object *attachment)
{
    return json_text(attachment, "spec", "nodeName");
}

const ControlLoopType attach_loop = { ROLE_ATTACHER, notice, run, 16, 30, NULL, node_of, KIND_ATTACHMENT };

typedef struct {
    Control *control;
    GHashTable *volumes; /* handle -> RemoteVolume */
} Comparison;

static void compare_attachment(json_object *attachment, void *data)
{
    const Comparison *comparison = data;
    Control *control = comparison->control;
    g_autoptr(json_object) pv = kube_cache_get(control->watches[KIND_PV].cache, PV_NAME(attachment) ?: "");
    g_autoptr(json_object) csi_node = kube_cache_get(control->watches[KIND_CSI_NODE].cache,
                                                     json_text(attachment, "spec", "nodeName") ?: "");
    const RemoteVolume *volume = g_hash_table_lookup(comparison->volumes, pv_handle(pv) ?: "");
    const char *node_id = registered_id(control->options.driver_name, csi_node);

    /* A node whose agent is being restarted has no id for the moment. */
    if (!pv || !node_id || !json_flag(attachment, "status", "attached") || object_is_deleted(attachment) ||
        (volume && volume->nodes && g_strv_contains((const char *const *)volume->nodes, node_id)))
        return;
    log_info("the server does not list PV %s as attached to %s", kube_name(pv), node_id);
    g_hash_table_add(control->lost, g_strdup(kube_name(attachment)));
    loop_add_object(control_loop_find(control, &attach_loop), attachment);
}

static void compare_attachments(void *data)
{
    kube_cache_each(((Comparison *)data)->control->watches[KIND_ATTACHMENT].cache, compare_attachment, data);
}

static void run_repair(Task *task)
{
    g_autoptr(GHashTable) by_handle = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GPtrArray) volumes =
        task->csi->driver->volumes->list(task->csi->server, task_begin(task, "ListVolumes"), &task->error);

    task_warn_as(task, NULL, "cannot list the volumes");
    task->again_usec = task->loop->control->options.period_usec;
    if (task_end(task) < 0)
        return;
    for (guint i = 0; i < volumes->len; i++)
        g_hash_table_insert(by_handle, ((RemoteVolume *)volumes->pdata[i])->handle, volumes->pdata[i]);
    kube_sync_invoke(&task->sync, compare_attachments, &(Comparison){ task->loop->control, by_handle });
}

const ControlLoopType attach_repair_loop = { ROLE_ATTACHER, NULL, run_repair, 1, 60, "attachments" };
