/* The order of the checks, and those of the agent itself: its config, its process, and the API server as its
 * credentials show it. */
#include "agent/doctor/node.h"

#include "agent/config/config.h"
#include "agent/control_socket.h"
#include "agent/doctor/pools.h"
#include "agent/doctor/trouble.h"
#include "lib/base/text.h"
#include "provisioner/local/pv.h"
#include "provisioner/local/sources/luns/lists.h"
#include "provisioner/local/state_dirs.h"

#include <unistd.h>

#define FIX_CONFIG "correct the configuration; `diskwarden check-config` tests a copy"
/* What the systemd unit gives the agent. */
#define UNIT_KUBECONFIG "/etc/diskwarden/kubeconfig"

typedef enum {
    NEED_ALWAYS,
    NEED_TAINT,
    NEED_JOBS,
    NEED_CSI,
    NEED_POOLS,
} RbacNeed;

typedef struct {
    const char *group;
    const char *resource; /* may end with a slash and a subresource */
    const char *verbs;
    RbacNeed need;
    const char *without; /* what is lost, if the agent can do without */
} RbacRule;

static const RbacRule rights[] = {
    { "", "persistentvolumes", "get list watch create delete" },
    { "storage.k8s.io", "storageclasses", "list watch" },
    { "", "nodes", "get" },
    { "", "persistentvolumeclaims", "get", NEED_ALWAYS, "a PV's phase alone shows that its claim is gone" },
    { "", "events", "create patch", NEED_ALWAYS, "holds and wipes leave no Event" },
    { "", "nodes", "update", NEED_TAINT },
    { "batch", "jobs", "list watch create delete", NEED_JOBS },
    { "", "pods", "list", NEED_JOBS, "the cause of a failed Job stays unknown" },
    { "storage.k8s.io", "csinodes", "get", NEED_CSI, "the drivers' registration is not checked there" },
    /* As in systemd/rbac-pools.yaml. */
    { "", "persistentvolumes", "patch", NEED_POOLS },
    { "", "persistentvolumeclaims", "get list watch update", NEED_POOLS },
    { "", "persistentvolumeclaims/status", "patch", NEED_POOLS },
    { "", "events", "create patch", NEED_POOLS, "a pool's claims get no Event from their node" },
    { "storage.k8s.io", "storageclasses", "get", NEED_POOLS },
    { "storage.k8s.io", "csinodes", "get", NEED_POOLS },
    { "storage.k8s.io", "csidrivers", "get", NEED_POOLS },
    { "storage.k8s.io", "csistoragecapacities", "list create update delete", NEED_POOLS },
    { "snapshot.storage.k8s.io", "volumesnapshots", "get update", NEED_POOLS },
    { "snapshot.storage.k8s.io", "volumesnapshotclasses", "get", NEED_POOLS },
    { "snapshot.storage.k8s.io", "volumesnapshotcontents", "get list watch patch", NEED_POOLS },
    { "snapshot.storage.k8s.io", "volumesnapshotcontents/status", "patch", NEED_POOLS },
};

bool doctor_is_on_node(void)
{
    return text_from_env("MY_NODE_NAME") || access(config_default_path(), F_OK) == 0;
}

static Settings *check_config(Checks *checks, const char *path)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(ConfigSource) source = config_source_read(path, &error);
    g_auto(ConfigReport) report = { 0 };

    if (!source) {
        check_fail(checks, "config", "give the agent's --config, or mount its ConfigMap there", "%s",
                   error->message);
        return NULL;
    }
    Settings *settings = config_parse(source, &report, NULL);

    for (guint i = 0; i < report.errors->len; i++)
        check_fail(checks, "config", FIX_CONFIG, "%s", (char *)report.errors->pdata[i]);
    for (guint i = 0; i < report.warnings->len; i++)
        check_warn(checks, "config", FIX_CONFIG, "%s", (char *)report.warnings->pdata[i]);
    if (settings && settings->classes->len == 0 && settings->csi_drivers->len == 0)
        check_warn(checks, "config", "add one to storageClassMap", "%s has no class, so no disk is offered",
                   path);
    else if (settings)
        check_pass(checks, "config", "%s is valid", path);
    return settings;
}

