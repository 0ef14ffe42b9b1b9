#include "provisioner/control/watches.h"

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "provisioner/control/plan.h"
#include "provisioner/control/topology.h"
#include "provisioner/drivers/pool/names.h"

#define FIELDS(...) ((const KubeField[]){ __VA_ARGS__, { { 0 } } })
/* clang-format off */
#define FIELD(...) { { __VA_ARGS__ } }
#define ANNOTATION(key) FIELD("metadata", "annotations", (key))
#define LIFE FIELD("metadata", "uid"), FIELD("metadata", "deletionTimestamp"), FIELD("metadata", "finalizers")
#define ROUTE FIELD("metadata", "labels", POOL_NODE_LABEL)

/* What a turn writes about its own failure is left out, or it would cut its own back-off short. */
static const KubeField *const fields[WATCHED_KINDS] = {
    [KIND_CLAIM] = FIELDS(LIFE, ROUTE, ANNOTATION(STORAGE_PROVISIONER), ANNOTATION(BETA_STORAGE_PROVISIONER),
        ANNOTATION(SELECTED_NODE), ANNOTATION(PROVISIONING), FIELD("spec", "volumeName"),
        FIELD("spec", "storageClassName"), FIELD("spec", "resources", "requests"), FIELD("spec", "dataSource"),
        FIELD("spec", "dataSourceRef"), FIELD("spec", "volumeMode"), FIELD("status", "phase"),
        FIELD("status", "capacity")),
    [KIND_PV] = FIELDS(LIFE, ROUTE, ANNOTATION(UNSHARED), ANNOTATION(RECOVERED),
        ANNOTATION(PROVISIONED_BY), ANNOTATION(PRE_RESIZE_CAPACITY),
        FIELD("spec", "csi", "driver"), FIELD("spec", "csi", "volumeHandle"), FIELD("spec", "capacity"),
        FIELD("spec", "csi", "volumeAttributes", POOL_PARAMETER),
        FIELD("spec", "claimRef", "namespace"), FIELD("spec", "claimRef", "name"), FIELD("spec", "claimRef", "uid"),
        FIELD("spec", "persistentVolumeReclaimPolicy"), FIELD("spec", "storageClassName"),
        FIELD("status", "phase")),
    [KIND_CLASS] = FIELDS(FIELD("metadata", "uid"), FIELD("volumeBindingMode"), FIELD("parameters")),
    [KIND_ATTACHMENT] = FIELDS(LIFE, ANNOTATION(NODE_ID), FIELD("spec", "attacher"), FIELD("spec", "nodeName"),
        FIELD("spec", "source", "persistentVolumeName"), FIELD("status", "attached")),
    [KIND_CSI_NODE] = FIELDS(FIELD("spec", "drivers")),
    [KIND_NODE] = FIELDS(FIELD("metadata", "labels"), FIELD("spec", "unschedulable"), FIELD("spec", "taints")),
    [KIND_SNAPSHOT] = FIELDS(LIFE),
    [KIND_CONTENT] = FIELDS(LIFE, ROUTE, ANNOTATION(UNSHARED),
        ANNOTATION(SNAPSHOT_BEING_DELETED), ANNOTATION(SNAPSHOT_BEING_CREATED),
        FIELD("spec", "driver"), FIELD("spec", "deletionPolicy"), FIELD("spec", "source"),
        FIELD("spec", "volumeSnapshotRef", "uid"), FIELD("status", "snapshotHandle"), FIELD("status", "readyToUse")),
};
/* clang-format on */

static bool is_wanted(json_object *object, void *data)
{
    const Watch *watch = data;
    const char *driver = watch->control->options.driver_name;

    switch (watch->kind) {
    case KIND_CLAIM:
        return claim_is_pending(driver, object) || claim_is_marked(driver, object) ||
               claim_wants_growth(object) || object_has_finalizer(object, CLONE_FINALIZER) ||
               (control_is_router(watch->control) && claim_may_bind(object) &&
                claim_source_kind(object) >= 0);
    case KIND_PV:
        return pv_is_of(object, driver);
    case KIND_CLASS:
        return text_equal(json_text(object, "provisioner"), driver);
    case KIND_ATTACHMENT:
        return text_equal(json_text(object, "spec", "attacher"), driver);
    case KIND_CSI_NODE:
        return csi_node_entry(object, driver);
    case KIND_SNAPSHOT:
        return object_has_finalizer(object, RESTORE_FINALIZER);
    case KIND_CONTENT:
        return text_equal(json_text(object, "spec", "driver"), driver);
    default:
        return true;
    }
}

char *source_index(ObjectKind kind, const char *namespace, const char *name)
{
    return g_strjoin("/", object_kinds[kind].name, namespace, name, NULL);
}

static char *index_claim(json_object *claim)
{
    int kind = claim_source_kind(claim);

    if (kind < 0 || csi_optional(json_text(claim, "spec", "volumeName")))
        return NULL;
    return source_index(kind, object_namespace(claim), json_text(claim_source(claim), "name"));
}

static char *index_pv(json_object *pv)
{
    return g_strdup(pv_handle(pv));
}

static char *index_attachment(json_object *attachment)
{
    return g_strdup(json_text(attachment, "spec", "source", "persistentVolumeName"));
}

