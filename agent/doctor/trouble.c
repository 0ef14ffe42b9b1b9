#include "agent/doctor/trouble.h"

#include "lib/base/text.h"
#include "lib/kube/sync.h"

#define FIX_IMAGE "check the image's name, its pull secrets, and that the node can reach its registry"
#define FIX_CRASH "read the container's log in this report"

static const struct {
    const char *waiting;
    const char *reason;
    const char *fix;
    bool lasting;
} waits[] = {
    { "ErrImagePull", "image", FIX_IMAGE },
    { "ImagePullBackOff", "image", FIX_IMAGE },
    { "InvalidImageName", "image", "correct the image's name", true },
    { "ErrImageNeverPull", "image", "load the image onto the node, or change imagePullPolicy", true },
    { "CreateContainerConfigError", "container", "create the Secret or ConfigMap that the pod refers to" },
    { "CreateContainerError", "container", "check the container's command, mounts and devices" },
    { "RunContainerError", "container", "check that the image has the command and suits the node's CPU" },
    { "CrashLoopBackOff", "crash", FIX_CRASH },
};

void trouble_clear(Trouble *trouble)
{
    g_free(trouble->message);
    g_free(trouble->fix);
    *trouble = (Trouble){ 0 };
}

Trouble trouble_new(const char *reason, const char *fix, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    char *message = g_strdup_vprintf(format, args);
    va_end(args);
    return (Trouble){ reason, message, g_strdup(fix) };
}

Trouble trouble_of_request(const char *what, const GError *error)
{
    const char *fix =
        kube_error_is(error, 401)   ? "renew the credential in the kubeconfig"
        : kube_error_is(error, 403) ? "grant the right or lift the limit that the message names"
        : kube_error_is(error, 404) ? "create what the message names, or choose another"
        : kube_error_is(error, 422) || kube_error_is(error, 400)
            ? "correct the value that the message names"
            : "check that the API server runs, and its address and certificate in the kubeconfig";

    return trouble_new("api", fix, "cannot %s: %s", what, error->message);
}

GPtrArray *pod_containers(json_object *pod)
{
    json_object *lists[] = { json_at(pod, "status", "initContainerStatuses"),
                             json_at(pod, "status", "containerStatuses") };
    GPtrArray *statuses = g_ptr_array_new();

    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
        json_each (item, lists[i])
            g_ptr_array_add(statuses, item);
    return statuses;
}

char *container_state(json_object *status)
{
    json_object *ended = json_at(status, "state", "terminated");
    json_object *state = ended ?: json_at(status, "state", "waiting");

    if (!state)
        return g_strdup(json_flag(status, "ready") ? "running" : "running, not ready");
    GString *text = g_string_new(ended ? "ended" : "waiting");
    g_autofree char *message = g_strdup(json_text(state, "message") ?: "");

    if (ended)
        g_string_append_printf(text, " with status %u", (unsigned)json_number(ended, "exitCode"));
    g_string_append_printf(text, " (%s)", json_text(state, "reason") ?: "no reason given");
    if (*g_strstrip(message))
        g_string_append_printf(text, ": %s", strrchr(message, '\n') ? strrchr(message, '\n') + 1 : message);
    return g_string_free(text, FALSE);
}

static Trouble trouble_of_container(const char *pod, json_object *status)
{
    g_autofree char *state = container_state(status);
    const char *name = json_text(status, "name") ?: "", *reason = NULL, *fix = NULL;
    bool lasting = false;

    for (size_t i = 0; i < G_N_ELEMENTS(waits); i++) {
        if (text_equal(json_text(status, "state", "waiting", "reason"), waits[i].waiting)) {
            reason = waits[i].reason;
            fix = waits[i].fix;
            lasting = waits[i].lasting;
        }
    }
    if (json_number(status, "state", "terminated", "exitCode") != 0) {
        reason = "crash";
        fix = FIX_CRASH;
    }
    if (!reason)
        return (Trouble){ 0 };
    if (text_equal(json_text(status, "state", "terminated", "reason")
                       ?: json_text(status, "lastState", "terminated", "reason"),
                   "OOMKilled"))
        fix = "raise the container's memory limit";
    Trouble trouble = trouble_new(reason, fix, "container %s of pod %s: %s", name, pod, state);

    trouble.lasting = lasting;
    return trouble;
}

Trouble trouble_of_pod(json_object *pod)
{
    const char *name = kube_name(pod), *phase = json_text(pod, "status", "phase");
    json_object *conditions = json_at(pod, "status", "conditions");
    const char *node = json_text(pod, "spec", "nodeName");
    g_autoptr(GPtrArray) statuses = pod_containers(pod);
    Trouble trouble = { 0 };

    if (text_equal(phase, "Succeeded") ||
        text_equal(json_text(json_find(conditions, "Ready", "type"), "status"), "True"))
        return trouble;
    if (!node)
        return trouble_new("unschedulable", "check the nodes' taints, labels and free resources",
                           "pod %s has no node: %s", name,
                           json_text(json_find(conditions, "PodScheduled", "type"), "message")
                               ?: "no scheduler has looked at it");
    for (guint i = 0; i < statuses->len && !trouble.reason; i++)
        trouble = trouble_of_container(name, statuses->pdata[i]);
    if (!trouble.reason && text_equal(phase, "Failed"))
        trouble = trouble_new("crash", "check the node's conditions", "pod %s failed on node %s: %s", name,
                              node, json_text(pod, "status", "message") ?: "no reason given");
    else if (!trouble.reason && text_equal(phase, "Running"))
        trouble =
            trouble_new("not-ready", "read its log in this report, and run `diskwarden doctor` on the node",
                        "pod %s runs on node %s but is not ready", name, node);
    else if (!trouble.reason)
        trouble =
            trouble_new("not-started", "read the pod's events in this report, and check the node's kubelet",
                        "pod %s has not started on node %s", name, node);
    trouble.lasting |= text_equal(phase, "Failed");
    return trouble;
}

void check_trouble(Checks *checks, const char *name, Trouble trouble)
{
    check_fail(checks, name, trouble.fix, "%s", trouble.message);
    trouble_clear(&trouble);
}