static void check_volumes(Checks *checks, json_object *volumes)
{
    /* These come about in normal service, or are about entries that never were volumes. */
    static const char *const mild[] = { "retained", "resized", "claim-exists", "unsuitable", NULL };
    unsigned held = 0;

    json_each (volume, volumes) {
        json_object *hold = json_at(volume, "hold");
        const char *reason = json_text(hold, "reason");

        if (!reason)
            continue;
        bool harmless =
            g_strv_contains(mild, reason) ||
            (text_equal(reason, "not-mounted") && !json_at(volume, "pv") && !json_at(volume, "claim"));

        held++;
        check_flag(checks, harmless ? CHECK_WARN : CHECK_FAIL, "volumes",
                   json_text(hold, "remedy") ?: "see `diskwarden list`", "%s is held (%s): %s",
                   json_text(volume, "path") ?: "", reason, json_text(hold, "message") ?: "");
    }
    if (json_length(volumes) == 0)
        check_warn(checks, "volumes",
                   "link a disk into a discovery directory; `diskwarden list --all` shows the host's disks",
                   "this node has no volume");
    else if (held == 0)
        check_pass(checks, "volumes", "%zu, of which none is held", json_length(volumes));
}

static void check_agent(NodeAudit *audit)
{
    g_auto(GStrv) dirs = state_dirs(audit->settings, audit->options->state_dir);
    g_autoptr(json_object) request = json_object_new_object();
    g_autoptr(GError) error = NULL;

    json_set_text(request, "command", "list");
    audit->listing = control_ask((const char *const *)dirs, request, &error);
    if (!audit->listing) {
        check_fail(audit->checks, "agent",
                   error->code == EACCES ? "run this as root"
                   : audit->in_pod
                       ? "read this pod's log; if the agent has a --state-dir, give it here too"
                       : "`systemctl restart diskwarden`, and read `journalctl -u diskwarden`; if "
                         "the agent has a --state-dir, give it here too",
                   "%s", error->message);
        return;
    }
    if (json_text(audit->listing, "unready"))
        check_fail(audit->checks, "agent", "remove that cause, or wait if the agent has only just started",
                   "it runs but is not ready: %s", json_text(audit->listing, "unready"));
    else
        check_pass(audit->checks, "agent", "it runs and is ready");
    if (audit->settings->classes->len > 0 || audit->settings->csi_drivers->len == 0)
        check_volumes(audit->checks, json_at(audit->listing, "volumes"));
}

static const char *namespace_of(const KubeSync *sync, const RbacRule *right)
{
    if (right->need == NEED_JOBS)
        return text_from_env("MY_NAMESPACE") ?: "default";
    if (text_equal(right->resource, "csistoragecapacities"))
        return text_from_env("MY_NAMESPACE") ?: kube_client_home(sync->client) ?: "default";
    return right->need == NEED_ALWAYS && text_equal(right->resource, "events") ? "default" : NULL;
}

/* The server answers a review and stores nothing. Returns 1 if allowed. */
static int review(const NodeAudit *audit, KubeSync *sync, const RbacRule *right, const char *verb,
                  GError **error)
{
    g_autoptr(json_object) question = json_object_new_object();
    json_object *attributes = json_child(json_child(question, "spec"), "resourceAttributes");
    g_auto(GStrv) resource = g_strsplit(right->resource, "/", 2);

    json_set_text(question, "apiVersion", "authorization.k8s.io/v1");
    json_set_text(question, "kind", "SelfSubjectAccessReview");
    json_set_text(attributes, "group", right->group);
    json_set_text(attributes, "resource", resource[0]);
    json_set_text(attributes, "subresource", resource[1]);
    json_set_text(attributes, "verb", verb);
    json_set_text(attributes, "namespace", namespace_of(sync, right));
    json_set_text(attributes, "name", text_equal(right->resource, "nodes") ? audit->node_name : NULL);

    g_autoptr(json_object) answer = kube_sync_create(
        sync, &(KubeTarget){ "/apis/authorization.k8s.io/v1", "selfsubjectaccessreviews" }, question, error);

    return answer ? json_flag(answer, "status", "allowed") : -1;
}

