#include "agent/doctor/trouble.h"

#include "lib/base/text.h"

#include <stdio.h>

#define LOG_LINES 50
#define EVENTS_PER_OBJECT 10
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
    *trouble = (Trouble){ 0 };
}

Trouble trouble_new(const char *reason, const char *fix, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    char *message = g_strdup_vprintf(format, args);
    va_end(args);
    return (Trouble){ reason, message, fix };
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

void check_request(Checks *checks, const char *name, const char *what, const GError *error)
{
    g_auto(Trouble) trouble = trouble_of_request(what, error);

    check_fail(checks, name, trouble.fix, "%s", trouble.message);
}

GPtrArray *pod_containers(json_object *pod)
{
    GPtrArray *statuses = g_ptr_array_new();

    json_each (status, json_at(pod, "status", "initContainerStatuses"))
        g_ptr_array_add(statuses, status);
    json_each (status, json_at(pod, "status", "containerStatuses"))
        g_ptr_array_add(statuses, status);
    return statuses;
}

static char *container_state(json_object *status)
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
    json_object *ended = json_at(status, "state", "terminated");
    Trouble trouble = { 0 };

    for (size_t i = 0; i < G_N_ELEMENTS(waits); i++)
        if (text_equal(json_text(status, "state", "waiting", "reason"), waits[i].waiting))
            trouble = (Trouble){ waits[i].reason, NULL, waits[i].fix, waits[i].lasting };
    if (json_number(ended, "exitCode") != 0)
        trouble = (Trouble){ "crash", NULL, FIX_CRASH, trouble.lasting };
    if (!trouble.reason)
        return trouble;
    if (text_equal(json_text(ended, "reason") ?: json_text(status, "lastState", "terminated", "reason"),
                   "OOMKilled"))
        trouble.fix = "raise the container's memory limit";
    trouble.message =
        g_strdup_printf("container %s of pod %s: %s", json_text(status, "name") ?: "", pod, state);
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

static void add_gap(json_object *report, const char *what, const char *name, const GError *error)
{
    g_autofree char *gap = g_strdup_printf("%s of %s: %s", what, name, error->message);

    json_append_text(json_list(report, "gaps"), gap);
}

static json_object *keep_event(json_object *event, const void *data G_GNUC_UNUSED)
{
    json_object *row = json_object_new_object();

    json_set_text(row, "time", json_text(event, "series", "lastObservedTime") ?: json_text(event, "lastTimestamp") ?: json_text(event, "eventTime") ?: "");
    json_set_text(row, "type", json_text(event, "type") ?: "");
    json_set_text(row, "kind", json_text(event, "involvedObject", "kind") ?: "");
    json_set_text(row, "name", json_text(event, "involvedObject", "name") ?: "");
    json_set_text(row, "reason", json_text(event, "reason") ?: "");
    json_set_text(row, "message", json_text(event, "message") ?: "");
    json_set_number(row, "count", json_number(event, "series", "count") ?: json_number(event, "count") ?: 1);
    return row;
}

static int by_time(const void *a, const void *b)
{
    return g_strcmp0(json_text(*(json_object *const *)a, "time"),
                     json_text(*(json_object *const *)b, "time"));
}

static void add_events(json_object *report, KubeSync *sync, json_object *metadata)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *fields = g_strconcat("involvedObject.uid=", json_text(metadata, "uid"), NULL);
    KubeTarget target = { "/api/v1", "events", json_text(metadata, "namespace") ?: "default",
                          .fields = fields };
    g_autoptr(json_object) events = kube_sync_list(sync, &target, keep_event, NULL, &error);
    json_object *all = json_list(report, "events");
    size_t count = json_length(events);

    if (!events)
        add_gap(report, "the events", json_text(metadata, "name"), error);
    if (count == 0)
        return;
    json_object_array_sort(events, by_time);
    for (size_t i = count - MIN(count, EVENTS_PER_OBJECT); i < count; i++)
        (void)json_object_array_add(all, json_object_get(json_object_array_get_idx(events, i)));
    json_object_array_sort(all, by_time);
}

static void add_log(json_object *report, KubeSync *sync, json_object *pod, json_object *row, bool previous)
{
    g_autoptr(GError) error = NULL;
    const KubeTarget *target = POD_TARGET(json_text(pod, "metadata", "namespace"), kube_name(pod));
    g_autofree char *log = kube_sync_log(sync, target, json_text(row, "name"), previous, LOG_LINES, &error);

    json_set_text(row, previous ? "previousLog" : "log", log);
    if (!log)
        add_gap(report, previous ? "the previous log" : "the log", target->name, error);
}

