#include "agent/doctor/rollout.h"

#include "agent/doctor/pools.h"
#include "lib/base/text.h"

#define POLL_MS 1000
/* Without a readiness probe, a pod that fails at once counts as ready for a moment. */
#define STEADY (3 * G_TIME_SPAN_SECOND)
#define MAX_EXPLAINED_PODS 10
#define INSTANCE "app.kubernetes.io/instance"

gint64 rollout_patience(gint64 timeout_usec)
{
    return timeout_usec - MIN(timeout_usec / 3, 10 * G_TIME_SPAN_SECOND);
}

static json_object *keep_agent(json_object *item, const void *data G_GNUC_UNUSED)
{
    bool ours = text_equal(json_text(item, "metadata", "labels", "app.kubernetes.io/name"), "diskwarden") ||
                text_equal(json_text(item, "metadata", "name"), "local-volume-provisioner");

    return ours ? json_object_get(item) : NULL;
}

json_object *rollout_agents(KubeSync *sync, const char *namespace, GError **error)
{
    return kube_sync_list(sync, &(KubeTarget){ "/apis/apps/v1", "daemonsets", namespace }, keep_agent, NULL,
                          error);
}

typedef struct {
    const char *kind;
    bool deployment;
    unsigned wanted, updated, available;
    bool outdated; /* old pods are left, which count as available */
} ReplicaCounts;

static ReplicaCounts count_replicas(json_object *set)
{
    json_object *status = json_at(set, "status");

    if (text_equal(json_text(set, "kind"), "Deployment"))
        return (ReplicaCounts){ "Deployment",
                                true,
                                json_number(set, "spec", "replicas"),
                                json_number(status, "updatedReplicas"),
                                json_number(status, "availableReplicas"),
                                json_number(status, "replicas") > json_number(status, "updatedReplicas") };
    return (ReplicaCounts){ "DaemonSet", false, json_number(status, "desiredNumberScheduled"),
                            json_number(status, "updatedNumberScheduled"),
                            json_number(status, "numberAvailable") };
}

static bool is_observed(json_object *set)
{
    return json_number(set, "status", "observedGeneration") >= json_number(set, "metadata", "generation");
}

static bool is_current(json_object *set)
{
    ReplicaCounts pods = count_replicas(set);

    return is_observed(set) && (text_equal(json_text(set, "spec", "updateStrategy", "type"), "OnDelete") ||
                                (pods.updated >= pods.wanted && !pods.outdated));
}

Trouble trouble_of_rollout(json_object *set)
{
    const char *namespace = json_text(set, "metadata", "namespace") ?: "", *name = kube_name(set);
    ReplicaCounts pods = count_replicas(set);

    if (!is_observed(set))
        return trouble_new("unobserved", "check that kube-controller-manager runs",
                           "no controller has taken up the latest change of %s %s/%s", pods.kind, namespace,
                           name);
    if (pods.wanted == 0 && pods.deployment)
        return trouble_new("no-replicas", "scale it up", "Deployment %s/%s is scaled to 0", namespace, name);
    if (pods.wanted == 0)
        return trouble_new(
            "no-nodes",
            "compare its nodeSelector, affinity and tolerations with the nodes' labels and taints",
            "DaemonSet %s/%s suits no node", namespace, name);
    /* A Deployment's pods are made by a ReplicaSet, so it has no Event of its own about a refusal. */
    json_object *refusal = json_find(json_at(set, "status", "conditions"), "ReplicaFailure", "type");

    if (refusal)
        return trouble_new("pod-refused", "create what the message names, or lift that limit",
                           "%s %s/%s cannot make its pods: %s", pods.kind, namespace, name,
                           json_text(refusal, "message") ?: "");
    if (!is_current(set) || pods.available < pods.wanted)
        return trouble_new("incomplete", "see its pods and events in this report, or give a longer --timeout",
                           "%s %s/%s wants %u pods: %u up to date, %u available", pods.kind, namespace, name,
                           pods.wanted, pods.updated, pods.available);
    return (Trouble){ 0 };
}

static unsigned restarts_of(json_object *pod)
{
    g_autoptr(GPtrArray) statuses = pod_containers(pod);
    unsigned restarts = 0;

    for (guint i = 0; i < statuses->len; i++)
        restarts += json_number(statuses->pdata[i], "restartCount");
    return restarts;
}