/* Returns 1 if no verb is missing. */
static int check_right(const NodeAudit *audit, KubeSync *sync, const RbacRule *right, GError **error)
{
    g_auto(GStrv) verbs = g_strsplit(right->verbs, " ", -1);
    g_autoptr(GString) missing = g_string_new(NULL);
    const char *namespace = namespace_of(sync, right);

    for (char **verb = verbs; *verb; verb++) {
        int allowed = review(audit, sync, right, *verb, error);

        if (allowed < 0)
            return -1;
        if (!allowed)
            g_string_append_printf(missing, "%s%s", missing->len ? ", " : "", *verb);
    }
    if (missing->len == 0)
        return 1;
    g_autofree char *fix = g_strdup_printf(
        "give the agent's account {apiGroups: [\"%s\"], resources: [%s], verbs: [%s]} in a %s%s",
        right->group, right->resource, missing->str, namespace ? "Role of the namespace " : "ClusterRole",
        namespace ?: "");

    check_flag(audit->checks, right->without ? CHECK_WARN : CHECK_FAIL, "rights", fix,
               "the agent may not %s %s%s%s", missing->str, right->resource, right->without ? ", so " : "",
               right->without ?: "");
    return 0;
}

static void check_rights(const NodeAudit *audit, KubeSync *sync)
{
    bool has_pools = audit->settings->pools->len > 0;
    const bool needed[] = { [NEED_ALWAYS] = true,
                            [NEED_TAINT] = audit->settings->remove_taint,
                            [NEED_JOBS] = audit->settings->use_jobs,
                            [NEED_CSI] = audit->settings->csi_drivers->len > 0 && !has_pools,
                            [NEED_POOLS] = has_pools };
    g_autoptr(GError) error = NULL;
    bool complete = true;

    for (size_t i = 0; i < G_N_ELEMENTS(rights) && !error; i++)
        if (needed[rights[i].need])
            complete &= check_right(audit, sync, &rights[i], &error) == 1;
    if (error)
        check_request(audit->checks, "rights", "ask which rights the agent has", error);
    else if (complete)
        check_pass(audit->checks, "rights", "the agent has all that this configuration needs");
}

static void check_class(Checks *checks, const char *name, json_object *classes)
{
    json_object *class = json_find(classes, name, "metadata", "name");
    const char *provisioner = json_text(class, "provisioner") ?: "";

    if (!class)
        check_fail(checks, "storage-class",
                   "create it, with provisioner: kubernetes.io/no-provisioner and volumeBindingMode: "
                   "WaitForFirstConsumer",
                   "StorageClass %s does not exist", name);
    else if (!text_equal(json_text(class, "volumeBindingMode"), "WaitForFirstConsumer"))
        check_warn(checks, "storage-class", "create it anew with volumeBindingMode: WaitForFirstConsumer",
                   "%s binds at once, so a claim may get a disk on a node where its pod cannot run", name);
    else if (!text_equal(provisioner, "kubernetes.io/no-provisioner"))
        check_warn(checks, "storage-class", "create it anew with provisioner: kubernetes.io/no-provisioner",
                   "%s leaves claims that find no free disk to the provisioner %s", name, provisioner);
    else
        check_pass(checks, "storage-class", "%s exists, with the reclaim policy %s", name,
                   json_text(class, "reclaimPolicy") ?: "Delete");
}

static void check_classes(const NodeAudit *audit, KubeSync *sync)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(json_object) classes =
        kube_sync_list(sync, STORAGE_TARGET("storageclasses"), NULL, NULL, &error);

    if (!classes)
        check_request(audit->checks, "storage-class", "list StorageClasses", error);
    for (guint i = 0; classes && i < audit->settings->classes->len; i++)
        check_class(audit->checks, ((VolumeClass *)audit->settings->classes->pdata[i])->name, classes);
}

/* Returns whether the server is worth asking more. */
static bool check_node(NodeAudit *audit, KubeSync *sync, const char *origin)
{
    g_autoptr(GError) error = NULL;

    audit->node = kube_sync_get(sync, NODE_TARGET(.name = audit->node_name), &error);
    if (error && !kube_error_is(error, 403) && !kube_error_is(error, 404)) {
        check_request(audit->checks, "api", "use the API server", error);
        return false;
    }
    check_pass(audit->checks, "api", "the server accepts %s", origin);
    if (kube_error_is(error, 404))
        check_fail(audit->checks, "node",
                   "set MY_NODE_NAME or --node-name to the name in `kubectl get nodes`, or register the node",
                   "the cluster has no Node %s", audit->node_name);
    else if (error)
        check_request(audit->checks, "node", "read the Node", error);
    else if (!json_text(audit->node, "metadata", "labels", HOSTNAME_LABEL))
        check_fail(audit->checks, "node", "restart the kubelet, which sets it",
                   "Node %s lacks the label " HOSTNAME_LABEL, audit->node_name);
    else
        check_pass(audit->checks, "node", "Node %s is registered", audit->node_name);
    return true;
}