static char *index_node(json_object *node)
{
    return g_strdup(object_label(node, POOL_NODE_LABEL));
}

static char *index_content(json_object *content)
{
    return g_strdup(content_handle(content));
}

static void on_changed(const char *key G_GNUC_UNUSED, json_object *before, json_object *after, void *data)
{
    const Watch *watch = data;
    Control *control = watch->control;

    if (watch->kind == KIND_NODE || watch->kind == KIND_CSI_NODE)
        g_clear_pointer(&control->segments, json_object_put);
    for (guint i = 0; i < control->loops->len; i++) {
        ControlLoop *loop = control->loops->pdata[i];

        if (control->leads[loop->type->role] && loop->type->notice)
            loop->type->notice(loop, watch->kind, before, after);
    }
}

static void on_synced(void *data)
{
    Watch *watch = data;

    if (watch->undefined)
        log_info("the cluster now defines %s", object_kinds[watch->kind].name);
    watch->undefined = false;
    text_set(&watch->problem, NULL);
    watch->control->listed(watch->control);
}

/* The watch goes on trying, and so finds the snapshot definitions once they are there. */
static void on_failed(const GError *error, void *data)
{
    Watch *watch = data;
    const KindInfo *kind = &object_kinds[watch->kind];
    bool undefined =
        kube_error_is(error, 404) && (watch->kind == KIND_SNAPSHOT || watch->kind == KIND_CONTENT);
    g_autofree char *problem =
        undefined ? NULL : g_strdup_printf("cannot follow the %s: %s", kind->resource, error->message);

    if (undefined && !watch->undefined)
        log_info("the cluster does not define %s; snapshots are served once it does", kind->name);
    watch->undefined = undefined;
    if (text_set(&watch->problem, problem) && problem)
        log_warning("%s", problem);
}

static bool is_needed(const Control *control, ObjectKind kind)
{
    const VolumeOps *ops = control->options.csi->driver->volumes;

    if (control_is_agent(control) && kind != KIND_CLAIM && kind != KIND_PV && kind != KIND_CLASS &&
        kind != KIND_CONTENT)
        return false;
    if (kind == KIND_SNAPSHOT || kind == KIND_CONTENT)
        return control->options.snapshots;
    if (kind == KIND_ATTACHMENT)
        return !control_label(control);
    return kind != KIND_NODE || ops->topology;
}

void watches_start(Control *control)
{
    static char *(*const indexes[WATCHED_KINDS])(json_object *) = { [KIND_CLAIM] = index_claim,
                                                                    [KIND_PV] = index_pv,
                                                                    [KIND_ATTACHMENT] = index_attachment,
                                                                    [KIND_NODE] = index_node,
                                                                    [KIND_CONTENT] = index_content };
    g_autofree char *own = control_is_agent(control)
                               ? g_strconcat(control_label(control), "=", control->options.node_value, NULL)
                               : NULL;

    for (ObjectKind kind = 0; kind < WATCHED_KINDS; kind++) {
        Watch *watch = &control->watches[kind];
        KubeTarget target = object_target(kind, NULL, NULL);

        target.labels = kind == KIND_CLASS ? NULL : own;
        if (!is_needed(control, kind))
            continue;
        *watch = (Watch){ control,
                          kind,
                          { fields[kind], is_wanted, on_changed, NULL, on_synced, on_failed, indexes[kind] },
                          .problem = g_strdup_printf("the %s have not been listed yet", target.resource) };
        watch->cache = kube_cache_new(control->client, &target, &watch->type, watch);
    }
}

void watches_free(Control *control)
{
    for (ObjectKind kind = 0; kind < WATCHED_KINDS; kind++) {
        g_clear_pointer(&control->watches[kind].cache, kube_cache_free);
        g_free(control->watches[kind].problem);
    }
    json_object_put(control->segments);
}

static int check_current(const Watch *watch, GError **error)
{
    /* guard: cache-is-current */
    if (!kube_cache_is_current(watch->cache))
        return grpc_fail(error, GRPC_UNAVAILABLE, "%s", watch->problem ?: "the cluster is being read anew");
    return 0;
}

json_object *watch_find(const Control *control, ObjectKind kind, const char *index, GError **error)
{
    const Watch *watch = &control->watches[kind];

    if (!watch->cache)
        return json_object_new_array();
    if (check_current(watch, error) < 0)
        return NULL;
    return index ? kube_cache_find(watch->cache, index) : kube_cache_list(watch->cache);
}

static void add_segment(json_object *csi_node, void *data)
{
    const Control *control = data;
    g_autoptr(json_object) node = kube_cache_get(control->watches[KIND_NODE].cache, kube_name(csi_node));
    json_object *segment = topology_of_node(control->options.driver_name, node, csi_node);

    if (segment)
        (void)json_object_array_add(control->segments, segment);
}

json_object *watch_segments(Control *control, GError **error)
{
    if (check_current(&control->watches[KIND_NODE], error) < 0 ||
        check_current(&control->watches[KIND_CSI_NODE], error) < 0)
        return NULL;
    if (!control->segments) {
        g_autoptr(json_object) all = control->segments = json_object_new_array();

        kube_cache_each(control->watches[KIND_CSI_NODE].cache, add_segment, control);
        control->segments = topology_sort(all);
    }
    return json_copy(control->segments);
}