/* A Deployment's ReplicaSets are named after it. */
static bool is_owner(json_object *set, json_object *owner)
{
    g_autofree char *prefix = g_strconcat(kube_name(set), "-", NULL);

    if (count_replicas(set).deployment)
        return text_equal(json_text(owner, "kind"), "ReplicaSet") &&
               g_str_has_prefix(json_text(owner, "name") ?: "", prefix);
    return text_equal(json_text(owner, "uid"), json_text(set, "metadata", "uid"));
}

/* Only the pods that there is something to say about. */
static json_object *keep_pod(json_object *pod, const void *set)
{
    g_auto(Trouble) trouble = trouble_of_pod(pod);

    json_each (owner, json_at(pod, "metadata", "ownerReferences"))
        if ((trouble.reason || restarts_of(pod) > 0) && is_owner((json_object *)set, owner))
            return json_object_get(pod);
    return NULL;
}

static json_object *list_pods(KubeSync *sync, json_object *set, GError **error)
{
    json_object *labels = json_at(set, "spec", "selector", "matchLabels");
    g_autoptr(GString) selector = g_string_new(NULL);

    if (json_object_is_type(labels, json_type_object)) {
        json_object_object_foreach (labels, key, value)
            g_string_append_printf(selector, "%s%s=%s", selector->len ? "," : "", key,
                                   json_as_text(value) ?: "");
    }
    return kube_sync_list(sync, POD_TARGET(json_text(set, "metadata", "namespace"), .labels = selector->str),
                          keep_pod, set, error);
}

typedef struct {
    const char *namespace;
    bool blind;    /* we may not list Deployments, which is no reason to leave the DaemonSets unchecked */
    bool confined; /* we may list them only in that namespace */
} RolloutScope;

/* A CSI controller runs in the namespace of its Secret, which need not be that of its release. */
static bool is_in_scope(const RolloutScope *scope, json_object *agents, json_object *controller)
{
    json_object *metadata = json_at(controller, "metadata");
    const char *home = json_text(metadata, "annotations", "meta.helm.sh/release-namespace");
    const char *release = json_text(metadata, "labels", INSTANCE);

    return !scope->namespace || text_equal(json_text(metadata, "namespace"), scope->namespace) ||
           (home ? text_equal(home, scope->namespace)
                 : release && json_find(agents, release, "metadata", "labels", INSTANCE));
}

/* The DaemonSets and Deployments, each with its notable pods as a member "pods". */
static json_object *list_workloads(KubeSync *sync, RolloutScope *scope, GError **error)
{
    KubeTarget target = { "/apis/apps/v1", "deployments", .labels = "app.kubernetes.io/name=diskwarden" };
    g_autoptr(json_object) sets = rollout_agents(sync, scope->namespace, error);

    if (!sets)
        return NULL;
    g_autoptr(json_object) controllers = kube_sync_list(sync, &target, NULL, NULL, error);

    scope->confined = scope->namespace && kube_error_ignore(error, 403);
    if (scope->confined) {
        target.namespace = scope->namespace;
        controllers = kube_sync_list(sync, &target, NULL, NULL, error);
    }
    scope->blind = kube_error_ignore(error, 403);
    if (*error)
        return NULL;
    json_each (controller, controllers) {
        if (!is_in_scope(scope, sets, controller))
            continue;
        json_set_text(controller, "kind", "Deployment"); /* which the items of a list lack */
        (void)json_object_array_add(sets, json_object_get(controller));
    }
    json_each (set, sets) {
        json_object *pods = list_pods(sync, set, error);

        if (!pods)
            return NULL;
        json_set(set, "pods", pods);
    }
    return g_steal_pointer(&sets);
}

typedef struct {
    bool troubled;
    bool hopeless;
} RolloutHealth;

static void assess(json_object *set, RolloutHealth *health)
{
    g_auto(Trouble) own = trouble_of_rollout(set);

    health->troubled |= own.reason != NULL;
    json_each (pod, json_at(set, "pods")) {
        g_auto(Trouble) trouble = trouble_of_pod(pod);
        bool loops = text_equal(trouble.reason, "crash") && restarts_of(pod) > 0;

        health->troubled |= trouble.reason != NULL;
        /* A pod that is about to be replaced proves nothing. */
        health->hopeless |= is_current(set) && !json_at(pod, "metadata", "deletionTimestamp") &&
                            (loops || (trouble.lasting && text_equal(trouble.reason, "image")));
    }
}