static void audit_api(NodeAudit *audit)
{
    /* On a host, KUBECONFIG is more likely the admin's own than the agent's. */
    bool of_unit = !audit->in_pod && access(UNIT_KUBECONFIG, F_OK) == 0;
    const char *kubeconfig = audit->options->kubeconfig
                                 ?: of_unit ? UNIT_KUBECONFIG
                                            : text_from_env("KUBECONFIG");
    g_autoptr(GError) error = NULL;

    if (audit->options->standalone || (audit->listing && !json_text(audit->listing, "node"))) {
        check_skip(audit->checks, "api", "the agent is standalone");
        return;
    }
    if (!kubeconfig && !audit->in_pod) {
        check_flag(audit->checks, audit->listing ? CHECK_WARN : CHECK_FAIL, "api",
                   "give the agent's --kubeconfig, or --standalone if it has none",
                   "there is no " UNIT_KUBECONFIG
                   ", so the Node, rights and storage classes are not checked");
        return;
    }
    g_auto(KubeSync) sync = { kube_client_new(kubeconfig, &error),
                              g_get_monotonic_time() + audit->options->timeout_usec };

    if (!sync.client) {
        check_fail(audit->checks, "api",
                   kubeconfig ? "correct the kubeconfig" : "let the pod mount its service account's token",
                   "%s", error->message);
    } else if (check_node(audit, &sync, kubeconfig ?: "the pod's service account")) {
        check_rights(audit, &sync);
        check_classes(audit, &sync);
        if (audit->settings->csi_drivers->len > 0)
            audit->csi_node =
                kube_sync_get(&sync, STORAGE_TARGET("csinodes", .name = audit->node_name), &error);
        if (kube_error_is(error, 404))
            audit->csi_node = json_object_new_object();
        if (audit->settings->pools->len > 0)
            doctor_pools(audit->checks, &sync, audit->settings);
    }
    if (audit->settings->use_jobs && !text_from_env("JOB_CONTAINER_IMAGE"))
        check_flag(audit->checks, audit->in_pod ? CHECK_FAIL : CHECK_WARN, "jobs",
                   "set it to the agent's image, in the agent's environment",
                   "useJobForCleaning is on, and JOB_CONTAINER_IMAGE is not set here");
}

/* Without the Node's labels, a list that asks for some may well be another node's. */
static GPtrArray *find_desired_luns(const NodeAudit *audit)
{
    GPtrArray *desired_luns =
        desired_luns_for_node(audit->settings, audit->node_name, json_at(audit->node, "metadata", "labels"));

    for (guint i = desired_luns->len; i-- > 0;)
        if (((DesiredLun *)desired_luns->pdata[i])->unsure)
            g_ptr_array_remove_index(desired_luns, i);
    return desired_luns;
}

int doctor_node(Checks *checks, const NodeAuditOptions *options)
{
    g_autoptr(Settings) settings = check_config(checks, options->config ?: config_default_path());
    NodeAudit audit = { checks, options, settings, text_from_env("KUBERNETES_SERVICE_HOST") != NULL };

    if (!settings)
        return -1;
    check_agent(&audit);
    audit.node_name = g_ascii_strdown(options->node_name ?: json_text(audit.listing, "node") ?: text_from_env("MY_NODE_NAME") ?: g_get_host_name(), -1);
    json_set_text(checks->report, "node", audit.node_name);
    audit_api(&audit);
    audit.desired_luns = find_desired_luns(&audit);
    audit_host(&audit);
    audit_iscsi(&audit);
    audit_csi(&audit);
    audit_pools(&audit);
    json_object_put(audit.csi_node);
    g_ptr_array_unref(audit.desired_luns);
    json_object_put(audit.node);
    json_object_put(audit.listing);
    g_free(audit.node_name);
    return 0;
}
