/* The cluster-wide controller for lost nodes: its flags and its metrics. */
#include "agent/commands/commands.h"
#include "lib/base/units.h"
#include "lib/cli/command.h"
#include "lib/daemon/daemon.h"
#include "provisioner/control/lost/controller.h"

#define POD_NAMESPACE "/var/run/secrets/kubernetes.io/serviceaccount/namespace"
#define MAX_AFTER (365 * G_TIME_SPAN_DAY)
#define PREFIX "local_volume_node_cleanup_"

/* Each pair is for success and for failure. */
static const Metric pv_deletions[] = {
    { PREFIX "persistentvolume_delete_total",
      METRIC_COUNTER,
      "PVs of lost nodes that were deleted.",
      { "phase" } },
    { PREFIX "persistentvolume_delete_failed_total",
      METRIC_COUNTER,
      "Failures to delete such a PV.",
      { "phase" } },
};
static const Metric claim_deletions[] = {
    { PREFIX "persistentvolumeclaim_delete_total", METRIC_COUNTER,
      "Claims on lost nodes that were deleted." },
    { PREFIX "persistentvolumeclaim_delete_failed_total", METRIC_COUNTER,
      "Failures to delete such a claim, or to set its PV to Retain first." },
};
static const Metric lost_volumes = { "diskwarden_lost_volumes", METRIC_GAUGE, "PVs that no node reaches." };

typedef struct {
    Daemon daemon;
    NodeCleanupOptions options;
    const char *kubeconfig;
    const char *listen;
    KubeClient *client;
    NodeCleanup *cleanup;
} CleanupDaemon;

static void count_step(RemovalStep step, const char *phase, bool failed, void *counters)
{
    if (step == REMOVAL_DELETE_PV)
        registry_add(counters, &pv_deletions[failed], 1, phase);
    else if (step == REMOVAL_DELETE_CLAIM || failed)
        registry_add(counters, &claim_deletions[failed], 1);
}

static void add_gauges(Registry *gauges, void *data)
{
    registry_add(gauges, &lost_volumes, node_cleanup_count(((CleanupDaemon *)data)->cleanup));
}

static int configure(void *data, GError **error)
{
    CleanupDaemon *self = data;

    self->client = kube_client_new(self->kubeconfig, error);
    return self->client ? 0 : -1;
}

static int start(void *data, GError **error G_GNUC_UNUSED)
{
    CleanupDaemon *self = data;
    NodeCleanupOptions options = self->options;
    g_autofree char *names = g_strjoinv(", ", (char **)options.classes), *pod_namespace = NULL;

    if (!self->kubeconfig)
        (void)g_file_get_contents(POD_NAMESPACE, &pod_namespace, NULL, NULL);
    options.lease_namespace = pod_namespace ? g_strstrip(pod_namespace) : kube_client_namespace(self->client);
    options.data = self->daemon.counters;
    for (size_t i = 0; i < G_N_ELEMENTS(claim_deletions); i++)
        registry_add(self->daemon.counters, &claim_deletions[i], 0);
    self->cleanup = node_cleanup_new(self->client, &options);
    log_info("%s cleans up after lost nodes in %s, listening on %s", PACKAGE_STRING, names, self->listen);
    return 0;
}

static char *why_unready(void *data)
{
    return node_cleanup_unready(((CleanupDaemon *)data)->cleanup);
}

static void stop(void *data)
{
    node_cleanup_stop(((CleanupDaemon *)data)->cleanup);
}

static bool is_idle(void *data)
{
    return node_cleanup_is_idle(((CleanupDaemon *)data)->cleanup);
}

static void clear(void *data)
{
    CleanupDaemon *self = data;

    node_cleanup_free(self->cleanup);
    kube_client_free(self->client);
}

static int parse_classes(const char *text, void *field, GError **error)
{
    g_auto(GStrv) names = g_strsplit(text, ",", -1);

    for (char **name = names; *name; name++)
        (void)flag_list(g_strstrip(*name), field, error);
    /* An empty name would stand for the PVs that have no class. */
    if (!*names || g_strv_contains((const char *const *)names, ""))
        return dw_fail(error, EINVAL, "a name is empty");
    return 0;
}

static int parse_after(const char *text, void *field, GError **error)
{
    uint64_t usec = 0;

    if (parse_duration(text, &usec, error) < 0)
        return -1;
    if (usec < G_TIME_SPAN_SECOND || usec > MAX_AFTER)
        return dw_fail(error, EINVAL, "it must be between 1s and 8760h");
    *(gint64 *)field = (gint64)usec;
    return 0;
}

int command_node_cleanup(int argc, char **argv)
{
    static const DaemonType type = { configure, start,     why_unready,
                                     stop,      is_idle,   "a request that has no answer",
                                     clear,     add_gauges };
    g_auto(GStrv) classes = NULL;
    g_autoptr(GError) error = NULL;
    CleanupDaemon self = { .options.stepped = count_step };
    const Flag flags[] = {
        { "storage-class", "NAME", parse_classes, &classes, "A class to look after; repeat it, or use commas",
          .required = true },
        { "after", "DURATION", parse_after, &self.options.after_usec, "How long a Node must have been gone",
          .required = true },
        { "kubeconfig", "FILE", flag_text, &self.kubeconfig, "Default: the pod's service account",
          "KUBECONFIG" },
        { "listen", "HOST:PORT", flag_text, &self.listen, "For /metrics, /ready and /healthz", NULL,
          ":8080" },
        { 0 },
    };
    const CommandLine line = {
        "node-cleanup", "Deletes the local PVs and the claims of nodes that were deleted. It wipes nothing.",
        flags
    };

    if (flags_parse(&line, argc, argv, &error) < 0)
        return command_usage(error);
    self.options.classes = (const char *const *)classes;
    return daemon_run(&self.daemon, &type, &(DaemonOptions){ self.listen, .log_level = LOG_LEVEL_INFO },
                      &self);
}