static void add_containers(json_object *report, KubeSync *sync, json_object *pod, json_object *rows)
{
    g_autoptr(GPtrArray) statuses = pod_containers(pod);

    for (guint i = 0; i < statuses->len; i++) {
        json_object *status = statuses->pdata[i], *row = json_append(rows);
        g_autofree char *state = container_state(status);
        bool ran_before = json_at(status, "lastState", "terminated") != NULL;

        json_set_text(row, "name", json_text(status, "name") ?: "");
        json_set_text(row, "image", json_text(status, "image") ?: "");
        json_set_text(row, "state", state);
        json_set_number(row, "restarts", json_number(status, "restartCount"));
        if (ran_before || !json_at(status, "state", "waiting"))
            add_log(report, sync, pod, row, false);
        if (ran_before)
            add_log(report, sync, pod, row, true);
    }
}

static char *describe(const char *kind, json_object *object)
{
    json_object *status = json_at(object, "status");
    const char *phase = json_text(status, "phase") ?: "Pending";

    if (text_equal(kind, "DaemonSet"))
        return g_strdup_printf("%u wanted, %u scheduled, %u up to date, %u ready",
                               (unsigned)json_number(status, "desiredNumberScheduled"),
                               (unsigned)json_number(status, "currentNumberScheduled"),
                               (unsigned)json_number(status, "updatedNumberScheduled"),
                               (unsigned)json_number(status, "numberReady"));
    if (text_equal(kind, "Deployment"))
        return g_strdup_printf(
            "%u wanted, %u up to date, %u ready", (unsigned)json_number(object, "spec", "replicas"),
            (unsigned)json_number(status, "updatedReplicas"), (unsigned)json_number(status, "readyReplicas"));
    if (text_equal(kind, "Job"))
        return g_strdup_printf("%u active, %u succeeded, %u failed", (unsigned)json_number(status, "active"),
                               (unsigned)json_number(status, "succeeded"),
                               (unsigned)json_number(status, "failed"));
    if (text_equal(kind, "Pod"))
        return g_strdup_printf("%s, node %s", phase, json_text(object, "spec", "nodeName") ?: "not chosen");
    return g_strdup_printf("%s, volume %s", phase, json_text(object, "spec", "volumeName") ?: "not chosen");
}

void evidence_add(json_object *report, KubeSync *sync, const char *kind, json_object *object)
{
    json_object *row = json_append(json_list(report, "objects"));
    g_autofree char *status = describe(kind, object);

    json_set_text(row, "kind", kind);
    json_set_text(row, "namespace", json_text(object, "metadata", "namespace") ?: "");
    json_set_text(row, "name", kube_name(object));
    json_set_text(row, "status", status);
    add_events(report, sync, json_at(object, "metadata"));
    if (text_equal(kind, "Pod"))
        add_containers(report, sync, object, json_list(row, "containers"));
}

json_object *evidence_warning(json_object *report, const char *kind, const char *reason)
{
    json_object *events = json_at(report, "events");

    for (size_t i = json_length(events); i-- > 0;) {
        json_object *event = json_object_array_get_idx(events, i);

        if (text_equal(json_text(event, "type"), "Warning") && text_equal(json_text(event, "kind"), kind) &&
            (!reason || text_equal(json_text(event, "reason"), reason)))
            return event;
    }
    return NULL;
}

static void print_log(const char *title, const char *log)
{
    if (!log)
        return;
    g_auto(GStrv) lines = g_strsplit(log, "\n", -1);

    print_line("    %s:%s", title, *log ? "" : " empty");
    for (char **line = lines; *line && (**line || line[1]); line++)
        print_line("      %s", g_strchomp(*line));
}

void evidence_print(json_object *report)
{
    json_object *objects = json_at(report, "objects"), *events = json_at(report, "events");

    if (json_length(objects) == 0)
        return;
    (void)putchar('\n');
    json_each (object, objects) {
        print_line("%s %s/%s: %s", json_text(object, "kind"), json_text(object, "namespace"),
                   json_text(object, "name"), json_text(object, "status"));
        json_each (container, json_at(object, "containers")) {
            print_line("  Container %s (%s), %u restarts: %s", json_text(container, "name"),
                       json_text(container, "image"), (unsigned)json_number(container, "restarts"),
                       json_text(container, "state"));
            print_log("Log", json_text(container, "log"));
            print_log("Previous log", json_text(container, "previousLog"));
        }
    }
    print_line("Events:%s", json_length(events) ? "" : " none");
    json_each (event, events)
        print_line("  %.19sZ %s %s %s: %s (x%u): %s", json_text(event, "time"), json_text(event, "type"),
                   json_text(event, "kind"), json_text(event, "name"), json_text(event, "reason"),
                   (unsigned)json_number(event, "count"), json_text(event, "message"));
    json_each (gap, json_at(report, "gaps"))
        print_line("Could not read %s", json_as_text(gap));
}