/* Returns the last list. `error` is set if a later one failed. */
static json_object *await(const Checks *checks, KubeSync *sync, RolloutScope *scope, GError **error)
{
    json_object *last = NULL;
    gint64 troubled_at = g_get_monotonic_time();
    bool told = checks->quiet;

    do {
        g_autoptr(GError) failure = NULL;
        json_object *sets = list_workloads(sync, scope, &failure);
        RolloutHealth health = { .troubled = !sets };

        if (!sets && last && kube_sync_over(sync))
            break;
        g_clear_error(error);
        if (sets) {
            json_object_put(last);
            last = sets;
        } else {
            g_propagate_error(error, g_steal_pointer(&failure));
        }
        json_each (set, sets)
            assess(set, &health);
        if (health.troubled)
            troubled_at = g_get_monotonic_time();
        if (json_length(last) == 0 || health.hopeless || g_get_monotonic_time() - troubled_at >= STEADY)
            break;
        if (health.troubled && !told)
            print_line("Waiting for the rollout...");
        told |= health.troubled;
    } while (kube_sync_pause(sync, POLL_MS));
    return last;
}

static void check_pods(Checks *checks, KubeSync *sync, json_object *pods)
{
    unsigned troubled = 0, restarted = 0;

    json_each (pod, pods) {
        g_auto(Trouble) trouble = trouble_of_pod(pod);

        if (trouble.reason && ++troubled <= MAX_EXPLAINED_PODS) {
            check_fail(checks, "pod", trouble.fix, "%s", trouble.message);
            evidence_add(checks->report, sync, "Pod", pod);
        } else if (!trouble.reason && ++restarted <= MAX_EXPLAINED_PODS) {
            check_warn(checks, "pod", "unless its node was rebooted, read `kubectl logs --previous`",
                       "%s is ready after %u restarts", kube_name(pod), restarts_of(pod));
        }
    }
    if (troubled > MAX_EXPLAINED_PODS)
        check_fail(checks, "pod", "deal with those above, and run this again", "%u more pods are not ready",
                   troubled - MAX_EXPLAINED_PODS);
}

static void check_set(Checks *checks, KubeSync *sync, json_object *set)
{
    g_auto(Trouble) trouble = trouble_of_rollout(set);
    RolloutHealth health = { 0 };
    ReplicaCounts pods = count_replicas(set);

    assess(set, &health);
    if (health.troubled)
        evidence_add(checks->report, sync, pods.kind, set);
    if (trouble.reason)
        check_fail(checks, "rollout", trouble.fix, "%s", trouble.message);
    else if (!health.troubled)
        check_pass(checks, "rollout", "%s %s/%s is ready %s all of its %u %s", pods.kind,
                   json_text(set, "metadata", "namespace") ?: "", kube_name(set),
                   pods.deployment ? "with" : "on", pods.wanted, pods.deployment ? "replicas" : "nodes");
    check_pods(checks, sync, json_at(set, "pods"));
}

void doctor_rollout(Checks *checks, KubeSync *sync, const char *namespace, gint64 timeout_usec)
{
    g_autoptr(GError) error = NULL;
    gint64 start = g_get_monotonic_time();
    RolloutScope scope = { namespace };

    sync->deadline = start + rollout_patience(timeout_usec);

    g_autoptr(json_object) sets = await(checks, sync, &scope, &error);

    sync->deadline = start + timeout_usec;
    if (error)
        check_request(checks, "api", "list the DaemonSets, Deployments and their pods", error);
    else if (json_length(sets) == 0)
        check_fail(checks, "rollout",
                   "install the agent, or check --context and --namespace; on a host that runs it under "
                   "systemd, run this there",
                   "no DaemonSet has the label app.kubernetes.io/name=diskwarden or the name "
                   "local-volume-provisioner");
    if (scope.blind)
        check_barred(checks, "rollout", "get the right to list deployments",
                     "the controllers, since this account may not list Deployments");
    else if (scope.confined)
        check_omit(checks, "rollout",
                   "controllers outside %s, since this account may not list Deployments there", namespace);
    json_each (set, sets)
        check_set(checks, sync, set);
    if (!error)
        doctor_pools(checks, sync, NULL);
}
